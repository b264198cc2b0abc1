"""What holds for every format, and the binary formats' own cases."""

import bz2
import gzip
import json
import lzma
import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from corert.errors import RefusedError
from corert.storage.sources import UnreadableFileError, open_source, parquet, text_blocks
from corert.storage.sources.base import BATCH_BYTES
from corert.storage.sources.memory import are_texts
from tests.storage.sources.reading import read

TABLE = pa.table({"id": [f"{i:04}" for i in range(900)], "a.b": ['é, "x"\ny', "z", ""] * 300})


def write_ipc(new):
    def write(table, path):
        with new(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=70)

    return write


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=250),
    "arrow": write_ipc(pa.ipc.new_file),
    "arrows": write_ipc(pa.ipc.new_stream),
    "csv": pyarrow.csv.write_csv,
    "tsv": lambda table, path: path.write_text(table.to_pandas().to_csv(sep="\t", index=False)),
    "jsonl": lambda table, path: path.write_text("\n".join(map(json.dumps, table.to_pylist()))),
}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
ENDINGS = [*WRITERS, "csv.gz", "tsv.bz2", "jsonl.zst", "csv.xz", "arrow.gz", "parquet.gz"]


def write(folder, ending, table=TABLE):
    format, _, codec = ending.partition(".")
    path = folder / f"data.{ending}"
    WRITERS[format](table, path)
    if codec and format != "parquet":  # Parquet's name only tells how its pages are compressed.
        path.write_bytes(COMPRESSORS[codec](path.read_bytes()))
    return path


@pytest.mark.parametrize("ending", ENDINGS)
def test_any_range_of_any_columns(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 1000)
    source = open_source(write(tmp_path, ending))
    (file,) = source.list().files
    layout = pickle.loads(pickle.dumps(source.describe(file)))
    assert layout.rows == len(TABLE)
    assert len(layout.splits) > 3 or ending.startswith(("arrows", "arrow."))
    chance = random.Random(0)
    for columns in (["a.b", "id"], ["a.b"]):
        expected = TABLE.select(columns)
        with source.open(file, layout, expected.schema) as cursor:
            for _ in range(12):
                start, stop = sorted(chance.sample(range(len(TABLE) + 1), 2))
                found = pa.concat_tables(rows.table for rows in cursor.read(start, stop))
                assert found == expected[start:stop]


@pytest.mark.parametrize("ending", ["parquet", "arrow", "csv.gz", "jsonl.zst", "csv.xz"])
def test_a_file_cut_short_is_refused_by_name(tmp_path, ending):
    path = write(tmp_path, ending)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableFileError, match=f"{path.name} cannot be read as"):
        read(path)


@pytest.mark.parametrize("nested", [False, True])
def test_large_rows_come_in_small_batches(tmp_path, nested):
    """They are all alike, so the footer's sizes say nothing of what they decode to."""
    cell = bytes(1 << 19)
    chunk = pa.array([{"bytes": cell, "path": "p"} if nested else cell] * 10)
    pq.write_table(pa.table({"image": pa.chunked_array([chunk] * 30)}), tmp_path / "a.parquet")
    source = open_source(tmp_path)
    (file,) = source.list().files
    layout = source.describe(file)
    with source.open(file, layout, layout.schema) as cursor:
        sizes = [(len(r), r.table.get_total_buffer_size()) for r in cursor.read(0, layout.rows)]
    assert sum(rows for rows, _ in sizes) == 300
    assert max(size for _, size in sizes) < 2 * BATCH_BYTES


def test_a_folder_of_pictures(tmp_path):
    (tmp_path / "cats").mkdir()
    for name in ("cats/10.JPEG", "cats/9.png"):
        (tmp_path / name).write_bytes(name.encode())
    assert read(tmp_path)[0].to_pylist() == [
        {"path": str(tmp_path / name), "image": name.encode()}
        for name in ("cats/9.png", "cats/10.JPEG")
    ]


@pytest.mark.parametrize(
    "make",
    [lambda t: t, pa.Table.to_reader, pa.Table.to_pandas, pl.from_arrow, pa.Table.to_pydict],
    ids=["table", "stream", "pandas", "polars", "dict"],
)
def test_data_in_memory(make):
    assert read(make(TABLE))[0].to_pylist() == TABLE.to_pylist()


