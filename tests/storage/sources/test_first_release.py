"""Which files the first release misread. It took each file's schema from pyarrow's defaults."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corert.storage.records import Settings
from corert.storage.sources import check_file, open_source
from corert.storage.sources.first_release import misread

SPARK = {"org.apache.spark.sql.parquet.row.metadata": '{"fields": []}'}


def reason(path, schema, rows, kept=None):
    output = pa.schema([field for field in schema if kept is None or field.name in kept])
    source = open_source(path)
    (file,) = source.list().files
    layout = source.describe(file)
    check_file(file.name, layout, schema)
    return misread(Settings({}, schema, output, "", "", ""), source, file, layout, rows)


@pytest.mark.parametrize("metadata", [SPARK, {}], ids=["spark", "other"])
@pytest.mark.parametrize("year", [2026, 9999])
def test_far_dates_were_changed(tmp_path, year, metadata):
    path = tmp_path / "a.parquet"
    table = pa.table({"id": [1], "at": [[datetime(year, 1, 1)]]}, metadata=metadata)
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)
    stored = pq.read_schema(path)
    assert ("'at'" in (reason(path, stored, 1) or "")) == (year == 9999)
    assert reason(path, stored, 1, kept=["id"]) is None


@pytest.mark.parametrize("name", ["customer", None])
def test_ids_were_lost_but_row_numbers_do_not_count(tmp_path, name):
    path = tmp_path / "a.parquet"
    pd.DataFrame({"a": [1, 2], "b": 3}, pd.RangeIndex(5, 7, name=name)).to_parquet(path)
    assert ("'customer'" in (reason(path, pq.read_schema(path), 2) or "")) == bool(name)
    assert reason(path, pq.read_schema(path), 2, kept=["a"]) is None


@pytest.mark.parametrize("second", [None, [None]])
def test_null_vectors_could_not_be_read(tmp_path, second):
    table = pa.table({"v": pa.array([[1], second], pa.list_(pa.int8(), 1))})
    pq.write_table(table, tmp_path / "a.parquet")
    assert ("'v'" in (reason(tmp_path, table.schema, 2) or "")) == (second is None)


def test_rows_were_lost(tmp_path):
    (tmp_path / "a.csv").write_text('"text"\n"a"\n\n"b"\n')
    schema = pa.schema({"text": pa.string()})
    assert reason(tmp_path, schema, 2) == "a.csv has 3 rows, and was read as 2."
    assert reason(tmp_path, schema, 3) is None
