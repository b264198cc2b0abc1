"""Lets the rows of a dynamically quantised model share a call, each with scales of its own."""

from collections.abc import Sequence

from corert.compiler.builder import Value
from corert.compiler.probe import SEVERAL_ROWS, Facts
from corert.compiler.rewriter import Rewriter, rewrite
from corert.runtime.ops.integer_levels import DYNAMIC
from corert.runtime.program import Node


def scale_each_row(facts: Facts) -> Facts:
    """A graph that gives the same for one row: it measures along an axis that is then of size 1."""
    one, several = facts.one, facts.several
    if not one or not several or not any(node.op in DYNAMIC for node in facts.graph.nodes):
        return facts

    def by_row(r: Rewriter, node: Node) -> Sequence[Value] | None:
        if node.op not in DYNAMIC or not (tensors := facts.tensors(node.outputs[0])):
            return None
        for axis in range(tensors[0].rank):
            sizes = [x.shape[axis] for x in tensors]
            if sizes == [SEVERAL_ROWS if each is several else 1 for each in facts.traces]:
                return r.add_many(node.op, len(node.outputs), node.inputs[0], axis=axis)
        return None

    return Facts(rewrite(facts.graph, facts, by_row), facts.probes)