TEXTS = ["a tent", None, "boots"]
GRID = np.arange(12).reshape(2, 3, 2)
COLUMNS = {
    "list": (TEXTS, {"text": TEXTS}),
    "list with NaN": (["a tent", float("nan"), "boots"], {"text": TEXTS}),
    "pandas": (pd.Series(TEXTS), {"text": TEXTS}),
    "pandas with a name": (pd.Series(TEXTS, name="note"), {"note": TEXTS}),
    "pandas index": (pd.Index(TEXTS), {"text": TEXTS}),
    "polars": (pl.Series(TEXTS), {"text": TEXTS}),
    "polars with a name": (pl.Series("note", TEXTS), {"note": TEXTS}),
    "arrow": (pa.array(TEXTS), {"text": TEXTS}),
    "chunks": (pa.chunked_array([TEXTS[:1], TEXTS[1:]]), {"text": TEXTS}),
    "numpy texts": (np.array(["a", "bc"]), {"text": ["a", "bc"]}),
    "numpy objects": (np.array(TEXTS, object), {"text": TEXTS}),
    "numpy grid": (GRID.T, {"value": GRID.T.tolist()}),
    "numpy records": (np.rec.fromarrays([[1, 2], [3, 4]], names="a,b"), {"a": [1, 2], "b": [3, 4]}),
    "lists": ([[1, 2], [3, 4]], {"value": [[1, 2], [3, 4]]}),
    "dicts": ([{"a": 1}, {"b": "x", "a": 2}], {"a": [1, 2], "b": [None, "x"]}),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_and_rows_in_memory(kind):
    data, expected = COLUMNS[kind]
    assert read(data)[0].to_pydict() == expected


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (["Great tent.", "It broke"], True),
        (["tent", "boots"], True),
        (["tent", "n/a", "", "x" * 5000, "a\0b"], True),
        (["a good tent", "here", "boots"], True),
        (["https://example.org/cat.jpg"], True),
        (["reviews.parqet"], False),
        (["my reviews.csv", "more reviews.csv"], False),
        (["data/january", "data/february"], False),
        (["here", "hre", "heer"], False),
        (["s3://bucket", "s3://bucket2"], False),
        (["part-*"], False),
        (["here/my data", "/mnt/all of it"], False),
        (["N/A", "it broke"], True),
        ([], False),
    ],
)
def test_texts_are_told_from_paths(tmp_path, monkeypatch, items, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    assert are_texts(items) is expected


def test_a_hugging_face_dataset_is_read_as_shuffled():
    datasets = pytest.importorskip("datasets.arrow_dataset")
    dataset = datasets.Dataset(TABLE).shuffle(seed=0).select(range(300))
    assert read(dataset)[0].to_pylist() == list(dataset)


def test_data_in_memory_is_identified_by_content():
    def identity(data):
        return open_source(data).list().files[0].identity

    assert identity({"a": [1, 2]}) == identity({"a": [1, 2]}) != identity({"a": [1, 3]})


@pytest.mark.parametrize("data", [42, pd.DataFrame({"mixed": [1, "a"]})], ids=["number", "mixed"])
def test_what_is_not_a_table_is_refused(data):
    with pytest.raises(RefusedError, match="Arrow"):
        open_source(data)


@pytest.mark.parametrize("value", ["one text", 7])
def test_a_single_value_is_no_column(value):
    with pytest.raises(RefusedError, match="'text' is a single value"):
        open_source({"text": value})


def test_a_column_is_found_behind_nested_ones(tmp_path):
    pair = pa.struct({"a": pa.int8(), "b": pa.list_(pa.struct({"c": pa.int8(), "d": pa.null()}))})
    kinds = [
        pair,
        pa.map_(pa.string(), pair),
        pa.list_(pair, 1),
        pa.dictionary(pa.int8(), pa.string()),
        pa.opaque(pair, "name", "vendor"),
        pa.fixed_shape_tensor(pa.float32(), [2, 2]),
    ]
    columns = {f"c{index}": pa.nulls(0, kind) for index, kind in enumerate(kinds)}
    schema = pa.schema({**{name: each.type for name, each in columns.items()}, "x": pa.int64()})
    pq.write_table(schema.empty_table(), tmp_path / "a.parquet")
    with pq.ParquetFile(tmp_path / "a.parquet") as file:
        paths = file.reader.column_paths
        for name in schema.names:
            expected = [index for index, path in enumerate(paths) if path[0] == name]
            assert parquet._select(file.schema_arrow, [name]).leaves == expected


def test_a_file_that_is_rewritten_does_not_mislead_the_reading_of_others(tmp_path):
    table = pa.table({"id": [1], "x": [2], "z": [3]})
    for name in "ab":
        pq.write_table(table, tmp_path / f"{name}.parquet")
    source = open_source(tmp_path)
    first, second = source.list().files
    layout, wanted = source.describe(first), table.select(["id", "x"])
    pq.write_table(table.select(["z", "x", "id"]), tmp_path / "a.parquet")
    schema = wanted.schema
    list(source.open(first, layout, schema).read(0, 1))
    assert next(source.open(second, layout, schema).read(0, 1)).table == wanted
