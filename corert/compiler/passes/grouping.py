"""Turns split, a convolution on each part, and concat into one grouped convolution."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter
from corert.runtime.program import Node


def group_convolutions(r: Rewriter, node: Node) -> Value | None:
    if node.op != "concat":
        return None
    convs = [conv for name in node.inputs if (conv := r.made_by(name, "conv"))]
    split = r.made_by(convs[0].inputs[0], "split") if len(convs) == len(node.inputs) else None
    if not split:
        return None
    weights = [each for conv in convs if (each := r.value(conv.inputs[1])) is not None]
    if len(weights) < len(convs) or any(
        c.inputs[2] and r.value(c.inputs[2]) is None for c in convs
    ):
        return None
    channel_axis = (1, 1 - weights[0].ndim)
    if split.attributes["axis"] not in channel_axis or node.attributes["axis"] not in channel_axis:
        r.decline(node, "the parts are not split and joined along the channels")
    elif tuple(conv.inputs[0] for conv in convs) != split.outputs:
        r.decline(node, "the parts are not joined in the order in which they were split")
    elif len({each.shape for each in weights}) > 1 or any(
        conv.attributes != convs[0].attributes or conv.inputs[3:] for conv in convs
    ):
        r.decline(node, "its convolutions differ in shape or in what follows them")
    elif all(r.is_private(conv, node) for conv in convs):
        zeros = np.zeros(len(weights[0]), weights[0].dtype)
        bias = np.concatenate([r.constants.get(conv.inputs[2], zeros) for conv in convs])
        r.absorb(split, *convs)
        attributes = {**convs[0].attributes, "groups": convs[0].attributes["groups"] * len(convs)}
        joined = r.constant(np.concatenate(weights))
        return r.add("conv", split.inputs[0], joined, r.constant(bias), **attributes)
    return None
