"""The hardware, and its float32 peak."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path

from benchmarks.store import stored

PACKAGES = ("corert", "daft", "ray", "onnxruntime", "openvino", "pyarrow")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def peak_gflops(busy_cores: int) -> float:
    """The best rate of fused multiply-adds on registers, summed over cores that all run at once."""
    source = Path(__file__).with_name("peak.cpp")
    build = ["c++", "-O2", "-march=native", "-ffp-contract=fast", str(source), "-o"]
    folder = stored("peak", lambda folder: subprocess.run([*build, folder / "peak"], check=True))
    runs = []
    for core in sorted(os.sched_getaffinity(0))[:busy_cores]:
        runs.append(subprocess.Popen([folder / "peak"], stdout=subprocess.PIPE))
        os.sched_setaffinity(runs[-1].pid, {core})
    return sum(float(run.communicate()[0]) for run in runs)


def describe_machine(busy_cores: int) -> dict[str, object]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = fields.get("flags", "").split()
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "processor": fields.get("model name", platform.machine()),
        "vectors": "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "no AVX2",
        "cores": busy_cores,
        "peak_gflops": round(peak_gflops(busy_cores), 1),
        "versions": {name: installed[name] for name in PACKAGES if name in installed},
    }
