"""A number for each row that is the same in an input file and in the output that it was scored to.

An exact key covers the kept columns and the model's inputs. Where the output has neither those
inputs nor their hashes, a loose key covers the kept columns alone, and a match needs confirming.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.job.catalog import Catalog
from corert.storage.folder import Folder
from corert.storage.hashes import hash_rows, validity
from corert.storage.records import Extent, Part
from corert.storage.stored import StoredPart, StoredRows


class Held(NamedTuple):
    """Where the output holds the results of some rows of a file."""

    extent: Extent
    part: Part
    offset: int
    """The place of the extent's first row in the part."""


class RowKeys:
    def __init__(
        self, catalog: Catalog, bound: BoundScorer, read_schema: pa.Schema, folder: Folder
    ) -> None:
        self._catalog, self._bound, self._schema = catalog, bound, read_schema
        # A picture file's `path` says where the row is, and not what it is.
        self._kept = [n for n in bound.kept_columns if not (catalog.of_pictures and n == "path")]
        self._keeps_inputs = set(bound.model_columns) <= set(self._kept)
        names = [*self._kept, "error"]
        self._stored = StoredRows(folder, pa.schema(map(bound.output_schema.field, names)))
        self._results = StoredRows(folder, bound.result_schema)

    def are_exact(self, held: list[Held]) -> bool:
        return self._keeps_inputs or all(self._hashes(one) is not None for one in held)

    def of_output(self, held: list[Held], exact: bool, most: float = math.inf) -> np.ndarray:
        keys = [np.empty(0, np.uint64)]
        for one in held:
            part, row = StoredPart.of(one.part), 0
            hashes = self._hashes(one) if exact and not self._keeps_inputs else None
            while row < one.extent.rows and most > 0:
                count = int(min(most, one.extent.rows - row))
                table = self._stored.slice(part, one.offset + row, count)
                inputs = None if hashes is None else hashes[row : row + len(table)].copy()
                if inputs is not None:
                    inputs[validity(table["error"].combine_chunks())] ^= 0xFF
                keys.append(self._keys(table, inputs))
                row, most = row + len(table), most - len(table)
        return np.concatenate(keys)

    def of_input(self, path: str, exact: bool, most: float = math.inf) -> np.ndarray:
        hashed, bound = exact and not self._keeps_inputs, self._bound
        names = {*self._kept, *(bound.model_columns if hashed else ())}
        schema = pa.schema(field for field in self._schema if field.name in names)
        keys = [np.empty(0, np.uint64)]
        for table in self._catalog.read(path, schema, 0, most):
            inputs = hash_rows(bound.inputs(table).select(bound.model_columns)) if hashed else None
            keys.append(self._keys(table, inputs))
        return np.concatenate(keys)

    def confirm(self, path: str, pairs: list[tuple[int, Held, int]]) -> bool:
        """Whether most of these input rows give the results that their stored matches have.

        Each pair is a row of the file, and the place of its match in the output.
        """
        options = self._bound.options
        if self._bound.sequence_key:
            return True  # A result depends on the rows before it, so one row cannot repeat it.
        rows = self._catalog.take(path, self._schema, [row for row, _, _ in pairs])
        now = self._bound.results(self._bound.inputs(rows)).to_pylist()
        limit = 0.2 if options.forced_rung else max(1e-3, 3 * options.tolerance)
        alike = (
            all(_alike(result[name], before[name], limit) for name in result if name != "error")
            for result, before in zip(now, self._stored_results(pairs), strict=True)
        )
        return 2 * sum(alike) > len(pairs)

    def _stored_results(self, pairs: list[tuple[int, Held, int]]) -> Iterator[dict[str, Any]]:
        for _, held, row in pairs:
            yield self._results.slice(StoredPart.of(held.part), held.offset + row, 1).to_pylist()[0]

    def _hashes(self, held: Held) -> np.ndarray | None:
        """None where they cannot be had from the input file alone."""
        hashes = (
            None if self._bound.follows_paths else self._stored.hashes(StoredPart.of(held.part))
        )
        if hashes is None:
            return None
        hashes = hashes[held.offset : held.offset + held.extent.rows]
        return hashes if hashes.any(axis=1).all() else None

    def _keys(self, table: pa.Table, inputs: np.ndarray | None) -> np.ndarray:
        hashes = [hash_rows(table.select(self._kept))] if self._kept else []
        keys = np.zeros(len(table), np.uint64)
        for one in hashes + ([] if inputs is None else [inputs]):
            keys = keys * np.uint64(3) + one.view("<u8")[:, 0]
        return keys


def _alike(now: Any, before: Any, limit: float) -> bool:
    ours, theirs = np.asarray(now, object), np.asarray(before, object)
    if ours.shape != theirs.shape or not all(type(x) is float for x in (*ours.flat, *theirs.flat)):
        return bool(now == before)
    ours, theirs = np.nan_to_num(ours.astype(float)), np.nan_to_num(theirs.astype(float))
    return bool(np.linalg.norm(ours - theirs) <= limit * np.linalg.norm(theirs))
