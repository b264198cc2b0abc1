"""Benchmark inputs, grown from the public data to any size with no two rows alike."""

import csv
import io
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageChops
from pyarrow import csv as arrow_csv
from pyarrow import parquet

Columns = dict[str, object]
Maker = Callable[[Path, range], Columns]  # the data folder and the row numbers


@cache
def _news(data: Path) -> list[tuple[str, str]]:
    with (data / "news.csv").open(newline="", encoding="utf-8") as file:
        return list(dict.fromkeys((title, body) for _, title, body in csv.reader(file)))


def _item(data: Path, row: int) -> list[str]:
    """A news item's words, rotated by one for each time that it was used before."""
    turn, index = divmod(row, len(_news(data)))
    words = " ".join(_news(data)[index]).split()
    laps, turn = divmod(turn, len(words))
    return words[turn:] + words[:turn] + ([str(laps)] if laps else [])


def news(data: Path, rows: range) -> Columns:
    return {"text": [" ".join(_item(data, row)) for row in rows]}


def documents(data: Path, rows: range) -> Columns:
    """Six to twelve items each: some fit in 512 tokens and some are cut."""
    return {
        "text": [
            " ".join(word for part in range(6 + row % 7) for word in _item(data, 12 * row + part))
            for row in rows
        ]
    }


def queries(data: Path, rows: range) -> Columns:
    words = [word for item in _news(data) for word in item[1].split() if word.isalpha()]
    picks = np.random.default_rng(rows.start).integers(len(words), size=(len(rows), 5))
    return {"text": [" ".join(words[index] for index in pick) for pick in picks]}


def pairs(data: Path, rows: range) -> Columns:
    """Ten passages for each query."""
    titles = [_news(data)[row // 10 * 10 % len(_news(data))][0] for row in rows]
    return {"query": titles, "passage": news(data, rows)["text"]}


def _jpeg(data: Path, row: int, size: tuple[int, int] | None) -> bytes:
    """A picture, shifted by a pixel for each time that it was used before."""
    paths = sorted((data / "images").iterdir())
    turn, index = divmod(row, len(paths))
    if not turn and not size:
        return paths[index].read_bytes()
    encoded = io.BytesIO()
    with Image.open(paths[index]) as original:
        image = ImageChops.offset(original, turn, 0)
        if size:
            image.resize(size, Image.Resampling.BILINEAR).save(encoded, "JPEG", quality=92)
        else:
            image.save(encoded, "JPEG", qtables=getattr(original, "quantization", None))
    return encoded.getvalue()


def pictures(data: Path, rows: range) -> Columns:
    return {"image": [_jpeg(data, row, None) for row in rows]}


def photos(data: Path, rows: range) -> Columns:
    return {"image": [_jpeg(data, row, (4000, 3000)) for row in rows]}


def feature_names(count: int) -> list[str]:
    return [f"f{index}" for index in range(count)]


def features(count: int) -> Maker:
    def make(data: Path, rows: range) -> Columns:
        values = np.random.default_rng(rows.start).standard_normal((count, len(rows)), np.float32)
        return dict(zip(feature_names(count), values, strict=True))

    return make


def _write_arrow(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=65536)


def _write_jsonl(table: pa.Table, path: Path) -> None:
    import polars

    polars.DataFrame(table).write_ndjson(path)


def _write_images(table: pa.Table, path: Path) -> None:
    for row in table.to_pylist():
        path.with_name(f"{row['id']:07}.jpg").write_bytes(row["image"])


WRITERS: dict[str, Callable[[pa.Table, Path], None]] = {
    "parquet": lambda table, path: parquet.write_table(table, path, row_group_size=len(table)),
    "csv": arrow_csv.write_csv,
    "jsonl": _write_jsonl,
    "arrow": _write_arrow,
    "images": _write_images,
}


def write_input(folder: Path, data: Path, make: Maker, rows: int, files: int, format: str) -> None:
    for index in range(files):
        part = range(rows * index // files, rows * (index + 1) // files)
        table = pa.table({"id": np.arange(part.start, part.stop), **make(data, part)})
        WRITERS[format](table, folder / f"part-{index:05}.{format}")
