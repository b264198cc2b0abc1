"""The Parquet columns that pyarrow, left to itself, reads wrongly or not at all."""

import base64
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from corert.storage.sources.base import INT96_MARK
from corert.storage.sources.damage import check_names
from corert.storage.vectors import as_plain_lists, has_vectors
from corert.takeable import leaf_types, with_children


def leaves_of(schema: pa.Schema) -> dict[str, list[int]]:
    """Parquet's columns for each of Arrow's. By position, since a name may hold a dot."""
    leaves: dict[str, list[int]] = {}
    for index, name in enumerate(f.name for f in schema for _ in leaf_types(f.type)):
        leaves.setdefault(name, []).append(index)
    return leaves


class Suspects(NamedTuple):
    timestamps: list[int]
    """The leaves that may be INT96, in a file that was opened to read those as microseconds."""
    vectors: list[pa.Field]


def suspects(schema: pa.Schema) -> Suspects:
    """Files mostly share a schema, and going through its columns costs more than a footer does."""
    return _suspects(schema.remove_metadata().serialize().to_pybytes())


@lru_cache(4)
def _suspects(serialized: bytes) -> Suspects:
    schema, naive = pa.ipc.read_schema(pa.py_buffer(serialized)), pa.timestamp("us")
    check_names(schema)
    kinds = (leaf for kind in schema.types for leaf in leaf_types(kind))
    timestamps = [index for index, kind in enumerate(kinds) if kind == naive]
    return Suspects(timestamps, [field for field in schema if has_vectors(field.type)])


def with_int96(schema: pa.Schema, leaves: list[int], instant: pa.DataType) -> pa.Schema:
    """The schema with `instant` as the type of these leaves."""
    for position, (name, own) in enumerate(leaves_of(schema).items()):
        if set(own) & set(leaves) and schema.get_field_index(name) == position:
            field = schema.field(position)
            chosen = (leaf in leaves for leaf in own)
            field = field.with_type(_with_leaves(field.type, chosen, instant))
            marks = (field.metadata or {}) | {INT96_MARK: b""}
            schema = schema.set(position, field.with_metadata(marks))
    return schema


def _with_leaves(kind: pa.DataType, chosen: Iterator[bool], leaf: pa.DataType) -> pa.DataType:
    if kind.num_fields:
        return with_children(kind, lambda child: _with_leaves(child, chosen, leaf))
    return leaf if [next(chosen) for _ in leaf_types(kind)] == [True] else kind


def survey_int96(
    micro: pq.ParquetReader, nano: pq.ParquetReader, leaves: list[int]
) -> tuple[bool, bool]:
    """Whether any value has nanoseconds, and whether any is too far off to be counted in them."""
    fine = far = False
    groups = range(micro.num_row_groups)
    for leaf in leaves:
        readings = (one.iter_batches(1 << 16, groups, [leaf], False) for one in (micro, nano))
        for batches in zip(*readings, strict=True):
            micros, nanos = (_ticks(batch.column(0)) for batch in batches)
            fine |= bool((micros * 1000 != nanos).any())  # Both wrap round alike.
            far |= bool((np.abs(micros) >= 2**63 // 1000).any())
    return fine, far


def _ticks(array: pa.Array) -> np.ndarray:
    while array.type.num_fields:
        array = array.field(0) if types.is_struct(array.type) else array.values
    return np.from_dlpack(array.view(pa.int64()).drop_null())


def null_vectors(
    metadata: pq.FileMetaData, schema: pa.Schema, vectors: list[pa.Field]
) -> frozenset[str]:
    """The columns of which the footer does not show that no list of a fixed size is null."""
    if not vectors:
        return frozenset()
    leaves = leaves_of(schema)
    return frozenset(
        field.name
        for field in vectors
        for group in map(metadata.row_group, range(metadata.num_row_groups))
        for leaf in leaves[field.name]
        if not _is_full(field.type, group.column(leaf), group.num_rows)
    )


def _is_full(kind: pa.DataType, chunk: pq.ColumnChunkMetaData, rows: int) -> bool:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    # A null list is stored as one value.
    if types.is_fixed_size_list(kind) and kind.list_size != 1 and not kind.value_type.num_fields:
        return chunk.num_values == rows * kind.list_size
    return chunk.is_stats_set and chunk.statistics.null_count == 0


def footer_with_plain_lists(metadata: pq.FileMetaData, schema: pa.Schema) -> pq.FileMetaData:
    """pyarrow has no setting for this, so the Arrow schema is replaced in the footer's bytes."""
    plain = pa.schema([field.with_type(as_plain_lists(field.type)) for field in schema])
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    old, new = metadata.metadata[b"ARROW:schema"], base64.b64encode(plain.serialize())
    footer = sink.getvalue().to_pybytes()[4:-8].replace(_thrift_text(old), _thrift_text(new))
    file = b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    return pq.read_metadata(pa.BufferReader(file))


def _thrift_text(text: bytes) -> bytes:
    """After its length, seven bits to a byte."""
    length, prefix = len(text), bytearray()
    while length > 127:
        prefix.append(length & 127 | 128)
        length >>= 7
    return bytes([*prefix, length]) + text
