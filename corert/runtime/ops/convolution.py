"""Convolution. Activations are channels-last, which is what oneDNN's fastest kernels take."""

from collections.abc import Sequence
from math import prod

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.choice import choose, convolution_kernels
from corert.runtime.ops.post_ops import Layer, PostOp, emit_layer, layer_mixes
from corert.runtime.ops.rungs import float_operands, in_integers
from corert.runtime.ops.window import Window
from corert.runtime.tensor import Tensor, channels_last


@operator("conv", layer_mixes(lambda x: range(1, x.rank)))
def conv(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    *extras: Tensor,
    window: Window,
    groups: int,
    post: Sequence[PostOp],
) -> Tensor:
    if (
        x.rank != weights.rank
        or x.rank < 3
        or x.shape[1] != weights.shape[1] * groups
        or weights.shape[0] % groups
    ):
        raise ValueError(
            f"weights {list(weights.shape)} in {groups} groups do not fit the input {list(x.shape)}"
        )
    channels = weights.shape[0]
    check_operands(x, weights, bias, channels)
    if output := in_integers(b, x, weights, bias, extras, post, window, groups):
        return output
    placement = window.place(x.shape[2:], weights.shape[2:])
    shape, order = (x.shape[0], channels, *placement.outputs), channels_last(x.rank)
    flops = 2 * prod(shape) * prod(weights.shape[1:])
    own = convolution_kernels(x, weights, placement)
    x, weights = float_operands(b, b.arrange(x, order), weights, groups)
    kernel, prefer = choose(b, x, weights, own if groups == 1 else {})
    weights = b.arrange(weights)
    if groups > 1:
        weights = b.arrange(b.reshape(weights, (groups, channels // groups, *weights.shape[1:])))
    layer = Layer(
        kernel=kernel or "convolution",
        operands=(x, weights, bias and b.arrange(bias)),
        shape=shape,
        order=order,
        channel_axis=1,
        kernel_shape=shape,
        kernel_order=order,
        attributes={"flops": flops, "prefer": prefer, **placement.attributes},
    )
    return emit_layer(b, layer, post, extras)


def check_operands(x: Tensor, weights: Tensor, bias: Tensor | None, channels: int) -> None:
    """`channels` counts the output's."""
    if x.dtype != np.float32 or weights.dtype != np.float32:
        raise ValueError(f"it runs on float32, not {x.dtype}")
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"a bias of shape {list(bias.shape)} does not fit {channels} channels")
