"""Reading rows and hashes back from parts that are about to be replaced."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corert.storage.filesystem import is_storage_failure, retry
from corert.storage.folder import Folder
from corert.storage.hashes import HASH_BYTES
from corert.storage.integrity import damaged_parts
from corert.storage.records import Part
from corert.takeable import takeable

T = TypeVar("T")


class StoredPart(NamedTuple):
    name: str
    hashes_name: str | None
    rows: int

    @classmethod
    def of(cls, part: Part) -> "StoredPart":
        return cls(part.stored_name, part.hashes_name if part.hashed else None, part.rows)


def read_hashes(folder: Folder, part: StoredPart) -> np.ndarray | None:
    """[rows, 16] bytes. A failed row's match nothing: inverted, or zero in the first release."""
    content = None
    with suppress(FileNotFoundError):
        content = folder.get(part.hashes_name) if part.hashes_name else None
    # Hashes are not written durably: a power cut can leave them short.
    if content is None or len(content) != part.rows * HASH_BYTES:
        return None
    return np.frombuffer(content, np.uint8).reshape(-1, HASH_BYTES)


class StoredRows:
    """The columns of `schema` from stored parts. It holds a few row groups at a time."""

    def __init__(self, folder: Folder, schema: pa.Schema) -> None:
        self._folder = folder
        self._schema = schema
        self._metadata = lru_cache(64)(self._read_metadata)
        self._group = lru_cache(4)(self._read_group)
        self.hashes = lru_cache(1)(lambda part: read_hashes(folder, part))

    def slice(self, part: StoredPart, start: int, most: int) -> pa.Table:
        """Rows from `start`: at least one if `most` is, but not past the end of a row group."""
        if not most:
            return pa.Table.from_batches([], self._schema)
        starts = self._metadata(part)[1]
        group = int(np.searchsorted(starts, start, "right")) - 1
        return self._group(part, group).slice(start - starts[group], most)

    def take(self, part: StoredPart, rows: np.ndarray) -> Sequence[pa.Table]:
        """The rows with these numbers, which ascend."""
        starts = self._metadata(part)[1]
        groups = np.searchsorted(starts, rows, "right") - 1
        return [
            takeable(self._group(part, int(group)))
            .take(rows[groups == group] - starts[group])
            .cast(self._schema)
            for group in np.unique(groups)
        ]

    def _read_metadata(self, part: StoredPart) -> tuple[pq.FileMetaData, np.ndarray]:
        def read() -> pq.FileMetaData:
            with self._folder.open(part.name) as file:
                return pq.read_metadata(file)

        metadata = self._checked(part, read)
        sizes = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        return metadata, np.cumsum([0, *sizes])

    def _read_group(self, part: StoredPart, group: int) -> pa.Table:
        def read() -> pa.Table:
            with self._folder.open(part.name) as file:
                parquet = pq.ParquetFile(
                    file,
                    metadata=self._metadata(part)[0],
                    pre_buffer=True,
                    page_checksum_verification=True,
                )
                return parquet.read_row_group(group, self._schema.names, use_threads=False)

        table = self._checked(part, read)
        return table.select(self._schema.names).cast(self._schema)

    def _checked(self, part: StoredPart, read: Callable[[], T]) -> T:
        try:
            return retry(read, f"read {self._folder}/{part.name}")
        except (OSError, pa.ArrowInvalid) as error:
            if is_storage_failure(error) or isinstance(error, FileNotFoundError):
                raise
            raise damaged_parts(self._folder, [part.name]) from None
