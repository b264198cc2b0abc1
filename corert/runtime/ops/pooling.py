"""Max and average pooling."""

from dataclasses import replace
from math import prod

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import first_input, operator
from corert.runtime.ops.elementwise import binary
from corert.runtime.ops.window import Placement, Window
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor, channels_last


@operator("pool", first_input(lambda x, attributes: range(2, x.rank)))
def pool(b: Binder, x: Tensor, *, kind: str, kernel: Shape, window: Window) -> Tensor:
    """`kind` is max, average or average_with_padding."""
    placement = window.place(x.shape[2:], kernel)
    pooled = _pool(b, x, kind, kernel, placement)
    if kind != "average_with_padding" or not any(placement.overhang):
        return pooled
    # ONNX counts the padding in an average, but not what a last window reaches beyond it.
    padded = tuple(map(sum, zip(x.shape[2:], placement.before, placement.after, strict=True)))
    ones = Tensor.constant(np.ones((1, 1, *padded), np.float32))
    none = [0] * len(kernel)
    share = _pool(b, ones, kind, kernel, replace(placement, before=none, after=none))
    return binary("div", b, pooled, share)


def _pool(b: Binder, x: Tensor, kind: str, kernel: Shape, placement: Placement) -> Tensor:
    order, shape = channels_last(x.rank), x.shape[:2] + placement.outputs
    return b.step(
        "pool",
        [b.arrange(x, order)],
        shape,
        x.dtype,
        order,
        flops=prod(shape) * prod(kernel),
        kind=kind,
        window=kernel,
        **placement.attributes,
    )
