"""Scores each key's rows in order, carrying state from row to row, with many keys in a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import null_mask, plain, to_numpy
from corert.columns.batch import Batch, Findings
from corert.columns.selection import listed
from corert.errors import RefusedError
from corert.runtime.program import TensorSpec

Run = Callable[[Batch], Iterator[tuple[Batch, dict[str, Any]]]]
"""Gives the outputs for a batch, in pieces that leave out the rows that failed."""


@dataclass(frozen=True)
class State:
    input: str
    output: str
    dtype: np.dtype
    shape: tuple[int, ...]
    """For one row. The engine takes rows first, wherever the model itself has them."""

    @classmethod
    def between(
        cls, name: str, output: str, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> "State":
        for wanted, specs, kind in ((name, inputs, "input"), (output, outputs, "output")):
            if wanted not in (names := [spec.name for spec in specs]):
                raise RefusedError(
                    f"--state: the model has no {kind} {wanted!r}, only {listed(names)}."
                )
        spec = next(spec for spec in inputs if spec.name == name)
        shape = spec.shape or ()
        free = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
        if not shape or len(free) > 1:
            raise RefusedError(
                f"--state {name}: its shape is {list(shape)}, but starting from zero needs every "
                "size to be fixed except that of the batch."
            )
        axis = free[0] if free else 0
        sizes = tuple(int(size) for place, size in enumerate(shape) if place != axis)
        return cls(name, output, spec.dtype, sizes)


@dataclass(frozen=True)
class Sequences:
    key: str
    states: tuple[State, ...]

    def run(
        self, table: pa.Table, batches: Iterator[Batch], findings: Findings, run: Run
    ) -> Iterator[tuple[Batch, Mapping[str, Any]]]:
        """A bad row leaves its key's state as it was. `batches` gives at most one batch."""
        keys = self._number_keys(table, findings)
        for whole in batches:
            good = np.flatnonzero(findings.good(whole.rows))
            own = keys[whole.rows[good]]
            steps = np.arange(len(own)) - np.searchsorted(own, own)
            count = int(keys.max()) + 1
            memory = {s.input: np.zeros((count, *s.shape), s.dtype) for s in self.states}
            order = np.argsort(steps, kind="stable")
            for chosen in np.split(good[order], np.cumsum(np.bincount(steps))[:-1]):
                batch = whole.take(chosen)
                carried = {name: values[keys[batch.rows]] for name, values in memory.items()}
                for piece, outputs in run(replace(batch, feeds=batch.feeds | carried)):
                    yield piece, outputs
                    # Its results may have failed a row by now.
                    kept = findings.good(piece.rows)
                    for state in self.states:
                        values = outputs[state.output].reshape(len(piece.rows), *state.shape)
                        memory[state.input][keys[piece.rows[kept]]] = values[kept]

    def _number_keys(self, table: pa.Table, findings: Findings) -> np.ndarray:
        """For each row its key's number, counted in order of appearance."""
        encoded = plain(table[self.key].combine_chunks()).dictionary_encode()
        keys = to_numpy(encoded.indices)
        present = np.ones(len(keys), bool)
        if (nulls := null_mask(encoded)) is not None:
            findings.fail(np.flatnonzero(nulls), f"Column {self.key!r} is null.")
            keys, present = np.where(nulls, 0, keys), ~nulls
        if len(back := np.flatnonzero(np.diff(keys[present]) < 0)):
            key = encoded.dictionary[keys[present][back[0] + 1]].as_py()
            raise RefusedError(
                f"The rows with {self.key} = {key!r} are not adjacent. Sort the input by it."
            )
        return keys
