"""Data held by the calling program. It is spooled to disk, and then read like any file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from corert.errors import RefusedError
from corert.storage.sources.base import slices


def spool(data: Any, path: Path) -> str:
    """Writes the data as an Arrow IPC stream, and returns a hash that identifies it."""
    try:
        reader = _reader(data)
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, reader.schema) as writer:
            for batch in reader:
                for rows in slices(pa.Table.from_batches([batch])):
                    writer.write_table(rows.table)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        reason = "; ".join(map(str, error.args))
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
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    if isinstance(data, Mapping) and library != "datasets":
        return pa.table(dict(data)).to_reader()
    raise RefusedError(
        f"The input is a {type(data).__name__}. Give a path, a glob, a list of paths, an Arrow "
        "table, a pandas or Polars DataFrame, one split of a Hugging Face dataset, a dict of "
        "columns, or anything with the Arrow stream interface."
    )


def _dataset_reader(dataset: Any) -> pa.RecordBatchReader:
    """Through iter(), since the table behind a dataset ignores its shuffles and filters."""
    if dataset.features is None:
        raise RefusedError("The dataset has no declared features. Give it some with .cast().")
    schema = dataset.features.arrow_schema
    tables = dataset.with_format("arrow").iter(batch_size=256)
    batches = (b for table in tables for b in table.select(schema.names).cast(schema).to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)
