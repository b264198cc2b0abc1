"""The stretch of time that a file stands for, as its path says: day=3, or 2026/03/01.

Equal rows in two periods are two rows, as in daily snapshots of one table.
"""

import re
from functools import lru_cache

from corert.storage.sources.partitions import partition_of

Period = tuple[tuple[str, str], ...]
"""Pairs of a hive key and its value, or of the path up to a date and that date."""

_TIME_KEY = re.compile(
    r"(?i)(.*_)?(year|quarter|month|week|day|date|dt|ds|hour|minute|time|ts|timestamp|snapshot)"
)
_DATE = re.compile(r"(?<!\d)(?:(?:\d\d?[-./_]){2}20\d\d|20\d\d(?:[-./_T]?[WQ]?\d\d?){1,6})(?!\d)")
_DIGITS = re.compile(r"\d+")
_DAY_DIGITS, _MONTH_DIGITS = 8, 6


def period_of(path: str, every_key: bool = False) -> Period:
    """With `every_key`, hive keys count although they say nothing of time."""
    folder, _, name = path.rpartition("/")
    period = _of_folder(f"{folder}/", every_key)
    # Any longer number in a file's name tells when or by whom it was written.
    if (date := _DATE.search(name)) and len(_digits(name)) == len(_digits(date[0])) <= _DAY_DIGITS:
        return (*period, (f"{folder}/{name[: date.start()]}", date[0]))
    return period


@lru_cache(1024)
def _of_folder(folder: str, every_key: bool) -> Period:
    keys = [
        (key, value.lstrip("0") or "0")
        for key, value in partition_of(folder).items()
        if every_key or _TIME_KEY.fullmatch(key)
    ]
    return (*keys, *((folder[: date.start()], date[0]) for date in _DATE.finditer(folder)))


def are_apart(first: Period, second: Period, every_key: bool = False) -> bool:
    """Two days are. A day and a month are not, since days are compacted into months."""
    theirs = dict(second)
    return any(
        value != other and (every_key or _of_one_kind(value, other))
        for key, value in first
        if (other := theirs.get(key)) is not None
    )


def label(period: Period) -> str:
    """For a file's name. Labels sort as their periods do."""
    values = [value for key, value in period if "/" not in key] or [value for _, value in period]
    return re.sub(r"\W", "-", "-".join(values))


def _of_one_kind(first: str, second: str) -> bool:
    short, long = sorted(map(_digits, (first, second)), key=len)
    within = len(short) == _MONTH_DIGITS < len(long) and long.startswith(short)
    return _DIGITS.sub("#", first) == _DIGITS.sub("#", second) and not within


def _digits(text: str) -> str:
    return "".join(_DIGITS.findall(text))
