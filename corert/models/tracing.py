"""Follows an output back through an ONNX graph, to its activation or to its last layer."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import NodeProto, helper, numpy_helper

_SAME_VALUES = (
    *("Identity", "Cast", "CastLike", "Dropout", "ZipMap", "QuantizeLinear", "DequantizeLinear"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
)
_SOME_VALUES = (
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "ArrayFeatureExtractor"),
    *("Clip", "Min", "Max", "ReduceMax"),
)
_AVERAGES = ("ReduceMean", "GlobalAveragePool", "QLinearGlobalAveragePool", "AveragePool")
_ACTIVATIONS = {
    "Softmax": "softmax",
    "QLinearSoftmax": "softmax",
    "Sigmoid": "sigmoid",
    "QLinearSigmoid": "sigmoid",
    "HardSigmoid": "sigmoid",
    "LogSoftmax": "log_softmax",
}
_POST_TRANSFORMS = {b"SOFTMAX": "softmax", b"SOFTMAX_ZERO": "softmax", b"LOGISTIC": "sigmoid"}
_LAYERS = ("Gemm", "MatMul", "Conv", "FusedGemm", "FusedMatMul", "DynamicQuantizeMatMul")
_INTEGER_LAYERS = ("MatMulInteger", "ConvInteger", "MatMulIntegerToFloat")
_QUANTISED_LAYERS = ("QLinearMatMul", "QLinearConv", "QGemm")
_HEAD_DEPTH = 6
"""The most biases, scales and joins that may follow a last layer."""


class _Scores(NamedTuple):
    kind: str
    most: float = 1.0
    """What a probability of 1 has become."""


class Tracer:
    def __init__(self, path: Path) -> None:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self._makers: dict[str, NodeProto] = {}
        self._tensors: dict[str, onnx.TensorProto] = {}
        self._varying = {value.name for value in self.model.graph.input}
        self._index(self.model.graph)

    def _index(self, graph: onnx.GraphProto) -> None:
        self._tensors |= {tensor.name: tensor for tensor in graph.initializer}
        self._varying -= self._tensors.keys()
        for node in graph.node:
            self._makers |= dict.fromkeys(node.output, node)
            bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
            if bodies or (node.op_type != "Shape" and self._varying.intersection(node.input)):
                self._varying.update(filter(None, node.output))
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._tensors[node.output[0]] = node.attribute[0].t
            for body in bodies:
                self._index(body)

    def ending(self, name: str) -> str | None:
        """softmax or sigmoid for probabilities, and log_softmax or log_sigmoid for their logs.

        Probabilities that have been put on another scale are `scaled`. Logits give None.
        """
        try:
            scores = self._scores(name)
        except RecursionError:  # A long run of sums is a network's residual stream.
            return None
        if scores is None:
            return None
        return scores.kind if math.isclose(scores.most, 1, rel_tol=1e-2) else "scaled"

    def _scores(self, name: str) -> _Scores | None:
        node = self.maker(name, _SAME_VALUES + _SOME_VALUES + _AVERAGES)
        if node is None:
            return None
        op, inputs = node.op_type, list(node.input)
        attributes = {one.name: one for one in node.attribute}
        if op in _ACTIVATIONS:
            return _Scores(_ACTIVATIONS[op])
        if "post_transform" in attributes:
            kind = _POST_TRANSFORMS.get(attributes["post_transform"].s)
            return _Scores(kind) if kind else None
        if op == "If":
            place = list(node.output).index(self._source(name))
            return self._alike([one.g.output[place].name for one in node.attribute])
        if op in ("Concat", "QLinearConcat", "Mean"):
            pieces = inputs[2::3] if op == "QLinearConcat" else inputs
            scores = self._alike(pieces)
            both = op != "Mean" and len(pieces) == 2 and any(map(self._is_complement, pieces))
            return scores._replace(kind="softmax") if scores and both else scores
        if op in ("Log", "Exp") and (scores := self._scores(inputs[0])):
            is_log = scores.kind.startswith("log_")
            kind = scores.kind.removeprefix("log_") if is_log else f"log_{scores.kind}"
            return scores._replace(kind=kind) if is_log == (op == "Exp") else None
        if op in ("Div", "Reciprocal") and (kind := self._spelled_out(node)):
            return _Scores(kind)
        return self._arithmetic(op, inputs)

    def _arithmetic(self, op: str, inputs: list[str]) -> _Scores | None:
        """1 - p, and the sums and factors with which an ensemble averages its members."""
        if op not in ("Add", "Sum", "Sub", "Mul", "Div", "QLinearAdd", "QLinearMul"):
            return None
        if op.startswith("QLinear"):
            op, inputs = op.removeprefix("QLinear"), inputs[0:4:3]
        found = []
        for name in (name for name in inputs if name in self._varying):
            if (term := self._scores(name)) is None or term.kind.startswith("log_"):
                return None
            found.append(term)
        if not found:
            return None
        first, numbers = found[0], [self._number(name) for name in inputs]
        number = next((number for number in numbers if number is not None), math.nan)
        if op in ("Add", "Sum"):
            offset = number if len(found) < len(inputs) else 0
            return first._replace(most=sum(term.most for term in found) + offset)
        if op == "Sub":
            return first._replace(most=first.most if numbers[0] == 1 else math.nan)
        if len(found) == 2:
            return first._replace(most=first.most * found[1].most if op == "Mul" else math.nan)
        return first._replace(
            most=first.most * (number if op == "Mul" else 1 / (number or math.nan))
        )

    def _spelled_out(self, node: NodeProto) -> str | None:
        """x / sum(x), or a quotient by 1 + exp(x)."""
        divisor = self.maker(node.input[-1], (*_SAME_VALUES, "Expand"))
        if divisor is None:
            return None
        if divisor.op_type == "ReduceSum":
            same = self._source(divisor.input[0]) == self._source(node.input[0])
            return "softmax" if same else None
        terms = [self.maker(name) for name in divisor.input]
        has_exp = any(term and term.op_type == "Exp" for term in terms)
        has_one = 1 in map(self._number, divisor.input)
        return "sigmoid" if divisor.op_type == "Add" and has_exp and has_one else None

    def _alike(self, names: Sequence[str]) -> _Scores | None:
        first, *others = map(self._scores, names)
        return first if all(others) else None

    def _is_complement(self, name: str) -> bool:
        """Whether it is 1 - p, or the sigmoid of a negated logit."""
        node = self.maker(name)
        if node and _ACTIVATIONS.get(node.op_type) == "sigmoid":
            node = self.maker(node.input[0])
            return bool(node and node.op_type == "Neg")
        return bool(node and node.op_type == "Sub")

    def _source(self, name: str, through: Sequence[str] = _SAME_VALUES) -> str:
        while (node := self._makers.get(name)) and node.op_type in through:
            name = next((one for one in node.input if one in self._varying), node.input[0])
        return name

    def maker(self, name: str, through: Sequence[str] = _SAME_VALUES) -> NodeProto | None:
        return self._makers.get(self._source(name, through))

    def _number(self, name: str) -> float | None:
        """The value of a constant that is one number, quantised or not."""
        node = self._makers.get(name)
        if node and node.op_type == "DequantizeLinear" and name not in self._varying:
            level, scale, zero = (*map(self._number, node.input), 0.0)[:3]
            if level is None or scale is None or zero is None:
                return None
            return round((level - zero) * scale, 3)
        if node and node.op_type == "Constant" and node.attribute[0].name == "value_float":
            return node.attribute[0].f
        tensor = self._tensors.get(self._source(name))
        if tensor is None or math.prod(tensor.dims) != 1 or tensor.external_data:
            return None
        return float(np.ravel(numpy_helper.to_array(tensor))[0])

    def expose_features(self, output: str, name: str) -> bool:
        """Make the input of the last layer of `output` the model's one output, if there is one."""
        graph = self.model.graph
        if self.maker(output) is None:
            layer = helper.make_node("Identity", [output], [name])  # It has no layers to leave out.
        elif (last := self._last_layer(output, _HEAD_DEPTH)) is None:
            return False
        else:
            layer = last
        if layer.op_type in _QUANTISED_LAYERS:
            graph.node.append(helper.make_node("DequantizeLinear", layer.input[:3], [name]))
        else:
            source = layer.input[0]
            if layer.op_type in _INTEGER_LAYERS:
                quantiser = self.maker(source)
                if quantiser is None or quantiser.op_type != "DynamicQuantizeLinear":
                    return False
                source = quantiser.input[0]
            graph.node.append(helper.make_node("Cast", [source], [name], to=onnx.TensorProto.FLOAT))
        del graph.output[:]
        graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        return True

    def _last_layer(self, name: str, depth: int) -> NodeProto | None:
        node = self.maker(name, (*_SAME_VALUES, *_ACTIVATIONS, "Log", "Exp", "Neg", "Clip"))
        if node is None:
            return None
        varying = [one for one in node.input if one in self._varying]
        if node.op_type in (*_LAYERS, *_INTEGER_LAYERS, *_QUANTISED_LAYERS):
            return node if node.input[0] in varying and node.input[1] not in varying else None
        if not depth or node.op_type not in ("Add", "Sub", "Mul", "Div", "QLinearAdd", "Concat"):
            return None
        layers = [self._last_layer(one, depth - 1) for one in varying]
        # A dynamically quantised layer is multiplied by a scale that varies too.
        layers = [layer for layer in layers if layer or node.op_type != "Mul"]
        return layers[0] if layers and all(layer is layers[0] for layer in layers) else None
