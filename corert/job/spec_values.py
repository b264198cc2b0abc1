"""Values as people type them, turned into the type that a field of the specification declares."""

import math
import os
from collections.abc import Mapping
from dataclasses import Field
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from corert.columns.options import bad_value
from corert.errors import RefusedError

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def unknown_name(name: str, known: list[str]) -> RefusedError:
    close = get_close_matches(name.lower(), known, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`corert score --help` lists them."
    return RefusedError(f"There is no setting {name!r}. {advice}")


def kind_of(field: Field[Any]) -> Any:
    """The field's type without `| None`; Any where it allows several."""
    if get_origin(field.type) not in (Union, UnionType):
        return field.type
    kinds = [kind for kind in get_args(field.type) if kind is not NoneType]
    return kinds[0] if len(kinds) == 1 else Any


def convert(field: Field[Any], value: Any) -> Any:
    kind = kind_of(field)
    if value is None or kind is Any:
        return value
    if get_origin(kind) is tuple:
        return _several(field.name, value)
    if kind is str and isinstance(value, list | tuple):
        # Sizes and column names are the single settings that people write as lists.
        joiner = {"N|HxW": "x", "yes|no|NAMES": ","}.get(field.metadata.get("metavar", ""))
        value = value if joiner is None else joiner.join(map(str, value))
    text = _text(field.name, value)
    if kind is str:
        return text
    word = text.strip().lower()
    if kind is bool:
        if word in _TRUTH:
            return _TRUTH[word]
        raise bad_value(field.name, value, "true or false")
    if get_origin(kind) is Literal:
        if word in get_args(kind):
            return word
        raise bad_value(field.name, value, "one of " + ", ".join(get_args(kind)))
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise bad_value(field.name, value, "a whole number" if kind is int else "a number")
    return kind(number)


def _several(name: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return tuple(f"{key}={','.join(_several(name, item))}" for key, item in value.items())
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return (_text(name, value),)
    return tuple(text for item in value for text in _several(name, item))


def _text(name: str, value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return str(value)
    raise bad_value(name, value, "a single value")
