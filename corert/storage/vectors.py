"""Lists of a fixed size. pyarrow writes a null one to Parquet, and then cannot read the file."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from corert.takeable import holds, with_children


def has_vectors(kind: pa.DataType) -> bool:
    return holds(kind, types.is_fixed_size_list)


def as_plain_lists(kind: pa.DataType) -> pa.DataType:
    """The type that Parquet itself stores. A tensor becomes the list of its values."""
    if not has_vectors(kind):
        return kind
    if isinstance(kind, pa.BaseExtensionType):
        return as_plain_lists(kind.storage_type)
    kind = with_children(kind, as_plain_lists)
    return pa.list_(kind.value_field) if types.is_fixed_size_list(kind) else kind


def has_null_vector(array: pa.Array) -> bool:
    """Whether a list of fixed size is null, or lies in something that is null or empty."""
    kind = array.type
    if not len(array) or not has_vectors(kind):
        return False
    if isinstance(kind, pa.BaseExtensionType):
        return has_null_vector(array.storage)
    if types.is_struct(kind):
        return any(map(has_null_vector, array.flatten()))
    if types.is_map(kind):
        return has_null_vector(array.cast(pa.list_(kind.field(0))))
    if types.is_fixed_size_list(kind) and (array.null_count or not kind.list_size):
        return True
    return has_null_vector(array.flatten())


def nulls(kind: pa.DataType, count: int) -> pa.Array:
    """Arrow's own nulls have null members, which Parquet refuses where a member is required."""
    return _repeated(None, kind, count) if holds(kind, _requires) else pa.nulls(count, kind)


def blanks(kind: pa.DataType, count: int) -> pa.Array:
    """What stands for values that are lost: nulls, but a list of fixed size holds null items."""
    return _repeated(_blank(kind), kind, count) if has_vectors(kind) else nulls(kind, count)


def _requires(kind: pa.DataType) -> bool:
    return not all(kind.field(index).nullable for index in range(kind.num_fields))


def _repeated(value: Any, kind: pa.DataType, count: int) -> pa.Array:
    return pa.array([value] * count, _stored(kind)).cast(kind)


def _stored(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _stored(kind.storage_type)
    return with_children(kind, _stored)


def _blank(kind: pa.DataType, nullable: bool = True) -> Any:
    kind = _stored(kind)
    if types.is_fixed_size_list(kind):
        return [_blank(kind.value_type, kind.value_field.nullable)] * kind.list_size
    if types.is_struct(kind) and has_vectors(kind):
        return {field.name: _blank(field.type, field.nullable) for field in kind}
    if nullable:
        return None
    # Arrow fills a required member of a null struct with its type's empty value.
    return pa.array([None], pa.struct([pa.field("member", kind, False)])).field(0)[0].as_py()
