"""Files on this machine, or on a file system that it has mounted."""

import errno
import os
import stat
from dataclasses import dataclass

import pyarrow as pa

from corert.storage.identity import Stat, file_stat
from corert.storage.stores.base import Entries

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class Disk:
    mapped: bool = False
    """Only for files that nobody can cut short while they are read."""
    scheme = ""

    def stat(self, path: str) -> Stat | None:
        found = _look_up(path)
        return file_stat(found) if found and stat.S_ISREG(found.st_mode) else None

    def is_folder(self, path: str) -> bool:
        found = _look_up(path)
        return found is not None and stat.S_ISDIR(found.st_mode)

    def list(self, folder: str, deep: bool = True) -> Entries:
        entries = Entries()
        top = _look_up(folder)
        waiting = [(folder, {(top.st_dev, top.st_ino)})] if top else []
        while waiting:
            folder, above = waiting.pop()
            for entry in _scan(folder):
                if (found := _look_up(entry.path)) is None:
                    continue
                if entry.is_symlink():
                    entries.links.append(entry.path)
                if stat.S_ISREG(found.st_mode):
                    entries.files[entry.path] = file_stat(found)
                elif stat.S_ISDIR(found.st_mode):
                    inode = found.st_dev, found.st_ino
                    if entry.is_symlink() and inode in above:
                        continue  # A link back up would give each file again and again.
                    if deep:
                        waiting.append((entry.path, above | {inode}))
                    else:
                        entries.folders.append(entry.path)
        return entries

    def open(self, path: str) -> pa.NativeFile:
        return pa.memory_map(path) if self.mapped else pa.OSFile(path)

    def read(self, path: str) -> pa.Buffer:
        with self.open(path) as file:
            return file.read_buffer()


def _look_up(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []
