"""Turns rows that were read into rows of the output, calling the model only where it must."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from corert.job.merge import Merge
from corert.job.pictures_behind_paths import are_missing, look_up, with_versions
from corert.job.reuse import Hasher, ReuseIndex
from corert.job.work import Span, Task
from corert.precision.checks import LEAST_LOT
from corert.storage.hashes import validity
from corert.storage.names import split_partition
from corert.storage.sources import Rows
from corert.storage.stored import StoredRows

_SMALL_PIECE_ROWS = 1024
"""Below this, copying pieces together costs less than going through their columns one by one."""


@dataclass
class Piece:
    """The rows of one span, on their way through a worker."""

    span: Span
    rows: Rows | None
    """The input, unless the rows are only carried over."""
    output: pa.Table | None = None
    hashes: np.ndarray | None = None
    results: pa.Table | None = None
    """The result columns of the rows that this run produced."""
    scored: int = 0
    reused: int = 0

    @property
    def stale(self) -> np.ndarray:
        """Row for row, whether the old result is out of date."""
        extent, stale = self.span.extent, self.span.stale
        places = np.arange(extent.start, extent.stop) + self.span.shift
        return np.isin(places, () if stale is None else stale)

    @property
    def errors(self) -> pa.Array | None:
        """Row for row, why it cannot go to the model."""
        assert self.rows is not None
        return (
            pa.repeat(self.span.failure, len(self.rows)) if self.span.failure else self.rows.errors
        )


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - began


class ChunkScorer:
    def __init__(self, task: Task, index: ReuseIndex, stopwatch: Stopwatch) -> None:
        self._task = task
        self._index = index
        self._stopwatch = stopwatch
        self._hasher = Hasher(task)
        self._checked_file = ""
        self.checker = None
        if task.settings.precision:
            from corert.columns.tolerance import checker_for

            self.checker = checker_for(task.bound, task.settings.precision)
        self._stored = StoredRows(task.folder, task.bound.result_schema)
        self.in_model_since: float | None = None
        self.seconds_per_row: float | None = None
        """What the model took in its last call."""

    def score(self, pieces: list[Piece]) -> None:
        """Fills in each piece's output. The pieces lie in one partition, and are scored as one."""
        bound = self._task.bound
        table = pa.concat_tables([piece.rows.table for piece in pieces if piece.rows is not None])
        inputs = bound.inputs(table)
        if len(pieces) > 2 and len(table) < _SMALL_PIECE_ROWS * len(pieces):
            inputs = inputs.combine_chunks()
        starts = np.cumsum([0, *(piece.span.extent.rows for piece in pieces)])
        with self._stopwatch("hash"):
            hashes = self._hasher.hash(inputs, table)
            missing = np.zeros(len(table), bool)
            if hashes is not None and bound.follows_paths:
                stats = look_up(bound, inputs)
                hashes, missing = with_versions(hashes, stats), are_missing(stats)
        merge = Merge(len(table), bound.result_schema)
        carried, reused = np.zeros((2, len(table)), bool)
        for piece, start in zip(pieces, starts, strict=False):
            if piece.output is not None:
                old = piece.output.select(bound.result_schema.names)
                good = np.flatnonzero(~_failed(old) & ~piece.stale)
                carried[merge.settle(start + good, old.take(good))] = True
                if hashes is not None and piece.hashes is not None:
                    # A picture may have changed since, and its old result must not pass for new.
                    hashes[start + good] = piece.hashes[good]
            merge.fail(start, piece.errors)
        partition = split_partition(pieces[0].span.extent.name)[0]
        if hashes is not None and partition in self._task.reusable:
            with self._stopwatch("reuse"):
                rows = np.flatnonzero(merge.open)
                found, tables = self._index.find(
                    partition, hashes[rows], missing[rows], self._stored
                )
                reused[merge.settle(rows[found], *tables)] = True
        results = merge.finish(inputs, partial(self._call_model, lots=self._lots(pieces, merge)))
        if hashes is not None and results["error"].null_count < len(results):
            hashes[_failed(results)] ^= 0xFF
        columns = [table[name] for name in bound.kept_columns] + results.columns
        output = pa.Table.from_arrays(columns, schema=bound.output_schema)
        for piece, start, stop in zip(pieces, starts, starts[1:], strict=False):
            piece.output, piece.results = output[start:stop], results[start:stop]
            piece.hashes = None if hashes is None else hashes[start:stop]
            piece.reused = int(np.count_nonzero(reused[start:stop]))
            piece.scored = int(stop - start - piece.reused - np.count_nonzero(carried[start:stop]))

    def _lots(self, pieces: list[Piece], merge: Merge) -> list[range]:
        """Among the rows that are left for the model: those of each file that is new to it."""
        lots, start, before = [], 0, 0
        for extent in (piece.span.extent for piece in pieces) if self.checker else ():
            left = int(np.count_nonzero(merge.open[start : start + extent.rows]))
            if left and extent.file_rows >= LEAST_LOT and extent.path != self._checked_file:
                self._checked_file = extent.path
                lots.append(range(before, before + left))
            start, before = start + extent.rows, before + left
        return lots

    def _call_model(self, table: pa.Table, lots: list[range]) -> pa.Table:
        began = self.in_model_since = time.perf_counter()
        try:
            results = self._task.bound.results(table)
            if self.checker:
                with self._stopwatch("check"):
                    self.checker.check(table, results, lots)
            return results
        finally:
            self.in_model_since = None
            self.seconds_per_row = (time.perf_counter() - began) / len(table)


def _failed(results: pa.Table) -> np.ndarray:
    return validity(results["error"].combine_chunks())
