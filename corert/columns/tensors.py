"""A list or tensor column as one tensor for each row."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_list, null_mask, plain, plain_type, to_numpy
from corert.columns.batch import Findings
from corert.columns.scalars import Feature
from corert.errors import RefusedError
from corert.runtime.rows import offsets_of

Shape = tuple[int | str, ...]


@dataclass(frozen=True)
class Tensors:
    """The rows' values end to end. The shape of a row that failed means nothing."""

    values: np.ndarray
    starts: np.ndarray
    shapes: np.ndarray

    def stack(self, chosen: np.ndarray) -> np.ndarray:
        """The chosen rows, which ascend and have one shape."""
        shape = self.shapes[chosen[0]].tolist()
        size, first = math.prod(shape), self.starts[chosen[0]]
        if self.starts[chosen[-1]] - first == size * (len(chosen) - 1):
            return self.values[first : first + size * len(chosen)].reshape(len(chosen), *shape)
        windows = np.lib.stride_tricks.sliding_window_view(self.values, size)
        return windows[self.starts[chosen]].reshape(len(chosen), *shape)


def element_type(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """The type of the innermost values, and how many lists deep they lie."""
    if not is_list(kind):
        return plain_type(kind), 0
    inner, depth = element_type(plain_type(kind).value_type)
    return inner, depth + 1


def row_shape(column: pa.Field, wanted: Shape | None) -> Shape:
    """The shape that the model wants of one row, checked against what the column's type says."""
    depth = element_type(column.type)[1]
    stated: Shape | None = None
    if isinstance(column.type, pa.FixedShapeTensorType):
        stated = tuple(column.type.shape)
        if list(column.type.permutation or []) != sorted(column.type.permutation or []):
            raise RefusedError(f"Column {column.name!r} has permuted axes. Store it in C order.")
    if wanted is None:
        return stated or ("size",) * depth
    if stated is not None and len(stated) == len(wanted):
        if all(
            isinstance(size, str) or size == has for size, has in zip(wanted, stated, strict=True)
        ):
            return stated
    elif depth == len(wanted) or (depth == 1 and sum(isinstance(n, str) for n in wanted) <= 1):
        return wanted
    found = f"the shape {list(stated)}" if stated else f"{depth} levels of lists"
    raise RefusedError(
        f"Column {column.name!r} has {found}, but the model takes {list(wanted)} for each row."
    )


def read_tensors(
    array: pa.Array, feature: Feature, wanted: Shape, rows: np.ndarray, findings: Findings
) -> Tensors:
    name, array = feature.column, plain(array)
    if pa.types.is_null(array.type):
        array = pa.nulls(len(array), pa.list_(pa.null()))
    owners = np.arange(len(rows), dtype=np.int32)
    sides = []
    while is_list(array.type):
        lengths = to_numpy(array.value_lengths())
        if (nulls := null_mask(array)) is not None:
            findings.fail(rows[owners[nulls]], f"Column {name!r} is null.")
            lengths = np.where(nulls, 0, lengths)
        side = np.zeros(len(rows), np.int64)
        side[owners] = lengths
        findings.fail(rows[owners[side[owners] != lengths]], f"Column {name!r} is ragged.")
        sides.append(side)
        array = plain(array.flatten())
        if is_list(array.type):
            owners = np.repeat(owners, lengths)
    counts = np.bincount(owners, lengths, len(rows)).astype(np.int64)
    if feature.takes_as_it_is(array.type) and not array.null_count:
        values = to_numpy(array)
    else:
        values = feature.read(array, np.repeat(rows, counts), findings)

    found = shapes = np.stack(sides, axis=1)
    if len(sides) != len(wanted):
        free = counts // math.prod(size for size in wanted if isinstance(size, int))
        shapes = np.empty((len(rows), len(wanted)), np.int64)
        for axis, size in enumerate(wanted):
            shapes[:, axis] = size if isinstance(size, int) else free
    wrong = (shapes.prod(axis=1) != counts) | (counts == 0)
    for axis, size in enumerate(wanted):
        if isinstance(size, int):
            wrong |= shapes[:, axis] != size
    for shape, places in group_rows(found, np.flatnonzero(wrong)):
        reason = f"Column {name!r} has the shape {shape}, but the model takes {list(wanted)}."
        findings.fail(rows[places], reason)
    return Tensors(values, offsets_of(counts), shapes)


def group_rows(keys: np.ndarray, chosen: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """The chosen rows of a two-dimensional array, grouped by their content, in ascending order."""
    if not len(chosen):
        return []
    keys = keys[chosen]
    if (keys == keys[0]).all():
        return [(keys[0].tolist(), chosen)]
    order = np.lexsort(keys.T)
    changes = np.flatnonzero((keys[order[1:]] != keys[order[:-1]]).any(axis=1)) + 1
    return [(keys[group[0]].tolist(), chosen[group]) for group in np.split(order, changes)]
