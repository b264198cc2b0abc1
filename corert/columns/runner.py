"""The engine as the scorer uses it: one program for the process, and one model for each thread."""

import copy
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from corert.columns.batch import Batch, Findings
from corert.columns.functions import find_function, function_digest
from corert.columns.options import ScoringOptions, pairs
from corert.columns.plan import Plan
from corert.engine import describe_model, load_program
from corert.errors import InputError
from corert.models import ModelFiles
from corert.runtime.custom import register_op
from corert.runtime.model import Model


class Runner:
    def __init__(self, options: ScoringOptions, files: ModelFiles) -> None:
        self.files = files
        self._options = options
        self._custom_ops = {
            name: find_function(function, "--custom-ops")
            for name, function in pairs(options.custom_ops).items()
        }
        self.custom_digests = {
            name: function_digest(function) for name, function in self._custom_ops.items()
        }
        self._arguments: dict[str, Any] = {}
        self._mask: str | None = None
        self._forget()

    def describe(self) -> Any:
        self._register_ops()
        model = describe_model(self.files.onnx)
        known = {path.resolve() for path in self.files.files}
        weights = [Path(path) for path in model.files if Path(path).resolve() not in known]
        self.files = replace(self.files, files=(*self.files.files, *weights))
        return model

    def compile(self, plan: Plan, model: Any) -> None:
        """Raises here, before any row is read, for a model that cannot run."""
        self._mask = plan.reader.mask
        self._arguments = {
            "outputs": plan.outputs,
            "pooling": plan.head.pooling or None,
            "tolerance": self._options.tolerance,
        }
        self._model()

    def relocated(self, folder: str | Path) -> "Runner":
        moved = copy.copy(self)
        moved.files = self.files.relocated(folder)
        return moved

    def run(self, batch: Batch, findings: Findings) -> Iterator[tuple[Batch, dict[str, Any]]]:
        """The outputs, in pieces. A batch that the model rejects is halved to find the row."""
        pending = [batch] if len(batch.rows) else []
        while pending:
            batch = pending.pop()
            try:
                if batch.lengths is None:
                    outputs = self._model().run_rows(batch.feeds)
                else:
                    outputs = self._model().run_sequences(batch.feeds, batch.lengths, self._mask)
            except InputError as error:
                if len(batch.rows) == 1:
                    findings.fail(batch.rows, str(error))
                else:
                    halves = np.array_split(np.arange(len(batch.rows)), 2)
                    pending += map(batch.take, reversed(halves))
            else:
                yield batch, outputs

    def take_counters(self) -> dict[str, float]:
        return {}

    def _model(self) -> Model:
        if not hasattr(self._thread, "model"):
            with self._lock:
                if self._program is None:
                    self._register_ops()
                    self._program = load_program(self.files.onnx, **self._arguments)
            options = self._options
            extra = {
                name: kinds.split(",") for name, kinds in pairs(options.implementations).items()
            }
            self._thread.model = Model(
                self._program,
                max_batch=options.max_batch,
                threads=options.threads,
                **({"implementations": extra} if extra else {}),
            )
        return self._thread.model

    def _register_ops(self) -> None:
        for name, function in self._custom_ops.items():
            domain, _, op_type = name.replace(":", ".").rpartition(".")
            register_op(domain.rstrip("."), op_type, function)

    def _forget(self) -> None:
        self._program: Any = None
        self._thread = threading.local()
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_program", "_thread", "_lock"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()
