"""Searches are kept in the cache, for this CPU and this release."""

import json
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from corert import cache
from corert.precision.choice import Choice
from corert.versions import code_version

_KIND, _FILE = "mixes", "choice.json"


def recalled(key: object) -> Choice | None:
    """`key` stands for the program, the settings and the rows."""
    if folder := cache.existing(_KIND, _full(key)):
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return Choice.from_json(json.loads((folder / _FILE).read_text()))
        forget(key)
    return None


def remembered(key: object, find: Callable[[], Choice]) -> Choice:
    """`find` runs only for a new key, and in one process at a time. All get the same choice."""

    def build(folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(find().to_json()))

    cache.entry(_KIND, _full(key), build)
    return recalled(key) or find()


def forget(key: object) -> None:
    cache.discard(_KIND, _full(key))


def _full(key: object) -> str:
    return repr((key, _processor(), code_version("precision")))


def _processor() -> str:
    """A cache may lie on a disk that unlike machines share."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith("model name")), "")
    return platform.machine()
