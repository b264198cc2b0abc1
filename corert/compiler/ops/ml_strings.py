"""Replaces a tabular model's strings by int64 codes, which it may only move and compare."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import onnx
from onnx import TensorProto, helper, numpy_helper

from corert.errors import ModelError

_MOVERS = frozenset(
    {
        "ArrayFeatureExtractor",
        "Cast",
        "Concat",
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
        "Where",
    }
)
_READERS = frozenset({"Equal", "LabelEncoder", "OneHotEncoder", "Shape"})
_INTEGER_NAMES = {
    "cats_strings": "cats_int64s",
    "keys_strings": "keys_int64s",
    "values_strings": "values_int64s",
    "default_string": "default_int64",
    "classlabels_strings": "classlabels_int64s",
    "value_string": "value_int",
    "value_strings": "value_ints",
}
_CONSUMED = ("cats_", "keys_")


class Strings:
    """Give it every node, in order. Codes are shared by the whole graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.codes: dict[str, int] = {}
        self.origins: dict[str, frozenset[str]] = {}
        """For each tensor of strings, the model inputs that its values may come from."""
        self.known: dict[str, set[int]] = defaultdict(set)
        """For each input, the codes that its values are compared with."""
        self.imputed: dict[str, int] = {}
        """For each input, the code that an imputer takes for missing."""
        self._columns: dict[str, list[frozenset[str]]] = {}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for value in graph.input:
            tensor = value.type.tensor_type
            if tensor.elem_type == TensorProto.STRING and value.name not in self._constants:
                origin = self.origins[value.name] = frozenset([value.name])
                if len(tensor.shape.dim) == 2 and tensor.shape.dim[1].dim_value == 1:
                    self._columns[value.name] = [origin]
        for initializer in graph.initializer:
            if self._encode_tensor(initializer):
                self.origins[initializer.name] = frozenset()

    def encode(self, texts: Iterable[bytes]) -> list[int]:
        return [
            self.codes.setdefault(text.decode(errors="replace"), len(self.codes)) for text in texts
        ]

    def _encode_tensor(self, tensor: TensorProto) -> bool:
        if tensor.data_type != TensorProto.STRING:
            return False
        tensor.int64_data[:] = self.encode(tensor.string_data)
        tensor.data_type = TensorProto.INT64
        tensor.ClearField("string_data")
        return True

    def convert(self, node: onnx.NodeProto) -> None:
        given = [name for name in node.input if name in self.origins]
        _as_label_encoder(node, bool(given))
        to = (
            next((a for a in node.attribute if a.name == "to"), None)
            if node.op_type == "Cast"
            else None
        )
        if (given and node.op_type not in _MOVERS | _READERS) or (
            to and (to.i == TensorProto.STRING) != bool(given)
        ):
            raise _cannot(node)
        origin = frozenset(chain.from_iterable(self.origins[name] for name in given))
        if given and node.op_type in _MOVERS:
            self.origins.update(dict.fromkeys(node.output, origin))
            self._follow_columns(node)
            if to:
                to.i = TensorProto.INT64
        compared = self._encode_attributes(node)
        if given and node.op_type == "Equal":
            constants = [self._constants[name] for name in given if name in self._constants]
            if not constants:
                raise _cannot(node)
            compared = list(constants[0].int64_data)
        for name in origin:
            self.known[name].update(compared)
        # scikit-learn's imputer tests for its one marker in this way.
        values = [list(a.ints) for a in node.attribute if a.name == "values_int64s"]
        if len(compared) == 1 and values == [[1]]:
            self.imputed.update(dict.fromkeys(origin, compared[0]))
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            self._constants[node.output[0]] = node.attribute[0].t

    def _encode_attributes(self, node: onnx.NodeProto) -> list[int]:
        """Gives the codes that the node looks for."""
        compared: list[int] = []
        _settle_default(node)
        for attribute in list(node.attribute):
            name = attribute.name
            if name in _INTEGER_NAMES and not (attribute.strings or attribute.HasField("s")):
                node.attribute.remove(attribute)
                continue
            if self._encode_tensor(attribute.t):
                codes = list(attribute.t.int64_data)
            elif name in _INTEGER_NAMES:
                codes = self.encode(attribute.strings or [attribute.s])
                renamed = _INTEGER_NAMES[name]
                if name == "classlabels_strings" and node.op_type in (
                    "LinearClassifier",
                    "SVMClassifier",
                ):
                    renamed = "classlabels_ints"
                attribute.CopyFrom(
                    helper.make_attribute(renamed, codes if attribute.strings else codes[0])
                )
            else:
                continue
            if name.startswith(_CONSUMED):
                compared = codes
            else:
                self.origins[node.output[0]] = frozenset()
        return compared

    def _follow_columns(self, node: onnx.NodeProto) -> None:
        """Pipelines join columns and take them apart again. Each keeps its own categories."""
        axis = next(
            (a.i for a in node.attribute if a.name == "axis"), -1 if node.op_type != "Gather" else 0
        )
        parts = [self._columns.get(name) for name in node.input]
        output = node.output[0]
        if node.op_type == "Concat" and axis in (1, -1) and all(parts):
            self._columns[output] = [column for part in parts for column in part or ()]
        elif node.op_type == "Where" and parts[2] and not self.origins[node.input[1]]:
            self._columns[output] = parts[2]
        elif node.op_type in ("Gather", "ArrayFeatureExtractor") and axis in (1, -1):
            indices = self._constants.get(node.input[1])
            if indices and parts[0]:
                picked = [parts[0][index] for index in numpy_helper.to_array(indices).ravel()]
                self.origins[output] = frozenset(chain.from_iterable(picked))
                if len(indices.dims) == 1 or node.op_type != "Gather":
                    self._columns[output] = picked


def _settle_default(node: onnx.NodeProto) -> None:
    """A mapper may state defaults of several types. Leave only that of its values."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    gives_strings = "values_strings" in attributes or (
        "values_tensor" in attributes
        and attributes["values_tensor"].t.data_type == TensorProto.STRING
    )
    if unused := attributes.get("default_int64" if gives_strings else "default_string"):
        node.attribute.remove(unused)
    if gives_strings and not attributes.keys() & {"default_string", "default_tensor"}:
        node.attribute.append(helper.make_attribute("default_string", "_Unused"))


def _as_label_encoder(node: onnx.NodeProto, from_strings: bool) -> None:
    """Respell the two older mappers, whose direction is that of their input's type."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if "classes_strings" in attributes:
        count = len(attributes["classes_strings"].strings)
        node.attribute.append(helper.make_attribute("cats_int64s", range(count)))
    elif node.op_type != "CategoryMapper":
        return
    node.op_type = "LabelEncoder"
    for attribute in node.attribute:
        kind = attribute.name.rpartition("_")[2]
        if kind in ("strings", "int64s"):
            attribute.name = (
                f"keys_{kind}" if (kind == "strings") == from_strings else f"values_{kind}"
            )


def _cannot(node: onnx.NodeProto) -> ModelError:
    return ModelError(
        f"corert cannot run the op {node.op_type} (node {node.name or node.output[0]}) on strings: "
        "a tabular model may use them as categories and labels only. "
        "Export the model without that step."
    )
