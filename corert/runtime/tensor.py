"""Tensors while a graph is bound: a place in a buffer, a shape and strides, and perhaps values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from corert.runtime.native import element_strides
from corert.runtime.program import Shape


@dataclass(eq=False, slots=True)
class Buffer:
    """A constant, an array of the caller's, or else a stretch of the arena."""

    size: int
    """In bytes."""
    array: np.ndarray | None = None
    external: bool = False
    parent: "Buffer | None" = None
    """The larger buffer that this one was moved into, so that a concatenation needs no copy."""
    start: int = 0
    """The byte offset in the parent, or in the arena."""
    rectified: bool = False
    """Whether a ReLU wrote it, so that many of its values are likely to be zero."""

    @property
    def root(self) -> "Buffer":
        return self if self.parent is None else self.parent.root

    @property
    def in_arena(self) -> bool:
        return self.array is None and not self.external


@dataclass(eq=False, slots=True)
class Tensor:
    """Strides and the offset count elements. A layout is nothing but an order of strides."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def constant(array: np.ndarray) -> "Tensor":
        array = addressable(array)
        if array.flags.c_contiguous:
            flat = array
        else:
            span = 1 + sum(
                (n - 1) * s for n, s in zip(array.shape, element_strides(array), strict=True)
            )
            flat = as_strided(array, (span,), (array.itemsize,), writeable=False)
        return Tensor(Buffer(flat.nbytes, flat), array.dtype, array.shape, element_strides(array))

    @staticmethod
    def unknown(shape: Shape, dtype: np.dtype) -> "Tensor":
        """A stand-in for data, to bind with and not to run."""
        return Tensor(Buffer(0, external=True), dtype, shape, dense_strides(shape))

    @property
    def known(self) -> bool:
        """Whether its values follow from constants and input shapes alone."""
        return self.buffer.array is not None

    @property
    def value(self) -> np.ndarray:
        array = self.buffer.array
        assert array is not None
        if self.dtype.hasobject:
            return array
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        width = self.dtype.itemsize
        strides = tuple(stride * width for stride in self.strides)
        return np.ndarray(self.shape, self.dtype, array.data, self.offset * width, strides)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost in memory."""
        moving = [axis for axis, extent in enumerate(self.shape) if extent != 1]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(axis if n == 1 else next(ranked) for axis, n in enumerate(self.shape))

    @property
    def result_order(self) -> Shape:
        """The order that a result keeps: this tensor's own, or row-major if it is broadcast."""
        return tuple(range(self.rank)) if 0 in self.strides else self.order

    @property
    def fills_buffer(self) -> bool:
        return self.size * self.dtype.itemsize == self.buffer.size and self.is_dense(self.order)

    def axis(self, axis: int) -> int:
        return positive_axis(axis, self.rank)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        return self.has_strides(dense_strides(self.shape, order))

    def has_strides(self, strides: Shape) -> bool:
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True)
        )

    def view(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "Tensor":
        return Tensor(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def permuted(self, axes: Sequence[int]) -> "Tensor":
        return self.view([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def unpermuted(self, axes: Sequence[int]) -> "Tensor":
        """Undoes `permuted(axes)`."""
        return self.permuted(sorted(range(len(axes)), key=axes.__getitem__))

    def narrowed(self, axis: int, start: int, count: int, step: int = 1) -> "Tensor":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.view(shape, strides, start * self.strides[axis] if count else 0)

    def broadcast(self, shape: Shape) -> "Tensor":
        if shape == self.shape:
            return self
        added = len(shape) - self.rank
        if added < 0 or any(
            n not in (1, m) for n, m in zip(self.shape, shape[added:], strict=True)
        ):
            raise ValueError(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
        kept = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * added + kept)

    def reshaped(self, shape: Shape) -> "Tensor | None":
        """A view with another shape, or None where these strides allow none."""
        if prod(shape) != self.size:
            raise ValueError(f"shape {list(self.shape)} cannot be reshaped to {list(shape)}")
        if self.size == 0:
            return self.view(shape, dense_strides(shape))
        old = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        strides: list[int] = []
        left, stride = 1, 1
        for extent in reversed(shape):
            if left == 1 and extent != 1:
                left, stride = old.pop()
            while left % extent:
                outer_extent, outer_stride = old.pop()
                if outer_stride != stride * left:
                    return None
                left *= outer_extent
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self.view(shape, strides[::-1])


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is outside a tensor of rank {rank}")
    return int(axis) % rank


def is_per_channel(shape: Shape, rank: int, axis: int, channels: int) -> bool:
    """Whether this shape broadcasts as one value, or as one for each channel along `axis`."""
    aligned = (1,) * (rank - len(shape)) + shape
    return len(shape) <= rank and aligned[axis] == prod(shape) in (1, channels)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def addressable(array: np.ndarray) -> np.ndarray:
    """The array itself if native code can walk it, else a copy that it can."""
    walkable = array.flags.aligned and all(
        s >= 0 and s % array.itemsize == 0 for s in array.strides
    )
    return array if walkable else array.copy()
