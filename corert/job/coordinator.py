"""The coordinator of both pools: it hands out steps, watches the workers, and alone commits."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import Empty

from corert.errors import CorertError
from corert.job.pool import Events, Failed, Finished, Joined, Lost, Pool
from corert.job.progress import Progress
from corert.job.report_tally import Tally
from corert.job.seats import Seat, Seats
from corert.job.signals import seconds_to_stop
from corert.job.work import Outcome
from corert.precision.checks import Checks
from corert.storage.records import Part

_TICK_SECONDS = 0.25
_STOP_SECONDS = 3.0
_STRAGGLER_SECONDS = 10.0
_PATIENCE = 10
"""Storage, and a cluster with no room, get this many times the time-out."""
_MOST_LOSSES = 12
_LEAST_HOPELESS_ROWS = 100


class HungError(CorertError):
    """A worker that cannot be replaced has stopped making progress."""


class AllRowsFailError(CorertError):
    """The error limit has been passed, and no row has worked."""


@dataclass
class Totals:
    scored: int = 0
    reused: int = 0
    new_errors: int = 0
    workers: int = 0
    stages: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    tally: Tally = field(default_factory=Tally)
    checks: Checks = field(default_factory=Checks)
    changed: set[str] = field(default_factory=set)
    """The input files that changed under this pass."""


@dataclass
class Coordinator:
    seats: Seats
    pool: Pool
    events: Events
    commit: Callable[[Part], None]
    progress: Progress
    totals: Totals
    timeout: float
    allowed_errors: int

    def __post_init__(self) -> None:
        self._size = self.seats.left
        self._done = self._errors = self._losses = 0
        self._ran_out = False
        self._idle: list[int] = []
        self._error: BaseException | None = None
        self._now = self._watched = self._last_worker = self._stop_by = 0.0
        self._clock = time.monotonic()

    def run(self) -> None:
        """Returns once every row is in a part that was given to `commit`."""
        self.pool.start(self.events)
        while self._has_work():
            for event in self._wait():
                self._handle(event)
            self._hand_out()  # After this, an idle worker is one that holds no rows.
            if self._now >= self._watched + _TICK_SECONDS and not self._error:
                self._watch()
            self.progress.update(self._size - self.seats.left, self._errors, len(self.seats.seats))
        if self._error:
            raise self._error

    def _has_work(self) -> bool:
        busy = len(self.seats.seats) > len(self._idle)
        if self._error:
            return busy and self._now < self._stop_by
        return busy or bool(self.seats.waiting)

    def _wait(self) -> list[Joined | Finished | Lost | Failed]:
        try:
            events = [self.events.get(timeout=_TICK_SECONDS)]
        except Empty:
            events = []
        # Time for which this process itself stood still is not held against the workers.
        before, self._clock = self._clock, time.monotonic()
        self._now += min(self._clock - before, 4 * _TICK_SECONDS)
        return events + [self.events.get() for _ in range(self.events.qsize())]

    def _handle(self, event: Joined | Finished | Lost | Failed) -> None:
        seats = self.seats.seats
        match event:
            case Joined(worker):
                seats[worker] = Seat()
                self._idle.append(worker)
                self.totals.workers = max(self.totals.workers, len(seats))
            case Finished(worker, outcome) if worker in seats:
                self._finish(seats[worker], outcome)
                self._idle.append(worker)
            case Lost(worker, reason, blame_rows) if worker in seats:
                self._lose(worker, reason, "crashed its worker" if blame_rows else None)
            case Failed(error, worker) if worker is None or worker in seats:
                if worker is not None:
                    del seats[worker]
                self._stop(error)

    def _finish(self, seat: Seat, outcome: Outcome) -> None:
        totals = self.totals
        if outcome.changed:
            totals.changed.add(outcome.changed)
            self.seats.give_up(seat, without=outcome.changed)
            return
        self.seats.finish(seat, outcome)
        for sealed in outcome.sealed:
            self.commit(sealed.part)
            totals.scored += sealed.scored
            totals.reused += sealed.reused
            totals.new_errors += sealed.new_errors
            totals.tally.merge(sealed.tally)
        totals.stages.update(outcome.stages)
        totals.counts.update(outcome.counts)
        totals.checks.merge(outcome.checks)
        self._done += outcome.done
        self._errors += outcome.errors
        self._losses = 0
        hopeless = self._done == self._errors > max(self.allowed_errors, _LEAST_HOPELESS_ROWS)
        if hopeless and self.seats.left:
            self._stop(AllRowsFailError(f"The first {self._done:,} rows all failed."))

    def _hand_out(self) -> None:
        idle, self._idle, dry = self._idle, [], False
        for worker in idle:
            seat = self.seats.seats[worker]
            has_rows = seat.unit.size or seat.unsealed.size
            step = None
            if has_rows or not dry:
                step = self.seats.next_step(seat, self._now, stopping=self._error is not None)
            if step:
                self.pool.submit(worker, step)
            else:
                self._idle.append(worker)
                dry = True

    def _watch(self) -> None:
        self._watched = self._now
        seats = self.seats.seats
        for worker, seat in list(seats.items()):
            if seat.step is not None:
                self._check_deadlines(worker, seat)
        if seats:
            self._last_worker = self._now
        elif self._now - self._last_worker > _PATIENCE * max(self.timeout, 60):
            self._stop(CorertError("No worker could start: the cluster has had no free CPUs."))
        self.pool.tend(seats, self._send_spares_away())

    def _send_spares_away(self) -> float:
        """One idle worker stays, to take over from a slow one. Gives how many are wanted now."""
        seats, useful = self.seats.seats, self.seats.useful_workers
        if useful == math.inf or not self.pool.replaces_workers:
            return useful
        if not self._idle or self.seats.waiting:
            needed = len(seats) + len(self.seats.waiting)
            return max(needed, min(useful, 2 * len(seats)) if self._ran_out else useful)
        self._ran_out = True
        while len(self._idle) > 1:
            del seats[self._idle[-1]]
            self.pool.remove(self._idle.pop())
        return len(seats)

    def _check_deadlines(self, worker: int, seat: Seat) -> None:
        assert seat.step is not None
        expected = seat.step.size * self.seats.cost(seat)
        overdue, behind = self.timeout + expected, math.inf
        if self._idle and self.pool.replaces_workers and not seat.unit.moved:
            at_stake = expected + seat.unsealed.size * self.seats.cost(seat)
            behind = max(_STRAGGLER_SECONDS, 4 * expected, at_stake)
        if self._now - seat.active > min(overdue, behind):
            seat.active = max(seat.active, self._now - self.pool.seconds_since_download(worker))
        waited = self._now - seat.active
        if waited > overdue:
            where = seat.step.spans[0].extent if seat.step.size else None
            place = f" at {where.name}, from row {where.start:,}" if where else ""
            if self.pool.seconds_in_model(worker) > self.timeout:
                reason = f"made no progress for {self.timeout:g} s{place}"
                self._lose(worker, reason, f"hung its worker for over {self.timeout:g} s")
            elif waited > _PATIENCE * self.timeout:
                self._lose(worker, f"waited {waited:.0f} s for storage{place}", None)
        elif waited > behind:
            self._lose(worker, "fell far behind", None, moved=True)

    def _lose(self, worker: int, reason: str, blame: str | None, moved: bool = False) -> None:
        seat = self.seats.seats.pop(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        if not self.pool.replaces_workers:
            self._stop(
                HungError(
                    f"A worker {reason}. Run the same command again to resume; if rows really "
                    "take that long, raise --timeout."
                )
            )
            return
        self.pool.remove(worker)
        self.seats.give_up(seat, blame, moved=moved)
        self.progress.note(f"A worker {reason}. Its rows go to another.")
        self.totals.counts["workers_replaced"] += 1
        self._losses += 1
        if self._losses > _MOST_LOSSES + 4 * self.totals.workers:
            self._stop(CorertError(f"Workers keep being lost without progress: the last {reason}."))

    def _stop(self, error: BaseException) -> None:
        """Workers finish their steps and seal their parts. A second interrupt ends that wait."""
        if self._error is None:
            # The rest of the time is for the commit, the report and the lease.
            wait = min(_STOP_SECONDS + self.seats.longest_step, 0.6 * seconds_to_stop())
            self._error, self._stop_by = error, self._now + wait
        elif isinstance(error, KeyboardInterrupt):
            self._stop_by = self._now
