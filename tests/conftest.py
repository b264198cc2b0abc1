"""Keeps every test, and every process that one starts, off the network and out of $HOME."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import benchmarks  # noqa: F401  (turns telemetry off)

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def _quiet_environment():
    """Runs on import, because Ray and the peers read their settings when they are imported."""
    caches = os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.setdefault("HF_HOME", f"{caches}/huggingface")
    os.environ.setdefault("PYTHONUSERBASE", str(Path.home() / ".local"))
    home = Path(tempfile.mkdtemp(prefix="corert-tests-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    # Without this file a Ray head asks cloud metadata addresses who hosts it.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in [name for name in os.environ if name.startswith("AWS_")] + ["RAY_ADDRESS"]:
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        CORERT_CACHE=os.environ.get("CORERT_TEST_CACHE", str(home / "cache")),
        RAY_worker_niceness="0",  # At Ray's default of 15, actors starve on a busy machine.
    )


_status = []


def _has_been_a_ray_driver():
    return "corert.job.ray_pool.actors" in sys.modules


@atexit.register  # Registered first, so that it runs after the other handlers.
def _leave_before_native_teardown():
    """Ray, once started and stopped many times, leaves threads that crash as its library unloads.

    Only some slow tests connect to Ray in this process. Every other run ends as Python does, so
    that an abort of corert's own shows in its exit status.
    """
    if _status and _has_been_a_ray_driver():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_status[0])


def pytest_sessionfinish(exitstatus):
    _status.append(int(exitstatus))


_quiet_environment()


@pytest.fixture(autouse=True)
def _only_slow_tests_connect_to_ray(request):
    before = _has_been_a_ray_driver()
    yield
    if not request.node.get_closest_marker("slow"):
        assert _has_been_a_ray_driver() == before, "Run the driver as a process."


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public test data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public test data is not at {SHARED_DATA}")
    return SHARED_DATA
