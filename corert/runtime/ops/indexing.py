"""Operators that read, write or find single elements by their indices."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import first_input, its_axis, operator
from corert.runtime.ops.elementwise import binary, where
from corert.runtime.ops.movement import as_indices, gather
from corert.runtime.ops.reduction import widened
from corert.runtime.tensor import Tensor, positive_axis


def _element_axes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> list[int]:
    """Along `axis` the indices lead anywhere. Other axes pair up only where their sizes agree."""
    data, indices = arguments[:2]
    unpaired = [axis for axis, size in enumerate(data.shape) if size != indices.shape[axis]]
    return unpaired if index and "reduction" not in attributes else [attributes["axis"], *unpaired]


def _places(b: Binder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    if indices.rank != x.rank or any(
        indices.shape[other] > x.shape[other] for other in range(x.rank) if other != axis
    ):
        raise ValueError(f"indices {list(indices.shape)} do not fit data {list(x.shape)}")
    given = [as_indices(b, indices)]
    return b.step("element_places", given, indices.shape, np.int64, data=x.shape, axis=axis)


def _flat(b: Binder, x: Tensor) -> Tensor:
    return b.reshape(x, (x.size,))


@operator("gather_elements", _element_axes)
def gather_elements(b: Binder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return gather(b, _flat(b, x), _places(b, x, indices, axis), axis=0)


@operator("scatter_elements", _element_axes)
def scatter_elements(
    b: Binder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    places = b.reshape(_places(b, x, indices, axis), (*indices.shape, 1))
    return b.reshape(scatter_nd(b, _flat(b, x), places, updates, reduction=reduction), x.shape)


@operator("scatter_nd")
def scatter_nd(b: Binder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    depth, picks = indices.shape[-1], prod(indices.shape[:-1])
    if depth > x.rank or updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise ValueError(
            f"indices {list(indices.shape)} and updates {list(updates.shape)} do not fit data "
            f"{list(x.shape)}"
        )
    updates = updates if reduction == "none" else widened(b, updates)
    output = b.empty(x.shape, updates.dtype, [x, indices, updates])
    b.copy(x, output)
    inner = prod(x.shape[depth:])
    if updates.size:
        operands = [
            b.reshape(as_indices(b, indices), (picks, depth)),
            b.reshape(b.arrange(updates), (picks, inner)),
            b.reshape(output, (*x.shape[:depth], inner)),
        ]
        b.emit("scatter", operands, reduction=reduction)
    return b.cast(output, x.dtype)


@operator("non_zero", values=[1])
def non_zero(b: Binder, flags: Tensor, count: np.ndarray) -> Tensor:
    """`count` is how many of the flags are set."""
    flags = b.arrange(b.reshape(flags, flags.shape or (1,)))
    return b.step("non_zero", [flags], (flags.rank, count.item()), np.int64)


@operator("top_k", its_axis, values=[1])
def top_k(b: Binder, x: Tensor, k: np.ndarray, *, axis: int, largest: bool) -> Tensor:
    """Gives the indices."""
    axis, count = x.axis(axis), k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"it cannot take {count} from an axis of size {x.shape[axis]}")
    order = [other for other in range(x.rank) if other != axis] + [axis]
    moved = x.permuted(order)
    rows = b.arrange(b.rows(widened(b, moved)))
    chosen = b.step("top_k", [rows], (rows.shape[0], count), np.int64, largest=largest)
    return b.reshape(chosen, (*moved.shape[:-1], count)).unpermuted(order)


@operator("hardmax", its_axis)
def hardmax(b: Binder, x: Tensor, *, axis: int) -> Tensor:
    best = top_k(b, x, np.array(min(1, x.shape[axis])), axis=axis, largest=True)
    return b.cast(binary("equal", b, best, _counting(b, x.shape[axis], axis, x.rank)), x.dtype)


@operator("one_hot", first_input(lambda x, attributes: ()), values=[1])
def one_hot(b: Binder, indices: Tensor, depth: np.ndarray, values: Tensor, *, axis: int) -> Tensor:
    axis, count = positive_axis(axis, indices.rank + 1), int(depth.item())
    if values.shape != (2,) or count < 1:
        raise ValueError("it takes a positive depth, and the two values off and on")
    wanted = b.reshape(b.cast(indices, np.int64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    hot = binary(
        "or",
        b,
        *(
            binary("equal", b, wanted, _counting(b, count, axis, wanted.rank, first))
            for first in (0, -count)
        ),
    )
    return where(b, hot, values.narrowed(0, 1, 1), values.narrowed(0, 0, 1))


@operator("triangle", first_input(lambda x, attributes: [-2, -1]), values=[1])
def triangle(b: Binder, x: Tensor, diagonal: np.ndarray | None, *, upper: bool) -> Tensor:
    rows, columns = x.shape[-2:]
    shift = 0 if diagonal is None else max(-rows, min(diagonal.item(), columns))
    sides = _counting(b, columns, 1, 2), _counting(b, rows, 0, 2, shift)
    kept = binary("greater_equal" if upper else "less_equal", b, *sides)
    return where(b, kept, x, Tensor.constant(np.zeros((), x.dtype)))


def _counting(b: Binder, count: int, axis: int, rank: int, first: int = 0) -> Tensor:
    """first, first + 1, ... along one axis."""
    numbers = b.empty([count if each == axis % rank else 1 for each in range(rank)], np.int64, [])
    numbers.value.reshape(-1)[:] = np.arange(first, first + count)
    return numbers


def _time_axis(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> list[int]:
    return [] if index else [attributes["time_axis"]]


@operator("reverse_sequence", _time_axis)
def reverse_sequence(b: Binder, x: Tensor, lengths: Tensor, *, time_axis: int) -> Tensor:
    """The batch is the other of the first two axes."""
    rows = x.shape[1 - time_axis]
    if lengths.shape != (rows,):
        raise ValueError(f"each of {rows} rows needs one length")
    last = binary("sub", b, b.cast(lengths, np.int64), Tensor.constant(np.array(1)))
    time = _counting(b, x.shape[time_axis], time_axis, x.rank)
    mirrored = binary("sub", b, b.reshape(last, (rows,) + (1,) * (x.rank - 2 + time_axis)), time)
    inside = binary("greater_equal", b, mirrored, Tensor.constant(np.array(0)))
    return gather_elements(
        b, x, where(b, inside, mirrored, time).broadcast(x.shape), axis=time_axis
    )
