"""Checks, for one set of input shapes, what the compiler assumed about sizes and did not prove."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from corert.runtime.binder import Binder, NodeError, checked_shape
from corert.runtime.program import Graph, Node, Shape
from corert.runtime.tensor import Tensor

_MOST_REMEMBERED = 8192


class Size(NamedTuple):
    """A number times a product of symbols. It is a size, or an element of shape arithmetic."""

    factor: Any
    symbols: tuple[int, ...] = ()

    def evaluated(self, numbers: Mapping[int, Any]) -> Any:
        return prod((numbers[symbol] for symbol in self.symbols), start=self.factor)


class Operand(NamedTuple):
    dtype: np.dtype
    shape: tuple[Size, ...]
    elements: tuple[Size, ...] | None
    """In row-major order, if they are few and follow from constants and shapes."""

    @property
    def sizes(self) -> tuple[Size, ...]:
        return self.shape + (self.elements or ())

    def evaluated(self, numbers: Mapping[int, Any]) -> Tensor:
        shape = checked_shape((size.evaluated(numbers) for size in self.shape), self.dtype)
        if self.elements is None:
            return Tensor.unknown(shape, self.dtype)
        elements = [element.evaluated(numbers) for element in self.elements]
        return Tensor.constant(np.array(elements, self.dtype).reshape(shape))


@dataclass(frozen=True)
class InputSize:
    input: int
    axis: int
    sizes = ()

    def evaluated(self, numbers: Mapping[int, Any], shapes: Sequence[Shape]) -> Any:
        return shapes[self.input][self.axis]


@dataclass(frozen=True)
class Broadcast:
    sizes: tuple[Size, ...]

    def evaluated(self, numbers: Mapping[int, Any], shapes: Sequence[Shape]) -> Any:
        (size,) = {size.evaluated(numbers) for size in self.sizes} - {1} or {1}
        return size


@dataclass(frozen=True)
class Reading:
    """The `rank`, a `size` or an `element` of a node's output. Binding that one node gives it."""

    node: Node
    operands: tuple[Operand | None, ...]
    output: int
    part: str
    index: int

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(size for operand in self.operands if operand for size in operand.sizes)

    def read(self, tensor: Tensor) -> Any:
        if self.part == "element":
            return tensor.value.flat[self.index].item()
        return tensor.rank if self.part == "rank" else tensor.shape[self.index]

    def evaluated(self, numbers: Mapping[int, Any], shapes: Sequence[Shape]) -> Any:
        tensors = [operand and operand.evaluated(numbers) for operand in self.operands]
        return self.read(bind_alone(self.node, tensors)[self.output])


Definition = InputSize | Broadcast | Reading


def bind_alone(node: Node, operands: Sequence[Tensor | None]) -> Sequence[Tensor]:
    names = tuple(str(index) if operand else "" for index, operand in enumerate(operands))
    alone = Node(node.op, names, node.outputs, node.attributes, node.origins)
    binder = Binder(Graph(names, node.outputs, (alone,), {}))
    binder.live.update((name, x) for name, x in zip(names, operands, strict=True) if x)
    return binder.bind(0)


@dataclass(frozen=True)
class Guards:
    symbols: Mapping[int, Definition]
    """Each comes after those that it is defined by."""
    equations: Sequence[tuple[Size, Size]]
    _verdicts: dict[tuple[Shape, ...], bool] = field(default_factory=dict, compare=False)

    def hold(self, shapes: tuple[Shape, ...]) -> bool:
        """Shapes that the graph does not take may go either way. Binding it then says why."""
        if (verdict := self._verdicts.get(shapes)) is None:
            if len(self._verdicts) >= _MOST_REMEMBERED:
                self._verdicts.clear()
            verdict = self._verdicts[shapes] = self._check(shapes)
        return verdict

    def _check(self, shapes: Sequence[Shape]) -> bool:
        numbers: dict[int, Any] = {}
        try:
            for symbol, definition in self.symbols.items():
                numbers[symbol] = definition.evaluated(numbers, shapes)
        except (NodeError, ValueError, IndexError):
            return False
        return all(a.evaluated(numbers) == b.evaluated(numbers) for a, b in self.equations)
