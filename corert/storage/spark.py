"""What Spark says only in a footer's metadata: its types, such as ML vectors, and its calendar."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyarrow import types

from corert.takeable import holds

_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
SPARK_MARK = b"corert.spark"
"""In a column's metadata: the column as Spark's schema has it."""
_CALENDAR_MARK = b"corert.spark.calendar"
"""The entries that tell Spark how a column counts days before 1582, and times before 1900."""
_PREFIX = "org.apache.spark."
_NAMES = {
    "null": "void",
    "bool": "boolean",
    "int8": "byte",
    "int16": "short",
    "int32": "integer",
    "int64": "long",
    "uint8": "short",
    "uint16": "integer",
    "uint32": "long",
    "uint64": "decimal(20,0)",
    "float": "float",
    "double": "double",
    "string": "string",
    "large_string": "string",
    "binary": "binary",
    "large_binary": "binary",
    "date32[day]": "date",
}


def is_from_spark(metadata: dict[bytes, bytes] | None) -> bool:
    return _SCHEMA_KEY in (metadata or ())


def with_spark_types(schema: pa.Schema) -> pa.Schema:
    """Each column notes what Spark said of it, if its Arrow type does not say as much."""
    return _marked(schema.serialize().to_pybytes()) if is_from_spark(schema.metadata) else schema


def spark_metadata(schema: pa.Schema) -> dict[bytes, str]:
    """For a footer. Spark goes by its own schema alone, so that names every column or none."""
    marks = [field.metadata or {} for field in schema]
    calendar = next((one[_CALENDAR_MARK] for one in marks if _CALENDAR_MARK in one), "{}")
    entries = {key.encode(): value for key, value in json.loads(calendar).items()}
    if any(SPARK_MARK in one for one in marks):
        with suppress(KeyError):
            entries[_SCHEMA_KEY] = json.dumps(_spark_type(pa.struct(schema)))
    return entries


@lru_cache(4)
def _marked(serialized: bytes) -> pa.Schema:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    special, fields = _special_fields(schema.metadata[_SCHEMA_KEY]), []
    for field in schema:
        marks = field.metadata or {}
        if field.name in special:
            marks[SPARK_MARK] = special[field.name]
        if holds(field.type, lambda kind: types.is_date(kind) or types.is_timestamp(kind)):
            marks[_CALENDAR_MARK] = json.dumps(_calendar(schema.metadata))
        fields.append(field.with_metadata(marks) if marks else field)
    return pa.schema(fields, schema.metadata)


def _calendar(metadata: dict[bytes, bytes]) -> dict[str, str]:
    keys = (_PREFIX + name for name in ("version", "legacyDateTime", "timeZone"))
    return {key: metadata[key.encode()].decode() for key in keys if key.encode() in metadata}


def _special_fields(stored: bytes) -> dict[str, str]:
    try:
        fields = json.loads(stored)["fields"]
        return {field["name"]: json.dumps(field) for field in fields if not _is_plain(field)}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _is_plain(about: Any) -> bool:
    """Of a type or a field, in Spark's JSON."""
    if isinstance(about, str):
        known = about in _NAMES.values() or about.startswith(("decimal", "timestamp"))
        return about != "void" and (known or about in ("struct", "array", "map"))
    inner = [about[key] for key in ("type", "elementType", "keyType", "valueType") if key in about]
    return not about.get("metadata") and all(map(_is_plain, inner + about.get("fields", [])))


def _spark_field(field: pa.Field) -> dict[str, Any]:
    mark = (field.metadata or {}).get(SPARK_MARK)
    about = json.loads(mark) if mark else {"type": _spark_type(field.type), "metadata": {}}
    return about | {"name": field.name, "nullable": True}


def _spark_type(kind: pa.DataType) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return _spark_type(kind.storage_type)
    if types.is_dictionary(kind):
        return _spark_type(kind.value_type)
    if types.is_struct(kind):
        return {"type": "struct", "fields": [_spark_field(field) for field in kind]}
    if types.is_map(kind):
        pair = {"keyType": _spark_type(kind.key_type), "valueType": _spark_type(kind.item_type)}
        return {"type": "map", **pair, "valueContainsNull": True}
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return {"type": "array", "elementType": _spark_type(kind.value_type), "containsNull": True}
    if types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if types.is_timestamp(kind) and kind.unit != "ns":
        return "timestamp" if kind.tz else "timestamp_ntz"
    return _NAMES[str(kind)]
