"""Compares the ledger with the input: which parts stand, and which rows are still to do."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from corert.job.work import Span
from corert.storage.names import order_key, rank_files, split_partition
from corert.storage.records import Extent, Part, Settings
from corert.storage.sources import InputFile, Layout
from corert.storage.stored import StoredPart

SMALL_FILE_BYTES = 1 << 20
MANY_FILES = 128
"""Small files share parts when a run has more than this many of them to do."""
REST = " rest"
"""Ends the identity of a remainder's rows."""

Describe = Callable[[list[InputFile]], list[Layout]]


class Remainder(NamedTuple):
    """Of an absent file whose other rows are back in the input."""

    rows: np.ndarray
    probes: str


@dataclass(frozen=True)
class Inputs:
    """The input as it is now, and what is to become of the results of other files."""

    files: Mapping[str, InputFile]
    """By whole path."""
    describe: Describe
    dropped: Collection[str] = ()
    """The paths of the absent files whose results go. Those of the others stay."""
    remainders: Mapping[str, Remainder] = field(default_factory=dict)
    retry_errors: bool = False
    stale: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By part id, the places of rows to score again although their file is the same."""
    histories: Mapping[str, str] | None = None
    """With a sequence key: Extent.history, by path."""
    retains: bool = False
    """Whether results outlive their files, so that a key's history may lose its start."""
    narrower: str = ""
    """The key of settings that differ only in a stored type. Their parts are carried over."""


