"""Parquet files."""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from corert.storage.sources.base import BATCH_BYTES, Handle, Layout, Rows, once_for_a_schema
from corert.storage.sources.damage import (
    DECODING_ERRORS,
    DamageError,
    as_damage,
    attempt,
    empty_layout,
    refusing_damage,
    salvaged,
    text_columns,
    without_bad_text,
)
from corert.storage.sources.opening import is_remote, open_seekable
from corert.storage.sources.pandas_index import with_index
from corert.storage.sources.parquet_types import (
    footer_with_plain_lists,
    leaves_of,
    null_vectors,
    survey_int96,
    suspects,
    with_int96,
)
from corert.storage.spark import is_from_spark, with_spark_types

_FIRST_BATCH_ROWS = 16
_MOST_BATCH_ROWS = 1 << 16
_MOST_SALVAGE_ROWS = 1 << 10
_COLUMN_BYTES, _WIDEST_BATCH_BYTES = 128 << 10, 128 << 20
"""Each column of a batch has a fixed cost, so a table of many gets larger batches."""
_MOST_PREFETCH_BYTES = 128 << 20


class Index(NamedTuple):
    largest_group: int
    """In bytes."""
    int96_unit: str | None
    """None in a file with no such timestamps."""


class _Selection(NamedTuple):
    leaves: list[int]
    row_bytes: int | None
    """Where all rows have one size."""
    texts: list[str]


def describe(handle: Handle) -> Layout:
    if not handle.file.size:
        return empty_layout(handle)
    with refusing_damage(handle, "Parquet"), open_seekable(handle) as file:
        reader = _open(file)
        metadata, schema = reader.metadata, reader.schema_arrow
        groups = [metadata.row_group(i) for i in range(reader.num_row_groups)]
        starts = tuple(accumulate((group.num_rows for group in groups), initial=0))
        if starts[-1] != metadata.num_rows or min(starts) < 0:
            raise DamageError("its footer counts the rows in two ways that disagree")
        unit = None
        notes: tuple[str, ...] = ()
        times, vectors = suspects(schema)
        if leaves := [i for i in times if metadata.schema.column(i).physical_type == "INT96"]:
            instant, notes = _int96_type(handle, file, reader, leaves)
            schema, unit = with_int96(schema, leaves, instant), instant.unit
        index = Index(max((group.total_byte_size for group in groups), default=0), unit)
        layout = Layout(
            *(with_spark_types(schema), starts[-1], starts[:-1] or (0,), index, notes),
            null_vectors=null_vectors(metadata, schema, vectors),
        )
    return with_index(layout)


