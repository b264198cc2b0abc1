"""A setting that is given twice is refused, since one of its values would be dropped unseen."""

from collections import Counter
from collections.abc import Iterable

from corert.errors import RefusedError


def refuse_repeated_keys(option: str, keys: Iterable[str]) -> None:
    for key, count in Counter(keys).items():
        if count > 1:
            raise RefusedError(f"{option} gives {key!r} twice. Keep one of its values.")
