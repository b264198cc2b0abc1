"""Parquet files."""

from collections.abc import Generator, Iterator
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from corert.storage.sources.base import BATCH_BYTES, Handle, Layout, Rows
from corert.storage.sources.opening import is_remote, open_seekable, refusing_damage

_FIRST_BATCH_ROWS = 16
_MOST_BATCH_ROWS = 1 << 16
_COLUMN_BYTES, _WIDEST_BATCH_BYTES = 128 << 10, 128 << 20
"""Each column of a batch has a fixed cost, so a table of many gets larger batches."""
_MOST_PREFETCH_BYTES = 128 << 20


def describe(handle: Handle) -> Layout:
    with refusing_damage(handle, "Parquet"), open_seekable(handle) as file:
        parquet = pq.ParquetFile(file)
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        starts = tuple(accumulate((group.num_rows for group in groups), initial=0))
        largest = max((group.total_byte_size for group in groups), default=0)
        return Layout(parquet.schema_arrow, starts[-1], starts[:-1] or (0,), index=largest)


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    # Far storage gets few large requests. Without a buffer size Arrow holds whole column chunks.
    remote = is_remote(handle)
    prefetch = remote and layout.index <= _MOST_PREFETCH_BYTES
    buffer_size = max(1 << 18, (32 << 20) // len(columns)) if remote else 1 << 14
    with refusing_damage(handle, "Parquet"), open_seekable(handle) as file:
        parquet = pq.ParquetFile(
            file,
            pre_buffer=prefetch,
            buffer_size=0 if prefetch else buffer_size,
            page_checksum_verification=True,
        )
        # By position, since a dot in a name would be taken for a path into a struct.
        wanted = set(columns)
        leaves = [i for i, path in enumerate(parquet.reader.column_paths) if path[0] in wanted]
        kinds = [layout.schema.field(name).type for name in columns]
        fixed = all(map(pa.types.is_primitive, kinds))
        row_bytes = sum(max(1, kind.bit_width // 8) for kind in kinds) if fixed else None
        for group in range(split, parquet.num_row_groups):
            yield from _read_group(parquet, group, leaves, row_bytes)


def _read_group(
    parquet: pq.ParquetFile, group: int, leaves: list[int], row_bytes: int | None
) -> Iterator[Rows]:
    """Where rows differ in size, batches start small: stored sizes can understate it by far."""
    metadata = parquet.metadata.row_group(group)
    stored = sum(metadata.column(leaf).total_uncompressed_size for leaf in leaves)
    room = min(max(BATCH_BYTES, _COLUMN_BYTES * len(leaves)), _WIDEST_BATCH_BYTES)
    stored_row = row_bytes or stored / max(1, metadata.num_rows)
    most = min(_MOST_BATCH_ROWS, max(1, int(room / max(1, stored_row))))
    size = most if row_bytes else min(most, _FIRST_BATCH_ROWS)
    for batch in parquet.reader.iter_batches(size, [group], leaves, use_threads=False):
        if not row_bytes:
            fitting = room * batch.num_rows // max(1, batch.get_total_buffer_size())
            size = max(1, min(most, fitting, size * 16))
            parquet.reader.set_batch_size(size)
        yield Rows(pa.Table.from_batches([batch]))
