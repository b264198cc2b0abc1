"""Runs the user's preprocess or postprocess function, so that a row it fails on costs one row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_numpy, null_table
from corert.columns.batch import Findings
from corert.columns.functions import function_digest
from corert.errors import RefusedError
from corert.takeable import takeable_type
from corert.user_code import UserCodeError, users_code


@dataclass(frozen=True)
class Hook:
    SAMPLE_ROWS: ClassVar[int] = 32

    name: str
    function: Callable[..., Any]
    schema: pa.Schema
    """Of what the function returns. Every later result is cast to it."""
    digest: str

    @classmethod
    def learn(
        cls, name: str, function: Callable[..., Any], sample: pa.Table, stored: Mapping[str, Any]
    ) -> "Hook":
        """Try the function on some rows, together and then one by one, to see what it returns."""
        digest = function_digest(function, stored.get(name))
        failure: UserCodeError | None = None
        for table in (sample, *(sample.slice(row, 1) for row in range(len(sample)))):
            try:
                with users_code():
                    schema = _as_table(name, function(table), len(table)).schema
            except UserCodeError as error:
                failure = failure or error
                continue
            for field in schema:
                if pa.types.is_null(field.type) and field not in sample.schema:
                    raise RefusedError(
                        f"--{name} gave no value for {field.name!r} on the first rows, so its "
                        "type is unknown. State the type, as in pa.array(values, pa.float32())."
                    )
            fields = [
                field.with_type(takeable_type(field.type)).with_nullable(True) for field in schema
            ]
            if stored.get(name) not in (None, digest):
                # A digest of the first format was taken here, after the function had run.
                digest = function_digest(function, stored[name])
            return cls(name, function, pa.schema(fields), digest)
        raise RefusedError(f"--{name} fails on the input's first rows: {failure}") from failure

    def apply(self, table: pa.Table, findings: Findings) -> pa.Table:
        """The function's result for each good row, and nulls for the others."""
        rows = np.flatnonzero(findings.good(np.arange(len(table))))
        good = table if len(rows) == len(table) else table.take(from_numpy(rows))
        tables, done = [null_table(self.schema, 0)], [rows[:0]]
        pending = [(0, len(rows))] if len(rows) else []
        while pending:
            start, stop = pending.pop()
            try:
                with users_code():
                    result = _as_table(self.name, self.function(good[start:stop]), stop - start)
                    tables.append(self._conform(result))
                done.append(rows[start:stop])
            except UserCodeError as error:
                middle = (start + stop) // 2
                if stop - start > 1:
                    pending += [(middle, stop), (start, middle)]
                else:
                    findings.fail(rows[start], f"{self.name} failed: {error}"[:500])
        return findings.spread(pa.concat_tables(tables), np.concatenate(done))

    def _conform(self, result: pa.Table) -> pa.Table:
        if sorted(result.column_names) != sorted(self.schema.names):
            raise RefusedError(
                f"--{self.name} returned the columns {result.column_names}, after "
                f"{self.schema.names} for the first rows. It must always return the same ones."
            )
        return result.select(self.schema.names).cast(self.schema)


def _as_table(name: str, result: Any, rows: int) -> pa.Table:
    try:
        table = result if isinstance(result, pa.Table) else pa.table(result)
    except (TypeError, ValueError) as error:
        raise RefusedError(
            f"--{name} must return an Arrow table, not {type(result).__name__}."
        ) from error
    if len(table) != rows:
        raise RefusedError(
            f"--{name} returned {len(table)} rows for {rows}. It must keep every row, in order."
        )
    return table
