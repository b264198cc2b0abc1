"""A unit: the rows that one worker has before it. It shrinks from both ends.

Its worker takes steps from the front, so that the cursor only ascends. Idle workers take the back.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from corert.job.work import Span

_NARROWING = 16
_STRIKES = 2
_MOST_STEP_SPANS = 512


class Unit:
    def __init__(self, spans: Iterable[Span] = (), moved: bool = False) -> None:
        self.spans = deque(spans)
        self.size = sum(span.size for span in self.spans)
        self.moved = moved
        """Whether it has been taken from a straggler. That happens to a unit only once."""

    def take(self, size: int) -> list[Span]:
        taken = []
        while size > 0 and self.spans:
            span = self.spans.popleft()
            if span.size > size:
                span, rest = span.split(size)
                self.spans.appendleft(rest)
            taken.append(span)
            size -= span.size
            self.size -= span.size
        return taken

    def step_size(self, size: int) -> int:
        """At most `size`. Suspect rows get short steps, and share them with no other rows."""
        if not self.spans:
            return 0
        front, fitting = self.spans[0], 0
        size = min(size, front.step_limit or size)
        for span in islice(self.spans, _MOST_STEP_SPANS):
            if fitting >= size or span.step_limit != front.step_limit:
                break
            fitting += span.size
        return min(size, fitting)

    def put_back(self, spans: list[Span]) -> None:
        self.spans.extendleft(reversed(spans))
        self.size += sum(span.size for span in spans)

    def extend(self, spans: list[Span]) -> None:
        self.spans += spans
        self.size += sum(span.size for span in spans)

    def ahead(self, count: int) -> list[Span]:
        return list(islice(self.spans, count))

    def cut_near(self, size: int, slack: int) -> tuple[int, int]:
        """A tail of about `size`, and the rows that a reader must decode in vain to reach it.

        Where a file or row group starts within `slack`, the tail starts there, and no row is.
        """
        behind = 0
        for span in reversed(self.spans):
            behind += span.size
            if behind >= size:
                break
        extent = span.extent
        row = extent.start + max(0, behind - size)
        splits = span.layout.splits if span.layout else (row,)
        index = bisect_left(splits, row + 1)
        nearby = [*splits[index - 1 : index + 1], extent.stop]
        best = min(nearby, key=lambda split: abs(split - row))
        if extent.start <= best <= extent.stop and abs(best - row) <= slack:
            return behind - (best - extent.start), 0
        return min(size, behind), row - splits[index - 1]

    def take_tail(self, size: int) -> "Unit":
        tail: list[Span] = []
        while size > 0 and self.spans:
            span = self.spans.pop()
            if span.size > size:
                rest, span = span.split(span.size - size)
                self.spans.append(rest)
            tail.append(span)
            size -= span.size
            self.size -= span.size
        return Unit(reversed(tail))


def suspect(spans: list[Span], reason: str) -> list[Span]:
    """The spans of a step on which a worker was lost, marked so that the cause is narrowed down."""
    size = sum(span.size for span in spans)
    alone = size == 1 or all(span.step_limit == 1 for span in spans)
    if not alone:
        limit = max(1, min(size, *(span.step_limit or size for span in spans)) // _NARROWING)
        return [replace(span, step_limit=limit) for span in spans]
    return [
        replace(
            span,
            step_limit=1,
            strikes=span.strikes + 1,
            failure=f"this row {reason}" if span.strikes + 1 >= _STRIKES else span.failure,
        )
        for span in spans
    ]


def cleared(spans: list[Span]) -> list[Span]:
    """The spans of a step that went well."""
    return [replace(span, step_limit=0, strikes=0) if span.step_limit else span for span in spans]
