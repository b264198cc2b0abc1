"""What every input format provides."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from corert.errors import RefusedError
from corert.storage.sources.options import ReadOptions
from corert.storage.stores.base import Store

T = TypeVar("T")

BATCH_BYTES = 8 << 20
"""About how much decoded data a reader hands over at once."""
INT96_MARK = b"corert.int96"
"""In a column's metadata: the file does not say whether its timestamps have a zone."""


class UnreadableFileError(RefusedError):
    """A file is so damaged that its rows cannot be counted. It says nothing of the other files."""


@dataclass(frozen=True, slots=True)
class InputFile:
    name: str
    """The path below the input's root, with forward slashes."""
    path: str
    """The path on the source's store."""
    size: int
    identity: str
    """Changes whenever the file does."""


@dataclass(frozen=True, slots=True)
class Layout:
    """What a file holds. It is plain data, and valid for one identity of the file."""

    schema: pa.Schema
    rows: int
    splits: tuple[int, ...] = (0,)
    """Ascending rows at which reading can start without decoding the rows before."""
    index: Any = None
    """Whatever else the format needs to read the file."""
    notes: tuple[str, ...] = ()
    """What the user should be told about how the file was understood."""
    null_vectors: frozenset[str] = frozenset()
    """The columns in which a list of a fixed size may be null."""
    ranges: tuple[tuple[str, range], ...] = ()
    """Columns that the file gives as a range of numbers. The schema may leave one out."""
    doubt: str | None = None
    """Why the column names may really be a row, and what to do. Using one of them settles it."""


@dataclass(frozen=True, slots=True)
class Rows:
    table: pa.Table
    errors: pa.Array | None = None
    """Row for row, why it could not be read, or null. None when every row is good."""

    def __len__(self) -> int:
        return self.table.num_rows

    def slice(self, offset: int, length: int | None = None) -> Rows:
        errors = None if self.errors is None else self.errors.slice(offset, length)
        return Rows(self.table.slice(offset, length), errors)


@dataclass(frozen=True, slots=True)
class Handle:
    """One file, with all that is needed to open it."""

    store: Store
    file: InputFile
    options: ReadOptions
    uri: str


class Format(Protocol):
    """A module that reads one format. Rows that it can count but not read are errors.

    `describe` raises UnreadableFileError where it cannot count them, and RefusedError where the
    user must say how to read the file.
    """

    def describe(self, handle: Handle) -> Layout: ...

    def read(
        self, handle: Handle, layout: Layout, columns: list[str], split: int
    ) -> Generator[Rows, None, None]:
        """The rows from layout.splits[split] to the end, with at least the given columns."""


def once_for_a_schema(function: Callable[..., T]) -> Callable[..., T]:
    """Keeps the last result for as long as both arguments are the very same objects.

    Files that are alike share one schema object, and a small file has more columns than rows.
    The result serves other files, so it must follow from the arguments alone.
    """
    last: tuple[Any, ...] = (None, None, None)

    def remembering(schema: pa.Schema, wanted: Any) -> T:
        nonlocal last
        known = last
        if known[0] is not schema or known[1] is not wanted:
            last = known = schema, wanted, function(schema, wanted)
        return known[2]

    return remembering


def slices(rows: Rows) -> Iterator[Rows]:
    """In pieces of about BATCH_BYTES."""
    step = max(1, len(rows) * BATCH_BYTES // max(1, rows.table.nbytes))
    for start in range(0, len(rows), step):
        yield rows.slice(start, step)
