"""Operators that only change how memory is looked at. They emit no step unless they must copy."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from corert.runtime.binder import Binder, checked_shape
from corert.runtime.operator import its_axis, no_axes, operator
from corert.runtime.tensor import Tensor, positive_axis

RESHAPES = frozenset({"reshape", "flatten", "squeeze", "unsqueeze"})
"""These keep the row-major order of the elements."""


def whole_numbers(vector: np.ndarray) -> list[int]:
    if vector.dtype.kind not in "iu" or vector.ndim != 1:
        raise ValueError(f"it takes a list of integers, not {vector.dtype}{list(vector.shape)}")
    return vector.tolist()


@operator("shape")
def shape_of(b: Binder, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return Tensor.constant(np.array(x.shape[start:end], np.int64))


@operator("reshape", no_axes, sizes=[1])
def reshape(b: Binder, x: Tensor, target: np.ndarray, *, allow_zero: bool = False) -> Tensor:
    shape = [
        x.shape[axis] if n == 0 and not allow_zero else n
        for axis, n in enumerate(whole_numbers(target))
    ]
    if -1 in shape:
        axis = shape.index(-1)
        shape[axis] = x.size // (prod(shape[:axis] + shape[axis + 1 :]) or 1)
    if min(shape, default=0) < 0:
        raise ValueError(f"{target.tolist()} is not a shape")
    return b.reshape(x, checked_shape(shape, x.dtype))


@operator("flatten", no_axes)
def flatten(b: Binder, x: Tensor, *, axis: int) -> Tensor:
    return b.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("squeeze", no_axes, values=[1])
def squeeze(b: Binder, x: Tensor, axes: np.ndarray | None = None) -> Tensor:
    if axes is None:
        dropped = {axis for axis, n in enumerate(x.shape) if n == 1}
    else:
        dropped = {x.axis(axis) for axis in axes.ravel().tolist()}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"axes {sorted(dropped)} of shape {list(x.shape)} are not all of size 1")
    return x.permuted([axis for axis in range(x.rank) if axis not in dropped])


@operator("unsqueeze", no_axes, values=[1])
def unsqueeze(b: Binder, x: Tensor, axes: np.ndarray) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(positive_axis(a, x.rank + axes.size) for a in axes.ravel().tolist()):
        shape.insert(axis, 1)
    return b.reshape(x, tuple(shape))


@operator("transpose", no_axes)
def transpose(b: Binder, x: Tensor, *, axes: Sequence[int] | None) -> Tensor:
    order = list(range(x.rank))[::-1] if axes is None else [x.axis(axis) for axis in axes]
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{order} is not an order of {x.rank} axes")
    return x.permuted(order)


@operator("expand", no_axes, sizes=[1])
def expand(b: Binder, x: Tensor, target: np.ndarray) -> Tensor:
    shape = np.broadcast_shapes(x.shape, tuple(whole_numbers(target)))
    return x.broadcast(checked_shape(shape, x.dtype))


def _sliced_axes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Sequence[int]:
    starts, axes = arguments[1], arguments[3] if len(arguments) > 3 else None
    return range(starts.size) if axes is None else axes.tolist()


@operator("slice", _sliced_axes, values=[1, 2, 3, 4])
def slice_of(
    b: Binder,
    x: Tensor,
    starts: np.ndarray,
    ends: np.ndarray,
    axes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
) -> Tensor:
    for axis, start, end, step in zip(
        range(starts.size) if axes is None else axes.tolist(),
        starts.tolist(),
        ends.tolist(),
        [1] * starts.size if steps is None else steps.tolist(),
        strict=True,
    ):
        size = x.shape[x.axis(axis)]
        # ONNX clamps a start before the axis to its first element, also when stepping backwards.
        taken = range(size)[max(start, -size) : end : step]
        x = x.narrowed(x.axis(axis), taken.start, len(taken), step if len(taken) > 1 else 1)
    return x


@operator("pick", its_axis)
def pick(b: Binder, x: Tensor, *, axis: int, index: int, keep: bool) -> Tensor:
    axis = x.axis(axis)
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise ValueError(f"index {index} is outside an axis of size {x.shape[axis]}")
    picked = x.narrowed(axis, index % x.shape[axis], 1)
    return picked if keep else picked.permuted([a for a in range(x.rank) if a != axis])


@operator("split", its_axis, values=[1])
def split(
    b: Binder, x: Tensor, sizes: np.ndarray | None = None, *, axis: int, count: int
) -> list[Tensor]:
    axis = x.axis(axis)
    total = x.shape[axis]
    share = -(-total // count)
    parts = (
        [share] * (count - 1) + [total - share * (count - 1)]
        if sizes is None
        else whole_numbers(sizes)
    )
    if sum(parts) != total or len(parts) != count or min(parts) < 0:
        raise ValueError(f"an axis of size {total} does not split into {parts}")
    return [x.narrowed(axis, end - n, n) for n, end in zip(parts, accumulate(parts), strict=True)]


@operator("identity", no_axes)
def identity(b: Binder, x: Tensor) -> Tensor:
    return x
