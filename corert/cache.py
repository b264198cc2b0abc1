"""A private, size-capped folder of entries that are built once and appear whole or not at all.

A cache that cannot be written is read. What it lacks is built in a temporary folder.
"""

import atexit
import errno
import os
import shutil
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from corert.errors import CorertError, RefusedError

if TYPE_CHECKING:
    from filelock import BaseFileLock

DEFAULT_LIMIT_MB = 20_000
_PARTIAL = ".partial"
_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)

# Bytes added since this process last measured each cache. Measuring walks every entry.
_unmeasured: dict[Path, int] = {}
# For each read-only cache, the folder that takes this process's new entries.
_overflows: dict[Path, Path] = {}
_overflows_lock = threading.Lock()
# Entries of a read-only cache that this process has discarded.
_passed_over: set[Path] = set()


def root() -> Path:
    """This user's cache. Entries are trusted as code is, so nobody else may be able to write it."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "corert"
    folder = Path(os.environ.get("CORERT_CACHE") or shared).absolute() / f"user-{os.geteuid()}"
    try:
        if not folder.is_dir():
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise RefusedError(
            f"Cannot use {folder} as the cache: {error.strerror}. "
            "Set CORERT_CACHE to a folder that you can write."
        ) from error
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise RefusedError(
            f"The cache {folder} is a link, or others can write to it. "
            "Delete it, or set CORERT_CACHE to another folder."
        )
    return folder


def existing(kind: str, key: str) -> Path | None:
    """The folder for `key`, if there is one. It then counts as just used."""
    cache, name = root(), _name(kind, key)
    for folder in cache / name, _overflows.get(cache, cache) / name:
        if folder not in _passed_over and folder.is_dir():
            with suppress(OSError):
                os.utime(folder)
            return folder
    return None


def entry(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """The folder for `key`. If it is missing, `build` fills an empty one, in one process only."""
    if found := existing(kind, key):
        return found
    folder = _writable_root() / _name(kind, key)
    partial = folder.with_suffix(_PARTIAL)
    try:
        with _lock(folder):
            if folder.exists():
                return folder
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                build(partial)
                _flush(partial)
                added = _size(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        if error.errno not in _STORAGE_FAULTS:
            raise
        raise CorertError(
            f"Cannot write to the cache in {folder.parents[1]}: {error.strerror}. "
            "Make room there, or set CORERT_CACHE to another folder."
        ) from error
    _trim(folder, added)
    return folder


def discard(kind: str, key: str) -> None:
    """Remove an entry that turned out to be stale or damaged."""
    name = _name(kind, key)
    folder = _writable_root() / name
    if folder != root() / name:
        _passed_over.add(root() / name)
    with _lock(folder):
        _remove(folder)


def _name(kind: str, key: str) -> Path:
    return Path(kind, sha256(key.encode(errors="surrogateescape")).hexdigest()[:40])


def _writable_root() -> Path:
    cache = root()
    if os.access(cache, os.W_OK):
        return cache
    with _overflows_lock:
        if cache not in _overflows:
            _overflows[cache] = _temporary_folder(cache)
        return _overflows[cache]


def _temporary_folder(cache: Path) -> Path:
    import tempfile

    try:
        folder, owner = Path(tempfile.mkdtemp(prefix="corert-cache-")), os.getpid()
    except OSError as error:
        raise RefusedError(
            f"The cache {cache} is read-only and lacks what this model needs, and no temporary "
            f"folder can be made: {error.strerror}. Set CORERT_CACHE or TMPDIR to a folder that "
            "you can write."
        ) from error

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child inherits this handler.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _lock(folder: Path) -> "BaseFileLock":
    """Entries share 256 locks for each kind, so that lock files never need deleting."""
    from filelock import FileLock

    return FileLock(folder.parents[1] / f".{folder.parent.name}-{folder.name[:2]}.lock")


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*"))


def _remove(folder: Path) -> None:
    partial = folder.with_suffix(_PARTIAL)
    if folder != partial:
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(FileNotFoundError):
            folder.rename(partial)
    shutil.rmtree(partial, ignore_errors=True)


def _limit() -> int:
    text = os.environ.get("CORERT_CACHE_MB", str(DEFAULT_LIMIT_MB))
    if not text.isdigit():
        raise RefusedError(f"CORERT_CACHE_MB is {text!r}. Set it to a whole number of megabytes.")
    return int(text) * 10**6


def _trim(newest: Path, added: int) -> None:
    """Drop what killed builds left, and the least recently used entries beyond the limit.

    A process that has mapped a dropped file keeps its contents.
    """
    from filelock import Timeout

    cache, limit = newest.parents[1], _limit()
    _unmeasured[cache] = _unmeasured.get(cache, limit) + added
    if _unmeasured[cache] < limit // 50:
        return
    _unmeasured[cache] = 0
    entries = []
    for folder in cache.glob("*/*"):
        with suppress(FileNotFoundError):
            entries.append((folder.stat().st_mtime_ns, _size(folder), folder))
    total = sum(size for _, size, _ in entries)
    for _, size, folder in sorted(entries):
        if folder != newest and (total > limit or folder.suffix == _PARTIAL):
            with suppress(Timeout), _lock(folder).acquire(timeout=0):
                _remove(folder)
                total -= size
