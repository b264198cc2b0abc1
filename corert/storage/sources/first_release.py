"""What the first release misread, so that an output that it wrote is not continued."""

import pyarrow as pa

from corert.errors import RefusedError
from corert.storage.records import Settings
from corert.storage.sources.base import INT96_MARK, InputFile, Layout
from corert.storage.sources.pandas_index import is_row_numbers
from corert.storage.sources.source import Source
from corert.storage.vectors import has_null_vector, has_vectors


def misread(
    settings: Settings, source: Source, file: InputFile, layout: Layout, rows: int
) -> str | None:
    """Why the stored rows of this unchanged file are wrong. `rows` is the ledger's count."""
    if rows != layout.rows:
        return f"{file.name} has {layout.rows:,} rows, and was read as {rows:,}."
    stored, read = settings.output_schema, settings.input_schema
    kept = [name for name in stored.names if read.get_field_index(name) >= 0]
    for name in layout.null_vectors.intersection(kept):
        if has_vectors(stored.field(name).type) and _has_null_vector(source, file, layout, name):
            return f"pyarrow cannot read the null vectors that {file.name} has in {name!r}."
    for name, _ in layout.ranges:
        is_ids = name in layout.schema.names and not is_row_numbers(layout.schema.field(name))
        if is_ids and (name in kept or len(kept) == len(read)):
            return f"The ids in the pandas index {name!r} of {file.name} were lost."
    used = read.names if "preprocess" in settings.fingerprint else kept
    for field in layout.schema:
        is_int96 = INT96_MARK in (field.metadata or ()) and field.name in used
        if is_int96 and not _fits(source, file, layout, read.field(field.name)):
            return f"The dates outside 1677 to 2262 in {field.name!r} of {file.name} were changed."
    return None


def _has_null_vector(source: Source, file: InputFile, layout: Layout, name: str) -> bool:
    with source.open(file, layout, pa.schema([layout.schema.field(name)])) as cursor:
        chunks = (one for rows in cursor.read(0, layout.rows) for one in rows.table[0].chunks)
        return any(map(has_null_vector, chunks))


def _fits(source: Source, file: InputFile, layout: Layout, field: pa.Field) -> bool:
    with source.open(file, layout, pa.schema([field])) as cursor:
        try:
            for _ in cursor.read(0, layout.rows):
                pass
        except RefusedError:
            return False
    return True
