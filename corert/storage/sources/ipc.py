"""Arrow IPC, as a file (Feather) or as a stream (Hugging Face's .arrow files)."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa

from corert.storage.sources.base import Handle, Layout, Rows, slices
from corert.storage.sources.damage import refusing_damage
from corert.storage.sources.formats import codec_of
from corert.storage.sources.opening import open_decompressed

_FILE_MARK = b"ARROW1"


def describe(handle: Handle) -> Layout:
    with _open(handle, None) as reader:
        schema = reader.schema
    with _open(handle, [0]) as reader:
        starts = tuple(accumulate((batch.num_rows for batch in _batches(reader, 0)), initial=0))
        seekable = isinstance(reader, pa.ipc.RecordBatchFileReader) and len(starts) > 1
    return Layout(schema, starts[-1], starts[:-1] if seekable else (0,))


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    with _open(handle, [layout.schema.get_field_index(name) for name in columns]) as reader:
        for batch in _batches(reader, split):
            batch.validate(full=True)  # Buffers come as stored, and native code trusts them.
            yield from slices(pa.Table.from_batches([batch]))


@contextmanager
def _open(handle: Handle, fields: list[int] | None) -> Iterator[pa.RecordBatchReader]:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    with refusing_damage(handle, "Arrow IPC"):
        with open_decompressed(handle) as file:
            is_file = file.read(len(_FILE_MARK)) == _FILE_MARK
        with open_decompressed(handle) as file:
            if is_file and not codec_of(handle.file.name):
                yield pa.ipc.open_file(file, options=options)
                return
            if is_file:
                file.read(8)  # After its padded mark, a file is a stream.
            yield pa.ipc.open_stream(file, options=options)


def _batches(reader: pa.RecordBatchReader, first: int) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(first, reader.num_record_batches))
    return iter(reader)
