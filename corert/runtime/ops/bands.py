"""A 1x1 and a depthwise convolution, a band of rows at a time if what lies between is large."""

from dataclasses import replace
from typing import Any

from corert.runtime.binder import Binder
from corert.runtime.operator import all_but_batch, operator
from corert.runtime.ops.convolution import conv
from corert.runtime.ops.movement import concat
from corert.runtime.tensor import Tensor, channels_last

BANDED_FROM_BYTES = 8 << 20
"""Of one image between the two layers. Below it, the last-level cache holds the whole."""

_BAND_BYTES = 2 << 20
_LEAST_BAND_ROWS = 8  # Neighbouring bands both compute the rows at their edge.


@operator("banded_convs", all_but_batch)
def banded_convs(
    b: Binder,
    x: Tensor,
    pointwise: Tensor,
    pointwise_bias: Tensor | None,
    depthwise: Tensor,
    depthwise_bias: Tensor | None,
    *,
    first: dict[str, Any],
    second: dict[str, Any],
) -> Tensor:
    def both(part: Tensor, **changes: Any) -> Tensor:
        between = conv(b, part, pointwise, pointwise_bias, **first)
        return conv(b, between, depthwise, depthwise_bias, **(second | changes))

    images, _, height, width = x.shape
    row_bytes = 4 * pointwise.shape[0] * width
    if row_bytes * height < BANDED_FROM_BYTES or images == 0:
        return both(x)
    x = b.arrange(x, channels_last(4))
    place = second["window"].place((height, width), depthwise.shape[2:])
    stride, reach = place.strides[0], (depthwise.shape[2] - 1) * place.dilations[0] + 1
    if max(place.before[0], place.after[0]) >= reach:
        return both(x)
    step = max(_BAND_BYTES // (row_bytes * stride), _LEAST_BAND_ROWS)

    def band(image: Tensor, row: int) -> Tensor:
        top = row * stride - place.before[0]
        bottom = top + (min(step, place.outputs[0] - row) - 1) * stride + reach
        pads = max(-top, 0), place.before[1], max(bottom - height, 0), place.after[1]
        rows = image.narrowed(2, max(top, 0), min(bottom, height) - max(top, 0))
        return both(rows, window=replace(second["window"], pads=pads, auto_pad="NOTSET"))

    def whole(image: Tensor) -> Tensor:
        return concat(b, *(band(image, row) for row in range(0, place.outputs[0], step)), axis=2)

    return concat(b, *(whole(x.narrowed(0, index, 1)) for index in range(images)), axis=0)
