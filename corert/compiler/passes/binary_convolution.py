"""Runs a convolution on bits where its input takes two values, and so do each output's weights."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.passes.two_values import two_valued
from corert.compiler.rewriter import Rewriter
from corert.runtime.ops.integer_layers import DEEPEST_BIT_PRODUCT
from corert.runtime.program import Node

_ROUNDING = 1e-5
"""Of half the gap between an output's two weights. A straight-through estimator leaves some."""


def use_binary_convolution(r: Rewriter, node: Node) -> Value | None:
    weights = r.value(node.inputs[1]) if node.op == "conv" else None
    if (
        weights is None
        or weights.dtype != np.float32
        or not weights.size
        or node.attributes["post"]
    ):
        return None
    if weights.ndim < 3 or not (
        bits := two_valued(r, node.inputs[0], weights.shape[1], weights.ndim)
    ):
        return None
    rows = weights.reshape(len(weights), -1)
    if not (split := _split(rows)):
        r.decline(node, "its input takes two values, but its weights take more")
        return None
    if node.attributes["groups"] > 1 or rows.shape[1] > DEEPEST_BIT_PRODUCT:
        r.decline(
            node, f"bits need one group, and at most {DEEPEST_BIT_PRODUCT} weights for an output"
        )
        return None
    signs, middle, half = split
    window, per_channel = node.attributes["window"], (-1, *[1] * (weights.ndim - 2))
    r.absorb(*bits.nodes)

    def product(signs: np.ndarray, bias: Value | None, scales: np.ndarray) -> Value:
        return r.add(
            "bit_conv",
            bits.source,
            r.constant(signs, np.int8),
            bias,
            r.constant(scales * bits.half, np.float32),
            r.constant(bits.thresholds),
            comparison=bits.comparison,
            window=window,
            post=(),
        )

    result = product(signs.reshape(weights.shape), node.inputs[2], half)
    if middle.any():
        sums = product(np.ones((1, *weights.shape[1:])), None, np.ones(1))
        result = r.add("add", result, r.add("mul", sums, r.constant(middle.reshape(per_channel))))
    if bits.middle:
        # The inputs' common part is missing from the padding. It follows from the shape alone.
        sizes = r.add("concat", r.constant([1, 1]), r.add("shape", bits.source, start=2), axis=0)
        plane = r.add("expand", r.constant(bits.middle, np.float32), sizes)
        totals = r.constant(weights.sum(axis=1, keepdims=True))
        result = r.add("add", result, r.add("conv", plane, totals, None, **node.attributes))
    return result


def _split(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Each row as middle + half * signs, if it takes two values."""
    if not np.isfinite(rows).all():
        return None
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    low = np.where(high - low <= _ROUNDING * np.abs(high), -high, low)
    middle, half = (high + low) / 2, (high - low) / 2
    middle = np.where(np.abs(middle) <= _ROUNDING / 2 * np.abs(half), 0, middle)
    signs = np.where(np.abs(rows - high) <= np.abs(rows - low), 1, -1)
    if (np.abs(middle + half * signs - rows) > _ROUNDING * np.abs(half)).any():
        return None
    return signs, middle[:, 0], half[:, 0]
