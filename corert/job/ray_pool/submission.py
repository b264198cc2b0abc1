"""Running a command as a Ray job, through a cluster's Jobs address."""

import shlex
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import requests
from ray.dashboard.modules.dashboard_sdk import SubmissionClient
from ray.exceptions import AuthenticationError

from corert.errors import CorertError
from corert.job.signals import RAY_STOP_VARIABLE, STOP_SECONDS

_POLL_SECONDS = 1.0
_REQUEST_SECONDS = 60.0
_PATIENCE_SECONDS = 300.0
"""For which the server may be out of reach while the job goes on."""
_SUBMIT_SECONDS = 60.0
_BRIEF_SECONDS = 15.0
_FIRST_CONTACT_SECONDS = 3.0
_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class _UnreachableError(Exception):
    """No answer, or one from a proxy or a server in trouble. The request may yet have counted."""


class _StoppedError(Exception):
    pass


def run_ray_job(
    address: str, name: str, command: list[str], stop: threading.Event, say: Callable[[str], None]
) -> tuple[int, str]:
    """Returns the job's exit status and its log. If a job has that name, it waits for that one."""
    submitted = False
    try:
        job = _Job(address, name, say)
        try:
            job.submit(command, stop)
            submitted = True
            about = job.wait(stop, _PATIENCE_SECONDS)
        except _StoppedError:
            about = job.stop()
        except KeyboardInterrupt:
            job.stop()
            raise
    except (_UnreachableError, AuthenticationError, OSError, ValueError, KeyError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        if submitted:
            raise CorertError(
                f"Lost the Ray job {name} at {address}: {reason}. It may still be running: "
                "`corert status` on its output tells."
            ) from None
        raise CorertError(
            f"Could not run the Ray job {name} at {address}: {reason}. Check the address (the "
            "dashboard's, usually port 8265) and the cluster's authentication token."
        ) from None
    status = 0 if about["status"] == "SUCCEEDED" else about.get("driver_exit_code") or 1
    return status, job.log() or about.get("message") or ""


class _Job:
    """Ray's JobSubmissionClient prefers RAY_ADDRESS to the address given, and has no time-outs.

    The client that it is built on only finds the token and sends a request.
    """

    def __init__(self, address: str, name: str, say: Callable[[str], None]) -> None:
        self._client = SubmissionClient(address)
        self._name, self._say = name, say
        self._answered = False

    def submit(self, command: list[str], stop: threading.Event) -> None:
        request = {
            "entrypoint": shlex.join(command),
            "submission_id": self._name,
            "runtime_env": {"env_vars": {RAY_STOP_VARIABLE: str(STOP_SECONDS)}},
        }

        def submit_once() -> None:
            if self._exists():
                return
            response = self._send("POST", "", request)
            # An earlier request, whose answer was lost, may have arrived in between.
            if not response.ok and not self._exists():
                _content(response)

        self._persist(submit_once, stop, _SUBMIT_SECONDS)

    def wait(self, stop: threading.Event, patience: float) -> dict[str, Any]:
        while True:
            about = self._persist(lambda: _content(self._send("GET", self._name)), stop, patience)
            if about["status"] in _ENDED:
                return about
            if stop.wait(_POLL_SECONDS):
                raise _StoppedError

    def stop(self) -> dict[str, Any]:
        """Waits while the run commits its work and gives up its lease."""
        late = threading.Event()
        timer = threading.Timer(STOP_SECONDS + _BRIEF_SECONDS, late.set)
        timer.daemon = True
        timer.start()
        try:
            send = partial(self._send, "POST", f"{self._name}/stop")
            if self._persist(send, late, _BRIEF_SECONDS).ok:
                return self.wait(late, _BRIEF_SECONDS)
        except _StoppedError:
            pass
        finally:
            timer.cancel()
        return {"status": "STOPPED"}

    def log(self) -> str:
        """It lies on the job's node, which may be gone. The job's status stands without it."""
        with suppress(_UnreachableError, AuthenticationError, ValueError, KeyError):
            send = partial(self._send, "GET", f"{self._name}/logs")
            return _content(self._persist(send, threading.Event(), _BRIEF_SECONDS))["logs"]
        return ""

    def _exists(self) -> bool:
        response = self._send("GET", self._name)
        return response.status_code != 404 and bool(_content(response))

    def _send(self, method: str, path: str, body: Any = None) -> requests.Response:
        try:
            response = self._client._do_request(
                method, f"/api/jobs/{path}", json_data=body, timeout=_REQUEST_SECONDS
            )
        except requests.RequestException as error:
            raise _UnreachableError(f"it does not answer ({type(error).__name__})") from None
        self._answered = True
        if response.status_code >= 500 or response.status_code in (408, 429):
            raise _UnreachableError(_problem(response))
        return response

    def _persist(self, call: Callable[[], Any], stop: threading.Event, patience: float) -> Any:
        """An address that has never answered is more likely wrong than briefly down."""
        began, said = time.monotonic(), False
        while True:
            try:
                return call()
            except _UnreachableError as error:
                limit = patience if self._answered else _FIRST_CONTACT_SECONDS
                if time.monotonic() - began > limit:
                    raise
                if not said:
                    said = True
                    self._say(f"Ray's job server: {error}. Trying again for up to {limit:.0f} s.")
            if stop.wait(_POLL_SECONDS):
                raise _StoppedError


def _content(response: requests.Response) -> Any:
    if not response.ok:
        raise ValueError(_problem(response))
    return response.json()


def _problem(response: requests.Response) -> str:
    last_line = response.text.strip().rpartition("\n")[2]
    return f"it answered with HTTP {response.status_code} {last_line[:200]}".strip()
