"""The types that a user gives to CSV columns. A cell that does not parse costs its row."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa
import pyarrow.compute as pc

from corert.errors import RefusedError
from corert.numerals import numeral_advice, plain_numerals
from corert.storage.sources.base import Handle, Rows
from corert.storage.sources.listing import some

_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N"]
_ALIASES = {"int": "int64", "float": "float64", "date": "date32", "timestamp": "timestamp[us]"}


def typed_schema(handle: Handle, names: Sequence[str]) -> pa.Schema:
    types = dict.fromkeys(names, pa.string())
    for given in handle.options.type:
        pattern, _, type_name = given.rpartition("=")
        kind = _parse_type(given, type_name)
        chosen = [name for name in names if name == pattern]
        chosen = chosen or [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
        if names and not chosen:
            raise RefusedError(
                f"--type {given} fits no column of {handle.file.name}, "
                f"which has {some(list(names), 12)}."
            )
        types.update(dict.fromkeys(chosen, kind))
    return pa.schema(types)


def _parse_type(given: str, name: str) -> pa.DataType:
    name = name.strip().lower()
    try:
        if digits := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", name):
            return pa.decimal128(int(digits[1]), int(digits[2]))
        if name == "timestamptz":
            return pa.timestamp("us", "UTC")
        kind = pa.type_for_alias(_ALIASES.get(name, name))
        pa.array([], pa.string()).cast(kind)
    except (ValueError, pa.ArrowNotImplementedError):
        raise RefusedError(
            f"--type {given} must be COLUMN=TYPE, with a type such as int64, float32, bool, "
            "date, timestamp, timestamptz, decimal(12,2) or string."
        ) from None
    return kind


def apply_types(rows: Rows, schema: pa.Schema, decimal: str | None) -> Rows:
    table = rows.table
    problems: dict[int, str] = {}
    for position, name in enumerate(table.column_names):
        kind = schema.field(name).type
        if kind == pa.string():
            continue
        original = table[name].combine_chunks()
        cells = _prepared(original, kind, decimal)
        if not _parses(cells, kind):
            values = cells.to_pylist()
            for row in _bad_cells(cells, kind, 0):
                values[row] = None
                problems.setdefault(row, _problem(name, original[row].as_py(), kind, decimal))
            cells = pa.array(values, pa.string())
        table = table.set_column(position, name, cells.cast(kind))
    if not problems:
        return Rows(table, rows.errors)
    earlier = [None] * len(rows) if rows.errors is None else rows.errors.to_pylist()
    errors = [error or problems.get(row) for row, error in enumerate(earlier)]
    return Rows(table, pa.array(errors, pa.string()))


def _prepared(cells: pa.Array, kind: pa.DataType, decimal: str | None) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)
    return plain_numerals(cells, decimal) if _is_number(kind) else cells


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_integer(kind)


def _parses(cells: pa.Array, kind: pa.DataType) -> bool:
    try:
        cells.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _bad_cells(cells: pa.Array, kind: pa.DataType, offset: int) -> Iterator[int]:
    if _parses(cells, kind):
        return
    if len(cells) == 1:
        yield offset
        return
    half = len(cells) // 2
    yield from _bad_cells(cells[:half], kind, offset)
    yield from _bad_cells(cells[half:], kind, offset + half)


def _problem(name: str, value: str, kind: pa.DataType, decimal: str | None) -> str:
    advice = ""
    if pa.types.is_temporal(kind):
        advice = "; dates must be written like 2026-01-31"
    elif _is_number(kind):
        advice = numeral_advice(value, decimal)
    return f"column {name!r}: {value[:60]!r} is not a {kind}{advice}"
