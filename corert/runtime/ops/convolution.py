"""Convolution. Activations are channels-last, which is what oneDNN's fastest kernels take."""

from collections.abc import Sequence
from math import prod

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.post_ops import Layer, PostOp, emit_layer, layer_mixes
from corert.runtime.ops.window import Window
from corert.runtime.tensor import Tensor, channels_last

# What to look for in the name of a oneDNN implementation, for each family that a user may ask for.
_FAMILIES = {"direct": ["brgconv", "brdgmm", "jit:", "jit_"], "gemm": ["gemm:"]}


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
    if x.dtype != np.float32 or weights.dtype != np.float32:
        raise ValueError(f"it runs on float32, not {x.dtype}")
    channels = weights.shape[0]
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"a bias of shape {list(bias.shape)} does not fit {channels} channels")
    placement = window.place(x.shape[2:], weights.shape[2:])
    shape, order = (x.shape[0], channels, *placement.outputs), channels_last(x.rank)
    flops = 2 * prod(shape) * prod(weights.shape[1:])
    weights = b.arrange(weights)
    if groups > 1:
        weights = b.arrange(b.reshape(weights, (groups, channels // groups, *weights.shape[1:])))
    prefer = [name for wish in b.preferred() for name in _FAMILIES.get(wish, [wish])]
    layer = Layer(
        kernel="convolution",
        operands=(b.arrange(x, order), weights, bias and b.arrange(bias)),
        shape=shape,
        order=order,
        channel_axis=1,
        kernel_shape=shape,
        kernel_order=order,
        attributes={"flops": flops, "prefer": prefer, **placement.attributes},
    )
    return emit_layer(b, layer, post, extras)
