"""What every store provides.

A bucket's paths start with its name. Its folders exist through the objects below them, and no
call needs a right on the bucket itself. Failures are OSErrors with an errno, for `retry` to judge.
"""

import errno
from dataclasses import dataclass, field
from typing import IO, Protocol

import pyarrow as pa

from corert.storage.identity import Stat

CONNECT_SECONDS, READ_SECONDS = 5, 20
CONNECTIONS = 256
TRIES = 5
"""Of each request. A long read makes many, and should not start again when one fails."""
FIRST_WAIT_SECONDS = 0.05
PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 412: errno.EEXIST}


@dataclass
class Entries:
    """What a folder holds, by path."""

    files: dict[str, Stat] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    """Those that were not looked into."""
    links: list[str] = field(default_factory=list)
    """The files and folders that are symbolic links."""


class Store(Protocol):
    """Picklable, and safe to share between threads."""

    @property
    def scheme(self) -> str:
        """s3://, gs://, or nothing for a disk."""

    def stat(self, path: str) -> Stat | None:
        """None unless a file is there."""

    def is_folder(self, path: str) -> bool: ...

    def list(self, folder: str, deep: bool = True) -> Entries:
        """A folder that does not exist holds nothing."""

    def open(self, path: str) -> pa.NativeFile:
        """A seekable file. Its size is that of the content, which may be more than is stored."""

    def read(self, path: str) -> pa.Buffer:
        """All of the content."""


class Bucket(Store, Protocol):
    def write(self, path: str, content: IO[bytes]) -> None:
        """One that fails can leave the start of a large object behind."""

    def copy(self, path: str, to: str) -> None: ...

    def delete(self, path: str, only: Stat | None = None) -> None:
        """With `only`, an object of any other version is left as it is."""


def split(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("/")
    return bucket, key


def prefix_of(folder: str) -> tuple[str, str]:
    bucket, key = split(folder)
    return bucket, key and key + "/"


def failure(service: str, status: int, message: str) -> OSError:
    """A FileNotFoundError for 404, a FileExistsError for an unmet condition, and so on."""
    number = errno.EIO if status in PASSING_STATUSES else _ERRNOS.get(status, errno.EINVAL)
    return OSError(number, f"{service} answered {status} ({message})")


def no_bucket(bucket: str) -> OSError:
    return OSError(errno.ENXIO, f"The bucket {bucket} does not exist")
