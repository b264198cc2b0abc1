"""When a scheduled job runs next, and for which of its times."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from datetime import datetime
from typing import NamedTuple

from corert.errors import RefusedError
from corert.job.schedule_cron import times
from corert.job.schedule_history import Attempt
from corert.job.spec import JobSpec

_LONGEST_DELAY = 6 * 3600.0
_LONGEST_DELAY_WHILE_WAITING = 15 * 60.0
_OWED_SECONDS = 7 * 24 * 3600.0

Work = Callable[[datetime], Hashable]
"""Equal for two times if a run for the later one does the work of the earlier one too."""


class Turn(NamedTuple):
    due: datetime
    """The time that the run stands for."""
    start: float
    """When it should start, in seconds since the epoch."""
    number: int = 1


def next_turn(
    spec: JobSpec,
    history: list[Attempt],
    now: datetime,
    eager: bool = False,
    work: Work | None = None,
    tried: Collection[float] = (),
) -> Turn:
    """Of those that are due, the oldest. Without `work`, all times have the same.

    An `eager` caller sets the pace itself: what has not succeeded is due at once, but for the
    times that it has `tried`.
    """
    # As timestamps: in one zone, datetimes compare by the wall clock, which repeats in autumn.
    reached = max((_due(one, now).timestamp() for one in history if not one.backfill), default=None)
    new = _missed_time(spec, reached, now, work) or _time_after(
        spec, now, max(reached or 0.0, now.timestamp())
    )
    work = work or (lambda time: None)
    counted = (one for one in history if not one.backfill or one.outcome == "done")
    last_attempts = {work(_due(one, now)): one for one in counted}
    if new.timestamp() <= now.timestamp():
        last_attempts.pop(work(new), None)
    turns = [Turn(new, new.timestamp())]
    for last in last_attempts.values():
        due = _due(last, now)
        if last.outcome == "done" or due.timestamp() in tried:
            continue
        if last.outcome in ("running", "stopped"):
            turns.append(Turn(due, due.timestamp(), last.number))
        else:
            start = min(_retry_times(spec, history, last, now, eager, work), default=math.inf)
            turns.append(Turn(due, start, last.number + 1))
    return min(turns, key=lambda turn: (max(turn.start, now.timestamp()), turn.due.timestamp()))


def _missed_time(
    spec: JobSpec, reached: float | None, now: datetime, work: Work | None
) -> datetime | None:
    """Of the times that have passed, the last that has the same work as the first."""
    latest = next(times(spec.schedule, now, reverse=True), None)
    if latest is None or reached is None:
        return latest
    if latest.timestamp() <= reached:
        return None
    if work is None:
        return latest
    missed = _time_after(spec, now, reached)
    for time in times(spec.schedule, missed):
        if time.timestamp() > latest.timestamp() or work(time) != work(missed):
            break
        missed = time
    return missed


def _retry_times(
    spec: JobSpec, history: list[Attempt], last: Attempt, now: datetime, eager: bool, work: Work
) -> Iterator[float]:
    """Each reason to try again gives a time."""
    due, ended = _due(last, now), last.started + last.seconds
    overtaken = _time_after(spec, now, due.timestamp()).timestamp()
    is_owed = last.started < overtaken + _OWED_SECONDS
    if eager and is_owed:
        yield due.timestamp()
    waits = sum(one.waiting for one in history if one.due == last.due)
    if last.outcome == "failed" and (failures := max(1, last.number - waits)) <= spec.retries:
        yield ended + _doubled(spec.retry_delay, failures, _LONGEST_DELAY)
    if last.waiting and spec.retries and (last.started < overtaken or waits <= spec.retries):
        longest = max(spec.retry_delay, _LONGEST_DELAY_WHILE_WAITING)
        yield ended + _doubled(max(spec.retry_delay, 0.1), waits, longest)
    following = _time_after(spec, now, last.started)
    if is_owed and work(following) != work(due):
        yield following.timestamp()


def _doubled(delay: float, number: int, longest: float) -> float:
    return min(delay * 2 ** min(number - 1, 30), longest)


def _time_after(spec: JobSpec, now: datetime, after: float) -> datetime:
    start = datetime.fromtimestamp(after, now.tzinfo)
    coming = next((time for time in times(spec.schedule, start) if time.timestamp() > after), None)
    if coming is None:
        raise RefusedError(f"The schedule {spec.schedule!r} never comes round.")
    return coming


def _due(attempt: Attempt, now: datetime) -> datetime:
    return datetime.fromisoformat(attempt.due).astimezone(now.tzinfo)
