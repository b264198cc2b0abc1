"""Runs in one process that are killed, stopped, starved of disk, or read from under."""

import json
import os
import resource
import signal
import subprocess
import threading
from contextlib import suppress

import pyarrow as pa
import pytest

from corert import CorertError
from tests.job.kit import Job, polling_reader, table_of, wait_for


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_a_killed_driver_resumes_without_an_id_column(job):
    ids = [id // 2 for id in range(2000)]  # Identical rows must all survive.
    for number in range(10):
        job.write(f"{number}.parquet", ids[number * 200 :][:200])
    job.faults(delay=0.01)
    with job.started() as driver:
        wait_for(job.parts)
        driver.kill()
    finished = job.parts()
    rows = len(job.read())
    job.faults()
    job.train(2)
    assert job.run().returncode == 2
    job.train(1)
    assert 0 < job.score().scored <= 2000 - rows
    job.check(ids)
    assert finished.items() <= job.parts().items()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_and_keeps_its_work(job, number):
    job.write("a.parquet", range(100_000))
    job.faults(delay=0.005)
    with polling_reader(job), job.started() as driver:
        wait_for(lambda: len(job.calls()) > 6)
        driver.send_signal(number)
        message = driver.communicate(timeout=30)[1]
    assert driver.returncode == 1
    assert "resume" in message
    assert "Traceback" not in message
    kept = len(job.read())
    assert kept > 0
    assert "_SUCCESS" not in job.files()
    job.faults()
    assert job.score().scored == 100_000 - kept
    job.check(range(100_000))


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(job):
    job.write("a.parquet", range(10))
    job.score()
    job.write("b.parquet", range(10, 200_000))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    full = subprocess.run(job.command(), preexec_fn=limit, capture_output=True, text=True)
    assert full.returncode == 1
    assert "disk is full" in full.stderr
    assert "Traceback" not in full.stderr
    assert "_SUCCESS" not in job.files()
    job.read()
    job.score()
    job.check(range(200_000))


@pytest.mark.parametrize("rows", [300, 3000])
def test_a_file_that_changes_while_it_is_read_is_read_again(job, rows):
    job.write("a.parquet", range(1000), row_group_size=50)
    job.write("b.parquet", range(50_000, 50_100))
    job.faults(delay=0.003)

    def rewrite():
        wait_for(lambda: len(job.calls()) > 3)
        job.write("a.parquet", range(10_000, 10_000 + rows), row_group_size=70)
        job.faults()

    writer = threading.Thread(target=rewrite)
    writer.start()
    job.score()
    writer.join()
    job.check([*range(10_000, 10_000 + rows), *range(50_000, 50_100)])


def test_a_hang_in_one_process_ends_the_run_at_the_deadline(job):
    job.write("a.parquet", range(200))
    job.faults(hang=[150], hang_seconds=20)
    with pytest.raises(CorertError, match=r"no progress.*a\.parquet.*--timeout"):
        job.score(timeout=2)
    job.faults()
    job.score()
    job.check(range(200))


def test_after_two_crashes_on_one_row_the_next_run_uses_a_private_ray(job):
    job.write("a.parquet", range(60))
    job.faults(crash=[45])
    assert [job.run(workers=1).returncode for _ in range(2)] == [-signal.SIGKILL] * 2
    third = job.run(workers=1, max_errors=1)
    assert third.returncode == 0, third.stderr
    assert json.loads(third.stdout)["pool"] == "Ray actors"
    job.check(range(60), failed=[45])
    job.write("b.parquet", range(60, 70))
    assert job.score(max_errors=1).pool == "threads"


def test_a_process_confined_to_one_cpu_keeps_to_it(job):
    cpu = max(os.sched_getaffinity(0))
    job.write("a.parquet", table_of(range(3000)).append_column("text", pa.array(["a"] * 3000)))
    job.faults(delay=0.0005)
    command = job.command(workers=None)
    with subprocess.Popen(
        command, preexec_fn=lambda: os.sched_setaffinity(0, {cpu}), stdout=subprocess.PIPE
    ) as driver:
        wait_for(lambda: len(job.calls()) > 2)
        threads = map(int, os.listdir(f"/proc/{driver.pid}/task"))  # noqa: PTH208
        masks = set()
        for thread in threads:
            with suppress(ProcessLookupError):
                masks.add(frozenset(os.sched_getaffinity(thread)))
        assert json.loads(driver.communicate()[0])["workers"] == 1
    assert masks == {frozenset([cpu])}
