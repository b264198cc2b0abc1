"""Spark writes a table, corert scores it, and Spark reads the same table back."""

import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.commands import CHURN, customers
from tests.storage.sources.test_whole_jobs import read_everywhere

pytestmark = pytest.mark.slow

FAR = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1600, 1, 1)]
INSTANTS = [time.replace(tzinfo=UTC) - timedelta(days=1) for time in FAR]
COLUMNS = {
    "boolean": [True, False],
    "tinyint": [-128, 127],
    "smallint": [-32768, 1],
    "int": [2**31 - 1, 0],
    "bigint": [2**53 + 1, -(2**63)],
    "float": [0.5, float("inf")],
    "double": [0.1, -0.0],
    "decimal(5,2)": [Decimal("999.99"), Decimal("-0.01")],
    "decimal(18,0)": [Decimal(10**18 - 1), Decimal(0)],
    "decimal(38,10)": [Decimal("1234567890123456789.0123456789"), Decimal(1)],
    "string": ["café", ""],
    "binary": [b"\xff\0", b""],
    "date": [date(9999, 12, 31), date(1, 1, 1)],
    "timestamp": INSTANTS,
    "timestamp_ntz": FAR,
    "interval day to second": [timedelta(1, 2, 3), timedelta(0)],
    "array<timestamp>": [INSTANTS, []],
    "array<array<string>>": [[["a", None], None], [[]]],
    "map<string,timestamp>": [{"a": INSTANTS[0], "b": None}, {}],
    "struct<at:timestamp,local:timestamp_ntz>": [(INSTANTS[1], FAR[0]), (None, None)],
}


@pytest.fixture(scope="module")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "America/New_York",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def table_of_every_type(spark):
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql.types import DataType, StructType

    schema, columns = StructType(), []
    for name, values in customers(0, 3).to_pydict().items():
        schema.add(name, {int: "long", float: "double", str: "string"}[type(values[0])])
        columns.append(values)
    for number, (kind, values) in enumerate(COLUMNS.items()):
        schema.add(f"c{number}", DataType.fromDDL(kind))
        columns.append([*values, None])
    schema.add("vector", VectorUDT(), metadata={"comment": "two features"})
    columns.append([Vectors.dense(1, 2), Vectors.sparse(2, {1: 5}), None])
    schema.add("day", "integer")
    columns.append([1, 2, 2])
    frame = spark.createDataFrame(list(zip(*columns, strict=True)), schema)
    made = ("interval '1-2' year to month as span", "array(vector) as vectors")
    return frame.selectExpr("*", *made, """parse_json('{"a": [1]}') as variant""")


@pytest.mark.parametrize("calendar", ["CORRECTED", "LEGACY"])
def test_spark_reads_back_what_it_wrote(spark, tmp_path, calendar):
    for kind in ("datetime", "int96"):
        spark.conf.set(f"spark.sql.parquet.{kind}RebaseModeInWrite", calendar)
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", calendar == "LEGACY")
    source, out = str(tmp_path / "in"), str(tmp_path / "out")
    table_of_every_type(spark).write.partitionBy("day").parquet(source)
    command = [sys.executable, "-m", "corert", "score", source, out, "--model", CHURN]
    subprocess.run(command, check=True, timeout=240)
    given, scored = spark.read.parquet(source), spark.read.parquet(out)
    kept = scored.select(*given.columns)
    assert kept.schema == given.schema

    def rows(frame):
        texts = {name: frame[name].cast("string") for name in ("span", "variant")}
        return frame.withColumns(texts).orderBy("id").collect()

    assert rows(kept) == rows(given)
    table = pq.read_table(out).sort_by("id")
    results = scored.orderBy("id").select("label", "score", "error").collect()
    assert [row.asDict() for row in results] == table.select(
        ["label", "score", "error"]
    ).to_pylist()
    assert table["error"].null_count == 3
    if calendar == "CORRECTED":  # Only Spark has the other one.
        read_everywhere(out)
        instants = table[f"c{list(COLUMNS).index('timestamp')}"]
        assert instants.combine_chunks() == pa.array([*INSTANTS, None])
