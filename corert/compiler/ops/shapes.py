"""Constants, shapes, and ops that rearrange elements."""

from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.translator import Translator, UnsupportedError, onnx_op
from corert.runtime.program import Shape

_CONSTANT_TYPES = {"value": None, "float": np.float32, "int": np.int64, "string": object}
_WHOLE_AXIS_END = 2**31 - 1


@onnx_op("Constant")
def constant(t: Translator, **attributes: Any) -> Value:
    ((name, value),) = attributes.items()
    if name == "sparse_value":
        raise UnsupportedError("it is sparse")
    return t.constant(value, _CONSTANT_TYPES[name.removeprefix("value_").removesuffix("s")])


@onnx_op("ConstantOfShape")
def constant_of_shape(t: Translator, shape: Value, *, value: np.ndarray | None = None) -> Value:
    return t.add("expand", t.constant(np.float32(0) if value is None else value.reshape(())), shape)


@onnx_op("Shape")
def shape_of(t: Translator, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return t.add("shape", x, start=start, end=end)


@onnx_op("Size")
def size_of(t: Translator, x: Value) -> Value:
    return t.add("reduce", shape_of(t, x), None, kind="prod", keep=False, empty_is_none=False)


@onnx_op("Range")
def range_of(
    t: Translator, start: Value, limit: Value, delta: Value, *, stash_type: int = 1
) -> Value:
    return t.add("range", start, limit, delta)


@onnx_op("Reshape")
def reshape(t: Translator, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return t.add("reshape", x, shape, allow_zero=bool(allowzero))


@onnx_op("Flatten")
def flatten(t: Translator, x: Value, *, axis: int = 1) -> Value:
    return t.add("flatten", x, axis=axis)


@onnx_op("Squeeze", "Unsqueeze")
def squeeze(
    t: Translator, x: Value, given: Value | None = None, *, axes: Shape | None = None
) -> Value:
    return t.add(t.node.op_type.lower(), x, given or t.integers(axes))


@onnx_op("Transpose")
def transpose(t: Translator, x: Value, *, perm: Shape | None = None) -> Value:
    return t.add("transpose", x, axes=perm)


@onnx_op("Expand", "Tile")
def repeat(t: Translator, x: Value, sizes: Value) -> Value:
    return t.add(t.node.op_type.lower(), x, sizes)


@onnx_op("Concat")
def concat(t: Translator, *parts: Value, axis: int) -> Value:
    return parts[0] if len(parts) == 1 else t.add("concat", *parts, axis=axis)


@onnx_op("Split")
def split_up(
    t: Translator,
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    split: Shape | None = None,
    num_outputs: int = 0,
) -> tuple[Value, ...]:
    count = len(t.node.output)
    return t.add_many("split", count, x, sizes or t.integers(split), axis=axis, count=count)


@onnx_op("Slice")
def slice_of(
    t: Translator,
    x: Value,
    *given: Value | None,
    starts: Shape | None = None,
    ends: Shape | None = None,
    axes: Shape | None = None,
) -> Value:
    bounds = [*(given or map(t.integers, (starts, ends, axes))), None, None][:4]
    known = [
        t.value(name) if name else np.array([default])
        for name, default in zip(bounds, (0, 0, 0, 1), strict=True)
    ]
    if all(each is not None and each.size == 1 for each in known):
        start, end, _, step = (np.asarray(each).item() for each in known)
        if (start, step) == (0, 1) and end >= _WHOLE_AXIS_END:
            return x
    return t.add("slice", x, *bounds)


@onnx_op("Gather")
def gather(t: Translator, x: Value, indices: Value, *, axis: int = 0) -> Value:
    known = t.value(indices)
    if known is not None and known.shape in ((), (1,)) and known.dtype.kind == "i":
        return t.add("pick", x, axis=axis, index=known.item(), keep=known.ndim == 1)
    return t.add("gather", x, indices, axis=axis)


@onnx_op("GatherND")
def gather_nd(t: Translator, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return t.add("gather_nd", x, indices, batch_axes=batch_dims)
