"""Removes nodes that do nothing, and spells a few things in the one way that later passes match."""

from dataclasses import replace

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter
from corert.runtime.program import Node


def simplify(r: Rewriter, node: Node) -> Value | None:
    rule = _RULES.get(node.op)
    return rule(r, node) if rule else None


def _cast(r: Rewriter, node: Node) -> Value | None:
    given, wanted = r.facts.dtype(node.inputs[0]), r.facts.dtype(node.outputs[0])
    if given is None or wanted is None:
        return None
    return node.inputs[0] if given == wanted else r.add("cast", node.inputs[0], dtype=wanted.name)


def _zero_like(r: Rewriter, node: Node) -> Value | None:
    dtype = r.facts.dtype(node.inputs[0])
    return None if dtype is None else r.constant(0, dtype)


def _transpose(r: Rewriter, node: Node) -> Value | None:
    inner, axes = r.made_by(node.inputs[0], "transpose"), node.attributes["axes"]
    if (
        inner
        and axes
        and len(inner.attributes["axes"] or ()) == len(axes)
        and r.facts.rank(node.outputs[0])
    ):
        order = tuple(inner.attributes["axes"][axis] for axis in axes)
        return (
            inner.inputs[0]
            if order == tuple(range(len(order)))
            else r.add("transpose", inner.inputs[0], axes=order)
        )
    return None


def _reshape(r: Rewriter, node: Node) -> Value | None:
    """torch swaps the last two axes of keys by merging the others first, which would copy."""
    swap = r.made_by(node.inputs[0], "transpose")
    merge = swap and swap.attributes["axes"] == (0, 2, 1) and r.made_by(swap.inputs[0], "reshape")
    if not merge:
        return None
    before, merged, after = map(
        r.facts.symbolic_shape, (merge.inputs[0], merge.outputs[0], node.outputs[0])
    )
    if not (before and merged and after) or (len(before), len(merged), len(after)) != (4, 3, 4):
        return None
    swapped = (*before[2:], *before[:2], before[3], before[2])
    if not r.facts.sizes.assume(*zip((*merged[1:], *after), swapped, strict=True)):
        return None
    return r.add("transpose", merge.inputs[0], axes=(0, 1, 3, 2))


def _pow(r: Rewriter, node: Node) -> Value | None:
    x, exponent = node.inputs
    return r.add("mul", x, x) if r.scalar(exponent, x) == 2 else None


def _channel_affine(r: Rewriter, node: Node) -> Value | None:
    x, *vectors = node.inputs
    layer = r.made_by(x, "conv")
    rank = r.facts.rank(x) or (layer and np.ndim(r.value(layer.inputs[1])))  # type: ignore[arg-type]
    values = [value for name in vectors if (value := r.value(name)) is not None and value.ndim == 1]
    if not rank or rank < 2 or len(values) < 2:
        return None
    scale, shift = (r.constant(value.reshape(-1, *[1] * (rank - 2))) for value in values)
    scaled = r.add("mul", x, scale)
    r.facts.alias(scaled, x)
    return r.add("add", scaled, shift)


def _conv(r: Rewriter, node: Node) -> Value | None:
    """Zeros that are padded on beforehand become the convolution's own padding."""
    pad, window = r.made_by(node.inputs[0], "pad"), node.attributes["window"]
    if not pad or pad.attributes["mode"] != "constant" or window.auto_pad.startswith("SAME"):
        return None
    x, given, axes, filler = pad.inputs
    pads, weights = r.value(given), r.value(node.inputs[1])
    if axes or pads is None or weights is None or not np.array_equal(r.value(filler), 0):  # type: ignore[arg-type]
        return None
    if pads.shape != (2 * weights.ndim,) or pads.min() < 0 or pads.reshape(2, -1)[:, :2].any():
        return None
    added = pads.reshape(2, -1)[:, 2:].reshape(-1)
    own = window.pads if window.auto_pad == "NOTSET" and window.pads else [0] * len(added)
    if len(own) != len(added):
        return None
    r.absorb(pad)
    window = replace(window, pads=tuple((added + own).tolist()), auto_pad="NOTSET")
    return r.add("conv", x, *node.inputs[1:], **node.attributes | {"window": window})


_RULES = {
    "conv": _conv,
    "cast": _cast,
    "cast_like": _cast,
    "zero_like": _zero_like,
    "transpose": _transpose,
    "reshape": _reshape,
    "pow": _pow,
    "channel_affine": _channel_affine,
}
