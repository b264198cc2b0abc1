"""Decides which columns feed which of a numeric model's inputs, and in what order."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from corert.columns.arrays import is_number, is_tensor
from corert.columns.selection import (
    as_in_schema,
    expand,
    expand_in_order,
    is_glob,
    listed,
    only_column,
    split_by_input,
)
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.runtime.program import TensorSpec


def assign_columns(
    patterns: Sequence[str],
    inputs: Sequence[TensorSpec],
    schema: pa.Schema,
    feature_names: list[str] | None,
) -> dict[str, list[str]]:
    """For each model input, its columns in order."""
    named, unnamed = split_by_input(patterns, schema, [spec.name for spec in inputs])
    if len(inputs) == 1:
        spec = inputs[0]
        if named and unnamed:
            raise RefusedError(f"Write all of --column as {spec.name}=COLUMN, or none of it.")
        patterns = named.get(spec.name, unnamed)
        if feature_names:
            return {spec.name: _by_feature_names(patterns, schema, feature_names)}
        return {spec.name: expand_in_order(patterns, schema) or [_only_fit(spec, schema)]}

    assigned = {name: expand_in_order(patterns, schema) for name, patterns in named.items()}
    rest = [spec.name for spec in inputs if spec.name not in named]
    if len(rest) == 1 and unnamed and rest[0] not in schema.names:
        return assigned | {rest[0]: expand_in_order(unnamed, schema)}
    own = dict(zip(rest, as_in_schema(rest, schema), strict=True))
    stray = set(as_in_schema(unnamed, schema)) - set(own.values())
    lacking = [name for name in rest if schema.get_field_index(own[name]) < 0]
    if lacking or not all(is_glob(name, schema) for name in stray):
        raise RefusedError(
            f"The model has several inputs. Say what feeds {listed(lacking or rest or named)} "
            f"with --column INPUT=COLUMN. The columns are {listed(schema.names)}."
        )
    return assigned | {name: [column] for name, column in own.items()}


def check_order(names: Sequence[str], assigned: Mapping[str, list[str]], schema: pa.Schema) -> None:
    """With several inputs features.json assigns nothing, but it must not be contradicted."""
    names = as_in_schema(names, schema)
    known = {*as_in_schema(list(assigned), schema), *chain.from_iterable(assigned.values())}
    vectors = any(is_tensor(schema.field(columns[0]).type) for columns in assigned.values())
    # An export leaves out the columns that its pipeline drops, so the list may have more.
    inputs = zip(as_in_schema(list(assigned), schema), assigned.values(), strict=True)
    covered = all(name in names or set(columns) <= set(names) for name, columns in inputs)
    if not (vectors or covered) and (unused := [name for name in names if name not in known]):
        raise RefusedError(
            f"features.json names {listed(unused)}, which would feed none of the model's inputs, "
            f"{listed(assigned)}. Mend or remove it, or give --column INPUT=COLUMN."
        )
    for name, columns in assigned.items():
        stated = [column for column in names if column in columns]
        if stated != [column for column in dict.fromkeys(columns) if column in stated]:
            raise RefusedError(
                f"--column feeds {name!r} with {listed(columns)}, but features.json has the order "
                f"{listed(stated)}. Mend one of them."
            )


def feature_names(files: ModelFiles, metadata: Mapping[str, str]) -> list[str] | None:
    """From features.json beside the model, else from the model's own metadata."""
    names: Any = files.settings("features.json", list)
    if not names and (text := metadata.get("feature_names", "").strip()):
        try:
            names = json.loads(text) if text[0] == "[" else [n.strip() for n in text.split(",")]
        except ValueError:
            raise ModelError(f"The model's feature_names are not valid JSON: {text:.80}") from None
    if not all(isinstance(name, str) for name in names):
        raise ModelError("The model's feature names must be a list of strings.")
    return names or None


def _by_feature_names(patterns: Sequence[str], schema: pa.Schema, names: list[str]) -> list[str]:
    names, patterns = as_in_schema(names, schema), as_in_schema(patterns, schema)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise RefusedError(f"The model's feature names have {listed(twice)} twice. Mend them.")
    chosen = [column for pattern in patterns for column in expand(pattern, schema, "--column")]
    wanted, present = set(names), set(chosen or schema.names)
    if chosen and not wanted & present and not wanted <= set(schema.names):
        # The input has its own names for the features, or holds them in one list column.
        return expand_in_order(patterns, schema)
    if len(chosen) == 1 and is_tensor(schema.field(chosen[0]).type):
        return chosen
    if lacking := [name for name in names if name not in present]:
        raise RefusedError(
            f"The model's features {listed(lacking)} are not among "
            + ("those that --column names" if chosen else f"the columns, {listed(schema.names)}")
            + ". Leave --column out to match the features by name, and rename any that differ."
        )
    if extra := [name for name in patterns if name not in wanted and not is_glob(name, schema)]:
        raise RefusedError(f"The model has no features {listed(extra)}. It has {listed(names)}.")
    return names


def _only_fit(spec: TensorSpec, schema: pa.Schema) -> str:
    if schema.get_field_index(spec.name) >= 0:
        return spec.name
    if spec.shape is not None and all(size == 1 for size in spec.shape[1:]):
        if len(schema) == 1:
            return schema.names[0]
        return only_column(schema, lambda kind: is_number(kind) or is_tensor(kind), "numbers")
    if not any(map(is_tensor, schema.types)):
        raise RefusedError(
            f"The model's input {spec.name!r} has the shape {list(spec.shape or ['unknown'])} and "
            "no feature names. Give its columns in order, with repeated --column or a glob such "
            f"as --column 'f*'. The columns are {listed(schema.names)}."
        )
    return only_column(schema, is_tensor, "features")
