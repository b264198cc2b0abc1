"""Writes one part under a hidden name. Only a commit makes it count."""

import hashlib
import json
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64

import corert
from corert.errors import RefusedError
from corert.storage.filesystem import retry
from corert.storage.folder import Folder, sync
from corert.storage.names import part_name
from corert.storage.records import Extent, Part, Settings, staged_name
from corert.storage.spark import spark_metadata
from corert.storage.vectors import has_null_vector, has_vectors
from corert.takeable import holds, takeable_type

ROW_GROUP_BYTES = 16 << 20


class PartFormat:
    """The schema and encodings of a job's parts, and what their metadata says."""

    def __init__(self, settings: Settings) -> None:
        self.key, self.mix_number = settings.key, settings.mix_number
        about = {
            "format": 1,
            "version": corert.__version__,
            "model": settings.pinned_model,
            "settings": settings.fingerprint,
        }
        metadata = (settings.output_schema.metadata or {}) | {b"corert": json.dumps(about)}
        schema = pa.schema(map(_writable, settings.output_schema))
        self.schema = schema.with_metadata(metadata | spark_metadata(schema))
        # Floats neither repeat nor compress, and trying costs more than a small model does.
        probe = pa.BufferOutputStream()
        pq.write_metadata(self.schema, probe)
        leaves = list(pq.read_metadata(pa.BufferReader(probe.getvalue())).schema)
        floats = ("FLOAT", "DOUBLE")
        self.options = {
            "use_dictionary": [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"],
            "write_statistics": [leaf.path for leaf in leaves if not leaf.max_repetition_level],
            "compression": {
                leaf.path: "none" if leaf.physical_type in floats else "snappy" for leaf in leaves
            },
            "write_page_checksum": True,
        }
        self._vectors = [field.name for field in schema if has_vectors(field.type)]
        self._categories = [
            i for i, kind in enumerate(schema.types) if pa.types.is_dictionary(kind)
        ]
        self._narrow = [
            i for i, field in enumerate(self.schema) if holds(field.type, _has_narrow_codes)
        ]

    def row_groups(self, table: pa.Table) -> list[pa.Table]:
        """The rows in the stored types, and in groups that readers can open."""
        table = table if table.schema.equals(self.schema) else table.cast(self.schema)
        for name in self._vectors:
            if any(map(has_null_vector, table[name].chunks)):
                raise RefusedError(
                    f"The output stores {name!r} as lists of a fixed size, and pyarrow cannot "
                    "read the null that has now come there. Give --overwrite to store plain lists."
                )
        for index in self._categories:
            chunks = map(_without_null_category, table.column(index).chunks)
            field = self.schema.field(index)
            table = table.set_column(index, field, pa.chunked_array(chunks, field.type))
        return self._split(table)

    def _split(self, table: pa.Table) -> list[pa.Table]:
        """Readers fail on a row group with more categories than its column's codes can number."""
        if not self._narrow or len(batches := table.to_batches()) < 2:
            return [table]
        try:
            table.select(self._narrow).unify_dictionaries()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            halves = batches[: len(batches) // 2], batches[len(batches) // 2 :]
            return [one for half in halves for one in self._split(pa.Table.from_batches(half))]
        return [table]


def _without_null_category(array: pa.DictionaryArray) -> pa.Array:
    """Arrow's writer takes a null only as a missing code."""
    if not array.dictionary.null_count:
        return array
    return array.dictionary_decode().dictionary_encode().cast(array.type)


def _has_narrow_codes(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32


def _writable(field: pa.Field) -> pa.Field:
    """Arrow's writer fails on views inside a struct."""

    def has_views(kind: pa.DataType) -> bool:
        views = pa.string_view(), pa.binary_view()
        return pa.types.is_struct(kind) and holds(kind, views.__contains__)

    return field.with_type(takeable_type(field.type)) if holds(field.type, has_views) else field


class PartWriter:
    def __init__(self, folder: Folder, format: PartFormat, rank: str = "") -> None:
        """`rank` is what `rank_files` gave the file that the part starts in."""
        self._rank = rank
        self._folder = folder
        self._format = format
        self._id = uuid.uuid4().hex
        self._path = Path(folder.path(staged_name(self._id)))
        # A part bound for a bucket is spooled, so that its upload can be tried again.
        self._spool: IO[bytes] | None = None
        self._writer: pq.ParquetWriter | None = None
        self._tables: list[pa.Table] = []
        self._buffered = 0
        self._extents: list[Extent] = []
        self._hashes: list[bytes] | None = []
        self._errors = 0
        self.bytes = 0
        """The size of the rows so far, in memory."""

    def write(self, extent: Extent, table: pa.Table, errors: int, hashes: bytes | None) -> None:
        last = self._extents[-1] if self._extents else None
        if last and last.between(extent.start, extent.stop) == extent and last.stop == extent.start:
            self._extents[-1] = last.between(last.start, extent.stop)
        else:
            self._extents.append(extent)
        if hashes is None:
            self._hashes = None
        elif self._hashes is not None:
            self._hashes.append(hashes)
        self._errors += errors
        self._tables.append(table)
        size = table.nbytes
        self.bytes += size
        self._buffered += size
        if self._buffered >= ROW_GROUP_BYTES:
            self._guarded(self._flush)

    def close(self) -> Part:
        size, checksum = self._guarded(self._finish)
        first = self._extents[0]
        version = f"{first.path} {first.identity} {first.history} {self._format.key}"
        version += f" {self._format.mix_number}" if self._format.mix_number else ""
        hashes = b"".join(self._hashes or ())
        part = Part(
            id=self._id,
            name=part_name(first.name, version, first.start, self._rank),
            settings=self._format.key,
            extents=tuple(self._extents),
            errors=self._errors,
            size=size,
            hashed=bool(hashes),
            mix_number=self._format.mix_number,
            checksum=checksum,
        )
        if self._spool:
            with self._spool:
                self._folder.upload(part.staged_name, self._spool)
        if hashes:
            self._folder.put(part.hashes_name, hashes, durable=False)
        return part

    def abandon(self) -> None:
        with suppress(OSError, pa.ArrowException):
            if self._writer:
                self._writer.close()
        if self._spool:
            self._spool.close()
        else:
            self._path.unlink(missing_ok=True)

    def _flush(self) -> None:
        if self._writer is None:
            if self._folder.remote:
                self._spool = tempfile.NamedTemporaryFile(prefix="corert-part-")  # noqa: SIM115
                self._path = Path(self._spool.name)
            self._path.parent.mkdir(exist_ok=True)
            self._file = pa.OSFile(str(self._path), "wb")
            self._writer = pq.ParquetWriter(self._file, self._format.schema, **self._format.options)
        if self._buffered or any(map(len, self._tables)):
            for table in self._format.row_groups(pa.concat_tables(self._tables)):
                self._writer.write_table(table)
        self._tables, self._buffered = [], 0

    def _finish(self) -> tuple[int, str]:
        """The file's size and checksum."""
        self._flush()
        assert self._writer is not None
        self._writer.close()
        self._file.close()
        if not self._spool:
            sync(self._path)
        with self._path.open("rb", buffering=0) as file:
            checksum = hashlib.file_digest(file, xxh3_64).hexdigest()
            return file.tell(), checksum

    def _guarded(self, action: Callable[[], Any]) -> Any:
        try:
            return retry(action, f"write a part of {self._folder}", attempts=1)
        except BaseException:
            self.abandon()
            raise
