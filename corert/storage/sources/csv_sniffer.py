"""Asking DuckDB's sniffer about a sample of CSV text."""

import csv
import io
import tempfile
from functools import cache
from typing import Any

import duckdb

from corert.storage.sources.csv_records import Record


def has_types(found: dict[str, Any]) -> bool:
    return any(column["type"] not in ("VARCHAR", "BOOLEAN") for column in found["Columns"])


def sniff_rows(records: list[Record]) -> dict[str, Any] | None:
    text = io.StringIO()
    rows = ([field[:100].strip() for field in record.fields[:100]] for record in records)
    csv.writer(text).writerows([" ".join(field.split()) for field in row] for row in rows)
    return sniff(text.getvalue(), ", delim=',', escape='\"', skip=0")


def sniff(text: str, settings: str) -> dict[str, Any] | None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".csv", newline="") as file:
        file.write(text)
        file.flush()
        arguments = f"{literal(file.name)}, quote='\"', comment='', ignore_errors=true{settings}"
        columns = ("Delimiter", "Escape", "HasHeader", "Columns")
        query = f"select {', '.join(columns)} from sniff_csv({arguments})"
        with _database().cursor() as cursor:
            try:
                return dict(zip(columns, cursor.execute(query).fetchone(), strict=True))
            except duckdb.InvalidInputException:
                return None


@cache
def _database() -> Any:
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
