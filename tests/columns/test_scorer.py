import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corert import RefusedError, Scorer
from tests.columns import tiny

TABLE = pa.table({"id": [1, 2, 3], "text": ["a b", None, "c"]})


@pytest.fixture
def model(tmp_path):
    return tiny.encoder(tmp_path / "model")


def test_kept_columns_come_out_as_they_went_in(model):
    kept = {
        "big": [2**53 + 1, None],
        "struct": [{"a": 1}, None],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "decimal": [Decimal("1.10"), None],
        "time": pa.array(
            [datetime(2024, 1, 1, tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")
        ),
    }
    table = pa.table({"text": ["a", None], "nan": [np.nan, None], **kept})
    scored = Scorer(model)(table)
    assert scored.column_names == [*table.column_names, "embedding", "error"]
    assert scored.select(list(kept)) == table.select(list(kept))
    assert scored["nan"].is_nan().to_pylist() == [True, None]
    assert Scorer(model, keep=["m*", "BIG"])(table).column_names[:-2] == ["big", "map"]


def test_null_results_can_be_written_and_read(model, tmp_path):
    scored = Scorer(model)(TABLE)
    pq.write_table(scored, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == scored.to_pylist()


@pytest.mark.parametrize("rows", [TABLE[:0], TABLE[1:2]], ids=["empty", "all bad"])
def test_the_schema_does_not_depend_on_the_rows(model, rows):
    scored = Scorer(model)(rows)
    assert len(scored) == len(rows)
    assert scored.schema.equals(Scorer(model)(TABLE).schema, check_metadata=True)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("embedding", "--output-prefix"), ("Embedding", "--keep"), ("error", "Rename")],
)
def test_a_name_collision_says_how_to_rename(model, name, remedy):
    with pytest.raises(RefusedError, match=remedy):
        Scorer(model)(TABLE.rename_columns([name, "text"]))


def test_choosing_the_column(model):
    table = TABLE.append_column(" Title", pa.array(["h"] * 3))
    with pytest.raises(RefusedError, match="Several columns"):
        Scorer(model)(table)
    with pytest.raises(RefusedError, match="Did you mean 'text'"):
        Scorer(model, column="txet")(table)
    with pytest.raises(RefusedError, match="'id' holds int64"):
        Scorer(model, column="id")(table)
    assert Scorer(model, column="title").bind(table.schema).model_columns == [" Title"]


def test_other_kinds_of_table(model):
    scorer = Scorer(model)
    expected = scorer(TABLE).to_pylist()
    batch = scorer(TABLE.to_batches()[0])
    assert isinstance(batch, pa.RecordBatch)
    assert batch.to_pylist() == expected
    categorical = pl.DataFrame(TABLE).cast({"text": pl.Categorical})
    for rows in (
        pl.DataFrame(TABLE),
        categorical,
        pd.DataFrame(TABLE.to_pydict()),
        TABLE.to_pydict(),
    ):
        assert scorer(rows).to_pylist() == expected


def test_pickled_relocated_and_shared_by_threads(model, tmp_path):
    scorer = Scorer(model)
    expected = scorer(TABLE)
    assert pickle.loads(pickle.dumps(scorer))(TABLE) == expected
    with ThreadPoolExecutor(4) as pool:
        assert all(scored == expected for scored in pool.map(scorer, [TABLE] * 40))
    shipped = pickle.dumps(scorer.bind(TABLE.schema))
    shutil.move(model, tmp_path / "elsewhere")
    assert pickle.loads(shipped).relocated(tmp_path / "elsewhere")(TABLE) == expected


def test_the_fingerprint_holds_what_changes_results_and_nothing_else(model, tmp_path):
    def fingerprint(folder=model, **options):
        return Scorer(folder, **options).bind(TABLE.schema).fingerprint

    usual = fingerprint()
    assert json.loads(json.dumps(usual)) == usual
    copied = shutil.copytree(model, tmp_path / "copy")
    assert fingerprint(copied, max_batch=2, threads=2, deduplicate=False) == usual
    assert fingerprint(column="text", task="embed", pooling="mean", keep=["text", "id"]) == usual
    changes = {"pooling": "cls", "prefix": "a ", "max_length": 5, "keep": "id", "tolerance": 0.01}
    for name, value in changes.items():
        assert [key for key, now in fingerprint(**{name: value}).items() if now != usual[key]] == [
            name
        ]
    (copied / "tokenizer.json").write_text(tiny.tokenizer().to_str())
    assert fingerprint(copied)["tokenizer"] != usual["tokenizer"]
    assert fingerprint(tiny.encoder(tmp_path / "other", vocabulary=20))["model"] != usual["model"]


def test_a_warm_start_imports_nothing_heavy(model, tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet")
    script = f"""
import sys, corert, pyarrow.parquet as pq
table = pq.ParquetFile({str(tmp_path / "in.parquet")!r}).read()
assert len(corert.Scorer({str(model)!r})(table)) == 3
print(*{{"onnx", "pandas", "torch", "PIL", "huggingface_hub", "requests"}} & sys.modules.keys())
"""
    cold, warm = (subprocess.check_output([sys.executable, "-c", script]).split() for _ in range(2))
    assert b"onnx" in cold
    assert warm == []
