"""Searches are kept in the cache, for this CPU and this release."""

import json
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from corert import cache
from corert.precision.choice import Choice

_KIND = "mixes"


class _NoSearchError(Exception):
    """Carries a choice that took less time to make than it would to store."""


def remembered(key: object, find: Callable[[], Choice]) -> Choice:
    """`key` stands for the program, the settings and the rows. `find` runs only for a new one."""

    def build(folder: Path) -> None:
        if not (choice := find()).sample_rows:
            raise _NoSearchError(choice)
        (folder / "choice.json").write_text(json.dumps(choice.to_json()))

    def read() -> Choice:
        try:
            folder = cache.entry(_KIND, _full(key), build)
        except _NoSearchError as unstored:
            return unstored.args[0]
        return Choice.from_json(json.loads((folder / "choice.json").read_text()))

    with suppress(FileNotFoundError, json.JSONDecodeError):
        return read()
    forget(key)
    return read()


def forget(key: object) -> None:
    cache.discard(_KIND, _full(key))


def _full(key: object) -> str:
    code = [file.read_text() for file in sorted(Path(__file__).parent.glob("*.py"))]
    return repr((key, _processor(), code))


def _processor() -> str:
    """A cache may lie on a disk that unlike machines share."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith("model name")), "")
    return platform.machine()
