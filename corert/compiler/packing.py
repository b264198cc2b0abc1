"""Cuts a text model's graph so that the tokens of many rows can run together with no padding.

A row's result is defined by the graph on that row alone. So masks need no understanding: whatever
is not token by token, attention or pooling simply runs on each row alone, before the costly part.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from corert.compiler.batching import free_the_batch, row_graph
from corert.compiler.builder import Value, subgraph
from corert.compiler.independence import MixedError, Place, Slicing
from corert.compiler.probe import LENGTH, ROWS, Facts, find_facts
from corert.compiler.rewriter import Rewriter
from corert.runtime.operator import OPERATORS
from corert.runtime.ops.integer_levels import DYNAMIC
from corert.runtime.ops.views import RESHAPES
from corert.runtime.program import Graph, Node, PackedGraph, Pooling, RowGraph, TensorSpec

_POOLED_REDUCTIONS = ("sum", "mean", "max", "min")


def takes_tokens(specs: Sequence[TensorSpec]) -> bool:
    return bool(specs) and all(
        spec.dtype.kind in "biu"
        and spec.shape
        and len(spec.shape) == 2
        and isinstance(spec.shape[1], str)
        for spec in specs
    )


def pack_tokens(facts: Facts) -> PackedGraph:
    """Raises MixedError unless the graph shows packing to be valid."""
    return _Cutter(facts).cut()


class _Cutter:
    def __init__(self, facts: Facts) -> None:
        if (
            not (facts.one and facts.longer and facts.probes and facts.probes.longer)
            or facts.probes.one[0][0] != 1
        ):
            raise MixedError("the graph does not take one short sequence")
        self.facts, self.short, self.long = facts, facts.one, facts.longer
        self.sizes = facts.sizes_sharing([self.short, self.long], LENGTH, fixed=ROWS)
        if (length := self.sizes.labelled(LENGTH)) is None:
            raise MixedError("the graph does not take one short sequence")
        self.tokens = Slicing(self.short, self.long, self.sizes, length)
        self.r = Rewriter(facts.graph, facts)
        self.producers = {name: node for node in facts.graph.nodes for name in node.outputs}
        self.offsets = self.r.fresh()
        self.body: dict[Value, int] = {}
        """The token axis of each value that the body computes."""
        self.body_inputs: dict[Value, int] = {}
        self.bias_heads: dict[Value, int] = {}
        self.poolings: dict[Value, Pooling] = {}
        self.epilogue: set[Value] = set()
        self.row_inputs: list[Value] = []

    def cut(self) -> PackedGraph:
        graph, r = self.facts.graph, self.r
        r.apply(lambda r, node: self._place(node, self.producers[node.outputs[0]]))
        per_token = [name for name in graph.outputs if name not in self.epilogue]
        if not self.body or any(self.body.get(name) != 1 for name in per_token):
            raise MixedError("an output is neither pooled nor one value for each token")

        # The three graphs name their inputs and outputs as the original does.
        def part(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
            whole = r.graph([*map(r.current, inputs)], [*map(r.current, outputs)])
            return _renamed(whole, inputs, outputs)

        computed = list(
            dict.fromkeys([*per_token, *(each.source for each in self.poolings.values())])
        )
        given = [*self.body_inputs, *self.bias_heads]
        derived = [
            name for name in dict.fromkeys([*given, *self.row_inputs]) if name not in graph.inputs
        ]
        prologue = part(graph.inputs, derived)
        read = {name for node in prologue.nodes if node.op != "shape" for name in node.inputs}
        pooled = [name for name in graph.outputs if name in self.epilogue]
        return PackedGraph(
            prologue=prologue,
            prologue_reads=frozenset(read.intersection(graph.inputs)),
            body=part([*given, self.offsets], computed),
            offsets=self.offsets,
            token_axes=self.body_inputs | {name: self.body[name] for name in computed},
            bias_heads=self.bias_heads,
            poolings=self.poolings,
            epilogue=self._batched(part([*self.poolings, *dict.fromkeys(self.row_inputs)], pooled)),
            guards=self.sizes.guards(),
        )

    def _place(self, node: Node, original: Node) -> Value | Sequence[Value] | None:
        """`original` has the names that the traces know, and `node` those of the new graph."""
        from_body = any(name in self.body for name in original.inputs)
        if node.op == "shape" and (from_body or original.inputs[0] in self.epilogue):
            return self._shape(original)
        if any(name in self.epilogue for name in original.inputs):
            return self._after_pooling(node, original)
        if from_body and (kind := self._pooling_kind(original)):
            self.poolings[node.outputs[0]] = Pooling(
                original.inputs[0], kind, self._row_shape(original, node.outputs[0])
            )
            self.epilogue.add(node.outputs[0])
            return node.outputs
        if from_body and node.op == "attention":
            return self._attention(node, original)
        if from_body and node.op in DYNAMIC:
            return self._each_sequence(node, original)
        if from_body or self._is_embedding(original):
            return self._token_by_token(node, original)
        return None

    def _token_axis(self, name: Value) -> int | None:
        axis = self.tokens.scaling_axis(name)
        return axis if axis is not None and self.tokens.is_one_for_each(name, axis) else None

    def _fixed_value(self, name: Value) -> np.ndarray | None:
        """The value, if it is the same for every length."""
        return self.short[name].value if self.sizes.assume_fixed_elements(name) else None

    def _fixed_shape(self, node: Node, name: Value) -> tuple[int, ...]:
        shape = self.sizes.shape(name)
        if shape is None or not self.sizes.assume_fixed(*shape):
            raise MixedError(f"{node} uses single tokens after pooling them")
        return self.short[name].shape

    def _is_embedding(self, node: Node) -> bool:
        table = self.facts.graph.constants.get(node.inputs[0]) if node.op == "gather" else None
        return (
            table is not None
            and (table.dtype.kind == "f" or (table.dtype.name.endswith("int8") and table.ndim == 2))
            and self._token_axis(node.inputs[1]) is not None
        )

    def _token_inputs(self, node: Node, names: Sequence[Value]) -> dict[Value, Place]:
        places = {}
        for name in names:
            if name and name not in self.facts.graph.constants:
                axis = self._token_axis(name)
                if axis is None:
                    raise MixedError(f"{node} takes a value that depends on the whole sequence")
                if name not in self.body:
                    self.body_inputs[name] = axis
                places[name] = Place(axis)
        return places

    def _token_by_token(self, node: Node, original: Node) -> Value | Sequence[Value]:
        resized = node.op in RESHAPES or node.op == "expand"
        operands = original.inputs[:1] if resized else original.inputs
        fixed = {
            name: value
            for name in operands
            if name in self.producers and (value := self._fixed_value(name)) is not None
        }
        places = self._token_inputs(original, [name for name in operands if name not in fixed])
        for name, place in self.tokens.carry(original, places).items():
            if self._token_axis(name) is None:
                raise MixedError(f"{node} merges the tokens with another axis")
            self.body[name] = place.axis
        if not resized:
            pairs = zip(original.inputs, node.inputs, strict=True)
            inputs = (self.r.constant(fixed[old]) if old in fixed else new for old, new in pairs)
            return self.r.append(replace(node, inputs=tuple(inputs)))
        axis, shape = self.body[node.outputs[0]], list(self.short.tensors[node.outputs[0]].shape)
        shape[axis] = 1 if node.op == "expand" else -1
        return self.r.add(
            "expand" if node.op == "expand" else "reshape", node.inputs[0], self.r.integers(shape)
        )

    def _each_sequence(self, node: Node, original: Node) -> Sequence[Value]:
        """Dynamic quantisation measures its scale over one sequence's tokens."""
        axis = self.body[original.inputs[0]]
        self.body.update(dict.fromkeys(node.outputs, axis))
        return self.r.add_many(node.op, len(node.outputs), node.inputs[0], self.offsets, axis=axis)

    def _attention(self, node: Node, original: Node) -> Value:
        rank = self.short.tensors[node.outputs[0]].rank
        places = self._token_inputs(original, original.inputs[:3])
        leading = {self.short.tensors[name].shape[:-2] for name in original.inputs[:3]}
        axes = [place.axis - rank for place in map(places.get, original.inputs[:3]) if place]
        if axes != [-2, -1, -2] or len(leading) > 1 or (rank == 4 and leading.pop()[0] != 1):
            raise MixedError(f"{node} is not attention within the sequence")
        heads = 1
        if bias := original.inputs[3]:
            if bias in self.body or not (tensor := self.short.get(bias)):
                raise MixedError(f"{node} has a mask that depends on earlier layers")
            if not self.sizes.assume_fixed(*self.tokens.shape(bias)[:-2]):
                raise MixedError(f"{node} has a mask whose heads depend on the length")
            heads = self.bias_heads[bias] = tensor.shape[-3] if tensor.rank > 2 else 1
        self.body[node.outputs[0]] = rank - 2
        return self.r.add(
            "attention", *node.inputs, self.offsets, **node.attributes, bias_heads=heads
        )

    def _shape(self, node: Node) -> Value:
        """The shape of a packed or pooled tensor as one row has it, from that row's length."""
        r, source = self.r, node.inputs[0]
        length = r.add("shape", self.facts.graph.inputs[0], start=1)
        if not self.short.get(source):
            raise MixedError(f"{node} takes a shape that depends on the data")
        shape = self.short[source].shape if source in self.body else self._fixed_shape(node, source)
        sizes = [
            length if axis == self.body.get(source) else r.constant([size])
            for axis, size in enumerate(shape)
        ][node.attributes.get("start") : node.attributes.get("end")]
        return r.add("concat", *sizes, axis=0) if sizes else r.constant([], "int64")

    def _pooling_kind(self, node: Node) -> str | None:
        axis = self.body.get(node.inputs[0])
        if (
            node.op not in ("pick", "reduce", "slice")
            or not self.short.get(node.outputs[0])
            or self.long.mixed_axes(node, 0) != {axis}
            or any(self._fixed_value(name) is None for name in node.inputs[1:] if name)
        ):
            return None
        if node.op == "pick":
            return {0: "first", -1: "last"}.get(node.attributes["index"])
        if node.op == "slice":
            bounds = [
                self.r.value(self.r.current(name))
                for name in (*node.inputs[1:3], *filter(None, node.inputs[4:]))
            ]
            return (
                "first"
                if [None if b is None else b.tolist() for b in bounds]
                in ([[0], [1]], [[0], [1], [1]])
                else None
            )
        pooled = node.attributes["kind"] in _POOLED_REDUCTIONS and self.facts.is_float32(
            node.inputs[0]
        )
        return node.attributes["kind"] if pooled else None

    def _row_shape(self, node: Node, name: Value) -> tuple[int, ...]:
        if (shape := self._fixed_shape(node, name))[:1] != (1,):
            raise MixedError(f"{node} uses single tokens after pooling them")
        return shape[1:]

    def _after_pooling(self, node: Node, original: Node) -> Sequence[Value]:
        inputs = list(node.inputs)
        for index, name in enumerate(original.inputs):
            if not name or name in self.epilogue or inputs[index] in self.r.constants:
                continue
            if index in OPERATORS[node.op].sizes and (value := self._fixed_value(name)) is not None:
                inputs[index] = self.r.constant(value)
            else:
                self._row_shape(original, name)
                self.row_inputs.append(name)
        self.epilogue.update(node.outputs)
        return self.r.append(replace(node, inputs=tuple(inputs)))

    def _batched(self, graph: Graph) -> RowGraph:
        tensors = [self.short.tensors[name] for name in graph.inputs]
        specs: Sequence[TensorSpec] = [
            TensorSpec(n, x.dtype, x.shape) for n, x in zip(graph.inputs, tensors, strict=True)
        ]
        axes = dict.fromkeys(graph.inputs, 0)
        facts = find_facts(graph, specs, axes)
        facts, specs = free_the_batch(facts, specs) or (facts, specs)
        rows = row_graph(facts, specs, axes)
        return replace(rows, graph=_renamed(rows.graph, graph.inputs, graph.outputs))


def _renamed(graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """The same graph with other names for its inputs and outputs."""

    def copies(sources: Sequence[Value], targets: Sequence[Value]) -> list[Node]:
        pairs = dict(zip(targets, sources, strict=True))
        return [Node("identity", (old,), (new,), {}) for new, old in pairs.items() if old != new]

    nodes = (*copies(inputs, graph.inputs), *graph.nodes, *copies(graph.outputs, outputs))
    return subgraph(replace(graph, nodes=nodes), inputs, outputs)
