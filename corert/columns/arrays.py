"""NumPy arrays to Arrow arrays and back, through their buffers.

pyarrow's own converters import pandas where it is installed, which a short job cannot afford.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from corert.errors import CorertError
from corert.runtime.rows import offsets_of
from corert.takeable import takeable_type


def to_numpy(array: pa.Array) -> np.ndarray:
    """A view of an array of numbers or booleans. What lies under a null is arbitrary."""
    kind = array.type
    if pa.types.is_boolean(kind):
        return _unpack(array.buffers()[1], array)
    code = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype, width = f"{code}{kind.byte_width}", kind.byte_width
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * width)


def null_mask(array: pa.Array) -> np.ndarray | None:
    """True for each null, or None where there is none."""
    return to_numpy(array.is_null()) if array.null_count else None


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """All of the values as one flat array. A contiguous one is not copied."""
    values = np.ascontiguousarray(values).reshape(-1)
    if values.dtype.kind in "OU":
        return from_strings(values.tolist())
    data = _pack(values) if values.dtype == bool else pa.py_buffer(values)
    buffers = [None if valid is None else _pack(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = offsets_of([len(text) for text in encoded]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def lists(values: pa.Array, offsets: np.ndarray) -> pa.Array:
    if len(values) >= 2**31:
        raise CorertError("One batch's results are too large for Arrow. Score smaller tables.")
    return pa.ListArray.from_arrays(from_numpy(offsets.astype(np.int32)), values)


def equal_lists(values: pa.Array, rows: int) -> pa.Array:
    """Plain lists, since Parquet readers stumble over a null in a fixed-size list."""
    return lists(values, np.arange(rows + 1) * (len(values) // max(rows, 1)))


def take_or_null(values: pa.Array | pa.Table, positions: np.ndarray) -> pa.Array | pa.Table:
    """The rows at the positions, with a null row for each negative one."""
    return values.take(from_numpy(np.maximum(positions, 0), positions >= 0))


def null_table(schema: pa.Schema, rows: int) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(rows, field.type) for field in schema], schema=schema)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, seen through dictionary encoding and extension types."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return plain_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.DictionaryArray):
        values = plain(array.dictionary)
        return values.cast(takeable_type(values.type)).take(array.indices)
    return array


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    variable = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in variable or pa.types.is_fixed_size_binary(kind)


def is_list(kind: pa.DataType) -> bool:
    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)
    return isinstance(plain_type(kind), kinds) and not pa.types.is_map(kind)


def is_spark_vector(kind: pa.DataType) -> bool:
    """Spark ML's vector. In JSON, dense ones have no `size` and no `indices`."""
    if not pa.types.is_struct(kind := plain_type(kind)):
        return False
    fields = {field.name: field.type for field in kind if not pa.types.is_null(field.type)}
    lists = [fields.pop(name) for name in ("values", "indices") if name in fields]
    return (
        "values" in kind.names
        and set(fields) in ({"type"}, {"type", "size"})
        and all(map(is_number, fields.values()))
        and all(map(is_list, lists))
        and all(
            is_number(item := plain_type(each).value_type) or item == pa.null() for each in lists
        )
    )


def is_tensor(kind: pa.DataType) -> bool:
    """Whether one cell holds many of a model's numbers."""
    return is_list(kind) or is_spark_vector(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(plain_type(kind)) for test in tests)


def _pack(bits: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))


def _unpack(buffer: pa.Buffer | None, array: pa.Array) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(buffer or b"", np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)
