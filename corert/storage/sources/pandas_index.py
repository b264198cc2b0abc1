"""A pandas index. It is stored as columns, but a range of numbers only as its ends."""

import json
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from corert.storage.sources.base import Layout
from corert.takeable import INDEX_MARK, is_index

OUTPUT_ATTRIBUTE = "corert"
"""Among a frame's `attrs`, it says that the `error` column is corert's."""


class _Level(NamedTuple):
    column: str
    name: Any
    numbers: range | None


def with_index(layout: Layout) -> Layout:
    """Marks the index's columns, and adds one for each range but the default 0, 1, 2, ..."""
    schema = layout.schema
    if not (stored := (schema.metadata or {}).get(b"pandas")):
        return layout
    levels, is_output = _parse(stored)
    if is_output:
        schema = schema.with_metadata(schema.metadata | {b"corert": b""})
    ranges = []
    for position, (column, name, numbers) in enumerate(levels):
        mark = {INDEX_MARK: json.dumps({"level": position, "name": name, "range": bool(numbers)})}
        if numbers is None and (index := schema.get_field_index(column)) >= 0:
            field = schema.field(index)
            schema = schema.set(index, field.with_metadata((field.metadata or {}) | mark))
        # A program that filters a table leaves its metadata as it was.
        elif numbers and len(numbers) == layout.rows:
            column = _unnamed(position) if column in schema.names else column
            if column in schema.names:
                continue
            ranges.append((column, numbers))
            if name is not None or len(levels) > 1 or numbers != range(layout.rows):
                schema = schema.append(pa.field(column, pa.int64(), metadata=mark))
    return replace(layout, schema=schema, ranges=tuple(ranges))


def is_row_numbers(field: pa.Field) -> bool:
    """Whether the column is a range with no name, such as a slice of a frame has."""
    mark = json.loads(field.metadata[INDEX_MARK]) if is_index(field) else {}
    return mark.get("range", False) and mark["name"] is None


def index_names(schema: pa.Schema) -> dict[str, Any]:
    """The index's columns from its first level on, each with the name that pandas knew it by."""
    marks = {f.name: json.loads(f.metadata[INDEX_MARK]) for f in schema if is_index(f)}
    return {name: marks[name]["name"] for name in sorted(marks, key=lambda n: marks[n]["level"])}


def _unnamed(position: int) -> str:
    return f"__index_level_{position}__"


@lru_cache(4)
def _parse(stored: bytes) -> tuple[list[_Level], bool]:
    """Metadata that another program has spoilt describes no index."""
    try:
        about = json.loads(stored)
        names = {column.get("field_name"): column["name"] for column in about["columns"]}
        levels = []
        for position, level in enumerate(about["index_columns"]):
            if isinstance(level, str):
                name = names.get(level, level)
                levels.append(_Level(level, None if name == _unnamed(position) else name, None))
            else:
                name, numbers = level["name"], range(level["start"], level["stop"], level["step"])
                levels.append(
                    _Level(_unnamed(position) if name is None else str(name), name, numbers)
                )
        return levels, OUTPUT_ATTRIBUTE in about.get("attributes", ())
    except (ValueError, LookupError, TypeError, AttributeError):
        return [], False
