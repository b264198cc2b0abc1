"""One run of a job, in a process of its own or as a Ray job, so that nothing it does can end us."""

import json
import re
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import IO, Any

from corert.columns.options import flag
from corert.errors import RefusedError
from corert.job.signals import STOP_SECONDS
from corert.job.spec import JobSpec
from corert.storage.filesystem import redact

_REPORT_START = re.compile(r'\{"(rows|complete)": ')


@dataclass(frozen=True)
class Ending:
    exit_status: int
    report: dict[str, Any] | None
    """What --json printed: a whole report, or only why there is none."""
    message: str

    @classmethod
    def from_lines(cls, exit_status: int, lines: list[str]) -> "Ending":
        """From the last lines that `corert --json` printed, on either stream."""
        report = None
        for line in lines:
            # The user's code may print too, with or without a line's end.
            if start := _REPORT_START.search(line):
                with suppress(ValueError):
                    found = json.JSONDecoder().raw_decode(line, start.start())[0]
                    report = found if "complete" in found else report
        said = [line.removeprefix("corert: ") for line in lines if line.startswith("corert: ")]
        if said or not exit_status:
            return cls(exit_status, report, said[-1] if exit_status else "")
        return cls(1, report, f"The run ended with status {exit_status}. {''.join(lines[-1:])}")

    @property
    def is_waiting(self) -> bool:
        return self.exit_status == 2 and bool((self.report or {}).get("retryable"))


def run_here(arguments: list[str], say: Callable[[str], None], stop: threading.Event) -> Ending:
    # -P, so that a folder named corert in the working directory cannot hide the package.
    command = [sys.executable, "-P", "-m", "corert", *arguments, "--json"]
    ours: deque[str] = deque(maxlen=200)
    others: deque[str] = deque(maxlen=1)

    def relay(stream: IO[str]) -> None:
        for line in map(str.rstrip, stream):
            is_ours = line.startswith("corert: ") or _REPORT_START.search(line)
            (ours if is_ours else others).append(line)
            if not is_ours:
                say(line)

    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        reader = threading.Thread(target=relay, args=[process.stdout], daemon=True)
        reader.start()
        while process.poll() is None and not stop.wait(0.05):
            pass
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
        reader.join(5)
    ending = Ending.from_lines(process.wait(), [*ours, *others])
    if not ending.exit_status and ending.report is None:
        return Ending(1, None, "The run ended with no report, as it does at an os._exit(0).")
    return ending


def ray_job_name() -> str:
    return f"corert-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"


def run_on_cluster(
    spec: JobSpec, name: str | None, say: Callable[[str], None], stop: threading.Event | None = None
) -> Ending:
    """Nothing is uploaded: the job's paths must mean the same on the cluster."""
    from corert.job.ray_pool.submission import run_ray_job

    command = ["python", "-P", "-m", "corert", *score_arguments(spec)]
    if any(redact(word) != word for word in command):
        raise RefusedError(
            "A path holds credentials, and Ray would show them in its list of jobs. "
            "Give the cluster credentials of its own."
        )
    assert spec.address is not None
    name = name or ray_job_name()
    say(f"Running as Ray job {name} at {redact(spec.address)}")
    exit_status, log = run_ray_job(spec.address, name, command, stop or threading.Event(), say)
    return Ending.from_lines(exit_status, log.splitlines())


def score_arguments(spec: JobSpec) -> list[str]:
    """The command line that runs the same job on the cluster that it is started in."""
    words = ["score", "--json"]
    for one in fields(spec):
        value = getattr(spec, one.name)
        is_local = one.metadata["group"] in ("paths", "schedule") or one.name == "address"
        if is_local or (one.default is not MISSING and value == one.default):
            continue
        if isinstance(value, bool):
            words.append(flag(one.name if value else f"no_{one.name}"))
        else:
            values = (value or ("",)) if isinstance(value, tuple) else (value,)
            words += [f"{flag(one.name)}={item}" for item in values]
    paths = [*(spec.input if isinstance(spec.input, list) else [spec.input]), spec.output]
    return [
        *words,
        "--",
        *(path if "://" in path else str(Path(path).absolute()) for path in paths if path),
    ]
