"""Translates ONNX nodes into a Program's operators. `ops/` holds a function for each op type."""

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from corert.compiler.builder import Builder, Value
from corert.compiler.fallback import translate_otherwise
from corert.compiler.probe import Facts, batch_axes, find_facts
from corert.compiler.schemas import find_schema, node_fault, opset_fault
from corert.compiler.source import Source, element_type, tensor_spec
from corert.errors import ModelError
from corert.runtime.binder import NodeError
from corert.runtime.custom import CUSTOM_OPS
from corert.runtime.program import TensorSpec, compute_type

Function = TypeVar("Function", bound=Callable[..., Any])

HALF_TYPES: dict[int, str] = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}
DEEPEST_NESTING = 32
MOST_NODES = 250_000
"""With functions inlined. A few that call each other twice would otherwise never end."""
TRANSLATIONS: dict[tuple[str, str], Callable[..., Any]] = {}
UNOFFICIAL = "unofficial"
"""The domain for ops that ONNX Runtime writes into the standard's, in opsets that lack them."""


class UnsupportedError(Exception):
    """A translation does not cover this use of its op. The text says which use."""


def onnx_op(*op_types: str, domain: str = "") -> Callable[[Function], Function]:
    """Register `function(translator, *inputs, **attributes)`, whose signature is the op's schema.

    An absent input is None. It gives a value, or one for each output.
    """

    def register(function: Function) -> Function:
        TRANSLATIONS.update(dict.fromkeys(((domain, op_type) for op_type in op_types), function))
        return function

    return register


