"""Dense layers and convolutions in integers: of 16 bits, of 8 bits, and of one."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import all_axes, all_but_batch, operator
from corert.runtime.ops.choice import winograd_is_faster
from corert.runtime.ops.elementwise import binary
from corert.runtime.ops.integer_levels import Grid
from corert.runtime.ops.integer_patches import STEP_BYTES, Patches
from corert.runtime.ops.movement import concat
from corert.runtime.ops.post_ops import Layer, PostOp, emit_layer
from corert.runtime.ops.window import Window
from corert.runtime.tensor import Tensor, dense_strides

DEEPEST_BIT_PRODUCT = 32_767
# Most activations lie near their zero point, so below this one few levels reach 128.
_SMALL_ZERO = 32
_WINOGRAD_SUM_LIMIT = 1 << 25
_WINOGRAD_FAST_FROM_CHANNELS = 48
_WINOGRAD_FAST_FROM_SIZE = 10


def int16_layer(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window | None = None,
    groups: int = 1,
) -> Layer:
    """A float32 layer, with each row and each column of weights scaled to int16.

    A row is a pixel of a 1x1 convolution, a tile's plane in Winograd's, or else a whole image.
    """
    patches = Patches(b, x, weights, window, groups)
    if patches.is_pointwise:
        return patches.layer("int16_product", patches.source, bias, (None,) * 4)
    if (
        window
        and groups == 1
        and winograd_is_faster(weights, window.place(x.shape[2:], weights.shape[2:]))
    ):
        layer = patches.layer("int16_winograd", patches.source, bias, (), before=patches.before[1:])
        images = patches.source.view(x.shape, dense_strides(x.shape, layer.order))
        return replace(layer, operands=(images, b.arrange(weights), layer.operands[2]))
    scales = b.empty([patches.items], np.float32, [x])
    taps, depth = patches.taps(dense_strides(patches.padded)), weights.size // weights.shape[0]
    words = patches.stage(
        "int16_input", [scales], np.int16, patches.channels, taps=taps, depth=depth
    )
    return patches.layer("int16_product", words, bias, (None, scales, None, None))


def _unsigned_input(patches: Patches, zero: Tensor) -> tuple[Tensor, Tensor]:
    """The input as the 8-bit product reads it, and each item's zero point in it."""
    b, source = patches.b, patches.source
    if source.dtype not in (np.int8, np.uint8) or zero.dtype != source.dtype:
        raise ValueError(
            f"it takes int8 or uint8, not {source.dtype} with a {zero.dtype} zero point"
        )
    if zero.dtype == np.int8:
        zero = binary("xor", b, b.cast(zero, np.uint8), Tensor.constant(np.array(128, np.uint8)))
    zeros = patches.per_item(zero)
    whole_steps = patches.weights.shape[-1] % STEP_BYTES == 0
    if source.dtype == np.uint8 and not patches.is_padded and whole_steps:
        return source, zeros
    return patches.stage("int8_input", [zeros], np.uint8, patches.channels), zeros


