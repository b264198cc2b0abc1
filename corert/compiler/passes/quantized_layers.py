"""Turns a float layer into an integer one where its input and its weights both lie on levels."""

from typing import NamedTuple

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.passes.quantized_forms import grid_of, quantized
from corert.compiler.passes.quantized_range import grid_by_arithmetic
from corert.compiler.rewriter import Rewriter
from corert.runtime.mix import may_lower
from corert.runtime.program import Node

_LARGEST_LEVEL = 255
_ROUNDING = 1e-6


def use_int8_layer(r: Rewriter, node: Node) -> Value | None:
    weights = r.value(node.inputs[1]) if node.op in ("conv", "dense") else None
    if weights is None or weights.dtype != np.float32 or not weights.size:
        return None
    if not (found := _levels(r, node.inputs[0])):
        return None
    groups = node.attributes.get("groups", 1)
    if groups > 1 and not may_lower(weights.shape, groups):
        r.decline(node, "groups this narrow are faster in float32 than in integers")
        return None
    if not (whole := whole_multiples(weights)):
        r.decline(node, "its input is quantised to 8 bits, but its weights are not")
        return None
    return r.add(
        "int8_layer",
        found.levels,
        r.constant(whole[0]),
        node.inputs[2],
        r.constant(whole[1] * found.fixed_scale, np.float32),
        found.measured_scale,
        found.zero,
        *node.inputs[3:],
        window=node.attributes.get("window"),
        groups=groups,
        post=node.attributes["post"],
        grid=None,
        residual_grid=None,
        largest_sum=_largest_sum(whole[0]),
    )


def _largest_sum(weights: np.ndarray) -> int:
    rows = weights.reshape(len(weights), -1)
    sides = (np.abs(side(rows, 0).sum(axis=1)).max() for side in (np.maximum, np.minimum))
    return _LARGEST_LEVEL * int(max(sides))


def whole_multiples(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The weights as the smallest whole numbers times a step for each output, if 8 bits hold them.

    They are found from the floats, because exporters and earlier passes multiply the scales in.
    """
    rows = weights.reshape(len(weights), -1)
    peaks = np.abs(rows).max(axis=1)
    if not np.isfinite(peaks).all():
        return None
    shares = rows / np.where(peaks, peaks, 1)[:, None]
    candidates = np.arange(1, _LARGEST_LEVEL + 1, dtype=np.float32)
    possible = np.ones((len(rows), len(candidates)), bool)
    unsettled, witnesses = np.arange(len(rows)), shares[:, 0]
    # The weight that fits a row's first candidate worst rules out most of the others too.
    while len(unsettled):
        tried = witnesses[:, None] * candidates
        possible[unsettled] &= np.abs(tried - np.rint(tried)) <= _ROUNDING * candidates
        if not possible[unsettled].any(axis=1).all():
            return None
        largest = candidates[possible[unsettled].argmax(axis=1)]
        levels = shares[unsettled] * largest[:, None]
        errors = np.abs(levels - np.rint(levels))
        off = errors.max(axis=1) > _ROUNDING * largest
        unsettled = unsettled[off]
        witnesses = shares[unsettled, errors.argmax(axis=1)[off]]
    largest = candidates[possible.argmax(axis=1)]
    levels = np.rint(shares * largest[:, None]).reshape(weights.shape)
    narrow = levels.min() >= -128 and levels.max() <= 127
    steps = peaks.astype(np.float64) / largest
    return levels.astype(np.int8 if narrow else np.int16, order="C"), steps


class _Levels(NamedTuple):
    levels: Value
    zero: Value
    fixed_scale: float = 1.0
    measured_scale: Value | None = None


def _levels(r: Rewriter, x: Value) -> _Levels | None:
    origins, relu = r.origins, r.made_by(x, "relu")
    source = r.made_by(relu.inputs[0] if relu else x, "dequantize")
    if source and (grid := grid_of(r, source)):
        levels, zero = source.inputs[0], r.constant(grid.zero, grid.dtype)
        if relu:
            r.origins = relu.origins
            levels, r.origins = r.add("max", levels, zero), origins
        return _Levels(levels, zero, grid.scale)
    if source := r.made_by(x, "dynamic_round"):
        r.origins = source.origins
        levels, scale, zero = r.add_many("dynamic_levels", 3, *source.inputs, **source.attributes)
        r.origins = origins
        return _Levels(levels, zero, measured_scale=scale)
    if grid := grid_by_arithmetic(r, x):
        return _Levels(quantized(r, x, grid), r.constant(grid.zero, grid.dtype), grid.scale)
    return None
