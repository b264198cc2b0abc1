"""Attention, spelled in the way that the attention pass fuses into one step."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.translator import Translator, onnx_op


@onnx_op("Attention")
def attention(
    t: Translator,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value]:
    def size(x: Value, axis: int) -> Value:
        return t.add("shape", x, start=axis, end=axis + 1)

    def swapped(x: Value) -> Value:
        return t.add("transpose", x, axes=(0, 2, 1, 3))

    facts = t.facts([query, key])
    query_shape, key_shape = facts.shape(query), facts.shape(key)
    merged = len(query_shape) == 3 if query_shape else bool(q_num_heads)
    if merged:
        if min(q_num_heads, kv_num_heads) < 1:
            raise ValueError("inputs of rank 3 need q_num_heads and kv_num_heads")
        query, key, value = (
            swapped(t.add("reshape", x, t.integers([0, 0, heads, -1])))
            for x, heads in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
        )
    elif query_shape and key_shape:
        q_num_heads, kv_num_heads = query_shape[1] or 0, key_shape[1] or 0
    new_keys = size(key, 2)
    if bool(past_key) != bool(past_value):
        raise ValueError("past keys and past values go together")
    if past_key:
        key, value = (
            t.add("concat", past, new, axis=2)
            for past, new in ((past_key, key), (past_value, value))
        )
    present = key, value
    if not q_num_heads or q_num_heads != kv_num_heads:
        heads = t.constant(q_num_heads) if q_num_heads else size(query, 1)
        key, value = (t.add("share_heads", x, heads) for x in present)

    product = t.add("matmul", query, t.add("transpose", key, axes=(0, 1, 3, 2)))
    if scale is None:
        raw = t.add("div", product, t.add("sqrt", t.add("cast", size(query, 3), dtype="float64")))
    else:
        raw = t.add("mul", product, t.constant(scale, np.float32))
    cap = t.constant(softcap, np.float32)
    capped = t.add("mul", t.add("tanh", t.add("div", raw, cap)), cap) if softcap > 0 else raw
    ahead, bias = 0 if is_causal else right_window_size, None
    if mask or lengths or max(ahead, left_window_size) >= 0:
        sizes = t.add("concat", size(query, 2), size(key, 2), new_keys, axis=0)
        bias = t.add("attention_bias", mask, lengths, sizes, behind=left_window_size, ahead=ahead)
    scores = t.add("add", capped, bias) if bias else capped
    weights = t.add("softmax", scores, axis=-1, logarithm=False, flatten=False)
    result = t.add("matmul", weights, value)
    if mask or lengths or left_window_size >= 0:
        # A query that may look nowhere gives zeros.
        best = t.add("reduce", bias, t.integers([-1]), kind="max", keep=True, empty_is_none=False)
        blind = t.add("is_inf", best, alpha=0, beta=1)
        weights, result = (t.add("where", blind, t.like(0, query), x) for x in (weights, result))
    if merged:
        result = t.add("reshape", swapped(result), t.integers([0, 0, -1]))
    return [
        result,
        *present,
        dict(enumerate((raw, capped, scores, weights)))[qk_matmul_output_mode],
    ]
