"""An output folder, on disk or in a bucket, as a store of whole files."""

import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from corert.storage.filesystem import in_parallel, is_remote, resolve, retry

T = TypeVar("T")

HIDDEN = "_corert"
"""All of corert's own files lie here. None ends in .parquet, which DuckDB's globs would find."""

REMOTE_REQUESTS = 64


class Folder:
    """Names are relative to the folder. Every call is retried, and is safe to repeat."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.filesystem, self.root = resolve(location)
        self.remote = is_remote(location)
        self._scheme = os.fspath(location).partition("://")[0] + "://" if self.remote else ""

    def __str__(self) -> str:
        return self._scheme + self.root

    def path(self, name: str) -> str:
        return f"{self.root}/{name}" if name else self.root

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Many requests at once where they are slow."""
        return in_parallel(function, items, REMOTE_REQUESTS if self.remote else 1)

    def files(self, under: str = "") -> dict[str, fs.FileInfo]:
        selector = fs.FileSelector(self.path(under), recursive=True, allow_not_found=True)
        found = self._try("list", under, lambda: self.filesystem.get_file_info(selector))
        return {info.path[len(self.root) + 1 :]: info for info in found if info.is_file}

    def exists(self, name: str) -> bool:
        info = self._try("find", name, lambda: self.filesystem.get_file_info(self.path(name)))
        return info.is_file

    def open(self, name: str) -> pa.NativeFile:
        return self._try("read", name, lambda: self.filesystem.open_input_file(self.path(name)))

    def get(self, name: str) -> bytes:
        def read() -> bytes:
            with self.filesystem.open_input_stream(self.path(name), compression=None) as file:
                return file.read()

        return self._try("read", name, read)

    def put(self, name: str, content: bytes, durable: bool = True) -> None:
        """The file appears whole or not at all. A durable one also survives a power cut."""

        def write_object() -> None:
            with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
                file.write(content)

        def write_file() -> None:
            target = Path(self.path(name))
            draft = Path(self.path(f"{HIDDEN}/drafts/{uuid.uuid4().hex}.draft"))
            for parent in (draft.parent, target.parent):
                parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(content)
                if durable:
                    sync(draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
            if durable:
                sync(target.parent)

        self._try("write", name, write_object if self.remote else write_file)

    def upload(self, name: str, content: IO[bytes]) -> None:
        """Only for hidden names: a failed upload can leave the start of the file behind."""

        def copy() -> None:
            content.seek(0)
            with self.filesystem.open_output_stream(self.path(name), compression=None) as file:
                shutil.copyfileobj(content, file, 1 << 20)

        self._try("write", name, copy)

    def move(self, name: str, to: str) -> None:
        source, target = self.path(name), self.path(to)

        def rename() -> None:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            Path(source).replace(target)

        if self.remote:
            self._try("write", to, lambda: self.filesystem.copy_file(source, target))
            self.delete(name)
        else:
            self._try("write", to, rename)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._try("delete", name, lambda: self.filesystem.delete_file(self.path(name)))

    def prune(self, name: str) -> None:
        """Remove this subfolder, and those above it in the output, as far as they are empty."""
        while name and not self.remote:
            with suppress(OSError):
                Path(self.path(name)).rmdir()
            name = name.rpartition("/")[0]

    def _try(self, verb: str, name: str, action: Callable[[], T]) -> T:
        return retry(action, f"{verb} {self._scheme}{self.path(name)}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
