"""Pairs a 1x1 convolution with the depthwise one after it, so that they can run band by band."""

from math import prod

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter
from corert.runtime.ops.bands import BANDED_FROM_BYTES
from corert.runtime.program import Node


def pair_with_depthwise(r: Rewriter, node: Node) -> Value | None:
    first = r.made_by(node.inputs[0], "conv") if node.op == "conv" else None
    if not first or node.inputs[3:] or first.inputs[3:]:
        return None
    pointwise, depthwise = r.value(first.inputs[1]), r.value(node.inputs[1])
    if pointwise is None or depthwise is None or pointwise.shape[2:] != (1, 1):
        return None
    window = first.attributes["window"]
    if depthwise.shape[1] != 1 or any(window.pads) or set(window.strides) - {1}:
        return None
    sizes = (r.facts.shape(node.inputs[0]) or (None, None))[1:]
    if None not in sizes and 4 * prod(size or 0 for size in sizes) < BANDED_FROM_BYTES:
        return None
    if not r.is_private(first, node):
        return None
    r.absorb(first)
    layers = {"first": first.attributes, "second": node.attributes}
    return r.add("banded_convs", *first.inputs, *node.inputs[1:], **layers)
