"""The ops that ONNX Runtime's optimisers fuse, spelled out again for corert's own passes."""

from functools import partial
from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops import layers
from corert.compiler.ops.quantized import dequantize
from corert.compiler.ops.quantized_microsoft import microsoft_op
from corert.compiler.translator import (
    TRANSLATIONS,
    UNOFFICIAL,
    Translator,
    UnsupportedError,
    onnx_op,
)

_EPSILON = 1e-12
_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "Softplus": (),
    "Softsign": (),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""Those that a layer may end in, with the names of their parameters."""


def plus(t: Translator, x: Value, other: Value | None) -> Value:
    return t.add("add", x, other) if other else x


@microsoft_op("Gelu", "BiasGelu", "FastGelu")
def gelu(t: Translator, x: Value, bias: Value | None = None) -> Value:
    return t.add("gelu_tanh" if t.node.op_type == "FastGelu" else "gelu", plus(t, x, bias))


@microsoft_op("GemmFastGelu")
def product_and_gelu(t: Translator, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return t.add("gelu_tanh", plus(t, layers.matmul(t, x, weights), bias))


@microsoft_op("QuickGelu")
def quick_gelu(t: Translator, x: Value, *, alpha: float = 1.702) -> Value:
    return t.add("swish", x, alpha=alpha)


@onnx_op("LayerNormalization", "SimplifiedLayerNormalization", domain=UNOFFICIAL)
def layer_norm(t: Translator, *inputs: Value | None, **attributes: Any) -> list[Value]:
    result, mean, inverse = TRANSLATIONS["", "LayerNormalization"](t, *inputs, **attributes)
    return [result, mean, inverse] if t.node.op_type == "LayerNormalization" else [result]


@microsoft_op("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_layer_norm(
    t: Translator, x: Value, skip: Value, scale: Value, *rest: Value, epsilon: float = _EPSILON
) -> list[Value]:
    if any(t.node.output[1:3]):
        raise UnsupportedError("it gives its statistics, which are for training")
    center = t.node.op_type == "SkipLayerNormalization"
    shift, bias = [*(rest if center else (None, *rest)), None, None][:2]
    total = t.add("add", plus(t, x, bias), skip)
    result = t.add("layer_norm", total, scale, shift, axis=-1, epsilon=epsilon, center=center)
    return [result, "", "", total]


@microsoft_op("EmbedLayerNormalization")
def embed(
    t: Translator,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    """Gives the embeddings, each row's count of real tokens, and the embeddings' plain sum."""
    vectors = _look_up(t, (ids, position_ids, segment_ids), (words, positions, segments))
    return _embedded(t, ids, vectors, scale, shift, mask, epsilon)


@microsoft_op("QEmbedLayerNormalization")
def embed_levels(
    t: Translator, ids: Value, segment_ids: Value | None, *inputs: Value, epsilon: float = _EPSILON
) -> list[Value]:
    """Three tables, a scale and a shift as levels, the mask, then five scales and five zeros."""
    found = _look_up(t, (ids, None, segment_ids), inputs[:3])
    *vectors, scale, shift = (
        levels and dequantize(t, levels, inputs[6 + place], inputs[11 + place])
        for place, levels in enumerate([*found, *inputs[3:5]])
    )
    return _embedded(t, ids, vectors, scale, shift, inputs[5], epsilon)[:2]


def _look_up(t: Translator, indices: tuple[Any, ...], tables: tuple[Any, ...]) -> list[Any]:
    """The vectors of the words, of their positions and of any segments."""
    ids, positions, segments = indices
    if not positions:
        length = t.add("pick", t.add("shape", ids), axis=0, index=1, keep=False)
        places = t.add("range", t.constant(0), length, t.constant(1))
        positions = t.add("unsqueeze", places, t.integers([0]))
    return [
        t.add("gather", table, index, axis=0) if index and table else None
        for index, table in zip((ids, positions, segments), tables, strict=True)
    ]


def _embedded(
    t: Translator,
    ids: Value,
    vectors: list[Any],
    scale: Value,
    shift: Value,
    mask: Value | None,
    epsilon: float,
) -> list[Value]:
    total = plus(t, t.add("add", *vectors[:2]), vectors[2])
    result = t.add("layer_norm", total, scale, shift, axis=-1, epsilon=epsilon, center=True)
    # Without a mask ONNX Runtime counts no token.
    real = t.add("equal", mask, t.like(1, mask)) if mask else t.add("not", t.add("equal", ids, ids))
    ones = t.add("cast", real, dtype="int32")
    counts = t.add("reduce", ones, t.integers([1]), kind="sum", keep=False, empty_is_none=False)
    return [result, counts, total]


@microsoft_op("FusedMatMul")
def scaled_product(
    t: Translator,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def turned(x: Value, matrices: int, batches: int) -> Value:
        if not (matrices or batches):
            return x
        if (rank := t.facts([x]).rank(x)) is None:
            raise UnsupportedError("the ranks of its inputs are not known before it runs")
        axes = [*range(1, rank - 1), 0, rank - 1] if batches else list(range(rank))
        axes[-2:] = axes[-2:][::-1] if matrices else axes[-2:]
        return t.add("transpose", x, axes=tuple(axes))

    product = layers.matmul(t, turned(a, transA, transBatchA), turned(b, transB, transBatchB))
    return product if alpha == 1 else t.add("mul", product, t.constant(alpha, np.float32))


@microsoft_op("FusedGemm")
def gemm(t: Translator, *inputs: Value, activation: str = "", **attributes: Any) -> Value:
    own = {
        name.removeprefix("activation_"): attributes.pop(name)
        for name in list(attributes)
        if name.startswith("activation_")
    }
    return _activation(t, activation)(layers.gemm(t, *inputs, **attributes), **own)


@microsoft_op("FusedConv")
def conv(
    t: Translator,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Value:
    activate = _activation(t, activation)
    own = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False))
    return activate(plus(t, layers.conv(t, x, weights, bias, **attributes), residual), **own)


def _activation(t: Translator, name: str) -> Any:
    if not name:
        return lambda x: x
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"its activation is {name}")
    return partial(TRANSLATIONS["", name], t)