def _int96_type(
    handle: Handle, file: pa.NativeFile, reader: pq.ParquetReader, leaves: list[int]
) -> tuple[pa.DataType, tuple[str, ...]]:
    """With notes. Microseconds reach every date, and are what Spark reads."""
    if is_from_spark(reader.metadata.metadata):
        return pa.timestamp("us", "UTC"), ()
    found = attempt(partial(survey_int96, reader, _open(file, unit="ns"), leaves))
    fine, far = (False, False) if isinstance(found, DamageError) else found
    note = (
        f"{handle.file.name} has timestamps outside 1677 to 2262, which no type holds to the "
        "nanosecond. Its timestamps are cut to microseconds."
    )
    return pa.timestamp("ns" if fine and not far else "us"), (note,) if fine and far else ()


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    # Far storage gets few large requests. Without a buffer size Arrow holds whole column chunks.
    remote = is_remote(handle)
    prefetch = remote and layout.index.largest_group <= _MOST_PREFETCH_BYTES
    buffer_size = max(1 << 18, (32 << 20) // len(columns)) if remote else 1 << 14
    with refusing_damage(handle, "Parquet"), open_seekable(handle) as file:
        if isinstance(file, pa.BufferReader):
            prefetch, buffer_size = False, 0
        opener = partial(_open, file, unit=layout.index.int96_unit or "us")
        if layout.null_vectors:
            footer = footer_with_plain_lists(_open(file).metadata, layout.schema)
            opener = partial(opener, metadata=footer)
        reader = opener(prefetch, 0 if prefetch else buffer_size)
        selection = _select(layout.schema, columns)
        for group in range(split, reader.num_row_groups):
            done = 0
            try:
                for table in _read_group(reader, group, selection):
                    yield _finished(handle, layout, Rows(table), selection)
                    done += len(table)
            except DECODING_ERRORS as error:
                as_damage(error)
            if done < reader.metadata.row_group(group).num_rows:
                again = opener(False, buffer_size)
                for rows in _salvage(handle, layout, again, group, columns, done):
                    yield _finished(handle, layout, rows, selection)


def _open(
    file: pa.NativeFile,
    prefetch: bool = False,
    buffer_size: int = 0,
    unit: str = "us",
    metadata: pq.FileMetaData | None = None,
) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(
        file,
        metadata=metadata,
        pre_buffer=prefetch,
        buffer_size=buffer_size,
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
    )
    return reader


@once_for_a_schema
def _select(schema: pa.Schema, columns: list[str]) -> _Selection:
    owned = leaves_of(schema)
    leaves = sorted(leaf for name in columns for leaf in owned[name])
    kinds = [schema.field(name).type for name in columns]
    fixed = all(map(pa.types.is_primitive, kinds))
    row_bytes = sum(max(1, kind.bit_width // 8) for kind in kinds) if fixed else None
    return _Selection(leaves, row_bytes, [] if fixed else text_columns(schema, columns))


def _finished(handle: Handle, layout: Layout, rows: Rows, selection: _Selection) -> Rows:
    """In the layout's types, where those are not the ones that were read."""
    if layout.index.int96_unit or layout.null_vectors:
        schema = pa.schema(map(layout.schema.field, rows.table.column_names))
        rows = Rows(pa.Table.from_arrays(rows.table.columns, schema=schema), rows.errors)
    return without_bad_text(handle, rows, selection.texts) if selection.texts else rows


def _read_group(reader: pq.ParquetReader, group: int, selection: _Selection) -> Iterator[pa.Table]:
    """Where rows differ in size, batches start small: stored sizes can understate it by far."""
    leaves, row_bytes, _ = selection
    metadata = reader.metadata.row_group(group)
    room = min(max(BATCH_BYTES, _COLUMN_BYTES * len(leaves)), _WIDEST_BATCH_BYTES)
    # No row is larger than its whole group.
    most = size = min(_MOST_BATCH_ROWS, room // max(1, row_bytes or metadata.total_byte_size))
    if size >= metadata.num_rows > 0:
        yield reader.read_row_group(group, leaves, use_threads=False)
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
        yield pa.Table.from_batches([batch])


def _salvage(
    handle: Handle,
    layout: Layout,
    reader: pq.ParquetReader,
    group: int,
    columns: list[str],
    done: int,
) -> Iterator[Rows]:
    """The group's rows after the first `done`, with each column read by itself.

    Arrow cannot pass over a page, so a column is lost from its damage to the end of the group.
    """
    metadata, leaves = reader.metadata.row_group(group), leaves_of(layout.schema)
    fitting = BATCH_BYTES * metadata.num_rows // max(1, metadata.total_byte_size)
    size = max(1, min(fitting, _MOST_SALVAGE_ROWS))
    streams = {name: reader.iter_batches(size, [group], leaves[name], False) for name in columns}
    found: dict[str, pa.Array | DamageError] = {}
    for start in range(0, metadata.num_rows, size):
        count = min(size, metadata.num_rows - start)
        for name, stream in streams.items():
            if not isinstance(found.get(name), DamageError):
                found[name] = attempt(partial(_next_values, stream, count))
        if start + count > done:
            yield salvaged(handle, layout.schema, found, count).slice(max(0, done - start))


def _next_values(stream: Iterator[pa.RecordBatch], count: int) -> pa.Array:
    batch = next(stream, None)
    if batch is None or len(batch) != count:
        raise DamageError("it has fewer values than its row group has rows")
    return batch.column(0)
