"""The input's files at one moment. Each is looked into only on demand, and only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from corert.columns.kept import ERROR, has_earlier_errors
from corert.errors import CorertError, NotYetError, RefusedError
from corert.job.cpus import allowed_cpus
from corert.job.naming import name_data_in_memory, name_files
from corert.job.work import InputChangedError
from corert.storage.filesystem import StorageError, in_parallel, is_remote, retry
from corert.storage.folder import Folder
from corert.storage.ledger import Ledger
from corert.storage.sources import Cursor, InputFile, Layout, Rows, Source, unify_schemas
from corert.storage.sources.base import UnreadableFileError
from corert.storage.sources.formats import format_of
from corert.storage.sources.listing import some
from corert.storage.sources.source import MemorySource
from corert.takeable import takeable

_REMOTE_THREADS = 256
_LARGE_FILE_BYTES = 4 << 20
_SAMPLE_ROWS = 16
_NOTHING = Layout(pa.schema([]), rows=0)


class Catalog:
    def __init__(self, source: Source, output: Folder | None, ledger: Ledger | None = None) -> None:
        """The `ledger` says how the output has named files so far."""
        self.source = source
        same_store = output and output.store.scheme == source.scheme
        exclude = _as_seen_from(source.root, output) if output and same_store else None
        if exclude and f"{source.root}/".startswith(f"{exclude}/"):
            raise RefusedError(
                f"The input {source} lies in the output folder {output}. "
                "Give the results a folder of their own."
            )
        listing = retry(lambda: source.list(exclude), f"list {source}")
        if not listing.files:
            raise NotYetError(f"The input {source} holds no data files. Nothing was changed.")
        parts = ledger.parts.values() if ledger else ()
        known = [extent for part in parts for extent in part.extents]
        root = f"{source.scheme}{source.root.rstrip('/')}/"
        self.in_memory = isinstance(source, MemorySource)
        self.files = (
            name_data_in_memory(listing.files[0], known)
            if self.in_memory
            else name_files({source.scheme + f.path: f for f in listing.files}, root, known)
        )
        """By whole path, in order."""
        self.listed = set(self.files)
        """Their paths, and those of the files that were set aside."""
        self.unreadable: dict[str, str] = {}
        """By name, why the rows of each of these files cannot be counted."""
        self._had_rows = {extent.path for extent in known if extent.rows}
        self.notes = listing.notes
        self.layouts: dict[str, Layout] = {}
        """By name."""
        self._last_schema = pa.schema([])

    @property
    def of_pictures(self) -> bool:
        return format_of(next(iter(self.files.values())).name) == "images"

    def describe(self, files: list[InputFile]) -> list[Layout]:
        """A file that is unreadable seems to have no rows, until it is set aside."""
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
        try:
            with watching(self.source, file, file.path):
                layout = retry(lambda: self.source.describe(file), f"read {file.name}")
        except UnreadableFileError as error:
            self.unreadable[file.name], layout = str(error), _NOTHING
        if not file.size and not layout.rows and self.source.scheme + file.path in self._had_rows:
            self.unreadable[file.name] = (
                f"{file.name} had rows and is now empty (0 bytes), as after a failed write. Its "
                "results stay. Write it again, or delete it and give --vanished drop."
            )
        if has_earlier_errors(schema := layout.schema):
            # The table's metadata is lost when schemas are unified, and the column's is not.
            layout = replace(layout, schema=schema.set(schema.get_field_index(ERROR.name), ERROR))
        # Files mostly have one schema, and a copy for each would be most of a plan's memory.
        if layout.schema.equals(last := self._last_schema):
            layout = replace(layout, schema=last)
        self._last_schema = layout.schema
        self.layouts[file.name] = layout
        self.notes += layout.notes

    def set_aside_unreadable(self) -> bool:
        """Whether there were any among `files`."""
        readable = {p: file for p, file in self.files.items() if file.name not in self.unreadable}
        if not readable:
            raise RefusedError(self.unreadable[min(self.unreadable)])
        changed, self.files = len(readable) < len(self.files), readable
        return changed

    def schema(self) -> pa.Schema:
        """One that holds the columns of all files."""
        layouts = self.describe(list(self.files.values()))
        self.set_aside_unreadable()
        # An empty file's columns hold nothing, and its types are often a writer's guess.
        schemas = [one.schema for one in layouts if one.rows]
        schemas = schemas or [one.schema for one in layouts if one.schema.names][:1]
        if not schemas:
            names = some([file.name for file in self.files.values()])
            raise NotYetError(f"The input has no rows and no column names: {names} is empty.")
        return unify_schemas(schemas)

    def has_no_rows(self) -> bool:
        return not any(self.describe([file])[0].rows for file in self.files.values())

    def sample(self, schema: pa.Schema) -> pa.Table:
        """The first few rows that can be read."""
        for path in self.files:
            for rows in self._rows(path, schema, 0, _SAMPLE_ROWS):
                table = rows.table
                if rows.errors is not None:
                    table = takeable(table).filter(rows.errors.is_null()).cast(schema)
                if len(table):
                    return table
        return pa.Table.from_batches([], schema)

    def read(self, path: str, schema: pa.Schema, start: int, most: float) -> Iterator[pa.Table]:
        return (rows.table for rows in self._rows(path, schema, start, most))

    def take(self, path: str, schema: pa.Schema, rows: list[int]) -> pa.Table:
        """The rows with these numbers, which ascend."""
        file = self.files[path]
        with self.source.open(file, self.describe([file])[0], schema) as cursor:
            return pa.concat_tables(self._next(path, cursor, row, row + 1).table for row in rows)

    def _rows(self, path: str, schema: pa.Schema, start: int, most: float) -> Iterator[Rows]:
        file = self.files[path]
        layout = self.describe([file])[0]
        stop = int(min(layout.rows, start + most))
        with self.source.open(file, layout, schema) as cursor:
            while start < stop:
                rows = self._next(path, cursor, start, stop)
                start += len(rows)
                yield rows

    def _next(self, path: str, cursor: Cursor, start: int, stop: int) -> Rows:
        with watching(self.source, self.files[path], path):
            return retry(lambda: next(cursor.read(start, stop)), f"read {path}")

    def exist(self, paths: list[str]) -> list[bool]:
        """For whole paths. A file that storage will not tell about is not called gone."""

        def exists(path: str) -> bool:
            try:
                return self.source.stat(path) is not None
            except StorageError:
                return True

        return in_parallel(exists, paths, _REMOTE_THREADS if any(map(is_remote, paths)) else 1)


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
