"""Binds a job's model to its input: under the settings that an output has, or under new ones."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.columns.kept import check_partition_keys
from corert.columns.scorer import Scorer
from corert.errors import ModelError, RefusedError
from corert.job.catalog import Catalog
from corert.job.spec import JobSpec
from corert.storage.filesystem import redact
from corert.storage.part_schema import null_vector, part_schema, vector_columns
from corert.storage.records import Settings
from corert.storage.sources import InputFile, Layout, check_file, unify_schemas
from corert.storage.sources.listing import some
from corert.storage.sources.partitions import partition_keys
from corert.takeable import is_index


class MisfitError(RefusedError):
    """A file does not fit the schema that the ledger has fixed."""


class NullVectorError(MisfitError):
    """It would fit if the output's vectors were plain lists."""


@dataclass(frozen=True)
class Binder:
    spec: JobSpec
    catalog: Catalog
    current: Settings | None
    """Those of the results that readers see."""
    say: Callable[[str], None]

    def as_before(self, settings: Settings) -> BoundScorer | None:
        """None if the options do not fit the old schema, and so are not the old ones."""
        try:
            # --overwrite takes today's defaults.
            return self._bind(settings.input_schema, None if self.spec.overwrite else settings)
        except ModelError:
            raise
        except RefusedError:
            return None

    def afresh(self) -> tuple[BoundScorer, Settings]:
        self.say("Reading the input's schema")
        schema = self.catalog.schema()
        try:
            bound = self._bind(schema)
        except ModelError:
            raise
        except RefusedError as error:
            doubts = (layout.doubt for layout in self.catalog.layouts.values() if layout.doubt)
            if doubt := next(doubts, None):
                raise RefusedError(f"{error} {doubt}") from None
            raise
        model, pinned = redact(self.spec.model), redact(bound.files.reference)
        settings = Settings(self.fingerprint(bound), schema, bound.output_schema, model, pinned, "")
        return bound, self.with_stored_types(bound, settings)

    def with_stored_types(self, bound: BoundScorer, settings: Settings) -> Settings:
        """The settings with an output schema that holds the files seen so far, and their key."""
        layouts = list(self.catalog.layouts.values())
        stored = part_schema(settings.output_schema, bound.kept_columns, layouts)
        text = json.dumps(settings.fingerprint, sort_keys=True) + stored.to_string(False)
        text += read_schema(bound, settings).to_string(False)
        key = hashlib.sha256(text.encode()).hexdigest()[:16]
        return replace(settings, output_schema=stored, key=key)

    def fingerprint(self, bound: BoundScorer) -> dict[str, Any]:
        return json.loads(json.dumps(bound.fingerprint | self.catalog.source.fingerprint))

    def describe(
        self, bound: BoundScorer, settings: Settings, files: list[InputFile]
    ) -> list[Layout]:
        """Refuses a file that these settings cannot score."""
        layouts, checked = self.catalog.describe(files), None
        vectors = vector_columns(settings.output_schema, bound.kept_columns)
        # A header is plainly one where the user or the model names a column, or files repeat it.
        named = self.spec.column or self.spec.preprocess or any(self.spec.keep or ())
        settled = (
            self.current.input_schema.names if self.current and not self.spec.overwrite else []
        )
        is_guess = not named and len(bound.model_columns) == 1 and len(self.catalog.files) == 1
        for file, layout in zip(files, layouts, strict=True):
            if layout.doubt and is_guess and layout.schema.names != settled:
                raise RefusedError(layout.doubt)
            if reason := null_vector(file.name, layout, vectors):
                raise NullVectorError(reason)
            if layout.rows and not (checked is not None and layout.schema.equals(checked)):
                self._check_schema(file.name, layout, bound, settings)
                checked = layout.schema
        return layouts

    def _check_schema(
        self, name: str, layout: Layout, bound: BoundScorer, settings: Settings
    ) -> None:
        try:
            check_file(name, layout, read_schema(bound, settings), bound.model_columns)
        except RefusedError as error:
            raise MisfitError(str(error)) from None
        wider = unify_schemas([layout.schema], fixed=settings.input_schema)
        added = set(wider.names) - set(settings.input_schema.names)
        if added and (needed := added & set(self._bind(wider, settings).read_columns)):
            raise MisfitError(
                f"{name} has columns that the output lacks: {some(sorted(needed))}. "
                "Name the others with --keep, or give --overwrite to score it all anew."
            )

    def _bind(self, schema: pa.Schema, stored: Settings | None = None) -> BoundScorer:
        """With `stored`, an option that was left out has the default that those settings had."""
        self.say("Preparing the model")
        spec, earlier = self.spec, self.current
        options = spec.scoring_options()
        keys = partition_keys(file.name for file in self.catalog.files.values())
        if options.keep is not None:
            # The output's folders keep the keys, so asking for one needs no column.
            keep = [name for name in options.keep if name not in keys or name in schema.names]
            # Without its index, the results could not be put beside their frame.
            keep += [field.name for field in schema if self.catalog.in_memory and is_index(field)]
            options = replace(options, keep=tuple(keep))
        same_model = earlier and earlier.model == redact(spec.model)
        if earlier and same_model and spec.model.startswith("hf://") and not spec.overwrite:
            options = replace(options, model=earlier.pinned_model)
        sample = partial(self.catalog.sample, schema)
        fingerprint = stored.fingerprint if stored else None
        bound = Scorer.from_options(options).bind(schema, sample, fingerprint)
        # Readers also take keys from the output's own path.
        above = partition_keys([f"{spec.output}/"]) if spec.output else []
        check_partition_keys(keys + above, bound.result_schema.names)
        return bound


def read_schema(bound: BoundScorer, settings: Settings) -> pa.Schema:
    return pa.schema([settings.input_schema.field(name) for name in bound.read_columns])
