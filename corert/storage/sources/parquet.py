"""Parquet files."""

from collections.abc import Generator, Iterator
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from corert.storage.sources.base import BATCH_BYTES, Handle, Layout, Rows, once_for_a_schema
from corert.storage.sources.damage import refusing_damage
from corert.storage.sources.opening import is_remote, open_seekable

_FIRST_BATCH_ROWS = 16
_MOST_BATCH_ROWS = 1 << 16
_COLUMN_BYTES, _WIDEST_BATCH_BYTES = 128 << 10, 128 << 20
"""Each column of a batch has a fixed cost, so a table of many gets larger batches."""
_MOST_PREFETCH_BYTES = 128 << 20


class _Selection(NamedTuple):
    leaves: list[int]
    row_bytes: int | None
    """Where all rows have one size."""


def describe(handle: Handle) -> Layout:
    with refusing_damage(handle, "Parquet"), open_seekable(handle) as file:
        reader = _open(file)
        groups = [reader.metadata.row_group(i) for i in range(reader.num_row_groups)]
        starts = tuple(accumulate((group.num_rows for group in groups), initial=0))
        largest = max((group.total_byte_size for group in groups), default=0)
        return Layout(reader.schema_arrow, starts[-1], starts[:-1] or (0,), index=largest)


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    # Far storage gets few large requests. Without a buffer size Arrow holds whole column chunks.
    remote = is_remote(handle)
    prefetch = remote and layout.index <= _MOST_PREFETCH_BYTES
    buffer_size = max(1 << 18, (32 << 20) // len(columns)) if remote else 1 << 14
    with refusing_damage(handle, "Parquet"), open_seekable(handle) as file:
        if isinstance(file, pa.BufferReader):
            reader = _open(file)
        else:
            reader = _open(file, prefetch, 0 if prefetch else buffer_size)
        selection = _select(layout.schema, columns)
        for group in range(split, reader.num_row_groups):
            yield from _read_group(reader, group, selection)


def _open(file: pa.NativeFile, prefetch: bool = False, buffer_size: int = 0) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(
        file,
        pre_buffer=prefetch,
        buffer_size=buffer_size,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


@once_for_a_schema
def _select(schema: pa.Schema, columns: list[str]) -> _Selection:
    # By position, since a dot in a name would be taken for a path into a struct.
    wanted = set(columns)
    owners = [field.name for field in schema for _ in range(_count_leaves(field.type))]
    leaves = [index for index, name in enumerate(owners) if name in wanted]
    kinds = [schema.field(name).type for name in columns]
    fixed = all(map(pa.types.is_primitive, kinds))
    return _Selection(leaves, sum(max(1, kind.bit_width // 8) for kind in kinds) if fixed else None)


def _count_leaves(kind: pa.DataType) -> int:
    """How many of Parquet's columns hold one of this type."""
    if isinstance(kind, pa.BaseExtensionType):
        return _count_leaves(kind.storage_type)
    return sum(_count_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


def _read_group(reader: pq.ParquetReader, group: int, selection: _Selection) -> Iterator[Rows]:
    """Where rows differ in size, batches start small: stored sizes can understate it by far."""
    leaves, row_bytes = selection
    metadata = reader.metadata.row_group(group)
    room = min(max(BATCH_BYTES, _COLUMN_BYTES * len(leaves)), _WIDEST_BATCH_BYTES)
    # No row is larger than its whole group.
    most = size = min(_MOST_BATCH_ROWS, room // max(1, row_bytes or metadata.total_byte_size))
    if size >= metadata.num_rows > 0:
        yield Rows(reader.read_row_group(group, leaves, use_threads=False))
        return
    if not row_bytes:
        stored = sum(metadata.column(leaf).total_uncompressed_size for leaf in leaves)
        most = min(_MOST_BATCH_ROWS, room * metadata.num_rows // max(1, stored))
        size = min(most, max(size, _FIRST_BATCH_ROWS))
    for batch in reader.iter_batches(max(1, size), [group], leaves, use_threads=False):
        if not row_bytes:
            fitting = room * batch.num_rows // max(1, batch.get_total_buffer_size())
            size = max(1, min(most, fitting, size * 16))
            reader.set_batch_size(size)
        yield Rows(pa.Table.from_batches([batch]))
