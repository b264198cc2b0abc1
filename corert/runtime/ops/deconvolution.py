"""Transposed convolution."""

from collections.abc import Sequence
from math import prod

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.choice import choose
from corert.runtime.ops.convolution import check_operands
from corert.runtime.ops.elementwise import binary, per_channel
from corert.runtime.ops.movement import pad
from corert.runtime.ops.post_ops import Layer, PostOp, apply_post_ops, emit_layer, layer_mixes
from corert.runtime.ops.window import Placement, Window
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor, channels_last


@operator("deconv", layer_mixes(lambda x: range(1, x.rank)))
def deconv(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    *extras: Tensor,
    window: Window,
    groups: int,
    output_padding: Shape,
    output_shape: Shape,
    post: Sequence[PostOp],
) -> Tensor:
    """`weights` is [inputs, outputs of a group, kernel...]."""
    if (
        x.rank != weights.rank
        or x.shape[1] != weights.shape[0]
        or groups < 1
        or x.shape[1] % groups
    ):
        raise ValueError(
            f"weights {list(weights.shape)} in {groups} groups do not fit the input {list(x.shape)}"
        )
    channels, kernel = weights.shape[1] * groups, weights.shape[2:]
    check_operands(x, weights, bias, channels)
    placement = window.place_transposed(x.shape[2:], kernel, output_padding, output_shape)
    margins = np.array([*placement.before, *placement.after])
    reaches = [(n - 1) * step + 1 for n, step in zip(kernel, placement.dilations, strict=True)]
    if (margins >= 0).all() and (margins < reaches * 2).all():
        return _emit(b, x, weights, bias, groups, placement, post, extras)
    # oneDNN neither extends the result nor crops whole windows off it.
    whole = Window(placement.strides, placement.dilations).place_transposed(x.shape[2:], kernel)
    result = pad(
        b, _emit(b, x, weights, None, groups, whole, (), ()), -margins, np.arange(2, x.rank)
    )
    result = result if bias is None else binary("add", b, result, per_channel(b, bias, x.rank))
    return apply_post_ops(b, result, post, extras)


def _emit(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    groups: int,
    placement: Placement,
    post: Sequence[PostOp],
    extras: Sequence[Tensor],
) -> Tensor:
    shape = (x.shape[0], weights.shape[1] * groups, *placement.outputs)
    order, flops = channels_last(x.rank), 2 * x.size * prod(weights.shape[1:])
    grouped = b.arrange(b.reshape(weights, (groups, x.shape[1] // groups, *weights.shape[1:])))
    _, prefer = choose(b, x, weights, {})
    layer = Layer(
        kernel="deconvolution",
        operands=(
            b.arrange(x, order),
            grouped.permuted([0, 2, 1, *range(3, grouped.rank)][groups == 1 :]),
            bias and b.arrange(bias),
        ),
        shape=shape,
        order=order,
        channel_axis=1,
        kernel_shape=shape,
        kernel_order=order,
        attributes={"flops": flops, "prefer": prefer, **placement.attributes},
    )
    return emit_layer(b, layer, post, extras)
