"""Rebuilds a graph, letting a rule replace each node, and helps rules to match patterns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from corert.compiler.builder import Builder, Value
from corert.compiler.probe import Facts
from corert.runtime.program import Graph, Node

Rule = Callable[["Rewriter", Node], Value | Sequence[Value] | None]
"""Sees the last node of a pattern, whose inputs are already rewritten, and gives what replaces its
outputs, or None. What the pattern no longer needs is dropped afterwards."""


class Rewriter(Builder):
    def __init__(self, original: Graph, facts: Facts, declined: list[str] | None = None) -> None:
        super().__init__()
        self.original = original
        self.facts = facts
        self.constants.update(original.constants)
        self._declined = [] if declined is None else declined
        self._renamed: dict[Value, Value] = {}
        self._uses = Counter(name for node in original.nodes for name in set(node.inputs))
        self._uses.update(original.outputs)

    def apply(self, rule: Rule) -> list[Value]:
        """Gives the graph's outputs."""
        for old in self.original.nodes:
            node = replace(old, inputs=tuple(map(self.current, old.inputs)))
            self.origins = node.origins
            given = rule(self, node)
            results = (
                self.append(node) if given is None else [given] if isinstance(given, str) else given
            )
            for name, result in zip(node.outputs, results, strict=True):
                self.rename(name, result)
        self.origins = ()
        return list(map(self.current, self.original.outputs))

    def current(self, name: Value) -> Value:
        """What stands for a value of the original graph."""
        return self._renamed.get(name, name)

    def rename(self, old: Value, new: Value) -> None:
        if new != old:
            self._renamed[old] = new
            self._uses[new] += self._uses[old]
            self.facts.alias(new, old)

    def made_by(self, name: Value, *ops: str) -> Node | None:
        node = self.producers.get(name)
        return node if node is not None and node.op in ops else None

    def absorb(self, *nodes: Node | None) -> None:
        """The nodes now being added stand for these too."""
        origins = [origin for node in nodes if node for origin in node.origins]
        self.origins = tuple(dict.fromkeys([*origins, *self.origins]))

    def is_private(self, producer: Node, user: Node) -> bool:
        """Whether `producer` can vanish into `user`. Notes the reason if it cannot."""
        if self._uses[producer.outputs[0]] > 1:
            self.decline(user, f"the result of {producer} is also used elsewhere, or is an output")
        return self._uses[producer.outputs[0]] <= 1

    def uses(self, name: Value) -> int:
        return self._uses[name]

    def decline(self, node: Node, reason: str) -> None:
        self._declined.append(f"{node} is not fused: {reason}")

    def scalar(self, name: Value, beside: Value) -> float | None:
        """A constant's one number, if combining it with `beside` cannot add axes."""
        value = self.value(name)
        if value is None or value.size != 1 or value.dtype != np.float32:
            return None
        return value.item() if value.ndim <= (self.facts.rank(beside) or 0) else None

    def fixed_value(self, name: Value) -> np.ndarray | None:
        """A constant, or a value that follows from constants and from fixed sizes."""
        return self.constants[name] if name in self.constants else self.facts.fixed_value(name)

    def unscaled(self, name: Value) -> tuple[Value, float, list[Node]]:
        """`name` as a value times a constant number, and the nodes in between."""
        if node := self.made_by(name, "mul", "div"):
            for x, other in either_way(node):
                if number := self.scalar(other, x):
                    base, factor, nodes = self.unscaled(x)
                    return (
                        base,
                        factor * number if node.op == "mul" else factor / number,
                        [*nodes, node],
                    )
        return name, 1.0, []

    def unshifted(self, name: Value) -> tuple[Value, float, Node] | None:
        """`name` as a value plus a constant number, and the node that adds them."""
        if node := self.made_by(name, "add"):
            for x, other in either_way(node):
                if (number := self.scalar(other, x)) is not None:
                    return x, number, node
        return None


def either_way(node: Node) -> Iterator[tuple[Value, Value]]:
    """A binary node's operands, and swapped too if their order does not matter."""
    left, right = node.inputs
    yield left, right
    if node.op in ("add", "mul"):
        yield right, left


def rewrite(graph: Graph, facts: Facts, rule: Rule, declined: list[str] | None = None) -> Graph:
    rewriter = Rewriter(graph, facts, declined)
    return rewriter.graph(graph.inputs, rewriter.apply(rule))
