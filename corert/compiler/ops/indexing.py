"""Ops that read, write or find single elements."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.translator import Translator, UnsupportedError, onnx_op


def _reduction(name: str) -> str:
    if name not in ("none", "add", "mul", "max", "min"):
        raise UnsupportedError(f"it reduces by {name!r}")
    return name


@onnx_op("GatherElements")
def gather_elements(t: Translator, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return t.add("gather_elements", x, indices, axis=axis)


@onnx_op("Scatter", "ScatterElements")
def scatter_elements(
    t: Translator, *inputs: Value, axis: int = 0, reduction: str = "none"
) -> Value:
    return t.add("scatter_elements", *inputs, axis=axis, reduction=_reduction(reduction))


@onnx_op("ScatterND")
def scatter_nd(t: Translator, *inputs: Value, reduction: str = "none") -> Value:
    return t.add("scatter_nd", *inputs, reduction=_reduction(reduction))


@onnx_op("NonZero")
def non_zero(t: Translator, x: Value) -> Value:
    flags = t.add("cast", x, dtype="bool")
    ones = t.add("cast", flags, dtype="int64")
    count = t.add("reduce", ones, None, kind="sum", keep=False, empty_is_none=False)
    return t.add("non_zero", flags, count)


@onnx_op("Compress")
def compress(t: Translator, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = t.add("reshape", x, t.integers([-1])) if axis is None else x
    places = t.add("pick", non_zero(t, condition), axis=0, index=0, keep=False)
    return t.add("gather", x, places, axis=axis or 0)


@onnx_op("TopK")
def top_k(
    t: Translator,
    x: Value,
    count: Value | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> list[Value]:
    indices = t.add("top_k", x, count or t.constant(k), axis=axis, largest=bool(largest))
    return [gather_elements(t, x, indices, axis=axis), indices]


@onnx_op("Hardmax")
def hardmax(t: Translator, x: Value, *, axis: int | None = None) -> Value:
    if t.opset >= 13 or axis == -1:
        return t.add("hardmax", x, axis=-1 if axis is None else axis)
    rows = t.add("flatten", x, axis=1 if axis is None else axis)
    return t.add("reshape", t.add("hardmax", rows, axis=1), t.add("shape", x), allow_zero=True)


@onnx_op("OneHot")
def one_hot(t: Translator, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    return t.add("one_hot", indices, depth, values, axis=axis)


@onnx_op("Trilu")
def triangle(t: Translator, x: Value, diagonal: Value | None = None, *, upper: int = 1) -> Value:
    return t.add("triangle", x, diagonal, upper=bool(upper))


@onnx_op("EyeLike")
def eye_like(t: Translator, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    one = t.like(1, x) if dtype is None else t.constant(np.ones((), t.dtype(dtype)))
    ones = t.add("expand", one, t.add("shape", x))
    return triangle(t, triangle(t, ones, t.constant(k)), t.constant(k), upper=0)


@onnx_op("ReverseSequence")
def reverse_sequence(
    t: Translator, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("its two axes must be 0 and 1")
    return t.add("reverse_sequence", x, lengths, time_axis=time_axis)
