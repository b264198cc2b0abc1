"""How many CPUs this process may use, and keeping the libraries' threads within that."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa


def allowed_cpus(root: Path = Path("/")) -> int:
    """The least of the CPU affinity and the quotas of the process's cgroup and its parents."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min([cpus or 1, *_quotas(root)])))


def fitting_workers(threads: int) -> int:
    """How many workers of so many threads this process has CPUs for. At least one."""
    return max(1, allowed_cpus() // threads)


def _quotas(root: Path) -> Iterator[float]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for level in (Path(group), *Path(group).parents):
            folder = root / "sys/fs/cgroup" / controllers / level.relative_to("/")
            # A level has no such file, or says "max" or -1, where it sets no quota.
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)


@contextmanager
def library_threads(cpus: int) -> Iterator[None]:
    """Workers are the parallelism: Arrow gets no more than `cpus`, and the tokenizer no pool."""
    arrow, tokenizer = pa.cpu_count(), os.environ.get("TOKENIZERS_PARALLELISM")
    pa.set_cpu_count(min(arrow, cpus))
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        yield
    finally:
        pa.set_cpu_count(arrow)
        if tokenizer is None:
            os.environ.pop("TOKENIZERS_PARALLELISM", None)
        else:
            os.environ["TOKENIZERS_PARALLELISM"] = tokenizer
