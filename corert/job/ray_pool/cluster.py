"""The connection to Ray. It is made in the background, since importing Ray alone takes a while."""

import logging
import os
import re
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, redirect_stdout
from typing import TYPE_CHECKING
from unittest.mock import patch

from corert.errors import CorertError, RefusedError
from corert.job.ray_pool.address import is_jobs_address
from corert.job.ray_pool.head import QUIET, PrivateHead

if TYPE_CHECKING:
    from corert.job.pool import Pool
    from corert.job.spec import JobSpec
    from corert.job.work import Task

_CONNECT_SECONDS = 180

# A process has one connection to Ray. Jobs on several threads share it, and the last one ends it.
_users: set["Cluster"] = set()
_cleanup = ExitStack()
_connecting = threading.Lock()


class Cluster:
    def __init__(self, address: str, local_cpus: int) -> None:
        """`local_cpus` is the size of the private Ray, where the address is `local`."""
        if is_jobs_address(address):
            raise RefusedError(
                f"{address} is the address of Ray's job server. Run corert inside the cluster with "
                "`ray job submit`, or give the head's own address (port 6379), or --address none."
            )
        self._address = address
        self._head = None
        if address == "local":
            if "ray" in sys.modules and sys.modules["ray"].is_initialized():
                raise RefusedError(
                    "This process is already connected to Ray, so it cannot have a private one. "
                    "Leave --address out to use that cluster."
                )
            self._head = PrivateHead(local_cpus)
            _cleanup.callback(self._head.stop)
        _users.add(self)
        self._connected: Future[None] = Future()
        threading.Thread(target=self._connect, name="corert-ray-connect", daemon=True).start()

    def pool(
        self, task: "Task", spec: "JobSpec", most: int, marker: str, say: Callable[[str], None]
    ) -> "Pool":
        try:
            self._connected.result(_CONNECT_SECONDS)
        except TimeoutError:
            raise CorertError(f"Ray at {self._address} did not answer. Check --address.") from None
        from corert.job.ray_pool.actors import RayPool

        return RayPool(task, spec, most, marker, say)

    def close(self) -> None:
        # Leaving in the midst of Ray's start would leave its processes behind.
        try:
            wait([self._connected], _CONNECT_SECONDS if self._head else 10)
        finally:
            _users.discard(self)
            if not _users:
                _cleanup.close()

    def _connect(self) -> None:
        try:
            with _connecting:
                self._initialize()
        except CorertError as error:
            self._connected.set_exception(error)
        except Exception as error:
            message = f"Could not connect to Ray at {self._address}: {error}"
            self._connected.set_exception(CorertError(f"{message}. Check --address."))
        else:
            self._connected.set_result(None)

    def _initialize(self) -> None:
        if self._head:
            _cleanup.enter_context(patch.dict(os.environ, QUIET))
        import ray

        if ray.is_initialized():
            return
        address = self._address
        if self._head:
            # Ray reads that variable once, and may have been imported before.
            constants = ray._private.ray_constants
            _cleanup.enter_context(patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            address = self._head.address()
        elif place := re.fullmatch(r"([\w.-]+):(\d+)", address):
            # Ray itself goes on trying a closed port for minutes.
            socket.create_connection((place[1], int(place[2])), timeout=10).close()
        # Ray prints its warnings to standard output, which is the report's.
        _cleanup.enter_context(redirect_stdout(sys.stderr))
        with ExitStack() as restore:
            if is_jobs_address(named := os.environ.get("RAY_ADDRESS", "")):
                # Ray would take it for the address that `auto` stands for.
                del os.environ["RAY_ADDRESS"]
                restore.callback(os.environ.__setitem__, "RAY_ADDRESS", named)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        _cleanup.callback(ray.shutdown)
