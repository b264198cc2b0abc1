"""What becomes of the results of files that are not among the input's now."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from corert.errors import RefusedError
from corert.job.catalog import Catalog
from corert.job.periods import are_apart, period_of
from corert.job.planner import REST, Remainder
from corert.job.report_units import counted
from corert.job.returned import find_returned
from corert.job.row_keys import Held, RowKeys
from corert.job.row_matching import Absent
from corert.job.spec import JobSpec
from corert.storage.names import order_key
from corert.storage.records import Extent, Part
from corert.storage.sources.listing import some

Holdings = dict[str, list[Held]]
"""By path, what readers see of each input file, in the order of its rows."""


@dataclass
class Vanished:
    """The results of every other absent file stay as they are."""

    dropped: set[str] = field(default_factory=set)
    """The paths whose results all go."""
    deleted: set[str] = field(default_factory=set)
    """Those of them that have nothing in their place."""
    remainders: dict[str, Remainder] = field(default_factory=dict)
    probes: dict[str, str] = field(default_factory=dict)
    """For Extent.probes, by the path of each file that was looked for in vain."""
    displaced: dict[str, str] = field(default_factory=dict)
    """For each path that now holds other files' rows, a new one for the file that it was."""
    removed: int = 0
    """The rows that go with nothing in their place."""
    notes: list[str] = field(default_factory=list)

    def amended(self, parts: list[Part]) -> list[Part]:
        """The parts that gain probes or a new path, with them."""

        def marked(extent: Extent) -> Extent:
            path = self.displaced.get(extent.path, extent.path)
            return extent._replace(path=path, probes=self.probes.get(path, extent.probes))

        paths = self.probes.keys() | self.displaced.keys()
        return [
            replace(part, extents=tuple(map(marked, part.extents)))
            for part in (parts if paths else ())
            if part.visible and any(extent.path in paths for extent in part.extents)
        ]


def held_by_path(parts: list[Part]) -> Holdings:
    held = defaultdict(list)
    for part in parts:
        offset = 0
        for extent in part.extents if part.visible else ():
            held[extent.path].append(Held(extent, part, offset))
            offset += extent.rows
    return {path: sorted(many, key=lambda one: one.extent.start) for path, many in held.items()}


def under_the_same_settings(
    held: Holdings, catalog: Catalog, spec: JobSpec, make_keys: Callable[[list[str]], RowKeys]
) -> Vanished:
    """Rows that are back in the input are replaced. Of those that are gone, the user decides.

    `make_keys` is given the paths of the files that are not wholly scored.
    """
    vanished = Vanished()
    absent = _search(held, catalog, make_keys, vanished)
    start_afresh = spec.overwrite and spec.vanished is None and _is_another_input(held, catalog)
    gone, outside, returned = [], 0, 0
    for file in absent:
        rows = len(file.back) - int(file.back.sum())
        returned += len(file.back) - rows
        # The rows of a gone file may be in one that cannot be read yet.
        unwanted = spec.vanished == "drop" and not catalog.unreadable
        unwanted = unwanted and (spec.overwrite or not file.exists)
        if not rows or unwanted or start_afresh:
            vanished.dropped.add(file.path)
            vanished.deleted.update([file.path] if rows == len(file.back) else [])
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
    if returned:
        vanished.notes.append(
            f"{counted(returned, 'row')} came back in other files, and replaced the old results."
        )
    if gone and spec.vanished == "drop":
        vanished.notes.append("No results are dropped while a file cannot be read.")
    if outside and spec.vanished != "keep":
        vanished.notes.append(
            f"The output also holds {counted(outside, 'row')} from files that lie outside this "
            "input. They were left as they are."
        )
    others = (path for path in held if path not in catalog.listed and path not in vanished.dropped)
    if unfinished := [path for path in others if _is_unfinished(held[path])]:
        vanished.notes.append(
            f"An earlier run left {some(unfinished)} partly scored, and this input does not "
            "include it. Run that job again."
        )
    return vanished


