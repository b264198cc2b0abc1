"""Recognises the ways of writing an image whose elements take two values."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.passes.affine import channel_vector
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.program import Node

_COMPARISONS = ("greater", "less", "greater_equal", "less_equal")
_LARGEST_EXACT = 2.0**22
"""Up to here, float32 can add 1 to a number and take the number off again."""


class Bits(NamedTuple):
    """middle + half * (1 where `source` passes the comparison with `thresholds`, else -1)."""

    source: Value
    comparison: str
    thresholds: np.ndarray
    middle: float
    half: float
    nodes: list[Node]


_Inner = Callable[[Value], Bits | None]


def two_valued(r: Rewriter, x: Value, channels: int, rank: int, depth: int = 4) -> Bits | None:
    base, factor, nodes = r.unscaled(x)
    node, bits = r.producers.get(base), None
    if node and node.op == "sign":
        bits = Bits(node.inputs[0], "sign", np.zeros(channels, np.float32), 0.0, 1.0, [])
    elif node and node.op in ("where", "cast"):
        bits = _compared(r, node, channels, rank)
    elif node and node.op in _PASSED_THROUGH and depth:
        inner = partial(two_valued, r, channels=channels, rank=rank, depth=depth - 1)
        bits = _PASSED_THROUGH[node.op](r, node, inner)
    if not node or not bits or not r.facts.is_float32(bits.source):
        return None
    if not np.isfinite([bits.middle, bits.half, factor]).all():
        return None
    return bits._replace(
        middle=bits.middle * factor, half=bits.half * factor, nodes=[*bits.nodes, node, *nodes]
    )


def _compared(r: Rewriter, node: Node, channels: int, rank: int) -> Bits | None:
    result = node.outputs[0]
    passed, failed = [_number(r, each, result) for each in node.inputs[1:]] or [1.0, 0.0]
    test = r.made_by(node.inputs[0], *_COMPARISONS)
    limit = r.value(test.inputs[1]) if test else None
    if not test or limit is None or passed is None or failed is None:
        return None
    thresholds, source = _thresholds(test.op, limit, channels, rank), test.inputs[0]
    if thresholds is None or r.facts.rank(source) != rank:
        return None
    if r.facts.fixed_size(source, 1) != channels or not r.facts.same_shape(source, result):
        return None
    middle, half = (passed + failed) / 2, (passed - failed) / 2
    return Bits(test.inputs[0], test.op.removesuffix("_equal"), thresholds, middle, half, [test])


def _number(r: Rewriter, x: Value, beside: Value) -> float | None:
    """A constant number, which may be spread over a tensor as by `-ones_like(x)`."""
    if node := r.made_by(x, "expand", "neg"):
        number = _number(r, node.inputs[0], beside)
        return -number if number and node.op == "neg" else number
    return r.scalar(x, beside)


def _shifted(r: Rewriter, node: Node, inner: _Inner) -> Bits | None:
    if (number := r.scalar(node.inputs[1], node.outputs[0])) is None:
        return _estimated(r, node, inner) if node.op == "add" else None
    bits = inner(node.inputs[0])
    return bits and bits._replace(middle=bits.middle + (number if node.op == "add" else -number))


def _estimated(r: Rewriter, add: Node, inner: _Inner) -> Bits | None:
    """A straight-through estimator takes off what it then adds. Only its gradient needs that.

    Whole values come back as they were, while that term is small enough. Others may be rounded.
    """
    for difference, added in either_way(add):
        sub = r.made_by(difference, "sub")
        bits = inner(sub.inputs[0]) if sub and sub.inputs[1] == added else None
        if sub and bits and r.facts.same_shape(sub.inputs[0], add.outputs[0]):
            if not {bits.middle + bits.half, bits.middle - bits.half} <= {-1, 0, 1}:
                return None
            if r.value(added) is not None:
                return bits if (abs(r.constants[added]) <= _LARGEST_EXACT).all() else None
            source = r.add("limited", bits.source, added, largest=_LARGEST_EXACT)
            r.facts.alias(source, bits.source)
            return bits._replace(source=source)
    return None


def _padded(r: Rewriter, pad: Node, inner: _Inner) -> Bits | None:
    """The source is padded instead, with what gives the same values."""
    x, pads, axes, filler = pad.inputs
    if not (bits := inner(x)):
        return None
    margins = r.value(pads)
    if axes or margins is None or margins.size < 4 or margins.reshape(2, -1)[:, :2].any():
        return None
    if pad.attributes["mode"] == "constant":
        passing = -np.inf if bits.comparison == "less" else np.inf
        sides = {bits.middle + bits.half: passing, bits.middle - bits.half: -passing}
        if (side := sides.get(r.scalar(filler, x))) is None:  # type: ignore[arg-type]
            return None
        filler = r.constant(side, np.float32)
    source = r.add("pad", bits.source, pads, None, filler, **pad.attributes)
    r.facts.alias(source, pad.outputs[0])
    return bits._replace(source=source)


_PASSED_THROUGH = {"add": _shifted, "sub": _shifted, "pad": _padded}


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
