"""Workers as threads of this process. The model, Arrow and the decoders release the GIL."""

import threading
import time
from collections.abc import Collection
from queue import SimpleQueue

from corert.columns.download_clock import seconds_since_download
from corert.errors import CorertError
from corert.job.flight import FlightRecorder
from corert.job.pool import Events, Failed, Finished, Joined
from corert.job.reuse import ReuseIndex
from corert.job.work import Step, Task
from corert.job.worker import Worker
from corert.user_code import described

_CLOSE_SECONDS = 10.0


class ThreadPool:
    name = "threads"
    replaces_workers = False
    step_overhead = 0.001

    def __init__(self, task: Task, count: int, flight: FlightRecorder) -> None:
        index = ReuseIndex(task)
        self._workers = [Worker(task, index) for _ in range(count)]
        self._steps: list[SimpleQueue[Step | None]] = [SimpleQueue() for _ in range(count)]
        self._flight = flight
        self._threads: list[threading.Thread] = []

    def start(self, events: Events) -> None:
        for number in range(len(self._workers)):
            # A daemon, so that one which hangs cannot keep the process alive.
            thread = threading.Thread(
                target=self._serve, args=(number, events), name="corert-worker", daemon=True
            )
            thread.start()
            self._threads.append(thread)
            events.put(Joined(number))

    def submit(self, worker: int, step: Step) -> None:
        self._steps[worker].put(step)

    def tend(self, joined: Collection[int], wanted: float) -> None:
        pass

    def remove(self, worker: int) -> None:
        self._steps[worker].put(None)

    def seconds_in_model(self, worker: int) -> float:
        return self._workers[worker].seconds_in_model()

    def seconds_since_download(self, worker: int) -> float:
        return seconds_since_download(self._threads[worker])

    def close(self) -> None:
        for steps in self._steps:
            steps.put(None)
        # A thread that is still inside Arrow when Python exits aborts the process.
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread, worker in zip(self._threads, self._workers, strict=False):
            thread.join(0.5 if worker.seconds_in_model() else max(0, deadline - time.monotonic()))

    def _serve(self, number: int, events: Events) -> None:
        worker = self._workers[number]
        try:
            while step := self._steps[number].get():
                self._flight.note(number, step.spans)
                events.put(Finished(number, worker.run(step)))
        except Exception as error:
            events.put(Failed(error, number))
        except BaseException as error:
            # Raised again in the main thread, a SystemExit would end the run as a success.
            events.put(Failed(CorertError(f"A worker was ended by {described(error)}."), number))
        finally:
            worker.close()
