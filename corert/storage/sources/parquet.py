"""Parquet files."""

from collections.abc import Generator, Iterator
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from corert.storage.sources.base import BATCH_BYTES, Handle, Layout, Rows
from corert.storage.sources.opening import is_remote, open_seekable, refusing_damage

_FIRST_BATCH_ROWS = 16
_MOST_BATCH_ROWS = 1 << 16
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
        fixed = all(pa.types.is_primitive(layout.schema.field(name).type) for name in columns)
        for group in range(split, parquet.num_row_groups):
            yield from _read_group(parquet, group, leaves, fixed)


def _read_group(
    parquet: pq.ParquetFile, group: int, leaves: list[int], fixed_width: bool
) -> Iterator[Rows]:
    """Stored sizes can understate decoded ones by far, so batches start small and grow."""
    metadata = parquet.metadata.row_group(group)
    stored = sum(metadata.column(leaf).total_uncompressed_size for leaf in leaves)
    most = min(_MOST_BATCH_ROWS, max(1, BATCH_BYTES * metadata.num_rows // max(1, stored)))
    size = min(most, BATCH_BYTES // (4 * len(leaves)) if fixed_width else _FIRST_BATCH_ROWS)
    for batch in parquet.reader.iter_batches(max(1, size), [group], leaves, use_threads=False):
        if not fixed_width:
            fitting = BATCH_BYTES * batch.num_rows // max(1, batch.get_total_buffer_size())
            size = max(1, min(most, fitting, size * 16))
            parquet.reader.set_batch_size(size)
        yield Rows(pa.Table.from_batches([batch]))
