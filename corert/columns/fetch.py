"""Reads the images that a column of paths or URLs points to, from allowed places only."""

import errno
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from corert.columns.batch import BadRowError
from corert.columns.download_clock import wait_for_download
from corert.errors import CorertError, NotYetError, RefusedError
from corert.storage.filesystem import in_parallel, locate, redact, retry, stat_on
from corert.storage.identity import Stat, file_stat

T = TypeVar("T")

LARGEST_BYTES = 256 << 20
TOO_LARGE = f"The image file is larger than {LARGEST_BYTES >> 20} MiB."
NOT_ALLOWED = "The path points outside the places given with --allow."
_NOT_FOUND = "The image file does not exist."
MISSING = Stat(0, 0.0, "missing")
_IN_FLIGHT = 8
_LOOK_UPS = 32
_LONGEST_KEY = 1024


class Fetcher:
    def __init__(self, allowed: Sequence[str], timeout: float) -> None:
        self._timeout = timeout
        self._working_folder = Path.cwd()
        self._folders: list[Path] = []
        self._buckets: dict[str, str] = {}
        self._sites: list[Any] = []
        for place in allowed:
            scheme, path = _split(place)
            if scheme in ("http", "https"):
                from corert.columns.web import Site

                self._sites.append(Site.allowed(place))
            elif scheme in ("s3", "gs") and path.strip("/"):
                self._buckets[f"{scheme}://{locate(place)[1]}/"] = place
            elif scheme == "file" and path and Path(path).expanduser().is_dir():
                self._folders.append(Path(path).expanduser().resolve())
            else:
                # A day's folder may be late.
                raise (NotYetError if scheme == "file" and path else RefusedError)(
                    f"--allow {redact(place)!r} is not an existing folder, "
                    "an s3:// or gs:// prefix, or an http:// or https:// address."
                )

    @property
    def reaches_storage(self) -> bool:
        return bool(self._folders or self._buckets)

    def contents(self, cells: Sequence[Any]) -> Iterator[Callable[[], Any]]:
        """For each cell in order, a call that gives its bytes. A few paths are read ahead."""
        if not any(isinstance(cell, str) for cell in cells):
            yield from ((lambda cell=cell: cell) for cell in cells)
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_IN_FLIGHT, "corert-fetch") as pool:
            pending: deque[Callable[[], Any]] = deque()
            for cell in cells:
                result = pool.submit(self._read, cell).result
                on_web = isinstance(cell, str) and _split(cell)[0] in ("http", "https")
                pending.append(partial(wait_for_download, result) if on_web else result)
                if len(pending) > 2 * _IN_FLIGHT:
                    yield pending.popleft()
            while pending:
                yield pending.popleft()

    def stats(self, cells: Sequence[str | None]) -> list[Stat | None]:
        """The state of the file or object that each cell names. None for any other cell."""
        distinct = list(set(cells))
        found = in_parallel(self._stat, distinct, _LOOK_UPS if self._buckets else 1)
        return list(map(dict(zip(distinct, found, strict=True)).get, cells))

    def _stat(self, cell: str | None) -> Stat | None:
        scheme, path = _split(cell or "")
        try:
            if scheme == "file":
                return self._on_file(path, lambda file: file_stat(file.stat()))
            return stat_on(self._bucket_of(scheme, path), path) or MISSING
        except BadRowError as error:
            return MISSING if str(error) == _NOT_FOUND else None

    def _read(self, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        scheme, path = _split(cell)
        if scheme == "file":
            return self._on_file(path, _read_file)
        if scheme in ("http", "https") and self._sites:
            from corert.columns.web import download

            return download(cell.strip(), self._sites, self._timeout)
        return _read_object(self._bucket_of(scheme, path), path)

    def _bucket_of(self, scheme: str, path: str) -> Any:
        """The allowed place alone chooses the server."""
        if not {"", ".", ".."} & set(path.split("/")):
            for prefix, place in self._buckets.items():
                if f"{scheme}://{path}".startswith(prefix):
                    if len(path.partition("/")[2].encode()) > _LONGEST_KEY:
                        raise BadRowError(_NOT_FOUND)
                    return locate(place)[0]
        raise BadRowError(NOT_ALLOWED)

    def _on_file(self, name: str, action: Callable[[Path], T]) -> T:
        """A relative path starts at the working folder, or else at an allowed one."""
        if not name or "\0" in name:
            raise BadRowError("The image's path is empty or malformed.")
        starts = (self._working_folder, *self._folders)
        paths = [Path(os.path.realpath(start / name)) for start in starts]
        paths = [path for path in paths if any(map(path.is_relative_to, self._folders))]
        if not paths:
            raise BadRowError(NOT_ALLOWED)
        try:
            for path in filter(Path.is_file, paths):
                return action(path)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.ENAMETOOLONG):
                raise BadRowError(f"The image file cannot be read: {error.strerror}.") from None
            raise CorertError(f"The image {name} cannot be read: {error}") from error
        raise BadRowError(_NOT_FOUND)


def _split(place: str) -> tuple[str, str]:
    scheme, separator, rest = place.partition("://")
    return (scheme.strip().lower(), rest) if separator else ("file", place)


def _read_file(path: Path) -> bytes:
    if path.stat().st_size > LARGEST_BYTES:
        raise BadRowError(TOO_LARGE)
    return path.read_bytes()


def _read_object(store: Any, path: str) -> bytes:
    """A failure of storage is not the row's."""

    def read() -> bytes:
        with store.open(path) as file:
            if file.size() > LARGEST_BYTES:
                raise BadRowError(TOO_LARGE)
            return file.read()

    try:
        return retry(read, f"read the image {path}")
    except FileNotFoundError:
        raise BadRowError(_NOT_FOUND) from None
