"""Spark ML's vectors. Type 1 is dense. Type 0 has a `size`, and `values` at its `indices`."""

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_numpy, plain, to_numpy
from corert.columns.batch import Findings
from corert.runtime.rows import offsets_of

_LONGEST = 1 << 24
_DENSE_AT_ONCE = 1 << 22


def rows_at_once(column: pa.ChunkedArray) -> int:
    sizes = [_integers(_fields(chunk).get("size"), len(chunk)) for chunk in column.chunks]
    longest = max((size[size <= _LONGEST].max(initial=1) for size in sizes), default=1)
    return max(1, int(_DENSE_AT_ONCE // longest))


def as_lists(vectors: pa.Array, name: str, rows: np.ndarray, findings: Findings) -> pa.Array:
    """Dense vectors, and a null for each bad one."""
    fields, count = _fields(vectors), len(vectors)
    kinds, sizes = _integers(fields["type"], count), _integers(fields.get("size"), count)
    stored, values = _flat(fields["values"], count)
    placed, indices = _flat(fields.get("indices"), count)
    sparse = kinds == 0
    bad = ~to_numpy(fields["values"].is_valid()) | ~(sparse | (kinds == 1))
    bad |= sparse & ((placed != stored) | (sizes < 0) | (sizes > _LONGEST))

    places, whose = _integers(indices, len(indices)), np.repeat(np.arange(count), placed)
    misplaced = (places < 0) | (places >= sizes[whose])
    misplaced[1:] |= (whose[1:] == whose[:-1]) & (places[1:] <= places[:-1])
    bad[whose[misplaced & sparse[whose]]] = True
    malformed = bad & to_numpy(vectors.is_valid())
    findings.fail(rows[malformed], f"Column {name!r} holds a malformed Spark vector.")

    offsets = offsets_of(np.where(bad, 0, np.where(sparse, sizes, stored))).astype(np.int64)
    owners = np.repeat(np.arange(count), stored)
    within = np.arange(len(owners)) - offsets_of(stored)[owners]
    within[(sparse & ~bad)[owners]] = places[(sparse & ~bad)[whose]]
    kept = ~bad[owners]
    targets = (offsets[owners] + within)[kept]
    values = values.cast(pa.float64(), safe=False)
    dense, valid = np.zeros(offsets[-1]), None
    dense[targets] = to_numpy(values)[kept]
    if values.null_count:
        valid = np.ones(len(dense), bool)
        valid[targets] = to_numpy(values.is_valid())[kept]
    return pa.LargeListArray.from_arrays(
        from_numpy(offsets), from_numpy(dense, valid), mask=from_numpy(bad)
    )


def _fields(vectors: pa.Array) -> dict[str, pa.Array]:
    vectors = plain(vectors)
    return dict(zip(vectors.type.names, map(plain, vectors.flatten()), strict=True))


def _integers(array: pa.Array | None, count: int) -> np.ndarray:
    """-1 for a null."""
    if array is None or array.null_count == count:
        return np.full(count, -1, np.int64)
    with np.errstate(invalid="ignore"):
        return np.where(to_numpy(array.is_valid()), to_numpy(array).astype(np.int64), -1)


def _flat(lists: pa.Array | None, count: int) -> tuple[np.ndarray, pa.Array]:
    """The length of each list, and their items end to end."""
    if lists is None or lists.null_count == count:
        return np.zeros(count, np.int64), pa.nulls(0)
    return np.maximum(_integers(lists.value_lengths(), count), 0), lists.flatten()
