"""An output folder, on disk or in a bucket, as a store of whole files."""

import io
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import pyarrow as pa

from corert.storage.filesystem import in_parallel, locate, requests_at_once, retry
from corert.storage.identity import Stat
from corert.storage.stores.base import Bucket

T = TypeVar("T")

HIDDEN = "_corert"
"""All of corert's own files lie here. None ends in .parquet, which DuckDB's globs would find."""


class Folder:
    """Names are relative to the folder. Every call is retried, and is safe to repeat."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.store, self.root = locate(location)
        self.remote = bool(self.store.scheme)
        self._bucket = cast(Bucket, self.store)
        self._scheme = os.fspath(location).partition("://")[0] + "://" if self.remote else ""

    def __str__(self) -> str:
        return self._scheme + self.root

    def path(self, name: str) -> str:
        return f"{self.root}/{name}" if name else self.root

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Many requests at once where they are slow."""
        return in_parallel(function, items, requests_at_once(self.store))

    def files(self, under: str = "") -> dict[str, Stat]:
        found = self._try("list", under, lambda: self.store.list(self.path(under)))
        start = len(self.root.rstrip("/")) + 1
        return {path[start:]: stat for path, stat in found.files.items()}

    def stat(self, name: str) -> Stat | None:
        return self._try("find", name, lambda: self.store.stat(self.path(name)))

    def exists(self, name: str) -> bool:
        return self.stat(name) is not None

    def open(self, name: str) -> pa.NativeFile:
        return self._try("read", name, lambda: self.store.open(self.path(name)))

    def get(self, name: str) -> bytes:
        return self._try("read", name, lambda: self.store.read(self.path(name))).to_pybytes()

    def put(self, name: str, content: bytes, durable: bool = True) -> None:
        """The file appears whole or not at all. A durable one also survives a power cut."""

        def write_file() -> None:
            draft = Path(self.path(f"{HIDDEN}/drafts/{uuid.uuid4().hex}.draft"))
            try:
                _in_folder(draft.parent, lambda: draft.write_bytes(content))
                _rename(draft, Path(self.path(name)), durable)
            finally:
                draft.unlink(missing_ok=True)

        if self.remote:
            self.upload(name, io.BytesIO(content))
        else:
            self._try("write", name, write_file)

    def upload(self, name: str, content: IO[bytes]) -> None:
        """Only for buckets."""
        self._try("write", name, lambda: self._bucket.write(self.path(name), content))

    def move(self, name: str, to: str, durable: bool = False) -> None:
        source, target = self.path(name), self.path(to)
        if self.remote:
            self._try("write", to, lambda: self._bucket.copy(source, target))
            self.delete(name)
        else:
            self._try("write", to, lambda: _rename(Path(source), Path(target), durable))

    def delete(self, name: str, only: Stat | None = None) -> None:
        """With `only`, a bucket keeps any other version of the file."""
        path = self.path(name)
        if self.remote:
            self._try("delete", name, lambda: self._bucket.delete(path, only))
        else:
            self._try("delete", name, lambda: Path(path).unlink(missing_ok=True))

    def prune(self, name: str) -> None:
        """Remove this subfolder, and those above it in the output, as far as they are empty."""
        while name and not self.remote:
            with suppress(OSError):
                Path(self.path(name)).rmdir()
            name = name.rpartition("/")[0]

    def _try(self, verb: str, name: str, action: Callable[[], T]) -> T:
        return retry(action, f"{verb} {self._scheme}{self.path(name)}")


def _rename(source: Path, target: Path, durable: bool) -> None:
    if durable:
        sync(source)
    _in_folder(target.parent, lambda: source.replace(target))
    if durable:
        sync(target.parent)


def _in_folder(folder: Path, write: Callable[[], object]) -> None:
    """Makes the folder if need be. A run that is refused may prune it again at any moment."""
    for _ in range(3):
        with suppress(FileNotFoundError):
            write()
            return
        with suppress(FileNotFoundError):
            folder.mkdir(parents=True, exist_ok=True)
    write()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