def under_other_settings(held: Holdings, catalog: Catalog, spec: JobSpec) -> Vanished:
    """All results are replaced, so none may be meant to stay."""
    absent = [path for path in held if path not in catalog.listed]
    staying = [
        path
        for path in absent
        if spec.vanished == "keep"
        or not catalog.source.covers(held[path][0].extent.name)
        or (spec.vanished is None and _is_another_day(path, catalog))
    ]
    if staying:
        raise RefusedError(
            f"The results for {some(staying)} would stay beside those of other settings. "
            "Run --overwrite on the whole input, without --filter or --vanished keep; or give "
            "--vanished drop to delete them; or choose another output folder."
        )
    before = sum(map(_rows, held.values()))
    now = sum(layout.rows for layout in catalog.describe(list(catalog.files.values())))
    return Vanished(set(absent), removed=max(0, before - now))


def _search(
    held: Holdings, catalog: Catalog, make_keys: Callable[[list[str]], RowKeys], vanished: Vanished
) -> list[Absent]:
    """The absent files, with the rows that are back. Notes what was lost in rewritten files."""
    files, covers = catalog.files, catalog.source.covers
    absent = [p for p in held if p not in catalog.listed and covers(held[p][0].extent.name)]
    changed = [p for p in held if p in files and held[p][0].extent.identity != files[p].identity]
    sizes = [layout.rows for layout in catalog.describe([files[path] for path in changed])]
    shrinkage = {path: _rows(held[path]) - size for path, size in zip(changed, sizes, strict=True)}
    if not absent and sum(shrinkage.values()) <= 0:
        return []
    paths = sorted([*absent, *changed], key=lambda path: order_key(held[path][0].extent.name))
    old = [Absent(path, held[path]) for path in paths]
    _find_those_that_exist([file for file in old if file.path not in files], catalog)
    scored = {path for path in held.keys() - changed if not _is_unfinished(held[path])}
    keys = make_keys([path for path in files if path not in scored])
    find_returned([file for file in old if not file.back.all()], scored, catalog, keys)
    taken_over = {path for file in old for path in file.found_in if path != file.path}
    for file in old:
        if file.path in files and file.path in taken_over and file.path not in file.found_in:
            del shrinkage[file.path]
            vanished.displaced[file.path] = f"{file.path} ({file.held[0].extent.identity})"
            file.path = vanished.displaced[file.path]
    # A row that was edited is not found either, so only as many count as the files have lost.
    lost = sum(int((~file.back).sum()) for file in old if file.path in files)
    vanished.removed = min(lost, max(0, sum(shrinkage.values())))
    return [file for file in old if file.path not in files]


def _find_those_that_exist(absent: list[Absent], catalog: Catalog) -> None:
    """A file that the input reaches through a link is back, whatever has become of its rows."""
    outside = [file for file in absent if not catalog.source.includes(file.path)]
    for file, exists in zip(outside, catalog.exist([f.path for f in outside]), strict=True):
        file.exists = exists
    linkable = [file for file in outside if file.exists and not catalog.source.remote]
    real = set(map(os.path.realpath, catalog.files)) if linkable else set()
    for file in linkable:
        file.back[:] = os.path.realpath(file.path) in real


def _rows(held: list[Held]) -> int:
    return sum(one.extent.rows for one in held)


def _is_unfinished(held: list[Held]) -> bool:
    return _rows(held) < held[0].extent.file_rows and not held[0].extent.identity.endswith(REST)


def _is_another_input(held: Holdings, catalog: Catalog) -> bool:
    return all(
        path not in catalog.listed
        and catalog.source.covers(many[0].extent.name)
        and not _is_another_day(path, catalog)
        for path, many in held.items()
    )


def _is_another_day(path: str, catalog: Catalog) -> bool:
    """Whether the input is one period of a dataset, and the path lies in another."""
    periods = period_of(path), period_of(next(iter(catalog.files)))
    return not catalog.source.includes(path) and are_apart(*periods)


def _remainder(file: Absent) -> Remainder:
    rows = np.concatenate([np.arange(one.extent.start, one.extent.stop) for one in file.held])
    return Remainder(rows[~file.back], file.probes or "unknown")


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
