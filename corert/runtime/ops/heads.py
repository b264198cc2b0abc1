"""What ONNX's Attention op needs around its products: one additive bias, and shared heads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import first_input, operator
from corert.runtime.ops.elementwise import binary, where
from corert.runtime.ops.movement import pad
from corert.runtime.tensor import Tensor


def _bias_axes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Sequence[int]:
    return range(arguments[0].rank)[-2:] if index == 0 else ()


@operator("attention_bias", _bias_axes, values=[2])
def attention_bias(
    b: Binder,
    mask: Tensor | None,
    lengths: Tensor | None,
    sizes: np.ndarray,
    *,
    behind: int,
    ahead: int,
) -> Tensor:
    """[..., queries, keys], minus infinity where a query may not look.

    `sizes` counts the queries, all keys, and the new keys. `lengths` counts each row's real keys.
    A query sees that many keys `behind` and `ahead` of itself, or all where the number is negative.
    """
    queries, keys, new_keys = sizes.tolist()
    dtype = mask.dtype if mask and mask.dtype.kind == "f" else np.float32
    bias, closed = (Tensor.constant(np.array(each, dtype)) for each in (0, -np.inf))
    if mask is not None:
        bias = where(b, mask, bias, closed) if mask.dtype == bool else b.cast(mask, dtype)
        bias = pad(b, bias, np.array([0, max(keys - bias.shape[-1], 0)]), np.array([-1]), closed)

    def numbers(values: Any) -> Tensor:
        return Tensor.constant(np.asarray(values, np.int64))

    key, offset = numbers(np.arange(keys)), numbers(keys - new_keys)
    if lengths is not None:
        lengths = b.reshape(lengths, (lengths.size, 1, 1, 1))
        bias = where(b, binary("less", b, key, lengths), bias, closed)
        offset = binary("sub", b, lengths, numbers(queries))
    for limit, sign, test in (behind, -1, "greater_equal"), (ahead, 1, "less_equal"):
        if limit >= 0:
            edge = numbers(np.arange(queries)[:, None] + sign * min(limit, keys + queries))
            bias = where(b, binary(test, b, key, binary("add", b, offset, edge)), bias, closed)
    return bias.broadcast((*bias.shape[:-2], queries, keys))


@operator("share_heads", first_input(lambda x, attributes: [1]), values=[1])
def share_heads(b: Binder, x: Tensor, heads: np.ndarray) -> Tensor:
    """Repeats each head of [batch, heads, tokens, depth], up to that many."""
    batch, own, *rest = x.shape
    repeated = b.reshape(x, (batch, own, 1, *rest)).broadcast(
        (batch, own, heads.item() // own, *rest)
    )
    return b.reshape(repeated, (batch, heads.item(), *rest))
