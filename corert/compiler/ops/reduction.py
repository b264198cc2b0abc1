"""Reductions, softmax and normalisation."""

from functools import partial

from corert.compiler.builder import Value
from corert.compiler.translator import Translator, UnsupportedError, onnx_op
from corert.runtime.program import Shape

# op type: (applied to each element, the reduction, applied to the result)
_REDUCTIONS = {
    "ReduceSum": (None, "sum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "prod", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceLogSumExp": ("exp", "sum", "log"),
}


@onnx_op(*_REDUCTIONS)
def reduction(
    t: Translator,
    x: Value,
    given: Value | None = None,
    *,
    axes: Shape | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    before, kind, after = _REDUCTIONS[t.node.op_type]
    along = given or t.integers(axes)

    def reduce(value: Value, kind: str, keep: bool = bool(keepdims)) -> Value:
        return t.add(
            "reduce", value, along, kind=kind, keep=keep, empty_is_none=bool(noop_with_empty_axes)
        )

    if before == "exp":
        # Taking the largest value out first keeps the powers finite.
        largest = reduce(x, "max", keep=True)
        largest = t.add("where", t.add("is_inf", largest, alpha=1, beta=1), t.like(0, x), largest)
        total = reduce(t.add("exp", t.add("sub", x, largest)), "sum")
        return t.add("add", t.add("log", total), reduce(largest, "sum"))
    if before:
        x = t.add("mul", x, x) if before == "square" else t.add(before, x)
    return t.add(after, reduce(x, kind)) if after else reduce(x, kind)


@onnx_op("GlobalAveragePool", "GlobalMaxPool")
def global_pool(t: Translator, x: Value) -> Value:
    return t.add("reduce_space", x, kind="max" if "Max" in t.node.op_type else "mean")


@onnx_op("ArgMax", "ArgMin")
def arg_reduce(
    t: Translator, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    kind = t.node.op_type.removeprefix("Arg").lower()
    return t.add(
        "arg_reduce", x, kind=kind, axis=axis, keep=bool(keepdims), last=bool(select_last_index)
    )


@onnx_op("CumSum")
def cumulative_sum(
    t: Translator, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    return t.add("cumulative_sum", x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


@onnx_op("Softmax", "LogSoftmax")
def softmax(t: Translator, x: Value, *, axis: int | None = None) -> Value:
    old = t.opset < 13
    axis = axis if axis is not None else 1 if old else -1
    return t.add(
        "softmax", x, axis=axis, logarithm=t.node.op_type != "Softmax", flatten=old and axis != -1
    )


@onnx_op("LayerNormalization", "RMSNormalization")
def layer_norm(
    t: Translator,
    x: Value,
    scale: Value,
    shift: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    center = t.node.op_type == "LayerNormalization"
    result = t.add("layer_norm", x, scale, shift, axis=axis, epsilon=epsilon, center=center)
    rank = t.add("pick", t.add("shape", t.add("shape", x)), axis=0, index=0, keep=False)
    axes = t.add("range", t.constant(axis), rank if axis >= 0 else t.constant(0), t.constant(1))
    average = partial(t.add, "reduce", kind="mean", keep=True, empty_is_none=False)
    mean = average(x, axes)
    deviation = t.add("sub", x, mean)
    variance = t.add("add", average(t.add("mul", deviation, deviation), axes), t.constant(epsilon))
    statistics = mean, t.add("reciprocal", t.add("sqrt", variance))
    return [result, *(t.add("cast", each, dtype=t.dtype(stash_type).name) for each in statistics)]


@onnx_op("BatchNormalization")
def batch_norm(
    t: Translator,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if training_mode:
        raise UnsupportedError("it is in training mode")
    factor = t.add("div", scale, t.add("sqrt", t.add("add", variance, t.constant(epsilon))))
    return t.add("channel_affine", x, factor, t.add("sub", shift, t.add("mul", mean, factor)))


@onnx_op("LpNormalization")
def lp_norm(t: Translator, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    terms = t.add("abs", x) if p == 1 else t.add("mul", x, x)
    total = t.add("reduce", terms, t.integers([axis]), kind="sum", keep=True, empty_is_none=False)
    norm = total if p == 1 else t.add("sqrt", total)
    return t.add("where", t.add("equal", norm, t.constant(0)), t.like(0, x), t.add("div", x, norm))
