"""Ray nodes for tests, on loopback, ended by their process ids."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.job.kit import running

RAY = [sys.executable, "-uc", "from ray.scripts.scripts import main; main()"]

# `ray start` makes no further nodes on loopback. This makes one as ray.cluster_utils.Cluster does,
# but in a process of its own.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import wait_for_node

settings = RayParams(
    gcs_address=sys.argv[1], num_cpus=int(sys.argv[2]), num_gpus=0, object_store_memory=10**8,
    min_worker_port=0, max_worker_port=0, node_manager_port=0, include_log_monitor=False,
    dashboard_agent_listen_port=None,
)
node = Node(settings, head=False)
wait_for_node(node.gcs_address, node.plasma_store_socket_name)
print("Ray runtime started")
signal.pause()
"""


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
def _node(command):
    with running(command, stderr=subprocess.STDOUT) as process:
        said = ""
        while "Ray runtime started" not in said:
            line = process.stdout.readline()
            assert line, said
            said += line
        yield process


@contextmanager
def ray_head(cpus):
    """Another process can take a port between its being found free and used, so it tries twice."""
    with ExitStack() as stack:
        try:
            head = stack.enter_context(_head(cpus))
        except AssertionError:
            head = stack.enter_context(_head(cpus))
        yield head


@contextmanager
def _head(cpus):
    # The token lies under the tests' own $HOME.
    assert Path("~/ray_bootstrap_config.yaml").expanduser().exists()
    subprocess.run([*RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
    port, jobs, metrics, client, agent = free_ports(5)
    with (
        tempfile.TemporaryDirectory(
            prefix="ray-", dir="/tmp", ignore_cleanup_errors=True
        ) as folder,
        _node(
            [
                *RAY,
                *("start", "--block", "--object-store-memory=100000000", "--min-worker-port=0"),
                *("--max-worker-port=0", f"--dashboard-agent-listen-port={agent}"),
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
    command = [sys.executable, "-uc", NODE, head.address, str(cpus)]
    return _node(prefix + command if hiding else command)


def can_unshare(flags):
    return subprocess.run(f"unshare {flags} true", shell=True, capture_output=True).returncode == 0
