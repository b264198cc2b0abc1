"""Where only the first token of a result is used, computes only that token.

The choice of the token moves up through layers that work token by token, as far as attention.
"""

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter
from corert.runtime.ops.elementwise import ELEMENTWISE
from corert.runtime.program import Node


def compute_first_token_only(r: Rewriter, node: Node) -> Value | None:
    source, axis = node.inputs[0] if node.inputs else "", _first_along(r, node)
    rank = r.facts.rank(source)
    if axis is None or rank is None or not 0 < axis % rank < rank - 1:
        return None
    from_end = axis % rank - rank

    # A node is narrowed if all of its users are. Later nodes come first, so those are settled.
    narrowed: list[Node] = []
    narrowed_uses = {source: 1}
    for producer in reversed(r.producers.values()):
        output = producer.outputs[0]
        operands = _token_operands(r, producer, from_end)
        if operands is not None and narrowed_uses.get(output, -1) == r.uses(output):
            narrowed.append(producer)
            for name in set(operands):
                narrowed_uses[name] = narrowed_uses.get(name, 0) + 1
    if not any(each.op == "dense" for each in narrowed):
        return None

    first: dict[Value, Value] = {}
    for producer in reversed(narrowed):
        r.origins = producer.origins
        operands = _token_operands(r, producer, from_end) or []
        for name in operands:
            if name not in first:
                first[name] = r.add("pick", name, axis=from_end, index=0, keep=True)
        inputs = [first[name] if name in operands else name for name in producer.inputs]
        first[producer.outputs[0]] = r.add(producer.op, *inputs, **producer.attributes)
    r.origins = node.origins
    return r.add(
        "pick", first[source], axis=from_end, index=0, keep=node.attributes.get("keep", True)
    )


def _first_along(r: Rewriter, node: Node) -> int | None:
    """The axis along which a node takes the first element."""
    if node.op == "pick" and node.attributes["index"] == 0:
        return int(node.attributes["axis"])
    if node.op == "slice":
        start, end, axis, step = (r.value(name) for name in node.inputs[1:])
        known = [each.tolist() for each in (start, end, axis, step) if each is not None]
        if (
            len(known) == 3 + bool(node.inputs[4])
            and known[:2] == [[0], [1]]
            and known[3:] in ([], [[1]])
        ):
            return int(known[2][0])
    return None


def _token_operands(r: Rewriter, node: Node, from_end: int) -> list[Value] | None:
    """The inputs that have the token axis, or None if the node does not work token by token."""
    if node.op == "dense" or (node.op == "layer_norm" and node.attributes["axis"] == -1):
        flat = all((r.facts.rank(name) or 0) <= 1 for name in node.inputs[1:] if node.op != "dense")
        return [node.inputs[0]] if flat and not node.attributes.get("post") else None
    ranks = [
        r.constants[name].ndim if name in r.constants else r.facts.rank(name)
        for name in node.inputs
    ]
    if node.op not in ELEMENTWISE or None in ranks:
        return None
    return [name for name, rank in zip(node.inputs, ranks, strict=True) if (rank or 0) >= -from_end]
