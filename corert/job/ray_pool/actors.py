"""The Ray pool. Actors that wait for a CPU are the autoscaler's demand, which ends with them."""

import itertools
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray
from ray.exceptions import ActorDiedError, GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from corert.errors import CorertError
from corert.job.pool import Events, Failed, Finished, Joined, Lost
from corert.job.ray_pool.actor import PIECE_BYTES, Actor, stamps
from corert.job.ray_pool.shared import check_shared, shared_paths
from corert.job.spec import JobSpec
from corert.job.work import Step, Task

_SURVEY_SECONDS = 2.0
_ANSWER_SECONDS = 2.0
_MOST_FAILED_STARTS = 8

_RemoteActor = ray.remote(concurrency_groups={"watch": 1})(Actor)  # type: ignore[call-overload]


class RayPool:
    name = "Ray actors"
    replaces_workers = True
    step_overhead = 0.005

    def __init__(
        self, task: Task, spec: JobSpec, most: int, marker: str, say: Callable[[str], None]
    ) -> None:
        self._task, self._spec, self._most, self._say = task, spec, most, say
        self._stored_task = ray.put(task)
        self._model = stamps([str(path) for path in task.bound.files.files])
        self._shared = shared_paths(task, marker)
        self._actors: dict[int, Any] = {}
        self._lacking_model: SimpleQueue[int] = SimpleQueue()
        self._numbers = itertools.count()
        self._failed_starts = 0
        self._surveyed = time.monotonic()
        self._room = self._survey()
        self._check_nodes()

    def start(self, events: Events) -> None:
        self._events = events
        wanted = min(self._most, self._spec.workers or self._room or 1)
        free = int(ray.available_resources().get("CPU", 0)) // self._spec.threads
        if free < wanted:
            self._say(
                f"Only {free} of {wanted} workers fit in the cluster for now. "
                "The others join as CPUs come free."
            )
        self.tend((), math.inf)

    def submit(self, worker: int, step: Step) -> None:
        if worker not in self._actors:  # It was sent away just as it joined.
            self._events.put(Lost(worker, "left the job", blame_rows=False))
            return
        answer = self._actors[worker].run.remote(step).future()
        answer.add_done_callback(partial(self._stepped, worker))

    def tend(self, joined: Collection[int], wanted: float) -> None:
        if time.monotonic() - self._surveyed > _SURVEY_SECONDS:
            self._surveyed, self._room = time.monotonic(), self._survey()
        count = int(min(wanted, self._most, self._spec.workers or self._room or 1))
        for worker in sorted(set(self._actors).difference(joined))[max(0, count - len(joined)) :]:
            self.remove(worker)
        for _ in range(count - len(self._actors)):
            worker = next(self._numbers)
            self._actors[worker] = _RemoteActor.options(num_cpus=self._spec.threads).remote()
            self._set_up(worker, None)
        while not self._lacking_model.empty():
            if (worker := self._lacking_model.get()) in self._actors:
                self._set_up(worker, self._model_pieces)

    def remove(self, worker: int) -> None:
        if (actor := self._actors.pop(worker, None)) is not None:
            ray.kill(actor)

    def seconds_in_model(self, worker: int) -> float:
        return _seconds(self._actors[worker].seconds_in_model)

    def seconds_since_download(self, worker: int) -> float:
        downloads = any(place.lower().lstrip().startswith("http") for place in self._spec.allow)
        return _seconds(self._actors[worker].seconds_since_download) if downloads else math.inf

    def close(self) -> None:
        for worker in list(self._actors):
            self.remove(worker)

    def _survey(self) -> int:
        """How many workers the cluster's nodes have room for, other jobs' included."""
        self._nodes = {
            node["NodeID"]: int(node["Resources"].get("CPU", 0)) // self._spec.threads
            for node in ray.nodes()
            if node["Alive"]
        }
        return sum(self._nodes.values())

    def _check_nodes(self) -> None:
        """Before any work. A node that comes later is checked when its first actor starts."""
        here = ray.get_runtime_context().get_node_id()
        nodes = [node for node, room in self._nodes.items() if room and node != here]
        check = ray.remote(num_cpus=0)(check_shared)
        answers = [
            check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(
                self._shared
            )
            for node in (nodes if self._shared else ())
        ]
        for answer in ray.wait(answers, num_returns=len(answers), timeout=30)[0] if answers else ():
            error = answer.future().exception()
            if isinstance(error, RayTaskError) and isinstance(error.cause, CorertError):
                raise error.cause

    @cached_property
    def _model_pieces(self) -> dict[str, list[Any]]:
        """In the object store, from where each node that lacks the model takes it once."""
        pieces = {}
        for path in map(Path, self._model):
            with path.open("rb") as file:
                name = str(path.relative_to(self._task.bound.files.folder))
                pieces[name] = [ray.put(one) for one in iter(partial(file.read, PIECE_BYTES), b"")]
        return pieces

    def _set_up(self, worker: int, pieces: dict[str, list[Any]] | None) -> None:
        start = self._actors[worker].start
        answer = start.remote(self._stored_task, self._shared, self._model, pieces)
        answer.future().add_done_callback(partial(self._started, worker))

    # Ray's own thread calls the next two, so they only pass the news on.

    def _started(self, worker: int, answer: Future[Any]) -> None:
        if worker not in self._actors:
            return
        if error := answer.exception():
            self._actors.pop(worker, None)
            self._failed_starts += 1
            if (
                isinstance(error, RayTaskError)
                or self._failed_starts > _MOST_FAILED_STARTS + self._room
            ):
                message = f"Workers cannot start: {_last_line(error)}"
                advice = "Every node needs the same corert, and the modules that the job names."
                self._events.put(Failed(CorertError(f"{message}. {advice}")))
        elif isinstance(answer.result(), Exception):
            self._events.put(Failed(answer.result()))
        elif answer.result():
            self._failed_starts = 0
            self._events.put(Joined(worker))
        else:
            self._lacking_model.put(worker)

    def _stepped(self, worker: int, answer: Future[Any]) -> None:
        error = answer.exception()
        if isinstance(error, RayTaskError):
            self._events.put(Failed(CorertError(f"A worker failed: {_last_line(error)}"), worker))
        elif error:
            # Running out of memory is not an ActorDiedError, and a row can be its cause.
            node_went = isinstance(error, ActorDiedError) and "node has died" in str(error)
            reason = "was lost with its node" if node_went else f"died ({type(error).__name__})"
            self._events.put(Lost(worker, reason, blame_rows=not node_went))
        elif isinstance(answer.result(), Exception):
            self._events.put(Failed(answer.result(), worker))
        else:
            self._events.put(Finished(worker, answer.result()))


def _seconds(method: Any) -> float:
    with suppress(GetTimeoutError, RayError):
        return ray.get(method.remote(), timeout=_ANSWER_SECONDS)
    return math.inf


def _last_line(error: BaseException) -> str:
    return str(error).strip().splitlines()[-1].rstrip(".")
