"""Who has which rows: sizes each step by measured cost, and shares the work out at the tail."""

import math
from collections import deque
from dataclasses import dataclass, field

from corert.job.reader import FILES_AHEAD
from corert.job.sequences import Sequences
from corert.job.signals import seconds_to_stop
from corert.job.units import Unit, cleared, suspect
from corert.job.work import Outcome, Span, Step

_FIRST_GUESS = 0.002
"""Seconds for a row, until some have been timed."""
_MOST_SEQUENCE_ROWS = 1 << 16


@dataclass
class Seat:
    """One worker. Its rows are `unsealed`, then `step`, then `unit`, with no gap between them."""

    unsealed: Unit = field(default_factory=Unit)
    step: Unit | None = None
    unit: Unit = field(default_factory=Unit)
    began: float = 0.0
    """When the step began, by the coordinator's clock."""
    active: float = 0.0
    """The same, or when the worker last waited for a download. Its deadlines count from this."""
    cost: float = 0.0
    """Seconds for a row in its last steps."""


class Seats:
    def __init__(self, spans: list[Span], sequences: Sequences | None, overhead: float) -> None:
        self.seats: dict[int, Seat] = {}
        self.waiting = deque([Unit(spans)] if spans else [])
        self.left = sum(span.size for span in spans)
        """The size of the rows that have not been scored."""
        self._sequences = sequences
        self._overhead = overhead
        self._cost = self._read_cost = 0.0
        # A stopped run must finish its steps, seal and commit before it is killed.
        self._longest_step = min(1.0, max(0.25, seconds_to_stop() / 6))

    def cost(self, seat: Seat) -> float:
        return seat.cost or self._cost or _FIRST_GUESS

    @property
    def shortest_step(self) -> float:
        """Handing over takes a small share of it, and the coordinator gets few enough events."""
        return max(0.05, 25 * self._overhead, len(self.seats) / 2000)

    @property
    def longest_step(self) -> float:
        return max(self._longest_step, len(self.seats) / 200)

    @property
    def useful_workers(self) -> float:
        """How many could share what is left. Any number, until rows have been timed."""
        return 1 + self.left * self._cost / self.shortest_step if self._cost else math.inf

    def next_step(self, seat: Seat, now: float, stopping: bool) -> Step | None:
        """None if the worker has nothing to do, and there is nothing worth taking from another."""
        if not (seat.unit.size or seat.unsealed.size or stopping):
            seat.unit = self.waiting.popleft() if self.waiting else self._steal(now)
        if not (seat.unsealed.size or (seat.unit.size and not stopping)):
            return None
        # Rows in a step cannot be taken away, so steps shrink towards the end.
        share = self.left * self.cost(seat) / len(self.seats) / 4
        seconds = max(self.shortest_step, min(share, self.longest_step))
        size = 0 if stopping else max(1, int(seconds / self.cost(seat)))
        if self._sequences:
            size = min(size, _MOST_SEQUENCE_ROWS)
        spans = seat.unit.take(seat.unit.step_size(size))
        if self._sequences and spans:
            spans += seat.unit.take(self._sequences.rows_to_next_key(seat.unit.spans))
        seat.step, seat.began, seat.active = Unit(spans), now, now
        # Parts lengthen with the run. Before a suspect row they are short, as it may cost them.
        wary = any(span.step_limit for span in seat.unit.ahead(2))
        return Step(
            self._sequences.with_lead_ins(spans) if self._sequences else spans,
            seat.unit.ahead(FILES_AHEAD),
            seconds=1.5 * seconds,
            part_seconds=2.0 if wary else min(max(2.0, now / 2), 60.0),
            last=stopping or not seat.unit.size,
        )

    def finish(self, seat: Seat, outcome: Outcome) -> None:
        assert seat.step is not None
        seat.unsealed.extend(cleared(seat.step.take(outcome.done)))
        seat.unsealed.take(seat.unsealed.size - outcome.unsealed)
        seat.unit.put_back(list(seat.step.spans))
        seat.step = None
        self.left -= outcome.done
        if outcome.cost and outcome.done:
            read_cost = outcome.stages.get("read", 0.0) / outcome.done
            seat.cost = self._cost = outcome.cost
            self._read_cost = min(read_cost, 2 * self._read_cost or read_cost)

    def give_up(
        self, seat: Seat, blame: str | None = None, without: str | None = None, moved: bool = False
    ) -> None:
        """All the seat's rows wait for a worker again, but those of the file `without`."""
        step = list(seat.step.spans) if seat.step else []
        spans = [*seat.unsealed.spans, *(suspect(step, blame) if blame else step), *seat.unit.spans]
        unit = Unit((s for s in spans if s.extent.path != without), moved or seat.unit.moved)
        self.left += unit.size - seat.unit.size - (seat.step.size if seat.step else 0)
        seat.unsealed, seat.step, seat.unit = Unit(), None, Unit()
        if unit.size:
            self.waiting.appendleft(unit)

    def _steal(self, now: float) -> Unit:
        """The back of the longest unit, cut so that both workers end together."""
        usual = self._cost or _FIRST_GUESS
        victim = max(self.seats.values(), key=lambda seat: seat.unit.size * (seat.cost or usual))
        if not victim.unit.size:
            return Unit()
        cost = self.cost(victim)
        in_step = max(0.0, victim.step.size * cost - (now - victim.began)) if victim.step else 0.0
        seconds = victim.unit.size * cost + in_step - 5 * self._overhead
        size = max(1, int(seconds / 2 / cost))
        size, in_vain = victim.unit.cut_near(size, max(size // 4, int(self.shortest_step / cost)))
        if in_vain:
            seconds -= in_vain * self._read_cost
            size = min(victim.unit.size, int(seconds / 2 / cost))
        if seconds < 2 * self.shortest_step or size < 1:
            return Unit()
        tail = victim.unit.take_tail(size)
        if self._sequences:
            victim.unit.extend(tail.take(self._sequences.rows_to_next_key(tail.spans)))
        return tail
