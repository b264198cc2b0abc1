"""Jobs on a running cluster: a head with two CPUs, and further nodes where a test needs them."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from PIL import Image

from tests.commands import corert
from tests.job.kit import Job, is_running, kill_tree, polling_reader, save_model, wait_for
from tests.job.nodes import RAY, can_unshare, ray_head, ray_node
from tests.job.test_row_faults import score_stalling_addresses, use_pictures


@pytest.fixture(scope="module")
def head():
    with ray_head(cpus=2) as head:
        yield head


@pytest.fixture
def job(head, tmp_path):
    job = Job(tmp_path)
    job.options["address"] = head.address
    return job


def actors(job, driver):
    return {pid for pid, _ in job.calls()} - {driver.pid}


def finished(driver):
    report, said = driver.communicate(timeout=200)
    assert driver.returncode == 0, said
    return json.loads(report), said


def score(job, **options):
    """In a process of its own, whose exit is checked too."""
    with job.started(**options) as driver:
        return finished(driver)[0]


def test_ray_job_submit_uses_the_cluster_and_reports_metrics(head, job):
    job.write("a.parquet", range(1500))
    job.faults(delay=0.004)
    submit = [*RAY, "job", "submit", "--address", head.jobs_address, "--"]
    done = subprocess.run(
        submit + job.command(address=None, workers=None),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"workers": 2, "pool": "Ray actors"' in done.stdout
    job.check(range(1500))

    def metrics():
        token = Path("~/.ray/auth_token").expanduser().read_text().strip()  # ray_head made it.
        request = urllib.request.Request(
            head.metrics_address, headers={"Authorization": f"Bearer {token}"}
        )
        with urllib.request.urlopen(request) as page:
            return set(
                re.findall(r"^ray_corert_([a-z_]+?)(?:_total)?\{", page.read().decode(), re.M)
            )

    wait_for(lambda: metrics() >= {"rows", "stage_seconds"}, 30)


def test_more_workers_than_fit_start_with_those_that_do_and_nodes_come_and_go(head, job):
    job.write("a.parquet", range(50_000))
    job.faults(delay=0.01)
    with polling_reader(job, 0.3), job.started(workers=3) as driver:
        wait_for(lambda: len(actors(job, driver)) == 2)
        with ray_node(head, cpus=1) as node:
            wait_for(lambda: len(actors(job, driver)) == 3)
            kill_tree(node.pid)
        job.faults()
        report, said = finished(driver)
    assert "Only 2 of 3 workers fit" in said
    assert (report["workers"], report["scored"]) == (3, 50_000)
    job.check(range(50_000))


def test_an_actor_that_exits_is_killed_or_is_stopped_is_replaced(job):
    job.write("a.parquet", range(600))
    job.faults(exit=[100], crash=[300], stop=[500], once=True, delay=0.005)
    with polling_reader(job, 0.3), job.started(workers=1, timeout=5) as driver:
        report, _ = finished(driver)
    assert report["counts"]["workers_replaced"] >= 3
    assert (report["scored"], report["errors"]) == (600, 0)
    job.check(range(600))
    wait_for(lambda: not any(map(is_running, actors(job, driver))), 30)


def test_a_row_that_always_kills_or_hangs_its_worker_costs_one_row(job):
    job.write("a.parquet", range(40))
    job.write("b.parquet", range(100, 110))
    job.faults(crash=[35], hang=[105])
    score(job, timeout=3, max_errors=2)
    job.check([*range(40), *range(100, 110)], failed=[35, 105])
    crashed, hung = job.read()["error"].drop_null().to_pylist()
    assert "crashed" in crashed
    assert "hung" in hung


def test_a_stragglers_last_unit_is_tried_elsewhere(job):
    job.write("a.parquet", range(1000))
    job.faults(hang=[400], once=True, delay=0.003)
    with job.started(timeout=900) as driver:
        _, said = finished(driver)
    assert "fell far behind" in said
    job.check(range(1000))


@pytest.mark.skipif(not can_unshare("-rm"), reason="needs mount namespaces")
def test_a_node_gets_the_model_once_but_must_share_the_output(head, job):
    job.write("a.parquet", range(50_000))
    job.faults(delay=0.01)
    with ray_node(head, cpus=2, hiding=job.model.parent):
        shared, job.output = job.output, str(job.model.parent / "out")
        with job.started() as driver:
            assert "cannot see the output folder" in driver.communicate(timeout=200)[1]
        assert (driver.returncode, actors(job, driver)) == (2, set())
        assert not job.parts()
        job.output = shared
        (job.folder / "calls.log").unlink()
        with job.started(workers=4) as driver:
            wait_for(lambda: len(actors(job, driver)) == 4)
            job.faults()
            finished(driver)
    job.check(range(50_000))
    copies = list(Path(os.environ["CORERT_CACHE"]).glob("*/shipped/*/model.onnx"))
    assert [copy.read_bytes() for copy in copies] == [job.model.read_bytes()]


@pytest.mark.skipif(not can_unshare("-rm"), reason="needs mount namespaces")
def test_each_node_must_see_the_pictures_that_paths_name(head, job):
    pictures = job.folder / "photos"
    pictures.mkdir()
    Image.new("RGB", (4, 4)).save(pictures / "a.png")
    use_pictures(job, ["a.png"], pictures)
    with ray_node(head, cpus=1, hiding=pictures):
        run = job.run()
    assert run.returncode == 2
    assert f"cannot see the folder {pictures} of --allow" in run.stderr
    assert not job.parts()


@pytest.mark.slow
def test_an_actor_that_waits_for_downloads_is_not_hung(job):
    score_stalling_addresses(job, partial(score, job))


def test_a_job_that_ray_stops_commits_its_work_before_it_is_killed(head, job):
    job.write("a.parquet", range(100_000))
    job.faults(delay=0.005)
    ray_job = partial(subprocess.run, check=True, capture_output=True, timeout=100)
    where = ["--address", head.jobs_address]
    entry = ["--no-wait", "--submission-id=stopped", "--", *job.command(address=None)]
    ray_job([*RAY, "job", "submit", *where, *entry])
    wait_for(job.parts)
    ray_job([*RAY, "job", "stop", *where, "stopped"])
    status = corert("status", job.output, "--json").json()
    assert "SIGTERM" in status["failure"]
    assert status["rows"] == len(job.read())
    assert not [name for name in job.files() if "/lease/" in name]


@pytest.mark.slow
def test_a_program_scores_twice_and_exits_cleanly(head, job, monkeypatch):
    job.write("a.parquet", range(10))
    monkeypatch.setenv("RAY_ADDRESS", head.jobs_address)
    options = job.options | {"model": str(job.model)}
    call = f"corert.score({job.input!r}, {job.output!r} + n, **{options})"
    script = f"import corert\nfor n in 'ab': print({call}.pool)"
    said = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=200)
    assert said.splitlines() == ["Ray actors"] * 2


def four_actors(jobs):
    """The memory of two jobs' actors. The second job must keep its own when the first ends."""
    with ExitStack() as stack:
        drivers = [stack.enter_context(job.started()) for job in jobs]

        def warm(job, driver):
            assert driver.poll() is None, driver.stderr.read()
            pids = [pid for pid, _ in job.calls() if pid != driver.pid]
            return len(set(pids)) == 2 and min(map(pids.count, pids)) >= 3 and set(pids)

        pids = [wait_for(lambda pair=pair: warm(*pair)) for pair in zip(jobs, drivers, strict=True)]
        maps = [psutil.Process(pid).memory_maps() for pid in pids[0] | pids[1]]
        for driver in drivers:
            assert all(map(is_running, pids[1]))
            driver.send_signal(signal.SIGTERM)
            driver.communicate(timeout=60)
        wait_for(lambda: not any(map(is_running, pids[0] | pids[1])), 30)
    weights = [one for each in maps for one in each if os.environ["CORERT_CACHE"] in one.path]
    return {
        "resident": sum(one.rss for one in weights),
        "proportional": sum(one.pss for one in weights),
        "private": sum(one.anonymous for each in maps for one in each),
    }


