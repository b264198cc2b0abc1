"""Goes on from an output of the first release, whose ledger knows less than today's."""

import json
from dataclasses import replace

import pyarrow as pa

from corert.columns.bound import BoundScorer
from corert.errors import RefusedError
from corert.job.catalog import Catalog
from corert.job.error_limit import counts
from corert.job.sequences import history_mark
from corert.storage.identity import same_version, size_and_time
from corert.storage.records import Extent, Part, Settings
from corert.storage.sources.first_release import misread


def wrong_results(output: str, reason: str) -> RefusedError:
    return RefusedError(
        f"{output} holds wrong results from an earlier corert. {reason} "
        "Give --overwrite to score it all again."
    )


def with_todays_fields(settings: Settings, bound: BoundScorer, parts: list[Part]) -> Settings:
    """The first release knew an installed function by name alone, and others by their bytecode."""
    shown = [part for part in parts if part.visible and part.settings == settings.key]
    fingerprint = settings.fingerprint | bound.function_digests()
    return replace(settings, fingerprint=fingerprint, counted=settings.counted or counts(shown))


def false_shape(settings: Settings, bound: BoundScorer) -> str | None:
    """The first release took some sizes for fixed that depend on the input."""
    for field in bound.result_schema:
        index = settings.output_schema.get_field_index(field.name)
        if index < 0 or _fixed_sizes(settings.output_schema.field(index)) > _fixed_sizes(field):
            return f"It gives {field.name!r} a fixed shape, but that depends on the input."
    return None


def with_todays_identities(
    parts: list[Part], settings: Settings, catalog: Catalog, output: str
) -> list[Part]:
    """The parts that know an unchanged file by another identity than it has now, put right."""
    parts = [part for part in parts if part.settings == settings.key]
    renamed = {
        extent.path: extent
        for part in parts
        for extent in part.extents
        if (file := catalog.files.get(extent.path))
        and extent.identity != file.identity
        and same_version(extent.identity, file.identity)
    }
    if not renamed:
        return []
    first = [one for one in renamed.values() if one.identity == size_and_time(one.identity)]
    files = [catalog.files[extent.path] for extent in first]
    for extent, file, layout in zip(first, files, catalog.describe(files), strict=True):
        is_read = file.name not in catalog.unreadable
        if is_read and (
            reason := misread(settings, catalog.source, file, layout, extent.file_rows)
        ):
            raise wrong_results(output, reason)
    now = {(path, old.identity): catalog.files[path].identity for path, old in renamed.items()}
    marks = {history_mark(*old): history_mark(old[0], new) for old, new in now.items()}

    def updated(extent: Extent) -> Extent:
        history = [extent.history[i : i + 8] for i in range(0, len(extent.history), 8)]
        return extent._replace(
            identity=now.get((extent.path, extent.identity), extent.identity),
            history="".join(marks.get(mark, mark) for mark in history),
        )

    new = [replace(part, extents=tuple(map(updated, part.extents))) for part in parts]
    return [part for part, old in zip(new, parts, strict=True) if part != old]


def _fixed_sizes(field: pa.Field) -> int:
    """How many of a row's sizes the field states. One that is no list states its only size."""
    shape = json.loads((field.metadata or {}).get(b"shape", "[]"))
    return sum(size != -1 for size in shape) if field.type.num_fields else 1
