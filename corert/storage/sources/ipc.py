"""Arrow IPC, as a file (Feather) or as a stream (Hugging Face's .arrow files)."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate, count

import pyarrow as pa

from corert.storage.sources.base import Handle, Layout, Rows, slices
from corert.storage.sources.damage import (
    DamageError,
    attempt,
    check_names,
    empty_layout,
    refusing_damage,
    salvaged,
    text_columns,
    without_bad_text,
)
from corert.storage.sources.formats import codec_of
from corert.storage.sources.opening import open_decompressed
from corert.storage.sources.pandas_index import with_index
from corert.storage.vectors import has_null_vector, has_vectors
from corert.takeable import with_children

_FILE_MARK = b"ARROW1"


def describe(handle: Handle) -> Layout:
    if not handle.file.size:
        return empty_layout(handle)
    with refusing_damage(handle, "Arrow IPC"):
        with _open(handle, None) as reader:
            schema, seekable = reader.schema, isinstance(reader, pa.ipc.RecordBatchFileReader)
        check_names(schema)
        vectors = [index for index, kind in enumerate(schema.types) if has_vectors(kind)]
        sizes, null_vectors = [], set()
        with closing(_batches(handle, vectors or [0], 0)) as batches:
            for number, batch in enumerate(batches):
                if isinstance(batch, DamageError):
                    sizes.append(_count_damaged(handle, len(schema), number, batch))
                    continue
                sizes.append(len(batch))
                null_vectors |= {n for n in batch.column_names if has_null_vector(batch[n])}
    starts = tuple(accumulate(sizes, initial=0))
    splits = starts[:-1] if seekable and sizes else (0,)
    return with_index(Layout(schema, starts[-1], splits, sizes, (), frozenset(null_vectors)))


def _count_damaged(handle: Handle, width: int, number: int, damage: DamageError) -> int:
    """By any column that is sound."""
    for field in range(width):
        if not isinstance(column := _column(handle, field, number), DamageError):
            return len(column)
    raise damage


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    fields = {name: layout.schema.get_field_index(name) for name in columns}
    texts = text_columns(layout.schema, columns)
    batches = _batches(handle, list(fields.values()), split)
    with refusing_damage(handle, "Arrow IPC"), closing(batches):
        for number, batch in zip(range(split, len(layout.index)), batches, strict=False):
            if isinstance(batch, DamageError):
                found = {name: _column(handle, field, number) for name, field in fields.items()}
                rows = salvaged(handle, layout.schema, found, layout.index[number])
            else:
                rows = Rows(pa.Table.from_batches([batch]))
            yield from slices(without_bad_text(handle, rows, texts))


@contextmanager
def _open(handle: Handle, fields: list[int] | None) -> Iterator[pa.RecordBatchReader]:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    with open_decompressed(handle) as file:
        is_file = file.read(len(_FILE_MARK)) == _FILE_MARK
    with open_decompressed(handle) as file:
        if is_file and not codec_of(handle.file.name):
            yield pa.ipc.open_file(file, options=options)
            return
        if is_file:
            file.read(8)  # After its padded mark, a file is a stream.
        yield pa.ipc.open_stream(file, options=options)


def _batches(
    handle: Handle, fields: list[int], first: int
) -> Generator[pa.RecordBatch | DamageError, None, None]:
    with _open(handle, fields) as reader:
        if isinstance(reader, pa.ipc.RecordBatchFileReader):
            for number in range(first, reader.num_record_batches):
                yield _checked(attempt(partial(reader.get_batch, number)))
            return
        for number in count():
            batch = attempt(partial(next, reader, None))
            if batch is None:
                return
            if number >= first:
                yield _checked(batch)


def _column(handle: Handle, field: int, number: int) -> pa.Array | DamageError:
    with closing(_batches(handle, [field], number)) as batches:
        batch = next(batches, DamageError("the file ends early"))
    return batch if isinstance(batch, DamageError) else batch.column(0)


def _checked(batch: pa.RecordBatch | DamageError) -> pa.RecordBatch | DamageError:
    """Buffers come as stored, and native code trusts them. Bad text costs only its own rows."""
    if isinstance(batch, DamageError):
        return batch
    damage = attempt(partial(batch.validate, full=True))
    if damage is None:
        return batch
    as_bytes = partial(_validate_as_bytes, batch)
    return damage if attempt(as_bytes) else batch


def _validate_as_bytes(batch: pa.RecordBatch) -> None:
    batch.validate()
    for column in batch.columns:
        column.view(_as_bytes(column.type)).validate(full=True)


def _as_bytes(kind: pa.DataType) -> pa.DataType:
    binary = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
    return binary.get(kind) or with_children(kind, _as_bytes)
