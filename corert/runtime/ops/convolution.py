"""Convolution. Activations are channels-last, which is what oneDNN's fastest kernels take."""

from collections.abc import Sequence
from math import prod

import numpy as np

from corert.runtime import native
from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.choice import choose, sparse_is_faster
from corert.runtime.ops.post_ops import Layer, PostOp, emit_layer, layer_mixes
from corert.runtime.ops.rungs import float_operands, in_integers, is_int16
from corert.runtime.ops.window import Placement, Window
from corert.runtime.tensor import Tensor, channels_last

# Winograd's weights are four times as large, and its transforms cost more than they save on few
# channels. A small image has too few tiles to pay for fetching them.
_WINOGRAD_LEAST_CHANNELS = 16
_WINOGRAD_FAST_FROM_CHANNELS = 32
_WINOGRAD_FAST_FROM_SIZE = 8
_WINOGRAD_BEATS_SPARSE_FROM_SIZE = 12 if native.INSTRUCTION_SET == "avx512" else 16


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
    placement = window.place(x.shape[2:], weights.shape[2:])
    int16_winograd = (
        is_int16(b, x, weights, groups)
        and groups == 1
        and _winograd_is_faster(weights, placement, _WINOGRAD_FAST_FROM_SIZE)
    )
    if not int16_winograd and (
        output := in_integers(b, x, weights, bias, extras, post, window, groups)
    ):
        return output
    shape, order = (x.shape[0], channels, *placement.outputs), channels_last(x.rank)
    flops = 2 * prod(shape) * prod(weights.shape[1:])
    own = _own_kernels(x, weights, placement)
    x, weights = float_operands(b, b.arrange(x, order), weights, groups)
    kernel, prefer = choose(b, x, weights, own if groups == 1 else {})
    weights = b.arrange(weights)
    if groups > 1:
        weights = b.arrange(b.reshape(weights, (groups, channels // groups, *weights.shape[1:])))
    layer = Layer(
        kernel="int16_winograd" if int16_winograd else kernel or "convolution",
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


def _own_kernels(x: Tensor, weights: Tensor, placement: Placement) -> dict[str, bool]:
    """As `choose` takes them."""
    sparse = sparse_is_faster(x, weights)
    least = _WINOGRAD_BEATS_SPARSE_FROM_SIZE if sparse else _WINOGRAD_FAST_FROM_SIZE
    winograd = {"winograd": _winograd_is_faster(weights, placement, least)}
    return (winograd if _winograd_fits(weights, placement) else {}) | {"sparse": sparse}


def _winograd_fits(weights: Tensor, placement: Placement) -> bool:
    return (
        weights.shape[2:] == (3, 3)
        and {*placement.strides, *placement.dilations} == {1}
        and weights.shape[1] >= _WINOGRAD_LEAST_CHANNELS
    )


def _winograd_is_faster(weights: Tensor, placement: Placement, least_size: int) -> bool:
    return (
        _winograd_fits(weights, placement)
        and min(weights.shape[:2]) >= _WINOGRAD_FAST_FROM_CHANNELS
        and min(placement.outputs) >= least_size
    )
