"""Scheduled runs as Ray jobs, and schedules whose history lies in a bucket."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from corert.job.schedule_history import History
from corert.job.spec_file import JobFile
from corert.storage.folder import Folder
from tests.commands import CHURN, CUSTOMERS, ROOT, corert, customers
from tests.job.nodes import RAY, free_ports, ray_head
from tests.job.s3 import in_arrow, s3_server
from tests.job.test_schedule import job_file, outcomes, write_history


def command(*words):
    """In a process of its own: Ray's client remembers the first token that it reads."""
    words = [sys.executable, "-m", "corert", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=200)


@pytest.fixture(scope="module")
def head():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        with ray_head(cpus=1) as head:
            yield head


def test_each_run_is_a_ray_job(head, tmp_path):
    good = job_file(tmp_path, address=head.jobs_address)
    wrong = job_file(tmp_path, "wrong.yaml", address=head.jobs_address, input="no", output="other")
    assert command("schedule", "--once", good, wrong).returncode == 2
    assert (outcomes(good), outcomes(wrong)) == (["done"], ["refused"])
    status = corert("status", good, "--json").json()
    assert (status["rows"], status["pool"]) == (1000, "Ray actors")
    assert "does not exist" in corert("status", wrong).out
    assert History(JobFile.load(wrong)).read()[0].waiting

    # As if the scheduler had been killed meanwhile: the next one waits for the same Ray job.
    history = History(JobFile.load(good))
    (attempt,) = history.read()
    attempt.outcome = "running"
    write_history(good, [attempt])
    assert command("schedule", "--once", good).returncode == 0
    assert [(one.ray_job, one.scored) for one in history.read()] == [(attempt.ray_job, 1000)] * 2


@pytest.mark.slow
def test_the_entry_script(head, tmp_path):
    submit = [*RAY, "job", "submit", "--address", head.jobs_address, "--working-dir", ROOT / "jobs"]
    script = ["python", "entry.py", CUSTOMERS, tmp_path, CHURN, "keep=id"]
    subprocess.run([*submit, "--", *script], check=True, timeout=200)
    assert pq.read_table(tmp_path)["id"] == customers()["id"]


def test_a_cluster_that_is_down_is_a_failed_run(tmp_path):
    job = job_file(tmp_path, address=f"http://127.0.0.1:{free_ports(1)[0]}")
    run = command("schedule", "--once", job)
    assert (run.returncode, outcomes(job)) == (1, ["failed"])
    assert "Check the address" in run.stderr


def test_a_dated_job_in_a_bucket(tmp_path):
    with s3_server():
        bucket = Folder("s3://bucket")
        filesystem, path = in_arrow("s3://bucket/in/2026-03-01/a b+c.csv.gz")
        with filesystem.open_output_stream(path) as file:
            pyarrow.csv.write_csv(customers(), file)
        paths = {"input": "s3://bucket/in/{date}/*.csv.gz", "output": "s3://bucket/out/{date}"}
        corert("schedule", job_file(tmp_path, **paths), "--date", "2026-03-01")
        status = corert("status", "s3://bucket/out/2026-03-01", "--json").json()
        assert (status["rows"], status["schedule"][0]["outcome"]) == (1000, "done")
        corert("report", "s3://bucket/out/2026-03-01")
        assert b"<svg" in bucket.get("out/2026-03-01/_corert/report.html")
