"""A Scorer's precision, where there is no job whose size is known and no ledger."""

import threading
from functools import partial
from hashlib import sha256

import numpy as np
import pyarrow as pa

from corert.columns.arrays import from_numpy
from corert.columns.bound import BoundScorer
from corert.columns.tolerance import Checker, choose
from corert.precision.checks import LEAST_LOT, OutsideToleranceError
from corert.precision.choice import Choice
from corert.precision.search import TOO_SHORT, Scale


def choose_for_sample(bound: BoundScorer, sample: pa.Table) -> Choice:
    digest = sha256()
    for batch in sample.select(bound.model_columns).to_batches():
        digest.update(batch.serialize())
    return choose(bound, partial(_draw, bound.inputs(sample)), Scale(), digest.hexdigest())


class Lowered:
    """Without a `choice`, it stays in float32 until it has seen enough rows to repay a search."""

    def __init__(self, bound: BoundScorer, choice: Choice | None) -> None:
        self.bound = bound
        self._rows = self._search_at = 0
        self._lock = threading.Lock()
        self._adopt(choice)

    def __call__(self, table: pa.Table) -> pa.Table:
        """As `BoundScorer.results`. A table in which the mix fails is scored again."""
        table = self.bound.inputs(table)
        with self._lock:
            self._rows += len(table)
            undecided = self.choice is None or self.choice.reason == TOO_SHORT
            if undecided and len(table) and self._rows >= self._search_at:
                self._search_at = 2 * self._rows
                self._adopt(choose(self.bound, partial(_draw, table), Scale(self._rows, workers=1)))
            choice, mixed, checker = self.choice, self._mixed, self._checker
        results = mixed.results(table)
        try:
            if checker:
                checker.check(
                    table, results, [range(len(table))] if len(table) >= LEAST_LOT else []
                )
        except OutsideToleranceError as error:
            if self.bound.options.forced_rung:
                raise OutsideToleranceError(f"At the forced precision, {error}.") from None
            with self._lock:
                if choice and self.choice is choice:
                    self._adopt(choice.safer(str(error)))
            return self(table)
        return results

    def _adopt(self, choice: Choice | None) -> None:
        self.choice, self._mixed, self._checker = choice, self.bound, None
        if choice and choice.mix:
            self._mixed = self.bound.with_mix(choice.mix, choice.least_tokens)
            if self.bound.options.tolerance:
                self._checker = Checker(self._mixed, choice)


def _draw(table: pa.Table, count: int, seconds: float) -> pa.Table:
    rows = np.random.default_rng(0).choice(len(table), min(count, len(table)), replace=False)
    return table.take(from_numpy(rows))
