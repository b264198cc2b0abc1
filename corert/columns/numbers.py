"""Feeds a model from feature columns, list columns and tensor columns."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_list, is_number, is_text
from corert.columns.batch import Batch, Feed, Findings, take_rows
from corert.columns.features import assign_columns, feature_names
from corert.columns.options import ScoringOptions
from corert.columns.scalars import Categories, Feature
from corert.columns.selection import as_in_schema, listed, require_type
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
            return read_tensors(arrays[0], first, self.shape, rows, findings)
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


class NumberReader:
    def __init__(
        self,
        options: ScoringOptions,
        files: ModelFiles,
        inputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
        schema: pa.Schema,
    ) -> None:
        assigned = assign_columns(options.column, inputs, schema, feature_names(files, metadata))
        handled = json.loads(metadata.get("corert.accepts_missing", "{}"))
        own = json.loads(metadata.get("corert.categories", "{}"))
        beside = _categories_beside(files)
        beside = dict(zip(as_in_schema(list(beside), schema), beside.values(), strict=True))
        self._inputs = []
        for spec in inputs:
            in_model = Categories.of(own[spec.name], unseen=-1) if spec.name in own else None
            missing = _value_for_null(options.missing, spec, handled, in_model)
            features = [
                Feature(name, spec.dtype, missing, in_model or beside.get(name))
                for name in assigned[spec.name]
            ]
            self._inputs.append(_describe_input(spec, features, schema))
        self.columns = list(dict.fromkeys(name for names in assigned.values() for name in names))
        places = {name: place for place, name in enumerate(self.columns)}
        self._places = {name: [places[c] for c in columns] for name, columns in assigned.items()}
        self.mask = next((spec.name for spec in inputs if ROLES.get(spec.name) == "mask"), None)
        self._most_rows = None if options.state else _ROWS_PER_BATCH
        self.padded = self.mask is not None
        self.settings: dict[str, Any] = {"features": assigned, "missing": options.missing}
        if used := {name: beside[name] for name in self.columns if name in beside}:
            self.settings["categories"] = {
                name: dict(zip(found.values, found.codes, strict=True))
                for name, found in used.items()
            }

    @property
    def shapes_vary(self) -> bool:
        return any(isinstance(size, str) for fed in self._inputs for size in fed.shape)

    def batches(self, table: pa.Table, findings: Findings) -> Iterator[Batch]:
        start = 0
        for batch in table.select(self.columns).to_batches(self._most_rows):
            rows = np.arange(start, start + len(batch))
            start += len(batch)
            if len(rows):
                yield from self._batches_by_shape(batch, rows, findings)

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


def _categories_beside(files: ModelFiles) -> dict[str, Categories]:
    try:
        content = files.settings("categories.json")
        if all(isinstance(values, list | dict) for values in content.values()):
            return {name: Categories.of(values) for name, values in content.items()}
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"{files.path('categories.json')} must give for each column a list of its categories "
        "in the order of their codes, or an object of categories and their codes."
    )
