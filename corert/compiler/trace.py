"""Binds a graph for one set of input shapes, without running it, and keeps every tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from corert.runtime.binder import Binder
from corert.runtime.operator import OPERATORS, all_axes
from corert.runtime.program import Graph, Node
from corert.runtime.tensor import Tensor
from corert.runtime.trials import Trial


@dataclass
class Trace:
    """Values after a node whose output depends on data are missing from it."""

    binder: Binder
    tensors: dict[str, Tensor] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)

    def __getitem__(self, name: str) -> Tensor:
        constant = name in self.binder.graph.constants
        return self.binder.tensor(name) if constant else self.tensors[name]

    def get(self, name: str) -> Tensor | None:
        return self[name] if name in self.tensors or name in self.binder.graph.constants else None

    def arguments(self, node: Node) -> list[Any]:
        values = OPERATORS[node.op].values
        tensors = [self.get(name) for name in node.inputs]
        return [x.value if x and index in values else x for index, x in enumerate(tensors)]

    def mixed_axes(self, node: Node, index: int) -> set[int]:
        arguments = self.arguments(node)
        rank = len(arguments[index].shape)
        return (
            {axis % rank for axis in OPERATORS[node.op].mixes(index, arguments, node.attributes)}
            if rank
            else set()
        )


def trace(graph: Graph, inputs: Sequence[Tensor]) -> Trace:
    binder = Binder(graph)
    binder.live.update(zip(graph.inputs, inputs, strict=True))
    result = Trace(binder, dict(binder.live))
    for position, node in enumerate(graph.nodes):
        operator = OPERATORS[node.op]
        if not all(name in binder.live or name in graph.constants for name in node.inputs if name):
            continue
        if not operator.on_host:
            outputs = () if binder.waits_for(node) else binder.bind(position)
        elif outputs := _host_outputs(node, result):
            binder.live.update(zip(node.outputs, outputs, strict=False))
        result.tensors.update(zip(node.outputs, outputs, strict=False))
    return result


def _host_outputs(node: Node, so_far: Trace) -> Sequence[Tensor]:
    """The shapes of a host op that leaves an axis alone do not depend on data. It is tried."""
    arguments = so_far.arguments(node)
    present = [index for index, x in enumerate(arguments) if x is not None]
    mixes = OPERATORS[node.op].mixes
    if all(
        len(mixes(i, arguments, node.attributes)) == len(all_axes(i, arguments, {}))
        for i in present
    ):
        return ()
    so_far.trials.append(trial := Trial.of(node, arguments))
    return [Tensor.unknown(shape, dtype) for shape, dtype in trial.outputs()]
