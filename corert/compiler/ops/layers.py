"""Matrix products, convolution and pooling."""

from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops.elementwise import power
from corert.compiler.translator import Translator, onnx_op
from corert.runtime.ops.window import Window
from corert.runtime.program import Shape


@onnx_op("MatMul")
def matmul(t: Translator, left: Value, right: Value) -> Value:
    weights = t.value(right)
    if weights is not None and weights.ndim == 2 and weights.dtype == np.float32 and weights.size:
        return t.add("dense", left, t.add("transpose", right, axes=(1, 0)), None, post=())
    return t.add("matmul", left, right)


@onnx_op("Gemm")
def gemm(
    t: Translator,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if transA:
        rank = (t.opset >= 29 and t.facts([a]).rank(a)) or 2
        a = t.add("transpose", a, axes=(*range(rank - 2), rank - 1, rank - 2)[:rank])
    product = matmul(t, a, t.add("transpose", b, axes=(1, 0)) if transB else b)
    product = product if alpha == 1 else t.add("mul", product, t.constant(np.float32(alpha)))
    if c is None or beta == 0:
        return product
    return t.add("add", product, c if beta == 1 else t.add("mul", c, t.constant(np.float32(beta))))


@onnx_op("Conv")
def conv(
    t: Translator,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Shape = (),
    **window: Any,
) -> Value:
    return t.add("conv", x, weights, bias, window=Window(**window), groups=group, post=())


@onnx_op("MaxPool")
def max_pool(
    t: Translator, x: Value, *, kernel_shape: Shape, storage_order: int = 0, **window: Any
) -> list[Value]:
    shared = {"kernel": kernel_shape, "window": Window(**window)}
    indices = t.add("pool_indices", x, columns_first=bool(storage_order), **shared)
    return [t.add("pool", x, kind="max", **shared), indices]


@onnx_op("LpPool", "GlobalLpPool")
def lp_pool(
    t: Translator, x: Value, *, p: int = 2, kernel_shape: Shape = (), **window: Any
) -> Value:
    powers = power(t, t.add("abs", x), t.constant(p))
    if t.node.op_type == "LpPool":
        total = t.add("pool", powers, kind="sum", kernel=kernel_shape, window=Window(**window))
    else:
        total = t.add("reduce_space", powers, kind="sum")
    return t.add("sqrt", total) if p == 2 else t.add("pow", total, t.constant(1 / p))


@onnx_op("Einsum")
def einsum(t: Translator, *operands: Value, equation: str) -> Value:
    return t.add("einsum", *operands, equation=equation)


@onnx_op("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: Shape, count_include_pad: int = 0, **window: Any
) -> Value:
    kind = "average_with_padding" if count_include_pad else "average"
    return t.add("pool", x, kind=kind, kernel=kernel_shape, window=Window(**window))
