"""The long tail: a node that runs in onnx's reference evaluator."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from corert.runtime.binder import checked_shape
from corert.runtime.operator import all_axes, host_operator
from corert.runtime.program import Shape, compute_type

if TYPE_CHECKING:
    from corert.runtime.executor import Workspace

_MOST_SIZES = 64
"""An integer input that is longer than NumPy's largest rank does not state a shape."""

_Outline = tuple[str, np.dtype, Shape, bytes | None]
"""An input's name, type and shape, and its values if they may be sizes."""


def _mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Collection[int]:
    axes, apart = all_axes(index, arguments, attributes), attributes["apart"].get(index)
    return axes if apart is None else [axis for axis in axes if axis not in axes[apart]]


@host_operator("reference", _mixes, long_tail=True)
def reference(
    workspace: "Workspace", *arrays: np.ndarray | None, model: bytes, apart: dict[int, slice]
) -> list[np.ndarray]:
    """`model` holds the one node, with inputs named by their position.

    `apart` gives, for an input, the axes along which slices stay independent.
    """
    feeds = {str(index): array.copy() for index, array in enumerate(arrays) if array is not None}
    try:
        _check_sizes(model, tuple(_outline(name, array) for name, array in feeds.items()))
        with np.errstate(all="ignore"):
            results = _evaluator(model).run(None, feeds)
    except Exception as error:  # It reports bad input by exceptions of every kind.
        raise ValueError(str(error.__cause__ or error) or "its inputs do not fit") from error
    return [
        each.astype(object if each.dtype.kind == "U" else compute_type(each.dtype), copy=False)
        for each in map(np.asarray, results)
    ]


def _outline(name: str, array: np.ndarray) -> _Outline:
    sizes = array.dtype.kind == "i" and array.ndim <= 1 and array.size <= _MOST_SIZES
    return name, array.dtype, array.shape, array.tobytes() if sizes else None


@lru_cache(maxsize=256)
def _check_sizes(model: bytes, inputs: tuple[_Outline, ...]) -> None:
    """Refuse an output that no native step could hold, before the evaluator makes it."""
    import onnx
    from onnx import helper, numpy_helper

    proto = onnx.ModelProto.FromString(model)
    (node,) = proto.graph.node
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, dtype, shape, _ in inputs
    }
    sizes = {
        name: np.frombuffer(data, dtype).reshape(shape)
        for name, dtype, shape, data in inputs
        if data is not None
    }
    outputs = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, proto.opset_import[0].version),
        node,
        types,
        {name: numpy_helper.from_array(array) for name, array in sizes.items()},
    )
    for output in (each.tensor_type for each in outputs.values()):
        shape = [size.dim_value for size in output.shape.dim]
        if node.op_type == "MaxUnpool" and "2" in sizes:  # Inference does not read this shape.
            shape = sizes["2"].tolist()
        checked_shape(shape, helper.tensor_dtype_to_np_dtype(output.elem_type))


@lru_cache(maxsize=256)
def _evaluator(model: bytes) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)
