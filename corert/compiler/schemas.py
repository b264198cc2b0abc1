"""Holds a node against the standard's schema for its op."""

from functools import lru_cache
from typing import Any

import onnx
from onnx.defs import OpSchema

OLDEST_OPSET = 7
_Option = OpSchema.FormalParameterOption


@lru_cache(maxsize=1024)
def find_schema(domain: str, op_type: str, opset: int) -> OpSchema | None:
    known = 0 < opset < 1 << 16 and isinstance(domain, str) and isinstance(op_type, str)
    return (
        onnx.defs.get_schema(op_type, opset, domain)
        if known and onnx.defs.has(op_type, opset, domain)
        else None
    )


def opset_fault(op_type: str, opset: int) -> str | None:
    """An older opset will do for an op that has not changed since."""
    newest, oldest = onnx.defs.onnx_opset_version(), find_schema("", op_type, OLDEST_OPSET)
    if (oldest.since_version if oldest else OLDEST_OPSET) <= opset <= newest:
        return None
    return f"The model uses opset {opset}. Export it with an opset from {OLDEST_OPSET} to {newest}."


def node_fault(node: onnx.NodeProto, schema: OpSchema) -> str | None:
    if len(node.input) > schema.max_input or not 0 < len(node.output) <= schema.max_output:
        return f"{node.op_type} cannot have {len(node.input)} inputs and {len(node.output)} outputs"
    for index, parameter in enumerate(schema.inputs):
        if parameter.option == _Option.Variadic:
            absent = len(node.input) < schema.min_input or not all(node.input[index:])
        else:
            absent = parameter.option == _Option.Single and not any(node.input[index : index + 1])
        # Exporters leave out what Resize does not use, also in the opset that asks for all of it.
        if absent and not (node.op_type == "Resize" and index):
            return f"it lacks its input {parameter.name}"
    declared, types = schema.attributes, {each.name: each.type for each in node.attribute}
    for name, kind in types.items():
        if name not in declared:
            return f"{node.op_type} has no attribute {name!r} in this opset"
        expected: Any = declared[name].type
        if kind != int(expected):
            return f"its attribute {name} is not of type {expected.name}"
    missing = [name for name, each in declared.items() if each.required and name not in types]
    return f"it lacks its attribute {missing[0]}" if missing else None
