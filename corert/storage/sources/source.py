"""An input: a file, a folder, a glob, a list of those, or data in memory."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from corert.errors import RefusedError
from corert.storage.filesystem import is_remote, redact, resolve, retry, stat, stat_on
from corert.storage.identity import Stat
from corert.storage.names import order_key
from corert.storage.sources.base import Format, Handle, InputFile, Layout
from corert.storage.sources.cursor import Cursor
from corert.storage.sources.formats import format_of, reader_of
from corert.storage.sources.listing import (
    Listing,
    choose_data,
    glob_pattern,
    is_hidden,
    marks_around,
    refuse_managed_table,
    some,
)
from corert.storage.sources.options import ReadOptions
from corert.storage.sources.partitions import Filter, partition_keys

_WILDCARD = re.compile(r"[*?\[]")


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
        self, filesystem: FileSystem, scheme: str, places: list[_Place], options: ReadOptions
    ) -> None:
        self.filesystem = filesystem
        self.remote = filesystem.type_name != "local"
        self.root: str = posixpath.commonpath([place.folder for place in places])
        """The folder that file names are relative to."""
        self._scheme = scheme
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
        """The data files, without reading any. `exclude` is a folder on the same file system."""
        files: dict[str, InputFile] = {}
        notes = []
        for place in self._places:
            listing = self._list_place(place, exclude)
            files.update((file.name, file) for file in listing.files)
            notes += listing.notes
        keys = partition_keys(files) if self._filters else []
        for test in self._filters:
            if files and test.key not in keys:
                raise RefusedError(
                    f"--filter names {test.key!r}, but no folder below {self} is named "
                    f"{test.key}=VALUE. The partition keys there are: {some(keys) or 'none'}."
                )
        if self._scheme and files:
            _outwait_second(files.values())
        names = sorted(filter(self.covers, files), key=order_key)
        return Listing([files[name] for name in names], notes)

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The settings given that change which values come out of the same bytes."""
        return self._options.parsing()

    def covers(self, name: str) -> bool:
        """Whether the filters admit a file of this name. The others' results are left alone."""
        return all(test.admits(name) for test in self._filters)

    @property
    def scheme(self) -> str:
        """What comes before a file's path in its whole path: s3://, gs:// or nothing."""
        return {"s3": "s3://", "gcs": "gs://"}.get(self.filesystem.type_name, "")

    def includes(self, whole_path: str) -> bool:
        """Whether the path lies in the files, folders and globs that were named, filters apart."""
        path = self._own_path(whole_path)
        return path is not None and any(place.includes(path) for place in self._places)

    def stat(self, whole_path: str) -> Stat | None:
        """None if no such file exists now. Raises StorageError if storage cannot tell."""
        if (path := self._own_path(whole_path)) is not None:
            return stat_on(self.filesystem, path)
        return stat(whole_path) if "/" in whole_path else None  # Data in memory has no path.

    def _own_path(self, whole_path: str) -> str | None:
        ours = whole_path.startswith(self.scheme or "/")
        return whole_path[len(self.scheme) :] if ours else None

    def identify(self, file: InputFile) -> str | None:
        """The file's identity now, or None if it is gone."""
        info = self.filesystem.get_file_info(file.path)
        return self._identity(info) if info.is_file else None

    def describe(self, file: InputFile) -> Layout:
        """Reads a Parquet file's footer, but all of a file that has none."""
        return self._reader(file).describe(self._handle(file))

    def open(self, file: InputFile, layout: Layout, schema: pa.Schema) -> Cursor:
        """A cursor over the columns of `schema`, cast to its types."""
        return Cursor(self._reader(file), self._handle(file), layout, schema)

    def _list_place(self, place: _Place, exclude: str | None) -> Listing:
        if place.is_file:
            info = self.filesystem.get_file_info(place.path)
            return Listing([self._file(info)] if info.is_file else [], [])
        prefix = place.path.rstrip("/") + "/"
        deep = not place.glob or "/" in place.glob or "**" in place.glob
        infos = self.filesystem.get_file_info(FileSelector(place.path, recursive=deep))
        matches = glob_pattern(place.glob or "**").fullmatch
        for info in () if deep else tuple(infos):
            if info.type == FileType.Directory and matches(info.base_name):
                infos += self.filesystem.get_file_info(FileSelector(info.path, recursive=True))
        if exclude and not prefix.startswith(exclude.rstrip("/") + "/"):
            infos = [info for info in infos if not info.path.startswith(exclude.rstrip("/") + "/")]
        found = {info.path[len(prefix) :]: info for info in infos if info.is_file}
        where = self._scheme + place.path
        refuse_managed_table(where, [*found, *marks_around(self.filesystem, place.path, deep)])
        files = [
            self._file(info)
            for name, info in sorted(found.items())
            if matches(name) and not is_hidden(name)
        ]
        return choose_data(where, files, self._options.format)

    def _file(self, info: FileInfo) -> InputFile:
        name = info.path[len(self.root) :].lstrip("/")
        return InputFile(name, info.path, info.size, self._identity(info))

    def _identity(self, info: FileInfo) -> str:
        # Object stores give milliseconds in a listing, but whole seconds for a single object.
        modified = info.mtime_ns or 0
        return f"{info.size}-{modified // 10**9 if self._scheme else modified}"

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
        return Handle(self.filesystem, file, options, self._scheme + file.path)


class MemorySource(Source):
    """Its spool lies on this machine, and lasts as long as the original of this object."""

    def __init__(self, data: Any) -> None:
        from corert.storage.sources.memory import spool

        folder = tempfile.mkdtemp(prefix="corert-input-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, "data.arrows")
        self._digest = spool(data, path)
        places = [_Place(str(path), is_file=True)]
        super().__init__(LocalFileSystem(use_mmap=True), "", places, ReadOptions())

    def __str__(self) -> str:
        return "data in memory"

    def _identity(self, info: FileInfo) -> str:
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
    located = [resolve(text) for text in texts]
    filesystem, scheme = located[0][0], _scheme(texts[0])
    places = [_place(filesystem, scheme, path) for _, path in located]
    return Source(filesystem, scheme, places, options or ReadOptions())


def _outwait_second(files: Iterable[InputFile]) -> None:
    """An object read in the second of its writing could be rewritten under the same identity."""
    wait = max(int(file.identity.rpartition("-")[2]) for file in files) + 1 - time.time()
    time.sleep(min(1, max(0, wait)))


def _scheme(text: str) -> str:
    return text.partition("://")[0] + "://" if is_remote(text) else ""


def _place(filesystem: FileSystem, scheme: str, path: str) -> _Place:
    """A name such as "photos [2025]" is itself before it is a glob."""
    folder = path
    while True:
        found = retry(partial(filesystem.get_file_info, folder), f"read {scheme}{folder}").type
        if found != FileType.NotFound and folder == path:
            return _Place(path, is_file=found == FileType.File)
        if found == FileType.Directory and _WILDCARD.search(path[len(folder) :].split("/")[1]):
            return _Place(folder, glob=path[len(folder) + 1 :])
        if found != FileType.NotFound or not _WILDCARD.search(folder):
            raise RefusedError(f"The input {scheme}{path} does not exist. Check the path.")
        folder = posixpath.dirname(folder)
