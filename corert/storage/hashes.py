"""A 128-bit hash of each row of a table. Outputs store these, so the method must not change."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyarrow import types
from xxhash import xxh3_128_digest

HASH_BYTES = 16


def hash_rows(table: pa.Table) -> np.ndarray:
    """[rows, 16] bytes. Equal rows of one schema give equal hashes, however they are chunked."""
    hashes = [np.empty((0, HASH_BYTES), np.uint8)]
    for batch in table.to_batches():
        matrix = np.hstack([_as_bytes(column) for column in batch.columns])
        hashes.append(_digests(matrix, np.arange(len(matrix) + 1) * matrix.shape[1]))
    return np.concatenate(hashes)


def validity(array: pa.Array) -> np.ndarray:
    """Which rows are not null, without the import of pandas that `to_numpy` costs."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array.buffers()[0], array)


def _as_bytes(array: pa.Array) -> np.ndarray:
    """[rows, width] bytes that tell rows apart. The width depends on the type alone."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _as_bytes(array.storage)
    if types.is_dictionary(kind):
        return _as_bytes(array.dictionary_decode())
    valid = validity(array).view(np.uint8)[:, None]
    return valid if types.is_null(kind) else np.hstack([valid, _values(array) * valid])


def _values(array: pa.Array) -> np.ndarray:
    kind, rows, start = array.type, len(array), array.offset
    if types.is_struct(kind):
        return np.hstack([_as_bytes(child) for child in array.flatten()])
    if types.is_boolean(kind):
        return _bits(array.buffers()[1], array).view(np.uint8)[:, None]
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return _values(array.cast(pa.large_binary()))
    if types.is_fixed_size_list(kind):
        offsets = (start + np.arange(rows + 1)) * kind.list_size
    elif kind in (pa.string(), pa.binary()) or isinstance(kind, pa.ListType):
        offsets = _view(array.buffers()[1], np.int32)[start : start + rows + 1]
    elif kind in (pa.large_string(), pa.large_binary()) or types.is_large_list(kind):
        offsets = _view(array.buffers()[1], np.int64)[start : start + rows + 1]
    elif types.is_nested(kind):
        return _values(pa.array(map(repr, array.to_pylist()), pa.large_string()))
    else:
        width = kind.byte_width
        return _view(array.buffers()[1])[start * width : (start + rows) * width].reshape(-1, width)
    if not rows:
        return np.empty((0, HASH_BYTES), np.uint8)
    if not types.is_nested(kind):
        return _digests(_view(array.buffers()[2]), offsets)
    items = _as_bytes(array.values[offsets[0] : offsets[-1]])
    return _digests(items, (offsets - offsets[0]).astype(np.int64) * items.shape[1])


def _digests(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(data).reshape(-1).data
    joined = b"".join([xxh3_128_digest(flat[a:b]) for a, b in pairwise(offsets.tolist())])
    return np.frombuffer(joined, np.uint8).reshape(-1, HASH_BYTES)


def _view(buffer: pa.Buffer | None, dtype: type = np.uint8) -> np.ndarray:
    content = buffer or b""
    return np.frombuffer(content, dtype, len(content) // np.dtype(dtype).itemsize)


def _bits(buffer: pa.Buffer | None, array: pa.Array) -> np.ndarray:
    first, skip = divmod(array.offset, 8)
    packed = _view(buffer)[first : first + (skip + len(array) + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[skip : skip + len(array)].view(bool)
