"""Finds the input columns that names and globs stand for."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

import pyarrow as pa

from corert.errors import RefusedError
from corert.takeable import is_index


def listed(names: Iterable[str], most: int = 12) -> str:
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + more


def is_glob(pattern: str, schema: pa.Schema) -> bool:
    return schema.get_field_index(pattern) < 0 and any(mark in pattern for mark in "*?[")


def expand(pattern: str, schema: pa.Schema, option: str) -> list[str]:
    """The column of this name, else a glob's matches in the file's order, else the one column
    with loosely the same name."""
    if schema.get_field_index(pattern) >= 0:
        return [pattern]
    if pattern in schema.names:
        raise RefusedError(f"The input has several columns named {pattern!r}. Rename all but one.")
    # A data frame's index is a model's input only by its own name.
    names = [field.name for field in schema if option != "--column" or not is_index(field)]
    if matches := [name for name in names if fnmatchcase(name, pattern)]:
        return matches
    if (matches := as_in_schema([pattern], schema)) != [pattern]:
        return matches
    spellings = {name.casefold().strip(): name for name in schema.names}
    near = get_close_matches(pattern.casefold(), spellings, 1)
    advice = f"Did you mean {spellings[near[0]]!r}? " if near else ""
    raise RefusedError(
        f"{option} {pattern!r} matches no input column. "
        f"{advice}The columns are {listed(schema.names)}."
    )


def as_in_schema(names: Sequence[str], schema: pa.Schema) -> list[str]:
    """Each name as the input spells it, where one column has loosely the same name."""
    spellings: dict[str, list[str]] = {}
    for name in schema.names:
        spellings.setdefault(_loosely(name), []).append(name)
    found = [spellings.get(_loosely(name), []) for name in names]
    return [same[0] if len(same) == 1 else name for name, same in zip(names, found, strict=True)]


def expand_in_order(patterns: Sequence[str], schema: pa.Schema) -> list[str]:
    """The columns as typed. A glob is refused where it leaves their order in doubt."""
    columns = []
    for pattern in patterns:
        matches = expand(pattern, schema, "--column")
        for found, natural in zip(matches, sorted(matches, key=_natural_key), strict=True):
            if found != natural:
                raise RefusedError(
                    f"--column {pattern!r} leaves the order of the features in doubt: the input "
                    f"has {found!r} before {natural!r}. Repeat --column in the model's order, "
                    "or list the names in features.json beside the model."
                )
        columns += matches
    return columns


def split_by_input(
    patterns: Sequence[str], schema: pa.Schema, inputs: Sequence[str]
) -> tuple[dict[str, list[str]], list[str]]:
    """The INPUT=COLUMN patterns under their model input, and the other patterns."""
    named: dict[str, list[str]] = {}
    unnamed = []
    for pattern in patterns:
        name, equals, column = pattern.partition("=")
        if not equals or pattern in schema.names:
            unnamed.append(pattern)
        elif name in inputs:
            named.setdefault(name, []).append(column)
        else:
            raise RefusedError(
                f"--column {pattern!r}: the model has no input {name!r}. "
                f"Its inputs are {listed(inputs)}."
            )
    return named, unnamed


def only_column(schema: pa.Schema, fits: Callable[[pa.DataType], bool], content: str) -> str:
    """The one column whose type fits, for when the user names none."""
    fitting = [field for field in schema if fits(field.type)]
    candidates = [f.name for f in fitting if not is_index(f)] or [f.name for f in fitting]
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"Several columns could hold the {content}: {listed(candidates)}"
    else:
        problem = f"No column seems to hold the {content}. The columns are {listed(schema.names)}"
    raise RefusedError(f"{problem}. Choose with --column.")


def require_type(
    schema: pa.Schema, name: str, fits: Callable[[pa.DataType], bool], expected: str
) -> None:
    kind = schema.field(name).type
    if not fits(kind) and not pa.types.is_null(kind):
        raise RefusedError(
            f"Column {name!r} holds {kind}, but the model takes {expected}. "
            "Choose another with --column."
        )


def _loosely(name: str) -> str:
    """Headers vary in case and outer spaces, and exporters turn punctuation into underscores."""
    return re.sub(r"[^\w*?]", "_", name.casefold().strip())


def _natural_key(name: str) -> list[str | int]:
    parts = re.split("([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
