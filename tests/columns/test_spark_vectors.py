import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from tests.columns import tiny
from tests.columns.test_numbers import fed

VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def dense(*values):
    return {"type": 1, "values": list(values)}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


def test_a_bad_vector_costs_one_row(tmp_path):
    cases = [
        (dense(1, 2, 3), [1, 2, 3]),
        (sparse(3, [0, 3], [1, 2]), "malformed"),
        (sparse(3, [0, 2], [4, 5]), [4, 0, 5]),
        (None, "is null"),
        (sparse(3, [1, 1], [1, 2]), "malformed"),
        (sparse(3, [1], [1, 2]), "malformed"),
        (sparse(3, [], []), [0, 0, 0]),
        (sparse(2**31 - 1, [1], [1]), "malformed"),
        (sparse(4, [1], [1]), "the shape [4]"),
        (dense(1, None, 3), "has a null"),
        ({"type": 7, "values": [1, 2, 3]}, "malformed"),
        (sparse(3, [1], [6]), [0, 6, 0]),
    ]
    column = pa.array([dense(9), *(cell for cell, _ in cases)], VECTOR)[1:]
    values, errors = fed(tiny.identity(tmp_path), {"id": range(len(cases)), "features": column})
    for (_, expected), value, error in zip(cases, values, errors, strict=True):
        assert value == expected if isinstance(expected, list) else expected in error


@pytest.mark.parametrize("absent", [{}, {"size": None, "indices": None}])
def test_dense_vectors_whose_types_were_inferred(tmp_path, absent):
    model = tiny.identity(tmp_path, files={"features.json": ["a", "b", "c"]})
    assert fed(model, {"v": [dense(1, 2, 3) | absent]}, column="v")[0] == [[1, 2, 3]]


def test_wide_sparse_vectors_are_made_dense_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("corert.columns.spark_vectors._DENSE_AT_ONCE", 3000)
    model = tiny.save(
        tmp_path, "g (float[n,1000] x) => (float[n] y) { y = ReduceMax<axes=[1], keepdims=0>(x) }"
    )
    table = pa.table({"v": pa.array([sparse(1000, [row], [row]) for row in range(10)], VECTOR)})
    sizes, run = [], corert.columns.runner.Runner.run
    monkeypatch.setattr(
        "corert.columns.runner.Runner.run",
        lambda self, batch, findings: sizes.append(len(batch.rows)) or run(self, batch, findings),
    )
    assert fed(model, table)[0] == list(range(10))
    assert sizes == [3, 3, 3, 1]


WRITE = """
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False)
spark = spark.config("spark.driver.host", "127.0.0.1").getOrCreate()
table = spark.read.parquet("plain.parquet")
table = VectorAssembler(inputCols=table.columns, outputCol="features").transform(table)
table.select("features").write.parquet("parquet")
table.select("features").write.json("json")
"""


@pytest.mark.slow
def test_vectors_that_spark_wrote(tmp_path, monkeypatch):
    pytest.importorskip("pyspark")
    random = np.random.default_rng(0)
    rows = random.integers(1, 9, (60, 8)) * (random.random((60, 8)) < random.random((60, 1)))
    pq.write_table(pa.table({f"f{i}": rows[:, i] for i in range(8)}), tmp_path / "plain.parquet")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    subprocess.run([sys.executable, "-c", WRITE], cwd=tmp_path, check=True, timeout=300)
    model = tiny.identity(tmp_path / "model", "n,8")
    for name in ("parquet", "json"):
        corert.score(tmp_path / name, tmp_path / f"{name}-out", model=model, quiet=True)
        scored = pq.read_table(tmp_path / f"{name}-out")
        assert {vector["type"] for vector in scored["features"].to_pylist()} == {0, 1}
        assert scored["y"].to_pylist() == rows.tolist()
