"""Reading an output folder back, and showing a few of its rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from corert.errors import CorertError, RefusedError
from corert.storage.sources import open_source
from corert.storage.sources.options import ReadOptions
from corert.storage.sources.pandas_index import OUTPUT_ATTRIBUTE, index_names
from corert.storage.sources.partitions import partition_of

if TYPE_CHECKING:
    import pandas

_CELL_WIDTH = 40


def read_output(output: str, limit: int | None = None) -> pa.Table:
    tables, held = [], 0
    for table in _tables(output):
        tables.append(table)
        held += table.num_rows
        if limit is not None and held >= limit:
            break
    if not tables:
        raise RefusedError(f"{output} holds no results. Run the job first.")
    return pa.concat_tables(tables, promote_options="default").slice(0, limit)


def _tables(output: str) -> Iterator[pa.Table]:
    source = open_source(output, ReadOptions(format="parquet"))
    for file in source.list().files:
        layout = source.describe(file)
        if not file.size:
            raise _damaged(output, f"{file.name} is empty")
        if not layout.rows:
            yield pa.Table.from_batches([], layout.schema)
        with source.open(file, layout, layout.schema) as cursor:
            for rows in cursor.read(0, layout.rows):
                if rows.errors is not None:
                    raise _damaged(output, rows.errors.drop_null()[0].as_py())
                table = rows.table
                for key, value in partition_of(file.name).items():
                    if key not in table.column_names:
                        table = table.append_column(key, pa.repeat(value, table.num_rows))
                yield table


def _damaged(output: str, reason: str) -> CorertError:
    return CorertError(
        f"{output} cannot be read: {reason}. Delete that file and run the job again."
    )


def to_pandas(table: pa.Table) -> pandas.DataFrame:
    """With the input's index. Integers beside a null stay integers: floats would round ids."""
    import pandas

    gapped = {column.type for column in table.columns if column.null_count}
    exact = {kind: pandas.ArrowDtype(kind) for kind in gapped if pa.types.is_integer(kind)}
    frame = table.to_pandas(types_mapper=exact.get)
    if index := index_names(table.schema):
        frame = frame.set_index(list(index)).rename_axis(list(index.values()))
    frame.attrs[OUTPUT_ATTRIBUTE] = "output"
    return frame


def cells(table: pa.Table, most_columns: int = 8) -> list[list[str]]:
    """The column names, then each row, as short printable text. The results come last."""
    names = table.column_names
    if len(names) > most_columns:
        names = names[:3] + names[3 - most_columns :]
    columns = [
        [name] + [_short(_describe(value), name == "error") for value in table[name].to_pylist()]
        for name in names
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def as_text(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _describe(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, list):
        more = f", ... {len(value):,} in all" if len(value) > 2 else ""
        return f"[{', '.join(map(_describe, value[:2]))}{more}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_describe(item)}" for key, item in value.items()) + "}"
    return "" if value is None else str(value)


def _short(text: str, wide: bool) -> str:
    """Without control characters, which a terminal would obey."""
    width = _CELL_WIDTH * (4 if wide else 1)
    if len(text) > width:
        is_path = text.startswith("/") or "://" in text[:10]
        text = "..." + text[3 - width :] if is_path else text[: width - 3] + "..."
    return "".join(character if character.isprintable() else " " for character in text)
