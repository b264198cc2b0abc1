"""Ray nodes for tests, started as a user would and ended by their process ids."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.job.kit import running

RAY = [sys.executable, "-uc", "from ray.scripts.scripts import main; main()"]


class Head(NamedTuple):
    address: str
    jobs_address: str
    metrics_address: str


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


@contextmanager
def _node(arguments, prefix=()):
    common = "--block --object-store-memory=100000000 --min-worker-port=0 --max-worker-port=0"
    agent = f"--dashboard-agent-listen-port={free_ports(1)[0]}"
    command = [*prefix, *RAY, "start", *common.split(), agent, *arguments]
    with running(command, stderr=subprocess.STDOUT) as process:
        said = ""
        while "Ray runtime started" not in said:
            line = process.stdout.readline()
            assert line, said
            said += line
        yield process


@contextmanager
def ray_head(cpus):
    # The token lies under the tests' own $HOME.
    assert Path("~/ray_bootstrap_config.yaml").expanduser().exists()
    subprocess.run([*RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    port, jobs, metrics, client = free_ports(4)
    with (
        tempfile.TemporaryDirectory(
            prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
        ) as folder,
        _node(
            [
                *f"--head --num-cpus={cpus} --port={port} --dashboard-port={jobs}".split(),
                *f"--metrics-export-port={metrics} --ray-client-server-port={client}".split(),
                "--disable-usage-stats",
                f"--temp-dir={folder}",
                '--system-config={"health_check_period_ms":1000,"metrics_report_interval_ms":1000}',
            ]
        ),
    ):
        yield Head(f"127.0.0.1:{port}", f"http://127.0.0.1:{jobs}", f"http://127.0.0.1:{metrics}")


def ray_node(head, cpus, hiding=None):
    """`hiding` is a folder that the node sees as empty, in a mount namespace of its own."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hiding)]
    return _node([f"--address={head.address}", f"--num-cpus={cpus}"], prefix if hiding else ())


def can_unshare(flags):
    return subprocess.run(f"unshare {flags} true", shell=True, capture_output=True).returncode == 0
