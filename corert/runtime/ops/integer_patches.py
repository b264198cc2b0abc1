"""Lays a dense layer or a convolution out as the one integer product that the kernels compute."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from corert.runtime import native
from corert.runtime.binder import Binder
from corert.runtime.ops.post_ops import Layer
from corert.runtime.ops.window import Window
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor, channels_last

STEP_BYTES = 8
"""A kernel reads up to this much at a time, so it may pass the last input, to no effect."""


class Patches:
    """The inputs that each output position is computed from. A dense layer has no `window`.

    An item is what shares one scale: an image of a convolution, or a row of a dense layer.
    `source` is the input as [items, depth, height, width, channels].
    """

    def __init__(
        self, b: Binder, x: Tensor, weights: Tensor, window: Window | None, groups: int = 1
    ) -> None:
        self.b, self.groups, self.is_dense = b, groups, window is None
        self.channel_axis = x.rank - 1 if window is None else 1
        if (
            weights.rank != (2 if window is None else x.rank)
            or x.shape[self.channel_axis] != weights.shape[1] * groups
            or weights.shape[0] % groups
        ):
            raise ValueError(
                f"weights {list(weights.shape)} in {groups} groups do not fit the input "
                f"{list(x.shape)}"
            )
        self.weights = weights.permuted(channels_last(weights.rank))
        self.kernel = _three(weights.shape[2:], 1)
        self.positions = self.strides = self.dilations = _three((), 1)
        self.before = self.after = _three((), 0)
        if window is None:
            self.shape = (*x.shape[:-1], weights.shape[0])
            x = b.rows(x)
        else:
            at = window.place(x.shape[2:], weights.shape[2:])
            self.shape = (x.shape[0], weights.shape[0], *at.outputs)
            self.positions, self.strides, self.dilations = (
                _three(each, 1) for each in (at.outputs, at.strides, at.dilations)
            )
            self.before, self.after = _three(at.before, 0), _three(at.after, 0)
            x = b.arrange(x, channels_last(x.rank)).permuted(channels_last(x.rank))
        self.source = x.view(
            (x.shape[0], *_three(x.shape[1:-1], 1), x.shape[-1]),
            (x.strides[0], *_three(x.strides[1:-1], 0), 1),
        )
        self.items, self.channels = x.shape[0], x.shape[-1]
        self.is_padded = any((*self.before, *self.after))
        self.is_pointwise = prod(self.kernel) == 1 and not self.is_padded
        if self.is_pointwise:
            for axis, (count, stride) in enumerate(zip(self.positions, self.strides, strict=True)):
                self.source = self.source.narrowed(axis + 1, 0, count, stride)
            self.strides = _three((), 1)
        self.padded = tuple(
            map(sum, zip(self.before, self.source.shape[1:4], self.after, strict=True))
        )

    def pad_to_tiles(self, side: int) -> None:
        """Adds padding, so that the outputs' height and width could be multiples of `side`."""
        depth, *sizes = self.padded
        spare = (-count % side for count in self.positions[1:])
        self.padded, self.is_padded = (depth, *map(sum, zip(sizes, spare, strict=True))), True

    def per_item(self, x: Tensor) -> Tensor:
        """A scalar, or a tensor of the input's shape that is constant within each item."""
        if x.size == 1:
            return x.view((self.items,), (0,))
        if self.is_dense:
            return self.b.reshape(x.narrowed(x.rank - 1, 0, 1), (self.items,))
        return x.view(x.shape[:1], x.strides[:1])

    def taps(self, steps: Sequence[int], whole_lines: bool = False) -> list[int]:
        """A patch's offsets, given those of the next pixel on each axis."""
        counts = (*self.kernel[:2], 1) if whole_lines else self.kernel
        axes = zip(counts, self.dilations, steps, strict=True)
        return list(
            map(sum, product(*([i * gap * step for i in range(n)] for n, gap, step in axes)))
        )

    def stage(
        self, kernel: str, vectors: Sequence[Tensor], dtype: Any, width: int, **attributes: Any
    ) -> Tensor:
        """The source with its padding, written by `kernel` as `width` numbers for each pixel."""
        shape = (self.items, *self.padded, width)
        flat = self.b.empty([prod(shape) + STEP_BYTES - 1], dtype, [self.source, *vectors])
        staged = self.b.reshape(flat.narrowed(0, 0, prod(shape)), shape)
        if staged.size:
            self.b.emit(kernel, [self.source, *vectors, staged], before=self.before, **attributes)
        return staged

    def layer(
        self,
        kernel: str,
        inputs: Tensor,
        bias: Tensor | None,
        trailing: tuple[Tensor | None, ...],
        dtype: Any = np.float32,
        **attributes: Any,
    ) -> Layer:
        """The product of the weights with `inputs`: the source, or what `stage` gave."""
        width, steps = inputs.shape[4], inputs.strides[1:4]
        is_bits = kernel == "bit_product"
        whole_lines = (
            self.groups == 1
            and self.dilations[2] == 1
            and steps[2] == width
            and not (is_bits and self.channels % 4)
        )
        taps = self.taps(steps, whole_lines)
        run = width * self.kernel[2] if whole_lines else width // self.groups
        unit = 1 if is_bits or inputs.dtype == np.float32 else STEP_BYTES // inputs.dtype.itemsize
        reach = taps[-1] + width - width // self.groups + -(-run // unit) * unit
        rows = inputs.view(
            (self.items, *self.positions, reach),
            (inputs.strides[0], *(a * b for a, b in zip(steps, self.strides, strict=True)), 1),
        )
        rank, columns = len(self.shape), self.weights.shape[0]
        return Layer(
            kernel=kernel,
            operands=(rows, self.weights, bias and self.b.arrange(bias)),
            shape=self.shape,
            order=tuple(range(rank)) if self.is_dense else channels_last(rank),
            channel_axis=self.channel_axis,
            kernel_shape=(self.items, columns) if self.is_dense else self.shape,
            kernel_order=(0, 1) if self.is_dense else channels_last(rank),
            attributes={
                "flops": 2 * prod(self.shape) * prod(self.weights.shape[1:]),
                "vnni": native.HAS_VNNI,
                "taps": taps,
                "groups": self.groups,
                "group_stride": width // self.groups,
                **attributes,
            },
            trailing=trailing,
            dtype=dtype,
        )


def _three(sizes: Sequence[int], filler: int) -> Shape:
    return (filler,) * (3 - len(sizes)) + tuple(sizes)
