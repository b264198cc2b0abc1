"""Lets the rows of a dynamically quantised model share a call, each with scales of its own."""

from collections.abc import Sequence

from corert.compiler.builder import Value
from corert.compiler.probe import ROWS, Facts
from corert.compiler.rewriter import Rewriter, rewrite
from corert.runtime.ops.integer_levels import DYNAMIC
from corert.runtime.program import Node


def scale_each_row(facts: Facts) -> Facts:
    """A graph that gives the same for one row: it measures along an axis that is then of size 1."""
    if not facts.several or not any(node.op in DYNAMIC for node in facts.graph.nodes):
        return facts
    sizes = facts.row_sizes

    def by_row(r: Rewriter, node: Node) -> Sequence[Value] | None:
        if node.op not in DYNAMIC or not sizes.has_proven_rank(node.outputs[0]):
            return None
        for axis, size in enumerate(sizes.shape(node.outputs[0]) or ()):
            if size == sizes.labelled(ROWS):
                return r.add_many(node.op, len(node.outputs), node.inputs[0], axis=axis)
        return None

    return Facts(rewrite(facts.graph, facts, by_row), facts.probes)
