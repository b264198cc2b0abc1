"""An input that is given as its columns. A table may have thousands, so slicing visits none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Columns:
    """A [rows, len(vectors)] input. The vectors are dense, and each of any numeric type."""

    vectors: Sequence[np.ndarray]
    types: str
    """NumPy's letter for each vector."""
    dtype: np.dtype
    rows: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.vectors)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "Columns":
        return Columns(self.vectors, self.types, self.dtype, self.rows[rows])

    def repeat(self, copies: int, axis: int) -> "Columns":
        vectors = [vector.repeat(copies, axis) for vector in arrays_of(self)]
        return Columns(vectors, self.types, self.dtype, range(len(self) * copies))


Feed = np.ndarray | Columns


def arrays_of(feed: Feed) -> Sequence[np.ndarray]:
    if not isinstance(feed, Columns):
        return (feed,)
    if len(feed) == len(feed.vectors[0]):
        return feed.vectors
    return [vector[feed.rows.start : feed.rows.stop] for vector in feed.vectors]


def layout_of(feed: Feed) -> tuple[object, ...]:
    """All that a binding depends on."""
    if isinstance(feed, Columns):
        return feed.types, len(feed)
    return feed.dtype, feed.shape, feed.strides
