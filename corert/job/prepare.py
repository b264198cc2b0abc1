"""Everything that a run checks and decides before any work. Nothing here writes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.errors import NotYetError, RefusedError
from corert.job.binding import Binder, MisfitError, NullVectorError, read_schema
from corert.job.catalog import Catalog
from corert.job.differences import differences
from corert.job.pictures_behind_paths import changed_pictures
from corert.job.planner import Describe, Inputs, Plan, plan_work
from corert.job.row_keys import RowKeys
from corert.job.sequences import Sequences
from corert.job.spec import JobSpec
from corert.job.upgrade import (
    false_shape,
    with_todays_fields,
    with_todays_identities,
    wrong_results,
)
from corert.job.vanished import (
    Vanished,
    held_by_path,
    under_other_settings,
    under_the_same_settings,
)
from corert.precision.checks import Checks
from corert.storage.filesystem import redact
from corert.storage.folder import Folder
from corert.storage.ledger import Ledger
from corert.storage.output import refuse_strangers
from corert.storage.records import Part, Settings
from corert.storage.sources import InputFile, Layout, Source, open_source


@dataclass(frozen=True)
class Prepared:
    source: Source
    files: list[InputFile]
    layouts: dict[str, Layout]
    """By name, of the files that were looked into: at least those with rows to read."""
    bound: BoundScorer
    read_schema: pa.Schema
    settings: Settings
    plan: Plan
    sequences: Sequences | None
    notes: list[str]
    amended: list[Part]
    """Parts that the plan knows better than the ledger does. They are to be recorded again."""
    removed: int
    """The rows that carrying out the plan takes away with nothing in their place."""
    deleted: set[str]
    """The paths of the files that lose all their rows in that way."""
    unreadable: dict[str, str]
    """Why each of these files, by name, is left out. The run is to fail at its end."""

    def precision_report(self, checks: Checks) -> dict[str, Any] | None:
        if self.settings.precision is None:
            return None
        from corert.job.precision import precision_report

        return precision_report(self, checks)


def check(spec: JobSpec) -> Prepared:
    """All of a run's checks and its plan, without taking the lease."""
    folder = Folder(spec.output) if spec.output else None
    ledger = Ledger.read(folder) if folder else None
    catalog = Catalog(open_source(spec.input, spec), folder, ledger)
    if folder and ledger:
        refuse_strangers(ledger, folder.files(), spec.overwrite)
    return prepare(spec, catalog, ledger, say=lambda stage: None)


def prepare(
    spec: JobSpec, catalog: Catalog, ledger: Ledger | None, say: Callable[[str], None]
) -> Prepared:
    prepared = _Preparation(spec, catalog, ledger, say).prepare()
    if not spec.may_lower:
        return prepared
    from corert.job.precision import with_precision

    say("Choosing the precision")
    return with_precision(spec, prepared, ledger)


