"""Results that come from several places, put back in the order of their rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from corert.storage.hashes import validity


class Merge:
    def __init__(self, rows: int, schema: pa.Schema) -> None:
        self.open = np.ones(rows, bool)
        """Which rows have no result yet."""
        self._schema = schema
        self._rows: list[np.ndarray] = []
        self._tables: list[pa.Table] = []

    def settle(self, rows: np.ndarray, *tables: pa.Table) -> np.ndarray:
        if len(rows):
            self.open[rows] = False
            self._rows.append(rows)
            self._tables += tables
        return rows

    def fail(self, start: int, errors: pa.Array | None) -> None:
        """`errors` go with the rows from `start` on. An open row that has one gets no results."""
        if errors is None or errors.null_count == len(errors):
            return
        rows = np.flatnonzero(validity(errors) & self.open[start : start + len(errors)])
        columns = [
            errors.take(rows) if field.name == "error" else pa.nulls(len(rows), field.type)
            for field in self._schema
        ]
        self.settle(start + rows, pa.Table.from_arrays(columns, schema=self._schema))

    def finish(self, table: pa.Table, score: Callable[[pa.Table], pa.Table]) -> pa.Table:
        """`score` gets the rows of `table` that are still open, if there are any."""
        if not self._rows:
            return score(table) if len(table) else pa.Table.from_batches([], self._schema)
        if len(rest := np.flatnonzero(self.open)):
            self.settle(rest, score(table.take(rest)))
        return pa.concat_tables(self._tables).take(np.argsort(np.concatenate(self._rows)))
