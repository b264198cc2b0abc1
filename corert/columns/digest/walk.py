"""Hashes a graph of objects, and leaves out what a run's own functions did to them.

A run hashes each object before any function has run, and again when it ends. An object that is
later found as a run left it counts as it did before that run. So a cache that a function fills is
no change, and whatever the program alters between two runs is one.
"""

import hashlib
from collections.abc import Callable, Generator, Hashable, Iterable
from typing import Any, NamedTuple

OPAQUE = "!"
"""Starts the text of a value that is, or holds, something like a lock or a connection."""

Parts = Generator[Any, str, str]
"""Yields each part of a value, is sent that part's text, and returns the value's."""

_SCALARS = frozenset({type(None), bool, int, float, complex, str})
_left: dict[Hashable, tuple[str, str]] = {}
"""For what a run has altered: its text at the end of that run, and the text that counts."""


class Variable(NamedTuple):
    """A name that a function may bind to another value."""

    owner: int
    name: str
    value: Any


class Walk:
    def __init__(self, describe: Callable[[Any], Parts], before: "Walk | None" = None) -> None:
        """Give `before`, the walk of a run, to note what that run has altered."""
        self._describe = describe
        self._before = before._seen if before else {}
        # Each value is held, so that its id is given to no other.
        self._seen: dict[Hashable, tuple[Any, str]] = {}
        self._depths: dict[Hashable, int] = {}

    def text_of(self, value: Any) -> str:
        """With a stack of its own, since calls and data may nest deeper than Python's does."""
        stack = [self._visit(value)]
        text: Any = None
        while stack:
            try:
                part = stack[-1].send(text)
            except StopIteration as end:
                stack.pop()
                text = end.value
            else:
                text = ascii(part) if type(part) in _SCALARS else None
                if text is None:
                    stack.append(self._visit(part))
        return text

    def _visit(self, value: Any) -> Parts:
        if type(value) is bytes:
            return hashlib.sha256(value).hexdigest()
        if type(value) is tuple:
            return (yield from combined("tuple", value))
        is_variable = type(value) is Variable
        key = value[:2] if is_variable else id(value)
        if key in self._seen:
            return self._seen[key][1]
        if key in self._depths:
            return f"cycle {len(self._depths) - self._depths[key]}"
        self._depths[key] = len(self._depths)
        text = (yield value.value) if is_variable else (yield from self._describe(value))
        del self._depths[key]
        self._seen[key] = value, self._counted(key, text)
        return self._seen[key][1]

    def _counted(self, key: Hashable, text: str) -> str:
        if key in self._before and self._before[key][1] != text:
            _left[key] = text, self._before[key][1]
        left, counted = _left.get(key, ("", ""))
        return counted if text == left else text


def combined(kind: str, parts: Iterable[Any], ordered: bool = True) -> Parts:
    texts = []
    for part in parts:
        texts.append((yield part))
    mark = OPAQUE if any(text.startswith(OPAQUE) for text in texts) else ""
    whole = "\n".join([kind, *(texts if ordered else sorted(texts))])
    return mark + hashlib.sha256(whole.encode()).hexdigest()