class _Preparation:
    def __init__(
        self, spec: JobSpec, catalog: Catalog, ledger: Ledger | None, say: Callable[[str], None]
    ) -> None:
        self._spec, self._catalog, self._ledger, self._say = spec, catalog, ledger, say
        self._parts = list(ledger.parts.values()) if ledger else []
        self._recorded = ledger.settings if ledger else {}
        self._current = ledger.current if ledger else None
        self._binder = Binder(spec, catalog, self._current, say)
        self._output = redact(str(spec.output))

    def prepare(self) -> Prepared:
        """Goes on with settings that the ledger has, if they are this job's."""
        fixed = None if self._spec.overwrite else self._current
        # An unfinished replacement's settings come first, so that --overwrite resumes.
        keys = [fixed.key] if fixed else dict.fromkeys(p.settings for p in reversed(self._parts))
        for settings in map(self._recorded.__getitem__, keys):
            if (bound := self._binder.as_before(settings)) is None:
                continue
            fingerprint = self._binder.fingerprint(bound)
            same = fingerprint == settings.fingerprint
            wrong = bound.outdated or (false_shape(settings, bound) if same else None)
            if fixed and wrong:
                raise wrong_results(self._output, wrong)
            if fixed and not same:
                raise self._other_settings(fixed, fingerprint)
            if same and not wrong:
                try:
                    return self._go_on(bound, with_todays_fields(settings, bound, self._parts))
                except MisfitError:
                    if fixed:
                        raise
        bound, settings = self._binder.afresh()
        if fixed:
            raise self._other_settings(fixed, settings.fingerprint)
        settings = self._recorded.get(settings.key, settings)
        if self._current is None or self._current.key != settings.key:
            settings = replace(settings, counted=(0, 0), bad_runs=())  # They start anew.
        return self._plan(bound, settings)

    def _other_settings(self, stored: Settings, fingerprint: dict[str, Any]) -> RefusedError:
        return RefusedError(
            f"{self._output} holds results from other settings: "
            f"{differences(stored, fingerprint, redact(self._spec.model))}. "
            "Give --overwrite to replace them, or choose another output folder."
        )

    def _go_on(self, bound: BoundScorer, settings: Settings) -> Prepared:
        try:
            return self._plan(bound, settings)
        except NullVectorError as error:
            self._catalog.notes.append(f"{error} The output is written anew with plain lists.")
        wider = self._binder.with_stored_types(bound, settings)
        return self._plan(bound, self._recorded.get(wider.key, wider), narrower=settings.key)

    def _plan(self, bound: BoundScorer, settings: Settings, narrower: str = "") -> Prepared:
        self._say("Planning")
        prepared = self._plan_once(bound, settings, narrower)
        while self._catalog.set_aside_unreadable():
            if bound.sequence_key:  # The rows after such a file would start from a wrong state.
                raise RefusedError(next(iter(self._catalog.unreadable.values())))
            prepared = self._plan_once(bound, settings, narrower)
        replaced = [part for part in prepared.plan.obsolete if part.visible]
        if any(part.rows for part in replaced) and self._catalog.has_no_rows():
            raise NotYetError(
                f"The input {self._catalog.source} has no rows, so the results in the output are "
                "left as they are. To be rid of them, delete the output folder."
            )
        return prepared

    def _plan_once(self, bound: BoundScorer, settings: Settings, narrower: str) -> Prepared:
        spec, catalog, schema = self._spec, self._catalog, read_schema(bound, settings)
        describe = partial(self._binder.describe, bound, settings)
        own = self._recorded.get(narrower, settings)
        renamed = with_todays_identities(self._parts, own, catalog, self._output)
        parts = _updated(self._parts, renamed)
        vanished = self._vanished(parts, bound, own, describe)
        parts = _updated(parts, vanished.amended(parts))
        inputs = Inputs(
            *(catalog.files, describe, vanished.dropped, vanished.remainders, spec.retry_errors),
            retains=spec.vanished == "keep",
            narrower=narrower,
        )
        plan, sequences, notes = plan_work(parts, settings, inputs), None, vanished.notes
        if bound.sequence_key and (plan.spans or plan.obsolete):
            self._say("Reading the sequence keys")
            sequences = Sequences(catalog, schema.field(bound.sequence_key))
            plan = plan_work(parts, settings, replace(inputs, histories=sequences.histories))
        if bound.follows_paths and self._ledger:
            self._say("Looking for pictures that have changed")
            scored = [part for part in parts if part.settings == own.key]
            changes = changed_pictures(scored, catalog, bound, schema, self._ledger.folder)
            notes += changes.notes
            if changes.rows:
                plan = plan_work(parts, settings, replace(inputs, stale=changes.rows))
        amended = [new for new, old in zip(parts, self._parts, strict=True) if new is not old]
        return Prepared(
            *(catalog.source, list(catalog.files.values()), catalog.layouts, bound, schema),
            *(settings, plan, sequences, catalog.notes + notes, amended),
            *(vanished.removed, vanished.deleted, catalog.unreadable),
        )

    def _vanished(
        self, parts: list[Part], bound: BoundScorer, settings: Settings, describe: Describe
    ) -> Vanished:
        if self._ledger is None or self._current is None:
            return Vanished()
        held, catalog = held_by_path(parts), self._catalog
        if self._current.key != settings.key:
            return under_other_settings(held, catalog, self._spec)
        folder = self._ledger.folder

        def make_keys(new: list[str]) -> RowKeys:
            # The search reads these files, so one that does not fit is refused first.
            layouts = describe([catalog.files[path] for path in new])
            # A compaction may drop a column, or turn it into a partition key.
            schemas = {id(one.schema): one.schema for one in layouts if one.rows}.values()
            left_out = {n for one in schemas for n in set(bound.kept_columns) - set(one.names)}
            # A picture file's `path` says where the row is, and not what it is.
            left_out.update(["path"] if catalog.of_pictures else [])
            return RowKeys(catalog, bound, read_schema(bound, settings), folder, left_out)

        return under_the_same_settings(held, catalog, self._spec, make_keys)


def _updated(parts: list[Part], changed: list[Part]) -> list[Part]:
    by_id = {part.id: part for part in changed}
    return [by_id.get(part.id, part) for part in parts]
