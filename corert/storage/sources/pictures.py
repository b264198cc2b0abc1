"""Image files. Each is one row: its `path`, and its bytes as `image`."""

from collections.abc import Generator

import pyarrow as pa

from corert.storage.sources.base import Handle, Layout, Rows
from corert.storage.sources.damage import DamageError, attempt

_LAYOUT = Layout(pa.schema([("path", pa.string()), ("image", pa.binary())]), rows=1)
_MOST_BYTES = 1 << 30


def describe(handle: Handle) -> Layout:
    return _LAYOUT


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    content = errors = None
    if handle.file.size > _MOST_BYTES:
        errors = pa.array([f"the file has {handle.file.size:,} bytes, over the limit of 1 GiB"])
    elif "image" in columns:
        found = attempt(lambda: handle.store.read(handle.file.path))
        if isinstance(found, DamageError):
            errors = pa.array([f"the file cannot be read: {found}"])
        else:
            content = found.to_pybytes()
    yield Rows(pa.table([[handle.uri], [content]], schema=layout.schema), errors)
