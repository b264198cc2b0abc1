"""Stand-ins for the types that Arrow can hold, but cannot take rows from or combine."""

import pyarrow as pa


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
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(takeable_type(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return make(kind.value_field.with_type(takeable_type(kind.value_type)))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(kind.value_field.with_type(takeable_type(kind.value_type)), kind.list_size)
    if pa.types.is_map(kind):
        pair = (
            field.with_type(takeable_type(field.type))
            for field in (kind.key_field, kind.item_field)
        )
        return pa.map_(*pair, kind.keys_sorted)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind
