"""One schema for many files, and casts to it that lose nothing."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

import pyarrow as pa
from pyarrow import types

from corert.errors import RefusedError
from corert.storage.sources.base import INT96_MARK, Layout
from corert.storage.sources.encodings import decoded, decoded_type
from corert.storage.sources.listing import some
from corert.storage.sources.pandas_index import is_row_numbers
from corert.storage.spark import SPARK_MARK
from corert.storage.vectors import nulls
from corert.takeable import leaf_types, with_children

_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


def unify_schemas(schemas: Iterable[pa.Schema], fixed: pa.Schema | None = None) -> pa.Schema:
    """Every column, in order of first appearance, with a type that holds all its values.

    Columns of `fixed` keep their types. Where types conflict the first stands, and check_file
    refuses the other file if the column is read. Mere row numbers add nothing to `fixed`.
    """
    settled = {field.name: field for field in fixed or ()}
    fields = dict(settled)
    previous = None
    for schema in schemas:
        if previous is not None and schema.equals(previous):
            continue
        previous = schema
        for field in schema:
            if field.name in settled or (settled and is_row_numbers(field)):
                continue
            field = _without_mark(field, INT96_MARK).with_type(decoded_type(field.type))
            first = fields.setdefault(field.name, field)
            merged = common_type(first.type, field.type)
            if merged is not None and merged != first.type:
                fields[field.name] = _without_mark(first, SPARK_MARK).with_type(merged)
    return pa.schema([field.with_nullable(True) for field in fields.values()])


def _without_mark(field: pa.Field, mark: bytes) -> pa.Field:
    marks = field.metadata or {}
    return field.with_metadata(marks) if marks.pop(mark, None) is not None else field


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """The narrowest type for the values of both, or None if they are of different kinds."""
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    schemas = [pa.schema([("value", _plain(one))]) for one in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except _CAST_ERRORS:
        return None


def check_file(name: str, layout: Layout, schema: pa.Schema, required: Sequence[str] = ()) -> None:
    """Refuses a file that lacks a required column, or whose types do not fit the schema."""
    if layout.rows == 0 or layout.schema.equals(schema):
        return
    names = layout.schema.names
    present = set(names)
    for column in required:
        if column not in present and column not in dict(layout.ranges):
            close = [one for one in names if one.lower() == column.lower()]
            close = close or get_close_matches(column, names, n=1)
            raise RefusedError(
                f"{name} has no column {column!r}, which the model needs. "
                + (f"Is it {close[0]!r} there? " if close else f"It has {some(names, 12)}. ")
                + (layout.doubt or "Mend the file, or leave it out of the input.")
            )
    for field in schema:
        if field.name not in present:
            continue
        if layout.schema.get_field_index(field.name) < 0:
            raise RefusedError(f"{name} has several columns named {field.name!r}. Rename them.")
        found = layout.schema.field(field.name)
        if found.type != field.type and not _fits(_as_read_for(found, field), field.type):
            raise _misfit(name, field, f"is {found.type}")


def _as_read_for(found: pa.Field, wanted: pa.Field) -> pa.DataType:
    """The type that a column takes, with no value changed, before it is cast."""
    kind = decoded_type(found.type)
    if INT96_MARK in (found.metadata or ()):
        zones = (leaf.tz for leaf in leaf_types(wanted.type) if types.is_timestamp(leaf))
        return _in_zones(kind, zones)
    return kind


def _in_zones(kind: pa.DataType, zones: Iterator[str | None]) -> pa.DataType:
    if types.is_timestamp(kind):
        return pa.timestamp(kind.unit, next(zones, kind.tz))
    return with_children(kind, lambda child: _in_zones(child, zones))


def conform(table: pa.Table, schema: pa.Schema, name: str = "The input") -> pa.Table:
    """The schema's columns with its types. One that the table lacks is null."""
    if table.schema.equals(schema):
        return table
    if not schema.names:
        return table.select([])
    present = set(table.column_names)
    columns = [
        _cast(table[field.name], table.field(field.name), field, name)
        if field.name in present
        else nulls(field.type, table.num_rows)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(
    column: pa.ChunkedArray, found: pa.Field, field: pa.Field, name: str
) -> pa.ChunkedArray | pa.Array:
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return nulls(field.type, len(column))
    if (kind := _as_read_for(found, field)) != column.type:
        column = pa.chunked_array(map(decoded, column.chunks)).cast(kind)
        if kind == field.type:
            return column
    if not _fits(column.type, field.type):
        raise _misfit(name, field, f"is {column.type}")
    try:
        if types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if types.is_dictionary(field.type):
            return column.cast(field.type.value_type).dictionary_encode().cast(field.type)
        result = column.cast(field.type)
        if _is_number(column.type) and not _same_numbers(column, result.cast(column.type)):
            raise _misfit(name, field, f"has {column.type} values that would be rounded")
    except _CAST_ERRORS as error:
        raise _misfit(name, field, f"is {column.type} ({error})") from None
    return result


def _same_numbers(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    import pyarrow.compute as pc

    if types.is_floating(first.type):
        first, second = first.cast(pa.float64()), second.cast(pa.float64())
        return not pc.any(pc.and_not(pc.not_equal(first, second), pc.is_nan(first))).as_py()
    return first.equals(second)


def _fits(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast keeps the values, or else fails: never one that changes them quietly."""
    if found == wanted or types.is_null(found):
        return True
    found, wanted = _plain(found), _plain(wanted)
    if _is_number(found) and _is_number(wanted):
        return True
    return _widens(found, wanted)


def _widens(found: pa.DataType, wanted: pa.DataType) -> bool:
    if _is_list(found) and _is_list(wanted):
        return _widens(found.value_type, wanted.value_type)
    if types.is_struct(found) and types.is_struct(wanted):
        inner = {field.name: field.type for field in wanted}
        return all(f.name in inner and _widens(f.type, inner[f.name]) for f in found)
    if types.is_timestamp(found) and types.is_timestamp(wanted):
        return found.tz == wanted.tz
    if types.is_integer(found) and types.is_integer(wanted):
        return True
    if _plain(found) in (pa.string(), pa.large_string()) and wanted == pa.string():
        return True
    if _plain(found) == pa.large_binary() and wanted == pa.binary():
        return True
    return common_type(wanted, found) == wanted


def _plain(data_type: pa.DataType) -> pa.DataType:
    """The type without an encoding that leaves its values as they are."""
    if types.is_dictionary(data_type):
        return _plain(data_type.value_type)
    if types.is_string_view(data_type):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(data_type) else data_type


def _is_number(data_type: pa.DataType) -> bool:
    return (
        types.is_integer(data_type) or types.is_floating(data_type) or types.is_decimal(data_type)
    )


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(
        data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType
    ) and not types.is_map(data_type)


def _misfit(name: str, field: pa.Field, problem: str) -> RefusedError:
    return RefusedError(
        f"{name}: column {field.name!r} {problem}, which does not fit the job's {field.type} "
        "without loss. Rewrite the file with that type, leave the column out with --keep, "
        "or score into a new output folder."
    )
