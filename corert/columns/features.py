"""Decides which columns feed which of a numeric model's inputs, and in what order."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from corert.columns.arrays import is_list, is_number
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
    chosen = [column for pattern in patterns for column in expand(pattern, schema, "--column")]
    wanted, present = set(names), set(chosen or schema.names)
    if chosen and not wanted & present and not wanted <= set(schema.names):
        # The input has its own names for the features, or holds them in one list column.
        return expand_in_order(patterns, schema)
    if len(chosen) == 1 and is_list(schema.field(chosen[0]).type):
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
        return only_column(schema, lambda kind: is_number(kind) or is_list(kind), "numbers")
    if not any(map(is_list, schema.types)):
        raise RefusedError(
            f"The model's input {spec.name!r} has the shape {list(spec.shape or ['unknown'])} and "
            "no feature names. Give its columns in order, with repeated --column or a glob such "
            f"as --column 'f*'. The columns are {listed(schema.names)}."
        )
    return only_column(schema, is_list, "features")
