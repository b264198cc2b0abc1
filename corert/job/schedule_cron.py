"""The times of a cron line."""

import re
from collections.abc import Iterator
from datetime import datetime

from cronsim import CronSim, CronSimError

from corert.errors import RefusedError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNITS = (("minutes", 60), ("hours", 24), ("days", 31), ("months", 12), ("weekdays", 7))


def times(cron: str | None, start: datetime, reverse: bool = False) -> Iterator[datetime]:
    """Those after `start`; in reverse, those at or before it."""
    if cron is None:
        raise RefusedError('The job has no `schedule:`. Add one, such as schedule: "0 2 * * *".')
    line = _NICKNAMES.get(cron.strip().lower(), cron)
    try:
        _refuse_doubtful(line.upper().split())
        return CronSim(line, start.replace(microsecond=1), reverse=reverse)
    except CronSimError as error:
        raise RefusedError(
            f"The schedule {cron!r} is not a cron line: {error}. "
            'It has five fields, minute hour day month weekday: "0 2 * * *" is 02:00 each day.'
        ) from None


def _refuse_doubtful(fields: list[str]) -> None:
    """What CronSim would read, but not as it was meant."""
    if len(fields) != len(_UNITS):
        # A sixth field is the seconds to some programs, and the year to others.
        raise CronSimError(f"it has {len(fields)} field{'s' * (len(fields) != 1)}")
    for field, (unit, count) in zip(fields, _UNITS, strict=True):
        for term in field.split(","):
            first, slash, step = term.partition("/")
            if step.isdecimal() and int(step) > count:
                raise CronSimError(f"{term} steps by more than the {count} {unit} that it counts")
            # CronSim drops a step after L, and runs 1/2 on Sunday too, as day 7.
            is_open = unit == "weekdays" or re.fullmatch("LW?", first)
            if slash and is_open and first != "*" and "-" not in first:
                raise CronSimError(f"{term} has a step but no range, such as 1-5/2")
