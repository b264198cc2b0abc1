"""Data held by the calling program. It is spooled to disk, and then read like any file."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corert.errors import RefusedError
from corert.storage.sources.base import Rows, slices
from corert.storage.sources.formats import ending_of, format_of

_SAMPLE_ITEMS = 1000
_ROOTED = re.compile(r"\w+://\S*$|(~|\.{0,2})/\S+/")
_PATH_SHAPE = re.compile(r"\S*(/|\*)\S*|\S+\.[A-Za-z]\w{1,9}")


def are_texts(items: Any) -> bool:
    """Whether this is a list of strings to be scored, and not one of paths, right or mistyped.

    It is one of paths if two of these hold: one string surely is a path, half of them look like
    paths, and none reads as a sentence.
    """
    if not isinstance(items, list | tuple) or not all(isinstance(one, str) for one in items):
        return False
    items = items[:_SAMPLE_ITEMS]
    sure = [_is_path(text) for text in items]
    others = [text for text, is_path in zip(items, sure, strict=True) if not is_path]
    texts = [text for text in others if _is_address(text) or not _PATH_SHAPE.fullmatch(text)]
    has_sentence = any(len(text.split()) > 1 for text in texts)
    if any(sure):
        return has_sentence and 2 * len(texts) > len(items)
    return has_sentence or 2 * len(texts) > len(items)


def _is_address(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def _is_path(text: str) -> bool:
    format = format_of(text) if ending_of(text) and "\n" not in text else None
    if _is_address(text):
        return format not in (None, "images")
    folder = text.rpartition("/")[0]
    return bool(format or _ROOTED.match(text)) or any(map(os.path.lexists, (text, folder)))


def spool(data: Any, path: Path) -> str:
    """Writes the data as an Arrow IPC stream, and returns a hash that identifies it."""
    try:
        reader = _reader(data)
        if not reader.schema.names:
            raise RefusedError("The input has no columns.")
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, reader.schema) as writer:
            for batch in reader:
                for rows in slices(Rows(pa.Table.from_batches([batch]))):
                    writer.write_table(rows.table)
    except (
        pa.ArrowInvalid,
        pa.ArrowTypeError,
        pa.ArrowNotImplementedError,
        OverflowError,
    ) as error:
        reason = "; ".join(str(part)[:300] for part in error.args)
        raise RefusedError(f"The input cannot be turned into Arrow: {reason}") from None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _reader(data: Any) -> pa.RecordBatchReader:
    library = type(data).__module__.partition(".")[0]
    if library == "datasets" and hasattr(data, "iter"):
        return _dataset_reader(data)
    if library == "polars" and hasattr(data, "to_arrow") and hasattr(data, "columns"):
        # Its stream has string views, which fewer readers of the output understand.
        return data.to_arrow().to_reader()
    if library == "polars" and hasattr(data, "to_arrow"):
        return _table_of(data.to_arrow(), data.name).to_reader()
    if library == "pandas" and hasattr(data, "to_frame"):
        return _series_reader(data)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _table_of(data).to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    if isinstance(data, Mapping) and library != "datasets":
        for name, values in data.items():
            if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
                raise RefusedError(f"The column {name!r} is a single value. Put it in a list.")
        return pa.table({name: _column(values) for name, values in data.items()}).to_reader()
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _reader({name: data[name] for name in data.dtype.names})
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim):
        return _table_of(_column(data)).to_reader()
    raise RefusedError(
        f"The input is a {type(data).__name__}. Give a path, a glob, a list of paths, texts or "
        "dicts, an Arrow table or array, a NumPy array, a pandas or Polars DataFrame or Series, "
        "one split of a Hugging Face dataset, a dict of columns, or an Arrow stream."
    )


def _series_reader(series: Any) -> pa.RecordBatchReader:
    import pandas

    if isinstance(series, pandas.Index):
        series = pandas.Series(series)
    name = _default_name(pa.array(series).type) if series.name is None else series.name
    return _reader(series.to_frame(name))


def _column(values: Any) -> Any:
    """Each row of a NumPy array becomes one cell, with its shape."""
    if isinstance(values, np.ndarray) and values.ndim > 1:
        column = pa.array(values.reshape(-1))
        for size in values.shape[:0:-1]:
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return column
    if isinstance(values, list | tuple | np.ndarray):
        # pandas hands a missing text over as NaN.
        return pa.array(
            values, from_pandas=any(isinstance(one, str) for one in values[:_SAMPLE_ITEMS])
        )
    return values


def _table_of(column: pa.Array | pa.ChunkedArray, name: str = "") -> pa.Table:
    """Each key of dicts or structs is a column."""
    if pa.types.is_struct(column.type):
        return pa.table(column.flatten(), [field.name for field in column.type])
    return pa.table({name or _default_name(column.type): column})


def _default_name(kind: pa.DataType) -> str:
    return "text" if kind in (pa.string(), pa.large_string(), pa.string_view()) else "value"


def _dataset_reader(dataset: Any) -> pa.RecordBatchReader:
    """Through iter(), since the table behind a dataset ignores its shuffles and filters."""
    if dataset.features is None:
        raise RefusedError("The dataset has no declared features. Give it some with .cast().")
    schema = dataset.features.arrow_schema
    tables = dataset.with_format("arrow").iter(batch_size=256)
    batches = (b for table in tables for b in table.select(schema.names).cast(schema).to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)
