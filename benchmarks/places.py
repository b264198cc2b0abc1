"""Where a job runs: on local files, against a local S3 server, or on a running Ray cluster."""

import contextlib
import os
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from pyarrow import fs

from benchmarks.machine import cores
from benchmarks.measure import RunError, measure, running
from benchmarks.store import root, user_cache


@dataclass(frozen=True)
class Place:
    input: str
    outputs: str
    environment: dict[str, str]
    address: str | None = None
    helpers: tuple[int, ...] = ()


def quiet_environment(scratch: Path) -> dict[str, str]:
    """A home folder of its own: with this file in it, Ray asks no cloud who hosts it."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    # A checkout needs its bytecode written, as pip wrote that of the installed peers.
    dropped = ("RAY_ADDRESS", "PYTHONDONTWRITEBYTECODE")
    inherited = {k: v for k, v in os.environ.items() if k not in dropped}
    return inherited | {
        "HOME": str(scratch),
        "XDG_CACHE_HOME": str(user_cache()),
        "CORERT_CACHE": str(root() / "corert"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "RAY_TMPDIR": str(scratch),
        "DAFT_PROGRESS_BAR": "0",
    }


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _wait_for(port: int, log: Path) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RunError(f"nothing listens on port {port} after a minute:\n{log.read_text()[-3000:]}")


@contextlib.contextmanager
def local(input: Path, scratch: Path) -> Iterator[Place]:
    yield Place(str(input), str(scratch), quiet_environment(scratch))


@contextlib.contextmanager
def s3(input: Path, scratch: Path) -> Iterator[Place]:
    port, log = _free_port(), scratch / "s3.log"
    endpoint = f"http://127.0.0.1:{port}"
    settings = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "benchmark",
        "AWS_SECRET_ACCESS_KEY": "benchmark",
        "AWS_REGION": "us-east-1",
    }
    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with mock.patch.dict(os.environ, settings, clear=True), running(server, settings, log):
        _wait_for(port, log)
        store = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
        store.create_dir("benchmark/input")
        fs.copy_files(str(input), "benchmark/input", destination_filesystem=store)
        yield Place("s3://benchmark/input", "s3://benchmark", quiet_environment(scratch))


@contextlib.contextmanager
def cluster(input: Path, scratch: Path) -> Iterator[Place]:
    """One node, with the spare logical CPU that Ray Data needs. Its memory counts for everyone."""
    port, log = _free_port(), scratch / "ray.log"
    address = f"127.0.0.1:{port}"
    environment = quiet_environment(scratch)
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    start = [str(Path(sys.executable).with_name("ray")), "start", "--head", "--block"]
    start += [f"--port={port}", f"--num-cpus={cores() + 1}", "--include-dashboard=false"]
    first_task = f"import ray; ray.init({address!r}); ray.get(ray.remote(lambda: 0).remote())"
    with running(start, environment, log) as head:
        _wait_for(port, log)
        measure([sys.executable, "-c", first_task], environment)
        yield Place(str(input), str(scratch), environment, address, (head.pid,))


PLACES = {"local": local, "s3": s3, "cluster": cluster}
