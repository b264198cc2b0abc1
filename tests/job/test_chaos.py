"""Kills drivers, actors and whole nodes at random moments, while a reader polls the output."""

import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from corert.job.flight import FLIGHT
from corert.storage.folder import Folder
from tests.job.kit import Job, is_running, polling_reader, wait_for
from tests.job.nodes import ray_head, ray_node
from tests.job.s3 import s3_server

FILES, ROWS = 12, 100


class Nodes:
    def __init__(self, head):
        self.head, self.workers = head, []

    def add(self):
        self.workers.append(ExitStack())
        self.workers[-1].enter_context(ray_node(self.head, 1))

    def kill(self, rng):
        self.workers.pop(rng.randrange(len(self.workers))).close()
        self.add()


@contextmanager
def ray_nodes():
    with ray_head(0) as head:
        nodes = Nodes(head)
        try:
            for _ in range(2):
                nodes.add()
            yield nodes
        finally:
            for worker in nodes.workers:
                worker.close()


class Chaos:
    def __init__(self, job, nodes, seed):
        self.job, self.nodes, self.rng = job, nodes, random.Random(seed)
        self.kills = Counter()
        self.files, self.version, self.next_id = {}, 1, 0
        job.options |= {"overwrite": True, "vanished": "drop"}
        job.options["address"] = nodes.head.address if nodes else "none"

    def change_the_job(self):
        """New files at first. Later: more files, or rewritten ones, or another model."""
        change = self.rng.choice(["add", "rewrite", "retrain"]) if self.files else "add"
        if change == "retrain":
            self.version += 1
            self.job.train(self.version)
            return
        names = range(len(self.files), len(self.files) + FILES)
        for name in names if change == "add" else self.rng.sample(sorted(self.files), FILES):
            fresh = range(self.next_id, self.next_id + ROWS)
            self.files[name] = [*self.files.get(name, [])[:20], *fresh]
            self.next_id += ROWS
            self.job.write(f"{name}.parquet", self.files[name])

    def trial(self, victims):
        self.change_the_job()
        self.job.faults(delay=0.015)
        while True:
            # Two kills on the same rows would move the job from threads to a private Ray.
            output = Folder(self.job.output)
            output.each(output.delete, list(output.files(FLIGHT)))
            with self.job.started() as driver:
                if self.harass(driver, victims):
                    continue
                self.job.faults()
                said = driver.communicate(timeout=200)[1]
                assert driver.returncode == 0, said
                break
        ids = [id for name in sorted(self.files) for id in self.files[name]]
        self.job.check(ids)
        output, self.job.output = self.job.output, tempfile.mkdtemp(dir=self.job.folder)
        self.job.score(address="none")
        expected, self.job.output = self.job.read(), output
        assert self.job.read().equals(expected)

    def harass(self, driver, victims):
        """Whether the driver was killed."""
        while victims:
            seen = len(self.job.calls())

            def busy(seen=seen):
                return [pid for pid, _ in self.job.calls()[seen + 1 :] if is_running(pid)]

            # Most kills fall among the work. Some of a driver's fall in its start and recovery.
            if victims[-1] != "driver" or self.rng.random() < 0.8:
                wait_for(lambda: busy() or driver.poll() is not None)
            time.sleep(self.rng.uniform(0, 1.8))
            if driver.poll() is not None:
                return False
            victim = victims[-1]
            if victim == "driver":
                driver.kill()
            elif victim == "node":
                self.nodes.kill(self.rng)
            elif pids := [pid for pid in busy() if pid != driver.pid]:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(self.rng.choice(pids)).kill()
            else:
                continue
            self.kills[victims.pop()] += 1
            if victim == "driver":
                return True
        return False


def run_chaos(folder, store, pool, seed, victims):
    with ExitStack() as stack:
        places = ()
        if store == "s3":
            stack.enter_context(s3_server())
            places = (f"s3://bucket/{folder.name}/in", f"s3://bucket/{folder.name}/out")
        nodes = stack.enter_context(ray_nodes()) if pool == "ray" else None
        chaos = Chaos(Job(folder, *places), nodes, seed)
        watched = Job(folder / "reader", chaos.job.input, chaos.job.output)
        looks = stack.enter_context(polling_reader(watched, 0.5 if store == "s3" else 0.1))
        left = list(victims)
        chaos.rng.shuffle(left)
        while left:
            batch, left = left[:7], left[7:]
            chaos.trial(batch)
            left += batch
    print(f"{store} {pool} seed {seed}: {dict(chaos.kills)}, {len(looks)} looks by the reader")
    assert chaos.kills == Counter(victims)
    assert looks


def test_short_chaos(tmp_path):
    run_chaos(tmp_path, "disk", "ray", 0, ["driver", "actor", "actor", "node"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("store", ["disk", "s3"])
def test_chaos_on_ray(tmp_path, store, seed):
    run_chaos(tmp_path, store, "ray", seed, ["driver"] * 4 + ["actor"] * 9 + ["node"] * 3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("store", ["disk", "s3"])
def test_chaos_in_one_process(tmp_path, store, seed):
    run_chaos(tmp_path, store, "threads", seed, ["driver"] * 34)
