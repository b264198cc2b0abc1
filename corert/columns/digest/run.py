"""The digests of one run's functions."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from corert.columns.digest.first_format import first_format_digest
from corert.columns.digest.packages import package_of
from corert.columns.digest.values import Describer
from corert.columns.digest.walk import Walk

_FORMAT = "2-"
_renamed: dict[str, set[str]] = {}
"""For a digest of the first format, those that its function was seen to have in this one."""


class Digests:
    """A function counts as it was when first seen here, whatever it has cached since."""

    def __init__(self) -> None:
        self._walks: dict[Path | None, Walk] = {}
        self._functions: list[tuple[Path | None, Callable[..., Any]]] = []

    def of(self, function: Callable[..., Any], stored: str | None = None) -> str:
        package = package_of(function)
        walk = self._walks.setdefault(package, Walk(Describer(package)))
        self._functions.append((package, function))
        digest = _FORMAT + walk.text_of((function,))[-32:]
        return stored if stored and _is_earlier_form(stored, digest, function) else digest

    def close(self) -> None:
        """Notes what the functions have altered, so that the next run takes it for no change."""
        after = {package: Walk(Describer(package), walk) for package, walk in self._walks.items()}
        for package, function in self._functions:
            after[package].text_of((function,))


def _is_earlier_form(stored: str, digest: str, function: Callable[..., Any]) -> bool:
    if stored.startswith(_FORMAT):
        return False
    same = _renamed.setdefault(stored, set())
    if digest not in same:
        # That format fails on an empty closure cell, a deep structure or a file that is gone.
        with suppress(ValueError, RecursionError, OSError):
            if first_format_digest(function) == stored:
                same.add(digest)
    return digest in same
