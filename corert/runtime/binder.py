"""Walks a graph for one set of input shapes, and collects the steps that its operators emit.

Whatever follows from constants and shapes alone is computed on the spot, by the same kernels.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from corert.runtime import native
from corert.runtime.mix import Mix
from corert.runtime.operator import OPERATORS
from corert.runtime.program import Graph, Node, Shape
from corert.runtime.tensor import Buffer, Tensor, dense_strides

LARGEST_TENSOR_BYTES = min(1 << 36, native.MEMORY_BYTES)
_REORDER_FROM_ELEMENTS = 4096


class NodeError(ValueError):
    """A node cannot run on the tensors that reached it."""

    def __init__(self, node: Node, cause: Exception) -> None:
        super().__init__(f"{node}: {cause}")


def checked_shape(sizes: Iterable[int], dtype: np.dtype) -> Shape:
    """An empty tensor's other sizes count too, since its strides are made of them."""
    shape = tuple(map(operator.index, sizes))
    if (
        min(shape, default=0) < 0
        or prod(filter(None, shape)) * dtype.itemsize > LARGEST_TENSOR_BYTES
    ):
        raise ValueError(f"a tensor of shape {list(shape)} cannot be held")
    return shape


@dataclass(slots=True)
class Emitted:
    kernel: str
    operands: Sequence[Tensor | None]
    attributes: dict[str, Any]
    node: Node | None
    flops: int


class Binder:
    def __init__(
        self,
        graph: Graph,
        preferences: Mapping[str, Sequence[str]] | None = None,
        mix: Mix | None = None,
        finite: bool = True,
    ) -> None:
        self.graph = graph
        self.mix = mix
        self._finite = finite
        self.steps: list[Emitted] = []
        self.live: dict[str, Tensor] = {}
        self.node: Node | None = None
        self._preferences = preferences or {}
        self._position = 0

    def tensor(self, name: str) -> Tensor:
        return self.live.get(name) or Tensor.constant(self.graph.constants[name])

    def waits_for(self, node: Node) -> list[str]:
        """The inputs whose values must be computed before this node can be bound."""
        found = OPERATORS[node.op]
        return [
            name
            for index, name in enumerate(node.inputs)
            if name in self.live
            and (found.on_host or index in found.values)
            and not self.live[name].known
        ]

    def arguments(self, node: Node) -> list[Any]:
        values = OPERATORS[node.op].values
        return [
            None if not name else self.tensor(name).value if index in values else self.tensor(name)
            for index, name in enumerate(node.inputs)
        ]

    def bind(self, position: int) -> Sequence[Tensor]:
        """Bind one node that runs natively, and forget the values that nothing later reads."""
        self.node = node = self.graph.nodes[position]
        self._position = position
        try:
            arguments = self.arguments(node)
            if any(argument is not None and argument.dtype.hasobject for argument in arguments):
                raise ValueError("it does not take strings")
            results = OPERATORS[node.op].function(self, *arguments, **node.attributes)
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            raise NodeError(node, error) from error
        results = [results] if isinstance(results, Tensor) else results
        self.live.update(zip(node.outputs, results, strict=False))
        last_uses = self.graph.last_uses
        for name in node.inputs + node.outputs:
            if last_uses.get(name, position) == position:
                self.live.pop(name, None)
        self.node = None
        return results

    def preferred(self) -> tuple[str, ...]:
        """The user's order of implementations for this node: by its name, else by its op type."""
        origins = [origin.partition(":") for origin in (self.node.origins if self.node else ())]
        keys = [name for _, _, name in origins] + [op_type for op_type, _, _ in origins]
        return next((tuple(self._preferences[k]) for k in keys if k in self._preferences), ())

    def expects_finite(self, x: Tensor) -> bool:
        """Whether a step that is right only for finite values may read `x`. `Segment` checks it."""
        return self._finite and not x.known

    def may_overwrite(self, tensor: Tensor) -> bool:
        """Whether no later node can see this tensor's memory."""
        root, last_uses = tensor.buffer.root, self.graph.last_uses
        return root.in_arena and not any(
            other.buffer.root is root and last_uses[name] > self._position
            for name, other in self.live.items()
            if name in last_uses
        )

    def empty(
        self,
        shape: Sequence[int],
        dtype: Any,
        sources: Iterable[Tensor | None],
        order: Sequence[int] | None = None,
    ) -> Tensor:
        """Room for a result that is computed from `sources`: now if they are known, else later."""
        dtype = np.dtype(dtype)
        shape = checked_shape(shape, dtype)
        size = prod(shape) * dtype.itemsize
        known = all(source is None or source.known for source in sources)
        buffer = Buffer(size, np.empty(prod(shape), dtype) if known else None)
        return Tensor(buffer, dtype, shape, dense_strides(shape, order))

    def emit(
        self, kernel: str, operands: Sequence[Tensor | None], flops: int = 0, **attributes: Any
    ) -> None:
        if all(operand is None or operand.known for operand in operands):
            native.call(kernel, [x.value if x else None for x in operands], **attributes)
        else:
            self.steps.append(Emitted(kernel, operands, attributes, self.node, flops))

    def step(
        self,
        kernel: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        dtype: Any,
        order: Sequence[int] | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Emit a step whose last operand is a new tensor."""
        output = self.empty(shape, dtype, inputs, order)
        if output.size:
            self.emit(kernel, [*inputs, output], **attributes)
        return output

    def copy(self, source: Tensor, target: Tensor) -> None:
        """Convert layout and element type at once."""
        if target.size == 0:
            return
        if (
            target.size >= _REORDER_FROM_ELEMENTS
            and source.dtype == target.dtype == np.float32
            and not source.known
            and source.is_dense(source.order)
            and target.is_dense(target.order)
            and source.order != target.order
            and target.rank <= 6
        ):
            self.emit(
                "reorder", [self.arrange(source, source.order), self.arrange(target, target.order)]
            )
        else:
            self.emit("copy", [source, target])

    def arrange(self, x: Tensor, order: Sequence[int] | None = None, dtype: Any = None) -> Tensor:
        """`x` without gaps, its axes in `order` (row-major by default). Copies only if it must."""
        strides = dense_strides(x.shape, order)
        if (dtype is None or x.dtype == dtype) and x.has_strides(strides):
            return x.view(x.shape, strides)
        output = self.empty(x.shape, x.dtype if dtype is None else dtype, [x], order)
        self.copy(x, output)
        return output

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return x if x.dtype == dtype else self.arrange(x, x.result_order, dtype)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x.reshaped(shape) or self.arrange(x).view(shape, dense_strides(shape))

    def rows(self, x: Tensor, axis: int = -1) -> Tensor:
        """`x` as a matrix whose rows are dense and hold its axes from `axis` on."""
        matrix = self.reshape(x, (prod(x.shape[:axis]), prod(x.shape[axis:])))
        return matrix if matrix.strides[1] == 1 else self.arrange(matrix)
