"""Everything that a run checks and decides before any work. Nothing here writes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.columns.scorer import Scorer
from corert.errors import ModelError, RefusedError
from corert.job.catalog import Catalog
from corert.job.planner import Inputs, Plan, plan_work
from corert.job.sequences import Sequences
from corert.job.spec import JobSpec
from corert.precision.checks import Checks
from corert.storage.filesystem import redact
from corert.storage.folder import Folder
from corert.storage.ledger import Ledger
from corert.storage.output import refuse_strangers
from corert.storage.records import Settings
from corert.storage.sources import InputFile, Layout, Source, check_file, open_source, unify_schemas
from corert.storage.sources.listing import some
from corert.storage.sources.partitions import without_partition_keys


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

    def precision_report(self, checks: Checks) -> dict[str, Any] | None:
        if self.settings.precision is None:
            return None
        from corert.job.precision import precision_report

        return precision_report(self, checks)


def check(spec: JobSpec) -> Prepared:
    """All of a run's checks and its plan, without taking the lease."""
    folder = Folder(spec.output) if spec.output else None
    catalog = Catalog(open_source(spec.input, spec), folder)
    ledger = Ledger.read(folder) if folder else None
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
        self._parts = list(ledger.parts.values()) if ledger else []
        self._current = ledger.current if ledger else None
        # An unfinished replacement's settings come first, so that --overwrite resumes.
        keys = dict.fromkeys(part.settings for part in reversed(self._parts))
        self._known = [ledger.settings[key] for key in keys] if ledger else []
        self._model = redact(spec.model)

    def prepare(self) -> Prepared:
        for settings in self._known:
            if not (self._spec.overwrite or self._current in (None, settings)):
                continue
            if bound := self._bind_as_before(settings):
                try:
                    return self._plan(bound, settings)
                except _MisfitError as error:
                    if self._current and not self._spec.overwrite:
                        raise RefusedError(str(error)) from None
        self._say("Reading the input's schema")
        layouts = self._catalog.describe(list(self._catalog.files.values()))
        # An empty file's columns hold nothing, and its types are often a writer's guess.
        schema = unify_schemas([one.schema for one in layouts if one.rows] or [layouts[0].schema])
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
            raise RefusedError(
                f"{redact(str(self._spec.output))} holds results from other settings: "
                f"{_differences(self._current.fingerprint, fingerprint)}. "
                "Give --overwrite to replace them, or choose another output folder."
            )
        return self._plan(bound, settings)

    def _bind(self, schema: pa.Schema, stored: Settings | None = None) -> BoundScorer:
        self._say("Preparing the model")
        options = self._spec.scoring_options()
        names = (file.name for file in self._catalog.files.values())
        options = replace(options, keep=without_partition_keys(options.keep, names, schema.names))
        earlier = self._current
        hub_model = earlier and earlier.model == self._model and self._model.startswith("hf://")
        if earlier and hub_model and not self._spec.overwrite:
            options = replace(options, model=earlier.pinned_model)
        scorer = Scorer.from_options(options)
        return scorer.bind(
            schema, lambda: self._catalog.sample(schema), stored and stored.fingerprint
        )

    def _bind_as_before(self, settings: Settings) -> BoundScorer | None:
        try:
            bound = self._bind(settings.input_schema, settings)
        except ModelError:
            raise
        except RefusedError:
            return None  # The options do not fit the old schema, so they are not the old ones.
        if bound.outdated and not self._spec.overwrite:
            raise RefusedError(
                f"{redact(str(self._spec.output))} holds wrong results from an earlier corert: "
                f"{bound.outdated} Give --overwrite to score it all again."
            )
        same = self._fingerprint(bound) == settings.fingerprint
        return bound if same and not bound.outdated else None

    def _fingerprint(self, bound: BoundScorer) -> dict[str, Any]:
        return json.loads(json.dumps(bound.fingerprint | self._catalog.source.fingerprint))

    def _plan(self, bound: BoundScorer, settings: Settings) -> Prepared:
        self._say("Planning")
        catalog, read_schema = self._catalog, _read_schema(bound, settings.input_schema)

        def describe(files: list[InputFile]) -> list[Layout]:
            layouts = catalog.describe(files)
            self._check_files(files, layouts, bound, settings)
            return layouts

        vanished = self._vanished(settings)
        inputs = Inputs(
            catalog.files,
            catalog.source.covers,
            describe,
            vanished,
            self._spec.retry_errors,
            mix_number=settings.mix_number,
        )
        plan, sequences = plan_work(self._parts, settings.key, inputs), None
        if bound.sequence_key and (plan.spans or plan.obsolete):
            self._say("Reading the sequence keys")
            sequences = Sequences(catalog, read_schema.field(bound.sequence_key))
            inputs = replace(inputs, histories=sequences.histories)
            plan = plan_work(self._parts, settings.key, inputs)
        if any(part.rows for part in plan.obsolete if part.visible) and catalog.has_no_rows():
            raise RefusedError(
                f"The input {catalog.source} has no rows, so the results in the output are left "
                "as they are. To be rid of them, delete the output folder."
            )
        files = list(catalog.files.values())
        return Prepared(
            *(catalog.source, files, catalog.layouts, bound, read_schema),
            *(settings, plan, sequences, catalog.notes),
        )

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

    def _vanished(self, settings: Settings) -> Any:
        """What to do with the results of files that are gone. Refuses where nobody has said."""
        spec, source, files = self._spec, self._catalog.source, self._catalog.files
        shown = {e.path: e.name for part in self._parts if part.visible for e in part.extents}
        absent = [path for path in shown if path not in files]
        gone = [path for path in absent if source.covers(shown[path])]
        if self._current and self._current.key != settings.key:
            if left := (absent if spec.vanished == "keep" else sorted(set(absent) - set(gone))):
                raise RefusedError(
                    f"The results for {some(left)} would stay beside those of other settings. "
                    "Run --overwrite without --filter or --vanished keep, or choose another "
                    "output folder."
                )
            return "drop"
        if gone and spec.vanished is None:
            if spec.overwrite and len(gone) == len(shown):
                return "drop"  # Another input altogether.
            raise RefusedError(
                f"The output holds results for files that are gone from the input: {some(gone)}. "
                "Give --vanished keep to keep those results (retention), or --vanished drop to "
                "delete them (compaction)."
            )
        return spec.vanished


class _MisfitError(RefusedError):
    """A file does not fit the schema that the ledger has fixed."""


def _read_schema(bound: BoundScorer, schema: pa.Schema) -> pa.Schema:
    return pa.schema([schema.field(name) for name in bound.read_columns])


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    def short(value: Any) -> str:
        text = "not set" if value is None else json.dumps(value)
        return text if len(text) <= 80 else text[:77] + "..."

    names = [name for name in before | now if before.get(name) != now.get(name)]
    changes = [f"{name} was {short(before.get(name))}, is {short(now.get(name))}" for name in names]
    return "; ".join(changes) or "the input's columns have changed"
