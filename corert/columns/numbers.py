"""Feeds a model from feature columns, list columns and tensor columns."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_list, is_number, is_spark_vector, is_text
from corert.columns.batch import Batch, Feed, Findings, take_rows
from corert.columns.categories import categories_beside
from corert.columns.features import assign_columns, check_order, feature_names
from corert.columns.heads import NOT_FINITE
from corert.columns.options import ScoringOptions
from corert.columns.scalars import Categories, Feature
from corert.columns.selection import listed, require_type
from corert.columns.spark_vectors import as_lists, rows_at_once
from corert.columns.tensors import Shape, Tensors, element_type, group_rows, read_tensors, row_shape
from corert.columns.text import ROLES
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.runtime.program import TensorSpec

_ROWS_PER_BATCH = 1 << 17


@dataclass(frozen=True)
class _Input:
    name: str
    features: list[Feature]
    shape: Shape
    from_lists: bool
    as_they_are: list[bool]
    """For each feature, whether its column can be fed as it is when it has no null."""

    def read(self, arrays: list[pa.Array], rows: np.ndarray, findings: Findings) -> Feed | Tensors:
        first = self.features[0]
        if self.from_lists:
            (array,) = arrays
            if is_spark_vector(array.type):
                array = as_lists(array, first.column, rows, findings)
            return read_tensors(array, first, self.shape, rows, findings)
        # DLPack gives the same view as `to_numpy`, with less Python for each of many columns.
        columns = [
            np.from_dlpack(array)
            if as_it_is and not array.null_count
            else feature.read(array, rows, findings)
            for array, feature, as_it_is in zip(
                arrays, self.features, self.as_they_are, strict=True
            )
        ]
        if len(self.shape) == 1 and first.dtype == np.float32:
            return columns
        stacked = np.stack(columns, axis=1, dtype=first.dtype, casting="unsafe")
        return stacked.reshape(len(rows), *map(int, self.shape))

    def not_finite(self, feed: Feed) -> np.ndarray:
        """For each row and feature: 0, or 1 for NaN, or 2 for infinity."""
        values = np.stack(feed, axis=1) if isinstance(feed, list) else feed
        with np.errstate(over="ignore"):
            values = values.astype(self.features[0].dtype).reshape(
                len(values), len(self.features), -1
            )
        return np.where(np.isinf(values).any(axis=2), 2, np.isnan(values).any(axis=2))


class NumberReader:
    def __init__(
        self,
        options: ScoringOptions,
        files: ModelFiles,
        inputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
        schema: pa.Schema,
    ) -> None:
        stated = feature_names(files, metadata)
        assigned = assign_columns(options.column, inputs, schema, stated)
        if stated and len(inputs) > 1 and files.path("features.json"):
            check_order(stated, assigned, schema)
        handled = json.loads(metadata.get("corert.accepts_missing", "{}"))
        own = json.loads(metadata.get("corert.categories", "{}"))
        beside = categories_beside(files, metadata, assigned, stated or (), schema)
        self._inputs = []
        for spec in inputs:
            in_model = Categories.of(own[spec.name], unseen=-1) if spec.name in own else None
            missing = _value_for_null(options.missing, spec, handled, in_model)
            features = [
                Feature(name, spec.dtype, missing, in_model or beside.get(name), options.decimal)
                for name in assigned[spec.name]
            ]
            self._inputs.append(_describe_input(spec, features, schema))
        self.columns = list(dict.fromkeys(name for names in assigned.values() for name in names))
        places = {name: place for place, name in enumerate(self.columns)}
        self._places = {name: [places[c] for c in columns] for name, columns in assigned.items()}
        self.mask = next((spec.name for spec in inputs if ROLES.get(spec.name) == "mask"), None)
        self._most_rows = None if options.state else _ROWS_PER_BATCH
        self._vectors = [name for name in self.columns if is_spark_vector(schema.field(name).type)]
        self.padded = self.mask is not None
        self.settings: dict[str, Any] = {"features": assigned, "missing": options.missing}
        if options.decimal == "comma" and any(
            is_text(schema.field(feature.column).type) and not feature.categories
            for fed in self._inputs
            for feature in fed.features
        ):
            self.settings["feature_decimal"] = options.decimal
        if used := {name: beside[name] for name in self.columns if name in beside}:
            self.settings["categories"] = {
                name: dict(zip(found.values, found.codes, strict=True))
                for name, found in used.items()
            }

    @property
    def shapes_vary(self) -> bool:
        return any(isinstance(size, str) for fed in self._inputs for size in fed.shape)

    def batches(self, table: pa.Table, findings: Findings) -> Iterator[Batch]:
        start, most = 0, self._most_rows
        if most and self._vectors:
            most = min(most, *(rows_at_once(table[name]) for name in self._vectors))
        for arrays in table.select(self.columns).to_batches(most):
            rows = np.arange(start, start + len(arrays))
            start += len(arrays)
            for batch in self._batches_by_shape(arrays, rows, findings) if len(rows) else ():
                yield batch
                # The batch has been scored by now, so good rows need no search for NaN.
                if findings.any_failed:
                    self._name_causes(batch, findings)

    def _name_causes(self, batch: Batch, findings: Findings) -> None:
        """Where a result is NaN or infinite, name the row's cells that are."""
        batch = batch.take(np.flatnonzero(findings.failed_with(NOT_FINITE, batch.rows)))
        if not len(batch.rows):
            return
        kinds = np.hstack([fed.not_finite(batch.feeds[fed.name]) for fed in self._inputs])
        features = [feature for fed in self._inputs for feature in fed.features]
        for found, places in group_rows(kinds, np.flatnonzero(kinds.any(axis=1))):
            causes = [
                f"Column {feature.column!r} holds "
                + ("NaN." if kind == 1 else f"infinity, or a number too large for {feature.dtype}.")
                for feature, kind in zip(features, found, strict=True)
                if kind
            ]
            findings.reword(batch.rows[places], " ".join([*causes[:3], NOT_FINITE]))

    def _batches_by_shape(
        self, batch: pa.RecordBatch, rows: np.ndarray, findings: Findings
    ) -> Iterator[Batch]:
        arrays = batch.columns
        read = {
            fed.name: fed.read([arrays[place] for place in self._places[fed.name]], rows, findings)
            for fed in self._inputs
        }
        shapes = [item.shapes for item in read.values() if isinstance(item, Tensors)]
        if not shapes and not findings.any_failed:
            yield Batch(rows, read)
            return
        keys = np.concatenate([np.empty((len(rows), 0), np.int64), *shapes], axis=1)
        for _, chosen in group_rows(keys, np.flatnonzero(findings.good(rows))):
            feeds = {
                name: item.stack(chosen) if isinstance(item, Tensors) else take_rows(item, chosen)
                for name, item in read.items()
            }
            yield Batch(rows[chosen], feeds)


