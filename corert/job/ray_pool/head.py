"""The private Ray of `--address local`: a head in a process of its own, on loopback only.

It prints its address, and lives until its standard input closes. So it ends with the run that
started it, however that ends.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress

from corert.errors import CorertError

QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this is what keeps Ray on loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_READY = "corert-ray-address "
_OBJECT_STORE_BYTES = 256 << 20
"""No row passes through the object store."""


class PrivateHead:
    def __init__(self, cpus: int) -> None:
        # Its actors get the same share of a busy machine as threads would, not Ray's nice 15.
        environment = os.environ | QUIET | {"RAY_worker_niceness": "0"}
        for name in ("RAY_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR"):
            environment.pop(name, None)
        # A session of its own, so that Ctrl-C reaches the run first and finished work is kept.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(cpus)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
            start_new_session=True,
        )

    def address(self) -> str:
        assert self._process.stdout
        said = []
        for line in self._process.stdout:
            if line.startswith(_READY):
                return line.removeprefix(_READY).strip()
            said.append(line.strip())
        raise CorertError(f"The private Ray did not start: {' '.join(said[-3:])}")

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()


def _serve(cpus: int) -> None:
    from unittest.mock import patch

    import psutil
    import ray
    from ray._private.node import Node

    # Its sockets lie in this folder, and the length of a socket's path is limited.
    short = len(tempfile.gettempdir()) < 20
    folder = tempfile.mkdtemp(prefix="corert-", dir=None if short else "/tmp")
    try:
        # Even with no dashboard and no usage statistics, Ray's API server asks cloud metadata
        # addresses who hosts it. A job needs neither that server nor the autoscaler's monitor.
        with patch.object(Node, "start_api_server"), patch.object(Node, "start_monitor"):
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=0,
                include_dashboard=False,
                log_to_driver=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=folder,
            )
        print(_READY + ray.get_runtime_context().gcs_address, flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        sys.stdin.read()
    finally:
        # Ray's orderly shutdown takes seconds, and this cluster has nothing to save.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(folder, ignore_errors=True)
        sys.stderr.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
    os._exit(0)
