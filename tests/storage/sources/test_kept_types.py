"""What is kept stays as it was, and the readers that users have open it."""

import re
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from corert.errors import RefusedError
from tests.commands import CHURN, customers, write
from tests.storage.sources.test_whole_jobs import read_everywhere

PAIR = pa.list_(pa.float32(), 2)
VECTORS = pa.array([[1, 2], None, [3, 4]], PAIR)


def with_columns(columns):
    rows = len(next(iter(columns.values())))
    return pa.table(customers(0, rows).to_pydict() | columns)


def around_null(value, kind):
    return pa.array([value, None, value], kind)


def test_types_that_parquet_or_a_reader_lacks_keep_their_values(tmp_path):
    views = pa.ListViewArray.from_arrays([2, 0, 1], [1, 2, 2], pa.array([1, 2, 3]))
    words = around_null("a", pa.string_view())
    columns = {
        "vector": VECTORS,
        "no size": around_null([], pa.list_(pa.int8(), 0)),
        "in a struct": around_null({"a": [1, 2]}, pa.struct({"a": PAIR})),
        "in a list": around_null([[1, 2], None], pa.list_(PAIR)),
        "in a map": around_null([("a", None)], pa.map_(pa.string(), PAIR)),
        "tensor": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2]), VECTORS),
        "list view": views,
        "large list view": around_null([1], pa.large_list_view(pa.int8())),
        "list view in a struct": pa.StructArray.from_arrays([views], ["a"]),
        "listed views": around_null(["a"], pa.list_(pa.string_view())),
        "mapped views": around_null([("a", "b")], pa.map_(pa.string_view(), pa.string_view())),
        "runs": pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]),
        "categories of views": words.dictionary_encode(),
        "categories of structs": pa.DictionaryArray.from_arrays([0, None, 0], [{"a": 1}]),
        "null category": pa.array(["a", None, "a"]).dictionary_encode(null_encoding="encode"),
        "hundreds": around_null(Decimal("1E2"), pa.decimal128(5, -2)),
    }
    table = with_columns(columns)
    corert.score(table, tmp_path, model=CHURN)
    assert read_everywhere(tmp_path).select(list(columns)).to_pydict() == {
        name: column.to_pylist() for name, column in columns.items()
    }


@pytest.mark.parametrize("writer", [pq.write_table, lambda t, p: pl.from_arrow(t).write_parquet(p)])
def test_null_vectors_in_a_parquet_file_that_pyarrow_cannot_read(tmp_path, writer):
    zoned = around_null(1, pa.timestamp("us", "Asia/Tokyo"))
    writer(with_columns({"vector": VECTORS, "zoned": zoned}), tmp_path / "a.parquet")
    assert corert.score(tmp_path / "a.parquet", tmp_path / "out", model=CHURN).errors == 0
    found = read_everywhere(tmp_path / "out")
    assert found["vector"].to_pylist() == VECTORS.to_pylist()
    assert found["zoned"].type == zoned.type


@pytest.mark.parametrize("later", [{"vector": VECTORS}, {"id": [7]}], ids=["null", "lacking"])
def test_vectors_keep_their_size_until_a_null_comes(tmp_path, later):
    write(tmp_path / "in/a.parquet", with_columns({"vector": VECTORS[:1]}))
    corert.score(tmp_path / "in", tmp_path / "out", model=CHURN)
    assert read_everywhere(tmp_path / "out")["vector"].type == PAIR
    write(tmp_path / "in/b.parquet", with_columns(later))
    corert.score(tmp_path / "in", tmp_path / "out", model=CHURN)
    added = VECTORS.to_pylist() if "vector" in later else [None]
    assert read_everywhere(tmp_path / "out")["vector"].to_pylist() == [[1, 2], *added]
    assert corert.score(tmp_path / "in", tmp_path / "out", model=CHURN).scored == 0


def pair_of_scores(table):
    return pa.table({"pair": pa.array([[x, x] for x in table["score"].to_pylist()], PAIR)})


def test_a_bad_row_beside_results_of_a_fixed_size(tmp_path):
    table = customers(0, 3).append_column("note", pa.array([b"a", b"\xff", b"c"]).view(pa.string()))
    corert.score(table, tmp_path, model=CHURN, postprocess=pair_of_scores, max_errors="100%")
    assert read_everywhere(tmp_path)["pair"].is_null().to_pylist() == [False, True, False]


@pytest.mark.parametrize(
    "column",
    [
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])]),
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        pa.array([[{}]], pa.list_(pa.struct([]))),
    ],
    ids=["union", "interval", "empty struct"],
)
def test_what_parquet_cannot_hold_is_refused_unless_it_is_left_out(column):
    table = with_columns({"odd": column})
    with pytest.raises(RefusedError, match=r"'odd'.*--keep"):
        corert.score(table, model=CHURN)
    assert corert.score(table, model=CHURN, keep="id").scored == 1


def test_a_file_may_lack_a_struct_with_required_members(tmp_path):
    kind = pa.struct([pa.field("a", pa.int8(), nullable=False)])
    write(tmp_path / "in/a.parquet", with_columns({"s": pa.array([{"a": 1}], kind)}))
    write(tmp_path / "in/b.parquet", customers(0, 1))
    assert corert.score(tmp_path / "in", model=CHURN).to_arrow()["s"].to_pylist() == [
        {"a": 1},
        None,
    ]


