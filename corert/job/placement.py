"""Where a run's workers live: in this process, or on Ray."""

import os
import sys
from typing import TYPE_CHECKING

from corert.job.cpus import fitting_workers
from corert.job.flight import FlightRecorder
from corert.job.pool import Pool
from corert.job.progress import Progress
from corert.job.ray_pool.address import is_jobs_address
from corert.job.spec import JobSpec
from corert.job.thread_pool import ThreadPool
from corert.job.work import Task

if TYPE_CHECKING:
    from corert.job.ray_pool.cluster import Cluster

_USUAL_CLUSTER_WORKERS = 64


class Placement:
    def __init__(self, spec: JobSpec, progress: Progress) -> None:
        self._spec = spec
        self._progress = progress
        self._address = spec.address or _surrounding_cluster() or "none"
        self._cluster: Cluster | None = None

    def warm_up(self) -> None:
        """Ray starts in the background, while the model compiles and the job is planned."""
        if self._address != "none" and self._cluster is None:
            from corert.job.ray_pool.cluster import Cluster

            self._cluster = Cluster(self._address, self._local_workers() * self._spec.threads)

    def pool(self, task: Task, rows: int, flight: FlightRecorder, marker: str) -> Pool:
        """`marker` names a file in the output folder that every worker must be able to see."""
        if self._address == "none" and flight.same_rows_failed_twice():
            self._progress.note(
                "Two runs died on the same rows. This one uses a private Ray, where a row that "
                "crashes or hangs its worker costs only that row."
            )
            self._address = "auto" if _is_connected() else "local"
        self.warm_up()
        if self._cluster is None:
            return ThreadPool(task, min(rows, self._local_workers()), flight)
        self._progress.stage("Waiting for Ray")
        return self._cluster.pool(task, self._spec, rows, marker, self._progress.note)

    def close(self) -> None:
        if self._cluster:
            self._cluster.close()

    def _local_workers(self) -> int:
        return self._spec.workers or fitting_workers(self._spec.threads)


def expected_workers(spec: JobSpec) -> int:
    """How many will work at once. A cluster's size is not known until its actors start."""
    if (spec.address or _surrounding_cluster() or "none") in ("none", "local"):
        fitting = fitting_workers(spec.threads)
        return min(spec.workers or fitting, fitting)
    return spec.workers or _USUAL_CLUSTER_WORKERS


def _surrounding_cluster() -> str | None:
    """`ray job submit` sets RAY_ADDRESS too. A web address there is for Ray's own commands."""
    address = os.environ.get("RAY_ADDRESS", "")
    return "auto" if _is_connected() else None if is_jobs_address(address) else address


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
