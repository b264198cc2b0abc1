"""Operators that copy elements to new places."""

from collections.abc import Collection, Sequence
from math import prod
from typing import Any

import numpy as np

from corert.runtime.binder import Binder, checked_shape
from corert.runtime.operator import all_axes, all_but_batch, operator
from corert.runtime.ops.views import whole_numbers
from corert.runtime.tensor import Tensor


@operator("concat", lambda index, arguments, attributes: [attributes["axis"]])
def concat(b: Binder, *parts: Tensor, axis: int) -> Tensor:
    parts = tuple(part for part in parts if part.shape != (0,)) or parts
    largest = max(parts, key=lambda part: part.size)
    axis = largest.axis(axis)
    shape = list(largest.shape)
    for part in parts:
        shape[axis] = part.shape[axis]
        if part.shape != tuple(shape) or part.dtype != largest.dtype:
            raise ValueError(
                f"{[f'{p.dtype}{list(p.shape)}' for p in parts]} do not join on axis {axis}"
            )
    shape[axis] = sum(part.shape[axis] for part in parts)
    if all(part.known for part in parts):
        return Tensor.constant(np.concatenate([part.value for part in parts], axis))
    output = b.empty(shape, largest.dtype, parts, largest.result_order)
    start = 0
    for part in parts:
        place = output.narrowed(axis, start, part.shape[axis])
        start += part.shape[axis]
        buffer = part.buffer
        if (
            buffer.in_arena
            and buffer.parent is None
            and part.fills_buffer
            and part.has_strides(place.strides)
        ):
            buffer.parent, buffer.start = output.buffer, place.offset * place.dtype.itemsize
        else:
            b.copy(part, place)
    return output


@operator(
    "tile",
    lambda index, arguments, attributes: np.flatnonzero(arguments[1] != 1).tolist(),
    values=[1],
)
def tile(b: Binder, x: Tensor, repeats: np.ndarray) -> Tensor:
    pairs = list(zip(whole_numbers(repeats), x.shape, strict=True))
    repeated = x.view(
        [n for pair in pairs for n in pair], [s for stride in x.strides for s in (0, stride)]
    )
    if repeats.min(initial=0) < 0:
        raise ValueError(f"{repeats.tolist()} are not counts")
    return b.reshape(repeated, checked_shape((count * size for count, size in pairs), x.dtype))


