"""Joins dense layers that read the same input, such as query, key and value, into one."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter
from corert.runtime.program import Node


def merge_sibling_layers(r: Rewriter, node: Node) -> Value | None:
    if not _is_plain(r, node):
        return None
    if (done := r.current(node.outputs[0])) != node.outputs[0]:
        return done
    depth = r.constants[node.inputs[1]].shape[1]
    siblings = [
        other
        for other in r.original.nodes
        if _is_plain(r, other)
        and r.current(other.inputs[0]) == node.inputs[0]
        and r.constants[other.inputs[1]].shape[1] == depth
    ]
    if len(siblings) < 2:
        return None
    weights = [r.constants[each.inputs[1]] for each in siblings]
    biases = [
        r.constants.get(each.inputs[2], np.zeros(len(w), np.float32))
        for each, w in zip(siblings, weights, strict=True)
    ]
    r.absorb(*siblings)
    merged = r.add(
        "dense",
        node.inputs[0],
        r.constant(np.concatenate(weights)),
        r.constant(np.concatenate(biases)),
        post=(),
    )
    parts = r.add_many(
        "split", len(siblings), merged, r.integers(map(len, weights)), axis=-1, count=len(siblings)
    )
    for sibling, part in zip(siblings, parts, strict=True):
        r.rename(sibling.outputs[0], part)
    return parts[0]


def _is_plain(r: Rewriter, node: Node) -> bool:
    return (
        node.op == "dense"
        and not node.attributes["post"]
        and all(name in r.constants for name in node.inputs[1:] if name)
    )
