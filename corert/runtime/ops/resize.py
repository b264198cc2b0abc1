"""Resizing, one axis at a time. Coordinates are float32, so that they round as in ONNX Runtime."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.elementwise import where
from corert.runtime.ops.movement import take
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor

_CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class Resizing:
    """ONNX's attributes. `nearest_mode` may also be `simple`, the rule before opset 11."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    antialias: int = 0
    axes: Shape | None = None
    keep_aspect_ratio_policy: str = "stretch"


@dataclass(frozen=True)
class _Axis:
    size: int
    count: int
    scale: np.float32
    crop: tuple[np.float32, np.float32]


def _changed_axes(
    x: Tensor,
    crop: np.ndarray | None,
    scales: np.ndarray | None,
    sizes: np.ndarray | None,
    how: Resizing,
) -> dict[int, _Axis]:
    axes = [x.axis(axis) for axis in how.axes or range(x.rank)]
    old = np.array([x.shape[axis] for axis in axes], np.float32)
    if sizes is not None and sizes.shape == old.shape:
        scales = sizes.astype(np.float32) / np.maximum(old, 1)
        if how.keep_aspect_ratio_policy != "stretch":
            scales[:] = (
                scales.min() if how.keep_aspect_ratio_policy == "not_larger" else scales.max()
            )
            sizes = np.floor(scales * old + 0.5)
    elif (
        scales is not None and scales.shape == old.shape and 0 < scales.min() <= scales.max() < 1e9
    ):
        sizes = scales * old
    else:
        raise ValueError(f"it needs a positive scale, or a size, for each of {len(axes)} axes")
    if how.coordinate_transformation_mode != _CROP or crop is None or crop.size == 0:
        crop = np.repeat([0, 1], len(axes))
    crops = map(tuple, crop.astype(np.float32).reshape(2, -1).T)
    every = {
        axis: _Axis(x.shape[axis], int(count), np.float32(scale), ends)
        for axis, count, scale, ends in zip(axes, sizes, scales, crops, strict=True)
    }
    # Where a scale near 1 leaves a size as it is, these are the axes that ONNX Runtime resamples.
    resized = {
        a: each for a, each in every.items() if each.count != each.size or each.crop != (0, 1)
    }
    if how.antialias or not resized:
        return resized
    return resized | {axis: each for axis, each in every.items() if each.scale != 1}


def _mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Collection[int]:
    x, crop, scales, sizes = arguments
    return _changed_axes(x, crop, scales, sizes, attributes["how"])


@operator("resize", _mixes, values=[1, 2], sizes=[3])
def resize(
    b: Binder,
    x: Tensor,
    crop: np.ndarray | None,
    scales: np.ndarray | None,
    sizes: np.ndarray | None,
    *,
    how: Resizing,
) -> Tensor:
    changed = _changed_axes(x, crop, scales, sizes, how)
    shape = [changed[axis].count if axis in changed else n for axis, n in enumerate(x.shape)]
    if (output := b.empty(shape, x.dtype, [x])).size == 0:
        return output
    if x.size == 0 or (how.mode != "nearest" and x.dtype.kind != "f"):
        raise ValueError(f"it cannot interpolate {x.dtype}{list(x.shape)}")
    # Shrinking first, and inner axes before outer ones, leaves the least to do.
    for axis in sorted(changed, key=lambda axis: (changed[axis].scale, abs(x.strides[axis]))):
        each = changed[axis]
        at = _coordinates(each, how.coordinate_transformation_mode)
        if how.mode == "nearest":
            x = take(b, x, axis, _nearest(at, each, how.nearest_mode))
        else:
            x = _resample(b, x, axis, *_taps(at, each, how))
        outside = (at < 0) | (at > each.size - 1)
        if how.coordinate_transformation_mode == _CROP and outside.any():
            flags = Tensor.constant(outside.reshape(-1, *[1] * (x.rank - 1 - axis)))
            x = where(
                b, flags, Tensor.constant(np.array(how.extrapolation_value).astype(x.dtype)), x
            )
    return x


