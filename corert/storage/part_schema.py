"""The types in which an output's columns are stored."""

from collections.abc import Collection, Sequence

import pyarrow as pa
from pyarrow import types

from corert.errors import RefusedError
from corert.storage.sources.base import Layout
from corert.storage.vectors import as_plain_lists, has_vectors
from corert.takeable import holds


def part_schema(scored: pa.Schema, kept: Collection[str], layouts: Sequence[Layout]) -> pa.Schema:
    """For a new output. Lists keep a fixed size only in a kept column where none is null."""
    fields = []
    for field in scored:
        if holds(field.type, _is_unwritable):
            raise RefusedError(
                f"Parquet cannot hold the column {field.name!r}, which is {field.type}. "
                "Convert it, or leave it out by naming the others with --keep."
            )
        if has_vectors(field.type) and (
            field.name not in kept or any(_may_be_null(field.name, one) for one in layouts)
        ):
            field = field.with_type(as_plain_lists(field.type))
        fields.append(field)
    return pa.schema(fields, scored.metadata)


def vector_columns(stored: pa.Schema, kept: Collection[str]) -> list[str]:
    """The kept columns that an output stores with lists of a fixed size."""
    return [field.name for field in stored if has_vectors(field.type) and field.name in kept]


def null_vector(name: str, layout: Layout, columns: Sequence[str]) -> str | None:
    """Why a file needs an output that stores one of its `vector_columns` as plain lists."""
    for column in columns:
        if _may_be_null(column, layout):
            return (
                f"{name} has nulls in {column!r}, which the output stores as lists of a fixed "
                "size. pyarrow cannot read a null there."
            )
    return None


def _may_be_null(column: str, layout: Layout) -> bool:
    index = layout.schema.get_field_index(column)
    fixed = index >= 0 and has_vectors(layout.schema.field(index).type)
    return layout.rows > 0 and (not fixed or column in layout.null_vectors)


def _is_unwritable(kind: pa.DataType) -> bool:
    empty = types.is_struct(kind) and not kind.num_fields
    return empty or types.is_union(kind) or types.is_interval(kind)
