"""Runs a convolution on bits where its input takes two values, and so do each output's weights."""

from typing import NamedTuple

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.passes.affine import channel_vector
from corert.compiler.rewriter import Rewriter
from corert.runtime.ops.integer_layers import DEEPEST_BIT_PRODUCT
from corert.runtime.program import Node

_COMPARISONS = ("greater", "less", "greater_equal", "less_equal")


class _Bits(NamedTuple):
    """middle + half * (1 where `source` passes the comparison with `thresholds`, else -1)."""

    source: Value
    comparison: str
    thresholds: np.ndarray
    middle: float
    half: float
    nodes: list[Node]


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
        bits := _two_valued(r, node.inputs[0], weights.shape[1], weights.ndim)
    ):
        return None
    rows = weights.reshape(len(weights), -1)
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    if not (((rows == low) | (rows == high)) & np.isfinite(rows)).all():
        r.decline(node, "its input takes two values, but its weights take more")
        return None
    if node.attributes["groups"] > 1 or rows.shape[1] > DEEPEST_BIT_PRODUCT:
        r.decline(
            node, f"bits need one group, and at most {DEEPEST_BIT_PRODUCT} weights for an output"
        )
        return None
    low = np.where(low == high, -high, low)
    middle, half = (high + low)[:, 0] / 2, (high - low)[:, 0] / 2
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

    result = product(np.where(rows == high, 1, -1).reshape(weights.shape), node.inputs[2], half)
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


def _two_valued(r: Rewriter, x: Value, channels: int, rank: int, depth: int = 3) -> _Bits | None:
    base, factor, nodes = r.unscaled(x)
    if node := r.made_by(base, "sign"):
        bits = _Bits(node.inputs[0], "sign", np.zeros(channels, np.float32), 0.0, 1.0, [node])
    elif node := r.made_by(base, "where", "cast"):
        values = [r.scalar(each, base) for each in node.inputs[1:]] or [1.0, 0.0]
        test = r.made_by(node.inputs[0], *_COMPARISONS)
        limit = r.value(test.inputs[1]) if test else None
        if not test or limit is None or values[0] is None or values[1] is None:
            return None
        thresholds = _thresholds(test.op, limit, channels, rank)
        shape = r.facts.shape(test.inputs[0])
        if thresholds is None or not shape or (len(shape), shape[1]) != (rank, channels):
            return None
        middle, half = (values[0] + values[1]) / 2, (values[0] - values[1]) / 2
        bits = _Bits(
            test.inputs[0], test.op.removesuffix("_equal"), thresholds, middle, half, [test, node]
        )
    elif (
        (node := r.made_by(base, "add", "sub"))
        and depth
        and (number := r.scalar(node.inputs[1], base)) is not None
    ):
        if not (inner := _two_valued(r, node.inputs[0], channels, rank, depth - 1)):
            return None
        shift = number if node.op == "add" else -number
        bits = inner._replace(middle=inner.middle + shift, nodes=[*inner.nodes, node])
    else:
        return None
    if (
        not r.facts.is_float32(bits.source)
        or not np.isfinite([bits.middle, bits.half, factor]).all()
    ):
        return None
    return bits._replace(
        middle=bits.middle * factor, half=bits.half * factor, nodes=bits.nodes + nodes
    )


def _thresholds(comparison: str, limit: np.ndarray, channels: int, rank: int) -> np.ndarray | None:
    """One for each channel, for the strict form of the comparison."""
    vector = channel_vector(limit, rank, 1, channels)
    if vector is None or vector.dtype != np.float32 or not np.isfinite(vector).all():
        return None
    if not comparison.endswith("_equal"):
        return vector.copy()
    # Plans flush denormals, so that the neighbour of zero is the smallest normal number.
    away = np.float32(-1 if comparison == "greater_equal" else 1)
    return np.where(vector, np.nextafter(vector, away * np.inf), away * np.finfo(np.float32).tiny)
