"""`--address local`, and addresses that lead nowhere."""

import ipaddress
import os
import sys
from contextlib import suppress

import psutil
import pytest

from corert import CorertError, RefusedError
from tests.job.kit import Job, is_running, running, wait_for
from tests.job.nodes import can_unshare, free_ports

# Every Python process of the run logs the hosts that it looks up or connects to, and is stopped
# before it reaches any but loopback.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    with open(os.environ["CONTACT_LOG"], "a") as log:
        log.write(f"{host}\\n")
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        raise OSError(f"a test may not contact {host}")

sys.addaudithook(watch)
open(os.environ["CONTACT_LOG"], "a").close()
"""


@pytest.mark.skipif(not can_unshare("-rn"), reason="needs network namespaces")
def test_the_private_ray_keeps_to_loopback_and_dies_with_the_driver(tmp_path):
    job = Job(tmp_path)
    job.write("a.parquet", range(50_000))
    job.faults(delay=0.01)
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    # None of the tests' own precautions: the product has to be quiet by itself.
    environment = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    environment |= {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    environment["CONTACT_LOG"] = str(tmp_path / "contacts")
    loopback_up = (
        "import fcntl, os, socket, struct, sys; "
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41)); "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = ["unshare", "-rn", sys.executable, "-c", loopback_up, *job.command(address="local")]
    with running(command, env=environment) as driver:
        wait_for(lambda: driver.poll() is not None or len(job.parts()) >= 2)
        assert driver.poll() is None, driver.stderr.read()
        family = psutil.Process(driver.pid).children(recursive=True)
        listening = list(listeners(driver.pid))
        driver.kill()
        wait_for(lambda: not any(is_running(process.pid) for process in family), 60)
    assert len(listening) > 3
    assert all(address.is_loopback for address in listening), listening
    contacts = set((tmp_path / "contacts").read_text().split())
    assert contacts <= {"None", "127.0.0.1", "::1", "localhost"}
    job.faults()
    job.score()
    job.check(range(50_000))


def listeners(pid):
    """The addresses that anything listens on, in that process's network namespace."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/{pid}/net/{table}") as file:  # noqa: PTH123
            for fields in map(str.split, file.readlines()[1:]):
                if fields[3] == "0A":
                    raw = bytes.fromhex(fields[1].split(":")[0])
                    words = [raw[start : start + 4][::-1] for start in range(0, len(raw), 4)]
                    address = ipaddress.ip_address(b"".join(words))
                    yield getattr(address, "ipv4_mapped", None) or address


def test_a_wrong_address_fails_at_once_and_writes_nothing(tmp_path):
    job = Job(tmp_path)
    job.write("a.parquet", range(5))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(CorertError, match="Check --address"):
        job.score(address=address)
    with pytest.raises(RefusedError, match="ray job submit"):
        job.score(address=f"http://{address}")
    assert not job.parts()
