"""Scores token sequences of different lengths without padding any of them."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from corert.errors import InputError
from corert.runtime import native
from corert.runtime.binder import NodeError
from corert.runtime.executor import Workspace
from corert.runtime.program import PackedGraph, Pooling, Program, TensorSpec
from corert.runtime.rows import Ragged, Rows, join_rows, offsets_of, run_rows

# A batch is filled up to a multiple of the grain, so that few bindings serve all lengths. Both
# numbers are whole register tiles of oneDNN's kernels.
BATCH_TOKENS = 576
TOKEN_GRAIN = 48
_MOST_PROLOGUE_BYTES = 32 << 20

Values = dict[str, np.ndarray | None]


def run_sequences(
    outputs: Sequence[TensorSpec],
    tokens: Mapping[str, np.ndarray],
    lengths: np.ndarray,
    mask: str | None,
    packer: "PackedRunner | None",
    run_together: Callable[[list[np.ndarray]], list[Rows]],
) -> list[Rows]:
    """Sequences are packed where they may be. Of the others, those of one length share a batch."""
    unpacked = [n for n in sorted(set(lengths.tolist())) if not (packer and packer.takes(n))]
    if packer and not unpacked:
        return packer.run(tokens, lengths, mask)
    offsets = offsets_of(lengths)
    results: list[dict[int, np.ndarray]] = [{} for _ in outputs]

    def keep(rows: np.ndarray, given: list[Rows]) -> None:
        for result, output in zip(results, given, strict=True):
            result.update((row, output[index]) for index, row in enumerate(rows.tolist()))

    for length in unpacked:
        rows = np.flatnonzero(lengths == length)
        places = offsets[rows, None] + np.arange(length)
        try:
            keep(rows, run_together([values[places] for values in tokens.values()]))
        except NodeError as error:
            if most := packer and packer.most_tokens(below=length):
                raise InputError(
                    f"The model takes at most {most} tokens, not {length} ({error})."
                ) from error
            raise
    if packer and (rest := ~np.isin(lengths, unpacked)).any():
        chosen = {name: values[np.repeat(rest, lengths)] for name, values in tokens.items()}
        keep(np.flatnonzero(rest), packer.run(chosen, lengths[rest], mask))
    return [
        join_rows(
            [result[row] for row in range(len(lengths))],
            ragged=any(isinstance(size, str) for size in (spec.shape or ())[1:2]),
        )
        for spec, result in zip(outputs, results, strict=True)
    ]


class PackedRunner:
    """Runs a `PackedGraph`."""

    def __init__(self, program: Program, workspace: Workspace, max_batch: int | None) -> None:
        assert program.packed is not None
        self._packed: PackedGraph = program.packed
        self._inputs = {
            spec.name: name for spec, name in zip(program.inputs, program.graph.inputs, strict=True)
        }
        self._outputs = program.graph.outputs
        self._guards = [guards for guards in (program.guards, program.packed.guards) if guards]
        self._workspace = workspace
        self._max_batch = max_batch
        self._by_length: OrderedDict[int, Values] = OrderedDict()

    def takes(self, length: int) -> bool:
        shapes = ((1, length),) * len(self._inputs)
        return all(guards.hold(shapes) for guards in self._guards)

    def most_tokens(self, below: int) -> int:
        return bisect_right(range(1, below), False, key=lambda length: not self.takes(length))

    def run(
        self, tokens: Mapping[str, np.ndarray], lengths: np.ndarray, mask: str | None
    ) -> list[Rows]:
        packed, offsets = self._packed, offsets_of(lengths)
        tokens = {self._inputs[name]: values for name, values in tokens.items()}
        mask = mask and self._inputs[mask]
        per_row: dict[str, np.ndarray] = {}
        per_token: dict[str, np.ndarray] = {}

        def keep(
            into: dict[str, np.ndarray],
            name: str,
            size: int,
            places: np.ndarray | list[int],
            values: np.ndarray,
        ) -> None:
            if name not in into:
                into[name] = np.empty((size, *values.shape[1:]), values.dtype)
            into[name][places] = values

        for rows in _batches(lengths.tolist(), self._max_batch or BATCH_TOKENS):
            bounds = offsets_of(lengths[rows])
            places = np.repeat(offsets[rows] - bounds[:-1], lengths[rows]) + np.arange(bounds[-1])
            prologues = [
                self._prologue(tokens, offsets[row], offsets[row + 1], mask) for row in rows
            ]
            outputs = self._body(tokens, places, bounds, prologues)
            for name in packed.epilogue.graph.inputs:
                if pooling := packed.poolings.get(name):
                    values = _pool(pooling, outputs[pooling.source], bounds)
                else:
                    values = np.concatenate([np.asarray(each[name]) for each in prologues])
                keep(per_row, name, len(lengths), rows, values)
            for name in outputs.keys() & self._outputs:
                keep(per_token, name, offsets[-1], places, outputs[name][: len(places), 0])

        results: dict[str, Rows] = {name: Ragged(each, offsets) for name, each in per_token.items()}
        if per_row:
            epilogue = run_rows(
                packed.epilogue, list(per_row.values()), self._workspace, self._max_batch
            )
            results.update(zip(packed.epilogue.graph.outputs, epilogue, strict=True))
        return [results[name] for name in self._outputs]

    def _prologue(
        self, tokens: Mapping[str, np.ndarray], start: int, stop: int, mask: str | None
    ) -> Values:
        """One row's values: tokens first, and a bias flat, or None where it is all zeros."""
        packed, length = self._packed, int(stop - start)
        reusable = packed.prologue_reads <= {mask}
        if reusable and length in self._by_length:
            return self._by_length[length]
        graph = packed.prologue
        outputs = self._workspace.run(
            graph, [tokens[name][None, start:stop] for name in graph.inputs]
        )
        values: Values = {}
        for name, value in zip(graph.outputs, outputs, strict=True):
            if name in packed.bias_heads:
                shape = (1, packed.bias_heads[name], length, length)
                values[name] = np.broadcast_to(value, shape).ravel() if value.any() else None
            else:
                values[name] = np.moveaxis(value, packed.token_axes.get(name, 0), 0)
        if reusable:
            cache = self._by_length
            cache[length] = values
            while (
                sum(v.nbytes for each in cache.values() for v in each.values() if v is not None)
                > _MOST_PROLOGUE_BYTES
            ):
                cache.popitem(last=False)
        return values

    def _body(
        self,
        tokens: Mapping[str, np.ndarray],
        places: np.ndarray,
        bounds: np.ndarray,
        prologues: list[Values],
    ) -> dict[str, np.ndarray]:
        """The body's outputs, tokens first. Tokens that only fill the batch repeat real ones."""
        packed = self._packed
        size = -(-len(places) // TOKEN_GRAIN) * TOKEN_GRAIN
        filled = np.arange(size) % len(places)
        inputs = []
        for name in packed.body.inputs:
            if name == packed.offsets:
                inputs.append(bounds.take(np.arange(size + 1), mode="clip"))
            elif name in packed.bias_heads:
                sizes = packed.bias_heads[name] * np.diff(bounds) ** 2
                inputs.append(_join_biases([each[name] for each in prologues], sizes))
            elif name in tokens:
                inputs.append(tokens[name][places[filled]].reshape(1, size))
            else:
                joined = np.concatenate([np.asarray(each[name]) for each in prologues])[filled]
                inputs.append(np.moveaxis(joined, 0, packed.token_axes[name]))
        outputs = self._workspace.run(packed.body, inputs)
        return {
            name: np.moveaxis(value, packed.token_axes[name], 0)
            for name, value in zip(packed.body.outputs, outputs, strict=True)
        }


def _batches(lengths: list[int], most_rows: int) -> Iterator[list[int]]:
    """Fills each batch with the longest rows that still fit, so that almost no room is left."""
    rows = sorted(range(len(lengths)), key=lengths.__getitem__)
    sizes = [lengths[row] for row in rows]
    while rows:
        batch, room = [rows.pop()], BATCH_TOKENS - sizes.pop()
        while len(batch) < most_rows and (fitting := bisect_right(sizes, room)):
            if 0 < room - sizes[fitting - 1] < sizes[0] and (
                pair := bisect_right(sizes, room - sizes[0])
            ):
                fitting = pair
            batch.append(rows.pop(fitting - 1))
            room -= sizes.pop(fitting - 1)
        yield batch


def _join_biases(biases: list[np.ndarray | None], sizes: np.ndarray) -> np.ndarray:
    """The blocks end to end, in a power of two of floats so that bindings stay few."""
    if all(bias is None for bias in biases):
        return np.zeros(0, np.float32)
    starts = offsets_of(sizes)
    joined = np.empty(1 << int(starts[-1]).bit_length(), np.float32)
    for index, bias in enumerate(biases):
        joined[starts[index] : starts[index + 1]] = 0 if bias is None else bias
    return joined


def _pool(pooling: Pooling, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    if pooling.kind in ("first", "last"):
        pooled = values[bounds[:-1] if pooling.kind == "first" else bounds[1:] - 1]
    else:
        block = np.ascontiguousarray(values).reshape(1, len(values), -1)
        pooled = np.empty((len(bounds) - 1, block.shape[2]), block.dtype)
        native.call("reduce", [block, bounds, pooled], kind=pooling.kind)
    return pooled.reshape(len(pooled), *pooling.shape)
