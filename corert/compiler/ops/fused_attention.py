"""ONNX Runtime's attention for encoders, spelled in the way that the attention pass fuses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops.fused import plus
from corert.compiler.ops.layers import matmul
from corert.compiler.ops.quantized_microsoft import matmul_to_float, microsoft_op
from corert.compiler.translator import Translator, UnsupportedError


@microsoft_op("Attention")
def self_attention(
    t: Translator,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    scores_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] | None = None,
    **attributes: Any,
) -> Value:
    def thirds(joined: Value) -> Sequence[Value]:
        return t.add_many("split", 3, joined, t.integers(qkv_hidden_sizes), axis=-1, count=3)

    biases = thirds(bias) if bias else (None,) * 3
    parts = [plus(t, matmul(t, x, w), b) for w, b in zip(thirds(weights), biases, strict=True)]
    return _attend(t, parts, mask, scores_bias, past, **attributes)


@microsoft_op("QAttention")
def quantized_self_attention(
    t: Translator,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> Value:
    joined = matmul_to_float(t, x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    parts = t.add_many("split", 3, joined, None, axis=-1, count=3)
    return _attend(t, parts, mask, None, past, **attributes)


@microsoft_op("MultiHeadAttention")
def multi_head_attention(
    t: Translator,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    scores_bias: Value | None = None,
    *past: Value | None,
    **attributes: Any,
) -> Value:
    if not (key and value) or t.facts([key]).rank(key) != 3:
        raise UnsupportedError("its keys and values are not of the shape [batch, tokens, width]")
    parts = [query, key, value]
    if bias:
        widths = t.facts(parts)
        sizes = [(widths.shape(part) or (None,))[-1] for part in parts]
        if None in sizes:
            raise UnsupportedError("the widths of its inputs are not known before it runs")
        biases = t.add_many("split", 3, bias, t.constant(sizes, np.int64), axis=0, count=3)
        parts = [t.add("add", *pair) for pair in zip(parts, biases, strict=True)]
    return _attend(t, parts, mask, scores_bias, any(past), **attributes)


def _attend(
    t: Translator,
    parts: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    past: object,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> Value:
    """`parts` are the queries, keys and values, each [batch, tokens, heads * depth]."""
    if past or do_rotary:
        raise UnsupportedError("it has a key-value cache" if past else "it has rotary positions")
    query, key, value = (
        t.add("transpose", t.add("reshape", x, t.integers([0, 0, num_heads, -1])), axes=axes)
        for x, axes in zip(parts, ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)), strict=True)
    )
    product = t.add("matmul", query, key)
    if scale:
        scores = t.add("mul", product, t.constant(scale, np.float32))
    else:
        depth = t.add("cast", t.add("shape", query, start=3), dtype="float32")
        scores = t.add("div", product, t.add("sqrt", depth))
    keys = _places(t, parts[1])
    zero = t.constant(0, np.float32)
    if mask:
        closed = t.constant(mask_filter_value, np.float32)
        masked = t.add("where", _visible(t, mask, parts[0], keys), zero, closed)
        bias = plus(t, masked, bias)
    if unidirectional:
        behind = t.add(
            "less_equal", keys, t.add("unsqueeze", _places(t, parts[0]), t.integers([1]))
        )
        bias = plus(t, t.add("where", behind, zero, t.constant(-np.inf, np.float32)), bias)
    weights = t.add("softmax", plus(t, scores, bias), axis=-1, logarithm=False, flatten=False)
    result = t.add("transpose", t.add("matmul", weights, value), axes=(0, 2, 1, 3))
    return t.add("reshape", result, t.integers([0, 0, -1]))


def _places(t: Translator, x: Value) -> Value:
    length = t.add("pick", t.add("shape", x), axis=0, index=1, keep=False)
    return t.add("range", t.constant(0), length, t.constant(1))


def _visible(t: Translator, mask: Value, query: Value, keys: Value) -> Value:
    """[batch, 1, queries or 1, keys], from each row's count of real tokens or from flags."""
    rank = t.facts([mask]).rank(mask)
    if rank in (2, 3):
        flags = t.add("greater", mask, t.like(0, mask))
        return t.add("unsqueeze", flags, t.integers([1, 2] if rank == 2 else [1]))
    if rank != 1:
        raise UnsupportedError("its mask is not known to have one, two or three axes")
    # The form that also gives each row's start has more numbers, and fails here.
    counts = t.add("reshape", mask, t.add("shape", query, end=1))
    counts = t.add("unsqueeze", t.add("cast", counts, dtype="int64"), t.integers([1, 2, 3]))
    return t.add("less", keys, counts)