def _value_for_null(
    choice: str | None, spec: TensorSpec, handled: Mapping[str, int | None], own: Categories | None
) -> float | None:
    """`handled` has the inputs whose nulls the model deals with, and its category for them."""
    if choice == "error" or (choice is None and spec.name not in handled):
        return None
    if own is not None:
        return handled.get(spec.name, own.unseen)
    return math.nan if spec.dtype.kind == "f" else None


def _describe_input(spec: TensorSpec, features: list[Feature], schema: pa.Schema) -> _Input:
    if spec.dtype.kind not in "fiub":
        raise ModelError(
            f"corert cannot feed the model's input {spec.name!r} of type {spec.dtype}."
        )
    if spec.shape == ():
        raise ModelError(f"The model's input {spec.name!r} has no axis for the rows of a batch.")
    names = [feature.column for feature in features]
    wanted = None if spec.shape is None else spec.shape[1:]
    first = schema.field(names[0])
    if len(names) == 1 and pa.types.is_null(first.type) and wanted not in ((), (1,)):
        first = first.with_type(pa.list_(pa.null()))
    if len(names) == 1 and is_spark_vector(first.type):
        first = first.with_type(pa.list_(pa.float64()))
    if len(names) == 1 and is_list(first.type):
        if not pa.types.is_null(element := element_type(first.type)[0]):
            require_type(schema, first.name, lambda _: is_number(element), "numbers")
        return _Input(spec.name, features, row_shape(first, wanted), True, [])
    for name in names:
        require_type(
            schema, name, lambda kind: is_number(kind) or is_text(kind), "a number from it"
        )
    wanted = ("features",) if wanted is None else wanted
    fixed = math.prod(size for size in wanted if isinstance(size, int))
    shape = tuple(size if isinstance(size, int) else len(names) // fixed for size in wanted)
    if math.prod(shape) != len(names):
        raise RefusedError(
            f"The model's input {spec.name!r} takes {fixed} numbers for each row, but "
            f"its columns give {len(names)}: {listed(names)}. Check --column."
        )
    as_they_are = [each.takes_as_it_is(schema.field(each.column).type) for each in features]
    return _Input(spec.name, features, shape, False, as_they_are)
