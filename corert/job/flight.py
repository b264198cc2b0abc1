"""Which rows were in flight when a run in one process died.

A row that crashes or hangs a thread takes the whole run with it. Each step is noted before it
starts, and a run that ends in good order removes its notes. So notes of two runs on the same rows
mean that the next run needs workers that can die alone.
"""

import json
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import combinations

from corert.job.work import Span
from corert.storage.folder import HIDDEN, Folder

FLIGHT = f"{HIDDEN}/flight"


class FlightRecorder:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._run = uuid.uuid4().hex
        self._earlier = list(folder.files(FLIGHT))
        self._names: set[str] = set()
        self._background = ThreadPoolExecutor(4, "corert-flight")

    def same_rows_failed_twice(self) -> bool:
        notes = defaultdict(list)
        for name in self._earlier:
            with suppress(ValueError):  # A power cut can leave one empty.
                for version, start, stop in json.loads(self._folder.get(name)):
                    notes[version].append((name.rpartition("-")[0], start, stop))
        return any(
            one[0] != other[0] and one[1] < other[2] and other[1] < one[2]
            for ranges in notes.values()
            for one, other in combinations(ranges, 2)
        )

    def note(self, worker: int, spans: list[Span]) -> None:
        name = f"{FLIGHT}/{self._run}-{worker}.json"
        rows = [(f"{e.path} {e.identity}", e.start, e.stop) for e in (s.extent for s in spans)]
        content = json.dumps(rows).encode()
        # Far storage is not waited for until a run has died. That can cost one more run.
        if self._folder.remote and not self._earlier and name in self._names:
            self._background.submit(self._folder.put, name, content, durable=False)
        else:
            self._names.add(name)
            self._folder.put(name, content, durable=False)

    def land(self, all_done: bool) -> None:
        self._background.shutdown(cancel_futures=True)
        self._folder.each(self._folder.delete, [*self._names, *(self._earlier * all_done)])