def _layer_mixes(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    """The weights, the bias and the columns' scales are inputs 1 to 3."""
    if index == 0:
        return [-1] if attributes["window"] is None else range(1, arguments[0].rank)
    return all_axes(index, arguments, attributes) if index <= 3 else ()


def _suits_winograd(patches: Patches) -> bool:
    weights = patches.weights
    return (
        weights.shape[1:] == (3, 3, patches.channels)
        and weights.dtype == np.int8
        and weights.known
        and not patches.source.known
        and {*patches.strides, *patches.dilations} == {1}
        and patches.channels % 2 == 0
        and min(patches.channels, weights.shape[0]) >= _WINOGRAD_FAST_FROM_CHANNELS
        and min(patches.positions[1:]) >= _WINOGRAD_FAST_FROM_SIZE
    )


@operator("int8_layer", _layer_mixes)
def int8_layer(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    column_scales: Tensor,
    scale: Tensor | None,
    zero: Tensor,
    *extras: Tensor,
    window: Window | None,
    groups: int,
    post: Sequence[PostOp],
    grid: Grid | None = None,
    inner_grid: Grid | None = None,
    residual_grid: Grid | None = None,
    largest_sum: float = np.inf,
) -> Tensor:
    """post((x - zero) * scale by weights * column_scales, plus bias), in float32.

    With `grid` it gives levels, and `post` holds only activations. With `residual_grid` too, the
    one extra holds levels to add, after the layer's own result is rounded to any `inner_grid`.
    No uint8 input can make a sum of products larger in size than `largest_sum`.
    """
    patches = Patches(b, x, weights, window, groups)
    winograd = largest_sum < _WINOGRAD_SUM_LIMIT and _suits_winograd(patches)
    if winograd:
        patches.pad_to_tiles(4)
    levels, zeros = _unsigned_input(patches, zero)
    layer = patches.layer(
        "int8_winograd" if winograd else "int8_product",
        levels,
        bias,
        (column_scales, scale and patches.per_item(scale), zeros, None),
        grid.dtype if grid else np.float32,
        small_inputs=zeros.known and bool(zeros.value.max(initial=0) < _SMALL_ZERO),
        grid=grid.numbers if grid else [],
        inner_grid=inner_grid.numbers if inner_grid else [],
        residual_grid=residual_grid.numbers if residual_grid else [],
    )
    if winograd:
        layer = replace(layer, operands=(levels, *layer.operands[1:]))
    if residual_grid:
        residual = layer.kernel_view(b.arrange(extras[0].broadcast(layer.shape), layer.order))
        layer, extras = replace(layer, trailing=(*layer.trailing[:3], residual)), ()
    return emit_layer(b, layer, post, extras)


@operator("bit_conv", _layer_mixes)
def bit_conv(
    b: Binder,
    x: Tensor,
    signs: Tensor,
    bias: Tensor | None,
    column_scales: Tensor,
    thresholds: Tensor,
    *extras: Tensor,
    comparison: str,
    window: Window,
    post: Sequence[PostOp],
) -> Tensor:
    """The input counts as 1 where it is `greater` or `less` than its channel's threshold, else -1.

    With `sign`, it is the sign of their difference.
    """
    patches = Patches(b, x, signs, window)
    scales = b.empty([patches.items], np.float32, [x])
    width = -(-patches.channels // 4)
    bits = patches.stage("bit_input", [thresholds, scales], np.uint16, width, comparison=comparison)
    layer = patches.layer("bit_product", bits, bias, (column_scales, scales, None, None))
    return emit_layer(b, layer, post, extras)


def _sums(patches: Patches, zero: Tensor | None) -> Tensor:
    levels, zeros = _unsigned_input(
        patches, zero or Tensor.constant(np.zeros((), patches.source.dtype))
    )
    layer = patches.layer(
        "int8_product", levels, None, (None, None, zeros, None), np.int32, small_inputs=False
    )
    return emit_layer(patches.b, layer, (), ())


def _centred(b: Binder, weights: Tensor, zero: Tensor | None) -> Tensor:
    if weights.dtype not in (np.int8, np.uint8) or (zero and zero.dtype != weights.dtype):
        raise ValueError("its weights and their zero points must both be int8, or both uint8")
    return b.cast(
        weights if zero is None else binary("sub", b, b.cast(weights, np.int32), zero), np.int16
    )


@operator("integer_conv", all_but_batch)
def integer_conv(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    zero: Tensor | None,
    weights_zero: Tensor | None,
    *,
    window: Window,
    groups: int,
) -> Tensor:
    """The int32 sums."""
    if zero and zero.size != 1:
        raise ValueError("the input takes one zero point")
    column = weights_zero and b.reshape(weights_zero, (weights_zero.size,) + (1,) * (x.rank - 1))
    return _sums(Patches(b, x, _centred(b, weights, column), window, groups), zero)


def _contracted(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    if index > 1:
        return all_axes(index, arguments, attributes)
    return [-2 if index and arguments[1].rank > 1 else -1]


@operator("integer_matmul", _contracted)
def integer_matmul(
    b: Binder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    """The int32 sums. A zero point may be given for each row of `left`, or column of `right`."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = batch + left.shape[-2:-1] + (right.shape[-1:] if right.rank > 1 else ())
    zero = left_zero or Tensor.constant(np.zeros((), left.dtype))
    zero = b.reshape(zero, (zero.size, 1)) if zero.rank == 1 and left.rank > 1 else zero
    right = _centred(b, right, right_zero)
    right = right if right.rank > 1 else b.reshape(right, (right.size, 1))
    if right.rank == 2:
        parts = [(left, right, zero.broadcast(left.shape))]
    else:
        rows = (*batch, *(1, *left.shape)[-2:])
        whole = (
            left.broadcast(rows),
            right.broadcast(batch + right.shape[-2:]),
            zero.broadcast(rows),
        )
        parts = [tuple(_matrix(x, place) for x in whole) for place in np.ndindex(batch)]  # type: ignore[misc]
    products = [_sums(Patches(b, x, w.permuted((1, 0)), None), z) for x, w, z in parts]
    return b.reshape(concat(b, *products, axis=0) if len(products) > 1 else products[0], shape)


def _matrix(x: Tensor, place: Sequence[int]) -> Tensor:
    shift = sum(index * stride for index, stride in zip(place, x.strides, strict=False))
    return x.view(x.shape[-2:], x.strides[-2:], shift)
