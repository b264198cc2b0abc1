"""Fuses matmul, scale, mask, softmax and matmul into one attention step."""

from dataclasses import dataclass, field, replace

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.program import Node

# A mask that writes a number this low over a score can join the bias: adding others leaves it low.
_ABSORBING = -1e30


@dataclass
class _Scores:
    """scale * (query @ key) + the biases."""

    product: Node
    scale: float = 1.0
    biases: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    fill: float | None = None
    """The largest number that a mask writes over scores."""


def measure_scores(r: Rewriter, node: Node) -> Value | None:
    """Takes the shape of scores from the query and the key, so that the scores need not exist."""
    product = node.op == "shape" and r.made_by(node.inputs[0], "matmul")
    if not product or node.attributes.get("start") or node.attributes.get("end") is not None:
        return None
    query, key = product.inputs
    if r.made_by(query, "softmax", "where"):
        return None  # This product mixes the values. Its left operand is what must not exist.
    if (r.facts.rank(query) or 0) < 3 or not r.facts.same_shape(query, key, slice(-2)):
        return None
    return r.add("concat", r.add("shape", query, end=-1), r.add("shape", key, start=-1), axis=0)


def fuse_attention(r: Rewriter, node: Node) -> Value | None:
    if node.op != "matmul":
        return None
    weights, value = node.inputs
    guard = r.made_by(weights, "where")
    test = guard and r.made_by(guard.inputs[0], "is_nan")
    zero_nan = bool(
        guard
        and test
        and test.inputs[0] == guard.inputs[2]
        and r.scalar(guard.inputs[1], weights) == 0
    )
    softmax = r.made_by(guard.inputs[2] if guard and zero_nan else weights, "softmax")
    if not softmax or softmax.attributes["logarithm"]:
        return None
    scores = _scores(r, softmax.inputs[0])
    if scores is None:
        r.decline(softmax, "its input is not a scaled and masked product")
        return None
    query, key = scores.product.inputs
    rank, depth = r.facts.rank(weights), r.facts.fixed_size(query, -1)
    ranks = {r.facts.rank(name) for name in (query, key, value)}
    if rank not in (2, 3, 4) or ranks != {rank} or depth is None or not r.facts.is_float32(query):
        r.decline(
            softmax, "attention needs float32 operands of one rank up to 4, and a fixed head size"
        )
    elif softmax.attributes["axis"] not in (-1, rank - 1):
        r.decline(softmax, "it is not over the keys")
    elif not r.facts.same_shape(weights, scores.product.outputs[0]):
        r.decline(softmax, "its mask is larger than its scores")
    elif r.uses(softmax.outputs[0]) > 1 + zero_nan or r.uses(weights) > 1:
        r.decline(softmax, "its result is also used elsewhere, or is an output")
    elif all(r.is_private(each, softmax) for each in (scores.product, *scores.nodes)):
        bias = None
        for each in scores.biases:
            bias = each if bias is None else r.add("add", bias, each)
        (query, query_scale, query_nodes), (key, key_scale, key_nodes) = (
            _scaled(r, query),
            _scaled(r, key),
        )
        r.absorb(
            softmax,
            *query_nodes,
            *key_nodes,
            scores.product,
            *scores.nodes,
            *((test, guard) if zero_nan else ()),
        )
        scale = scores.scale * query_scale * key_scale
        settings = {"scale": scale, "depth": depth, "zero_nan": zero_nan, "fill": scores.fill}
        return r.add("attention", query, key, value, bias, **settings)
    return None


def _scores(r: Rewriter, name: Value, depth: int = 4) -> _Scores | None:
    base, scale, scalings = _scaled(r, name)
    if product := r.made_by(base, "matmul"):
        return _Scores(product, scale, nodes=scalings)
    node = r.made_by(name, "add", "where")
    if not node or not depth:
        return None
    if node.op == "add":
        for inner, bias in either_way(node):
            if scores := _scores(r, inner, depth - 1):
                return replace(scores, biases=[*scores.biases, bias], nodes=[*scores.nodes, node])
        return None
    condition, *branches = node.inputs
    for kept in 0, 1:
        fill = r.scalar(branches[1 - kept], branches[kept])
        if (
            fill is not None
            and fill <= _ABSORBING
            and (scores := _scores(r, branches[kept], depth - 1))
        ):
            branches[kept] = r.constant(0, np.float32)
            biases = [*scores.biases, r.add("where", condition, *branches)]
            fill = max(fill, scores.fill or fill)
            return replace(scores, biases=biases, nodes=[*scores.nodes, node], fill=fill)
    return None


def _scaled(r: Rewriter, name: Value) -> tuple[Value, float, list[Node]]:
    """Like `Rewriter.unscaled`, but the number may also be computed from the head size."""
    base, scale, nodes = r.unscaled(name)
    node = r.made_by(base, "mul", "div")
    for x, other in either_way(node) if node else ():
        number = r.fixed_value(other)
        if node and number is not None and number.shape in ((), (1,)) and number:
            return x, scale * number.item() ** (1 if node.op == "mul" else -1), [*nodes, node]
    return base, scale, nodes
