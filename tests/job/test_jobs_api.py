"""Submitting to a job server on loopback that answers as Ray's does, behind a proxy that fails."""

import json
import os
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from corert import CorertError
from corert.job.ray_pool import submission
from corert.job.schedule_launch import Ending
from tests.commands import CUSTOMERS, score
from tests.job.nodes import free_ports


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(submission, "_POLL_SECONDS", 0.005)
    monkeypatch.setattr(submission, "_REQUEST_SECONDS", 1)
    monkeypatch.setattr(
        "ray.dashboard.modules.dashboard_sdk.get_auth_headers_if_auth_enabled", dict
    )


class JobServer:
    """A job ends when it has been asked about three times. `fault(number)` spoils an answer."""

    def __init__(self, fault=lambda number: None, ending="SUCCEEDED"):
        self.fault, self.ending = fault, ending
        self.submitted, self.requests, self.looks = [], 0, 0

    def answer(self, method, path, body):
        if (method, path) == ("POST", ""):
            self.submitted.append(body)
            return (200, {}) if len(self.submitted) == 1 else (400, "It already exists.")
        if not self.submitted:
            return 404, "It does not exist."
        if path.endswith("/logs"):
            return 200, {"logs": "the log"}
        if path.endswith("/stop"):
            self.ending, self.looks = "STOPPED", 0
            return 200, {"stopped": True}
        self.looks += 1
        return 200, {"status": self.ending if self.looks > 3 else "RUNNING"}

    @contextmanager
    def serving(self):
        jobs = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
                path = self.path.removeprefix("/api/jobs/")
                status, content = jobs.answer(self.command, path, body)
                jobs.requests += 1
                if (fault := jobs.fault(jobs.requests)) != "drop":
                    self.send_response(fault or status)
                    self.end_headers()
                    self.wfile.write(json.dumps("Bad Gateway" if fault else content).encode())

            do_POST = do_GET

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    def run(self, stop=None):
        with self.serving() as address:
            stop = stop or threading.Event()
            return submission.run_ray_job(address, "name", ["true"], stop, lambda text: None)


@pytest.mark.parametrize("fault", [502, "drop"])
def test_any_one_answer_may_be_lost_and_the_job_runs_once(fault):
    plain = JobServer()
    assert plain.run() == (0, "the log")
    for spoilt in range(1, plain.requests + 1):
        server = JobServer({spoilt: fault}.get)
        assert server.run() == (0, "the log")
        assert len(server.submitted) == 1


def test_a_lasting_failure_ends_the_wait_and_a_denial_ends_it_at_once(monkeypatch):
    monkeypatch.setattr(submission, "_PATIENCE_SECONDS", 0.1)
    with pytest.raises(CorertError, match=r"HTTP 502.*may still be running"):
        JobServer(lambda number: 502 if number > 3 else None).run()
    denying = JobServer(lambda number: 403)
    with pytest.raises(CorertError, match="token"):
        denying.run()
    assert denying.requests == 1


def test_a_success_stands_without_its_log(monkeypatch):
    monkeypatch.setattr(submission, "_BRIEF_SECONDS", 0.05)
    assert JobServer(lambda number: 500 if number > 6 else None).run() == (0, "")


def test_a_stopped_job_gets_time_to_commit_and_is_waited_for():
    stop = threading.Event()
    server = JobServer(lambda number: stop.set() if number == 3 else 502 if number == 4 else None)
    assert server.run(stop)[0] == 1
    assert (server.ending, server.looks) == ("STOPPED", 4)
    assert int(server.submitted[0]["runtime_env"]["env_vars"]["RAY_JOB_STOP_WAIT_TIME_S"]) > 10


def test_a_jobs_address_in_the_environment_is_neither_used_nor_removed(monkeypatch, tmp_path):
    elsewhere = f"http://127.0.0.1:{free_ports(1)[0]}"
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        monkeypatch.setenv(name, elsewhere)
    assert JobServer().run()[0] == 0
    assert os.environ["RAY_ADDRESS"] == os.environ["RAY_API_SERVER_ADDRESS"] == elsewhere
    assert score(CUSTOMERS, tmp_path, "--json").json()["pool"] == "threads"


def test_the_users_own_lines_do_not_hide_the_report():
    refusal = '{"complete": false, "failure": "Busy.", "refused": true, "retryable": true}'
    lines = ['{"rows": 5}', f"no line end{refusal}", '{"rows": cut', "corert: Busy."]
    ending = Ending.from_lines(2, lines)
    assert (ending.message, ending.is_waiting) == ("Busy.", True)
