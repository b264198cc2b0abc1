"""Telling a damaged file from failing storage, and keeping the damage to the rows that have it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa
from pyarrow import types

from corert.storage.filesystem import is_storage_failure
from corert.storage.sources.base import Handle, Layout, Rows, UnreadableFileError
from corert.storage.vectors import blanks
from corert.takeable import holds

T = TypeVar("T")

_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


class DamageError(Exception):
    """A decoder's complaint about the bytes that it was given."""


DECODING_ERRORS = (DamageError, pa.ArrowException, UnicodeError, OSError)


def as_damage(error: Exception) -> DamageError:
    """Of one of DECODING_ERRORS. A storage error is raised again as it is, to be retried."""
    if isinstance(error, DamageError):
        return error
    if is_storage_failure(error) or isinstance(error, FileNotFoundError | MemoryError):
        raise error
    words = "".join(filter(str.isprintable, " ".join(str(error).split())))
    return DamageError(words.rstrip("."))


def attempt(decode: Callable[[], T]) -> T | DamageError:
    try:
        return decode()
    except DECODING_ERRORS as error:
        return as_damage(error)


@contextmanager
def refusing_damage(handle: Handle, kind: str) -> Iterator[None]:
    try:
        yield
    except DECODING_ERRORS as error:
        raise UnreadableFileError(
            f"{handle.file.name} cannot be read as {kind}: {as_damage(error)}. "
            "Mend the file, or leave it out of the input."
        ) from None


def check_names(fields: Iterable[pa.Field]) -> None:
    """Arrow decodes a name only when it is asked for, and raises UnicodeError then."""
    for field in fields:
        if field.name is not None and (count := field.type.num_fields):
            check_names(map(field.type.field, range(count)))


def empty_layout(handle: Handle) -> Layout:
    content = "no header and no rows" if handle.file.size else "0 bytes"
    return Layout(pa.schema([]), 0, notes=(f"{handle.file.name} is empty: it has {content}.",))


def salvaged(
    handle: Handle, schema: pa.Schema, columns: Mapping[str, pa.Array | DamageError], count: int
) -> Rows:
    """Rows of which some columns may be lost. The others help to find them."""
    arrays, errors = {}, None
    for name, column in columns.items():
        if isinstance(column, DamageError):
            reason = f"{handle.file.name}: column {name!r} is damaged: {column}"
            errors = errors or pa.repeat(reason, count)
            column = blanks(schema.field(name).type, count)
        arrays[name] = column
    return Rows(pa.table(arrays), errors)


def text_columns(schema: pa.Schema, names: list[str]) -> list[str]:
    def is_text(kind: pa.DataType) -> bool:
        return (kind.value_type if types.is_dictionary(kind) else kind) in _TEXTS

    return [name for name in names if holds(schema.field(name).type, is_text)]


def without_bad_text(handle: Handle, rows: Rows, texts: list[str]) -> Rows:
    """Arrow passes on text that is not UTF-8, and DuckDB and Polars refuse a file that has any."""
    table = rows.table
    errors: list[str | None] = []
    for name in texts:
        if _is_valid(column := table[name]):
            continue
        errors = errors or ([None] * len(rows) if rows.errors is None else rows.errors.to_pylist())
        pieces, start = [], 0
        for row in _invalid_rows(column, 0):
            errors[row] = errors[row] or f"{handle.file.name}: column {name!r} is not UTF-8 text"
            pieces += [*column[start:row].chunks, blanks(column.type, 1)]
            start = row + 1
        column = _copy(pa.chunked_array(pieces + column[start:].chunks))
        table = table.set_column(table.schema.get_field_index(name), table.field(name), column)
    return Rows(table, pa.array(errors, pa.string())) if errors else rows


def _is_valid(column: pa.ChunkedArray | pa.Array) -> bool:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _copy(column: pa.ChunkedArray) -> pa.Array:
    """A slice of a nested column still holds the values of all rows."""
    return pa.concat_arrays([chunk for chunk in column.chunks if len(chunk)])


def _invalid_rows(column: pa.ChunkedArray, offset: int) -> Iterator[int]:
    if _is_valid(_copy(column)):
        return
    if half := len(column) // 2:
        yield from _invalid_rows(column[:half], offset)
        yield from _invalid_rows(column[half:], offset + half)
    else:
        yield offset
