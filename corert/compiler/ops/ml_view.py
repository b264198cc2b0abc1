"""A tabular model as corert runs it: numbers in and out, and metadata that explains them.

corert.categories       {input: [strings]}. The input is an index into its list, or -1.
corert.categorical      {input: [places]}. Numbers that trees split by category, and so are codes.
corert.labels           The class labels.
corert.label            The output that is an index into them, or has one for each target.
corert.probabilities    The output with a probability for each, which ZipMap would have made a map.
corert.accepts_missing  {input: code} for those that handle missing values; null stands for NaN.

An output that is a sequence, with a tensor for each target, becomes NAME_0, NAME_1 and so on.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from corert.compiler.ops.ml import DOMAIN
from corert.compiler.ops.ml_categorical import categorical_features
from corert.compiler.ops.ml_strings import Strings
from corert.compiler.source import Source
from corert.compiler.translator import in_order
from corert.errors import ModelError

_KEEP_LABELS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze")
_END_MARGINS = ("ArgMax", "ArgMin", "Clip", "Exp", "Normalizer", "Sigmoid", "Softmax")
_MISSING_CATEGORIES = ("nan", "None", "")


def tabular_view(source: Source) -> Source:
    """Any other model comes back as it is."""
    if not any(node.domain == DOMAIN for node in source.proto.graph.node):
        return source
    model = onnx.ModelProto()
    model.CopyFrom(source.proto)
    try:
        metadata = _View(model.graph).rewrite()
    except (ValueError, IndexError, KeyError, TypeError) as error:
        raise ModelError(f"The model is malformed: {error!r}. Export it again.") from error
    for key, value in metadata.items():
        text = value if isinstance(value, str) else json.dumps(value)
        model.metadata_props.add(key=f"corert.{key}", value=text)
    return Source(model, source.path)


class _View:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        _drop_class_lists(graph)
        _split_sequences(graph)
        self.nodes = in_order(list(graph.node))
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.strings = Strings(graph)

    def rewrite(self) -> dict[str, Any]:
        categorical = categorical_features(self.graph, self.nodes)
        for node in self.nodes:
            self.strings.convert(node)
        missing = self._numbers_that_may_be_missing()
        metadata = self._outputs()
        texts = list(self.strings.codes)
        categories = {}
        for value in self.graph.input:
            if self.strings.origins.get(value.name):
                codes = sorted(self.strings.known[value.name])
                known = categories[value.name] = [texts[code] for code in codes]
                imputed = [
                    texts[code] for name, code in self.strings.imputed.items() if name == value.name
                ]
                if markers := [text for text in (*imputed, *_MISSING_CATEGORIES) if text in known]:
                    missing[value.name] = known.index(markers[0])
                self._encode_input(value, codes)
        found = {"categories": categories, "categorical": categorical, "accepts_missing": missing}
        return metadata | {key: value for key, value in found.items() if value}

    def _numbers_that_may_be_missing(self) -> dict[str, int | None]:
        handled: set[str] = set()
        for node in reversed(self.nodes):
            marks = [
                value
                for a in node.attribute
                if a.name in ("replaced_value_float", "keys_floats")
                for value in (a.f, *a.floats)
            ]
            handles = (
                node.op_type.startswith("TreeEnsemble")
                or node.op_type == "IsNaN"
                or np.isnan(marks).any()
            )
            # These would turn NaN into an ordinary value.
            hides = node.op_type in ("OneHotEncoder", "LabelEncoder", "Binarizer")
            if handles or (not hides and handled.intersection(node.output)):
                handled.update(node.input)
        floats = TensorProto.FLOAT, TensorProto.DOUBLE
        return {
            v.name: None
            for v in self.graph.input
            if v.name in handled and v.type.tensor_type.elem_type in floats
        }

    def _outputs(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        for node in self.nodes:
            if node.op_type == "ZipMap":
                node.op_type, node.domain = "Identity", ""
                node.ClearField("attribute")
                self.strings.origins.pop(node.output[0], None)
        for value in self.graph.output:
            if value.type.sequence_type.elem_type.HasField("map_type"):
                value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
        named = [value for value in self.graph.output if value.name in self.strings.origins]
        labels = [value for value in self.graph.output if self._classes(value.name)]
        if len(named) > 1 or any(self.strings.origins[value.name] for value in named):
            raise ModelError(
                f"The model's output {named[-1].name!r} is text, and corert gives text for only "
                "one output of class labels. Export the model without it."
            )
        if len(named or labels) == 1:
            (label,) = named or labels
            texts = list(self.strings.codes)
            classes = self._classes(label.name) or list(range(len(texts)))
            metadata |= {
                "label": label.name,
                "labels": [texts[c] for c in classes] if named else classes,
            }
            self._index_output(label, classes)
            scores = [value.name for value in self.graph.output if value.name != label.name]
            targets = [size.dim_value for size in label.type.tensor_type.shape.dim[1:]]
            if (
                len(scores) == 1
                and max(targets, default=1) <= 1
                and scores[0] not in _margins(self.nodes)
            ):
                metadata["probabilities"] = scores[0]
        return metadata

    def _classes(self, name: str) -> list[int]:
        """The labels that this value chooses among, if it is a classifier's verdict."""
        for node in reversed(self.nodes):
            if node.output[0] != name:
                continue
            if node.op_type.endswith("Classifier"):
                return [
                    label
                    for a in node.attribute
                    if a.name.startswith("classlabels_")
                    for label in a.ints
                ]
            if node.op_type == "ArrayFeatureExtractor":
                chooser = self.producers.get(node.input[1])
                tables = [
                    t
                    for t in self.graph.initializer
                    if t.name == node.input[0] and len(t.dims) == 1
                ]
                if tables and chooser and chooser.op_type == "ArgMax":
                    classes = numpy_helper.to_array(tables[0])
                    return classes.tolist() if classes.dtype.kind == "i" else []
            if node.op_type not in _KEEP_LABELS:
                break
            name = node.input[0]
        return []

    def _rename(self, name: str, fields: Sequence[str]) -> str:
        inner = f"{name} (as the model has it)"
        for node in self.graph.node:
            for names in (getattr(node, field) for field in fields):
                names[:] = [inner if each == name else each for each in names]
        return inner

    def _encode_input(self, value: onnx.ValueInfoProto, codes: list[int]) -> None:
        inner = self._rename(value.name, ["input"])
        table = numpy_helper.from_array(np.array([*codes, -1], np.int64), f"{value.name} (codes)")
        self.graph.initializer.append(table)
        self.graph.node.append(
            helper.make_node("Gather", [table.name, value.name], [inner], table.name)
        )
        value.type.tensor_type.elem_type = TensorProto.INT64

    def _index_output(self, value: onnx.ValueInfoProto, classes: list[int]) -> None:
        inner = self._rename(value.name, ["input", "output"])
        places: dict[str, Any] = {"keys_int64s": classes, "values_int64s": range(len(classes))}
        self.graph.node.append(
            helper.make_node("LabelEncoder", [inner], [value.name], domain=DOMAIN, **places)
        )
        value.type.tensor_type.elem_type = TensorProto.INT64


