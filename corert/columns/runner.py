"""The engine as the scorer uses it: one program for the process, and one model for each thread."""

import copy
import re
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corert.columns.batch import Batch, Findings
from corert.columns.functions import find_function, function_digest, resolved
from corert.columns.options import ScoringOptions, pairs
from corert.columns.plan import Plan
from corert.engine import describe_model, load_program
from corert.errors import InputError
from corert.models import ModelFiles
from corert.models.graph import without_last_layer
from corert.runtime.custom import CUSTOM_OPS, CustomOp
from corert.runtime.mix import Mix
from corert.runtime.model import Model
from corert.runtime.program import Graph, Program, Signature


class Runner:
    def __init__(self, options: ScoringOptions, files: ModelFiles) -> None:
        self.files = files
        self._options = options
        self._custom_ops = dict(map(_custom_op, pairs(options.custom_ops).items()))
        self._arguments: dict[str, Any] = {}
        self._dropped: str | None = None
        self._mask: str | None = None
        self._mix: Mix | None = None
        self._least_tokens = 0
        self._exact: Runner | None = None
        self._program: Program | None = None
        self._thread, self._lock = threading.local(), threading.Lock()

    def describe(self) -> Signature:
        CUSTOM_OPS.update(self._custom_ops)
        model = describe_model(self.files.onnx)
        known = {path.resolve() for path in self.files.files}
        weights = [path for path in model.files if path.resolve() not in known]
        self.files = replace(self.files, files=(*self.files.files, *weights))
        return model

    def drop_last_layer(self, output: str) -> Signature:
        """Run the graph only as far as what the last layer of this output reads."""
        self._dropped = output
        return describe_model(self._graph())

    def _graph(self) -> Path:
        graph = self.files.onnx
        return without_last_layer(graph, self._dropped) if self._dropped else graph

    def compile(self, plan: Plan) -> Program:
        """Raises here, before any row is read, for a model that cannot run."""
        self._mask = plan.reader.mask
        self._arguments = {"outputs": plan.outputs, "pooling": plan.head.pooling or None}
        program = self.model().program
        # Ops that this process registered by itself must reach the workers too.
        self._custom_ops = {key: CUSTOM_OPS[key] for key in _custom_keys(program.graph)}
        return program

    def custom_digests(self, stored: dict[str, str]) -> dict[str, str]:
        functions = {".".join(key): op.function for key, op in self._custom_ops.items()}
        return {name: function_digest(one, stored.get(name)) for name, one in functions.items()}

    def relocated(self, folder: str | Path) -> "Runner":
        moved = copy.copy(self)
        moved.files = self.files.relocated(folder)
        moved._exact = self._exact and self._exact.relocated(folder)
        return moved

    def with_mix(self, mix: Mix, least_tokens: int = 0) -> "Runner":
        """The same program, with models of its own. Texts of fewer tokens stay in float32."""
        mixed = copy.copy(self)
        mixed._program, mixed._mix = self._program, mix
        mixed._least_tokens = least_tokens if mix else 0
        mixed._exact = self.with_mix({}) if mixed._least_tokens else None
        return mixed

    def run(self, batch: Batch, findings: Findings) -> Iterator[tuple[Batch, dict[str, Any]]]:
        """The outputs, in pieces. A batch that the model rejects is halved to find the row."""
        lengths = batch.lengths
        if self._exact and lengths is not None and (short := lengths < self._least_tokens).any():
            yield from self._exact.run(batch.take(np.flatnonzero(short)), findings)
            batch = batch.take(np.flatnonzero(~short))
        model = self.model()
        pending = [batch] if len(batch.rows) else []
        while pending:
            batch, before = pending.pop(), model.long_tail_seconds
            try:
                if batch.lengths is None:
                    outputs = model.run_coded_rows(batch.feeds)
                else:
                    outputs = model.run_sequences(batch.feeds, batch.lengths, self._mask)
            except InputError as error:
                if len(batch.rows) == 1:
                    findings.fail(batch.rows, str(error))
                else:
                    halves = np.array_split(np.arange(len(batch.rows)), 2)
                    pending += map(batch.take, reversed(halves))
            else:
                findings.counters["long_tail_seconds"] += model.long_tail_seconds - before
                yield batch, outputs

    def model(self) -> Model:
        """The calling thread's."""
        CUSTOM_OPS.update(self._custom_ops)
        if not hasattr(self._thread, "model"):
            with self._lock:
                self._program = self._program or load_program(self._graph(), **self._arguments)
            self._thread.model = Model(
                self._program,
                max_batch=self._options.max_batch,
                threads=self._options.threads,
                implementations=pairs(self._options.implementations),
                mix=self._mix,
            )
        return self._thread.model

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_program", "_thread", "_lock"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread=threading.local(), _lock=threading.Lock())


def _custom_op(item: tuple[str, str]) -> tuple[tuple[str, str], CustomOp]:
    """A function with the attribute `rowwise = True` may be given many rows at once."""
    domain, _, op_type = re.sub(":+", ".", item[0]).rpartition(".")
    function = find_function(item[1], "--custom-ops")
    rowwise = getattr(resolved(function), "rowwise", False)
    return ("" if domain == "ai.onnx" else domain, op_type), CustomOp(function, rowwise)


def _custom_keys(graph: Graph) -> Iterator[tuple[str, str]]:
    for node in graph.nodes:
        if node.op == "custom":
            yield node.attributes["key"]
        for value in node.attributes.values():
            if isinstance(value, Graph):
                yield from _custom_keys(value)