def _gathered_axes(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    return () if index else [attributes["axis"]]


@operator("gather", _gathered_axes)
def gather(b: Binder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    places = b.reshape(as_indices(b, indices), (1, indices.size, 1))
    output = _look_up(b, x, prod(before), (x.shape[axis],), prod(after), places)
    return b.reshape(output, before + indices.shape + after)


def take(b: Binder, x: Tensor, axis: int, places: np.ndarray) -> Tensor:
    """The slices at `places` along one axis, in x's own memory order."""
    order = x.order
    taken = gather(b, x.permuted(order), Tensor.constant(places), axis=order.index(axis))
    return taken.unpermuted(order)


def _indexed_axes(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    batch, depth = attributes["batch_axes"], arguments[1].shape[-1]
    return [-1] if index else all_axes(index, arguments, attributes)[batch : batch + depth]


@operator("gather_nd", _indexed_axes)
def gather_nd(b: Binder, x: Tensor, indices: Tensor, *, batch_axes: int) -> Tensor:
    depth = indices.shape[-1]
    if batch_axes + depth > x.rank or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise ValueError(f"indices {list(indices.shape)} do not fit data {list(x.shape)}")
    outer, after = prod(x.shape[:batch_axes]), x.shape[batch_axes + depth :]
    places = b.reshape(as_indices(b, indices), (outer, prod(indices.shape[batch_axes:-1]), depth))
    output = _look_up(b, x, outer, x.shape[batch_axes : batch_axes + depth], prod(after), places)
    return b.reshape(output, indices.shape[:-1] + after)


def as_indices(b: Binder, indices: Tensor) -> Tensor:
    if indices.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, not {indices.dtype}")
    return b.arrange(indices, dtype=np.int64)


def _look_up(
    b: Binder, x: Tensor, outer: int, axes: tuple[int, ...], inner: int, places: Tensor
) -> Tensor:
    data = b.reshape(x, (outer, *axes, inner))
    if inner > 1 and data.strides[-1] != 1:
        data = b.arrange(data)
    places = places.broadcast((outer, *places.shape[1:]))
    return b.step("gather", [data, places], (outer, places.shape[1], inner), x.dtype)


def _pads(x: Tensor, pads: np.ndarray, axes: np.ndarray | None) -> dict[int, list[int]]:
    """How much goes before and after each axis that changes."""
    chosen = range(x.rank) if axes is None else map(x.axis, axes.tolist())
    pairs = zip(chosen, np.reshape(whole_numbers(pads), (2, -1)).T.tolist(), strict=True)
    return {axis: pair for axis, pair in pairs if any(pair)}


def _padded_axes(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    return all_axes(index, arguments, attributes) if index else _pads(*arguments[:3])


@operator("pad", _padded_axes, values=[1, 2])
def pad(
    b: Binder,
    x: Tensor,
    pads: np.ndarray,
    axes: np.ndarray | None = None,
    filler: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    """Negative pads crop, before the others pad."""
    shape, margins = list(x.shape), {}
    for axis, (before, after) in _pads(x, pads, axes).items():
        shape[axis] += before + after
        kept = max(0, x.shape[axis] + min(before, 0) + min(after, 0))
        x = x.narrowed(axis, max(-before, 0), kept)
        if shape[axis] != kept:
            start = min(max(before, 0), shape[axis])
            margins[axis] = start, shape[axis] - kept - start
    if not margins:
        return x
    filler = filler if filler and filler.size else Tensor.constant(np.zeros((), x.dtype))
    output = b.empty(shape, x.dtype, [x, filler], x.result_order)
    beyond = any(max(margin) >= x.shape[axis] for axis, margin in margins.items())
    if mode != "constant" and beyond and output.size:
        for axis, margin in margins.items():
            x = take(b, x, axis, np.pad(np.arange(x.shape[axis]), margin, mode))  # type: ignore[call-overload]
        return x
    nested = [output]
    for axis, (before, _) in margins.items():
        nested.append(nested[-1].narrowed(axis, before, x.shape[axis]))
    b.copy(x, nested.pop())
    for axis, (before, after) in reversed(margins.items()):
        region, end = nested.pop(), before + x.shape[axis]
        # Where the two borders' elements come from, and in which direction.
        *sources, step = {
            "edge": (before, end - 1, 0),
            "reflect": (2 * before, end - 2, -1),
        }.get(mode, (end - before, before, 1))
        for start, count, first in zip((0, end), (before, after), sources, strict=True):
            border = region.narrowed(axis, start, count)
            if mode == "constant":
                b.copy(b.reshape(filler, ()).broadcast(border.shape), border)
            else:
                b.copy(region.narrowed(axis, first, count, step), border)
    return output


@operator("shuffle_pixels", all_but_batch)
def shuffle_pixels(
    b: Binder, x: Tensor, *, block: int, to_space: bool, blocks_first: bool
) -> Tensor:
    """Moves squares of pixels out of the channels, or into them."""
    batch, channels, height, width = x.shape
    area = block * block
    if block < 1 or (channels % area if to_space else height % block or width % block):
        raise ValueError(f"blocks of {block} do not divide the shape {list(x.shape)}")
    if to_space:
        channels //= area
        shape = batch, channels, height * block, width * block
    else:
        height, width = height // block, width // block
        shape = batch, channels * area, height, width

    def deep(each: Tensor) -> Tensor:
        split = (block, block, channels) if blocks_first else (channels, block, block)
        order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
        return b.reshape(each, (batch, *split, height, width)).permuted(order)

    def wide(each: Tensor) -> Tensor:
        return b.reshape(each, (batch, channels, height, block, width, block))

    output = b.empty(shape, x.dtype, [x], x.result_order)
    b.copy(*((deep(x), wide(output)) if to_space else (wide(x), deep(output))))
    return output


@operator("range", values=[0, 1, 2])
def range_of(b: Binder, start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> Tensor:
    first, step = start.item(), delta.item()
    count = max(
        0,
        int(-((first - limit.item()) // step))
        if start.dtype.kind != "f"
        else int(np.ceil((limit.item() - first) / step)),
    )
    output = b.empty([count], start.dtype, [])
    output.value[:] = first + np.arange(count) * step
    return output
