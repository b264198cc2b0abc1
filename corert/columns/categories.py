"""categories.json: the codes that a model was trained on, for the values of its columns."""

import json
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import pyarrow as pa

from corert.columns.arrays import is_tensor
from corert.columns.scalars import Categories
from corert.columns.selection import as_in_schema, listed
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles


def categories_beside(
    files: ModelFiles,
    metadata: Mapping[str, str],
    assigned: Mapping[str, list[str]],
    feature_names: Sequence[str],
    schema: pa.Schema,
) -> dict[str, Categories]:
    """By column. Each key must name a feature, and each categorical feature must have a key."""
    stated, path = files.settings("categories.json"), files.path("categories.json")
    columns = _columns_by_name(assigned, feature_names, schema) if stated else {}
    known = pa.schema([(name, pa.null()) for name in columns])
    found: dict[str, Categories | None] = {}
    for key, name in zip(stated, as_in_schema(list(stated), known), strict=True):
        if name not in columns:
            near = "".join(f" Did you mean {n!r}?" for n in get_close_matches(key, columns, 1))
            raise RefusedError(
                f"{path} has the key {key!r}, which matches no feature.{near} "
                f"The features are {listed(columns)}. Mend or remove the key."
            )
        if (column := columns[name]) is None:
            if stated[key] is None:
                continue
            raise RefusedError(
                f"{path} has categories for {key!r}, but all features come in one column. Give "
                f"each its own column, or write {json.dumps({key: None})} if it holds the codes."
            )
        if column in found:
            raise RefusedError(f"{path} has two keys for the column {column!r}. Remove one.")
        found[column] = None if stated[key] is None else _categories(path, key, stated[key])

    lacking = [
        assigned[name][place]
        for name, places in json.loads(metadata.get("corert.categorical", "{}")).items()
        if name in assigned and not is_tensor(schema.field(assigned[name][0]).type)
        for place in places
        if place < len(assigned[name]) and assigned[name][place] not in found
    ]
    if lacking:
        first = json.dumps(lacking[0])
        raise RefusedError(
            f"The model's trees split {listed(lacking)} by category, but the export holds only "
            f"the codes. List each one's categories in categories.json beside the model, in the "
            f'order of their codes: {{{first}: ["a", "b"]}}. Write {{{first}: null}} for a column '
            "that holds the codes themselves."
        )
    return {column: codes for column, codes in found.items() if codes}


def _columns_by_name(
    assigned: Mapping[str, list[str]], feature_names: Sequence[str], schema: pa.Schema
) -> dict[str, str | None]:
    """A key may be a column's name or the model's own for it. None is a part of a vector."""
    used = [column for columns in assigned.values() for column in columns]
    names: dict[str, str | None] = {
        name: columns[0] for name, columns in assigned.items() if len(columns) == 1
    }
    if len(assigned) == 1 and len(feature_names) == len(used):
        names |= dict(zip(feature_names, used, strict=True))
    elif len(assigned) == 1:
        names |= dict.fromkeys(feature_names)
    # Of two spellings of one name, the input's stays.
    names = dict(zip(as_in_schema(list(names), schema), names.values(), strict=True))
    return names | {column: column for column in used}


def _categories(path: object, key: str, values: Any) -> Categories:
    try:
        plain = isinstance(values, list | dict) and not any(
            isinstance(value, list | dict) for value in values
        )
        if plain and len(set((found := Categories.of(values)).values)) == len(values) > 0:
            return found
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"{path} must give for {key!r} a list of its categories, each once, in the order of "
        "their codes, or an object of categories and their codes."
    )
