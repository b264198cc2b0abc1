"""Matrix products, convolution and pooling."""

from typing import Any

import numpy as np

from corert.compiler.builder import Value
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
    a, b = (
        t.add("transpose", x, axes=(1, 0)) if flip else x for x, flip in ((a, transA), (b, transB))
    )
    product = matmul(t, a, b)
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
) -> Value:
    return t.add("pool", x, kind="max", kernel=kernel_shape, window=Window(**window))


@onnx_op("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: Shape, count_include_pad: int = 0, **window: Any
) -> Value:
    kind = "average_with_padding" if count_include_pad else "average"
    return t.add("pool", x, kind=kind, kernel=kernel_shape, window=Window(**window))