def _coordinates(axis: _Axis, mode: str) -> np.ndarray:
    """Where each output position lies in the input."""
    at, last = np.arange(axis.count, dtype=np.float32), axis.size - 1
    if mode == "asymmetric":
        return at / axis.scale
    if mode == "align_corners":
        return at * last / max(axis.count - 1, 1)
    if mode == _CROP:
        start, end = axis.crop
        if not np.isfinite(axis.crop).all():
            raise ValueError("its region of interest is not finite")
        if axis.count == 1:
            return at + (start + end) / 2 * last
        return start * last + at * (end - start) * last / (axis.count - 1)
    if mode == "pytorch_half_pixel" and axis.count == 1:
        return at
    if mode == "half_pixel_symmetric":
        offset = axis.size / 2 * (1 - axis.count / (axis.scale * axis.size))
        return (offset + (at.astype(np.float64) + 0.5) / axis.scale - 0.5).astype(np.float32)
    return (at + 0.5) / axis.scale - 0.5 * (mode != "tf_half_pixel_for_nn")


def _nearest(at: np.ndarray, axis: _Axis, mode: str) -> np.ndarray:
    at = at.astype(np.float64)
    if mode == "simple":
        mode = "ceil" if axis.scale < 1 else "floor"
    # ONNX Runtime takes what lies within 1e-6 of a half for a tie.
    half = (0.5 + 1e-6) * mode.startswith("round")
    upward = mode in ("ceil", "round_prefer_floor")
    return (
        (np.ceil(at - half) if upward else np.floor(at + half))
        .clip(0, axis.size - 1)
        .astype(np.int64)
    )


def _taps(at: np.ndarray, axis: _Axis, how: Resizing) -> tuple[np.ndarray, np.ndarray]:
    """The input positions that each output position reads, and their weights."""
    if how.mode == "linear" and not how.antialias:
        # These are ONNX Runtime's taps at the edges, where NaN spreads through a weight of zero.
        inside = at.astype(np.float64).clip(0, axis.size - 1)[:, None]
        pairs = np.minimum(np.floor(inside) + np.arange(2), axis.size - 1)
        shares = np.where(inside == axis.size - 1, 0.5, 1 - np.abs(pairs - inside))
        return pairs.astype(np.int64), shares
    narrowing = min(float(axis.scale), 1) if how.antialias else 1
    reach = int(np.ceil((2 if how.mode == "cubic" else 1) / narrowing))
    centers = at.astype(np.float64).clip(-reach, axis.size + reach)[:, None]
    places = np.floor(centers) + np.arange(1 - reach, reach + 1)
    away, a = np.abs(places - centers) * narrowing, how.cubic_coeff_a
    if how.mode == "cubic":
        near, far = ((a + 2) * away - (a + 3)) * away**2 + 1, a * (away - 1) * (away - 2) ** 2
        weights = np.where(away <= 1, near, far * (away < 2))
    else:
        weights = np.maximum(1 - away, 0)
    if how.exclude_outside:
        weights *= (places >= 0) & (places < axis.size)
    if how.antialias:
        # A tap of no weight would spread NaN. It shares the work of the heaviest instead.
        heaviest = np.take_along_axis(places, weights.argmax(1)[:, None], 1)
        places = np.where(weights, places, heaviest)
        sharing = places == heaviest
        share = weights.max(1, keepdims=True) / sharing.sum(1, keepdims=True)
        weights = np.where(sharing, share, weights)
    total = weights.sum(1, keepdims=True)
    return places.clip(0, axis.size - 1).astype(np.int64), weights / np.where(total, total, 1)


def _resample(b: Binder, x: Tensor, axis: int, places: np.ndarray, weights: np.ndarray) -> Tensor:
    order = x.order
    dense, position = b.arrange(x, order).permuted(order), order.index(axis)
    before, after = dense.shape[:position], dense.shape[position + 1 :]
    operands = [
        b.reshape(dense, (prod(before), x.shape[axis], prod(after))),
        Tensor.constant(places),
        Tensor.constant(weights.astype(x.dtype)),
    ]
    output = b.step("resample", operands, (prod(before), len(places), prod(after)), x.dtype)
    return b.reshape(output, (*before, len(places), *after)).unpermuted(order)