class Translator(Builder):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.opsets = _opsets(source.proto.opset_import)
        self.node = onnx.NodeProto()
        """The node being translated."""
        self.scope: MutableMapping[str, Value] = {}
        self._functions = {(f.domain, f.name, f.overload): f for f in source.proto.functions}
        self.halves: dict[Value, int] = {}
        """The ONNX type of each half-precision value. All are held as float32."""
        self._depth = 0
        self._translated = 0
        self._inputs: dict[Value, TensorSpec] = {}

    @property
    def opset(self) -> int:
        return self.opsets.get(_domain(self.node.domain), 1)

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        return find_schema(_domain(self.node.domain), self.node.op_type, self.opset)

    def malformed(self, fault: object) -> ModelError:
        return ModelError(f"The model's node {self.origins[0]} is malformed: {fault}.")

    def facts(self, values: Sequence[Value | None]) -> Facts:
        """What binding the graph so far shows about some values. It may show nothing."""
        graph = self.graph(list(self._inputs), [name for name in values if name])
        specs = list(self._inputs.values())
        try:
            return find_facts(graph, specs, batch_axes(specs))
        except NodeError:
            return Facts(graph, None)

    def dtype(self, code: int) -> np.dtype:
        """The type that values of an ONNX element type are computed in."""
        return compute_type(element_type(code, f"Node {self.origins[0]}"))

    def like(self, value: Any, other: Value) -> Value:
        """A number in the type of another value."""
        return self.cast_like(self.constant(value), other)

    def cast_like(self, x: Value, other: Value) -> Value:
        return self.add("cast_like", x, self.add("zero_like", other))

    def inline_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Value]) -> list[Value]:
        """Translate a graph's nodes here. They can see the values of the graphs around them."""
        if not self._depth:
            self._inputs = {
                inputs[each.name]: tensor_spec(each) for each in graph.input if each.name in inputs
            }
        if graph.sparse_initializer:
            raise ModelError("The model has sparse weights. Export it with dense ones.")
        constants = {
            tensor.name: self.constant(self.source.array(tensor)) for tensor in graph.initializer
        }
        scope = ChainMap(constants | dict(inputs), self.scope)
        types = {each.name: each.data_type for each in graph.initializer} | {
            each.name: each.type.tensor_type.elem_type
            for each in graph.input
            if each.name in inputs
        }
        self.halves |= {scope[name]: code for name, code in types.items() if code in HALF_TYPES}
        return self._inline(graph.node, scope, [value.name for value in graph.output], self.opsets)

    def inline_function(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Value | None],
        defaults: Iterable[AttributeProto] = (),
    ) -> list[Value]:
        """Translate the current node by the function that defines it."""
        given = {a.name: a for a in (*defaults, *function.attribute_proto, *self.node.attribute)}
        body = onnx.GraphProto(node=function.node)
        _substitute(body, given)
        scope = dict.fromkeys(function.input, "") | {
            name: value or "" for name, value in zip(function.input, inputs, strict=False)
        }
        outputs = [
            name if wanted else ""
            for name, wanted in zip(function.output, self.node.output, strict=False)
        ]
        return self._inline(body.node, scope, outputs, self.opsets | _opsets(function.opset_import))

    def _inline(
        self,
        nodes: Iterable[onnx.NodeProto],
        scope: MutableMapping[str, Value],
        outputs: Sequence[str],
        opsets: dict[str, int],
    ) -> list[Value]:
        if self._depth >= DEEPEST_NESTING:
            raise ModelError(
                f"The model nests graphs or functions more than {DEEPEST_NESTING} deep."
            )
        outer = self.node, self.scope, self.opsets, self.origins
        self.scope, self.opsets = scope, opsets
        self._depth += 1
        try:
            for node in in_order(list(nodes)):
                self.node = node
                self.origins = (
                    f"{node.op_type}:{node.name or ','.join(map(str, node.output))}",
                    *outer[3],
                )
                inputs = [self._find(name) for name in node.input]
                results = self._translate(node, inputs)
                scope.update(zip(node.output, results, strict=False))
                self._pass_on_halves(inputs, results)
            return [self._find(name) or "" for name in outputs]
        finally:
            self._depth -= 1
            self.node, self.scope, self.opsets, self.origins = outer

    def _find(self, name: str) -> Value | None:
        if name and name not in self.scope:
            raise ModelError(
                f"The model is malformed: nothing computes {name!r}, or it depends on itself."
            )
        return self.scope[name] or None if name else None

    def _pass_on_halves(self, inputs: Sequence[Value | None], results: Sequence[Value]) -> None:
        """An output is half-precision if its schema ties its type to inputs that are."""
        if not self.halves or not (schema := self.schema):
            return
        given = list(zip(schema.inputs, inputs, strict=False))
        for output, result in zip(schema.outputs, results, strict=False):
            tied = {
                self.halves.get(x) for each, x in given if x and each.type_str == output.type_str
            }
            if len(tied) == 1 and (code := tied.pop()):
                self.halves[result] = code

    def _translate(self, node: onnx.NodeProto, inputs: Sequence[Value | None]) -> Sequence[Value]:
        self._translated += 1
        if self._translated > MOST_NODES:
            raise ModelError(f"The model has more than {MOST_NODES:,} nodes.")
        key = _domain(node.domain), node.op_type
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self.inline_function(function, inputs)
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        if key in CUSTOM_OPS:
            rowwise = CUSTOM_OPS[key].rowwise
            return self.add_many(
                "custom", len(node.output), *inputs, key=key, rowwise=rowwise, attributes=attributes
            )
        if not key[0] and not self.schema and (UNOFFICIAL, node.op_type) in TRANSLATIONS:
            key = UNOFFICIAL, node.op_type
        if not key[0]:
            if fault := opset_fault(node.op_type, self.opset):
                raise ModelError(fault)
            if self.schema and (fault := node_fault(node, self.schema)):
                raise self.malformed(fault)
        if key not in TRANSLATIONS or not (key[0] or self.schema):
            return translate_otherwise(self, inputs, None)
        try:
            inspect.signature(TRANSLATIONS[key]).bind(self, *inputs, **attributes)
        except TypeError as error:
            return translate_otherwise(self, inputs, str(error))
        try:
            results = TRANSLATIONS[key](self, *inputs, **attributes)
        except UnsupportedError as error:
            return translate_otherwise(self, inputs, str(error))
        except KeyError as error:
            raise self.malformed(f"{error} is not among its choices") from error
        except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError) as error:
            raise self.malformed(error) from error
        results = [results] if isinstance(results, str) else results
        if any(node.output[len(results) :]):
            return translate_otherwise(self, inputs, "it has more outputs than corert computes")
        return results

    def _attribute(self, attribute: AttributeProto) -> Any:
        try:
            value = helper.get_attribute_value(attribute)
        except ValueError as error:
            raise self.malformed(f"its attribute {attribute.name!r} has no value") from error

        def plain(item: Any) -> Any:
            if isinstance(item, bytes):
                return item.decode(errors="replace")
            return self.source.array(item) if isinstance(item, onnx.TensorProto) else item

        return tuple(map(plain, value)) if isinstance(value, list) else plain(value)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and all that the graphs inside it mention."""
    inner = [a.g for a in node.attribute if a.type == AttributeProto.GRAPH]
    return [
        *node.input,
        *(name for graph in inner for each in graph.node for name in _names_read(each)),
        *(value.name for graph in inner for value in graph.output),
    ]


def in_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The file's order, but for nodes that it lists after their users. Some converters do that."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    ordered, seen = [], set()
    stack = [(index, False) for index in reversed(range(len(nodes)))]
    while stack:
        index, ready = stack.pop()
        if ready:
            ordered.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            stack.append((index, True))
            stack += [
                (producers[name], False) for name in _names_read(nodes[index]) if name in producers
            ]
    return ordered


def _substitute(graph: onnx.GraphProto, given: Mapping[str, AttributeProto]) -> None:
    """Replace a function body's references to its attributes by their values."""
    for node in graph.node:
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.type == AttributeProto.GRAPH:
                _substitute(attribute.g, given)
