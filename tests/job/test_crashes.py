"""Random edits of the input, and runs that die at a random write to the output folder."""

import itertools
import os
import re
import tempfile
import threading
from contextlib import ExitStack, suppress
from unittest.mock import patch

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from corert.job import planner, worker
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests.job.kit import Job, features_of


class Crash(BaseException):
    pass


class World:
    def __init__(self, folder, grouped):
        self.job = Job(folder)
        self.job.options |= {"overwrite": True, "vanished": "drop"}
        self.files, self.fresh, self.clock = {}, itertools.count(1), itertools.count(1)
        self.grouped = grouped
        self.write(0, self.new(3))

    def new(self, rows):
        return list(itertools.islice(self.fresh, rows))

    @property
    def ids(self):
        return [id for number in sorted(self.files) for id in self.files[number]]

    def write(self, number, ids):
        self.files[number] = ids
        self.job.write(f"{number}.parquet", ids)
        os.utime(f"{self.job.input}/{number}.parquet", (next(self.clock),) * 2)

    def edit(self, kind, number, amount):
        if kind == "write":
            self.write(number, self.files.get(number, [])[::2] + self.new(amount))
        elif kind == "retrain":
            self.job.train(amount % 3 + 1)
        elif number in self.files and len(self.ids) > len(self.files[number]):
            self.job.remove(f"{number}.parquet")
            ids = self.files.pop(number)
            if kind == "merge":
                self.write(amount % 12, self.files.get(amount % 12, []) + ids)
        if not self.ids:
            self.write(number, self.new(1))

    def look(self):
        """What must hold at every moment."""
        table = self.job.read()
        if table is None:
            return
        ids = table["id"].to_pylist()
        assert len(set(ids)) == len(ids)
        scales = table["y"].to_numpy() / (features_of(ids) @ [1, 1000, 0.25])
        assert len(set(scales.round())) <= 1

    def run(self, writes):
        """After that many writes, no other reaches the folder: as if the process had died."""
        count, lock = itertools.count(), threading.RLock()

        def mortal(method):
            def call(folder, name, *more, **options):
                with lock:
                    if "/lease/" not in name and "progress" not in name and next(count) >= writes:
                        raise Crash
                    method(folder, name, *more, **options)
                    if method.__name__ != "put" and not re.search("flight|/lease/", name):
                        self.look()

            return call

        with ExitStack() as stack:
            for owner, names in ((Folder, ("put", "move", "delete")), (Lease, ("put", "_delete"))):
                for name in names:
                    stack.enter_context(patch.object(owner, name, mortal(getattr(owner, name))))
            stack.enter_context(patch.object(worker, "PART_BYTES", 200))
            stack.enter_context(patch.object(planner, "MANY_FILES", 0 if self.grouped else 100))
            stack.enter_context(patch("corert.job.flight.FlightRecorder.note"))
            stack.enter_context(patch("os.fsync"))
            stack.enter_context(suppress(Crash))
            self.job.score()
            assert self.job.read()["id"].to_pylist() == self.ids
        self.look()


EDITS = st.tuples(
    st.sampled_from(["write", "write", "write", "remove", "merge", "retrain"]),
    st.integers(0, 11),
    st.integers(0, 25),
)
ROUNDS = st.lists(
    st.tuples(st.lists(EDITS, max_size=5), st.integers(0, 30)), min_size=2, max_size=6
)


@settings(
    derandomize=True,
    max_examples=int(os.environ.get("CORERT_TEST_EXAMPLES", "40")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(ROUNDS, st.booleans())
def test_the_output_mirrors_the_input_after_any_edits_and_crashes(rounds, grouped):
    with tempfile.TemporaryDirectory() as folder:
        world = World(folder, grouped)
        for edits, writes in rounds:
            for edit in edits:
                world.edit(*edit)
            world.run(writes)
        world.run(writes=10**9)
        world.job.check(world.ids)
        assert world.job.score().scored == 0
