"""A tiny job whose results NumPy can check, with faults that can be switched on from outside."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

import corert
from tests.job.s3 import in_arrow

FEATURES = ["f0", "f1", "f2"]

# A preprocess function. Its faults come from a file, so they do not count in the fingerprint.
HOOK = """
import json, os, signal, time

def hook(table):
    with open(FOLDER + "/faults.json") as file:
        faults = json.load(file)
    ids = table["id"].to_pylist()
    with open(FOLDER + "/calls.log", "a") as log:
        log.write(json.dumps([os.getpid(), ids]) + "\\n")
    time.sleep(sum(faults.get("delay", 0) for id in ids if id < faults.get("delay_below", 1e18)))
    for kind in ("crash", "exit", "stop", "hang", "fail"):
        if not set(ids) & set(faults.get(kind, ())):
            continue
        if faults.get("once"):
            try:
                os.mkdir(FOLDER + "/struck-" + kind)
            except FileExistsError:
                continue
        if kind == "fail":
            raise ValueError("told to fail")
        if kind == "exit":
            os._exit(0)
        if kind == "hang":
            time.sleep(faults.get("hang_seconds", 1000))
        else:
            os.kill(os.getpid(), signal.SIGKILL if kind == "crash" else signal.SIGSTOP)
    return table
"""


def save_model(path, nodes, inputs, outputs, weights):
    import onnx
    from onnx import helper, numpy_helper

    def typed(shapes):
        kind = onnx.TensorProto.FLOAT
        return [helper.make_tensor_value_info(name, kind, shape) for name, shape in shapes.items()]

    graph = helper.make_graph(
        [helper.make_node(op, sources, [target]) for op, sources, target in nodes],
        "test",
        typed(inputs),
        typed(outputs),
        [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path)


def features_of(ids):
    ids = np.asarray(ids, np.int64)
    return np.stack([ids % 1000, ids // 1000, ids % 7], axis=1).astype(np.float32)


def table_of(ids):
    ids = np.asarray(ids, np.int64)
    return pa.table({"id": ids, **dict(zip(FEATURES, features_of(ids).T.copy(), strict=True))})


class Job:
    def __init__(self, folder, input=None, output=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.input = input or str(self.folder / "in")
        self.output = output or str(self.folder / "out")
        self.model = self.folder / "model" / "model.onnx"
        self.model.parent.mkdir(exist_ok=True)
        self.options = {"column": "f*", "quiet": True, "workers": 2}
        self.train(1)

    def train(self, version):
        self.weights = np.float32([[1], [1000], [0.25]]) * version
        nodes = [("MatMul", ["x", "w"], "y")]
        save_model(self.model, nodes, {"x": ["n", 3]}, {"y": ["n", 1]}, {"w": self.weights})

    def faults(self, **faults):
        """Once called, the job has the hook, which also logs each call."""
        (self.folder / "hook.py").write_text(f"FOLDER = {str(self.folder)!r}\n{HOOK}")
        (self.folder / "faults.draft").write_text(json.dumps(faults))
        (self.folder / "faults.draft").replace(self.folder / "faults.json")
        self.options["preprocess"] = f"{self.folder}/hook.py:hook"

    def calls(self):
        """The process and the ids of each call of the hook."""
        log = self.folder / "calls.log"
        lines = log.read_text().splitlines(keepends=True) if log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def write(self, name, rows, **options):
        filesystem, path = in_arrow(f"{self.input}/{name}")
        if filesystem.type_name == "local":
            filesystem.create_dir(str(Path(path).parent))
        table = rows if isinstance(rows, pa.Table) else table_of(rows)
        pq.write_table(table, path, filesystem=filesystem, **options)

    def remove(self, name):
        filesystem, path = in_arrow(f"{self.input}/{name}")
        filesystem.delete_file(path)

    def score(self, **options):
        return corert.score(self.input, self.output, model=self.model, **self.options | options)

    def command(self, **options):
        words = [sys.executable, "-m", "corert", "score", self.input, self.output, "--json"]
        for name, value in ({"model": self.model} | self.options | options).items():
            if value is not None and name != "quiet":
                words += ["--" + name.replace("_", "-")] + ([] if value is True else [str(value)])
        return words

    @contextmanager
    def started(self, **options):
        with running(self.command(**options)) as process:
            yield process

    def run(self, **options):
        return subprocess.run(self.command(**options), capture_output=True, text=True, timeout=240)

    def files(self):
        """Every file in the output, with its size and time."""
        filesystem, root = in_arrow(self.output)
        selector = fs.FileSelector(root, recursive=True, allow_not_found=True)
        found = [info for info in filesystem.get_file_info(selector) if info.is_file]
        return {info.path[len(root) + 1 :]: (info.size, info.mtime_ns) for info in found}

    def parts(self):
        return {name: about for name, about in self.files().items() if name.endswith(".parquet")}

    def read(self):
        """As a reader would that knows nothing of corert: every Parquet file, by name."""
        filesystem, root = in_arrow(self.output)
        tables = []
        for name in sorted(self.parts()):
            with filesystem.open_input_file(f"{root}/{name}") as file:
                tables.append(pq.ParquetFile(pa.BufferReader(file.read())).read(use_threads=False))
        assert all(table.schema.equals(tables[0].schema) for table in tables)
        return pa.concat_tables(tables) if tables else None

    def check(self, ids, failed=()):
        """The output is complete, holds exactly these rows in order, and has no spare file."""
        table, ids = self.read(), list(ids)
        assert table["id"].to_pylist() == ids
        bad = np.array(table["error"].is_valid())
        assert np.array(ids, np.int64)[bad].tolist() == list(failed)
        assert table["y"].is_null().to_pylist() == bad.tolist()
        expected = features_of(ids) @ self.weights
        np.testing.assert_allclose(table["y"].to_numpy()[~bad], expected[~bad, 0], rtol=1e-5)
        files = self.files()
        assert "_SUCCESS" in files
        assert not [name for name in files if "/staging/" in name or "/lease/" in name]


@contextmanager
def running(command, **options):
    """A process that is ended afterwards, with those that it started."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)


def kill_tree(pid):
    root = psutil.Process(pid)
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return result


@contextmanager
def polling_reader(job, pause=0.05):
    """Reads the output over and over. Every file must open, and no row may show twice.

    Gives the rows seen by each look that found any. It fails unless a look was made while the
    block ran, and unless its checks have met rows by the end.
    """
    stop, faults, looks, in_time = threading.Event(), [], [], []

    def look():
        table = job.read()
        if table is not None:
            ids = table["id"].to_numpy()
            assert len(np.unique(ids)) == len(ids), "a row is there twice"
            scale = table["y"].to_numpy() / (features_of(ids) @ [1, 1000, 0.25] + 1e-9)
            assert len(np.unique(scale[scale > 0].round())) <= 1, "two models are mixed"
            looks.append(len(ids))

    def poll():
        while not stop.is_set():
            try:
                look()
                in_time.append(True)
            except Exception as error:
                # A replacement may come between the listing and the reading, or on S3 after the
                # opening, which Arrow reports as a plain OSError under one of these codes.
                gone = re.search("NO_SUCH_KEY|RESOURCE_NOT_FOUND|INTERNAL_FAILURE", str(error))
                if not isinstance(error, FileNotFoundError) and not gone:
                    faults.append(error)
            stop.wait(pause)

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield looks
    finally:
        stop.set()
        thread.join()
    if faults:
        raise faults[0]
    assert in_time, "the reader never got a look while the job ran"
    look()
    assert looks, "the reader never saw a row"


def backdate(path):
    os.utime(path, (1e9, 1e9))
