"""Hive partitions: folders named key=value, and filters on them."""

import operator
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from corert.errors import NotYetError, RefusedError
from corert.storage.names import order_key
from corert.storage.sources.listing import some

_FILTER = re.compile(r"\s*([^=!<>]+?)\s*(==|=|!=|<=|>=|<|>)\s*(\S.*?)\s*")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(name: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals}


def partition_keys(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key for name in names if "=" in name for key in partition_of(name)))


def without_partition_keys(
    keep: tuple[str, ...] | None, names: Iterable[str], columns: list[str]
) -> tuple[str, ...] | None:
    """The output's folders keep the keys, so asking for one needs no column."""
    keys = set(partition_keys(names) if keep else ()) - set(columns)
    return keep and tuple(name for name in keep if name not in keys)


@dataclass(frozen=True)
class Filter:
    key: str
    comparison: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Filter":
        match = _FILTER.fullmatch(text)
        if not match:
            raise RefusedError(
                f"--filter {text!r} is not a comparison. "
                "Write it like day=2026-03-01, 'day>=2026-03' or country=DE,FR."
            )
        return cls(*match.groups())

    def admits(self, name: str) -> bool:
        found = partition_of(name).get(self.key)
        if found is None:
            return False
        if self.comparison in _ORDERS:
            return found != _NULL and _ORDERS[self.comparison](*_comparable(found, self.value))
        listed = any(operator.eq(*_comparable(found, one)) for one in self.value.split(","))
        return listed != (self.comparison == "!=")


def admitted(filters: list[Filter], names: Collection[str], where: str) -> list[str]:
    """The names that pass every filter. Refuses filters that leave none."""
    if not filters or not names:
        return list(names)
    keys = partition_keys(names)
    for test in filters:
        if test.key not in keys:
            raise RefusedError(
                f"--filter names {test.key!r}, but no folder below {where} is named "
                f"{test.key}=VALUE. The partition keys there are: {some(keys) or 'none'}."
            )
    if passing := [name for name in names if all(test.admits(name) for test in filters)]:
        return passing
    given = " and ".join(f"{test.key}{test.comparison}{test.value}" for test in filters)
    found = "; ".join(_values(key, names) for key in dict.fromkeys(test.key for test in filters))
    raise NotYetError(
        f"--filter {given} matches no folder below {where}. There {found}. "
        "Check the filter, or run it again once that partition has been written."
    )


def _values(key: str, names: Iterable[str]) -> str:
    found = {partition_of(name).get(key) for name in names}
    values = sorted((value for value in found if value is not None), key=order_key)
    shown = values if len(values) <= 8 else [*values[:3], "...", *values[-4:]]
    return f"{key} is {', '.join(shown)}"


def _comparable(found: str, given: str) -> tuple[Any, Any]:
    given = given.strip().strip("'\"")
    if _NUMBER.fullmatch(found) and _NUMBER.fullmatch(given):
        return Decimal(found), Decimal(given)
    return found, given
