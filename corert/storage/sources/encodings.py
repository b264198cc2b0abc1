"""Arrow's ways of holding values that Parquet, or one of its readers, does not have."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from corert.takeable import with_children, without_views


def decoded_type(kind: pa.DataType) -> pa.DataType:
    """A type for the same values that can be written to Parquet and read by pandas and Polars."""
    if types.is_run_end_encoded(kind):
        return decoded_type(kind.value_type)
    if types.is_dictionary(kind):
        values = without_views(decoded_type(kind.value_type))
        nested = types.is_nested(values)
        return values if nested else pa.dictionary(kind.index_type, values, kind.ordered)
    if types.is_decimal(kind) and not 0 <= kind.scale <= kind.precision:
        digits = max(kind.precision - kind.scale, kind.scale)
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, max(0, kind.scale))
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        kind = (pa.list_ if types.is_list_view(kind) else pa.large_list)(kind.value_field)
    return with_children(kind, lambda child: without_views(decoded_type(child)))


def decoded(array: pa.Array) -> pa.Array:
    """The array in its decoded type. Arrow's cast lacks some of these, and garbles list views."""
    kind, wanted = array.type, decoded_type(array.type)
    if kind == wanted:
        return array
    if types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return _take(array.values, np.searchsorted(array.run_ends, rows, "right")).cast(wanted)
    if types.is_dictionary(kind) and not types.is_dictionary(wanted):
        return _take(array.dictionary, array.indices)
    if types.is_struct(kind):
        members = [decoded(array.field(index)) for index in range(kind.num_fields)]
        names = [field.name for field in kind]
        return pa.StructArray.from_arrays(members, names, mask=array.is_null()).cast(wanted)
    if types.is_map(kind):
        array = array.cast(pa.list_(kind.field(0)))
    if types.is_nested(kind):
        offsets = pa.array(np.append(0, np.cumsum(array.value_lengths().fill_null(0))), pa.int64())
        items, mask = decoded(array.flatten()), array.is_null()
        if types.is_map(kind):
            array = pa.MapArray.from_arrays(offsets, *items.flatten(), mask=mask)
        else:
            array = pa.LargeListArray.from_arrays(offsets, items, mask=mask)
    return array.cast(wanted)


def _take(values: pa.Array, rows: pa.Array | np.ndarray) -> pa.Array:
    values = decoded(values)
    return values.cast(without_views(values.type)).take(rows)
