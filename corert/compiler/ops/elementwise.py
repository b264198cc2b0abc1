"""Arithmetic, logic, activations and conversion."""

from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from corert.compiler.builder import Value
from corert.compiler.translator import HALF_TYPES, Translator, UnsupportedError, onnx_op

_SAME_NAME = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Expm1 Floor "
    "Greater Less Log Log1p Mish Mul Neg Not Or PRelu Reciprocal Relu Round Sigmoid Sign Sin Sinh "
    "Softsign Sqrt Sub Tan Tanh Where Xor"
)
_DIRECT = {op_type: op_type.lower() for op_type in _SAME_NAME.split()} | {
    "BitwiseAnd": "and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "is_nan",
    "LessOrEqual": "less_equal",
}


def _direct(op: str, t: Translator, *inputs: Value) -> Value:
    return t.add(op, *inputs)


def _variadic(op: str, t: Translator, *inputs: Value) -> Value:
    return reduce(partial(t.add, op), inputs)


for _op_type, _op in _DIRECT.items():
    onnx_op(_op_type)(partial(_direct, _op))
for _op_type, _op in {"Sum": "add", "Max": "max", "Min": "min"}.items():
    onnx_op(_op_type)(partial(_variadic, _op))


@onnx_op("Identity", "OptionalGetElement")
def identity(t: Translator, x: Value) -> Value:
    return x


@onnx_op("OptionalHasElement")
def has_element(t: Translator, x: Value | None = None) -> Value:
    """No op here makes an optional value, so a value that is given is a tensor."""
    return t.constant(x is not None)


@onnx_op("Dropout")
def dropout(
    t: Translator,
    x: Value,
    share: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> list[Value]:
    if training is not None and ((mode := t.value(training)) is None or mode.any()):
        raise UnsupportedError("it may be in training mode")
    return [
        x,
        t.add("expand", t.constant(True) if t.opset >= 10 else t.like(1, x), t.add("shape", x)),
    ]


@onnx_op("Mean")
def mean(t: Translator, *inputs: Value) -> Value:
    return t.add("div", _variadic("add", t, *inputs), t.constant(len(inputs)))


@onnx_op("Pow")
def power(t: Translator, base: Value, exponent: Value) -> Value:
    known = t.value(exponent)
    if known is not None and known.ndim == 0 and known in (1, 2, 3):
        return _variadic("mul", t, *[base] * int(known))
    return t.add("pow", base, exponent)


@onnx_op("Mod")
def mod(t: Translator, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return t.add("fmod" if fmod else "mod", a, b)


@onnx_op("BitShift")
def bit_shift(t: Translator, x: Value, bits: Value, *, direction: str) -> Value:
    return t.add({"LEFT": "shift_left", "RIGHT": "shift_right"}[direction], x, bits)


@onnx_op("IsInf")
def is_inf(t: Translator, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return t.add("is_inf", x, alpha=detect_positive, beta=detect_negative)


@onnx_op("Cast")
def cast(t: Translator, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if to == TensorProto.STRING:
        raise UnsupportedError("it converts to strings")
    if t.halves.get(x) == to:
        return x
    x = t.add("cast", x, dtype=t.dtype(to).name)
    if to in HALF_TYPES:
        x = t.add(f"round_to_{HALF_TYPES[to]}", x)
        t.halves[x] = to
    return x


@onnx_op("CastLike")
def cast_like(
    t: Translator, x: Value, other: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return cast(t, x, to=t.halves[other]) if other in t.halves else t.cast_like(x, other)


@onnx_op("Clip")
def clip(
    t: Translator,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -np.inf,
    max: float = np.inf,
) -> Value:
    bounds = [
        np.float32(default) if name is None else t.value(name)
        for name, default in ((low, min), (high, max))
    ]
    if (low or high or t.opset < 11) and all(
        b is not None and b.dtype == np.float32 and b.size == 1 for b in bounds
    ):
        alpha, beta = (np.asarray(bound).item() for bound in bounds)
        if alpha <= beta:
            return t.add("clip", x, alpha=alpha, beta=beta)
        low, high = t.constant(alpha), t.constant(beta)
    x = x if low is None else t.add("max", x, low)
    return x if high is None else t.add("min", x, high)


@onnx_op("LeakyRelu")
def leaky_relu(t: Translator, x: Value, *, alpha: float = 0.01) -> Value:
    return t.add("leaky_relu", x, alpha=alpha)


@onnx_op("ThresholdedRelu")
def thresholded_relu(t: Translator, x: Value, *, alpha: float = 1.0) -> Value:
    return t.add("thresholded_relu", x, alpha=alpha)


@onnx_op("Elu")
def elu(t: Translator, x: Value, *, alpha: float = 1.0) -> Value:
    return t.add("elu", x, alpha=alpha)


@onnx_op("Selu")
def selu(
    t: Translator, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return t.add("linear", elu(t, x, alpha=alpha), alpha=gamma)


@onnx_op("Celu")
def celu(t: Translator, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha < 0:
        raise UnsupportedError("alpha is negative")
    return t.add("linear", elu(t, t.add("linear", x, alpha=1 / alpha)), alpha=alpha)


@onnx_op("HardSigmoid")
def hard_sigmoid(t: Translator, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return t.add("hard_sigmoid", x, alpha=alpha, beta=beta)


@onnx_op("HardSwish")
def hard_swish(t: Translator, x: Value) -> Value:
    return t.add("hard_swish", x, alpha=1 / 6, beta=0.5)


@onnx_op("Swish")
def swish(t: Translator, x: Value, *, alpha: float = 1.0) -> Value:
    return t.add("swish", x, alpha=alpha)


@onnx_op("Softplus")
def softplus(t: Translator, x: Value) -> Value:
    return t.add("softplus", x, alpha=1.0)


@onnx_op("Gelu")
def gelu(t: Translator, x: Value, *, approximate: str = "none") -> Value:
    return t.add({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x)


@onnx_op("Shrink")
def shrink(t: Translator, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = t.add("cast", x, dtype="float64")
    below, above = (
        t.add("less", real, t.constant(-lambd)),
        t.add("greater", real, t.constant(lambd)),
    )
    inner = t.add("where", above, t.add("sub", real, t.constant(bias)), t.constant(0.0))
    return t.cast_like(t.add("where", below, t.add("add", real, t.constant(bias)), inner), x)
