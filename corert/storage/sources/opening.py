"""Opening an input file."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from corert.storage.sources.base import Handle
from corert.storage.sources.formats import codec_of

_ONE_REQUEST_BYTES = 1 << 20
_ONE_READ_BYTES = 128 << 10
_GZIP_MARK = b"\x1f\x8b"


def is_remote(handle: Handle) -> bool:
    return bool(handle.store.scheme)


def open_seekable(handle: Handle) -> pa.NativeFile:
    if handle.file.size <= (_ONE_REQUEST_BYTES if is_remote(handle) else _ONE_READ_BYTES):
        return pa.BufferReader(handle.store.read(handle.file.path))
    return handle.store.open(handle.file.path)


@contextmanager
def open_decompressed(handle: Handle) -> Iterator[pa.NativeFile]:
    """The file's content. It is seekable unless the file is compressed."""
    codec = codec_of(handle.file.name)
    with open_seekable(handle) as file:
        if codec == "gzip" and handle.store.scheme == "gs://":
            # An object with `Content-Encoding: gzip` arrives decompressed, whatever its name.
            codec = codec if file.read(len(_GZIP_MARK)) == _GZIP_MARK else None
            file.seek(0)
        if codec and is_remote(handle):
            file = pa.BufferedInputStream(file, 8 * _ONE_REQUEST_BYTES)
        if codec == "xz":
            import lzma

            try:
                with lzma.open(file) as content:
                    yield pa.PythonFile(content, "r")
            except (lzma.LZMAError, EOFError) as error:
                raise pa.ArrowInvalid(str(error)) from None
        else:
            yield pa.CompressedInputStream(file, codec) if codec else file
