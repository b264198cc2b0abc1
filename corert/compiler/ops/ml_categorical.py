"""Finds the features that a model's trees split by category, whose values must be codes."""

import math
from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper, numpy_helper

from corert.compiler.ops.ml_forest import EQ, MEMBER, NEQ

_BY_CATEGORY = (b"BRANCH_EQ", b"BRANCH_NEQ", EQ, NEQ, MEMBER)
_KEEP_COLUMNS = ("Identity", "Cast", "Imputer", "Flatten", "Reshape")
_MOST_COLUMNS = 1 << 14
"""Followed for an input of free width. A model that takes more has them in a vector."""

Column = tuple[str, int]
"""A model input, and a place in it."""


def categorical_features(
    graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]
) -> dict[str, list[int]]:
    """For each input of numbers, their places in it. `nodes` are in the order that they run in."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    columns: dict[str, list[Column]] = {}
    for value in graph.input:
        tensor = value.type.tensor_type
        if value.name not in constants and tensor.elem_type != TensorProto.STRING:
            sizes = [size.dim_value for size in tensor.shape.dim[1:]]
            width = math.prod(sizes) if tensor.HasField("shape") else 0
            width = width if 0 < width < _MOST_COLUMNS else _MOST_COLUMNS
            columns[value.name] = [(value.name, place) for place in range(width)]
    found: set[Column] = set()
    for node in nodes:
        parts = [columns.get(name) for name in node.input]
        if node.op_type.startswith("TreeEnsemble") and (known := parts[0]):
            found.update(known[at] for at in _split_by_category(node) if 0 <= at < len(known))
        elif node.op_type in _KEEP_COLUMNS and parts[0]:
            columns[node.output[0]] = parts[0]
        elif node.op_type == "Concat" and all(parts):
            columns[node.output[0]] = [column for part in parts for column in part or ()]
        elif node.op_type in ("Gather", "ArrayFeatureExtractor") and (known := parts[0]):
            chosen = constants.get(node.input[1])
            if chosen and (abs(places := numpy_helper.to_array(chosen)) < len(known)).all():
                columns[node.output[0]] = [known[place] for place in places.ravel()]
    by_input: dict[str, list[int]] = {}
    for name, place in sorted(found):
        by_input.setdefault(name, []).append(place)
    return by_input


def _split_by_category(node: onnx.NodeProto) -> set[int]:
    lists = {
        a.name: helper.get_attribute_value(a)
        for a in node.attribute
        if a.name in ("nodes_modes", "nodes_featureids")
    }
    modes = lists.get("nodes_modes", ())
    modes = numpy_helper.to_array(modes).tolist() if isinstance(modes, TensorProto) else modes
    splits = zip(lists.get("nodes_featureids", ()), modes, strict=False)
    return {place for place, mode in splits if mode in _BY_CATEGORY}
