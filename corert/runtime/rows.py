"""Scores any number of rows so that each gets what it would get alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from corert.errors import ModelError
from corert.runtime.columns import Feed
from corert.runtime.executor import Workspace
from corert.runtime.program import RowGraph, Shape
from corert.runtime.segment import Segment

# A batch's activations should stay in the core's own cache. Where the weights are too large for
# that anyway, a larger batch pays for fetching them.
_SMALLEST_BATCH_BYTES = 1 << 20
_LARGEST_BATCH_BYTES = 20 << 20
_FLOPS_TO_REPAY_A_BYTE = 100
_ROW_GRAIN = 48  # Whole register tiles.
_MOST_ROWS = 1008


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]


Rows = np.ndarray | Ragged


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def join_rows(rows: Sequence[np.ndarray], ragged: bool = False) -> Rows:
    """One value for each row, as one array if they agree in shape and `ragged` is not asked for."""
    if not ragged and len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    if len({(row.ndim, row.shape[1:]) for row in rows}) > 1:
        raise ModelError(
            "An output changes size from row to row along more than its first axis, so it does "
            "not fit a column. Choose other outputs of the model."
        )
    return Ragged(np.concatenate(rows), offsets_of([len(row) for row in rows]))


def run_rows(
    rows: RowGraph, inputs: Sequence[Feed], workspace: Workspace, max_batch: int | None
) -> list[Rows]:
    count = len(inputs[0])
    graph, executor = rows.graph, workspace.executor(rows.graph)

    def may_share(*sizes: int) -> bool:
        guards = rows.guards
        return not guards or all(guards.hold(model_shapes(rows, inputs, n)) for n in sizes)

    def feeds(start: int, size: int) -> dict[str, Feed]:
        return {n: feed[start : start + size] for n, feed in zip(graph.inputs, inputs, strict=True)}

    if rows.obstacle is not None or not may_share(1):
        return _one_at_a_time(rows, inputs, workspace)
    single = executor.first_segment(feeds(0, 1))
    batch = min(_fastest_batch(single), max_batch or _MOST_ROWS)
    in_parts = not single.final or single.passed or single.known
    tilings = list(_tilings(count, batch))
    sizes = (min(batch, count), count % batch or batch) if in_parts else (x.step for x in tilings)
    if not may_share(*sizes):
        return _one_at_a_time(rows, inputs, workspace)
    if in_parts:
        parts = [
            executor.run(list(feeds(start, batch).values())) for start in range(0, count, batch)
        ]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]
    results = {n: np.empty((count, *t.shape[1:]), t.dtype) for n, t in single.results.items()}
    whole, targets = feeds(0, count), list(results.values())
    for starts in tilings:
        executor.first_segment(feeds(0, starts.step)).run(whole, targets, starts)
    return [results[name] for name in graph.outputs]


def model_shapes(rows: RowGraph, inputs: Sequence[Feed], count: int) -> tuple[Shape, ...]:
    """The shapes that the model's own inputs have for `count` such rows."""
    return tuple(
        (*feed.shape[1 : axis + 1], count, *feed.shape[axis + 1 :])
        for feed, axis in zip(inputs, rows.axes, strict=True)
    )


def _one_at_a_time(rows: RowGraph, inputs: Sequence[Feed], workspace: Workspace) -> list[Rows]:
    alone = [
        _run_alone(rows, [feed[row : row + 1] for feed in inputs], workspace)
        for row in range(len(inputs[0]))
    ]
    return [join_rows(output) for output in zip(*alone, strict=True)]


def _run_alone(rows: RowGraph, inputs: Sequence[Feed], workspace: Workspace) -> list[np.ndarray]:
    copies = rows.fixed_batch or 1
    if copies > 1:
        inputs = [feed.repeat(copies, axis=0) for feed in inputs]
    return [
        output[0, ...] if output.shape[:1] == (copies,) and name not in rows.unbatched else output
        for name, output in zip(rows.graph.outputs, workspace.run(rows.graph, inputs), strict=True)
    ]


def _fastest_batch(single: Segment) -> int:
    row_bytes = max(single.arena_bytes, 1)
    repaying = round(_FLOPS_TO_REPAY_A_BYTE * single.constant_bytes / max(single.work, 1))
    rows = max(
        1, _SMALLEST_BATCH_BYTES // row_bytes, min(repaying, _LARGEST_BATCH_BYTES // row_bytes)
    )
    return rows if rows < _ROW_GRAIN else rows - rows % _ROW_GRAIN


def _tilings(count: int, batch: int) -> Iterator[range]:
    """The first rows of batches of one size. A tail in powers of two keeps the bindings few."""
    start, size = 0, batch
    while start < count:
        if tiles := (count - start) // size:
            yield range(start, start + tiles * size, size)
            start += tiles * size
        size = 1 << max((count - start).bit_length() - 1, 0)
