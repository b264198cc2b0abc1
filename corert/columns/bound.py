"""A scorer that has been checked against one input schema, and the path of a table through it."""

import copy
import hashlib
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns import migration
from corert.columns.arrays import null_table
from corert.columns.batch import Batch, Findings
from corert.columns.classify import ClassifyHead
from corert.columns.defaults import library_defaults
from corert.columns.early_checks import EarlyChecks
from corert.columns.functions import find_function, function_digest
from corert.columns.hooks import Hook
from corert.columns.kept import ERROR, check_names, has_earlier_errors, kept_columns
from corert.columns.options import ScoringOptions
from corert.columns.plan import make_plan, with_rows_first
from corert.columns.runner import Runner
from corert.columns.task_choice import class_scores, task_of_files, task_of_model
from corert.models import ModelFiles, locate
from corert.precision.error import PROBABILITIES
from corert.runtime.mix import Mix
from corert.runtime.model import Model
from corert.runtime.program import Signature
from corert.takeable import takeable

_LONGEST_SETTING = 2000


class BoundScorer:
    """Picklable. Threads may share it or each take a copy: the counters are for each thread."""

    def __init__(
        self,
        options: ScoringOptions,
        schema: pa.Schema,
        sample: Callable[[], pa.Table] | None,
        stored: Mapping[str, Any] | None = None,
    ) -> None:
        """`stored` is the fingerprint of an output that is to go on as it began."""
        self.options, self.input_schema = options, schema
        self.outdated: str | None = None
        """Why the results that `stored` stands for are wrong, if they are."""
        stored = stored or {}
        self._carried = [ERROR.name] if has_earlier_errors(schema) else []
        schema = pa.schema([field for field in schema if field.name not in self._carried])
        self._thread = threading.local()
        self._before: Hook | None = None
        self._after: Hook | None = None
        first_rows = null_table(schema, 0)
        if sample is not None and (options.preprocess or options.postprocess):
            first_rows = sample().drop_columns(self._carried).slice(0, Hook.SAMPLE_ROWS)
        if options.preprocess:
            function = find_function(options.preprocess, "--preprocess")
            self._before = Hook.learn("preprocess", function, takeable(first_rows), stored)

        seen = self._before.schema if self._before else schema
        as_before = migration.is_first_version(stored)
        model, digest = self._open_model(seen, as_before)
        defaults = migration.defaults_as_before if as_before else library_defaults
        planned = migration.options_as_before(options, stored) if as_before else options
        self._plan = plan = make_plan(planned, self.files, with_rows_first(model), seen, defaults)
        self.sequence_key = plan.sequences.key if plan.sequences else None
        """Where there is one, a table must hold whole keys."""
        self.model_columns = [*(schema.names if self._before else plan.columns), *self._carried]
        """All that a row's result depends on."""
        images = plan.reader.columns if plan.kind == "images" else []
        self.kept_columns = kept_columns(options.keep, schema, images)
        wanted = {*self.model_columns, *self.kept_columns}
        self._inputs = None if self._before else list(dict.fromkeys(self.model_columns))
        given = self._selected(null_table(self.input_schema, 0))
        self._inputs_are_takeable = takeable(given) is given
        self.read_columns = [name for name in self.input_schema.names if name in wanted]
        program = self._runner.compile(plan)
        outputs = zip(program.outputs, program.rows.graph.outputs, strict=True)
        unbatched = {spec.name for spec, value in outputs if value in program.rows.unbatched}
        if unbatched and plan.task == "raw":
            self._plan = plan = make_plan(
                planned, self.files, with_rows_first(model, unbatched), seen, defaults
            )

        made = pa.schema(plan.head.fields)
        if options.postprocess:
            function = find_function(options.postprocess, "--postprocess")
            good = self._good_results(first_rows)
            self._after = Hook.learn("postprocess", function, good, stored)
            made = self._after.schema
        results = [field.with_name(options.output_prefix + field.name) for field in made]
        check_names(self.kept_columns, [field.name for field in results])
        self.result_schema = pa.schema([*results, ERROR])
        self.output_schema = pa.schema([*map(schema.field, self.kept_columns), *self.result_schema])
        self.summary = plan.head.summary
        self.fingerprint = _plain_settings(
            {
                "model": digest,
                "task": plan.task,
                "columns": plan.reader.columns,
                "keep": sorted(self.kept_columns),
                "model_output": plan.head.outputs,
                "output_prefix": options.output_prefix or None,
                "tolerance": float(options.tolerance),
                "precision": options.forced_rung
                or (options.precision if options.tolerance else None),
                "state": sorted(options.state) or None,
                "sequence_key": options.sequence_key,
                "custom_ops": self._runner.custom_digests(stored.get("custom_ops", {})) or None,
            }
            | plan.reader.settings
            | plan.head.settings
            | {hook.name: hook.digest for hook in (self._before, self._after) if hook}
            | migration.VERSION
        )
        if as_before:
            self.fingerprint = now = migration.fingerprint_as_before(self.fingerprint)
            self.outdated = migration.why_outdated(
                options, self.files, model, plan.kind, stored, now
            )
        self.take_counters()

    def _open_model(self, seen: pa.Schema, as_before: bool) -> tuple[Signature, str]:
        """The graph that is run, and the model's digest."""
        options = self.options
        files = locate(options.model, None if as_before else EarlyChecks(options, seen))
        if not as_before:
            task_of_files(options, files, exported=bool(files.source_digest))
        self._runner = Runner(options, files)
        model = self._runner.describe()
        digest = files.source_digest or model.digest
        if as_before:
            return model, digest
        # A model that is refused for its task must not be refused first for a column.
        task_of_model(options, files, model)
        scores = class_scores(options, files, model)
        return self._runner.drop_last_layer(scores) if scores else model, digest

    def function_digests(self) -> dict[str, Any]:
        """The fingerprint's entries for the user's functions, in today's format."""
        hooks = {h.name: function_digest(h.function) for h in (self._before, self._after) if h}
        return _plain_settings(hooks | {"custom_ops": self._runner.custom_digests({}) or None})

    @property
    def files(self) -> ModelFiles:
        return self._runner.files

    def open(self) -> None:
        """Get the calling thread's model ready now. On a new machine that compiles it."""
        self._runner.model()

    def model(self) -> Model:
        """The calling thread's."""
        return self._runner.model()

    def with_mix(self, mix: Mix, least_tokens: int = 0) -> "BoundScorer":
        """This scorer, with these layers below float32 but for texts of fewer tokens."""
        mixed = copy.copy(self)
        mixed._runner = self._runner.with_mix(mix, least_tokens)
        return mixed

    def relocated(self, folder: str | Path) -> "BoundScorer":
        """This scorer, for a machine where the model's files lie in another folder."""
        moved = copy.copy(self)
        moved._runner = self._runner.relocated(folder)
        return moved

    def __call__(self, table: pa.Table) -> pa.Table:
        """The kept columns, the results and `error`."""
        return self.with_kept_columns(table, self.results(table))

    def with_kept_columns(self, table: pa.Table, results: pa.Table) -> pa.Table:
        columns = [*table.select(self.kept_columns).columns, *results.columns]
        return pa.Table.from_arrays(columns, schema=self.output_schema)

    def inputs(self, table: pa.Table) -> pa.Table:
        """The columns that `results` reads, in types whose rows can be taken and combined."""
        table = self._selected(table)
        return table if self._inputs_are_takeable else takeable(table)

    def results(self, table: pa.Table) -> pa.Table:
        """The result columns and `error`, row for row. A bad row never raises."""
        findings = Findings(len(table), self._counters)
        results = self._score(table, findings)
        if self._after:
            with self._timed("postprocess"):
                results = self._after.apply(results, findings)
        return pa.Table.from_arrays(
            [*results.columns, findings.errors()], schema=self.result_schema
        )

    @property
    def compares_results(self) -> bool:
        """Whether `results` holds all that `compared` does."""
        return not self._after and not self._classifier

    def compared(self, table: pa.Table) -> pa.Table:
        """What a tolerance is about: results before and after any postprocess function.

        For a classifier, the probabilities of all classes stand in place of the former.
        """
        if self.compares_results:
            return self.results(table)
        findings, classifier = Findings(len(table), defaultdict(int)), self._classifier
        results = self._score(table, findings, classifier)
        own = results.select([PROBABILITIES]) if classifier else results
        if self._after:
            results = results.drop_columns(PROBABILITIES) if classifier else results
            written = self._after.apply(results, findings)
            for name in written.column_names:
                own = own.append_column(f"written {name}", written[name])
        return own.append_column("error", findings.errors())

    def token_counts(self, table: pa.Table) -> np.ndarray:
        """0 for a row that is not a text, or is bad, or repeats another."""
        counts, findings = np.zeros(len(table), np.int64), Findings(len(table), defaultdict(int))
        if self._plan.kind == "text":
            for batch in self._plan.reader.batches(self._for_model(table, findings), findings):
                counts[batch.rows] = 0 if batch.lengths is None else batch.lengths
        return counts

    @property
    def follows_paths(self) -> bool:
        """Whether cells may name files or objects, which can change while the cells do not."""
        return getattr(self._plan.reader, "follows_paths", False)

    def paths(self, table: pa.Table) -> list[str | None]:
        """For each row, the path of its picture if the cell names one."""
        table = self._for_model(table, Findings(len(table), defaultdict(int)))
        return self._plan.reader.paths(table)  # type: ignore[attr-defined]

    def take_counters(self) -> dict[str, float]:
        """What the calling thread has counted since it last asked. Times end in `_seconds`."""
        counters = dict(self._counters)
        self._counters.clear()
        return counters

    @property
    def _classifier(self) -> ClassifyHead | None:
        head = self._plan.head
        return head if isinstance(head, ClassifyHead) and head.is_exclusive else None

    def _selected(self, table: pa.Table) -> pa.Table:
        return table if self._inputs is None else table.select(self._inputs)

    def _for_model(self, table: pa.Table, findings: Findings) -> pa.Table:
        """A row that failed in an earlier job keeps its error. The others are preprocessed."""
        if self._carried and ERROR.name in table.column_names:
            findings.carry(table[ERROR.name])
            table = table.drop_columns(ERROR.name)
        if not self._before:
            return table
        with self._timed("preprocess"):
            return self._before.apply(self.inputs(table), findings)

    def _score(
        self, table: pa.Table, findings: Findings, classifier: ClassifyHead | None = None
    ) -> pa.Table:
        """With a `classifier`, a last column holds all of its probabilities."""
        table, head = self._for_model(table, findings), self._plan.head
        extra = [pa.field(PROBABILITIES, pa.list_(pa.float32()))] if classifier else []
        schema = pa.schema(head.fields + extra)
        pieces, rows = [], [np.empty(0, np.int64)]
        for batch, outputs in self._outputs(table, findings) if len(table) else ():
            with self._timed("results"):
                columns = head.columns(outputs, batch, findings)
                if classifier:
                    columns.append(classifier.probabilities(outputs, len(batch.rows)))
                pieces.append(pa.RecordBatch.from_arrays(columns, schema=schema))
                rows.append(batch.rows)
        results = pa.Table.from_batches(pieces, schema) if pieces else null_table(schema, 0)
        return findings.spread(results, np.concatenate(rows))

    def _outputs(self, table: pa.Table, findings: Findings) -> Iterator[tuple[Batch, Any]]:
        def run(batch: Batch) -> Iterator[tuple[Batch, Any]]:
            return self._timed_items("model", self._runner.run(batch, findings))

        plan = self._plan
        if plan.sequences:
            table = takeable(table.select(plan.columns)).combine_chunks()
        batches = self._timed_items("prepare", plan.reader.batches(table, findings))
        if plan.sequences:
            return plan.sequences.run(table, batches, findings, run)
        return (piece for batch in batches for piece in run(batch))

    def _good_results(self, table: pa.Table) -> pa.Table:
        findings = Findings(len(table), defaultdict(int))
        results = self._score(table, findings)
        return results.filter(findings.errors().is_null())

    @property
    def _counters(self) -> defaultdict[str, float]:
        return vars(self._thread).setdefault("counters", defaultdict(int))

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._counters[f"{stage}_seconds"] += time.perf_counter() - start

    def _timed_items(self, stage: str, items: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self._timed(stage):
                item = next(items, None)
            if item is None:
                return
            yield item

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_thread"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread=threading.local())


def _plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """As they come back from JSON, with a digest for each long one, and without the unset ones."""
    texts = {name: json.dumps(value) for name, value in settings.items() if value is not None}
    return {
        name: hashlib.sha256(text.encode()).hexdigest()
        if len(text) > _LONGEST_SETTING
        else json.loads(text)
        for name, text in texts.items()
    }
