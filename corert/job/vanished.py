"""What becomes of the results of files that are not among the input's now."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from corert.errors import RefusedError
from corert.job.catalog import Catalog
from corert.job.periods import may_overlap, period_of
from corert.job.planner import Remainder
from corert.job.report_units import counted
from corert.job.returned import Absent, find_returned
from corert.job.row_keys import Held, RowKeys
from corert.job.spec import JobSpec
from corert.storage.names import order_key
from corert.storage.records import Extent, Part
from corert.storage.sources.listing import some


@dataclass
class Vanished:
    """The results of every other absent file stay as they are."""

    dropped: set[str] = field(default_factory=set)
    """The paths whose results all go."""
    remainders: dict[str, Remainder] = field(default_factory=dict)
    probes: dict[str, str] = field(default_factory=dict)
    """For Extent.probes, by the path of each file that was looked for in vain."""
    removed: int = 0
    """The rows that go with nothing in their place."""
    notes: list[str] = field(default_factory=list)

    def examined(self, parts: list[Part]) -> list[Part]:
        """The parts that gain probes, with them."""

        def marked(extent: Extent) -> Extent:
            return extent._replace(probes=self.probes.get(extent.path, extent.probes))

        return [
            replace(part, extents=tuple(map(marked, part.extents)))
            for part in (parts if self.probes else ())
            if any(extent.path in self.probes for extent in part.extents)
        ]


def held_by_path(parts: list[Part]) -> dict[str, list[Held]]:
    """What readers see of each input file, in the order of its rows."""
    held = defaultdict(list)
    for part in parts:
        offset = 0
        for extent in part.extents if part.visible else ():
            held[extent.path].append(Held(extent, part, offset))
            offset += extent.rows
    return {path: sorted(many, key=lambda one: one.extent.start) for path, many in held.items()}


def under_the_same_settings(
    held: dict[str, list[Held]], catalog: Catalog, spec: JobSpec, keys: RowKeys
) -> Vanished:
    """Rows that are back in the input are replaced. Of those that are gone, the user decides."""
    vanished, source = Vanished(), catalog.source
    absent = [
        Absent(path, many)
        for path, many in held.items()
        if path not in catalog.listed and source.covers(many[0].extent.name)
    ]
    absent.sort(key=lambda file: order_key(file.held[0].extent.name))
    if absent:
        _find_those_that_exist(absent, catalog)
        unlinked = [file for file in absent if not file.back.all()]
        find_returned(unlinked, _wholly_scored(held, catalog), catalog, keys)
    start_afresh = spec.overwrite and spec.vanished is None and _is_another_input(held, catalog)
    gone, outside = [], 0
    for file in absent:
        rows = len(file.back) - int(file.back.sum())
        # The rows of a gone file may be in one that cannot be read yet.
        unwanted = spec.vanished == "drop" and not file.exists and not catalog.unreadable
        if not rows or unwanted or start_afresh:
            vanished.dropped.add(file.path)
            vanished.removed += rows
            continue
        if file.back.any():
            vanished.remainders[file.path] = _remainder(file)
        elif file.probes and not file.was_examined:
            vanished.probes[file.path] = file.probes
        if file.exists:
            outside += rows
        else:
            gone.append((file, rows))
    if gone and spec.vanished is None:
        raise _refusal(gone, catalog)
    if outside and spec.vanished != "keep":
        vanished.notes.append(
            f"The output also holds {counted(outside, 'row')} from files that lie outside this "
            "input. They were left as they are."
        )
    vanished.removed += _rows_lost_in_rewrites(held, catalog)
    return vanished


def under_other_settings(held: dict[str, list[Held]], catalog: Catalog, spec: JobSpec) -> Vanished:
    """All results are replaced, so none may be meant to stay."""
    absent = [path for path in held if path not in catalog.listed]
    staying = [
        path
        for path in absent
        if spec.vanished == "keep"
        or not catalog.source.covers(held[path][0].extent.name)
        or (spec.vanished is None and not may_overlap(period_of(path), catalog.period))
    ]
    if staying:
        raise RefusedError(
            f"The results for {some(staying)} would stay beside those of other settings. "
            "Run --overwrite on the whole input, without --filter or --vanished keep; or give "
            "--vanished drop to delete them; or choose another output folder."
        )
    before = sum(one.extent.rows for many in held.values() for one in many)
    now = sum(layout.rows for layout in catalog.describe(list(catalog.files.values())))
    return Vanished(set(absent), removed=max(0, before - now))


def _find_those_that_exist(absent: list[Absent], catalog: Catalog) -> None:
    """A file that the input reaches through a link is back, whatever has become of its rows."""
    outside = [file for file in absent if not catalog.source.includes(file.path)]
    for file, exists in zip(outside, catalog.exist([f.path for f in outside]), strict=True):
        file.exists = exists
    linkable = [file for file in outside if file.exists and not catalog.source.remote]
    real = set(map(os.path.realpath, catalog.files)) if linkable else set()
    for file in linkable:
        file.back[:] = os.path.realpath(file.path) in real


def _wholly_scored(held: dict[str, list[Held]], catalog: Catalog) -> dict[str, list[Held]]:
    return {
        path: many
        for path, file in catalog.files.items()
        if (many := held.get(path))
        and many[0].extent.identity == file.identity
        and sum(one.extent.rows for one in many) == many[0].extent.file_rows
    }


def _is_another_input(held: dict[str, list[Held]], catalog: Catalog) -> bool:
    """Another day of the same dataset is not."""
    return all(
        path not in catalog.listed
        and catalog.source.covers(many[0].extent.name)
        and may_overlap(period_of(path), catalog.period)
        for path, many in held.items()
    )


def _remainder(file: Absent) -> Remainder:
    rows = np.concatenate([np.arange(one.extent.start, one.extent.stop) for one in file.held])
    return Remainder(rows[~file.back], file.probes)


def _rows_lost_in_rewrites(held: dict[str, list[Held]], catalog: Catalog) -> int:
    changed = {
        path: file
        for path, file in catalog.files.items()
        if path in held and held[path][0].extent.identity != file.identity
    }
    before = sum(one.extent.rows for path in changed for one in held[path])
    return max(0, before - sum(one.rows for one in catalog.describe(list(changed.values()))))


def _refusal(gone: list[tuple[Absent, int]], catalog: Catalog) -> RefusedError:
    rows = counted(sum(rows for _, rows in gone), "row")
    if catalog.in_memory:
        return RefusedError(
            f"The output holds results for {rows} of other data. Give vanished='keep' to add this "
            "data to them, or vanished='drop' to replace them, or choose another output folder."
        )
    return RefusedError(
        f"The output holds results for {rows} of files that are gone from the input: "
        f"{some([file.path for file, _ in gone])}. Give --vanished keep to keep those results, or "
        "--vanished drop to delete them."
    )
