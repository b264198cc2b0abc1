"""When a scheduled job runs next."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from corert.errors import RefusedError
from corert.job.schedule_history import Attempt
from corert.job.spec import JobSpec

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_LONGEST_DELAY = 6 * 3600.0


class Turn(NamedTuple):
    due: datetime
    """The time that the run stands for."""
    start: float
    """When it should start, in seconds since the epoch."""
    number: int = 1
    missed: tuple[datetime, ...] = ()
    """Earlier times for which nothing ran, the latest first, up to a hundred."""


def times(cron: str | None, start: datetime, reverse: bool = False) -> Iterator[datetime]:
    """Those after `start`; in reverse, those at or before it."""
    if cron is None:
        raise RefusedError('The job has no `schedule:`. Add one, such as schedule: "0 2 * * *".')
    start = start.replace(microsecond=1)
    try:
        return CronSim(_NICKNAMES.get(cron.strip().lower(), cron), start, reverse=reverse)
    except CronSimError as error:
        raise RefusedError(
            f"The schedule {cron!r} is not a cron line: {error}. "
            'It has five fields, minute hour day month weekday: "0 2 * * *" is 02:00 each day.'
        ) from None


def next_turn(spec: JobSpec, history: list[Attempt], now: datetime, eager: bool = False) -> Turn:
    """However many times have passed since the last attempt, they make one run, for the latest.

    An `eager` caller sets the pace itself: what has not succeeded is due at once.
    """
    last = next((attempt for attempt in reversed(history) if not attempt.backfill), None)
    # As timestamps: in one zone, datetimes compare by the wall clock, which repeats in autumn.
    since = datetime.fromisoformat(last.due).timestamp() if last else float("-inf")
    past = islice(times(spec.schedule, now, reverse=True), 101 if last else 1)
    passed = list(takewhile(lambda time: time.timestamp() > since, past))
    if passed:
        return Turn(passed[0], passed[0].timestamp(), missed=tuple(passed[1:]))
    if last and last.outcome != "done":
        due = datetime.fromtimestamp(since, now.tzinfo)
        if last.outcome in ("running", "stopped"):
            return Turn(due, since, last.number)
        if eager:
            return Turn(due, since, last.number + 1)
        if last.outcome == "failed" and last.number <= spec.retries:
            delay = min(spec.retry_delay * 2 ** min(last.number - 1, 30), _LONGEST_DELAY)
            return Turn(due, last.started + last.seconds + delay, last.number + 1)
    reached = max(since, now.timestamp())
    coming = next((time for time in times(spec.schedule, now) if time.timestamp() > reached), None)
    if coming is None:
        raise RefusedError(f"The schedule {spec.schedule!r} never comes round.")
    return Turn(coming, coming.timestamp())
