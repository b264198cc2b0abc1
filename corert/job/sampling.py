"""Draws rows from across the input, without reading much of it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_numpy
from corert.job.catalog import watching
from corert.job.work import Span
from corert.storage.filesystem import retry
from corert.storage.sources import Cursor, Rows, Source
from corert.takeable import takeable

_FEWEST_PLACES, _MOST_PLACES = 4, 64
_MOST_BYTES = 64 << 20


class Sampler:
    """The same input gives the same places. How near a read gets to one depends on its speed."""

    def __init__(self, source: Source, schema: pa.Schema, spans: list[Span], threads: int) -> None:
        self._threads = min(threads, _FEWEST_PLACES)
        self._source, self._schema = source, schema
        self._drawn = takeable(pa.Table.from_batches([], schema)).schema
        self._spans = [span for span in spans if span.file and span.extent.rows]
        self._starts = np.cumsum([0, *(span.extent.rows for span in self._spans)])
        self.rows = int(self._starts[-1])
        self._seconds_per_place = 0.0

    def draw(self, count: int, seconds: float) -> pa.Table:
        """Up to `count` readable rows, shuffled. With no time, they are a run from one place.

        Such a run is all that a short job draws, so it must import nothing more than the job does.
        """
        if not seconds or not self.rows:
            sizes = np.diff(self._starts)
            places = [int(self._starts[sizes.argmax()] + sizes.max() // 2)] if self.rows else []
            return pa.Table.from_batches(self._read(places, count, 0.0), self._drawn)
        random = np.random.default_rng(0)
        affordable = int(seconds / max(self._seconds_per_place, 1e-6))
        many = min(max(_FEWEST_PLACES, min(affordable, _MOST_PLACES)), count, self.rows)
        places = ((np.arange(many) + random.random(many)) * (self.rows / many)).astype(int).tolist()
        table = pa.Table.from_batches(self._read(places, count, seconds), self._drawn)
        return table.take(from_numpy(random.permutation(len(table)))).combine_chunks()

    def _read(self, places: list[int], count: int, seconds: float) -> list[pa.RecordBatch]:
        """The rows and the time are shared among the places, which ascend."""
        began = time.monotonic()
        owners = np.searchsorted(self._starts, places, "right") - 1

        def read(owner: int) -> list[pa.RecordBatch]:
            span, batches = self._spans[owner], []
            assert span.file and span.layout
            cursor = self._source.open(span.file, span.layout, self._schema)
            with closing(cursor), watching(self._source, span.file, span.extent.path):
                for number in np.flatnonzero(owners == owner).tolist():
                    target = span.extent.start + places[number] - int(self._starts[owner])
                    share = (count + number) // len(places)
                    rows = _read_near(cursor, span, target, share, seconds / len(places))
                    kept = _readable(rows, _MOST_BYTES // len(places)).to_batches()
                    # Each is copied, so as not to keep the reader's whole batch alive.
                    batches += [pa.concat_batches([batch]) for batch in kept]
            return batches

        with ThreadPoolExecutor(self._threads, "corert-sample") as pool:
            found = list(chain.from_iterable(pool.map(read, dict.fromkeys(owners.tolist()))))
        self._seconds_per_place = (time.monotonic() - began) / (len(places) or 1)
        return found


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


def _readable(rows: Rows, most_bytes: int) -> pa.Table:
    table = takeable(rows.table)
    table = table if rows.errors is None else table.filter(rows.errors.is_null())
    return table[: max(1, len(table) * most_bytes // max(table.nbytes, 1))]
