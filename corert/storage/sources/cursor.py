"""Row ranges of one file, read in bounded memory."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Generator, Iterator

import numpy as np
import pyarrow as pa

from corert.errors import CorertError
from corert.storage.sources.base import Format, Handle, Layout, Rows, once_for_a_schema
from corert.storage.sources.schemas import conform


@once_for_a_schema
def _columns_to_read(found: pa.Schema, wanted: pa.Schema) -> list[str]:
    """A file that has none of the columns still has rows."""
    present = set(found.names)
    return [name for name in wanted.names if name in present] or found.names[:1]


def _is_wanted(column: str, layout: Layout, schema: pa.Schema) -> bool:
    """The default index only fills a column of numbers that other files have brought."""
    if (index := schema.get_field_index(column)) < 0:
        return False
    return column in layout.schema.names or pa.types.is_int64(schema.field(index).type)


class Cursor:
    """Any range can be read, but ascending ones go on from where the last one ended.

    After an exception the cursor starts afresh, so the same range can be asked for again.
    """

    def __init__(self, reader: Format, handle: Handle, layout: Layout, schema: pa.Schema) -> None:
        self._reader = reader
        self._handle = handle
        self._layout = layout
        self._schema = schema
        self._columns = _columns_to_read(layout.schema, schema)
        self._ranges = {
            name: numbers for name, numbers in layout.ranges if _is_wanted(name, layout, schema)
        }
        if self._ranges:
            stored = [name for name in self._columns if name not in self._ranges]
            self._columns = stored or layout.schema.names[:1]
        self._stream: Generator[Rows, None, None] | None = None
        self._held: Rows | None = None
        self.position = 0
        """The row that can be read next at no extra cost."""

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """Rows start to stop in order, in the cursor's schema, a few megabytes at a time."""
        if start >= stop:
            return
        split = bisect_right(self._layout.splits, start) - 1
        first = self._layout.splits[split]
        if self._stream is None or not first <= self.position <= start:
            self.close()
            self._stream = self._reader.read(self._handle, self._layout, self._columns, split)
            self.position = first
        try:
            while self.position < start:
                self._take(start - self.position)
            while self.position < stop:
                rows = self._take(stop - self.position)
                table = self._with_ranges(rows.table)
                yield Rows(conform(table, self._schema, self._handle.file.name), rows.errors)
        except Exception:
            self.close()
            raise
        if self.position == self._layout.rows:
            self.close()

    def _with_ranges(self, table: pa.Table) -> pa.Table:
        """`table` has the rows just before the position."""
        for name, numbers in self._ranges.items():
            rows = np.arange(self.position - len(table), self.position)
            table = table.append_column(name, pa.array(numbers.start + rows * numbers.step))
        return table

    def _take(self, most: int) -> Rows:
        assert self._stream is not None
        while not self._held:
            self._held = next(self._stream, None)
            if self._held is None:
                raise CorertError(
                    f"{self._handle.file.name} ended after {self.position:,} of its "
                    f"{self._layout.rows:,} rows: it changed while it was read. Run again."
                )
        rows, self._held = self._held, None
        if len(rows) > most:
            rows, self._held = rows.slice(0, most), rows.slice(most)
        self.position += len(rows)
        return rows

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = self._held = None

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
