"""ONNX's quantised ops.

Each QLinear op is its float op between a dequantize and a quantize, as the standard defines it. So
all ways of writing a quantised model look alike to the passes that turn them into integer layers.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from corert.compiler.builder import Value
from corert.compiler.ops import layers
from corert.compiler.translator import Translator, UnsupportedError, onnx_op
from corert.runtime.ops.window import Window
from corert.runtime.program import Shape


@onnx_op("QuantizeLinear")
@onnx_op("QuantizeLinear", domain="com.microsoft")
def quantize(
    t: Translator,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    if precision not in (0, TensorProto.FLOAT):
        raise UnsupportedError("it divides in another type than float32")
    zero = zero or t.constant(0, t.dtype(output_dtype or TensorProto.UINT8))
    return t.add("quantize", x, scale, zero, axis=axis, block=block_size)


@onnx_op("DequantizeLinear")
@onnx_op("DequantizeLinear", domain="com.microsoft")
def dequantize(
    t: Translator,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    return t.add("dequantize", x, scale, zero or t.add("zero_like", x), axis=axis, block=block_size)


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize(t: Translator, x: Value) -> tuple[Value, ...]:
    return t.add_many("dynamic_quantize", 3, x)


@onnx_op("MatMulInteger")
def integer_matmul(
    t: Translator, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return t.add("integer_matmul", a, b, a_zero, b_zero)


@onnx_op("ConvInteger")
def integer_conv(
    t: Translator,
    x: Value,
    weights: Value,
    zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Shape = (),
    **window: Any,
) -> Value:
    return t.add(
        "integer_conv", x, weights, zero, weights_zero, window=Window(**window), groups=group
    )


@onnx_op("QLinearMatMul")
def qlinear_matmul(t: Translator, *inputs: Value) -> Value:
    product = layers.matmul(
        t, dequantize(t, *inputs[:3], axis=-2), dequantize(t, *inputs[3:6], axis=-1)
    )
    return quantize(t, product, *inputs[6:], axis=-2)


@onnx_op("QLinearConv")
def qlinear_conv(t: Translator, *inputs: Value, **attributes: Any) -> Value:
    x, weights = dequantize(t, *inputs[:3]), dequantize(t, *inputs[3:6], axis=0)
    bias = real_bias(t, inputs[8], inputs[1], inputs[4]) if inputs[8:] else None
    return quantize(t, layers.conv(t, x, weights, bias, **attributes), *inputs[6:8])


def real_bias(
    t: Translator, bias: Value | None, scale: Value, weights_scale: Value
) -> Value | None:
    """An int32 bias counts in units of the products."""
    unit = t.add("mul", scale, weights_scale)
    return bias and t.add("mul", t.add("cast", bias, dtype="float32"), unit)


@onnx_op("FakeQuantize", domain="org.openvinotoolkit")
def fake_quantize(
    t: Translator,
    x: Value,
    low: Value,
    high: Value,
    new_low: Value,
    new_high: Value,
    *,
    levels: int,
) -> Value:
    """Rounds to `levels` even steps from `low` to `high`, and maps those onto the new range."""
    if levels < 2:
        raise ValueError("it needs at least two levels")
    if levels == 2:
        middle = t.add("mul", t.add("add", low, high), t.constant(0.5, np.float32))
        return t.add("where", t.add("greater", x, middle), new_high, new_low)
    steps = t.constant(levels - 1, np.float32)
    # Equal bounds make a threshold, so the width must not be zero.
    width = t.add("max", t.add("sub", high, low), t.constant(1e-30, np.float32))
    scaled = t.add("mul", t.add("sub", x, low), t.add("div", steps, width))
    level = t.add("round", t.add("clip", scaled, alpha=0.0, beta=levels - 1.0))
    step = t.add("div", t.add("sub", new_high, new_low), steps)
    return t.add("add", t.add("mul", level, step), new_low)
