"""An input: a file, a folder, a glob, a list of those, or data in memory."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import socket
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from corert.errors import NotYetError, RefusedError
from corert.storage.filesystem import (
    in_parallel,
    is_remote,
    kind_of,
    locate,
    redact,
    requests_at_once,
    retry,
    stat,
    stat_on,
)
from corert.storage.identity import Stat, same_version, size_and_time
from corert.storage.names import order_key
from corert.storage.sources.base import Format, Handle, InputFile, Layout
from corert.storage.sources.cursor import Cursor
from corert.storage.sources.formats import format_of, reader_of
from corert.storage.sources.listing import Listing, choose_data, glob_pattern, is_hidden, some
from corert.storage.sources.options import ReadOptions
from corert.storage.sources.partitions import Filter, admitted
from corert.storage.stores.base import Entries, Store
from corert.storage.stores.disk import Disk
from corert.storage.tables import Table, table_around, tables_among

T = TypeVar("T")

_WILDCARD = re.compile(r"[*?\[]")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class _Place:
    """One thing that the user named."""

    path: str
    is_file: bool = False
    glob: str = ""
    """What to take from the folder at `path`, if not all."""

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path) if self.is_file else self.path

    def includes(self, path: str) -> bool:
        if self.is_file:
            return path == self.path
        prefix = self.path.rstrip("/") + "/"
        matches = glob_pattern(self.glob or "**").fullmatch
        return path.startswith(prefix) and matches(path[len(prefix) :]) is not None


class Source:
    """Picklable, and safe to share between threads."""

    def __init__(
        self, store: Store, scheme: str, places: list[_Place], options: ReadOptions
    ) -> None:
        self.store = store
        self.scheme = store.scheme
        """What comes before a file's path in its whole path."""
        self.remote = bool(store.scheme)
        self.root: str = posixpath.commonpath([place.folder for place in places])
        """The folder that file names are relative to."""
        self._scheme = scheme
        """As the user wrote it."""
        self._host = socket.gethostname()
        self._places = places
        # Only these settings, since a subclass may hold things that do not pickle.
        self._options = ReadOptions(
            **{name: getattr(options, name) for name in vars(ReadOptions())}
        )
        self._filters = [Filter.parse(text) for text in options.filter]

    def __str__(self) -> str:
        paths = [posixpath.join(p.path, p.glob) if p.glob else p.path for p in self._places]
        return some([self._scheme + path for path in paths], 3)

    def list(self, exclude: str | None = None) -> Listing:
        """The data files, without reading any. `exclude` is a folder in the same store."""
        self._refuse_table(table_around(self.store, (place.folder for place in self._places)))
        listings = _each(self.store, lambda place: self._list_place(place, exclude), self._places)
        files = {file.name: file for listing in listings for file in listing.files}
        names = sorted(admitted(self._filters, files, str(self)), key=order_key)
        notes = [note for listing in listings for note in listing.notes]
        return Listing([files[name] for name in names], notes)

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The settings given that change which values come out of the same bytes."""
        return self._options.parsing()

    def covers(self, name: str) -> bool:
        """Whether the filters admit a file of this name. The others' results are left alone."""
        return all(test.admits(name) for test in self._filters)

    def includes(self, whole_path: str) -> bool:
        """Whether the path lies in the files, folders and globs that were named, filters apart."""
        path = self._own_path(whole_path)
        return path is not None and any(place.includes(path) for place in self._places)

    def stat(self, whole_path: str) -> Stat | None:
        """None if no such file exists now. Raises StorageError if storage cannot tell."""
        if (path := self._own_path(whole_path)) is not None:
            return stat_on(self.store, path)
        return stat(whole_path) if "/" in whole_path else None  # Data in memory has no path.

    def _own_path(self, whole_path: str) -> str | None:
        ours = whole_path.startswith(self.scheme or "/")
        return whole_path[len(self.scheme) :] if ours else None

    def identify(self, file: InputFile) -> str | None:
        """`file.identity` while the file is unchanged, else its new one, or None if it is gone."""
        if (found := self.store.stat(file.path)) is None:
            return None
        now, listed = self._identity(found), file.identity
        if not self.remote and socket.gethostname() != self._host:
            listed = size_and_time(listed)  # This node may have a copy, with its own change time.
        return file.identity if same_version(listed, now) else now

    def describe(self, file: InputFile) -> Layout:
        """Reads a Parquet file's footer, but all of a file that has none."""
        return self._reader(file).describe(self._handle(file))

    def open(self, file: InputFile, layout: Layout, schema: pa.Schema) -> Cursor:
        """A cursor over the columns of `schema`, cast to its types."""
        return Cursor(self._reader(file), self._handle(file), layout, schema)

    def _list_place(self, place: _Place, exclude: str | None) -> Listing:
        if place.is_file:
            found = stat_on(self.store, place.path)
            if not self.remote and Path(place.path).is_symlink():
                self._refuse_linked_table([place.path])
            return Listing([self._file(place.path, found)] if found else [], [])
        prefix = place.path.rstrip("/") + "/"
        matches = glob_pattern(place.glob or "**").fullmatch
        deep = not place.glob or "/" in place.glob or "**" in place.glob
        top = self._entries(place.path, deep)
        folders = [path for path in top.folders if matches(path[len(prefix) :])]
        listed = [top, *_each(self.store, self._entries, folders)]
        stats = {path: found for entries in listed for path, found in entries.files.items()}
        outside = exclude and not prefix.startswith(exclude.rstrip("/") + "/")
        excluded = exclude.rstrip("/") + "/" if exclude and outside else ()
        paths = [
            path
            for path in sorted(stats)
            if matches(name := path[len(prefix) :])
            and not (is_hidden(name) or path.startswith(excluded))
        ]
        for table in tables_among(stats):
            if any(path.startswith(table.root + "/") for path in paths):
                self._refuse_table(table)
        if links := {link for entries in listed for link in entries.links}:
            self._refuse_linked_table(links & {*paths, *_folders_above(paths)})
        files = [self._file(path, stats[path]) for path in paths]
        return choose_data(self._scheme + place.path, files, self._options.format)

    def _entries(self, folder: str, deep: bool = True) -> Entries:
        return retry(lambda: self.store.list(folder, deep), f"list {self._scheme}{folder}")

    def _refuse_linked_table(self, links: Iterable[str]) -> None:
        targets = (Path(link).resolve() for link in links)
        folders = (str(target if target.is_dir() else target.parent) for target in targets)
        self._refuse_table(table_around(self.store, folders))

    def _refuse_table(self, table: Table | None) -> None:
        if table:
            raise RefusedError(
                f"The input has files of the {table.kind} table {self._scheme}{table.root}. Its "
                "folder keeps superseded files and deleted rows, so reading them would give wrong "
                "rows. Export the current snapshot to plain Parquet, or pass the snapshot's rows "
                "to corert.score() as an Arrow stream."
            )

    def _file(self, path: str, found: Stat) -> InputFile:
        if "//" in path:
            raise RefusedError(
                f"The key of {self._scheme}{path} has two slashes in a row, which Parquet's "
                "readers cannot open. Rename the object."
            )
        if not path.isascii() and _NOT_UTF8.search(path):
            raise RefusedError(f"The name of {os.fsencode(path)!r} is not UTF-8. Rename the file.")
        name = path[len(self.root) :].lstrip("/")
        return InputFile(name, path, found.size, self._identity(found))

    def _identity(self, found: Stat) -> str:
        return found.identity

    def _reader(self, file: InputFile) -> Format:
        name = self._options.format or format_of(file.name)
        if name is None:
            raise RefusedError(
                f"The name of {file.name} does not tell its format. corert reads Parquet, Arrow, "
                "CSV, TSV, JSON Lines and images: name one with --format, or convert the file."
            )
        return reader_of(name)

    def _handle(self, file: InputFile) -> Handle:
        options = self._options
        if options.format is None and format_of(file.name) == "tsv":
            options = replace(options, format="tsv")
        return Handle(self.store, file, options, self._scheme + file.path)