@dataclass
class Plan:
    spans: list[Span] = field(default_factory=list)
    """In output order."""
    standing: list[Part] = field(default_factory=list)
    obsolete: list[Part] = field(default_factory=list)
    """To be dropped once the spans are done."""
    reusable: dict[str, list[StoredPart]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return sum(span.extent.rows for span in self.spans)

    @property
    def replaces(self) -> bool:
        """If so, new parts stay hidden until all can appear at once, and no row shows twice."""
        return bool(self.obsolete) or not all(part.visible for part in self.standing)


def plan_work(parts: list[Part], settings: Settings, inputs: Inputs) -> Plan:
    """`parts` are the ledger's, the oldest first, and `settings` are this run's."""
    return _Planner(parts, settings, inputs).plan()


class _Planner:
    def __init__(self, parts: list[Part], settings: Settings, inputs: Inputs) -> None:
        self._parts = parts
        self._settings = settings
        self._inputs = inputs
        self._shown = {(e.path, e.identity) for p in parts if p.visible for e in p.extents}
        self._covered: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._file_rows: dict[str, int] = {}
        self._plan = Plan()

    def plan(self) -> Plan:
        # A staged part is newer than the visible one with the same rows, and takes its place.
        for part in reversed(self._parts):
            self._judge(part)
        self._add_unread_rows()
        if self._plan.spans:
            self._arrange()
        return self._plan

    def _judge(self, part: Part) -> None:
        if part.settings not in (self._settings.key, self._inputs.narrower):
            self._plan.obsolete.append(part)
            return
        retried = (self._inputs.retry_errors and part.errors > 0) or part.id in self._inputs.stale
        retried = retried and any(extent.path in self._inputs.files for extent in part.extents)
        failed = part.mix_number < self._settings.mix_number
        holds = [
            self._holds(extent, retried) and not (failed and extent.path in self._inputs.files)
            for extent in part.extents
        ]
        gaps = [
            self._claim(extent) if good else []
            for extent, good in zip(part.extents, holds, strict=True)
        ]
        thinned = any(extent.path in self._inputs.remainders for extent in part.extents)
        rewritten = retried or thinned or part.settings != self._settings.key
        if not rewritten and gaps == [[extent] for extent in part.extents]:
            self._plan.standing.append(part)
            return
        self._retire(part, gaps, retried)
        replaced = thinned or not all(holds)
        if part.hashed and not failed and replaced and self._inputs.histories is None:
            partition = part.name.rpartition("/")[0]
            self._plan.reusable.setdefault(partition, []).append(StoredPart.of(part))

    def _holds(self, extent: Extent, retried: bool) -> bool:
        """Whether the results for these rows belong in the output."""
        inputs = self._inputs
        file = inputs.files.get(extent.path)
        if file is None:
            # Results that were only ever staged may double others, and nobody has seen them.
            shown = (extent.path, extent.identity) in self._shown
            return shown and extent.path not in inputs.dropped
        if (file.name, file.identity) != (extent.name, extent.identity):
            return False
        if inputs.histories is None:
            return True
        history = inputs.histories[extent.path]
        # Retention takes a key's oldest files away, and its later results stay as they were.
        shortened = inputs.retains and extent.history.endswith(history)
        return not retried and (shortened or extent.history == history)

    def _claim(self, extent: Extent) -> list[Extent]:
        """Take those of the rows that no newer part has."""
        gaps = list(_gaps(extent, self._covered[extent.path]))
        for gap in gaps:
            insort(self._covered[extent.path], (gap.start, gap.stop))
        self._file_rows[extent.path] = extent.file_rows
        return gaps

    def _retire(self, part: Part, carried: list[list[Extent]], retried: bool = False) -> None:
        self._plan.obsolete.append(part)
        stored, offset = StoredPart.of(part), 0
        for extent, gaps in zip(part.extents, carried, strict=True):
            file = self._inputs.files.get(extent.path) if retried else None
            shift = offset - extent.start
            stale = self._inputs.stale.get(part.id)
            for gap in gaps:
                span = Span(gap, file, carried=stored, shift=shift, stale=stale)
                remainder = self._inputs.remainders.get(extent.path)
                self._plan.spans += _thinned(span, remainder) if remainder else [span]
            offset += extent.rows

    def _add_unread_rows(self) -> None:
        inputs, spans = self._inputs, self._plan.spans
        retried = {span.extent.path for span in spans if span.file}
        paths = [
            path
            for path in inputs.files
            if path in retried
            or sum(b - a for a, b in self._covered.get(path, ())) != self._file_rows.get(path)
        ]
        layouts = dict(zip(paths, inputs.describe([inputs.files[p] for p in paths]), strict=True))
        spans[:] = [replace(s, layout=layouts[s.extent.path]) if s.file else s for s in spans]
        for path, layout in layouts.items():
            file, history = inputs.files[path], (inputs.histories or {}).get(path, "")
            whole = Extent(path, file.name, file.identity, layout.rows, 0, layout.rows, history)
            gaps = _gaps(whole, self._covered[path])
            spans += [Span(gap, file, layout) for gap in gaps]

    def _arrange(self) -> None:
        """Put the spans in order among the standing parts, and say which may share a part."""
        plan = self._plan
        places = [(e, part) for part in plan.standing for e in part.extents]
        line: list[tuple[Extent, Part | Span]] = [*places, *((s.extent, s) for s in plan.spans)]
        line.sort(key=lambda place: (order_key(place[0].name), place[0].path, place[0].start))
        runs = [key for key, _ in groupby(id(owner) for _, owner in line)]
        # A new file in the midst of a part that several files share: that part is written anew.
        broken = {first for first, second in pairwise(sorted(runs)) if first == second}
        ranks, misplaced = rank_files(
            (extent.name, None if isinstance(owner, Span) else owner.name)
            for extent, owner in line
            if isinstance(owner, Span) or extent is owner.extents[0]
        )
        broken.update(id(part) for part in plan.standing if part.name in misplaced)
        if broken:
            for part in plan.standing:
                if id(part) in broken:
                    self._retire(part, [[extent] for extent in part.extents])
            plan.standing = [part for part in plan.standing if id(part) not in broken]
            self._arrange()
            return
        many = len({span.extent.path for span in plan.spans}) > MANY_FILES
        plan.spans = [
            replace(
                span,
                joins=isinstance(before, Span) and _may_join(before, span, many),
                rank=ranks.get(span.extent.name, ""),
            )
            for before, span in pairwise([None, *(owner for _, owner in line)])
            if isinstance(span, Span)
        ]


def _gaps(extent: Extent, covered: list[tuple[int, int]]) -> Iterator[Extent]:
    """The pieces of `extent` outside the ranges, which ascend and do not overlap."""
    if not covered:
        yield extent
        return
    row = extent.start
    first = bisect_right(covered, row, key=itemgetter(1))
    for start, stop in covered[first : bisect_left(covered, extent.stop, key=itemgetter(0))]:
        if start > row:
            yield extent.between(row, start)
        row = stop
    if row < extent.stop:
        yield extent.between(row, extent.stop)


def _may_join(before: Span, span: Span, many: bool) -> bool:
    if before.extent.path == span.extent.path:
        return before.extent.stop == span.extent.start
    if split_partition(before.extent.name)[0] != split_partition(span.extent.name)[0]:
        return False
    return all(
        one.extent.file_rows == 1 or one.file is None or (many and one.file.size < SMALL_FILE_BYTES)
        for one in (before, span)
    )


def _thinned(span: Span, remainder: Remainder) -> list[Span]:
    """The rows that stay are numbered anew, so they no longer stand for that file."""
    extent = span.extent
    rows = remainder.rows[slice(*np.searchsorted(remainder.rows, [extent.start, extent.stop]))]
    rest = extent.between(extent.start, extent.start + len(rows))
    rest = rest._replace(identity=extent.identity + REST, probes=remainder.probes)
    return [replace(span, extent=rest, picks=rows + span.shift)] if len(rows) else []
