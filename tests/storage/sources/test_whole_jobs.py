"""Inputs, from the files to what other programs read in the output."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import corert
from corert.errors import RefusedError
from tests.columns.tiny import encoder
from tests.commands import CHURN, contents, customers, score, write
from tests.graphs import noise
from tests.precision.kit import WIDTH, network, table_of


def read_everywhere(folder):
    table, files = pq.read_table(folder), f"{folder}/**/*.parquet"
    by_duckdb = duckdb.execute("select * from read_parquet(?)", [files]).df()
    for frame in (pd.read_parquet(folder), pl.read_parquet(files), by_duckdb):
        assert len(frame) == len(table)
        assert "error" in frame.columns
    return table


def constant_features(table):
    return pa.concat_tables([customers(0, 1)] * len(table))


def test_files_of_other_writers_pass_through(shared_data, tmp_path):
    for path in sorted((shared_data / "parquet").glob("*.parquet")):
        corert.score(path, tmp_path / path.stem, model=CHURN, preprocess=constant_features)
        expected = pq.read_table(path, coerce_int96_timestamp_unit="us")
        found = read_everywhere(tmp_path / path.stem).select(expected.column_names)
        assert found.schema.types == expected.schema.types, path.name
        assert repr(found.to_pylist()) == repr(expected.to_pylist()), path.name


def test_kept_columns_are_exactly_as_they_came(tmp_path):
    kept = {
        "big": [2**53 + 1, None],
        "nan": [float("nan"), None],
        "struct": [{"a": [1]}, None],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "decimal": [Decimal("0.10"), None],
        "time": pa.array(
            [datetime(2026, 1, 1, tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")
        ),
        "category": pa.array(["a", None]).dictionary_encode(),
    }
    table = pa.table(customers(0, 2).to_pydict() | kept)
    score(write(tmp_path / "a.parquet", table), tmp_path / "out")
    found = read_everywhere(tmp_path / "out").select(table.column_names)
    assert found.schema.types == table.schema.types
    assert repr(found.to_pylist()) == repr(table.to_pylist())


def narrow_categories(texts):
    return pa.array(texts).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))


AWKWARD = {
    "views": lambda texts: pa.array(texts, pa.string_view()),
    "views in a struct": lambda texts: pa.StructArray.from_arrays([AWKWARD["views"](texts)], ["a"]),
    "views in lists of one": lambda texts: pa.FixedSizeListArray.from_arrays(
        AWKWARD["views"](texts), 1
    ),
    "categories": narrow_categories,
    "listed categories": lambda texts: pa.ListArray.from_arrays(
        range(len(texts) + 1), narrow_categories(texts)
    ),
    "tensors": lambda texts: pa.FixedShapeTensorArray.from_numpy_ndarray(
        np.ones((len(texts), 2, 2), "f") * len(texts[0])
    ),
}


def features_unless_first_is_zero(table):
    assert table["f0"].to_numpy().all()
    return table.select([f"f{index}" for index in range(WIDTH)])


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "int16"}, {"preprocess": features_unless_first_is_zero}],
    ids=lambda options: "".join(options),
)
@pytest.mark.parametrize("kind", AWKWARD)
def test_kept_types_that_arrow_cannot_take_or_combine(tmp_path, kind, options):
    """The files are enough to share parts, and have more categories than 8 bits can number."""
    x = noise(130, 4, WIDTH)
    x[9, 1, 0] = 0
    tables = [
        table_of(rows, 4 * file).append_column(
            "note", AWKWARD[kind]([f"{file} {row}" for row in range(4)])
        )
        for file, rows in enumerate(x)
    ]
    for file, table in enumerate(tables):
        write(tmp_path / f"in/{file}.parquet", table)
    job = partial(corert.score, tmp_path / "in", model=network(tmp_path), column="f*", **options)
    job(tmp_path / "trial", limit=300)
    assert len(pq.read_table(tmp_path / "trial")) == 300
    job(tmp_path / "out", workers=1)
    tables[5] = tables[5].set_column(1, "f0", [np.float32([1, *x[5, 1:, 0]])])
    write(tmp_path / "in/5.parquet", tables[5])
    assert job(tmp_path / "out").scored in (1, 2, 4)
    found, expected = pq.read_table(tmp_path / "out")["note"], pa.concat_tables(tables)["note"]
    if not kind.startswith("views in"):  # Arrow cannot write those, or hand them to pandas.
        assert str(found.type).replace("element", "item") == str(expected.type)
    assert found.to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("rows", [0, 3])
def test_empty_files_and_markers(tmp_path, rows):
    write(tmp_path / "in/a.parquet", customers(0, 0))
    write(tmp_path / "in/b.parquet", customers(0, rows))
    for marker in ("_SUCCESS", ".a.parquet.crc"):
        (tmp_path / "in" / marker).write_text("marker")
    score(tmp_path / "in", tmp_path / "out")
    table = read_everywhere(tmp_path / "out")
    assert len(table) == rows
    assert {"id", "label", "score", "error"} <= set(table.column_names)


def test_files_that_differ_share_a_schema_or_are_refused_by_name(tmp_path):
    notes = [pa.nulls(1), pa.array(["b"]), pa.array(["c"], pa.large_string())]
    for row, note in enumerate(notes):
        table = customers(row, row + 1).append_column("note", note)
        write(tmp_path / f"in/{row}.parquet", table.select(table.column_names[:: (-1) ** row]))
    lacking = write(tmp_path / "in/D.parquet", customers(0, 1).remove_column(1))
    assert "D.parquet has no column" in score(tmp_path / "in", tmp_path / "out", status=2).err
    assert not (tmp_path / "out").exists()
    lacking.unlink()
    score(tmp_path / "in", tmp_path / "out")
    assert read_everywhere(tmp_path / "out")["note"].to_pylist() == [None, "b", "c"]
    write(tmp_path / "in/late.parquet", customers(0, 1).append_column("note", [[7]]))
    assert "late.parquet" in score(tmp_path / "in", tmp_path / "out", status=2).err


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_text_formats_score_as_parquet_does_and_a_bad_line_costs_a_row(tmp_path, ending):
    path, table = tmp_path / f"a.{ending}", customers()
    if ending == "csv":
        pyarrow.csv.write_csv(table, path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    path.write_text(path.read_text() + '{"id"')
    score(path, tmp_path / "out")
    found, expected = read_everywhere(tmp_path / "out"), corert.score(table, model=CHURN).to_arrow()
    assert found["score"].to_pylist() == pytest.approx([*expected["score"].to_pylist(), None])
    assert f"{path.name}: line 100" in found["error"][-1].as_py()


def test_partitions_are_mirrored_and_a_filter_leaves_the_others_alone(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    for day in (1, 2, 3):
        write(source / f"day={day}/a.parquet", customers(day, day + 1))
    score(source, out, "--filter", "day<=2", "--keep", "id", "--keep", "day")
    first = contents(out / "day=1")
    (source / "day=1/a.parquet").unlink()
    report = corert.score(source, out, model=CHURN, filter="day=3", keep=["id", "day"])
    assert (report.scored, contents(out / "day=1")) == (1, first)
    assert report.to_arrow()["day"].to_pylist() == ["1", "2", "3"]
    assert read_everywhere(out)["day"].to_pylist() == [1, 2, 3]


def test_files_with_long_names_stay_in_order_as_more_come(tmp_path):
    folder = tmp_path / "in" / ("exported-" * 26)
    for numbers in ([0, 4, 8, 10], [2, 6, 12]):
        for number in numbers:
            write(folder / f"{number}.parquet", customers(number, number + 2))
        assert corert.score(tmp_path / "in", tmp_path / "out", model=CHURN).scored == 2 * len(
            numbers
        )
    assert read_everywhere(tmp_path / "out")["id"] == customers(0, 14)["id"]


def test_a_header_that_may_be_a_row_is_refused_until_it_is_named(tmp_path):
    path, model = tmp_path / "a.csv", encoder(tmp_path / "model")
    path.write_text("tent\nboots\nstove\n")
    with pytest.raises(RefusedError, match="--header no"):
        corert.score(path, model=model)
    with pytest.raises(RefusedError, match="--header no"):
        corert.score(path, model=model, column="column0")
    assert corert.score(path, model=model, column="tent").rows == 2
    assert corert.score(path, model=model, header="no").rows == 3


@pytest.mark.parametrize(
    "texts",
    [["a tent", "boots"], pd.Series(["a tent", "boots"], ["x", "y"])],
    ids=["list", "series"],
)
def test_texts_in_memory_are_scored(tmp_path, texts):
    model = encoder(tmp_path)
    expected = corert.score({"text": list(texts)}, model=model).to_pandas()
    expected.index = pd.Series(texts).index
    pd.testing.assert_frame_equal(corert.score(texts, model=model).to_pandas(), expected)


def test_a_matrix_and_a_slice_of_a_frame_are_scored_by_their_features_alone(tmp_path):
    x, model = noise(6, WIDTH), network(tmp_path)
    frame = table_of(x).drop_columns("id").to_pandas()[2:]
    by_frame = corert.score(frame, model=model, column="*", keep=[]).to_pandas()
    by_matrix = corert.score(x, model=model, keep=[]).to_pandas()
    pd.testing.assert_frame_equal(by_frame, by_matrix[2:])