def scored_int96(folder, columns):
    pq.write_table(
        with_columns(columns), folder / "a.parquet", use_deprecated_int96_timestamps=True
    )
    corert.score(folder / "a.parquet", folder / "out", model=CHURN)
    return read_everywhere(folder / "out").select(list(columns))


def test_int96_timestamps_reach_every_date(tmp_path):
    times = [datetime(1, 1, 1), None, datetime(9999, 12, 31, 23, 59, 59, 999999)]
    columns = {
        "time": pa.array(times),
        "nested": pa.array([{"n": 1, "times": [time]} for time in times]),
        "mapped": pa.array([[("a", t)] for t in times], pa.map_(pa.string(), pa.timestamp("us"))),
    }
    found = scored_int96(tmp_path, columns)
    assert found.to_pydict() == pa.table(columns).to_pydict()
    assert found["time"].type == pa.timestamp("us")


def test_int96_timestamps_keep_nanoseconds_where_they_have_any(tmp_path):
    times = pa.array([0, 10**18 + 1], pa.timestamp("ns"))
    assert scored_int96(tmp_path, {"time": times})["time"].combine_chunks() == times


INDEXES = {
    "default": pd.RangeIndex(4),
    "named from zero": pd.RangeIndex(4, name="row"),
    "named range": pd.RangeIndex(501, 509, 2, name="customer"),
    "backwards": pd.RangeIndex(3, -1, -1),
    "listed": pd.Index([7, 2, 9, 2]),
    "named like a column": pd.RangeIndex(5, 9, name="id"),
    "texts": pd.Index(list("abcd"), name="code"),
    "days": pd.DatetimeIndex([f"2026-03-0{day}" for day in (1, 2, 4, 8)], tz="UTC", name="day"),
    "levels": pd.MultiIndex.from_arrays([list("aabb"), [1, 2, 1, 2]], names=["shop", None]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_a_frame_gets_its_index_back(tmp_path, kind):
    frame = customers(0, 4).to_pandas().set_axis(INDEXES[kind])
    frame.to_parquet(tmp_path / "a.parquet")
    for input, keep in ((frame, None), (frame, ["id"]), (tmp_path / "a.parquet", None)):
        report = corert.score(input, model=CHURN, keep=keep)
        found = report.to_pandas()
        pd.testing.assert_frame_equal(found[["id"]], frame[["id"]])
        assert kind != "default" or report.to_arrow().column_names == list(found.columns)


def test_an_index_of_periods_outlives_a_run_that_has_no_pandas_loaded(tmp_path):
    months = pd.period_range("2026-01", periods=4, freq="M", name="month")
    customers(0, 4).to_pandas().set_axis(months).to_parquet(tmp_path / "a.parquet")
    command = [sys.executable, "-m", "corert", "score", "a.parquet", "out", "--model", CHURN]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert list(pd.read_parquet(tmp_path / "out")["month"]) == list(months)


def test_an_index_is_whole_whichever_way_each_file_stores_it(tmp_path):
    frame = customers(0, 9).to_pandas()
    (tmp_path / "in").mkdir()
    for name, piece in enumerate([frame[:3], frame[3:6], frame.iloc[[8, 6, 7]]]):
        piece.to_parquet(tmp_path / f"in/{name}.parquet", row_group_size=2)
    found = corert.score(tmp_path / "in", model=CHURN).to_pandas()
    assert list(found.index) == [0, 1, 2, 3, 4, 5, 8, 6, 7]


def test_a_later_slice_of_a_frame_still_fits(tmp_path):
    frame = customers(0, 6).to_pandas()
    (tmp_path / "in").mkdir()
    for start in (0, 3):
        frame[start : start + 3].to_parquet(tmp_path / f"in/{start}.parquet")
        assert corert.score(tmp_path / "in", tmp_path / "out", model=CHURN).scored == 3


def test_a_range_that_no_longer_fits_its_table_is_no_index(tmp_path):
    frame = customers(0, 4).to_pandas().set_axis(INDEXES["named range"])
    path = write(tmp_path / "a.parquet", pa.Table.from_pandas(frame)[1:])
    assert "customer" not in corert.score(path, model=CHURN).to_arrow().column_names


def test_a_frame_of_results_is_the_next_input():
    first = corert.score(customers(0, 3), model=CHURN).to_pandas()
    second = corert.score(first, model=CHURN, output_prefix="again_").to_pandas()
    np.testing.assert_array_equal(second["again_score"], first["score"])


def test_the_documented_calls_find_the_partition_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/a.parquet", customers(day, day + 1))
    corert.score("in", "out", model=CHURN)
    manual = (Path(__file__).parents[3] / "docs/jobs.md").read_text()
    calls = dict(re.findall(r"^\| (pyarrow|pandas|DuckDB|Polars) \| `(.*?)`", manual, re.M))
    assert len(calls) == 4
    for reader, call in calls.items():
        found = duckdb.sql(call) if reader == "DuckDB" else eval(call, globals())
        assert sorted(map(int, pa.table(found)["day"].to_pylist())) == [1, 2], reader
