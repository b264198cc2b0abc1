"""Scorer inside Ray Data and Daft. Each runs in a process of its own, and ends with it."""

import json
import subprocess
import sys

import pytest

from tests.columns import tiny

TEXTS = ["a b", None, "c", "d e f"]
SCRIPTS = {
    "ray": """
import ray
ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
dataset = ray.data.from_arrow(table).map_batches(scorer, batch_format="pyarrow", batch_size=2)
rows = pa.concat_tables(ray.get(dataset.to_arrow_refs())).to_pylist()
""",
    "daft": """
import daft

@daft.func.batch(return_dtype=daft.DataType.list(daft.DataType.float32()))
def embed(series):
    return scorer({"text": series.to_arrow()})["embedding"]

rows = daft.from_arrow(table).with_column("embedding", embed(daft.col("text"))).to_pylist()
""",
}


@pytest.mark.parametrize("engine", SCRIPTS)
def test_scorer_drops_in(tmp_path, engine):
    model, output = tiny.encoder(tmp_path / "model"), tmp_path / "rows.json"
    script = f"""
import json, corert, pyarrow as pa
scorer = corert.Scorer({str(model)!r}, column="text")
table = pa.table({{"id": range({len(TEXTS)}), "text": {TEXTS}}})
{SCRIPTS[engine]}
with open({str(output)!r}, "w") as file:
    json.dump([row["embedding"] for row in sorted(rows, key=lambda row: row["id"])], file)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    embeddings = json.loads(output.read_text())
    assert embeddings.pop(1) is None
    expected = [tiny.unit(tiny.token_vectors(model, text).mean(0)) for text in TEXTS if text]
    tiny.assert_close(embeddings, expected)
