"""The floats in a table of results, row by row, however they are nested."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_list, plain, to_numpy
from corert.columns.heads import NOT_FINITE
from corert.precision.error import Results
from corert.runtime.rows import Ragged, offsets_of


def floats_of(results: pa.Table) -> Results:
    floats = {
        name: Ragged(values.astype(np.float64), offsets_of(np.bincount(rows, None, len(results))))
        for name, values, rows in _all_leaves(results)
    }
    failed = to_numpy(results["error"].combine_chunks().is_valid())
    return Results(floats, failed & ~_failed_in_the_model(results))


def rows_without_numbers(results: pa.Table) -> np.ndarray:
    """Whether the model gave NaN for each row, or an infinity that made it fail."""
    found = _failed_in_the_model(results)
    for _, values, rows in _all_leaves(results):
        found[rows[np.isnan(values)]] = True
    return found


def _failed_in_the_model(results: pa.Table) -> np.ndarray:
    errors = results["error"].combine_chunks()
    failed = to_numpy(errors.is_valid()).copy()
    failed[failed] = [error.endswith(NOT_FINITE) for error in errors.drop_null().to_pylist()]
    return failed


Leaf = tuple[str, np.ndarray, np.ndarray]
"""A name, the floats under it that are not null, and the row of each."""


def _all_leaves(results: pa.Table) -> Iterator[Leaf]:
    for name, column in zip(results.column_names, results.columns, strict=True):
        yield from _leaves(name, column.combine_chunks(), np.arange(len(results)))


def _leaves(name: str, array: pa.Array, rows: np.ndarray) -> Iterator[Leaf]:
    array = plain(array)
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", child, rows)
    elif is_list(array.type) or pa.types.is_floating(array.type):
        if array.null_count:
            array, rows = array.drop_null(), rows[to_numpy(array.is_valid())]
        if is_list(array.type):
            yield from _leaves(name, array.flatten(), rows.repeat(to_numpy(array.value_lengths())))
        else:
            yield name, to_numpy(array), rows
