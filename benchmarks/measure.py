"""Time and memory of a whole process tree."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

TIME_LIMIT = 400


class RunError(Exception):
    """A contender failed, or gave other results."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    stdout: str


def _family(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process := psutil.Process(pid), *process.children(recursive=True)]
    return []


def proportional_bytes(roots: Sequence[int]) -> int:
    total = 0
    for process in (member for pid in roots for member in _family(pid)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


@contextlib.contextmanager
def running(
    command: Sequence[str], environment: dict[str, str], log: Path
) -> Iterator[subprocess.Popen]:
    """Start a command, and on leaving end it and whatever it started. `log` gets its stderr."""
    with log.open("w") as stderr, log.with_suffix(".out").open("w") as stdout:
        process = subprocess.Popen(
            command, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        yield process
    finally:
        for member in _family(process.pid) if process.poll() is None else []:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def measure(
    command: Sequence[str], environment: dict[str, str], helpers: Sequence[int] = ()
) -> Measurement:
    """Run a command to its end. The memory of the process trees in `helpers` counts as its own."""
    peak = 0
    finished = threading.Event()

    def watch(pid: int) -> None:
        nonlocal peak
        pause = 0.05
        while not finished.wait(pause):
            before = time.thread_time()
            peak = max(peak, proportional_bytes([pid, *helpers]))
            # Reading PSS walks the page tables. This keeps its cost to 2% of one core.
            pause = max(0.05, 50 * (time.thread_time() - before))

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.log")
        start = time.perf_counter()
        with running(command, environment, log) as process:
            # wait(timeout) polls, which would round the time up.
            limit = threading.Timer(TIME_LIMIT, process.kill)
            limit.start()
            threading.Thread(target=watch, args=(process.pid,), daemon=True).start()
            try:
                status = process.wait()
                seconds = time.perf_counter() - start
            finally:
                finished.set()
                limit.cancel()
        if status:
            raise RunError(
                f"exit status {status} after {seconds:.0f} s:\n{log.read_text()[-3000:]}"
            )
        return Measurement(seconds, peak, log.with_suffix(".out").read_text())
