"""What passes between a reader, the model and a head while one table is scored."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_strings, take_or_null
from corert.runtime.rows import offsets_of

Feed = np.ndarray | list[np.ndarray]
"""A tensor with its rows on axis 0, or the columns of a two-dimensional one."""


class BadRowError(Exception):
    """One cell cannot be scored. The text becomes that row's `error`."""


@dataclass(frozen=True)
class Batch:
    rows: np.ndarray
    """Where each of the batch's rows stands in the table."""
    feeds: dict[str, Any]
    lengths: np.ndarray | None = None
    """For unpadded text, each row's token count. Each feed is then the rows' tokens end to end."""

    def take(self, chosen: np.ndarray) -> "Batch":
        """The rows at these ascending positions in the batch."""
        if self.lengths is None:
            feeds = {name: take_rows(feed, chosen) for name, feed in self.feeds.items()}
            return replace(self, rows=self.rows[chosen], feeds=feeds)
        lengths = self.lengths[chosen]
        shift = offsets_of(self.lengths)[chosen] - offsets_of(lengths)[:-1]
        tokens = np.arange(lengths.sum()) + np.repeat(shift, lengths)
        feeds = {name: feed[tokens] for name, feed in self.feeds.items()}
        return Batch(self.rows[chosen], feeds, lengths)


def take_rows(feed: Feed, chosen: np.ndarray) -> Feed:
    return [column[chosen] for column in feed] if isinstance(feed, list) else feed[chosen]


class Findings:
    """Which rows of a table are bad and why, which repeat an earlier row, and what was counted."""

    def __init__(self, rows: int, counters: defaultdict[str, float]) -> None:
        self.counters = counters
        self._codes = np.full(rows, -1, np.int32)
        self._reasons: dict[str, int] = {}
        self._originals: np.ndarray | None = None

    def fail(self, rows: np.ndarray | int, reason: str) -> None:
        """Give rows an error. A row keeps its first one."""
        rows = np.atleast_1d(rows)
        if len(rows):
            code = self._reasons.setdefault(reason, len(self._reasons))
            self._codes[rows[self._codes[rows] < 0]] = code

    def carry(self, errors: pa.ChunkedArray) -> None:
        """Give each row the error that it came with, if it has one."""
        if errors.null_count < len(errors):
            for row, reason in enumerate(errors.to_pylist()):
                if reason is not None:
                    self.fail(row, reason)

    def failed_with(self, reason: str, rows: np.ndarray) -> np.ndarray:
        """Whether each of the rows has this error."""
        return self._codes[rows] == self._reasons.get(reason, -2)

    def reword(self, rows: np.ndarray, reason: str) -> None:
        """Replace the error of rows that have one."""
        self._codes[rows] = -1
        self.fail(rows, reason)

    def good(self, rows: np.ndarray) -> np.ndarray:
        return self._codes[rows] < 0

    @property
    def any_failed(self) -> bool:
        return bool(self._reasons)

    def distinct(self, keys: Sequence[Hashable]) -> list[int]:
        """The first row with each key. The others will share that row's result or error."""
        first: dict[Hashable, int] = {}
        good = (self._codes < 0).tolist()
        originals = [
            first.setdefault(key, row) if good[row] else row for row, key in enumerate(keys)
        ]
        if repeats := sum(good) - len(first):
            self._originals = np.array(originals)
            self.counters["repeats"] += repeats
        return list(first.values())

    def count(self, name: str, rows: Sequence[int] | np.ndarray) -> None:
        """Add the rows, and those that repeat them, to a counter."""
        if len(rows) and self._originals is not None:
            self.counters[name] += int(np.isin(self._originals, rows).sum())
        elif len(rows):
            self.counters[name] += len(rows)

    def spread(self, results: pa.Table, rows: np.ndarray) -> pa.Table:
        """From the results of some rows, one row for each of the table's, null where it is bad."""
        in_order = len(rows) == len(self._codes) and bool((rows[1:] > rows[:-1]).all())
        if in_order and not self._reasons:
            return results
        positions = np.full(len(self._codes), -1, np.int64)
        positions[rows] = np.arange(len(rows))
        if self._originals is not None:
            positions, self._codes = positions[self._originals], self._codes[self._originals]
            self._originals = None
        positions[self._codes >= 0] = -1
        return take_or_null(results, positions)

    def errors(self) -> pa.Array:
        if not self._reasons:
            return pa.nulls(len(self._codes), pa.string())
        return take_or_null(from_strings(list(self._reasons)), self._codes)


class Reader(Protocol):
    """Turns the model's columns of a table into batches. It is picklable, and threads share it."""

    columns: list[str]
    settings: dict[str, Any]
    """All that affects what the model is fed, for the fingerprint."""
    mask: str | None
    """The model input that marks real tokens. It is fed only where rows are padded."""
    padded: bool

    def batches(self, table: pa.Table, findings: Findings) -> Iterator[Batch]:
        """Each row is in one batch, or has failed, or repeats another."""
