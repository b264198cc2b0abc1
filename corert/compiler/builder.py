"""Builds a graph node by node. Constants are folded, and repeated nodes are made once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np

import corert.runtime.ops  # noqa: F401  (fills the table of operators)
from corert.runtime.binder import Binder, NodeError
from corert.runtime.operator import OPERATORS
from corert.runtime.program import Graph, Node

Value = str
"""The name of a tensor in the graph being built."""

_SMALL_BYTES = 256
_LARGEST_FOLDED_GROWTH = 1 << 24
_serial = count()


class Builder:
    def __init__(self) -> None:
        self.constants: dict[Value, np.ndarray] = {}
        self.producers: dict[Value, Node] = {}
        self.origins: tuple[str, ...] = ()
        """What the nodes now being added stand for."""
        self._nodes: list[Node] = []
        self._made: dict[object, tuple[Value, ...]] = {}

    def fresh(self) -> Value:
        return f"%{next(_serial)}"

    def constant(self, value: Any, dtype: Any = None) -> Value:
        array = np.asarray(value, dtype)
        small = array.nbytes <= _SMALL_BYTES and not array.dtype.hasobject
        key = (array.dtype, array.shape, array.tobytes()) if small else object()
        (name,) = self._made.setdefault(key, (self.fresh(),))
        self.constants.setdefault(name, array)
        return name

    def integers(self, values: Iterable[int] | None) -> Value | None:
        return None if values is None else self.constant(list(values), np.int64)

    def value(self, name: Value | None) -> np.ndarray | None:
        """The values of a constant. None for anything else."""
        return self.constants.get(name or "")

    def add(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.add_many(op, 1, *inputs, **attributes)[0]

    def add_many(
        self, op: str, outputs: int, /, *inputs: Value | None, **attributes: Any
    ) -> tuple[Value, ...]:
        names = tuple(self.fresh() for _ in range(outputs))
        return self.append(
            Node(op, tuple(name or "" for name in inputs), names, attributes, self.origins)
        )

    def append(self, node: Node) -> tuple[Value, ...]:
        """Gives the names under which the node's outputs can be had, which may not be its own."""
        key: object = node
        if not OPERATORS[node.op].on_host:
            with suppress(TypeError):
                key = (node.op, node.inputs, len(node.outputs), frozenset(node.attributes.items()))
        if key not in self._made:
            folded = self._fold(node)
            if folded is None:
                self._nodes.append(node)
                self.producers.update(dict.fromkeys(node.outputs, node))
            self._made[key] = folded or node.outputs
        return self._made[key]

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        return subgraph(Graph((), (), tuple(self._nodes), self.constants), inputs, outputs)

    def _fold(self, node: Node) -> tuple[Value, ...] | None:
        if OPERATORS[node.op].on_host or not all(
            name in self.constants for name in node.inputs if name
        ):
            return None
        try:
            results = Binder(Graph((), node.outputs, (node,), self.constants)).bind(0)
        except NodeError:
            return None  # It may lie in a branch that is never taken. Binding reports it otherwise.
        given = sum(self.constants[name].size for name in node.inputs if name)
        if sum(result.size for result in results) > given + _LARGEST_FOLDED_GROWTH:
            return None
        return tuple(self.constant(result.value) for result in results[: len(node.outputs)])


def subgraph(graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """The nodes and constants that lead from `inputs` to `outputs`."""
    given = set(inputs)
    needed = set(outputs) - given
    nodes = []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            nodes.append(node)
            needed.update(name for name in node.inputs if name not in given)
    constants = {name: array for name, array in graph.constants.items() if name in needed}
    return Graph(tuple(inputs), tuple(outputs), tuple(reversed(nodes)), constants)
