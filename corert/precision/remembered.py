"""Searches are kept in the cache, for this CPU and this release."""

import json
import platform
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from corert import cache
from corert.precision.choice import Choice

_KIND, _FILE = "mixes", "choice.json"


def remembered(key: object, find: Callable[[], Choice]) -> Choice:
    """`key` stands for the program, the settings and the rows. `find` runs only for a new one."""
    if folder := cache.existing(_KIND, _full(key)):
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return Choice.from_json(json.loads((folder / _FILE).read_text()))
    choice = find()
    # A choice without a sample took less time to make than it would to store.
    if choice.sample_rows:
        remember(key, choice)
    return choice


def remember(key: object, choice: Choice) -> None:
    text = json.dumps(choice.to_json())
    cache.discard(_KIND, full := _full(key))
    cache.entry(_KIND, full, lambda folder: (folder / _FILE).write_text(text))


def _full(key: object) -> str:
    code = [file.read_text() for file in sorted(Path(__file__).parent.glob("*.py"))]
    return repr((key, _processor(), code))


def _processor() -> str:
    """A cache may lie on a disk that unlike machines share."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith("model name")), "")
    return platform.machine()
