"""Writes outputs.tar.gz: small jobs, with the outputs that the first release made of them.

    python -m tests.released.make PYTHON      where PYTHON has corert at commit 1428951

It is an archive because the ledgers know the inputs by their modification times.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from PIL import Image

from tests.columns import tiny
from tests.commands import write
from tests.job.kit import Job, table_of

ROOT = Path("/tmp/corert-released")
"""Ledgers hold whole paths. Tests put their own folder in the place of this one."""
ARCHIVE = Path(__file__).with_name("outputs.tar.gz")

FUNCTION = """def double(results):
    return results.append_column("twice", [[y * 2 for y in results["y"].to_pylist()]])
"""
SUM_SO_FAR = """g (float[n,1] x, float[n,1] h) => (float[n,1] y, float[n,1] next) {
    next = Add(x, h)
    y = Identity(next)
}"""
QUANTISED = """g (float[n,3] x) => (float[n,1] p) {
    z = MatMul(x, w)
    s = Sigmoid(z)
    q = QuantizeLinear(s, scale)
    p = DequantizeLinear(q, scale)
}"""


def table(folder):
    job = Job(folder)
    for day in range(3):
        rows = table_of(range(100 * day, 100 * day + 100))
        gapped = pa.array([None if id == 150 else id for id in rows["id"].to_pylist()], "float")
        job.write(f"day={day}/a.parquet", rows.set_column(1, "f0", gapped))
    return {"column": "f*", "keep": "id", "schedule": "@daily"}


def function(folder):
    Job(folder).write("a.parquet", range(10))
    (folder / "rules.py").write_text(FUNCTION)
    return {"column": "f*", "postprocess": "rules.py:double"}


def sequences(folder):
    tiny.save(folder / "model", SUM_SO_FAR)
    for number in range(2):
        write(folder / f"in/{number}.parquet", pa.table({"user": ["a"] * 3, "x": [1.0] * 3}))
    return {"column": "x", "state": "h=next", "sequence_key": "user"}


def text(folder):
    """The library does not normalise this model's vectors, and the first release did."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    pooling = {"word_embedding_dimension": 4, "pooling_mode_mean_tokens": True}
    tiny.encoder(
        folder / "model", files={"modules.json": modules, "1_Pooling/config.json": pooling}
    )
    write(folder / "in/a.parquet", pa.table({"text": ["a b", "b c a"]}))
    return {}


def pictures(folder):
    tiny.viewer(folder / "model", 2)
    (folder / "pictures").mkdir()
    for level in (10, 20):
        Image.new("L", (4, 4), level).save(folder / f"pictures/{level}.png")
    write(folder / "in/a.parquet", pa.table({"path": ["10.png", "20.png"]}))
    return {"allow": "pictures"}


def sigmoid_twice(folder):
    weights = {"w": np.float32([[0.01], [0], [-0.5]]), "scale": np.float32(1 / 255)}
    tiny.save(folder / "model", QUANTISED, weights, {"labels.json": ["no", "yes"]})
    write(folder / "in/a.parquet", table_of(range(10)))
    return {"column": "f*"}


def far_dates(folder):
    Job(folder).write("a.parquet", range(1))
    rows = table_of([1]).append_column("until", pa.array([datetime(9999, 12, 31)]))
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(rows, folder / "in/a.parquet", **options)
    return {"column": "f*"}


def false_shape(folder):
    graph = """g (float[n,t] x) => (float[n,2,frames] y) {
        channel = Unsqueeze(x, one)
        y = Conv<strides=[100], pads=[1,1]>(channel, w)
    }"""
    tiny.save(folder / "model", graph, {"one": [1], "w": (2, 1, 3)})
    write(folder / "in/a.parquet", pa.table({"x": [[1.0] * 500]}))
    return {}


def main(python):
    sound = table, function, sequences, text, pictures
    for build in (*sound, sigmoid_twice, far_dates, false_shape):
        folder = ROOT / build.__name__
        job = {"input": "in", "output": "scores", "model": "model"} | build(folder)
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        for path in folder.rglob("*"):
            os.utime(path, (1e9, 1e9))
        command = ["schedule", "--once"] if "schedule" in job else ["run"]
        subprocess.run([python, "-B", "-m", "corert", *command, "job.yaml"], cwd=folder, check=True)
    with tarfile.open(ARCHIVE, "w:gz") as archive:
        archive.add(ROOT, ".")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
