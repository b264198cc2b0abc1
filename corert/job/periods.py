"""The stretch of time that a folder stands for, as its path says: day=3, or 2026/03/01.

Equal rows in two periods are two rows, as in daily snapshots of one table.
"""

import re
from functools import lru_cache

from corert.storage.sources.partitions import partition_of

Period = tuple[tuple[str, str], ...]
"""Pairs of a hive key and its value. The digits of the path's dates have the empty key."""

_KEY = re.compile(r"(?i)(.*_)?(year|quarter|month|week|day|date|dt|ds|hour|minute|time|snapshot)")
_DATE = re.compile(
    r"(?<![0-9A-Za-z])20\d\d[-/_]?(?:W\d\d|0[1-9]|1[0-2])(?:[-/_T]?\d\d){0,3}(?![0-9A-Za-z])"
)


def period_of(path: str) -> Period:
    """That of a file's folders. Its own name does not count: that tells when it was written."""
    return _period(path.rpartition("/")[0])


@lru_cache(1024)
def _period(folder: str) -> Period:
    keys = [(k, v.lstrip("0")) for k, v in partition_of(f"{folder}/").items() if _KEY.fullmatch(k)]
    digits = re.sub(r"\D", "", "".join(_DATE.findall(folder)))
    return (*keys, ("", digits)) if digits else tuple(keys)


def may_overlap(first: Period, second: Period) -> bool:
    """A month overlaps its days, and a folder with no period overlaps all."""
    theirs = dict(second)
    return all(
        value == other if key else value.startswith(other) or other.startswith(value)
        for key, value in first
        if (other := theirs.get(key)) is not None
    )
