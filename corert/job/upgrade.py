"""Goes on from an output of the first release, which knew an input file by size and time alone."""

from dataclasses import replace

from corert.job.catalog import Catalog
from corert.job.sequences import history_mark
from corert.storage.identity import same_version
from corert.storage.records import Extent, Part


def renamed_versions(parts: list[Part], catalog: Catalog) -> dict[str, Extent]:
    """An extent of each unchanged file that the ledger knows by another identity than today's."""
    return {
        extent.path: extent
        for part in parts
        for extent in part.extents
        if (file := catalog.files.get(extent.path))
        and extent.identity != file.identity
        and same_version(extent.identity, file.identity)
    }


def with_todays_identities(
    parts: list[Part], renamed: dict[str, Extent], catalog: Catalog
) -> list[Part]:
    """Only the parts that change."""
    now = {(path, old.identity): catalog.files[path].identity for path, old in renamed.items()}
    marks = {history_mark(*old): history_mark(old[0], new) for old, new in now.items()}

    def updated(extent: Extent) -> Extent:
        history = [extent.history[i : i + 8] for i in range(0, len(extent.history), 8)]
        return extent._replace(
            identity=now.get((extent.path, extent.identity), extent.identity),
            history="".join(marks.get(mark, mark) for mark in history),
        )

    new = (replace(part, extents=tuple(map(updated, part.extents))) for part in parts if now)
    return [part for part, old in zip(new, parts, strict=False) if part != old]
