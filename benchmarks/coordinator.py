"""How busy the real planner, coordinator and ledger keep simulated workers on simulated storage.

    python -m benchmarks.coordinator [--workers 1000] [--files 100000] [--speed 1]

`--speed` runs the simulated world faster than the real clock. The coordinator's own work does not
speed up, so that is the harder test: at 8 it is as if its CPU were eight times slower.
"""

import argparse
import heapq
import itertools
import json
import threading
import time
from collections import defaultdict
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import patch

import pyarrow as pa

from corert.job import coordinator
from corert.job.committer import Committer
from corert.job.planner import Inputs, plan_work
from corert.job.pool import Finished, Joined
from corert.job.progress import Progress
from corert.job.report_tally import Tally
from corert.job.seats import Seats
from corert.job.units import Unit
from corert.job.work import Outcome, Sealed
from corert.storage.folder import Folder
from corert.storage.identity import Stat
from corert.storage.lease import Lease
from corert.storage.ledger import Ledger
from corert.storage.names import part_name
from corert.storage.output import Output
from corert.storage.records import Part, Settings
from corert.storage.sources import InputFile, Layout

FILE_ROWS = 1000
FILE_SECONDS = 10.0
REQUEST_SECONDS = 0.05
HANDOVER_SECONDS = 0.005


class SlowStore(Folder):
    """A bucket in memory. Each call takes as many requests as it does on S3."""

    def __init__(self, speed):
        self.remote, self.root, self._scheme = True, "bucket/out", "s3://"
        self.store = SimpleNamespace(scheme="s3://")
        self.speed = speed
        self.objects = {}

    def wait(self, requests):
        time.sleep(requests * REQUEST_SECONDS / self.speed)

    def files(self, under=""):
        found = {name: one for name, one in self.objects.copy().items() if name.startswith(under)}
        self.wait(1 + len(found) // 1000)
        return {name: Stat(0, one[1], "") for name, one in found.items()}

    def stat(self, name):
        self.wait(1)
        return Stat(0, self.objects[name][1], "") if name in self.objects else None

    def get(self, name):
        self.wait(2)
        return self.objects[name][0]

    def put(self, name, content, durable=True):
        self.wait(1 + len(content) // 5_000_000)
        self.objects[name] = (content, time.time())

    def move(self, name, to, durable=False):
        self.wait(2)
        self.objects[to] = self.objects.pop(name)

    def delete(self, name, only=None):
        self.wait(1)
        self.objects.pop(name, None)


class SimulatedPool:
    """Workers that only wait. Like real ones, they hide most requests by reading ahead."""

    name = "simulated workers"
    replaces_workers = True
    step_overhead = HANDOVER_SECONDS

    def __init__(self, count, store):
        self.count, self.store = count, store
        self.steps = 0
        self._open = defaultdict(list)
        self._opened = {}
        self._expected = {}
        self._due, self._order = [], itertools.count()
        self._changed = threading.Condition()

    def now(self):
        return time.monotonic() * self.store.speed

    def start(self, events):
        self._events = events
        threading.Thread(target=self._deliver, daemon=True).start()
        for worker in range(self.count):
            events.put(Joined(worker))

    def submit(self, worker, step):
        self.steps += 1
        cost, outcome, left = FILE_SECONDS / FILE_ROWS, Outcome(), Unit(step.spans)
        requests = 0
        for span in left.take(max(1, int(step.seconds / cost))):
            if not outcome.done and self._expected.get(worker) != span.extent[::4]:
                requests += 3  # A new unit: nothing has been read ahead.
            if not span.joins:
                self._seal(worker, outcome)
            self._opened.setdefault(worker, self.now())
            self._open[worker].append(span.extent)
            outcome.done += span.size
        coming = [*left.spans, *step.ahead]
        self._expected[worker] = coming[0].extent[::4] if coming else None
        age = self.now() + outcome.done * cost - self._opened.get(worker, self.now())
        if age > step.part_seconds or (step.last and not left.size):
            self._seal(worker, outcome)
            requests += 2  # The upload, and the look at the input's identity.
        outcome.unsealed = sum(extent.rows for extent in self._open[worker])
        outcome.cost = cost
        due = self.now() + outcome.done * cost + requests * REQUEST_SECONDS + HANDOVER_SECONDS
        with self._changed:
            heapq.heappush(self._due, (due, next(self._order), Finished(worker, outcome)))
            if self._due[0][0] == due:
                self._changed.notify()

    def _seal(self, worker, outcome):
        if extents := self._open.pop(worker, None):
            del self._opened[worker]
            whole = extents[0].between(extents[0].start, extents[-1].stop)
            name = part_name(whole.name, whole.identity, whole.start)
            part = Part(f"{next(self._order):032x}", name, "settings", (whole,), 0, 0, False)
            self.store.objects[part.staged_name] = (b"", 0)
            outcome.sealed.append(Sealed(part, part.rows, 0, 0, Tally()))

    def _deliver(self):
        with self._changed:
            while True:
                while self._due and self._due[0][0] <= self.now():
                    self._events.put(heapq.heappop(self._due)[2])
                wait = (self._due[0][0] - self.now()) / self.store.speed if self._due else None
                self._changed.wait(wait and max(wait, 0.001))

    def tend(self, joined, wanted):
        pass

    def remove(self, worker):
        pass

    def seconds_in_model(self, worker):
        return 0.0

    def seconds_since_download(self, worker):
        return float("inf")


def simulate(workers, files, speed):
    store, events, nothing = SlowStore(speed), SimpleQueue(), pa.schema([])
    pool = SimulatedPool(workers, store)
    listed = [InputFile(f"{n}.parquet", f"in/{n}.parquet", 1 << 24, "1-1") for n in range(files)]
    inputs = Inputs(
        {file.path: file for file in listed},
        lambda files: [Layout(nothing, FILE_ROWS)] * len(files),
    )
    settings = Settings({}, nothing, nothing, "model", "model", "settings")
    with (
        Lease(store) as lease,
        patch.object(coordinator, "time", SimpleNamespace(monotonic=pool.now)),
    ):
        output = Output(store, lease)
        planning = time.monotonic()
        plan = plan_work([], settings, inputs)
        planning = time.monotonic() - planning
        began, cpu = pool.now(), time.process_time()
        committer = Committer(output, settings, True, events)
        seats = Seats(plan.spans, None, pool.step_overhead + 0.01)
        totals, progress = coordinator.Totals(), Progress(quiet=True)
        coordinator.Coordinator(seats, pool, events, committer.add, progress, totals, 60, 0).run()
        if error := committer.close():
            raise error
        seconds, cpu = pool.now() - began, time.process_time() - cpu
    parts = Ledger.read(store).visible
    assert sum(part.rows for part in parts) == files * FILE_ROWS
    assert all(part.name in store.objects for part in parts)
    assert not plan_work(parts, settings, inputs).spans
    return {
        "busy": round(files * FILE_SECONDS / (workers * seconds), 4),
        "simulated_seconds": round(seconds, 1),
        "planning_seconds": round(planning, 1),
        "cpu_seconds": round(cpu, 1),
        "steps": pool.steps,
        "parts": len(parts),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--speed", type=float, default=1)
    print(json.dumps(simulate(**vars(parser.parse_args()))))
