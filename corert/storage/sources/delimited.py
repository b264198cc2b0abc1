"""CSV and TSV. Every column is text unless the user gives it a type."""

from collections.abc import Generator
from functools import partial

import pyarrow as pa
import pyarrow.csv

from corert.storage.sources.base import Handle, Layout, Rows
from corert.storage.sources.csv_dialect import Dialect, detect_dialect
from corert.storage.sources.csv_types import apply_types, typed_schema
from corert.storage.sources.damage import empty_layout, refusing_damage
from corert.storage.sources.text_blocks import (
    Block,
    cut_blocks,
    read_blocks,
    splits_of,
    survey_blocks,
)


def describe(handle: Handle) -> Layout:
    if not handle.file.size:
        return empty_layout(handle)
    with refusing_damage(handle, f"{handle.options.encoding} CSV"):
        dialect = detect_dialect(handle)
        schema = typed_schema(handle, dialect.names)
        texts = cut_blocks(handle, dialect.offset, dialect.line, dialect.grammar.whole, len(schema))
        surveys = list(survey_blocks(handle, texts, partial(_survey, dialect)))
    blocks, notes = [block for block, _ in surveys], dialect.notes
    if any(has_empty_rows for _, has_empty_rows in surveys):
        notes += ("Passed over rows that hold only separators.",)
    rows = sum(block.rows for block in blocks)
    return Layout(schema, rows, splits_of(blocks), (dialect, blocks), notes)


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    dialect, blocks = layout.index
    with refusing_damage(handle, f"{handle.options.encoding} CSV"):
        for block, text in read_blocks(handle, blocks[split:]):
            if not block.rows:
                continue
            rows = _parse(dialect, text, columns) if block.clean else None
            if rows is None or len(rows) != block.rows:
                rows = _parse_by_record(handle, dialect, block, text, columns)
            yield apply_types(rows, layout.schema, handle.options.decimal)


def _survey(dialect: Dialect, block: Block, text: bytes) -> tuple[Block, bool]:
    """The block with its rows counted, and whether it has rows of bare separators."""
    if (rows := _count_clean(dialect, text)) is not None:
        return block._replace(rows=rows, clean=True), False
    records = [(record.blank, len(record.fields)) for record in dialect.grammar.records(text)]
    rows = sum(not blank for blank, _ in records)
    return block._replace(rows=rows), any(blank and width > 1 for blank, width in records)


def _count_clean(dialect: Dialect, text: bytes) -> int | None:
    """The rows of a block whose only fault can be a row of the wrong width."""
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError:
        return None
    return dialect.grammar.count_plain(text) if dialect.names else None


def _parse(dialect: Dialect, text: bytes, columns: list[str]) -> Rows | None:
    """None if a row has the wrong width."""
    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(text) + 1, column_names=dialect.names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.grammar.delimiter,
            quote_char=dialect.grammar.quoted and b'"' in text and '"',
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=not text.isascii(),
            column_types=dict.fromkeys(columns, pa.string()),
            include_columns=columns,
        ),
    )
    try:
        return Rows(pyarrow.csv.read_csv(pa.BufferReader(text), *options))
    except pa.ArrowInvalid:
        return None


def _parse_by_record(
    handle: Handle, dialect: Dialect, block: Block, text: bytes, columns: list[str]
) -> Rows:
    """A bad row keeps the fields that it has, which help to find it."""
    width, line = len(dialect.names), block.line
    rows: list[list[str]] = []
    errors: list[str | None] = []
    for record in dialect.grammar.records(text):
        if not record.blank:
            problem, found = record.problem, len(record.fields)
            if not problem and (found < width or "".join(record.fields[width:]).strip()):
                problem = f"has {found} field(s), expected {width}"
            rows.append(record.fields)
            errors.append(problem and f"{handle.file.name}: line {line} {problem}")
        line += record.lines
    position = {name: index for index, name in enumerate(dialect.names)}
    arrays = [
        pa.array([row[index] if index < len(row) else None for row in rows], pa.string())
        for index in map(position.__getitem__, columns)
    ]
    return Rows(pa.table(arrays, columns), pa.array(errors, pa.string()) if any(errors) else None)
