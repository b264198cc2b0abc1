"""Draws rows from across the input, without reading much of it."""

import time
from contextlib import closing
from itertools import groupby

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_numpy
from corert.job.catalog import watching
from corert.job.work import Span
from corert.storage.filesystem import retry
from corert.storage.sources import Cursor, Rows, Source

_FEWEST_PLACES, _MOST_PLACES = 4, 64
_MOST_BYTES = 64 << 20


class Sampler:
    """The same input gives the same places. How near a read gets to one depends on its speed."""

    def __init__(self, source: Source, schema: pa.Schema, spans: list[Span]) -> None:
        self._source, self._schema = source, schema
        self._spans = [span for span in spans if span.file and span.extent.rows]
        self._starts = np.cumsum([0, *(span.extent.rows for span in self._spans)])
        self.rows = int(self._starts[-1])
        self._seconds_per_place = 0.0

    def draw(self, count: int, seconds: float) -> pa.Table:
        """Up to `count` readable rows, shuffled. With no time, they come from one place."""
        random, began = np.random.default_rng(0), time.monotonic()
        affordable = int(seconds / max(self._seconds_per_place, 1e-6))
        places = max(_FEWEST_PLACES, min(affordable, _MOST_PLACES)) if seconds else 1
        places = min(places, count, self.rows)
        stride = self.rows / (places or 1)
        targets = ((np.arange(places) + random.random(places)) * stride).astype(np.int64)
        owners = np.searchsorted(self._starts, targets, "right") - 1
        tables = [self._schema.empty_table()]
        for owner, numbers in groupby(range(places), lambda place: owners[place]):
            span = self._spans[owner]
            assert span.file and span.layout
            cursor = self._source.open(span.file, span.layout, self._schema)
            with closing(cursor), watching(self._source, span.file, span.extent.path):
                for place in numbers:
                    target = span.extent.start + int(targets[place] - self._starts[owner])
                    share = (count + place) // places
                    rows = _read_near(cursor, span, target, share, seconds / places)
                    tables.append(_readable(rows, share, _MOST_BYTES // places))
        self._seconds_per_place = (time.monotonic() - began) / (places or 1)
        table = pa.concat_tables(tables)
        return table.take(from_numpy(random.permutation(len(table)))).combine_chunks()


def _read_near(cursor: Cursor, span: Span, target: int, count: int, seconds: float) -> Rows:
    """The rows from `target` on, or earlier ones if the file cannot be read that far in time."""
    assert span.layout
    deadline = time.monotonic() + seconds
    split = max(split for split in span.layout.splits if split <= target)
    position = cursor.position if split <= cursor.position < span.extent.stop else split

    def read(start: int, stop: int) -> Rows:
        return retry(lambda: next(cursor.read(start, stop)), f"read {span.extent.name}")

    while position < target and time.monotonic() < deadline:
        position += len(read(position, target))
    return read(position, min(position + count, span.extent.stop))


def _readable(rows: Rows, count: int, most_bytes: int) -> pa.Table:
    """A copy, which does not keep the reader's whole batch alive."""
    table = rows.table if rows.errors is None else rows.table.filter(rows.errors.is_null())
    fitting = max(1, len(table) * most_bytes // max(table.nbytes, 1))
    return table.take(from_numpy(np.arange(min(len(table), count, fitting))))
