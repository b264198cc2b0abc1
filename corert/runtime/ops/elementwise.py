"""Functions of single elements, with broadcasting."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import first_input, no_axes, operator
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor

ACTIVATIONS = frozenset(
    [
        "abs",
        "clip",
        "elu",
        "gelu",
        "gelu_tanh",
        "hard_sigmoid",
        "hard_swish",
        "leaky_relu",
        "linear",
        "mish",
        "relu",
        "round",
        "sigmoid",
        "softplus",
        "swish",
        "tanh",
    ]
)
"""oneDNN has these, so they can be post-ops. Each takes `alpha` and `beta`."""

UNARY = ACTIVATIONS | frozenset(
    [
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "bitwise_not",
        "ceil",
        "cos",
        "cosh",
        "erf",
        "exp",
        "expm1",
        "floor",
        "is_inf",
        "is_nan",
        "log",
        "log1p",
        "neg",
        "not",
        "reciprocal",
        "round_to_bfloat16",
        "round_to_float16",
        "sign",
        "sin",
        "sinh",
        "softsign",
        "sqrt",
        "tan",
        "thresholded_relu",
    ]
)
COMPARISONS = frozenset(["equal", "greater", "greater_equal", "less", "less_equal"])
BINARY = COMPARISONS | frozenset(
    [
        "add",
        "and",
        "div",
        "fmod",
        "max",
        "min",
        "mod",
        "mul",
        "or",
        "pow",
        "prelu",
        "shift_left",
        "shift_right",
        "sub",
        "xor",
    ]
)
ELEMENTWISE = UNARY | BINARY | {"where", "cast"}

# Our own loops match oneDNN's on the other activations, and need no kernel to be generated.
_FASTER_ON_ONEDNN = frozenset(["elu", "gelu", "gelu_tanh", "mish", "sigmoid", "swish"])
_ONEDNN_FROM_ELEMENTS = 64


def working_type(dtype: np.dtype) -> np.dtype:
    """Kernels exist for the wide integers. Narrow ones are widened, and wrap on the way back."""
    return (
        np.dtype(np.int64)
        if dtype.kind in "iu" and dtype.name not in ("int32", "uint64")
        else dtype
    )


def _common_layout(operands: Sequence[Tensor]) -> tuple[Shape, Shape | None]:
    """The broadcast shape, and the memory order of the first operand that has that shape."""
    shapes = {operand.shape for operand in operands}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    whole = (x for x in operands if x.shape == shape and 0 not in x.strides and not x.known)
    return shape, next((x.order for x in whole), None)


def unary(function: str, b: Binder, x: Tensor, *, alpha: float = 0.0, beta: float = 0.0) -> Tensor:
    attributes: dict[str, Any] = {"function": function, "alpha": float(alpha), "beta": float(beta)}
    shape, order = _common_layout([x])
    faster = function in _FASTER_ON_ONEDNN and x.size >= _ONEDNN_FROM_ELEMENTS
    if faster and x.dtype == np.float32 and b.expects_finite(x):
        dense = b.arrange(x, order)
        flat = b.step("activation", [dense.view([x.size], [1])], [x.size], x.dtype, **attributes)
        return flat.view(shape, dense.strides)
    wide = b.cast(x, working_type(x.dtype))
    if function in ("is_nan", "is_inf"):
        return b.step("unary", [wide], shape, bool, order, **attributes)
    output = b.step("unary", [wide], shape, wide.dtype, order, **attributes)
    output.buffer.rectified = rectifies(function, alpha)
    return b.cast(output, x.dtype)


def rectifies(function: str, alpha: float) -> bool:
    """Whether an activation turns all that is negative into zero."""
    return function == "relu" or (function == "clip" and alpha == 0)


def binary(function: str, b: Binder, left: Tensor, right: Tensor) -> Tensor:
    """The result has the left operand's type, and the right one is converted to that."""
    mixed_power = function == "pow" and right.dtype.kind == "f" and left.dtype.kind != "f"
    dtype = np.dtype(np.float64) if mixed_power else working_type(left.dtype)
    shape, order = _common_layout([left, right])
    operands = [b.cast(operand, dtype).broadcast(shape) for operand in (left, right)]
    if function in COMPARISONS:
        return b.step("binary", operands, shape, bool, order, function=function)
    return b.cast(b.step("binary", operands, shape, dtype, order, function=function), left.dtype)


for _name in UNARY:
    operator(_name, no_axes)(partial(unary, _name))
for _name in BINARY:
    operator(_name, no_axes)(partial(binary, _name))


@operator("where", no_axes)
def where(b: Binder, condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    shape, order = _common_layout([chosen, other, condition])
    operands = [operand.broadcast(shape) for operand in (condition, chosen, other)]
    return b.step("where", operands, shape, chosen.dtype, order)


@operator("limited", no_axes)
def limited(b: Binder, x: Tensor, watched: Tensor, *, largest: float) -> Tensor:
    """`x` itself. Running it raises OverflowError if `watched` has a larger value, or NaN."""
    dense = b.arrange(watched, watched.result_order)
    if dense.size:
        b.emit("limit", [dense.view([dense.size], [1])], largest=largest)
    return x


@operator("cast", no_axes)
def cast(b: Binder, x: Tensor, *, dtype: str) -> Tensor:
    return b.cast(x, np.dtype(dtype))


@operator("zero_like")
def zero_like(b: Binder, x: Tensor) -> Tensor:
    """A scalar zero of x's type, known at once."""
    return Tensor.constant(np.zeros((), x.dtype))


@operator("cast_like", no_axes, values=[1])
def cast_like(b: Binder, x: Tensor, like: np.ndarray) -> Tensor:
    return b.cast(x, like.dtype)


def per_channel(b: Binder, vector: Tensor, rank: int) -> Tensor:
    """A value for each channel, shaped to broadcast along axis 1."""
    return b.reshape(vector, vector.shape + (1,) * (rank - 1 - vector.rank))


@operator("channel_affine", first_input(lambda x, attributes: [1]))
def channel_affine(b: Binder, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    scaled = binary("mul", b, x, per_channel(b, scale, x.rank))
    return binary("add", b, scaled, per_channel(b, shift, x.rank))
