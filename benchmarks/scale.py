"""How a job's cost grows: memory with the input, and a run's time with files and with latency.

python -m benchmarks.scale memory|files|latency
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.job.kit import save_model
from tests.job.s3 import in_arrow, s3_server

FEATURES = 64


def features(rows):
    values = np.random.default_rng(0).standard_normal((FEATURES, rows), np.float32)
    return pa.table({"id": np.arange(rows)} | {f"f{i}": row for i, row in enumerate(values)})


def model(folder, width):
    shapes = {"a": (FEATURES, width), "b": (width, width), "c": (width, 1)}
    nodes = [("MatMul", ["x", "a"], "p"), ("Relu", ["p"], "q"), ("MatMul", ["q", "b"], "r")]
    nodes += [("Relu", ["r"], "s"), ("MatMul", ["s", "c"], "y")]
    weights = {name: np.random.default_rng(0).random(shape) for name, shape in shapes.items()}
    save_model(folder / "model.onnx", nodes, {"x": ["n", FEATURES]}, {"y": ["n", 1]}, weights)
    return folder / "model.onnx"


def copies(folder, table, count):
    folder.mkdir()
    pq.write_table(table, folder / "0.parquet")
    for number in range(1, count):
        (folder / f"{number}.parquet").hardlink_to(folder / "0.parquet")
    return folder


def score(input, output, model, *options):
    """The whole process's seconds and peak resident memory."""
    command = [sys.executable, "-m", "corert", "score", input, output, "--model", model]
    command += ["--column", "f*", "--keep", "id", "--json", "--quiet", *options]
    # A child's peak starts from its parent's, so that is reset to what the parent holds now.
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    seconds = round(time.monotonic() - began, 2)
    stages = {name: round(report["stages"].get(name, 0), 2) for name in ("read", "model", "write")}
    return dict(scored=report["scored"], seconds=seconds, megabytes=usage.ru_maxrss >> 10, **stages)


def memory(folder):
    """The table benchmark's input and ten times that, through a small model."""
    path, table = model(folder, 16), features(500_000)
    score(copies(folder / "warm", table[:10], 1), folder / "warm-out", path)
    for files in (16, 160):
        print(score(copies(folder / f"in{files}", table, files), folder / f"out{files}", path))


def files(folder):
    path, input = model(folder, 16), copies(folder / "in", features(10), 10_000)
    for run in ("first", "nothing new"):
        print(run, score(input, folder / "out", path))


def latency(folder):
    """One worker over 100 files on S3, with and without 50 ms for each request."""
    path, table = model(folder, 2048), features(1000)
    score(copies(folder / "warm", table[:10], 1), folder / "warm-out", path)
    with s3_server() as server:
        filesystem, root = in_arrow("s3://bucket/in")
        for number in range(100):
            pq.write_table(table, f"{root}/{number}.parquet", filesystem=filesystem)
        time.sleep(1)
        for server.latency in (0.0, 0.05):
            output = f"s3://bucket/out-{server.latency}"
            print(server.latency, score("s3://bucket/in", output, path, "--workers", "1"))


if __name__ == "__main__":
    measures = {"memory": memory, "files": files, "latency": latency}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    with tempfile.TemporaryDirectory() as scratch:
        measures[parser.parse_args().measure](Path(scratch))
