"""What the coordinator needs from a pool of workers, and what it hears back."""

from collections.abc import Collection
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from corert.job.work import Outcome, Step


class Joined(NamedTuple):
    worker: int


class Finished(NamedTuple):
    worker: int
    outcome: Outcome


class Lost(NamedTuple):
    worker: int
    reason: str
    blame_rows: bool
    """False where the rows cannot be the cause, as when a whole node went."""


class Failed(NamedTuple):
    """The run cannot go on. Finished work is still committed."""

    error: BaseException
    worker: int | None = None


Events = SimpleQueue[Joined | Finished | Lost | Failed]


class Pool(Protocol):
    name: str
    replaces_workers: bool
    """Whether a worker can be ended in mid-step. A thread cannot."""
    step_overhead: float
    """About how many seconds it takes to hand over a step."""

    def start(self, events: Events) -> None:
        """Each worker announces itself with Joined."""

    def submit(self, worker: int, step: Step) -> None:
        """Answered by Finished, Lost or Failed."""

    def tend(self, joined: Collection[int], wanted: float) -> None:
        """Called every so often. `wanted` is the most workers that there is work for."""

    def remove(self, worker: int) -> None:
        """End a worker, whatever it is doing."""

    def seconds_in_model(self, worker: int) -> float:
        """How long its present call of the model has lasted. Infinite if it does not answer."""

    def seconds_since_download(self, worker: int) -> float:
        """0 while it waits for one. Infinite if it never has, or does not answer."""

    def close(self) -> None: ...
