"""Follows a graph's free sizes as symbols, to tell what is proven from what was only sampled."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corert.compiler import size_rules as rules
from corert.compiler.size_rules import Extent, Extents, exact_quotient, function_of, product
from corert.compiler.symbols import Sources, Symbol, Symbols
from corert.compiler.trace import Trace, trace
from corert.runtime.guards import (
    Broadcast,
    InputSize,
    Operand,
    Reading,
    Size,
    bind_alone,
)
from corert.runtime.operator import OPERATORS
from corert.runtime.ops.elementwise import ELEMENTWISE
from corert.runtime.ops.views import RESHAPES
from corert.runtime.program import Graph, Node
from corert.runtime.tensor import Tensor

_MOST_ELEMENTS = 32
"""Shape arithmetic is followed element by element in tensors up to this size."""

_MOVING = RESHAPES | {"expand", "gather", "identity", "pick", "slice", "split", "tile", "transpose"}
"""These only move the elements of their first input."""


@dataclass(frozen=True)
class _Value:
    operand: Operand
    sources: Sources | None = None
    """Of its elements, apart from how often they are repeated. None if they come from data."""
    guarded_rank: bool = False


class Sizes(Symbols):
    """The symbolic shape of each value whose rank is settled.

    `labels` has an entry for each axis of each input. It is None for a fixed size, and axes with
    equal labels are taken to be equal.
    """

    def __init__(
        self, graph: Graph, traces: Sequence[Trace], labels: Sequence[Sequence[Hashable]]
    ) -> None:
        super().__init__(len(traces))
        self._values: dict[str, _Value] = {}
        self._traces = traces
        for index, name in enumerate(graph.inputs if traces else ()):
            tensors = self._sampled(name)
            shape = []
            for axis, label in enumerate(labels[index]):
                samples = tuple(x.shape[axis] for x in tensors)
                symbol = Symbol(samples, frozenset([len(self._symbols)]), InputSize(index, axis))
                shape.append(Size(samples[0]) if label is None else self._name(label, symbol))
            self._values[name] = _Value(Operand(tensors[0].dtype, tuple(shape), None))
        self._walk(graph)

    def shape(self, name: str) -> tuple[Size, ...] | None:
        value = self._values.get(name)
        return value.operand.shape if value else None

    def has_proven_rank(self, name: str) -> bool:
        return name in self._values and not self._values[name].guarded_rank

    def elements_follow(self, name: str, size: Size) -> bool:
        """Whether a value may use this free size as a number."""
        value = self._values.get(name)
        return value is None or bool((value.sources or frozenset()) & self.sources(size))

    def assume_fixed_elements(self, name: str) -> bool:
        value = self._values.get(name)
        if value is None or value.sources is None:
            return False
        followed = not value.sources or value.operand.elements is not None
        return followed and self.assume_fixed(*(x for x in value.operand.sizes if x.symbols))

    def _walk(self, graph: Graph) -> None:
        for name, array in graph.constants.items():
            self._values[name] = _fixed(Tensor.constant(array))
        for node in graph.nodes if self._traces else ():
            inputs = [self._values.get(name) for name in node.inputs if name]
            given = [value for value in inputs if value]
            if len(given) < len(inputs):
                self._after_unsettled(node)
            elif not any(value.sources or self.sources(*value.operand.shape) for value in given):
                guarded = any(value.guarded_rank for value in given)
                for name in node.outputs:
                    if tensors := self._sampled(name):
                        self._values[name] = replace(_fixed(tensors[0]), guarded_rank=guarded)
            elif node.op == "if" and given[0].sources == frozenset():
                condition = self._traces[0][node.inputs[0]].value.item()
                self._enter(node, node.attributes["branches"][not condition])
            else:
                for output in range(len(node.outputs)):
                    self._follow(node, output)

    def _enter(self, node: Node, branch: Graph) -> None:
        outer, captured = self._traces, node.inputs[1:]
        self._traces = [trace(branch, [each[name] for name in captured]) for each in outer]
        self._values.update(zip(branch.inputs, [self._values[n] for n in captured], strict=True))
        self._walk(branch)
        self._traces = outer
        for name, inner in zip(node.outputs, branch.outputs, strict=True):
            if inner in self._values:
                self._values[name] = self._values[inner]

    def _after_unsettled(self, node: Node) -> None:
        """After a value whose rank varies, only a reshape settles one again."""
        target = self._values.get(node.inputs[1]) if node.op == "reshape" else None
        if target and target.operand.elements and (tensors := self._sampled(node.outputs[0])):
            every = frozenset().union(*(symbol.sources for symbol in self._symbols))
            shape = tuple(
                size
                if size.factor > 0 and self._is_size(size)
                else self._name((node, a), Symbol(tuple(x.shape[a] for x in tensors), every, None))
                for a, size in enumerate(target.operand.elements)
            )
            operand = Operand(tensors[0].dtype, shape, None)
            sources = every if tensors[0].known else None
            self._values[node.outputs[0]] = _Value(operand, sources, target.guarded_rank)

    def _follow(self, node: Node, output: int) -> None:
        if not (tensors := self._sampled(node.outputs[output])):
            return
        first = tensors[0]
        guarded = self._inherits_guarded_rank(node)
        if self._rank_may_vary(node):
            guarded = True
            if not self.assume_fixed(self._read(node, output, "rank", 0, self._all_sources(node))):
                return
        shape = tuple(
            self._settle(extent, node, output, axis)
            for axis, extent in enumerate(self._extents(node, output, first.rank))
        )
        elements, sources = None, None
        if all(x.known for x in tensors):
            sources = self._element_sources(node)
            if not self.sources(*shape) and _is_small(first):
                elements = self._elements(node, output, sources)
                sources = self.sources(*elements)
        operand = Operand(first.dtype, shape, elements)
        self._values[node.outputs[output]] = _Value(operand, sources, guarded)

    def _rank_may_vary(self, node: Node) -> bool:
        operands, deciding = self._operands(node), OPERATORS[node.op].values
        return (
            node.op == "if"
            or (node.op == "squeeze" and not any(operands[1:]))
            or any(x and self.sources(*x.shape) for at, x in enumerate(operands) if at in deciding)
        )

    def _inherits_guarded_rank(self, node: Node) -> bool:
        names = node.inputs[1:] if node.op == "reshape" else node.inputs
        return any(self._values[name].guarded_rank for name in names if name)

    def _extents(self, node: Node, output: int, rank: int) -> Extents:
        operands = self._operands(node)
        shapes = [x.shape if x else () for x in operands]
        given = [x.elements if x else () for x in operands]
        if node.op not in rules.RULES:
            return self._extents_by_mixing(node, output, rank)
        try:
            extents = rules.RULES[node.op](
                rules.Site(node, output, rank, shapes, given, self._is_size)
            )
        except rules.NoRuleError:
            extents = ()
        anything = function_of(*(Size(1, (each,)) for each in self._all_sources(node)))
        return extents if len(extents) == rank else [anything] * rank

    def _extents_by_mixing(self, node: Node, output: int, rank: int) -> Extents:
        """An axis that a node does not mix keeps its size. One that it mixes may decide any."""
        operator = OPERATORS[node.op]
        kept: set[Size] = set()
        deciding: set[Size] = set()
        for index, name in enumerate(node.inputs):
            if value := self._values.get(name):
                mixed = () if node.op in rules.SELECTING else self._mixed_axes(node, index)
                for axis, size in enumerate(value.operand.shape):
                    (deciding if axis in mixed else kept).add(size)
                if index in operator.values or operator.on_host or node.op == "if":
                    deciding.update(Size(1, (each,)) for each in value.sources or ())

        def extent(samples: tuple[int, ...]) -> Extent:
            equal = [size for size in kept if size.symbols and self.samples(size) == samples]
            changes = _changes(samples)
            rivals = [size for size in deciding if _changes(self.samples(size)) & changes]
            if changes and len(equal) == 1 and not rivals:
                return equal[0]
            alike = [size for size in kept if _changes(self.samples(size)) & changes]
            return function_of(*(equal or alike), *deciding)

        tensors = self._sampled(node.outputs[output])
        return [extent(tuple(x.shape[axis] for x in tensors)) for axis in range(rank)]

    def _settle(self, extent: Extent, node: Node, output: int, axis: int) -> Size:
        if isinstance(extent, Size):
            return extent
        if not isinstance(extent, rules.BroadcastOf):
            return self._read(node, output, "size", axis, self.sources(*extent.sizes))
        sizes = sorted({part for size in extent.sizes for part in self._broadcast_parts(size)})
        samples = tuple(x.shape[axis] for x in self._sampled(node.outputs[output]))
        definition = Broadcast(tuple(sizes))
        symbol = Symbol(samples, self.sources(*sizes), definition)
        return self._name(definition, symbol)

    def _element_sources(self, node: Node) -> Sources:
        if node.op in ("shape", "zero_like"):
            return self.sources(*self._values[node.inputs[0]].operand.shape * (node.op == "shape"))
        sources: set[int] = set()
        for index, name in enumerate(node.inputs):
            repeats = index == 1 and node.op in ("expand", "reshape", "tile")
            if name and not repeats:
                value = self._values[name]
                mixed = (value.operand.shape[axis] for axis in self._mixed_axes(node, index))
                sources |= (value.sources or frozenset()) | self.sources(*mixed)
        return frozenset(sources)

    def _elements(self, node: Node, output: int, sources: Sources) -> tuple[Size, ...]:
        """Of a small result that follows from constants and shapes."""
        result = self._traces[0][node.outputs[output]]
        operands = [x for x in self._operands(node) if x]
        if node.op == "shape":
            return operands[0].shape[node.attributes.get("start") : node.attributes.get("end")]
        arrays = [
            _numbered(x.elements, self._traces[0][name].shape)
            for name, x in zip(filter(None, node.inputs), operands, strict=True)
            if x.elements is not None
        ]
        exact: Sequence[Size | None] = [None] * result.size
        each_sources = [sources] * result.size
        if len(arrays) == len(operands) and node.op in ELEMENTWISE:
            spread = [np.broadcast_to(array, result.shape).ravel() for array in arrays]
            groups = [
                [(x.elements or ())[at] for x, at in zip(operands, places, strict=True)]
                for places in zip(*spread, strict=True)
            ]
            whole = result.dtype.name in ("int32", "int64", "bool")
            exact = [self._arithmetic(node, *group) if whole else None for group in groups]
            each_sources = [self.sources(*group) for group in groups]
        elif len(arrays) == len(operands) and (moved := self._moved(node, output)) is not None:
            return moved
        elif node.attributes.get("kind") == "prod" and result.size == 1 and operands[0].elements:
            exact = [product(operands[0].elements) if result.dtype == np.int64 else None]
        return tuple(
            size or self._read(node, output, "element", index, each)
            for index, (size, each) in enumerate(zip(exact, each_sources, strict=True))
        )

    def _arithmetic(self, node: Node, *given: Size) -> Size | None:
        """An element of whole numbers, where it is a product."""
        if node.op == "where":
            return None if given[0].symbols else given[1 if given[0].factor else 2]
        if not any(size.symbols for size in given):
            return None
        if node.op == "equal":
            never = any(map(self._is_size, given)) and any(
                not size.symbols and size.factor < 0 for size in given
            )
            return Size(False) if never else None
        if not all(map(self._is_size, given)):
            return None
        if node.op == "cast" and node.attributes["dtype"] != "bool":
            return given[0]
        if node.op == "add" and Size(0) in given:
            return given[given[0] == Size(0)]
        if node.op == "div":
            return exact_quotient(*given)
        return product(given) if node.op == "mul" else None

    def _moved(self, node: Node, output: int) -> tuple[Size, ...] | None:
        """The result of a node that moves elements in a fixed way, found by moving their places."""
        count = len(node.inputs) if node.op == "concat" else 1
        steering = [self._values[name].sources for name in node.inputs[count:] if name]
        if (node.op not in _MOVING and node.op != "concat") or any(steering):
            return None
        tensors = [self._traces[0].get(name) for name in node.inputs]
        elements: list[Size] = []
        for index, name in enumerate(node.inputs[:count]):
            own = self._values[name].operand.elements or ()
            numbers = _numbered(own, self._traces[0][name].shape) + len(elements)
            tensors[index] = Tensor.constant(np.asarray(numbers))
            elements += own
        return tuple(elements[at] for at in bind_alone(node, tensors)[output].value.flat)

    def _read(self, node: Node, output: int, part: str, index: int, sources: Sources) -> Size:
        """What the probes show, if it has no sources. Else a symbol, which like nodes share."""
        operands, operator = self._operands(node), OPERATORS[node.op]
        reading = Reading(node, operands, output, part, index)
        samples = tuple(map(reading.read, self._sampled(node.outputs[output])))
        if not sources:
            return Size(samples[0])
        needs_all = part == "element" or node.op == "if"
        computable = not operator.on_host and all(
            x is None or x.elements is not None or self._values[name].sources is None
            for at, (name, x) in enumerate(zip(node.inputs, operands, strict=True))
            if needs_all or at in operator.values
        )
        try:
            key = (node.op, frozenset(node.attributes.items()), operands) if computable else node
        except TypeError:
            key = node
        symbol = Symbol(samples, sources, reading if computable else None, part == "size")
        return self._name((key, output, part, index), symbol)

    def _operands(self, node: Node) -> tuple[Operand | None, ...]:
        return tuple(self._values[name].operand if name else None for name in node.inputs)

    def _all_sources(self, node: Node) -> Sources:
        values = [self._values[name] for name in node.inputs if name]
        return frozenset().union(
            *(self.sources(*x.operand.shape) | (x.sources or set()) for x in values)
        )

    def _mixed_axes(self, node: Node, index: int) -> Collection[int]:
        if index in OPERATORS[node.op].values:
            return range(len(self._values[node.inputs[index]].operand.shape))
        return set().union(*(each.mixed_axes(node, index) for each in self._traces))

    def _sampled(self, name: str) -> list[Tensor]:
        return sampled(self._traces, name)


def sampled(traces: Sequence[Trace], name: str) -> list[Tensor]:
    """A value in each probe, or nothing if one lacks it or they differ in its rank."""
    found = [tensor for each in traces if (tensor := each.get(name))]
    return found if len(found) == len(traces) and len({x.rank for x in found}) == 1 else []


def _fixed(x: Tensor) -> _Value:
    elements = tuple(map(Size, x.value.ravel().tolist())) if x.known and _is_small(x) else None
    operand = Operand(x.dtype, tuple(map(Size, x.shape)), elements)
    return _Value(operand, frozenset() if x.known else None)


def _is_small(x: Tensor) -> bool:
    return x.size <= _MOST_ELEMENTS and not x.dtype.hasobject


def _numbered(elements: Sequence[Size], shape: Sequence[int]) -> np.ndarray:
    return np.arange(len(elements)).reshape(shape)


def _changes(samples: Sequence[Any]) -> set[int]:
    """The probes in which a number is not what it is in the first."""
    return {at for at, sample in enumerate(samples) if sample != samples[0]}
