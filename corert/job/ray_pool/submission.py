"""Running a command as a Ray job, through a cluster's Jobs address."""

import os
import shlex
import threading
import time

from ray.job_submission import JobStatus, JobSubmissionClient

from corert.errors import CorertError

_POLL_SECONDS = 1.0
_PATIENCE_SECONDS = 120.0


def run_ray_job(
    address: str, name: str, command: list[str], stop: threading.Event
) -> tuple[int, str]:
    """Returns the job's exit status and its log. If a job has that name, it waits for that one."""
    # Ray would prefer these to the address that it is given.
    for variable in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(variable, None)
    try:
        client = JobSubmissionClient(address)
        if not any(job.submission_id == name for job in client.list_jobs()):
            client.submit_job(entrypoint=shlex.join(command), submission_id=name)
        try:
            _wait(client, name, stop)
        except KeyboardInterrupt:
            client.stop_job(name)
            raise
        job, log = client.get_job_info(name), client.get_job_logs(name)
    except Exception as error:  # Ray raises many kinds, and each means the same here.
        reason = str(error).strip().partition("\n")[0]
        raise CorertError(
            f"Could not run a Ray job at {address}: {reason} Check the address (the dashboard's, "
            "usually port 8265) and the cluster's authentication token."
        ) from None
    if job.status == JobStatus.SUCCEEDED:
        return 0, log
    return job.driver_exit_code or 1, log or job.message or ""


def _wait(client: JobSubmissionClient, name: str, stop: threading.Event) -> None:
    heard = time.monotonic()
    while not stop.wait(_POLL_SECONDS):
        try:
            if client.get_job_status(name).is_terminal():
                return
            heard = time.monotonic()
        except OSError:
            if time.monotonic() - heard > _PATIENCE_SECONDS:
                raise
    client.stop_job(name)
