"""The actor: a Worker, and what it takes to set one up on another machine."""

import math
import os
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.metrics import Counter

from corert import cache
from corert.columns.download_clock import seconds_since_download
from corert.errors import CorertError
from corert.job.cpus import library_threads
from corert.job.ray_pool.shared import SharedPath, check_shared
from corert.job.work import Outcome, Step, Task
from corert.job.worker import Worker
from corert.storage.filesystem import redact

PIECE_BYTES = 32 << 20

Stamps = dict[str, tuple[int, int]]
"""The size and modification time of each of a model's files, by path."""


def stamps(paths: list[str]) -> Stamps:
    found = {path: Path(path).stat() for path in paths if os.access(path, os.R_OK)}
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found.items()}


class Actor:
    """Errors are returned and not raised, so that they reach the user without Ray's wrapping."""

    _worker: Worker | None = None
    _thread: threading.Thread | None = None

    def start(
        self,
        task: Task,
        shared: list[SharedPath],
        model: Stamps,
        pieces: dict[str, list[Any]] | None,
    ) -> CorertError | bool:
        """False if this node lacks the model: then call again, with its `pieces`."""
        try:
            check_shared(shared)
            if stamps(list(model)) != model:
                if pieces is None:
                    return False
                key = f"{task.bound.fingerprint['model']} {model}"
                folder = cache.entry("shipped", key, lambda folder: _receive(pieces, folder))
                task = replace(task, bound=task.bound.relocated(folder))
            self._limits = ExitStack()
            self._limits.enter_context(library_threads(task.bound.options.threads))
            task.bound.open()
        except CorertError as error:
            return error
        self._metrics = _Metrics(str(task.folder))
        self._worker = Worker(task)
        return True

    def run(self, step: Step) -> Outcome | Exception:
        assert self._worker
        self._thread = threading.current_thread()
        try:
            outcome = self._worker.run(step)
        except CorertError as error:
            return error
        self._metrics.add(outcome)
        return outcome

    @ray.method(concurrency_group="watch")
    def seconds_in_model(self) -> float:
        return self._worker.seconds_in_model() if self._worker else 0.0

    @ray.method(concurrency_group="watch")
    def seconds_since_download(self) -> float:
        return seconds_since_download(self._thread) if self._thread else math.inf


def _receive(pieces: dict[str, list[Any]], folder: Path) -> None:
    for name, references in pieces.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            for reference in references:
                file.write(ray.get(reference))


class _Metrics:
    def __init__(self, output: str) -> None:
        def counter(name: str, description: str, *tags: str) -> Counter:
            made = Counter(f"corert_{name}", description, tag_keys=("output", *tags))
            return made.set_default_tags({"output": redact(output)})

        self._rows = counter("rows", "Rows that workers have finished.")
        self._errors = counter("errors", "Rows that failed.")
        self._seconds = counter("stage_seconds", "The workers' time, by stage.", "stage")

    def add(self, outcome: Outcome) -> None:
        counts: list[Any] = [(self._rows, outcome.done, {}), (self._errors, outcome.errors, {})]
        stages = [(self._seconds, time, {"stage": name}) for name, time in outcome.stages.items()]
        for counter, value, tags in [*counts, *stages]:
            if value > 0:  # Ray refuses an increment of zero.
                counter.inc(value, tags)
