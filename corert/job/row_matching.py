"""Matches the rows of absent files with those of the input's files, by their keys."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from corert.job.row_keys import UNKNOWN, Held, RowKeys

_PROBES = 32
_CHANCE_MATCHES = 10
_SHORTEST_RUN = 32
_LEAST_CONFIRMED, _MOST_CONFIRMED = 8, 512


@dataclass
class Absent:
    """A file, or an earlier version of one, that has results in the output."""

    path: str
    held: list[Held]
    exists: bool = False
    """Whether it is still there, outside the input."""
    probes: str = ""
    """For Extent.probes, once it has been looked for."""
    back: np.ndarray = field(init=False)
    """For each held row, whether it is in the input again."""
    found_in: set[str] = field(default_factory=set)
    """The paths of the files that have those rows."""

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


class AbsentRows:
    """The keys of those rows of some absent files that have not been found yet, end to end."""

    def __init__(self, files: list[Absent], keys: RowKeys, exact: bool) -> None:
        self._files, self._row_keys, self._exact = files, keys, exact
        self._keys, self._rows, repeats = [], [], []
        for file in files:
            all_keys = keys.of_output(file.held, exact)
            self._rows.append(np.flatnonzero(~file.back & (all_keys != UNKNOWN)))
            self._keys.append(all_keys[self._rows[-1]])
            repeats.append(len(self._keys[-1]) - len(np.unique(self._keys[-1])))
        self._sizes, self._repeats = np.array(list(map(len, self._keys))), np.array(repeats)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._owners = np.arange(len(files)).repeat(self._sizes)
        self.distinct, self._codes, self._counts = np.unique(
            np.concatenate(self._keys), return_inverse=True, return_counts=True
        )
        self._by_code = np.argsort(self._codes, kind="stable")
        self._firsts = np.cumsum(self._counts) - self._counts
        self._back = np.zeros(len(self._codes), bool)

    def match(self, live: Iterable[tuple[str, np.ndarray]]) -> None:
        """`live` gives files' paths with their keys. It is not read if nothing is left to find."""
        if self._back.all():
            return
        found, live_rows = np.zeros(len(self.distinct), np.int64), 0
        in_a_rewrite = np.zeros(len(self.distinct), bool)
        sources: dict[str, np.ndarray] = {}
        for path, keys in live:
            codes, hits = find(self.distinct, keys)
            live_rows += len(keys)
            if hits.any() and (self._exact or self._confirm(path, codes, hits, found)):
                np.add.at(found, codes[hits], 1)
                in_a_rewrite[codes[hits]] |= 2 * hits.sum() >= len(keys)
                sources[path] = self._owners_of(codes[hits])
                self._match_runs(keys, sources[path])
        if sources:
            self._match_counts(found, in_a_rewrite, live_rows)
        any_back = self._rows_with(self._back) > 0
        for path, owners in sources.items():
            for owner in owners[any_back[owners]]:
                self._files[owner].found_in.add(path)

    def finish(self) -> None:
        """Gives the files what was found, and probes for the rest."""
        for file, keys, rows, start in zip(
            self._files, self._keys, self._rows, self._starts, strict=True
        ):
            back = self._back[start : start + len(rows)]
            # The first release stored no hash for a failed row. It goes where the others went.
            unhashed = len(file.back) - int(file.back.sum()) - len(rows)
            if back.all() and len(rows) > unhashed:
                file.back[:] = True
            file.back[rows[back]] = True
            if not back.all() and not file.probes:
                left = keys[~back]
                probes = left[:: -(-len(left) // _PROBES)].astype("<u8").tobytes().hex()
                file.probes = f"{probe_kind(self._row_keys, self._exact)}:{probes}"

    def _match_runs(self, keys: np.ndarray, owners: np.ndarray) -> None:
        """Where most rows repeat, their counts say little, but a whole file in order does."""
        repetitive = owners[2 * self._repeats[owners] > self._sizes[owners]]
        content = keys.tobytes() if len(repetitive) else b""
        for owner in repetitive:
            run, start = self._keys[owner], self._starts[owner]
            varied = np.count_nonzero(run[1:] != run[:-1]) >= _SHORTEST_RUN
            if varied and not self._back[start] and run.tobytes() in content:
                self._back[start : start + len(run)] = True

    def _match_counts(self, found: np.ndarray, in_a_rewrite: np.ndarray, live_rows: int) -> None:
        """Rows with ids are back wherever they are found. Others can be equal by chance.

        Rows that came back occur exactly as often as before. Chance does not do that to most of a
        file, to half of a new file, or far more often than it repeats rows within one file.
        """
        present, same = (found > 0)[self._codes], (found == self._counts)[self._codes]
        common, agreeing = self._rows_with(present), self._rows_with(same)
        by_chance = _CHANCE_MATCHES + 4 * self._repeats * live_rows / self._sizes.clip(1)
        telling = agreeing > np.minimum(self._sizes / 2, by_chance)
        telling |= self._rows_with(same & in_a_rewrite[self._codes]) > 0
        telling &= 2 * agreeing > common
        rows = np.flatnonzero(telling[self._owners] & ~self._back)
        self._back[rows[_ranks(self._codes[rows]) < found[self._codes[rows]]]] = True
        # A compaction may remove duplicates. Chance does not leave each row exactly once.
        deduplicated = self._rows_with((found == 1)[self._codes]) == self._sizes
        self._back |= (deduplicated & (self._sizes - self._repeats > _CHANCE_MATCHES))[self._owners]
        for owner in np.flatnonzero((self._rows_with(self._back) < common) & (self._repeats == 0)):
            if self._row_keys.has_ids(self._files[owner].held):
                own = slice(self._starts[owner], self._starts[owner] + self._sizes[owner])
                self._back[own] |= present[own]

    def _rows_with(self, mask: np.ndarray) -> np.ndarray:
        """For each file, how many of its rows the mask has."""
        return np.bincount(self._owners, mask, len(self._files))

    def _owners_of(self, codes: np.ndarray) -> np.ndarray:
        codes = np.unique(codes)
        counts = self._counts[codes]
        shifts = self._firsts[codes] - (np.cumsum(counts) - counts)
        return np.unique(
            self._owners[self._by_code[np.arange(counts.sum()) + shifts.repeat(counts)]]
        )

    def _confirm(self, path: str, codes: np.ndarray, hits: np.ndarray, found: np.ndarray) -> bool:
        """Rows with one key are paired in their order."""
        rows = np.flatnonzero(hits)
        codes = codes[rows]
        ranks = np.minimum(found[codes] + _ranks(codes), self._counts[codes] - 1)
        pairs = []
        for index in spread(len(rows)):
            match = self._by_code[self._firsts[codes[index]] + ranks[index]]
            owner = self._owners[match]
            held, row = self._files[owner].place(
                int(self._rows[owner][match - self._starts[owner]])
            )
            pairs.append((int(rows[index]), held, row))
        return self._row_keys.confirm(path, pairs)


def probe_kind(keys: RowKeys, exact: bool) -> str:
    return f"{'exact' if exact else 'loose'} {keys.columns_digest}"


def spread(rows: int) -> list[int]:
    """The rows on which a loose match is confirmed. Even steps could miss a pattern in them."""
    count = min(rows, max(rows // 32, _LEAST_CONFIRMED), _MOST_CONFIRMED)
    return sorted(random.Random(rows).sample(range(rows), count))


def find(ascending: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place, and whether it is there."""
    places = np.searchsorted(ascending, keys).clip(max=max(0, len(ascending) - 1))
    return places, ascending[places] == keys if len(ascending) else np.zeros(len(keys), bool)


def _ranks(codes: np.ndarray) -> np.ndarray:
    """For each item, how many equal ones come before it."""
    order = np.argsort(codes, kind="stable")
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return ranks
