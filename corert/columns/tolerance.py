"""Chooses the mix of a bound scorer, and checks a share of the rows that it scores."""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_numpy, to_numpy
from corert.columns.floats import floats_of, rows_without_numbers
from corert.engine import environment
from corert.precision.checks import Checks, OutsideToleranceError
from corert.precision.choice import Choice
from corert.precision.error import Results, row_errors
from corert.precision.forced import force
from corert.precision.remembered import forget, remembered
from corert.precision.search import Scale, search
from corert.runtime.mix import Mix, lowerable_layers
from corert.runtime.model import Model

if TYPE_CHECKING:
    from corert.columns.bound import BoundScorer

CHECK_EVERY = 128
"""On average, in rows."""
_REST_SECONDS = 0.2
"""A check has a fixed cost, so a small model gets this much work done between two."""
_MOST_SUSPECTS = 2
_TOKENS_THAT_AVERAGE = 8
"""A shorter text errs more, since its tokens' errors have too few others to cancel against."""

Draw = Callable[[int, float], pa.Table]
"""As `Subject.draw`."""


def choose(bound: "BoundScorer", draw: Draw, scale: Scale, rows_key: object = None) -> Choice:
    """With a `rows_key`, which stands for the rows that `draw` draws from, a search is cached.

    Without one, other copies see other rows, so a forced rung is not calibrated on these.
    """
    options, subject = bound.options, _Tables(bound, draw)
    if options.forced_rung:
        return force(subject, options.forced_rung, options.tolerance, rows_key is not None)
    if bound.sequence_key:
        reason = "a sample cannot show how errors build up in the state"
        return Choice(layers=len(subject.layers), reason=reason)
    key = None if rows_key is None else _key(bound, scale, rows_key)
    return search(subject, options.tolerance, scale, key)


def distrust(bound: "BoundScorer", scale: Scale, rows_key: object, safer: Choice) -> None:
    """Let the cache hold what took the place of a mix that failed on these rows."""
    forget(key := _key(bound, scale, rows_key))
    remembered(key, lambda: safer)


def _key(bound: "BoundScorer", scale: Scale, rows_key: object) -> object:
    options = bound.options
    speed = options.threads, options.max_batch, options.implementations
    return bound.fingerprint, speed, scale, rows_key, environment()


class _Tables:
    def __init__(self, bound: "BoundScorer", draw: Draw) -> None:
        self.layers = lowerable_layers(bound.model().program.graph)
        self._bound, self._draw = bound, draw

    def draw(self, count: int, seconds: float) -> pa.Table:
        """Rows that carry state cannot be scored out of their order."""
        if self._bound.sequence_key:
            return pa.Table.from_batches([], self._bound.input_schema)
        return self._draw(count, seconds)

    def few(self, sample: pa.Table, count: int, row: int) -> pa.Table:
        return sample.take(from_numpy(np.union1d(np.arange(min(count, len(sample)) - 1), [row])))

    def without_short_texts(self, sample: pa.Table) -> tuple[pa.Table, int]:
        if not (tokens := self._bound.token_counts(sample)).any():
            return sample, 0
        least = min(_TOKENS_THAT_AVERAGE, int(np.median(tokens[tokens > 0])) // 2 + 1)
        return sample.filter(from_numpy(tokens >= least)), least

    def open(self, mix: Mix) -> tuple[Model, Callable[[pa.Table], pa.Table]]:
        mixed = self._bound.with_mix(mix)
        return mixed.model(), mixed.compared

    def floats(self, scored: Sequence[pa.Table]) -> Results:
        return floats_of(pa.concat_tables(scored))


def checker_for(bound: "BoundScorer", stored: dict[str, Any]) -> "Checker | None":
    """None where the stored choice has every layer in float32."""
    choice = Choice.from_json(stored)
    return Checker(bound, choice) if choice.mix else None


class Checker:
    """Scores some rows in float32 too. Threads may share it."""

    def __init__(self, bound: "BoundScorer", choice: Choice) -> None:
        """`bound` has the choice's mix. The copies keep its counters clean."""
        self._mixed, self._exact = copy.copy(bound), bound.with_mix({})
        self._typical = choice.typical
        self._random = np.random.default_rng(0)
        self._next = 0
        self._rest = int(_REST_SECONDS / choice.seconds_per_row) if choice.seconds_per_row else 0
        self._checks = Checks()
        self._lock = threading.Lock()

    def check(self, table: pa.Table, results: pa.Table, lots: Sequence[range]) -> None:
        """Raises OutsideToleranceError. `results` are what the mix gave for `table`.

        Each of the `lots` has one of its rows checked.
        """
        bound = self._mixed
        if bound.sequence_key or not len(rows := self._pick(results, lots)):
            return
        table = table.take(from_numpy(rows))
        got = results.take(from_numpy(rows)) if bound.compares_results else bound.compared(table)
        errors = row_errors(floats_of(got), floats_of(self._exact.compared(table)), self._typical)
        errors = errors[~np.isnan(errors)]
        worst, tolerance = float(errors.max(initial=0)), bound.options.tolerance
        if tolerance and worst > tolerance:
            raise OutsideToleranceError(
                f"a checked row was {worst:.2g} from float32, against a tolerance of {tolerance:g}"
            )
        # A report is JSON, which has no infinity.
        errors = errors.clip(max=np.finfo(np.float32).max)
        with self._lock:
            self._checks.merge(
                Checks(len(errors), float(errors.sum()), float(errors.max(initial=0)))
            )

    def take(self) -> Checks:
        """Those since the last call."""
        with self._lock:
            checks, self._checks = self._checks, Checks()
        return checks

    def _pick(self, results: pa.Table, lots: Sequence[range]) -> np.ndarray:
        """Rows at random gaps, and a few with no number: float32 may have had one for them."""
        count = len(results)
        suspects = rows_without_numbers(results)
        scored = to_numpy(results["error"].combine_chunks().is_null())
        with self._lock:
            rows = self._random.permutation(np.flatnonzero(suspects))[:_MOST_SUSPECTS].tolist()
            due = self._next < count
            while self._next < count:
                gaps = self._random.integers(1, 2 * CHECK_EVERY, count // CHECK_EVERY + 1)
                places = self._next + np.concatenate([[0], np.cumsum(gaps)])
                inside = min(int(np.searchsorted(places, count)), len(gaps))
                rows += places[:inside].tolist()
                self._next = int(places[inside])
            for lot in lots:
                good = lot.start + np.flatnonzero(scored[lot.start : lot.stop])
                if len(good) and not np.isin(rows, good).any():
                    rows.append(int(self._random.choice(good)))
            self._next = max(self._next - count, self._rest if due else 0)
        return np.array(sorted(set(rows)), np.int64)
