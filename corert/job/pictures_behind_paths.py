"""Where a column holds paths, a row's input is also the picture there, which can change alone."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from corert.columns.bound import BoundScorer
from corert.columns.fetch import MISSING, Fetcher
from corert.job.catalog import Catalog
from corert.job.report_units import counted
from corert.storage.folder import Folder
from corert.storage.hashes import HASH_BYTES, hash_rows
from corert.storage.identity import Stat, last_touched
from corert.storage.records import Part
from corert.storage.stored import StoredPart, read_hashes


def look_up(bound: BoundScorer, table: pa.Table) -> list[Stat | None]:
    """For each row, its picture's state. None where the cell names no file and no object."""
    options = bound.options
    return Fetcher(options.allow, options.fetch_timeout).stats(bound.paths(table))


def with_versions(hashes: np.ndarray, stats: list[Stat | None]) -> np.ndarray:
    """The second half of each hash then changes with the row's picture."""
    marks = [xxh3_64_intdigest(stat.identity.encode()) if stat else 0 for stat in stats]
    halves = hashes.view("<u8").copy()
    halves[:, 1] ^= np.array(marks, np.uint64)
    return halves.view(np.uint8)


def are_missing(stats: list[Stat | None]) -> np.ndarray:
    return np.array([stat == MISSING for stat in stats], bool)


@dataclass
class Changes:
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    """By part id, the places of the rows whose pictures have changed."""
    missing: int = 0
    """Rows whose pictures are gone. Their results stay, since nothing could replace them."""

    @property
    def notes(self) -> list[str]:
        rows = counted(self.missing, "row")
        note = f"The pictures of {rows} no longer exist. Their results were left as they are."
        return [note] if self.missing else []


def changed_pictures(
    parts: list[Part], catalog: Catalog, bound: BoundScorer, schema: pa.Schema, folder: Folder
) -> Changes:
    changes, stored_files = Changes(), cache(folder.files)
    schema = pa.schema(one for one in schema if one.name in bound.model_columns)
    for part in parts:
        stored = read_hashes(folder, StoredPart.of(part))
        stored = np.zeros((part.rows, HASH_BYTES), np.uint8) if stored is None else stored
        changed, offset = np.zeros(part.rows, bool), 0
        for extent in part.extents:
            row, offset = offset, offset + extent.rows
            file = catalog.files.get(extent.path)
            if file is None or file.identity != extent.identity:
                continue
            for table in catalog.read(extent.path, schema, extent.start, extent.rows):
                rows, row = slice(row, row + len(table)), row + len(table)
                inputs = bound.inputs(table)
                stats = look_up(bound, inputs)
                plain = hash_rows(inputs.select(bound.model_columns))
                differs = ~_is(stored[rows], with_versions(plain, stats))
                missing = are_missing(stats)
                changed[rows] = differs & ~missing & [stat is not None for stat in stats]
                # The first release hashed the path alone, and hashes can be lost. Then times tell.
                unknown = _is(stored[rows], plain) | ~stored[rows].any(axis=1)
                for index in np.flatnonzero(changed[rows] & unknown):
                    stat, written = stats[index], stored_files().get(part.stored_name)
                    newer = stat and written and last_touched(stat) > written.modified
                    changed[rows.start + index] = bool(newer)
                changes.missing += int((differs & missing & stored[rows].any(axis=1)).sum())
        if changed.any():
            changes.rows[part.id] = np.flatnonzero(changed)
    return changes


def _is(stored: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A failed row's hash is stored inverted."""
    return (stored == hashes).all(axis=1) | (stored == ~hashes).all(axis=1)
