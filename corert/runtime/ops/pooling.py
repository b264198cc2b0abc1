"""Max and average pooling."""

from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np

from corert.runtime.binder import Binder, checked_shape
from corert.runtime.operator import first_input, operator
from corert.runtime.ops.elementwise import binary, unary
from corert.runtime.ops.indexing import gather_elements
from corert.runtime.ops.movement import gather
from corert.runtime.ops.reduction import arg_reduce
from corert.runtime.ops.window import Placement, Window
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor, channels_last


@operator("pool", first_input(lambda x, attributes: range(2, x.rank)))
def pool(b: Binder, x: Tensor, *, kind: str, kernel: Shape, window: Window) -> Tensor:
    """`kind` is max, sum, average or average_with_padding."""
    if x.dtype == np.uint16:  # oneDNN would take it for bf16.
        raise ValueError(f"it runs on float32, int8 or uint8, not {x.dtype}")
    placement = window.place(x.shape[2:], kernel)
    if window.auto_pad.startswith("SAME") and any(
        (size - 1) % stride > width + (window.auto_pad == "SAME_LOWER")
        for size, stride, width in zip(x.shape[2:], placement.strides, kernel, strict=True)
    ):
        raise ValueError("ONNX and ONNX Runtime disagree on where such sparse windows start")
    if kind == "sum":
        mean = _pool(b, x, "average_with_padding", kernel, placement)
        return unary("linear", b, mean, alpha=prod(kernel))
    pooled = _pool(b, x, kind, kernel, placement)
    if kind != "average_with_padding" or not any(placement.overhang):
        return pooled
    if max(placement.dilations) > 1:
        raise ValueError("ONNX and ONNX Runtime disagree on a dilated average past the padding")
    # ONNX counts the padding in an average, but not what a last window reaches beyond it.
    padded = tuple(map(sum, zip(x.shape[2:], placement.before, placement.after, strict=True)))
    ones = Tensor.constant(np.ones((1, 1, *padded), np.float32))
    none = [0] * len(kernel)
    share = _pool(b, ones, kind, kernel, replace(placement, before=none, after=none))
    return binary("div", b, pooled, share)


@operator("pool_indices")
def pool_indices(
    b: Binder, x: Tensor, *, kernel: Shape, window: Window, columns_first: bool
) -> Tensor:
    """Where in `x` the largest value of each window lies."""
    sizes, count = x.shape[2:], len(kernel)
    placement = window.place(sizes, kernel)
    grid = np.indices(checked_shape((*placement.outputs, *kernel), np.dtype(np.int64)), sparse=True)
    coordinates = []
    for axis, size in enumerate(sizes):
        start = grid[axis] * placement.strides[axis] - placement.before[axis]
        at = start + grid[count + axis] * placement.dilations[axis]
        # A place in the padding repeats the window's first real one, which wins a tie.
        first = np.where(start < 0, start % placement.dilations[axis], start)
        coordinates.append(np.where((at < 0) | (at >= size), first, at))

    def table(order: Literal["C", "F"]) -> Tensor:
        places = np.ravel_multi_index(coordinates, sizes, mode="clip", order=order)
        return Tensor.constant(places.reshape(-1, prod(kernel)))

    planes = b.reshape(x, (prod(x.shape[:2]), prod(sizes)))
    windows = gather(b, planes, table("C"), axis=1)
    best = arg_reduce(b, windows, kind="max", axis=2, keep=True, last=False)
    reported = table("F" if columns_first else "C").broadcast(windows.shape)
    starts = Tensor.constant(np.arange(planes.shape[0]).reshape(-1, 1, 1) * planes.shape[1])
    places = binary("add", b, gather_elements(b, reported, best, axis=2), starts)
    return b.reshape(places, x.shape[:2] + placement.outputs)


def _pool(b: Binder, x: Tensor, kind: str, kernel: Shape, placement: Placement) -> Tensor:
    order, shape = channels_last(x.rank), x.shape[:2] + placement.outputs
    return b.step(
        "max_pool" if kind == "max" and x.dtype == np.float32 else "pool",
        [b.arrange(x, order)],
        shape,
        x.dtype,
        order,
        flops=prod(shape) * prod(kernel),
        kind=kind,
        window=kernel,
        **placement.attributes,
    )
