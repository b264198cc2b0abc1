"""Damage costs the rows that have it, and failing storage costs none."""

import errno
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from corert.errors import CorertError
from corert.storage.sources import UnreadableFileError, open_source, parquet
from tests.commands import CHURN, customers, write
from tests.storage.sources.reading import read

ROWS = 12_000
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "text": [f"text {row}" for row in range(ROWS)],
        "tags": [[row % 7] * (row % 3) for row in range(ROWS)],
    }
)


def spoil(path, start, length=40):
    content = path.read_bytes()
    path.write_bytes(content[:start] + b"\xff" * length + content[start + length :])


def failed(errors):
    return [row for row, error in enumerate(errors) if error]


def test_a_damaged_page_costs_the_rest_of_its_column_in_that_group(tmp_path):
    path = tmp_path / "a.parquet"
    options = {"data_page_size": 2000, "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(TABLE, path, row_group_size=4000, **options)
    chunk = pq.read_metadata(path).row_group(1).column(1)
    spoil(path, chunk.data_page_offset + chunk.total_compressed_size * 7 // 8)
    table, errors = read(path)
    lost = failed(errors)
    assert 6000 < lost[0] < 7500
    assert lost == list(range(lost[0], 8000))
    assert "a.parquet: column 'text' is damaged" in errors[lost[0]]
    assert table.drop_columns("text").to_pylist() == TABLE.drop_columns("text").to_pylist()
    texts = [None if errors[row] else f"text {row}" for row in range(ROWS)]
    assert table["text"].to_pylist() == texts


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_damaged_arrow_batch_costs_its_rows(tmp_path, new, column):
    path, sound = tmp_path / "a.arrow", TABLE.select(["id", "text"])
    with new(path, sound.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(sound, max_chunksize=4000)
    frames = path.read_bytes().split(b"\x28\xb5\x2f\xfd")  # Three to a batch.
    spoil(path, sum(len(frame) + 4 for frame in frames[: 4 + column]) - 4, 4)
    table, errors = read(path)
    assert failed(errors) == list(range(4000, 8000))
    assert table[1 - column] == sound[1 - column]
    assert table[8000:] == sound[8000:]


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_random_damage_loses_no_row_unsaid(tmp_path, ending):
    path, sound = tmp_path / f"a.{ending}", TABLE[:300]
    if ending == "parquet":
        pq.write_table(sound, path, row_group_size=100, write_page_checksum=True)
    else:
        with pa.ipc.new_file(path, sound.schema) as writer:
            writer.write_table(sound.take(np.arange(300)), max_chunksize=100)
    content, chance, costly = path.read_bytes(), random.Random(0), 0
    for _ in range(80):
        path.write_bytes(content)
        spoil(path, chance.randrange(1000, len(content) - 2500), 4)
        try:
            table, errors = read(path)
        except UnreadableFileError:
            continue
        table.validate(full=True)
        assert len(table) == 300
        costly += any(errors)
        if ending == "parquet":  # Arrow's files have no checksums.
            good = [row for row in range(300) if not errors[row]]
            assert table.take(good).to_pylist() == sound.take(good).to_pylist()
    assert costly > 10


def test_failing_storage_is_no_damage(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    pq.write_table(TABLE, tmp_path / "a.parquet")
    monkeypatch.setattr(parquet, "_read_group", fail)
    with pytest.raises(OSError, match="Input/output"):
        read(tmp_path)


@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv", "tsv", "jsonl", "csv.gz"])
def test_a_file_of_no_bytes_is_noted(tmp_path, ending):
    (tmp_path / f"a.{ending}").touch()
    source = open_source(tmp_path)
    layout = source.describe(source.list().files[0])
    assert (layout.rows, layout.schema.names) == (0, [])
    assert f"a.{ending} is empty" in layout.notes[0]


@pytest.mark.parametrize("content", [bytes(5000), random.Random(0).randbytes(5000)], ids=len)
@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv", "jsonl", "csv.gz"])
def test_a_file_of_nonsense_is_unreadable(tmp_path, ending, content):
    (tmp_path / f"a.{ending}").write_bytes(content)
    with pytest.raises(UnreadableFileError, match=f"a.{ending}"):
        read(tmp_path)


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_text_that_is_not_utf8_costs_its_row(tmp_path, ending):
    notes = pa.array([b"a", b"\xff", b"c", b"d"]).view(pa.string())
    listed = pa.ListArray.from_arrays([0, 0, 1, 1, 4], notes)
    table = customers(0, 4).append_column("note", notes).append_column("notes", listed)
    path = tmp_path / f"a.{ending}"
    if ending == "parquet":
        pq.write_table(table, path)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    corert.score(path, tmp_path / "out", model=CHURN, max_errors="100%")
    query = f"select note, notes, error is null from '{tmp_path}/out/*.parquet'"
    assert duckdb.sql(query).fetchall() == [
        ("a", [], True),
        (None, ["a"], False),
        ("c", [], True),
        ("d", None, False),
    ]


def test_lost_values_of_any_type_can_be_written_and_read(tmp_path):
    member = pa.field("member", pa.int8(), nullable=False)
    lost = {
        "required": pa.array([{"member": 1}] * 3, pa.struct([member])),
        "vector": pa.array([[1, 2]] * 3, pa.list_(member, 2)),
        "inner": pa.array([{"v": [1]}] * 3, pa.struct({"v": pa.list_(pa.int8(), 1)})),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2), "f")),
        "category": pa.array(["a"] * 3).dictionary_encode(),
    }
    path = write(tmp_path / "a.parquet", pa.table(customers(0, 3).to_pydict() | lost))
    group = pq.read_metadata(path).row_group(0)
    for leaf in range(group.num_columns - len(lost), group.num_columns):
        spoil(path, group.column(leaf).data_page_offset, 8)
    corert.score(path, tmp_path / "out", model=CHURN, max_errors="100%")
    found = pq.read_table(tmp_path / "out")
    assert found["id"] == customers(0, 3)["id"]
    assert all("is damaged" in error for error in found["error"].to_pylist())


def test_a_damaged_part_is_not_handed_over_as_results(tmp_path):
    report = corert.score(customers(), tmp_path, model=CHURN)
    part = next(tmp_path.glob("*.parquet"))
    chunk = pq.read_metadata(part).row_group(0).column(1)
    spoil(part, chunk.data_page_offset + chunk.total_compressed_size - 4, 4)
    with pytest.raises(CorertError, match=part.name):
        report.to_arrow()


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_column_name_that_is_not_utf8_makes_its_file_unreadable(tmp_path, name):
    path, table = tmp_path / name, pa.table({"id": [1], "outer": [{"inner": 1}]})
    if name == "a.parquet":
        pq.write_table(table, path, store_schema=False)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    path.write_bytes(path.read_bytes().replace(b"inner", b"\xf3nner"))
    with pytest.raises(UnreadableFileError, match=name):
        read(path)