class MemorySource(Source):
    """Its spool lies on this machine, and lasts as long as the original of this object."""

    def __init__(self, data: Any) -> None:
        from corert.storage.sources.memory import spool

        folder = tempfile.mkdtemp(prefix="corert-input-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, "data.arrows")
        self._digest = spool(data, path)
        places = [_Place(str(path), is_file=True)]
        super().__init__(Disk(mapped=True), "", places, ReadOptions())

    def __str__(self) -> str:
        return "data in memory"

    def _identity(self, found: Stat) -> str:
        return self._digest


def open_source(input: Any, options: ReadOptions | None = None) -> Source:
    """Refuses a path that does not exist. A Source is returned as it is."""
    if isinstance(input, Source):
        return input
    named = input if isinstance(input, list | tuple) else [input]
    if not named:
        raise RefusedError("The list of inputs is empty.")
    if not all(isinstance(one, str | os.PathLike) for one in named):
        return MemorySource(input)
    texts = [os.fspath(one) for one in named]
    schemes = {"/".join(redact(text).split("/")[:3]) if _scheme(text) else "" for text in texts}
    if len(schemes) > 1:
        raise RefusedError("All inputs of a job must lie on one disk, or in one bucket.")
    located = [locate(text) for text in texts]
    store, scheme = located[0][0], _scheme(texts[0])
    places = _each(store, partial(_place, store, scheme), [path for _, path in located])
    return Source(store, scheme, places, options or ReadOptions())


def _each(store: Store, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    return in_parallel(function, items, requests_at_once(store))


def _folders_above(paths: Iterable[str]) -> set[str]:
    folders = set(map(posixpath.dirname, paths))
    return folders.union(str(above) for folder in folders for above in Path(folder).parents)


def _scheme(text: str) -> str:
    return text.partition("://")[0] + "://" if is_remote(text) else ""


def _kind(store: Store, path: str) -> str | None:
    try:
        return kind_of(store, path)
    except PermissionError:
        if _WILDCARD.search(path):
            return None  # Nobody has rights on a glob's own text.
        raise


def _place(store: Store, scheme: str, path: str) -> _Place:
    """A name such as "photos [2025]" is itself before it is a glob."""
    folder = path
    while True:
        kind = retry(partial(_kind, store, folder), f"read {scheme}{folder}")
        if kind and folder == path:
            return _Place(path, is_file=kind == "file")
        if kind == "folder" and _WILDCARD.search(path[len(folder) :].lstrip("/").split("/")[0]):
            return _Place(folder, glob=path[len(folder) :].lstrip("/"))
        if kind or not _WILDCARD.search(folder):
            raise NotYetError(f"The input {scheme}{path} does not exist. Check the path.")
        folder = posixpath.dirname(folder)
