"""With a sequence key: where each key's rows begin, so that no step starts in the midst of one."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from corert.errors import RefusedError
from corert.job.catalog import Catalog, watching
from corert.job.work import Span
from corert.storage.filesystem import retry
from corert.storage.records import Extent
from corert.storage.sources import InputFile, Layout
from corert.takeable import takeable


def history_mark(path: str, identity: str) -> str:
    return hashlib.sha256(f"{path} {identity}".encode()).hexdigest()[:8]


class Sequences:
    """Reads the key column of the whole input. It holds one value and one offset for each key."""

    def __init__(self, catalog: Catalog, key: pa.Field) -> None:
        self._source = catalog.source
        self._key = key
        self._starts: dict[str, np.ndarray] = {}
        self._before: dict[str, Span] = {}
        """For each file, all the rows of the last file before it that has any."""
        self.histories: dict[str, str] = {}
        keys: list[pa.Array] = []
        previous, history = None, ""
        layouts = catalog.describe(list(catalog.files.values()))
        for (path, file), layout in zip(catalog.files.items(), layouts, strict=True):
            last = keys[-1][-1:] if keys else None
            with watching(self._source, file, path):
                starts, found = retry(partial(self._scan, file, layout, last), f"read {file.name}")
            self._starts[path] = starts
            keys += found
            continues = layout.rows and not (len(starts) and starts[0] == 0)
            self.histories[path] = history if continues else ""
            if previous:
                self._before[path] = previous
            if layout.rows:
                whole = Extent(path, file.name, file.identity, layout.rows, 0, layout.rows)
                previous = Span(whole, file, layout, lead_in=True)
                mark = history_mark(path, file.identity)
                history = mark if len(starts) else history + mark
        self._refuse_repeats(keys, [file.name for file in catalog.files.values()])

    def rows_to_next_key(self, spans: Iterable[Span]) -> int:
        """The size of what must be taken from the front of `spans` to reach the start of a key."""
        size = 0
        for span in spans:
            extent = span.extent
            if span.file is None:
                break
            starts = self._starts[extent.path]
            index = np.searchsorted(starts, extent.start)
            if index < len(starts) and starts[index] < extent.stop:
                return size + int(starts[index]) - extent.start
            size += span.size
        return size

    def with_lead_ins(self, spans: list[Span]) -> list[Span]:
        """Where rows go on from ones that are not in this step, those are replayed first."""
        result: list[Span] = []
        previous = None
        for span in spans:
            extent = span.extent
            if span.file is None or span.failure:
                previous = None
            elif extent.rows:
                before = self._before.get(extent.path)
                follows = (extent.path, extent.start)
                if not extent.start and before:
                    follows = (before.extent.path, before.extent.stop)
                if previous != follows:
                    result += self._lead_in(span)
                previous = (extent.path, extent.stop)
            result.append(span)
        return result

    def _lead_in(self, span: Span) -> list[Span]:
        lead_in: list[Span] = []
        row = stop = span.extent.start
        while True:
            starts = self._starts[span.extent.path]
            index = np.searchsorted(starts, row, "right")
            start = int(starts[index - 1]) if index else 0
            if start < stop:
                lead_in.append(replace(span, extent=span.extent.between(start, stop), lead_in=True))
            if index:
                return lead_in[::-1]
            span = self._before[span.extent.path]
            row = stop = span.extent.stop

    def _scan(
        self, file: InputFile, layout: Layout, last: pa.Array | None
    ) -> tuple[np.ndarray, list[pa.Array]]:
        """The rows at which a key starts, and those keys. `last` is the key before the file."""
        import pyarrow.compute as pc

        starts, keys, offset = [np.empty(0, np.int64)], [], 0
        with self._source.open(file, layout, pa.schema([self._key])) as cursor:
            for rows in cursor.read(0, layout.rows):
                column = takeable(rows.table).column(0).combine_chunks()
                if pa.types.is_dictionary(column.type):
                    column = column.dictionary_decode()
                last = pa.nulls(1, column.type) if last is None else last
                shifted = pa.concat_arrays([last, column[:-1]])
                fresh = pc.indices_nonzero(pc.not_equal(column, shifted).fill_null(True))
                if len(fresh):
                    starts.append(np.from_dlpack(fresh).astype(np.int64) + offset)
                    keys.append(column.take(fresh))
                last, offset = column[-1:], offset + len(column)
        return np.concatenate(starts), keys

    def _refuse_repeats(self, keys: list[pa.Array], names: list[str]) -> None:
        import pyarrow.compute as pc

        if not keys:
            return
        every = pa.chunked_array(keys)
        counts = every.drop_null().value_counts()
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        if not len(repeated):
            return
        files = np.repeat(np.arange(len(names)), [len(one) for one in self._starts.values()])
        rows = np.concatenate(list(self._starts.values()))
        places = pc.indices_nonzero(pc.equal(every, repeated[0]))[:2].to_pylist()
        first, second = (f"row {rows[i]:,} of {names[files[i]]}" for i in places)
        raise RefusedError(
            f"The rows with {self._key.name} = {repeated[0].as_py()!r} are not adjacent: they "
            f"start at {first} and again at {second}. Sort the input by {self._key.name}."
        )
