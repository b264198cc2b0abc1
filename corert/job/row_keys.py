"""A number for each row that is the same in an input file and in the output that it was scored to.

An exact key covers the kept columns and the model's inputs. A loose one covers the kept columns
alone. It serves where the inputs' hashes are missing or differ, and its matches need confirming.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from corert.columns.bound import BoundScorer
from corert.job.catalog import Catalog
from corert.storage.folder import Folder
from corert.storage.hashes import hash_rows, validity
from corert.storage.records import Extent, Part
from corert.storage.stored import StoredPart, StoredRows

UNKNOWN = 0
"""The exact key of a row whose inputs have no hash."""
_ID_ROWS = range(8, 1024)


class Held(NamedTuple):
    """Where the output holds the results of some rows of a file."""

    extent: Extent
    part: Part
    offset: int
    """The place of the extent's first row in the part."""


class RowKeys:
    def __init__(
        self,
        catalog: Catalog,
        bound: BoundScorer,
        read_schema: pa.Schema,
        folder: Folder,
        left_out: set[str],
    ) -> None:
        """`left_out` names kept columns that say nothing of which row a row is."""
        self._catalog, self._bound, self._schema = catalog, bound, read_schema
        self._kept = [name for name in bound.kept_columns if name not in left_out]
        self.keeps_inputs = set(bound.model_columns) <= set(self._kept)
        """If so, no key needs a hash, and all are exact."""
        self.columns_digest = xxh3_64_hexdigest(repr(self._kept).encode())[:8]
        names = [*self._kept, "error"]
        self._stored = StoredRows(folder, pa.schema(map(bound.output_schema.field, names)))
        self._results = StoredRows(folder, bound.result_schema)

    def of_output(self, held: list[Held], exact: bool, most: float = math.inf) -> np.ndarray:
        keys = [np.empty(0, np.uint64)]
        for one in held:
            part, row = StoredPart.of(one.part), one.offset
            stop = int(min(row + one.extent.rows, row + most))
            most -= stop - row
            while row < stop:
                table = self._stored.slice(part, row, stop - row)
                keys.append(self._stored_keys(table, part, row, exact))
                row += len(table)
        return np.concatenate(keys)

    def of_input(self, path: str, exact: bool, most: float = math.inf) -> np.ndarray:
        hashed, bound = exact and not self.keeps_inputs, self._bound
        names = {*self._kept, *(bound.model_columns if hashed else ())}
        schema = pa.schema(field for field in self._schema if field.name in names)
        keys = [np.empty(0, np.uint64)]
        for table in self._catalog.read(path, schema, 0, most):
            keys.append(self._of_kept(table))
            if hashed:
                keys[-1] += _numbers(hash_rows(bound.inputs(table).select(bound.model_columns)))
        return np.concatenate(keys)

    def has_ids(self, held: list[Held]) -> bool:
        """Whether a kept column differs in each of the first rows. A model's text is no id."""
        one = max(held, key=lambda one: one.extent.rows)
        rows = min(one.extent.rows, _ID_ROWS.stop)
        if rows < _ID_ROWS.start:
            return False
        table = self._stored.slice(StoredPart.of(one.part), one.offset, rows)
        return any(
            len(np.unique(_numbers(hash_rows(table.select([name]))))) == len(table)
            for name in self._kept
            if name not in self._bound.model_columns or pa.types.is_primitive(table[name].type)
        )

    def confirm(self, path: str, pairs: list[tuple[int, Held, int]]) -> bool:
        """Whether these input rows give the results that their stored matches have.

        Each pair is a row of the file, and the place of its match in the output.
        """
        options = self._bound.options
        if self._bound.sequence_key:  # A row by itself does not repeat its result.
            return self.has_ids([pairs[0][1]])
        rows = self._catalog.take(path, self._schema, [row for row, _, _ in pairs])
        now = _values(self._bound.results(self._bound.inputs(rows)))
        before = [
            _values(self._results.slice(StoredPart.of(held.part), held.offset + row, 1))[0]
            for _, held, row in pairs
        ]
        limit = 0.2 if options.forced_rung else max(1e-3, 3 * options.tolerance)
        # A result that most rows have, such as zero, would confirm any match.
        usual, count = Counter(map(repr, before)).most_common(1)[0]
        alike = [
            all(_alike(ours, theirs, limit) for ours, theirs in zip(new, old, strict=True))
            for new, old in zip(now, before, strict=True)
            if count == 1 or not repr(new) == repr(old) == usual
        ]
        return 3 * sum(alike) >= 2 * len(alike)

    def _stored_keys(self, table: pa.Table, part: StoredPart, row: int, exact: bool) -> np.ndarray:
        if not exact or self.keeps_inputs:
            return self._of_kept(table)
        if (hashes := self._stored.hashes(part)) is None:
            return np.full(len(table), UNKNOWN, np.uint64)
        inputs = _numbers(hashes[row : row + len(table)])
        failed = validity(table["error"].combine_chunks())
        keys = self._of_kept(table) + np.where(failed, ~inputs, inputs)
        return np.where(inputs == 0, np.uint64(UNKNOWN), keys)

    def _of_kept(self, table: pa.Table) -> np.ndarray:
        if not self._kept:
            return np.ones(len(table), np.uint64)
        return _numbers(hash_rows(table.select(self._kept))) * np.uint64(3)


def _numbers(hashes: np.ndarray) -> np.ndarray:
    """From the first half of each hash. The second may depend on a picture's version."""
    return hashes.view("<u8")[:, 0]


def _values(results: pa.Table) -> list[list[Any]]:
    return [list(row.values()) for row in results.drop_columns("error").to_pylist()]


def _alike(now: Any, before: Any, limit: float) -> bool:
    ours, theirs = np.asarray(now, object), np.asarray(before, object)
    if ours.shape != theirs.shape or not all(type(x) is float for x in (*ours.flat, *theirs.flat)):
        return bool(now == before)
    ours, theirs = np.nan_to_num(ours.astype(float)), np.nan_to_num(theirs.astype(float))
    return bool(np.linalg.norm(ours - theirs) <= limit * np.linalg.norm(theirs))