def _drop_class_lists(graph: onnx.GraphProto) -> None:
    """skl2onnx can add the classes as an output of text or a sequence. It is no row's result."""
    nodes = in_order(list(graph.node))
    varying = {value.name for value in graph.input} - {each.name for each in graph.initializer}
    for node in nodes:
        if varying.intersection(node.input) or any(a.HasField("g") for a in node.attribute):
            varying.update(node.output)
    for value in list(graph.output):
        text = value.type.tensor_type.elem_type == TensorProto.STRING
        if value.name not in varying and (text or value.type.HasField("sequence_type")):
            graph.output.remove(value)
            _drop_makers(graph, value.name)


def _drop_makers(graph: onnx.GraphProto, name: str) -> None:
    """Remove the nodes that serve only to make this value."""
    used = any(name in node.input for node in graph.node)
    if not used and name not in (value.name for value in graph.output):
        for node in [node for node in graph.node if list(node.output) == [name]]:
            inputs = list(node.input)
            graph.node.remove(node)
            for each in inputs:
                _drop_makers(graph, each)


def _split_sequences(graph: onnx.GraphProto) -> None:
    items = {}
    for node in in_order(list(graph.node)):
        if node.op_type == "SequenceConstruct":
            items[node.output[0]] = list(node.input)
        elif node.op_type == "Identity" and node.input[0] in items:
            items[node.output[0]] = items[node.input[0]]
    for value in list(graph.output):
        if value.name in items:
            name, element = value.name, value.type.sequence_type.elem_type.tensor_type.elem_type
            for target, item in enumerate(items[name]):
                graph.node.append(helper.make_node("Identity", [item], [f"{name}_{target}"]))
                graph.output.append(
                    helper.make_tensor_value_info(
                        f"{name}_{target}", element or TensorProto.FLOAT, None
                    )
                )
            graph.output.remove(value)
            _drop_makers(graph, name)


def _margins(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The values that come from raw scores and that nothing has made probabilities of."""
    margins: set[str] = set()
    for node in nodes:
        if node.op_type.endswith("Classifier"):
            margins.update(node.output[1:] if _gives_margins(node) else ())
        elif node.op_type in ("MatMul", "Gemm") or (
            node.op_type not in _END_MARGINS and margins.intersection(node.input)
        ):
            margins.update(node.output)
    return margins


def _gives_margins(node: onnx.NodeProto) -> bool:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "SVMClassifier":
        return "prob_a" not in attributes
    plain = "post_transform" not in attributes or attributes["post_transform"].s == b"NONE"
    if node.op_type == "TreeEnsembleClassifier" and "class_weights" in attributes:
        return plain and min(attributes["class_weights"].floats, default=0) < 0
    return plain and node.op_type == "LinearClassifier"
