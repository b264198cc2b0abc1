"""The coordinator against scripted workers, with no model and no storage."""

import itertools
import math
import random
from collections import Counter
from queue import SimpleQueue

import pyarrow as pa
import pytest

from benchmarks import coordinator as benchmark
from corert import CorertError
from corert.job import coordinator
from corert.job.coordinator import Coordinator, Totals
from corert.job.pool import Finished, Joined, Lost
from corert.job.progress import Progress
from corert.job.report_tally import Tally
from corert.job.seats import Seats
from corert.job.units import Unit
from corert.job.work import Outcome, Sealed, Span
from corert.storage.ledger import Ledger
from corert.storage.records import Extent
from corert.storage.sources import Layout


class ScriptedPool:
    """Its "parts" are lists of (row, failure). `fate` decides what becomes of each step."""

    replaces_workers = True

    def __init__(self, fate):
        self.fate, self.open, self.count, self.losses = fate, {}, 0, 0

    def start(self, events):
        self.events = events
        for _ in range(3):
            self.join()

    def join(self):
        self.count += 1
        self.open[self.count] = []
        self.events.put(Joined(self.count))

    def submit(self, worker, step):
        rows = [(r, s.failure) for s in step.spans for r in range(s.extent.start, s.extent.stop)]
        fate = self.fate([row for row, failure in rows if not failure])
        if fate:
            self.losses += 1
            self.events.put(Lost(worker, "died", blame_rows=fate == "crash"))
        if fate in (None, "late"):
            self.open[worker] += rows
            outcome = Outcome(len(rows), len(self.open[worker]), cost=1e-3 * bool(rows))
            if step.last or fate or outcome.unsealed > 3000:
                outcome.sealed = [Sealed(self.open[worker], outcome.unsealed, 0, 0, Tally())]
                outcome.unsealed, self.open[worker] = 0, []
            self.events.put(Finished(worker, outcome))

    def remove(self, worker):
        self.join()

    def tend(self, joined, wanted):
        pass


def one_file(rows, splits=(0,)):
    return [Span(Extent("a", "a", "1", rows, 0, rows), layout=Layout(pa.schema([]), rows, splits))]


def coordinate(pool, rows, totals=None, timeout=60):
    parts, seats = [], Seats(one_file(rows), None, 0.001)
    totals = totals or Totals()
    Coordinator(seats, pool, SimpleQueue(), parts.append, Progress(True), totals, timeout, 9).run()
    assert seats.left == 0
    return [row for part in sorted(filter(None, parts)) for row in part]


@pytest.mark.parametrize("seed", range(5))
def test_an_attempt_that_finishes_after_its_replacement_is_not_committed(seed):
    rng = random.Random(seed)
    pool = ScriptedPool(lambda rows: rng.choice([None] * 6 + ["late", "node"]))
    assert coordinate(pool, 30_000) == [(row, None) for row in range(30_000)]
    assert pool.losses


def test_deadly_rows_are_found_in_a_few_losses_each():
    deadly = {0, 12_345, 12_346, 29_999}
    pool = ScriptedPool(lambda rows: "crash" if deadly.intersection(rows) else None)
    rows = coordinate(pool, 30_000)
    assert [row for row, _ in rows] == list(range(30_000))
    assert {row for row, failure in rows if failure} == deadly
    assert pool.losses <= 5 * len(deadly)


def test_workers_that_die_whatever_they_are_given_end_the_run():
    with pytest.raises(CorertError, match="keep being lost"):
        coordinate(ScriptedPool(lambda rows: "crash"), 1000)


def test_a_tail_starts_at_a_row_group_where_one_is_near():
    unit = Unit(one_file(1000, (0, 450)))
    assert unit.cut_near(500, 60) == (550, 0)
    assert unit.cut_near(100, 60) == (100, 450)


def test_the_simulation_commits_every_row(monkeypatch):
    store = benchmark.SlowStore(speed=20)
    monkeypatch.setattr(benchmark, "SlowStore", lambda speed: store)
    benchmark.simulate(workers=20, files=100, speed=20)
    parts = Ledger.read(store).visible
    extents = [extent for part in parts for extent in part.extents]
    rows = Counter((one.name, row) for one in extents for row in range(one.start, one.stop))
    assert rows == {(f"{n}.parquet", row): 1 for n in range(100) for row in range(1000)}
    shown = [name for name in store.objects if not name.startswith("_")]
    assert sorted(shown) == sorted(part.name for part in parts)
    assert not [name for name in store.objects if "/staging/" in name]


@pytest.mark.parametrize(("downloads", "lost"), [(True, 0), (False, 1)])
def test_a_step_may_outlast_every_deadline_only_by_waiting_for_downloads(
    downloads, lost, monkeypatch
):
    ticks = itertools.count()
    monkeypatch.setattr(coordinator, "_TICK_SECONDS", 0.0001)
    monkeypatch.setattr(coordinator, "_STRAGGLER_SECONDS", 0.001)

    class OneLongStep(ScriptedPool):
        held = None

        def submit(self, worker, step):
            if self.held is None:
                self.held = (worker, step)
            else:
                super().submit(worker, step)

        def seconds_in_model(self, worker):
            return math.inf

        def seconds_since_download(self, worker):
            return 0.0 if downloads else math.inf

        def tend(self, joined, wanted):
            if next(ticks) == 1000:
                super().submit(*self.held)

    totals = Totals()
    rows = coordinate(OneLongStep(lambda rows: None), 3, totals, timeout=0.002)
    assert rows == [(row, None) for row in range(3)]
    assert totals.counts["workers_replaced"] == lost


def test_idle_workers_leave_but_for_one_spare():
    class OneSlowStep(ScriptedPool):
        held = None
        left = 0

        def submit(self, worker, step):
            if self.held is None:
                self.held = (worker, step)
            else:
                super().submit(worker, step)

        def remove(self, worker):
            self.left += 1

        def tend(self, joined, wanted):
            if self.left and self.held:
                assert len(joined) == wanted == 2
                held, self.held = self.held, ()
                super().submit(*held)

    pool = OneSlowStep(lambda rows: None)
    assert coordinate(pool, 5000) == [(row, None) for row in range(5000)]
    assert pool.left >= 1