def two_jobs(head, folder, prepare):
    jobs = [Job(folder / name) for name in "ab"]
    for job in jobs:
        job.options["address"] = head.address
        job.faults(delay=0.02)
        prepare(job)
    return jobs


def assert_one_copy(head, folder, prepare, weights):
    with ray_node(head, cpus=2):
        bare = four_actors(
            two_jobs(head, folder / "bare", lambda job: job.write("a.parquet", range(50_000)))
        )
        memory = four_actors(two_jobs(head, folder / "real", prepare))
    print(f"{weights=:,} {memory=} {bare=}")
    assert memory["resident"] > 3.5 * weights
    assert memory["proportional"] < 1.25 * weights
    assert memory["private"] - bare["private"] < 4 * weights * 0.75  # Activations too.


def test_four_actors_from_two_jobs_hold_one_copy_of_the_weights(head, tmp_path):
    rng = np.random.default_rng(0)
    sizes = {"a": (3, 4096), "b": (4096, 4096), "c": (4096, 1)}
    nodes = [("MatMul", ["x", "a"], "p"), ("Relu", ["p"], "q"), ("MatMul", ["q", "b"], "r")]
    nodes += [("Relu", ["r"], "s"), ("MatMul", ["s", "c"], "y")]
    weights = {name: rng.random(shape, np.float32) for name, shape in sizes.items()}
    save_model(tmp_path / "big.onnx", nodes, {"x": ["n", 3]}, {"y": ["n", 1]}, weights)

    def prepare(job):
        job.model = tmp_path / "big.onnx"
        job.write("a.parquet", range(50_000))

    assert_one_copy(head, tmp_path, prepare, weights["b"].nbytes)


@pytest.mark.slow
def test_four_actors_hold_one_copy_of_resnet_50(head, tmp_path, shared_data):
    picture = min((shared_data / "images").iterdir()).read_bytes()

    def prepare(job):
        job.model = os.environ.get("CORERT_TEST_RESNET", "hf://microsoft/resnet-50")
        job.options["column"] = "image"
        job.write("a.parquet", pa.table({"id": range(2000), "image": [picture] * 2000}))

    # 102 MB as given. Winograd's form of the six 3x3 layers that use it adds 7 MB.
    assert_one_copy(head, tmp_path, prepare, 109_000_000)
