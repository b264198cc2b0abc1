"""The ops that ONNX Runtime's quantiser writes beside the standard's.

Their inputs come in threes: levels, a scale and a zero point.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from corert.compiler.builder import Value
from corert.compiler.ops import layers
from corert.compiler.ops.quantized import dequantize, quantize, real_bias
from corert.compiler.translator import TRANSLATIONS, Translator, UnsupportedError, onnx_op

microsoft_op = partial(onnx_op, domain="com.microsoft")


def _reals(t: Translator, inputs: Sequence[Value]) -> list[Value]:
    return [dequantize(t, *inputs[start : start + 3]) for start in range(0, len(inputs), 3)]


def _levels(t: Translator, x: Value, like: Value, scale: Value, zero: Value | None = None) -> Value:
    return quantize(t, x, scale, zero or t.add("zero_like", like))


@microsoft_op("QLinearAdd", "QLinearMul")
def arithmetic(t: Translator, *inputs: Value) -> Value:
    result = t.add(t.node.op_type.removeprefix("QLinear").lower(), *_reals(t, inputs[:6]))
    return _levels(t, result, inputs[0], *inputs[6:])


@microsoft_op("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool")
def one_input(t: Translator, *inputs: Value, channels_last: int = 0, **attributes: Any) -> Value:
    if channels_last:
        raise UnsupportedError("its input is channels-last")
    float_op = TRANSLATIONS["", t.node.op_type.removeprefix("QLinear")]
    return _levels(t, float_op(t, *_reals(t, inputs[:3]), **attributes), inputs[0], *inputs[3:])


@microsoft_op("QLinearGlobalAveragePool")
def global_average_pool(t: Translator, *inputs: Value, channels_last: int = 0) -> Value:
    if channels_last:
        raise UnsupportedError("its input is channels-last")
    mean = t.add("reduce_space", *_reals(t, inputs[:3]), kind="mean")
    return _levels(t, mean, inputs[0], *inputs[3:])


@microsoft_op("QLinearSoftmax")
def softmax(t: Translator, *inputs: Value, opset: int, axis: int = -1) -> Value:
    shares = t.add(
        "softmax", *_reals(t, inputs[:3]), axis=axis, logarithm=False, flatten=opset < 13
    )
    return _levels(t, shares, inputs[0], *inputs[3:])


@microsoft_op("QLinearConcat")
def concat(t: Translator, scale: Value, zero: Value, *parts: Value, axis: int) -> Value:
    return quantize(t, t.add("concat", *_reals(t, parts), axis=axis), scale, zero)


@microsoft_op("QLinearWhere")
def where(t: Translator, condition: Value, *inputs: Value) -> Value:
    return _levels(t, t.add("where", condition, *_reals(t, inputs[:6])), inputs[0], *inputs[6:])


@microsoft_op("QGemm")
def gemm(
    t: Translator, *inputs: Value, alpha: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    a, b = dequantize(t, *inputs[:3]), dequantize(t, *inputs[3:6], axis=0 if transB else 1)
    bias = real_bias(t, inputs[6], inputs[1], inputs[4]) if inputs[6:] else None
    result = layers.gemm(t, a, b, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _levels(t, result, inputs[0], *inputs[7:]) if any(inputs[7:8]) else result


@microsoft_op("MatMulIntegerToFloat")
def matmul_to_float(
    t: Translator,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = t.add("cast", t.add("integer_matmul", a, b, a_zero, b_zero), dtype="float32")
    product = t.add("mul", sums, t.add("mul", a_scale, b_scale))
    return t.add("add", product, bias) if bias else product


@microsoft_op("DynamicQuantizeMatMul")
def dynamic_matmul(
    t: Translator, a: Value, b: Value, b_scale: Value, *optional: Value | None
) -> Value:
    levels, scale, zero = t.add_many("dynamic_quantize", 3, a)
    return matmul_to_float(t, levels, b, scale, b_scale, zero, *optional)


@microsoft_op("DynamicQuantizeLSTM")
def lstm(t: Translator, x: Value, *inputs: Value, **attributes: Any) -> Any:
    """Runs in float32, on the weights that the levels stand for. They come transposed."""

    def real(levels: Value, scale: Value, zero: Value) -> Value:
        shape = t.add("concat", t.add("shape", levels, end=1), t.constant([1, -1]), axis=0)
        steps = t.add("sub", t.add("cast", levels, dtype="float32"), t.add("reshape", zero, shape))
        return t.add(
            "transpose", t.add("mul", steps, t.add("reshape", scale, shape)), axes=(0, 2, 1)
        )

    weights, recurrent = real(inputs[0], *inputs[7:9]), real(inputs[1], *inputs[9:11])
    return TRANSLATIONS["", "LSTM"](t, x, weights, recurrent, *inputs[2:7], **attributes)
