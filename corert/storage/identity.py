"""The text that stands for one version of a file, and when two such texts mean the same one.

Ledgers store these, so their forms must not change:

    SIZE-MODIFIED+CHANGED    on a disk, with both times in nanoseconds
    SIZE-MODIFIED#VERSION    in a bucket, with seconds, and the ETag or the generation
    SIZE-MODIFIED            either, as the first release wrote it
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


def object_stat(size: int, modified: float, version: str) -> Stat:
    # Object stores give milliseconds in a listing, but whole seconds for a single object.
    return Stat(size, modified, f"{size}-{int(modified)}#{version}")


def same_version(stored: str, now: str) -> bool:
    """Whether an identity from a ledger stands for a file whose identity is `now`."""
    if stored == now:
        return True
    if "#" in stored:
        # New labels or another storage class move an object's time, and not its version.
        return _size_and_version(stored) == _size_and_version(now)
    return stored == size_and_time(now)


def size_and_time(identity: str) -> str:
    """The part of an identity that a faithful copy shares, and all that the first release kept."""
    return re.split("[+#]", identity, maxsplit=1)[0]


def _size_and_version(identity: str) -> tuple[str, str]:
    return identity.partition("-")[0], identity.partition("#")[2]
