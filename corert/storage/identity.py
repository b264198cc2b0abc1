"""The text that stands for one version of a file, and when two such texts mean the same one.

Ledgers store these, so their forms must not change:

    SIZE-MODIFIED+CHANGED               on a disk, with both times in nanoseconds
    SIZE-MODIFIED[z]#[DIGEST@]VERSION   in a bucket, with seconds, and the ETag or the generation
    SIZE-MODIFIED                       either, as the first release wrote it

`z` marks an object with `Content-Encoding: gzip`. The first release read only the start of those,
so none of its identities may stand for one.
"""

import os
import re
from typing import NamedTuple


class Stat(NamedTuple):
    size: int
    modified: float
    """Seconds since the epoch."""
    identity: str


def file_stat(found: os.stat_result) -> Stat:
    """Any program can set the modification time, and none the change time.

    The inode and the device are left out, since they differ from mount to mount.
    """
    identity = f"{found.st_size}-{found.st_mtime_ns}+{found.st_ctime_ns}"
    return Stat(found.st_size, found.st_mtime, identity)


def object_stat(
    size: int, modified: float, version: str, digest: str | None = None, encoded: bool = False
) -> Stat:
    # Object stores give milliseconds in a listing, but whole seconds for a single object.
    mark = f"{digest}@{version}" if digest else version
    return Stat(size, modified, f"{size}-{int(modified)}{'z' * encoded}#{mark}")


def same_version(stored: str, now: str) -> bool:
    """Whether an identity from a ledger stands for a file whose identity is `now`."""
    if stored == now:
        return True
    if "#" in stored and "#" in now and version_of(stored):
        # New labels or another storage class move an object's time, and not its version.
        return (size_of(stored), version_of(stored)) == (size_of(now), version_of(now))
    return stored == size_and_time(now)


def size_and_time(identity: str) -> str:
    """All that the first release kept of an identity."""
    return re.split("[+#]", identity, maxsplit=1)[0]


def content_mark(identity: str) -> str:
    """What a file keeps when it is moved, linked, or copied with its times."""
    digest = identity.partition("#")[2].partition("@")[0]
    return f"{size_of(identity)}#{digest}" if digest else size_and_time(identity)


def size_of(identity: str) -> int:
    """0 for data in memory, whose identity is a digest."""
    size, dash, _ = identity.partition("-")
    return int(size) if dash and size.isdigit() else 0


def version_of(identity: str) -> str:
    """An object's ETag or generation."""
    return identity.partition("#")[2].rpartition("@")[2]


def last_touched(stat: Stat) -> float:
    """On a disk, a file that was put in place with an old modification time counts as new."""
    changed = stat.identity.partition("+")[2] if "#" not in stat.identity else ""
    return max(stat.modified, int(changed or 0) / 1e9)
