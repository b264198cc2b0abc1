"""Fuses a softmax, or its logarithm, that is spelled out with its maximum taken off first."""

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter
from corert.runtime.program import Node


def fuse_softmax(r: Rewriter, node: Node) -> Value | None:
    if node.op not in ("div", "sub"):
        return None
    logarithm = r.made_by(node.inputs[1], "log") if node.op == "sub" else None
    total = r.made_by((logarithm.inputs[0] if logarithm else node.inputs[1]), "reduce")
    powers = total and r.made_by(total.inputs[0], "exp")
    shifted = powers and r.made_by(powers.inputs[0], "sub")
    largest = shifted and r.made_by(shifted.inputs[1], "reduce")
    if not (total and powers and shifted and largest) or (node.op == "sub") != bool(logarithm):
        return None
    axes = r.value(total.inputs[1])
    if (
        node.inputs[0] != (shifted if logarithm else powers).outputs[0]
        or largest.inputs != (shifted.inputs[0], total.inputs[1])
        or [(each.attributes["kind"], each.attributes["keep"]) for each in (largest, total)]
        != [("max", True), ("sum", True)]
        or axes is None
        or axes.size != 1
    ):
        return None
    r.absorb(largest, shifted, powers, total, logarithm)
    return r.add(
        "softmax", shifted.inputs[0], axis=axes.item(), logarithm=bool(logarithm), flatten=False
    )
