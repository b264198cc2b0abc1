"""Reductions, running sums, softmax and normalisation."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import first_input, its_axis, operator
from corert.runtime.ops.elementwise import binary, unary
from corert.runtime.tensor import Tensor


def widened(b: Binder, x: Tensor) -> Tensor:
    return x if x.dtype.kind == "f" or x.dtype == np.uint64 else b.cast(x, np.int64)


def _around(b: Binder, x: Tensor, axis: int) -> Tensor:
    """`x` as dense [outer, axis, inner]."""
    return b.reshape(b.arrange(x), (prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])))


def reduced_axes(x: Tensor, axes: np.ndarray | None, empty_is_none: bool = False) -> list[int]:
    if axes is None or axes.size == 0:
        return [] if empty_is_none else list(range(x.rank))
    return sorted({x.axis(axis) for axis in axes.ravel().tolist()})


def _mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> list[int]:
    return reduced_axes(arguments[0], arguments[1], attributes["empty_is_none"])


@operator("reduce", _mixes, values=[1])
def reduce(
    b: Binder,
    x: Tensor,
    axes: np.ndarray | None,
    *,
    kind: str,
    keep: bool,
    empty_is_none: bool = False,
) -> Tensor:
    gone = reduced_axes(x, axes, empty_is_none)
    if not gone:
        return x
    if x.size == 0 and x.dtype.kind != "f" and kind in ("max", "min"):
        limits = (
            np.array([False, True])
            if x.dtype == bool
            else np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max], x.dtype)
        )
        shape = tuple(1 if axis in gone else n for axis, n in enumerate(x.shape))
        result = Tensor.constant(limits[int(kind == "min"), ...]).broadcast(shape)
    else:
        # Keep the memory order where the reduced axes lie next to each other in it.
        order = list(x.order)
        first = min(order.index(axis) for axis in gone)
        outer, inner = order[:first], [axis for axis in order[first:] if axis not in gone]
        middle = [axis for axis in order if axis in gone]
        order = outer + middle + inner
        sizes = tuple(prod(x.shape[axis] for axis in group) for group in (outer, middle, inner))
        block = b.reshape(b.arrange(widened(b, x), order).permuted(order), sizes)
        flat = b.step("reduce", [block, None], (sizes[0], sizes[2]), block.dtype, kind=kind)
        result = b.reshape(
            b.cast(flat, x.dtype), tuple(1 if a in gone else x.shape[a] for a in order)
        )
        result = result.unpermuted(order)
    return result if keep else result.permuted([axis for axis in range(x.rank) if axis not in gone])


@operator("reduce_space", first_input(lambda x, attributes: range(2, x.rank)))
def reduce_space(b: Binder, x: Tensor, *, kind: str) -> Tensor:
    return reduce(b, x, np.arange(2, x.rank), kind=kind, keep=True, empty_is_none=True)


@operator("arg_reduce", its_axis)
def arg_reduce(b: Binder, x: Tensor, *, kind: str, axis: int, keep: bool, last: bool) -> Tensor:
    axis = x.axis(axis)
    block = _around(b, widened(b, x), axis)
    places = b.step("arg_reduce", [block], block.shape[::2], np.int64, kind=kind, last=last)
    return b.reshape(places, x.shape[:axis] + (1,) * keep + x.shape[axis + 1 :])


@operator("cumulative_sum", lambda index, arguments, attributes: [arguments[1].item()], values=[1])
def cumulative_sum(
    b: Binder, x: Tensor, axis: np.ndarray, *, exclusive: bool, reverse: bool
) -> Tensor:
    block = _around(b, widened(b, x), x.axis(axis.item()))
    sums = b.empty(block.shape, block.dtype, [block])
    count = block.shape[1]
    if sums.size:
        operands = [
            each.narrowed(1, count - 1, count, -1) if reverse else each for each in (block, sums)
        ]
        b.emit("cumulative_sum", operands, exclusive=exclusive)
    return b.cast(b.reshape(sums, x.shape), x.dtype)


def _softmax_axes(x: Tensor, attributes: dict[str, Any]) -> Sequence[int]:
    axis = x.axis(attributes["axis"])
    return range(axis, x.rank) if attributes["flatten"] else [axis]


@operator("softmax", first_input(_softmax_axes))
def softmax(b: Binder, x: Tensor, *, axis: int, logarithm: bool, flatten: bool) -> Tensor:
    """With `flatten`, all axes from `axis` on count as one."""
    axis = x.axis(axis)
    if x.dtype != np.float32:
        axes = np.array(_softmax_axes(x, {"axis": axis, "flatten": flatten}))
        shifted = binary("sub", b, x, reduce(b, x, axes, kind="max", keep=True))
        powers = unary("exp", b, shifted)
        if not logarithm:
            return binary("div", b, powers, reduce(b, powers, axes, kind="sum", keep=True))
        # Keeping the largest term's 1 out of the sum saves the small ones.
        ones = unary("floor", b, powers)
        small = reduce(b, binary("sub", b, powers, ones), axes, kind="sum", keep=True)
        ties = unary("linear", b, reduce(b, ones, axes, kind="sum", keep=True), alpha=1, beta=-1)
        return binary("sub", b, shifted, unary("log1p", b, binary("add", b, small, ties)))
    order = list(range(x.rank)) if flatten else [a for a in x.order if a != axis] + [axis]
    moved = x.permuted(order)
    rows = b.rows(moved, axis if flatten else -1)
    result = b.step("softmax", [rows], rows.shape, x.dtype, logarithm=logarithm)
    return b.reshape(result, moved.shape).unpermuted(order)


@operator(
    "layer_norm", first_input(lambda x, attributes: range(x.axis(attributes["axis"]), x.rank))
)
def layer_norm(
    b: Binder,
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    *,
    axis: int,
    epsilon: float,
    center: bool,
) -> Tensor:
    """Without `center` it is RMS normalisation."""
    axis = x.axis(axis)
    tail, width = x.shape[axis:], prod(x.shape[axis:])
    if x.dtype != np.float32:
        axes = np.arange(axis, x.rank)
        if center:
            x = binary("sub", b, x, reduce(b, x, axes, kind="mean", keep=True))
        variance = reduce(b, binary("mul", b, x, x), axes, kind="mean", keep=True)
        result = binary(
            "div",
            b,
            x,
            unary("sqrt", b, binary("add", b, variance, Tensor.constant(np.array(epsilon)))),
        )
    else:
        vectors = [Tensor.constant(np.full(width, neutral, np.float32)) for neutral in (1, 0)]
        if all(given is None or given.rank <= len(tail) for given in (scale, shift)):
            for index, given in enumerate((scale, shift)):
                if given is not None:
                    vectors[index] = b.reshape(
                        b.arrange(given.broadcast(tail), dtype=x.dtype), (width,)
                    )
            scale = shift = None
        rows = b.rows(x, axis)
        result = b.step(
            "layer_norm", [rows, *vectors], rows.shape, x.dtype, epsilon=epsilon, center=center
        )
        result = b.reshape(result, x.shape)
    result = result if scale is None else binary("mul", b, result, scale)
    return result if shift is None else binary("add", b, result, shift)
