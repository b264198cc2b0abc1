"""What becomes of a node that has no translation: its definition, the long tail, or a refusal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import onnx
from onnx import helper

from corert.compiler.builder import Value
from corert.errors import ModelError

if TYPE_CHECKING:
    from corert.compiler.translator import Translator

_EVERY, _BATCH = slice(None), slice(1)

LONG_TAIL: dict[str, dict[int, slice]] = {
    "BitCast": {0: _EVERY},
    "Col2Im": {0: _BATCH},
    "CumProd": {},
    "DFT": {},
    "DeformConv": {0: _BATCH, 2: _BATCH, 4: _BATCH},
    "Det": {0: slice(-2)},
    "GridSample": {0: _BATCH, 1: _BATCH},
    "MaxUnpool": {},
    "MelWeightMatrix": {},
    "STFT": {0: _BATCH},
    "StringConcat": {0: _EVERY, 1: _EVERY},
    "StringSplit": {},
    "TensorScatter": {},
    "TfIdfVectorizer": {0: slice(-1)},
    "Unique": {},
}
"""The ops on which onnx's reference evaluator is known to agree with ONNX Runtime.

Each has, for an input, the axes along which slices stay independent.
"""

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")


def translate_otherwise(
    t: "Translator", inputs: Sequence[Value | None], reason: str | None
) -> Sequence[Value]:
    """`reason` says why the op's own translation declined, if it has one."""
    node, schema = t.node, t.schema
    if schema and node.op_type.startswith(_RANDOM):
        reason = "its result is random, so that no row could be scored twice alike"
    elif node.domain.endswith(".training"):
        reason = "it is for training"
    elif schema and not reason:
        if node.op_type == "BitCast" and inputs[0] in t.halves:
            reason = "corert holds half-precision values as float32"
        elif not schema.domain and node.op_type in LONG_TAIL:
            return _long_tail(t, inputs)
        elif body := _definition(t, schema, inputs):
            defaults = (each.default_value for each in schema.attributes.values())
            return t.inline_function(body, inputs, [each for each in defaults if each.name])
        elif schema.has_context_dependent_function:  # type: ignore[attr-defined]
            reason = "the types of its inputs are not known before it runs"
    name = f"{node.domain}.{node.op_type}".lstrip(".")
    raise ModelError(
        f"corert cannot run the op {name} (node {t.origins[0]}){f': {reason}' if reason else ''}. "
        "Export the model without it, or supply it with corert.register_op."
    )


def _definition(
    t: "Translator", schema: onnx.defs.OpSchema, inputs: Sequence[Value | None]
) -> onnx.FunctionProto | None:
    """The function that the standard defines the op by. It may depend on the inputs' types."""
    plain = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = plain or schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not versions:
        return None
    version = max((each for each in versions if each <= t.opset), default=min(versions))
    if plain:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))  # type: ignore[attr-defined]
    facts, types = t.facts(inputs), []
    for name in inputs:
        if not name:
            types.append(onnx.TypeProto())
        elif (dtype := facts.dtype(name)) is not None:
            element = t.halves.get(name) or helper.np_dtype_to_tensor_dtype(dtype)
            types.append(helper.make_tensor_type_proto(element, facts.shape(name)))
        else:
            return None
    try:
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, t.node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    except (ValueError, RuntimeError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise t.malformed(error) from error
    if not body:
        raise t.malformed("its attributes do not fit its inputs")
    return onnx.FunctionProto.FromString(body)


def _long_tail(t: "Translator", inputs: Sequence[Value | None]) -> Sequence[Value]:
    names = [str(index) if name else "" for index, name in enumerate(inputs)]
    outputs = [f"output {index}" for index in range(len(t.node.output))]
    graph = helper.make_graph(
        [
            onnx.NodeProto(
                op_type=t.node.op_type, input=names, output=outputs, attribute=t.node.attribute
            )
        ],
        "long tail",
        [helper.make_empty_tensor_value_info(name) for name in names if name],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", t.opset)])
    apart = LONG_TAIL[t.node.op_type]
    return t.add_many(
        "reference", len(outputs), *inputs, model=model.SerializeToString(), apart=apart
    )
