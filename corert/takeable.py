"""Stand-ins for the types that Arrow can hold, but cannot take rows from or combine."""

from collections.abc import Callable, Iterator

import pyarrow as pa

INDEX_MARK = b"corert.index"
"""In the metadata of a column that pandas held as an index: its level and its name, as JSON."""


def is_index(field: pa.Field) -> bool:
    return INDEX_MARK in (field.metadata or ())


def takeable(table: pa.Table) -> pa.Table:
    """The same values, in types whose rows Arrow can take and whose chunks it can combine."""
    fields = [field.with_type(takeable_type(field.type)) for field in table.schema]
    schema = pa.schema(fields, table.schema.metadata)
    return table if schema.equals(table.schema) else table.cast(schema)


def takeable_type(kind: pa.DataType) -> pa.DataType:
    """Polars gives text and bytes as views, and pandas numbers its categories in 8 bits."""
    if pa.types.is_dictionary(kind):
        index = kind.index_type if kind.index_type.bit_width >= 32 else pa.int32()
        return pa.dictionary(index, takeable_type(kind.value_type), kind.ordered)
    return without_views(with_children(kind, takeable_type))


def without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return with_children(kind, without_views)


def with_children(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A struct, list or map with the types directly inside it changed. Any other type as it is."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change(field.type))

    if not kind.num_fields:
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(map(changed, kind))
    if pa.types.is_map(kind):
        return pa.map_(changed(kind.key_field), changed(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(changed(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(changed(kind.value_field), kind.list_size)
    return pa.list_(changed(kind.value_field)) if pa.types.is_list(kind) else kind


def holds(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Whether the type, or any inside it, passes the test."""
    if test(kind):
        return True
    if isinstance(kind, pa.BaseExtensionType):
        return holds(kind.storage_type, test)
    count = kind.num_fields
    return count > 0 and any(holds(kind.field(index).type, test) for index in range(count))


def leaf_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    """The types of the Parquet columns that hold one of this type."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if not kind.num_fields:
        yield kind
    for index in range(kind.num_fields):
        yield from leaf_types(kind.field(index).type)
