"""Finds the rows of absent files that have come back in other files: moved, copied or compacted."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from posixpath import basename

import numpy as np

from corert.job.catalog import Catalog
from corert.job.periods import Period, may_overlap, period_of
from corert.job.row_keys import Held, RowKeys
from corert.storage.identity import content_mark, size_of

_HEAD_ROWS = 64
_CONFIRMED_ROWS = 7
_PROBES = 32
_CHANCE_MATCHES = 10
_EXACT, _LOOSE = "exact", "loose"


@dataclass
class Absent:
    """A file that has results in the output, and is not among the input's."""

    path: str
    held: list[Held]
    exists: bool = False
    """Whether it is still there, outside the input."""
    probes: str = ""
    """For Extent.probes, once it has been looked for."""
    back: np.ndarray = field(init=False)
    """For each held row, whether it is in the input again."""

    def __post_init__(self) -> None:
        self.back = np.zeros(sum(one.extent.rows for one in self.held), bool)

    @property
    def was_examined(self) -> bool:
        return bool(self.held[0].extent.probes)

    def place(self, row: int) -> tuple[Held, int]:
        for one in self.held:
            if row < one.extent.rows:
                return one, row
            row -= one.extent.rows
        raise IndexError(row)


def find_returned(
    absent: list[Absent], standing: dict[str, list[Held]], catalog: Catalog, keys: RowKeys
) -> None:
    """Fills in `back` and `probes`. `standing` has the input's files that are wholly scored."""
    _Search(standing, catalog, keys).run([file for file in absent if len(file.back)])


class _Search:
    def __init__(self, standing: dict[str, list[Held]], catalog: Catalog, keys: RowKeys) -> None:
        self._standing, self._catalog, self._keys = standing, catalog, keys
        self._new = {path: file for path, file in catalog.files.items() if path not in standing}

    def run(self, absent: list[Absent]) -> None:
        if self._catalog.of_pictures:
            # A picture that comes after its equal has expired is another row: its path differs.
            absent = [file for file in absent if not file.was_examined]
            sizes = {size_of(file.held[0].extent.identity) for file in absent}
            self._new = {path: file for path, file in self._new.items() if file.size in sizes}
            self._standing = {}
            for file in absent:
                file.probes = _LOOSE
        absent = self._without_moved_files(absent)
        live: dict[Period, list[str]] = defaultdict(list)
        for path in (*self._new, *self._standing):
            live[period_of(path)].append(path)
        near = cache(lambda period: tuple(one for one in live if may_overlap(period, one)))
        groups: dict[tuple[Period, ...], list[Absent]] = defaultdict(list)
        for file in absent:
            groups[near(period_of(file.path))].append(file)
        for periods, files in groups.items():
            self._compare(files, [path for period in periods for path in live[period]])

    def _without_moved_files(self, absent: list[Absent]) -> list[Absent]:
        """A file is known by its size, its time or its name, and its first rows. That is quick."""
        by_mark, by_name = defaultdict(list), defaultdict(list)
        for path, new in reversed(self._new.items()):
            by_mark[content_mark(new.identity)].append(path)
            by_name[new.size, basename(path)].append(path)
        for path in self._standing:
            # Content that the input has twice is a snapshot that repeats, and shows no move.
            by_mark.pop(content_mark(self._catalog.files[path].identity), None)
        rest = []
        for file in absent:
            identity, period = file.held[0].extent.identity, period_of(file.path)
            moved = [] if file.exists else by_mark[content_mark(identity)]
            copied = by_name[size_of(identity), basename(file.path)]
            for paths in (moved, copied):
                while paths and paths[-1] not in self._new:
                    paths.pop()
            twins = moved[-1:] + [p for p in copied[-1:] if may_overlap(period, period_of(p))]
            if twin := next((path for path in twins if self._begins_alike(file, path)), None):
                file.back[:] = True
                del self._new[twin]
            else:
                rest.append(file)
        return rest

    def _begins_alike(self, file: Absent, path: str) -> bool:
        exact = self._keys.are_exact(file.held)
        head = self._keys.of_output(file.held, exact, _HEAD_ROWS)
        if not np.array_equal(head, self._keys.of_input(path, exact, len(head))):
            return False
        rows = range(min(len(head), _CONFIRMED_ROWS))
        return exact or self._keys.confirm(path, [(row, *file.place(row)) for row in rows])

    def _compare(self, files: list[Absent], paths: list[str]) -> None:
        new = [path for path in paths if path in self._new]
        new_keys = cache(lambda exact: {path: self._keys.of_input(path, exact) for path in new})
        ascending = cache(lambda exact: np.sort(np.concatenate([*new_keys(exact).values()])))

        def may_be_back(file: Absent) -> bool:
            kind, _, digits = file.held[0].extent.probes.partition(":")
            known, probes = ascending(kind == _EXACT), np.frombuffer(bytes.fromhex(digits), "<u8")
            return bool(len(known) and _find(known, probes)[1].any())

        files = [file for file in files if not file.was_examined or (new and may_be_back(file))]
        # A compacted file may have been scored before the files that it replaces were deleted.
        first = min((_age(file.held) for file in files if not file.was_examined), default=None)
        later = [p for p in paths if first and p not in self._new and self._age(p) > first]
        for exact in (True, False) if new or later else ():
            if alike := [file for file in files if self._keys.are_exact(file.held) == exact]:
                rows = _AbsentRows(alike, self._keys, exact)
                rows.match(new_keys(exact))
                for path in later:
                    older = [not f.was_examined and _age(f.held) < self._age(path) for f in alike]
                    rows.match({path: self._keys.of_input(path, exact)}, np.array(older))
                rows.finish()

    def _age(self, path: str) -> tuple[int, int]:
        return _age(self._standing[path])


