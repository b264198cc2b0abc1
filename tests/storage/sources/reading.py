"""Reads a whole input the way that a job does."""

import pyarrow as pa

from corert.storage.sources import check_file, open_source, unify_schemas
from corert.storage.sources.options import ReadOptions


def read(input, required=(), **options):
    """Returns the table, and each row's read error."""
    source = open_source(input, ReadOptions(**options))
    files = source.list().files
    layouts = [source.describe(file) for file in files]
    schema = unify_schemas(layout.schema for layout in layouts)
    tables, errors = [schema.empty_table()], []
    for file, layout in zip(files, layouts, strict=True):
        check_file(file.name, layout, schema, required)
        with source.open(file, layout, schema) as cursor:
            for rows in cursor.read(0, layout.rows):
                tables.append(rows.table)
                errors += [None] * len(rows) if rows.errors is None else rows.errors.to_pylist()
    table = pa.concat_tables(tables)
    assert len(table) == sum(layout.rows for layout in layouts)
    return table, errors


def read_text(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table, errors = read(path, **options)
    return table.to_pylist(), errors
