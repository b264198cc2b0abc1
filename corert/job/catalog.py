"""The input's files at one moment. Each is looked into only on demand, and only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from corert.columns.kept import ERROR, has_earlier_errors
from corert.errors import CorertError, RefusedError
from corert.job.cpus import allowed_cpus
from corert.job.work import InputChangedError
from corert.storage.filesystem import in_parallel, retry
from corert.storage.folder import Folder
from corert.storage.sources import InputFile, Layout, Source
from corert.storage.sources.source import MemorySource

_SCHEMES = {"s3": "s3://", "gcs": "gs://"}
_REMOTE_THREADS = 256
_LARGE_FILE_BYTES = 4 << 20
_SAMPLE_ROWS = 16


class Catalog:
    def __init__(self, source: Source, output: Folder | None) -> None:
        self.source = source
        scheme = _SCHEMES.get(source.filesystem.type_name, "")
        same_store = output and output.filesystem.type_name == source.filesystem.type_name
        exclude = _as_seen_from(source.root, output) if output and same_store else None
        if exclude and f"{source.root}/".startswith(f"{exclude}/"):
            raise RefusedError(
                f"The input {source} lies in the output folder {output}. "
                "Give the results a folder of their own."
            )
        listing = retry(lambda: source.list(exclude), f"list {source}")
        if not listing.files:
            raise RefusedError(f"The input {source} holds no data files. Nothing was changed.")
        in_memory = isinstance(source, MemorySource)
        self.files = {"memory" if in_memory else scheme + f.path: f for f in listing.files}
        """By whole path, in order."""
        self.notes = listing.notes
        self.layouts: dict[str, Layout] = {}
        """By name."""
        self._last_schema = pa.schema([])

    def describe(self, files: list[InputFile]) -> list[Layout]:
        new = [file for file in files if file.name not in self.layouts]
        in_parallel(self._describe, new, self._threads_to_describe(new))
        return [self.layouts[file.name] for file in files]

    def _threads_to_describe(self, files: list[InputFile]) -> int:
        large = any(file.size > _LARGE_FILE_BYTES for file in files)
        if not self.source.remote:
            # Half of the time for a small file on a disk is Python's.
            return min(allowed_cpus(), 64 if large else 2)
        # Of a Parquet file only the footer is read. Any other is scanned, which takes a CPU.
        scans = large and not all(file.name.endswith(".parquet") for file in files)
        return min(_REMOTE_THREADS, 2 * allowed_cpus()) if scans else _REMOTE_THREADS

    def _describe(self, file: InputFile) -> None:
        with watching(self.source, file, file.path):
            layout = retry(lambda: self.source.describe(file), f"read {file.name}")
        if has_earlier_errors(schema := layout.schema):
            # The table's metadata is lost when schemas are unified, and the column's is not.
            layout = replace(layout, schema=schema.set(schema.get_field_index(ERROR.name), ERROR))
        # Files mostly have one schema, and a copy for each would be most of a plan's memory.
        if layout.schema.equals(last := self._last_schema):
            layout = replace(layout, schema=last)
        self._last_schema = layout.schema
        self.layouts[file.name] = layout
        self.notes += layout.notes

    def has_no_rows(self) -> bool:
        return not any(self.describe([file])[0].rows for file in self.files.values())

    def sample(self, schema: pa.Schema) -> pa.Table:
        for file in self.files.values():
            layout = self.describe([file])[0]
            with self.source.open(file, layout, schema) as cursor:
                for rows in cursor.read(0, min(layout.rows, _SAMPLE_ROWS)):
                    return rows.table
        return pa.Table.from_batches([], schema)


def _as_seen_from(root: str, output: Folder) -> str:
    """The output's path as the input's listing would give it, whatever links lie on the way."""
    if output.remote:
        return output.root
    real_root, real_output = Path(root).resolve(), Path(output.root).resolve()
    if real_output.is_relative_to(real_root):
        return str(root / real_output.relative_to(real_root))
    return root if real_root.is_relative_to(real_output) else output.root


def confirm_unchanged(source: Source, file: InputFile, path: str) -> None:
    if retry(lambda: source.identify(file), f"find {file.name}") != file.identity:
        raise InputChangedError(path)


@contextmanager
def watching(source: Source, file: InputFile, path: str) -> Iterator[None]:
    """A file that is being rewritten can fail in any way. That is a change, and not damage."""
    try:
        yield
    except (CorertError, OSError, pa.ArrowException):
        confirm_unchanged(source, file, path)
        raise