class _AbsentRows:
    """The keys of some absent files' rows, laid end to end."""

    def __init__(self, files: list[Absent], keys: RowKeys, exact: bool) -> None:
        self._files, self._row_keys, self._exact = files, keys, exact
        each = [keys.of_output(file.held, exact) for file in files]
        self._sizes = np.array([len(one) for one in each])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._repeats = self._sizes - [len(np.unique(one)) for one in each]
        self._owners = np.arange(len(files)).repeat(self._sizes)
        self._distinct, self._codes, self._counts = np.unique(
            np.concatenate(each), return_inverse=True, return_counts=True
        )
        self._back = np.zeros(len(self._codes), bool)

    def match(self, live: dict[str, np.ndarray], eligible: np.ndarray | bool = True) -> None:
        """Equal rows also occur by chance, so a file's rows count as back only on good evidence.

        Rows that came back occur exactly as often as before, and chance does not do that to most of
        a file, to most of a new file, or far more often than to rows within one file.
        """
        found = np.zeros(len(self._distinct), np.int64)
        in_a_rewrite = np.zeros(len(self._distinct), bool)
        for path, keys in live.items():
            codes, hits = _find(self._distinct, keys)
            if hits.any() and (self._exact or self._confirm(path, codes, hits, found)):
                np.add.at(found, codes[hits], 1)
                in_a_rewrite[codes[hits]] |= 2 * hits.sum() > len(keys)
        if not found.any():
            return

        def rows_with(mask: np.ndarray) -> np.ndarray:
            return np.bincount(self._owners, mask[self._codes], len(self._files))

        same = found == self._counts
        agreeing = rows_with(same)
        telling = agreeing > np.minimum(self._sizes / 2, _CHANCE_MATCHES + 4 * self._repeats)
        telling |= rows_with(same & in_a_rewrite) > 0
        telling &= eligible & (2 * agreeing > rows_with(found > 0))
        rows = np.flatnonzero(telling[self._owners] & ~self._back)
        self._back[rows[_ranks(self._codes[rows]) < found[self._codes[rows]]]] = True

    def finish(self) -> None:
        for file, start, size in zip(self._files, self._starts, self._sizes, strict=True):
            back = self._back[start : start + size]
            # A file that still exists has rows of its own, unless it is nothing but a copy.
            file.back[:] = back.all() if file.exists else back
            left = self._codes[start : start + size][~file.back]
            probes = self._distinct[left[:: -(-len(left) // _PROBES) or 1]]
            file.probes = (
                f"{_EXACT if self._exact else _LOOSE}:{probes.astype('<u8').tobytes().hex()}"
            )

    def _confirm(self, path: str, codes: np.ndarray, hits: np.ndarray, found: np.ndarray) -> bool:
        """Rows with one key are paired in their order."""
        rows = np.flatnonzero(hits)[:_CONFIRMED_ROWS]
        pairs = []
        for row, code, rank in zip(rows, codes[rows], _ranks(codes[rows]), strict=True):
            equals = np.flatnonzero(self._codes == code)
            match = equals[min(found[code] + rank, len(equals) - 1)]
            owner = self._owners[match]
            held, place = self._files[owner].place(int(match - self._starts[owner]))
            pairs.append((int(row), held, place))
        return self._row_keys.confirm(path, pairs)


def _age(held: list[Held]) -> tuple[int, int]:
    """A file can be made of another only if it came in a later run, or has more rows."""
    return max(one.part.run for one in held), held[0].extent.file_rows


def _find(ascending: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place, and whether it is there."""
    places = np.searchsorted(ascending, keys).clip(max=len(ascending) - 1)
    return places, ascending[places] == keys


def _ranks(codes: np.ndarray) -> np.ndarray:
    """For each item, how many equal ones come before it."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks
