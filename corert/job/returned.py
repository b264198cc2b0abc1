"""Finds the rows of absent files that have come back in other files: moved, copied or compacted."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from posixpath import basename

import numpy as np

from corert.job.catalog import Catalog
from corert.job.periods import Period, are_apart, period_of
from corert.job.row_keys import RowKeys
from corert.job.row_matching import Absent, AbsentRows, find, probe_kind, spread
from corert.storage.identity import content_mark, size_and_time, size_of

_HEAD_ROWS = 64


def find_returned(
    absent: list[Absent], scored: Collection[str], catalog: Catalog, keys: RowKeys
) -> None:
    """Fills in what is found. `scored` has the paths of the files that are wholly scored."""
    search = _Search(scored, catalog, keys)
    absent = [file for file in absent if len(file.back)]
    search.match_whole_files([file for file in absent if file.path not in catalog.files])
    search.match_rows([file for file in absent if not file.back.all()])


class _Search:
    def __init__(self, scored: Collection[str], catalog: Catalog, keys: RowKeys) -> None:
        self._catalog, self._keys = catalog, keys
        self._scored = [path for path in catalog.files if path in scored]
        self._new = {path: file for path, file in catalog.files.items() if path not in scored}
        self._kinds = (True,) if keys.keeps_inputs else (True, False)
        """Exact keys first, and then loose ones."""
        self._surplus: dict[str, np.ndarray] = {}
        """Of each file that compacts its own period, the keys that came from elsewhere."""

    def match_whole_files(self, absent: list[Absent]) -> None:
        """A moved file is known by its size and time, and a copied one by its size and name."""
        files = self._catalog.files
        by_mark, by_name = defaultdict(list), defaultdict(list)
        for path, file in reversed(self._new.items()):
            by_mark[content_mark(file.identity)].append(path)
        for path in self._scored:
            # Content that the input has twice is a snapshot that repeats, and shows no move.
            by_mark.pop(content_mark(files[path].identity), None)
        for path in reversed(files if self._catalog.of_pictures else self._new):
            by_name[files[path].size, basename(path)].append(path)
        taken: set[str] = set()

        def first(paths: list[str]) -> str | None:
            while paths and paths[-1] in taken:
                paths.pop()
            return paths[-1] if paths else None

        for old in absent:
            identity = old.held[0].extent.identity
            mark = content_mark(identity)
            moved = first(by_mark[mark])
            copied = first(by_name[size_of(identity), basename(old.path)])
            # Only a time shows a move to another period. An ETag is any equal file's too.
            anywhere = mark == size_and_time(identity) and not old.exists
            if moved and (anywhere or _is_near(old, moved)) and self._is(old, moved, timed=True):
                twin = moved
            elif copied and _is_near(old, copied) and self._is(old, copied, timed=False):
                twin = copied
            else:
                continue
            old.back[:] = True
            old.found_in.add(twin)
            taken.add(twin)
            self._new.pop(twin, None)

    def _is(self, old: Absent, path: str, timed: bool) -> bool:
        """If the file has the old one's size and time, its first rows are enough to tell."""
        for exact in self._kinds if timed else (True,):
            head = self._keys.of_output(old.held, exact, _HEAD_ROWS if timed else len(old.back))
            if np.array_equal(head, self._keys.of_input(path, exact, len(head))):
                return exact or self._keys.confirm(
                    path, [(row, *old.place(row)) for row in spread(len(head))]
                )
        return False

    def match_rows(self, absent: list[Absent]) -> None:
        if self._catalog.of_pictures:
            # Equal pictures under two names are two rows, unless one comes just as the other goes.
            absent = [file for file in absent if not file.was_examined]
            sizes = {size_of(file.held[0].extent.identity) for file in absent}
            self._new = {path: file for path, file in self._new.items() if file.size in sizes}
            self._scored, self._kinds = [], (True,)
        for exists in (False, True):
            self._match_by_period([file for file in absent if file.exists == exists], exists)
        left = [one for one in absent if not (one.exists or one.was_examined or one.back.any())]
        if self._surplus and left:
            rows = AbsentRows(left, self._keys, exact=True)
            rows.match(self._surplus.items())
            rows.finish()
        for file in absent if self._catalog.of_pictures else ():
            file.probes = "picture"

    def _match_by_period(self, absent: list[Absent], exists: bool) -> None:
        """A file that still exists is compared only with others of its own partition."""
        live: dict[Period, list[str]] = defaultdict(list)
        for path in (*self._new, *self._scored) if absent else ():
            live[period_of(path, exists)].append(path)
        near = cache(lambda own: tuple(one for one in live if not are_apart(own, one, exists)))
        groups: dict[tuple[Period, ...], list[Absent]] = defaultdict(list)
        for file in absent:
            groups[near(period_of(file.path, exists))].append(file)
        for periods, files in groups.items():
            if periods:
                self._compare(files, [path for period in periods for path in live[period]])

    def _compare(self, files: list[Absent], paths: list[str]) -> None:
        new = [path for path in paths if path in self._new]
        new_keys = cache(lambda exact: {path: self._keys.of_input(path, exact) for path in new})
        ascending = cache(lambda exact: np.sort(np.concatenate([*new_keys(exact).values()])))

        def may_be_back(file: Absent) -> bool:
            kind, _, digits = file.held[0].extent.probes.partition(":")
            probes = np.frombuffer(bytes.fromhex(digits), "<u8")
            for exact in self._kinds:
                if kind == probe_kind(self._keys, exact):
                    return bool(find(ascending(exact), probes)[1].any())
            return True

        files = [file for file in files if not file.was_examined or (new and may_be_back(file))]
        for exact in self._kinds:
            if not (files := [file for file in files if not file.back.all()]):
                return
            rows = AbsentRows(files, self._keys, exact)
            rows.match((path, new_keys(exact)[path]) for path in new)
            # A compacted file may have been scored before those that it replaces were deleted.
            if any(not file.was_examined and file.path not in self._new for file in files):
                scored = (path for path in paths if path not in self._new)
                rows.match((path, self._keys.of_input(path, exact)) for path in scored)
            rows.finish()
            compacted = {path for file in files if exact for path in file.found_in}
            for path in compacted.intersection(new):
                keys = new_keys(exact)[path]
                if len(surplus := keys[~find(rows.distinct, keys)[1]]):
                    self._surplus[path] = surplus


def _is_near(old: Absent, path: str) -> bool:
    periods = period_of(old.path, old.exists), period_of(path, old.exists)
    return not are_apart(*periods, old.exists)
