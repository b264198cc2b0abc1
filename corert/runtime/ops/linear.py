"""Matrix products: with fixed weights, between two activations, and inside attention."""

from collections.abc import Collection, Sequence
from math import prod
from typing import Any

import numpy as np

from corert.runtime import native
from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.choice import choose, sparse_is_faster
from corert.runtime.ops.elementwise import binary
from corert.runtime.ops.post_ops import Layer, PostOp, emit_layer, layer_mixes
from corert.runtime.ops.reduction import reduce
from corert.runtime.ops.rungs import float_operands, in_integers
from corert.runtime.tensor import Tensor

# oneDNN falls short of the peak once the weights outgrow the core's own cache.
_OWN_GEMM_FROM_WEIGHTS = 1 << 17


@operator("dense", layer_mixes(lambda x: [-1]))
def dense(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    *extras: Tensor,
    post: Sequence[PostOp],
) -> Tensor:
    """`weights` is float32 [outputs, inputs]."""
    width, depth = weights.shape
    if x.shape[-1] != depth or x.dtype != weights.dtype:
        raise ValueError(f"it takes {weights.dtype}[..., {depth}], not {x.dtype}{list(x.shape)}")
    if output := in_integers(b, x, weights, bias, extras, post):
        return output
    rows, weights = float_operands(b, b.arrange(b.rows(x)), weights)
    faster = native.INSTRUCTION_SET != "baseline" and weights.size >= _OWN_GEMM_FROM_WEIGHTS
    own = {"sparse": sparse_is_faster(x, weights), "gemm": faster}
    kernel, prefer = choose(b, rows, weights, own)
    layer = Layer(
        kernel=kernel or "dense",
        operands=(rows, b.arrange(weights, weights.order), bias and b.arrange(bias)),
        shape=(*x.shape[:-1], width),
        order=tuple(range(x.rank)),
        channel_axis=x.rank - 1,
        kernel_shape=(rows.shape[0], width),
        kernel_order=(0, 1),
        attributes={"flops": 2 * rows.size * width, "prefer": prefer},
    )
    return emit_layer(b, layer, post, extras)


def _contracted(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> list[int]:
    return [-2 if index and arguments[1].rank > 1 else -1]


@operator("matmul", _contracted)
def matmul(b: Binder, left: Tensor, right: Tensor) -> Tensor:
    if (
        0 in (left.rank, right.rank)
        or left.dtype != right.dtype
        or left.shape[-1] != right.shape[-min(2, right.rank)]
    ):
        raise ValueError(
            f"{left.dtype}{list(left.shape)} and {right.dtype}{list(right.shape)} do not multiply"
        )
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = batch + left.shape[-2:-1] + (right.shape[-1:] if right.rank > 1 else ())
    rows, depth, columns = (
        prod(left.shape[-2:-1]),
        left.shape[-1],
        right.shape[-1] if right.rank > 1 else 1,
    )
    ones = (1,) * len(batch)
    left = b.reshape(left, (*ones, *left.shape[:-2], rows, depth)[-len(batch) - 2 :])
    right = b.reshape(right, (*ones, *right.shape[:-2], depth, columns)[-len(batch) - 2 :])
    if left.dtype != np.float32 or depth == 0:
        left = b.reshape(left, (*left.shape, 1))
        right = b.reshape(right, (*right.shape[:-2], 1, depth, columns))
        products = binary("mul", b, left, right)
        return b.reshape(reduce(b, products, np.array([-2]), kind="sum", keep=False), shape)
    operands = [_matrices(b, left), _matrices(b, right)]
    product = b.step(
        "matmul", operands, (*batch, rows, columns), left.dtype, flops=2 * prod(shape) * depth
    )
    return b.reshape(product, shape)


def _matrices(b: Binder, x: Tensor) -> Tensor:
    """oneDNN's fast paths take dense matrices, transposed or not."""
    transposed = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return b.arrange(x, transposed if x.is_dense(transposed) and not x.is_dense() else None)


def _attended(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Collection[int]:
    return [-1] if index in (0, 3) else [-2, -1]


@operator("attention", _attended)
def attention(
    b: Binder,
    query: Tensor,
    transposed_key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    offsets: Tensor | None = None,
    *,
    scale: float,
    depth: int,
    zero_nan: bool,
    fill: float | None = None,
    bias_heads: int = 1,
) -> Tensor:
    """softmax(scale * query @ transposed_key + bias) @ value. `offsets` makes it packed.

    A bias at or below `fill` takes the place of its score.
    """
    rank = query.rank
    if query.shape[-1] != depth or rank > 4:
        raise ValueError(f"attention takes heads of size {depth}, not {list(query.shape)}")
    key = transposed_key.permuted(
        [*range(transposed_key.rank - 2), transposed_key.rank - 1, transposed_key.rank - 2]
    )
    groups = [query, key, value] if bias is None or offsets else [query, key, value, bias]
    batch = np.broadcast_shapes((1, 1), *(x.shape[:-2] for x in groups))
    query, key, value = (
        _dense_rows(b, x).broadcast(batch + x.shape[-2:]) for x in (query, key, value)
    )
    if bias is not None and offsets is None:
        bias = _dense_rows(b, bias.broadcast((*bias.shape[:-1], key.shape[2])))
        bias = bias.broadcast((*batch, query.shape[2], key.shape[2]))
    if bias is not None and (bias.size == 0 or (bias.known and not bias.value.any())):
        bias = None
    shape = (*batch, query.shape[2], value.shape[3])
    optional: dict[str, Any] = {} if fill is None else {"fill": fill}
    # With tokens outside heads, merging the heads afterwards costs nothing.
    output = b.step(
        "attention",
        [query, key, value, bias, offsets],
        shape,
        query.dtype,
        (0, 2, 1, 3),
        flops=0 if offsets else 2 * prod(shape[:3]) * key.shape[2] * (depth + shape[3]),
        scale=scale,
        zero_nan=zero_nan,
        bias_heads=bias_heads,
        **optional,
    )
    return b.reshape(output, shape[4 - max(x.rank for x in groups) :])


def _dense_rows(b: Binder, x: Tensor) -> Tensor:
    return x if x.strides[-1] == 1 else b.arrange(x)
