"""Arrow types for JSON values, chosen so that no value changes."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import types

MOST_DEPTH = 48
_EXACT_IN_FLOAT = 2**53


class MisfitError(Exception):
    """A value does not have its column's type."""


def type_of(value: Any, depth: int = 0) -> pa.DataType:
    if depth > MOST_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return pa.struct([(key, type_of(item, depth + 1)) for key, item in value.items()])
    if isinstance(value, list):
        items = value[:1] if all(type(item) is float for item in value) else value
        return pa.list_(settle(Counter(type_of(item, depth + 1) for item in items)))
    if type(value) is int:
        return pa.int64() if -(2**63) <= value < 2**63 else pa.string()
    return _SCALARS[type(value)]


_SCALARS = {type(None): pa.null(), bool: pa.bool_(), float: pa.float64(), str: pa.string()}


def settle(seen: Counter[pa.DataType]) -> pa.DataType:
    """One type for a column. Where lists, objects and plain values mix, the commonest stands."""
    settled = pa.null()
    for kind, _ in seen.most_common():
        settled = _merge(settled, kind)
    return settled


def _merge(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if types.is_list(first) and types.is_list(second):
        items = {first.value_type, second.value_type}
        if pa.float64() in items:  # One bad vector must not turn all the others into text.
            return pa.list_(pa.float64())
        return pa.list_(_merge(first.value_type, second.value_type))
    if types.is_struct(first) and types.is_struct(second):
        fields = {field.name: field.type for field in first}
        for field in second:
            fields[field.name] = _merge(fields.get(field.name, pa.null()), field.type)
        return pa.struct(fields)
    if types.is_nested(first) or types.is_nested(second):
        return first
    return pa.float64() if {first, second} == {pa.int64(), pa.float64()} else pa.string()


def storable(kind: pa.DataType) -> pa.DataType:
    """Parquet cannot hold a struct with no fields, so {} stays text."""
    if types.is_list(kind):
        return pa.list_(storable(kind.value_type))
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct([(field.name, storable(field.type)) for field in kind])
    return pa.string() if types.is_struct(kind) else kind


def without_dates(kind: pa.DataType, depth: int = 0) -> pa.DataType:
    """Arrow parses what looks like a date, and it must stay the text that it was."""
    if depth > MOST_DEPTH:
        raise RecursionError
    if types.is_list(kind):
        return pa.list_(without_dates(kind.value_type, depth + 1))
    if types.is_struct(kind):
        return pa.struct([(field.name, without_dates(field.type, depth + 1)) for field in kind])
    return pa.string() if types.is_timestamp(kind) else kind


def paths_in(kind: pa.DataType, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not types.is_nested(kind):
        yield path
    for index in range(kind.num_fields):
        field = kind.field(index)
        yield from paths_in(field.type, (*path, field.name))


def fit(value: Any, kind: pa.DataType) -> Any:
    """The value as its column holds it. In a text column, any other value is its JSON."""
    if value is None:
        return None
    if types.is_string(kind):
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if types.is_list(kind) and isinstance(value, list):
        item_kind = kind.value_type
        return [fit(item, item_kind) for item in value]
    if types.is_struct(kind) and isinstance(value, dict):
        if all(kind.get_field_index(key) >= 0 for key in value):
            return {key: fit(item, kind.field(key).type) for key, item in value.items()}
    elif types.is_float64(kind) and type(value) is int:
        if abs(value) <= _EXACT_IN_FLOAT:
            return float(value)
    elif not types.is_nested(kind) and type_of(value) == kind:
        return value
    raise MisfitError(f"{json.dumps(value)[:60]} does not fit {kind}")
