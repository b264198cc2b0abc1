"""Floats to integer levels and back."""

from collections.abc import Collection, Sequence
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import all_axes, operator
from corert.runtime.ops.elementwise import binary, unary
from corert.runtime.ops.movement import gather
from corert.runtime.tensor import Tensor

DYNAMIC = frozenset({"dynamic_levels", "dynamic_round"})
"""These measure one grid for each slice along their `axis`, or for all if that is None."""


class Grid(NamedTuple):
    """The 8-bit level q stands for (q - zero) * scale, and lies from `low` to `high`."""

    scale: float
    zero: int
    dtype: str
    low: int
    high: int

    @staticmethod
    def of(scale: np.ndarray, zero: np.ndarray) -> "Grid | None":
        """None unless there is one positive scale, and one zero point of 8 bits."""
        if scale.size != 1 or zero.size != 1 or zero.dtype not in (np.int8, np.uint8):
            return None
        if scale.dtype != np.float32 or not (isfinite(scale.item()) and scale.item() > 1e-30):
            return None
        limits = np.iinfo(zero.dtype)
        return Grid(scale.item(), zero.item(), zero.dtype.name, limits.min, limits.max)

    @property
    def numbers(self) -> list[float]:
        return list(map(float, (self.scale, self.zero, self.low, self.high)))


def _scaled_axes(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    if index or attributes["block"]:
        return all_axes(index, arguments, attributes)
    return [attributes["axis"]] if arguments[1].size > 1 else []


def _spread(b: Binder, given: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """Scales or zero points, shaped to broadcast against `x`."""
    if given.size == 1:
        return b.reshape(given, ())
    axis = x.axis(axis)
    if block:
        return gather(b, given, Tensor.constant(np.arange(x.shape[axis]) // block), axis=axis)
    return b.reshape(given, (x.shape[axis],) + (1,) * (x.rank - 1 - axis))


def _known_grid(scale: Tensor, zero: Tensor) -> Grid | None:
    return Grid.of(scale.value, zero.value) if scale.known and zero.known else None


def _convert(b: Binder, kernel: str, x: Tensor, grid: Grid, dtype: Any) -> Tensor:
    dense = b.arrange(x, x.result_order)
    flat = b.step(kernel, [dense.view([x.size], [1])], [x.size], dtype, grid=grid.numbers)
    return flat.view(x.shape, dense.strides)


@operator("quantize", _scaled_axes)
def quantize(b: Binder, x: Tensor, scale: Tensor, zero: Tensor, *, axis: int, block: int) -> Tensor:
    """The result has the zero point's type."""
    x = b.cast(x, np.float32)
    if grid := _known_grid(scale, zero):
        return _convert(b, "quantize", x, grid, zero.dtype)
    steps = unary("round", b, binary("div", b, x, _spread(b, scale, x, axis, block)))
    levels, limits = binary("add", b, steps, _spread(b, zero, x, axis, block)), np.iinfo(zero.dtype)
    return b.cast(unary("clip", b, levels, alpha=limits.min, beta=limits.max), zero.dtype)


@operator("dequantize", _scaled_axes)
def dequantize(
    b: Binder, x: Tensor, scale: Tensor, zero: Tensor, *, axis: int, block: int
) -> Tensor:
    if x.dtype == zero.dtype and (grid := _known_grid(scale, zero)):
        return _convert(b, "dequantize", x, grid, np.float32)
    steps = binary("sub", b, b.cast(x, np.float32), _spread(b, zero, x, axis, block))
    return binary("mul", b, steps, _spread(b, scale, x, axis, block))


def _measured_axes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> list[int]:
    return [axis for axis in all_axes(index, arguments, attributes) if axis != attributes["axis"]]


@operator("dynamic_levels", _measured_axes)
def dynamic_levels(
    b: Binder, x: Tensor, offsets: Tensor | None = None, *, axis: int | None
) -> list[Tensor]:
    """uint8 levels, and the scale and the zero point of each, all in the shape of `x`.

    With `offsets`, the slices along `axis` that lie between two of them share a grid.
    """
    order = sorted(x.result_order, key=lambda each: each != axis)
    dense = b.arrange(x, order)
    count = 1 if axis is None else x.shape[axis]
    width = prod(size for each, size in enumerate(x.shape) if each != axis)
    scales, zeros, levels = (
        b.empty(shape, dtype, [x, offsets])
        for shape, dtype in (([count], np.float32), ([count], np.uint8), ([count, width], np.uint8))
    )
    if count:
        rows = dense.view((count, width), (width, 1))
        b.emit("dynamic_quantize", [rows, offsets, scales, zeros, levels])
    along = [int(each == axis) for each in range(x.rank)]
    return [
        levels.view(x.shape, dense.strides),
        scales.view(x.shape, along),
        zeros.view(x.shape, along),
    ]


@operator("dynamic_round", _measured_axes)
def dynamic_round(
    b: Binder, x: Tensor, offsets: Tensor | None = None, *, axis: int | None
) -> Tensor:
    """The floats that `dynamic_levels` stand for."""
    levels, scales, zeros = dynamic_levels(b, x, offsets, axis=axis)
    return binary("mul", b, binary("sub", b, b.cast(levels, np.float32), zeros), scales)


@operator("dynamic_quantize")
def dynamic_quantize(b: Binder, x: Tensor) -> list[Tensor]:
    """uint8 levels, with one scale and one zero point for all of them."""
    levels, scale, zero = dynamic_levels(b, x, axis=None)
    return [levels, scale.view((), ()), zero.view((), ())]
