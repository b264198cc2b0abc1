"""Text files as blocks of whole records.

Describing a file cuts it into blocks once. After that any worker can start at any block.
"""

import codecs
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate, starmap
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from corert.errors import RefusedError
from corert.storage.sources.base import Handle, UnreadableFileError
from corert.storage.sources.formats import codec_of
from corert.storage.sources.opening import is_remote, open_decompressed

T = TypeVar("T")

_MOST_THREADS = 8
_NUMPY_FAST_FROM_BYTES = 8 << 10
BLOCK_BYTES = 1 << 20
MOST_RECORD_BYTES = 128 << 20
NOT_UTF8 = "is not UTF-8 text; give the file's encoding, such as --encoding cp1252"


class Block(NamedTuple):
    offset: int
    """In the text as UTF-8, after decompression."""
    length: int
    line: int
    """The number of its first line, from 1."""
    rows: int = 0
    clean: bool = False
    """Whether Arrow's own parser may be tried: it reads the block correctly, or fails."""


def splits_of(blocks: Sequence[Block]) -> tuple[int, ...]:
    return tuple(accumulate((block.rows for block in blocks[:-1]), initial=0))


def count_lines(text: bytes) -> int:
    returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    if len(text) < _NUMPY_FAST_FROM_BYTES:
        return returns + text.count(b"\n")
    return returns + int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def read_head(handle: Handle, size: int) -> bytes:
    with _open(handle, 0) as stream:
        head = stream.read(size)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise RefusedError(f"{handle.file.name} is not UTF-8 text. Try --encoding utf-16.")
    return head


def cut_blocks(
    handle: Handle, offset: int, line: int, whole: Callable[[bytes], int] = len, columns: int = 1
) -> Iterator[tuple[Block, bytes]]:
    """`whole` is given whole lines, and says how many of their bytes are whole records."""
    size = min(
        max(BLOCK_BYTES, handle.file.size >> 12, columns * BLOCK_BYTES // 16), 8 * BLOCK_BYTES
    )
    size = 8 * BLOCK_BYTES if is_remote(handle) else size
    with _open(handle, offset) as stream:
        held, more = b"", stream.read(size)
        while more:
            held += more
            more = stream.read(max(size, len(held) - size))
            end = len(held)
            if more:
                end = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1
                end = whole(held[:end])
            if not end and len(held) > MOST_RECORD_BYTES:
                raise UnreadableFileError(
                    f"{handle.file.name}, line {line:,}: a record of over "
                    f"{MOST_RECORD_BYTES >> 20} MiB. Is a quote left open, or the format another?"
                )
            if end:
                text, held = held[:end], held[end:]
                yield Block(offset, end, line), text
                offset, line = offset + end, line + count_lines(text)


def survey_blocks(
    handle: Handle, blocks: Iterator[tuple[Block, bytes]], survey: Callable[[Block, bytes], T]
) -> Iterator[T]:
    """The surveys in order. A large file's are made side by side, a few blocks at a time."""
    threads = min(pa.cpu_count(), _MOST_THREADS, handle.file.size // (8 * BLOCK_BYTES))
    if threads < 2:
        yield from starmap(survey, blocks)
        return
    with ThreadPoolExecutor(threads, "corert-survey") as pool:
        pending: deque[Future[T]] = deque()
        for block, text in blocks:
            pending.append(pool.submit(survey, block, text))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def read_blocks(handle: Handle, blocks: Sequence[Block]) -> Iterator[tuple[Block, bytes]]:
    with _open(handle, blocks[0].offset) as stream:
        for block in blocks:
            text = stream.read(block.length)
            if len(text) < block.length:
                return
            yield block, text


@contextmanager
def _open(handle: Handle, offset: int) -> Iterator[pa.NativeFile]:
    encoding = codecs.lookup(handle.options.encoding).name.removesuffix("-sig")
    with open_decompressed(handle) as stream:
        if encoding == "utf-8" and not codec_of(handle.file.name):
            stream.seek(offset)
        else:
            stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
            while offset and (passed := stream.read_buffer(min(offset, BLOCK_BYTES)).size):
                offset -= passed
        yield stream
