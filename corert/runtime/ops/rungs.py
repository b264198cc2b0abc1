"""Runs a float32 layer on the rung that the mix names for it."""

from collections.abc import Callable, Sequence

import numpy as np

from corert.runtime import native
from corert.runtime import weights as store
from corert.runtime.binder import Binder
from corert.runtime.mix import Rung, Watch, layer_name, may_lower
from corert.runtime.ops.elementwise import binary, unary
from corert.runtime.ops.integer_layers import int8_layer, int16_layer
from corert.runtime.ops.integer_levels import dynamic_levels
from corert.runtime.ops.post_ops import PostOp, emit_layer
from corert.runtime.ops.reduction import reduce
from corert.runtime.ops.window import Window
from corert.runtime.tensor import Tensor, channels_last

_LARGEST_LEVEL = 127
_BFLOAT16 = Rung("bf16")


def in_integers(
    b: Binder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    extras: Sequence[Tensor],
    post: Sequence[PostOp],
    window: Window | None = None,
    groups: int = 1,
) -> Tensor | None:
    """The layer's output, or None unless it is to run in integers. A dense one has no `window`."""
    rung = _rung(b, x, weights, groups)
    if rung is None or rung == _BFLOAT16:
        return None
    channel_axis = x.rank - 1 if window is None else 1
    if isinstance(rung, Watch):
        _watch(b, x, channel_axis, rung.peaks)
        return None
    if rung.name == "int16":
        return emit_layer(b, int16_layer(b, x, weights, bias, window, groups), post, extras)
    # Layers that come from one node of the model share a name, and may differ in size.
    rung = rung if len(rung.smoothing) == x.shape[channel_axis] else Rung(rung.name)
    levels, scale, zero = _input_levels(b, x, channel_axis, rung)
    whole, steps = _weight_levels(weights, groups, rung)
    return int8_layer(
        b, levels, whole, bias, steps, scale, zero, *extras, window=window, groups=groups, post=post
    )


def float_operands(b: Binder, x: Tensor, weights: Tensor, groups: int = 1) -> tuple[Tensor, Tensor]:
    """An input without gaps and its weights, rounded if the layer is to run in bf16.

    Where the CPU has bf16, the input becomes uint16 bits, and oneDNN rounds the weights as it packs
    them. Elsewhere both stay float32, which holds their products exactly, so the sums are the same.
    """
    if _rung(b, x, weights, groups) != _BFLOAT16:
        return x, weights
    if native.HAS_BFLOAT16:
        bits = b.step("reorder", [x.view([x.size], [1])], [x.size], np.uint16)
        return bits.view(x.shape, x.strides), weights

    def fill(target: np.ndarray) -> None:
        rounded = unary("round_to_bfloat16", b, weights).value
        target.view(np.float32).reshape(weights.shape)[...] = rounded

    stored = _derived(weights, "bf16", 4 * weights.size, fill).view(np.float32)
    rounded = b.arrange(unary("round_to_bfloat16", b, x), x.order)
    return rounded.view(x.shape, x.strides), Tensor.constant(stored.reshape(weights.shape))


def _rung(b: Binder, x: Tensor, weights: Tensor, groups: int) -> Rung | Watch | None:
    fits = weights.known and x.size and not x.known and may_lower(weights.shape, groups)
    return b.mix.get(layer_name(b.node.origins)) if fits and b.mix and b.node else None


def _derived(
    weights: Tensor, form: str, size: int, fill: Callable[[np.ndarray], None]
) -> np.ndarray:
    """Bytes that are computed from the weights. The weight store keeps them for later bindings."""
    assert weights.buffer.array is not None
    layout = f"{form} {weights.offset} {weights.shape} {weights.strides}"
    return store.packed(weights.buffer.array, layout, size, fill)


def _watch(b: Binder, x: Tensor, channel_axis: int, peaks: np.ndarray) -> None:
    if len(peaks) == x.shape[channel_axis]:
        others = np.delete(np.arange(x.rank), channel_axis)
        sizes, kept = unary("abs", b, x), Tensor.constant(peaks)
        largest = reduce(b, sizes, others, kind="max", keep=False) if len(others) else sizes
        b.copy(binary("max", b, largest, kept), kept)


def _input_levels(b: Binder, x: Tensor, channel_axis: int, rung: Rung) -> list[Tensor]:
    """Each image, or each row of a dense layer, gets a grid that spans its own values."""
    is_dense = channel_axis == x.rank - 1
    items = b.rows(x) if is_dense else b.arrange(x, channels_last(x.rank))
    if rung.smoothing:
        factors = (1 / rung.factors).reshape(-1, *[1] * (items.rank - 2))
        items = binary("mul", b, items, Tensor.constant(factors))
    levels, *grid = dynamic_levels(b, items, axis=0)
    if not is_dense:
        return [levels, *grid]
    each_row = (*x.shape[:-1], 1)
    return [b.reshape(levels, x.shape), *(b.reshape(g.narrowed(1, 0, 1), each_row) for g in grid)]


def _weight_levels(weights: Tensor, groups: int, rung: Rung) -> tuple[Tensor, Tensor]:
    """Whole numbers, and each output's step."""
    outputs, inputs = weights.shape[:2]

    def smoothed() -> np.ndarray:
        values = weights.value.reshape(groups, outputs // groups, inputs, -1)
        if rung.smoothing:
            values = values * rung.factors.reshape(groups, 1, inputs, 1)
        return values.reshape(outputs, inputs, -1)

    def fill_steps(target: np.ndarray) -> None:
        # Without VNNI, the kernel needs a second step for neighbours whose sum is out of range.
        values = smoothed()
        pairs = values[:, : inputs - 1 : 2] + values[:, 1::2]
        peaks = np.maximum(*(np.abs(each).max(axis=(1, 2), initial=0) for each in (values, pairs)))
        target.view(np.float32)[:outputs] = peaks / _LARGEST_LEVEL

    def fill_levels(target: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            whole = np.nan_to_num(np.rint(smoothed() / steps[:, None, None]), posinf=0, neginf=0)
        target.view(np.int8)[:] = whole.clip(-_LARGEST_LEVEL, _LARGEST_LEVEL).reshape(-1)

    form = f"{groups} {rung.smoothing.hex()}"
    # Large weights are not read again for their steps, which are padded to a size that is stored.
    size = max(4 * outputs, min(4 * weights.size, store.SHARED_FROM_BYTES))
    padded = _derived(weights, f"int8 paired steps {form}", size, fill_steps)
    steps = padded.view(np.float32)[:outputs]
    levels = _derived(weights, f"int8 paired levels {form}", weights.size, fill_levels)
    return Tensor.constant(levels.view(np.int8).reshape(weights.shape)), Tensor.constant(steps)
