"""Everything that a run checks and decides before any work. Nothing here writes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.columns.kept import check_partition_keys
from corert.columns.scorer import Scorer
from corert.errors import ModelError, NotYetError, RefusedError
from corert.job.catalog import Catalog
from corert.job.differences import differences
from corert.job.pictures_behind_paths import changed_pictures
from corert.job.planner import Describe, Inputs, Plan, plan_work
from corert.job.report_units import counted
from corert.job.row_keys import RowKeys
from corert.job.sequences import Sequences
from corert.job.spec import JobSpec
from corert.job.upgrade import renamed_versions, with_todays_identities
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
from corert.storage.sources import InputFile, Layout, Source, check_file, open_source, unify_schemas
from corert.storage.sources.listing import some
from corert.storage.sources.partitions import partition_keys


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
        refuse_strangers(ledger, folder.files())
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
        self._spec = spec
        self._catalog = catalog
        self._say = say
        self._ledger = ledger
        self._parts = list(ledger.parts.values()) if ledger else []
        self._current = ledger.current if ledger else None
        # An unfinished replacement's settings come first, so that --overwrite resumes.
        keys = dict.fromkeys(part.settings for part in reversed(self._parts))
        self._known = [ledger.settings[key] for key in keys] if ledger else []
        self._model, self._output = redact(spec.model), redact(str(spec.output))

    def prepare(self) -> Prepared:
        compared = None
        for settings in self._known:
            if not (self._spec.overwrite or self._current in (None, settings)):
                continue
            if (bound := self._bind_as_before(settings)) is None:
                continue
            if (compared := self._fingerprint(bound)) == settings.fingerprint:
                try:
                    return self._plan(bound, settings)
                except _MisfitError as error:
                    if self._current and not self._spec.overwrite:
                        raise RefusedError(str(error)) from None
        if compared and self._current and not self._spec.overwrite:
            raise self._other_settings(compared)
        self._say("Reading the input's schema")
        schema = self._catalog.schema()
        bound = self._bind(schema)
        fingerprint = self._fingerprint(bound)
        text = json.dumps(fingerprint, sort_keys=True) + bound.output_schema.to_string(False)
        text += _read_schema(bound, schema).to_string(False)
        settings = Settings(
            fingerprint,
            schema,
            bound.output_schema,
            self._model,
            redact(bound.files.reference),
            hashlib.sha256(text.encode()).hexdigest()[:16],
        )
        if self._current and not self._spec.overwrite:
            raise self._other_settings(fingerprint)
        recorded = self._ledger.settings if self._ledger else {}
        return self._plan(bound, recorded.get(settings.key, settings), afresh=True)

    def _other_settings(self, fingerprint: dict[str, Any]) -> RefusedError:
        assert self._current
        return RefusedError(
            f"{self._output} holds results from other settings: "
            f"{differences(self._current, fingerprint, self._model)}. "
            "Give --overwrite to replace them, or choose another output folder."
        )

    def _wrong_results(self, reason: str) -> str:
        return (
            f"{self._output} holds wrong results from an earlier corert: {reason} "
            "Give --overwrite to score it all again."
        )

    def _bind(self, schema: pa.Schema, stored: Settings | None = None) -> BoundScorer:
        """With `stored`, an option that was left out has the default that those settings had."""
        self._say("Preparing the model")
        options = self._spec.scoring_options()
        keys = partition_keys(file.name for file in self._catalog.files.values())
        if options.keep:
            # The output's folders keep the keys, so asking for one needs no column.
            folders = set(keys) - set(schema.names)
            options = replace(options, keep=tuple(n for n in options.keep if n not in folders))
        earlier = self._current
        hub_model = earlier and earlier.model == self._model and self._model.startswith("hf://")
        if earlier and hub_model and not self._spec.overwrite:
            options = replace(options, model=earlier.pinned_model)
        sample = partial(self._catalog.sample, schema)
        fingerprint = stored.fingerprint if stored else None
        bound = Scorer.from_options(options).bind(schema, sample, fingerprint)
        # Readers also take keys from the output's own path.
        above = partition_keys([f"{self._spec.output}/"]) if self._spec.output else []
        check_partition_keys(keys + above, bound.result_schema.names)
        return bound

    def _bind_as_before(self, settings: Settings) -> BoundScorer | None:
        try:
            # --overwrite takes today's defaults.
            bound = self._bind(settings.input_schema, None if self._spec.overwrite else settings)
        except ModelError:
            raise
        except RefusedError:
            return None  # The options do not fit the old schema, so they are not the old ones.
        if bound.outdated and self._current:
            raise RefusedError(self._wrong_results(bound.outdated))
        return None if bound.outdated else bound

    def _fingerprint(self, bound: BoundScorer) -> dict[str, Any]:
        return json.loads(json.dumps(bound.fingerprint | self._catalog.source.fingerprint))

    def _plan(self, bound: BoundScorer, settings: Settings, afresh: bool = False) -> Prepared:
        self._say("Planning")
        prepared = self._plan_once(bound, settings, afresh)
        while self._catalog.set_aside_unreadable():
            if bound.sequence_key:  # The rows after such a file would start from a wrong state.
                raise RefusedError(next(iter(self._catalog.unreadable.values())))
            prepared = self._plan_once(bound, settings, afresh)
        replaced = [part for part in prepared.plan.obsolete if part.visible]
        if any(part.rows for part in replaced) and self._catalog.has_no_rows():
            raise NotYetError(
                f"The input {self._catalog.source} has no rows, so the results in the output are "
                "left as they are. To be rid of them, delete the output folder."
            )
        return prepared

    def _plan_once(self, bound: BoundScorer, settings: Settings, afresh: bool) -> Prepared:
        spec, catalog = self._spec, self._catalog
        read_schema = _read_schema(bound, settings.input_schema)

        def describe(files: list[InputFile]) -> list[Layout]:
            layouts = catalog.describe(files)
            self._check_files(files, layouts, bound, settings)
            return layouts

        amended = {part.id: part for part in self._upgraded(settings, afresh)}
        parts = [amended.get(part.id, part) for part in self._parts]
        vanished = self._vanished(parts, bound, settings, describe)
        for part in parts if vanished.probes else ():
            if any(extent.path in vanished.probes for extent in part.extents):
                marked = (
                    e._replace(probes=vanished.probes.get(e.path, e.probes)) for e in part.extents
                )
                amended[part.id] = replace(part, extents=tuple(marked))
        parts = [amended.get(part.id, part) for part in parts]
        inputs = Inputs(
            *(catalog.files, describe, vanished.dropped, vanished.remainders, spec.retry_errors),
            retains=spec.vanished == "keep",
        )
        plan, sequences, notes = plan_work(parts, settings, inputs), None, vanished.notes
        if bound.sequence_key and (plan.spans or plan.obsolete):
            self._say("Reading the sequence keys")
            sequences = Sequences(catalog, read_schema.field(bound.sequence_key))
            plan = plan_work(parts, settings, replace(inputs, histories=sequences.histories))
        if bound.follows_paths and self._ledger:
            self._say("Looking for pictures that have changed")
            own = [part for part in parts if part.settings == settings.key]
            changes = changed_pictures(own, catalog, bound, read_schema, self._ledger.folder)
            if changes.rows:
                plan = plan_work(parts, settings, replace(inputs, stale=changes.rows))
            if changes.missing:
                notes.append(
                    f"The pictures of {counted(changes.missing, 'row')} no longer exist. "
                    "Their results were left as they are."
                )
        return Prepared(
            *(catalog.source, list(catalog.files.values()), catalog.layouts, bound, read_schema),
            *(settings, plan, sequences, catalog.notes + notes, list(amended.values())),
            *(vanished.removed, catalog.unreadable),
        )

    def _upgraded(self, settings: Settings, afresh: bool) -> list[Part]:
        """A file that the first release misread keeps its old identity, so counts as changed."""
        parts = [part for part in self._parts if part.settings == settings.key]
        renamed = renamed_versions(parts, self._catalog)
        return with_todays_identities(parts, renamed, self._catalog)

    def _vanished(
        self, parts: list[Part], bound: BoundScorer, settings: Settings, describe: Describe
    ) -> Vanished:
        if self._ledger is None or self._current is None:
            return Vanished()
        held, catalog = held_by_path(parts), self._catalog
        if self._current.key != settings.key:
            return under_other_settings(held, catalog, self._spec)
        if held.keys() - catalog.listed:
            # The search reads new files, so one that does not fit must be refused first.
            describe([file for path, file in catalog.files.items() if path not in held])
        schema = _read_schema(bound, settings.input_schema)
        keys = RowKeys(catalog, bound, schema, self._ledger.folder)
        return under_the_same_settings(held, catalog, self._spec, keys)

    def _check_files(
        self, files: list[InputFile], layouts: list[Layout], bound: BoundScorer, settings: Settings
    ) -> None:
        schema = settings.input_schema
        read_schema, checked = _read_schema(bound, schema), None
        for file, layout in zip(files, layouts, strict=True):
            if not layout.rows or (checked is not None and layout.schema.equals(checked)):
                continue
            checked = layout.schema
            try:
                check_file(file.name, layout, read_schema, bound.model_columns)
            except RefusedError as error:
                raise _MisfitError(str(error)) from None
            wider = unify_schemas([layout.schema], fixed=schema)
            added = set(wider.names) - set(schema.names)
            if added and (needed := added & set(self._bind(wider, settings).read_columns)):
                raise _MisfitError(
                    f"{file.name} has columns that the output lacks: {some(sorted(needed))}. "
                    "Name the others with --keep, or give --overwrite to score it all anew."
                )


class _MisfitError(RefusedError):
    """A file does not fit the schema that the ledger has fixed."""


def _read_schema(bound: BoundScorer, schema: pa.Schema) -> pa.Schema:
    return pa.schema([schema.field(name) for name in bound.read_columns])
