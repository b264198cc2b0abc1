import os

import pyarrow as pa
import pytest

from corert.job.cpus import allowed_cpus, library_threads


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        (
            "4:cpu,cpuacct:/docker/x\n5:memory:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_cgroup_quota_limits_the_cpus(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert allowed_cpus(tmp_path) == expected


def test_library_threads_are_limited_for_the_run_only():
    before = pa.cpu_count(), os.environ.get("TOKENIZERS_PARALLELISM")
    with library_threads(1):
        assert (pa.cpu_count(), os.environ["TOKENIZERS_PARALLELISM"]) == (1, "false")
    assert (pa.cpu_count(), os.environ.get("TOKENIZERS_PARALLELISM")) == before
