"""CSV and TSV. Every column is text unless the user gives it a type."""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from corert.storage.sources.base import Handle, Layout, Rows, UnreadableFileError
from corert.storage.sources.csv_dialect import Dialect, detect_dialect
from corert.storage.sources.csv_records import Record
from corert.storage.sources.csv_totals import is_row_of_totals, may_end_in_totals
from corert.storage.sources.csv_types import apply_types, typed_schema
from corert.storage.sources.damage import empty_layout, refusing_damage
from corert.storage.sources.text_blocks import (
    Block,
    cut_blocks,
    read_blocks,
    splits_of,
    survey_blocks,
)


class _Survey(NamedTuple):
    block: Block
    """With its rows counted."""
    may_end_in_totals: bool
    empty: int = 0
    """How many of its rows have only empty cells."""
    empty_at_end: int = 0
    has_gaps: bool = False
    """Whether it has records of bare separators that are no rows."""
    bad: int = 0
    """How many of its records are malformed."""
    other_escape: bool = False
    """Whether one of those has a quote that the other escape reads in another way."""


def describe(handle: Handle) -> Layout:
    if not handle.file.size:
        return empty_layout(handle)
    with refusing_damage(handle, f"{handle.options.encoding} CSV"):
        dialect = detect_dialect(handle)
        schema = typed_schema(handle, dialect.names)
        dialect, surveys = _scan_with_best_quoting(handle, dialect)
        blocks, notes = [survey.block for survey in surveys], dialect.notes
        padding = 0 if dialect.exact else _count_padding(dialect, surveys)
        if padding or any(survey.has_gaps for survey in surveys):
            notes += ("Passed over rows that are empty or hold only separators.",)
        rows = sum(block.rows for block in blocks) - padding
        if not rows and not dialect.names:
            return empty_layout(handle)
        may_have_totals = rows > 2 and len(schema) > 1 and surveys[-1].may_end_in_totals
        if may_have_totals and _ends_in_totals(handle, dialect, blocks, rows):
            notes += (f"Passed over the row of totals at the end of {handle.file.name}.",)
            rows -= 1
    splits = tuple(split for split in splits_of(blocks) if split < rows) or (0,)
    return Layout(schema, rows, splits, (dialect, blocks), notes, doubt=dialect.doubt)


def read(
    handle: Handle, layout: Layout, columns: list[str], split: int
) -> Generator[Rows, None, None]:
    dialect, blocks = layout.index
    with refusing_damage(handle, f"{handle.options.encoding} CSV"):
        for rows in _read_cells(handle, dialect, blocks[split:], columns):
            yield apply_types(rows, layout.schema, handle.options.decimal)


def _read_cells(
    handle: Handle, dialect: Dialect, blocks: list[Block], columns: list[str]
) -> Iterator[Rows]:
    for block, text in read_blocks(handle, blocks):
        if block.rows:
            rows = _parse(dialect, text, columns) if block.clean else None
            if rows is None or len(rows) != block.rows:
                rows = _parse_by_record(handle, dialect, block, text, columns)
            yield rows


def _scan_with_best_quoting(handle: Handle, dialect: Dialect) -> tuple[Dialect, list[_Survey]]:
    """The first quote of its kind may lie far beyond the sample that the dialect comes from."""
    escaped = replace(dialect.grammar, backslash=not dialect.grammar.backslash)
    literal = [replace(dialect.grammar, quoted=False)] if dialect.quotes_may_be_text else []
    scans, failure = [], None
    try:
        surveys = _scan(handle, dialect)
        scans.append((dialect, surveys))
        others = [escaped] if any(survey.other_escape for survey in surveys) else []
        others += literal if any(survey.bad for survey in surveys) else []
    except UnreadableFileError as error:  # Read in the wrong way, a quote can stay open for good.
        others, failure = [escaped, *literal], error
    for other in (replace(dialect, grammar=grammar) for grammar in others):
        with suppress(UnreadableFileError):
            scans.append((other, _scan(handle, other)))
    if failure and not scans:
        raise failure
    return min(scans, key=lambda scan: sum(survey.bad for survey in scan[1]))


def _scan(handle: Handle, dialect: Dialect) -> list[_Survey]:
    whole, width = dialect.grammar.whole, len(dialect.names)
    texts = cut_blocks(handle, dialect.offset, dialect.line, whole, width)
    return list(survey_blocks(handle, texts, partial(_survey, dialect)))


def _survey(dialect: Dialect, block: Block, text: bytes) -> _Survey:
    totals = may_end_in_totals(text)
    has_units = dialect.has_units and block.offset == dialect.offset
    if not has_units and (count := _count_clean(dialect, text)) is not None:
        return _Survey(block._replace(rows=count, clean=True), totals)
    escapes = (b'\\"', b'""') if dialect.grammar.backslash else (b'\\"',)
    rows = empty = empty_at_end = bad = 0
    has_gaps = other_escape = False
    for record in dialect.grammar.records(text):
        if not dialect.is_row(record):
            has_gaps |= len(record.fields) > 1
            continue
        rows += 1
        empty += record.blank
        empty_at_end = empty_at_end + 1 if record.blank else 0
        if not record.well_quoted or _has_wrong_width(dialect, record):
            bad += 1
            other_escape |= any(one in text[record.start : record.end] for one in escapes)
    block = block._replace(rows=rows)
    return _Survey(block, totals, empty, empty_at_end, has_gaps, bad, other_escape)


def _has_wrong_width(dialect: Dialect, record: Record) -> bool:
    width = len(dialect.names)
    return len(record.fields) < width or bool("".join(record.fields[width:]).strip())


def _count_clean(dialect: Dialect, text: bytes) -> int | None:
    """The rows of a block whose only fault can be a row of the wrong width."""
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError:
        return None
    if not dialect.names:
        return None
    return dialect.grammar.count_plain(text, dialect.empty_rows and len(dialect.names) == 1)


def _count_padding(dialect: Dialect, surveys: list[_Survey]) -> int:
    """The empty rows at the end, unless those higher up in a lone column show them to be nulls."""
    count = 0
    for survey in reversed(surveys):
        count += survey.empty_at_end
        if survey.empty_at_end < survey.block.rows:
            break
    has_nulls = len(dialect.names) == 1 and count < sum(survey.empty for survey in surveys)
    return 0 if has_nulls else count


def _ends_in_totals(handle: Handle, dialect: Dialect, blocks: list[Block], rows: int) -> bool:
    def tables(columns: list[str], first: int, stop: int) -> Iterator[pa.Table]:
        left = stop - splits[first]
        for found in _read_cells(handle, dialect, blocks[first:], columns):
            if left > 0:
                yield found.table[:left]
            left -= len(found)

    splits = splits_of(blocks)
    *_, table = tables(list(dialect.names), bisect_right(splits, rows - 1) - 1, rows)
    (last,) = table[-1:].to_pylist()
    return is_row_of_totals(last, lambda name: (one[name] for one in tables([name], 0, rows - 1)))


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
        if dialect.is_row(record):
            problem = record.problem
            if not problem and _has_wrong_width(dialect, record):
                problem = f"has {len(record.fields)} field(s), expected {width}"
            if dialect.has_units and block.offset == dialect.offset and not rows:
                problem = "has words, such as units, where the other rows have numbers"
            rows.append(record.fields)
            errors.append(problem and f"{handle.file.name}: line {line} {problem}")
        line += record.lines
    position = {name: index for index, name in enumerate(dialect.names)}
    arrays = [
        pa.array([row[index] if index < len(row) else None for row in rows], pa.string())
        for index in map(position.__getitem__, columns)
    ]
    return Rows(pa.table(arrays, columns), pa.array(errors, pa.string()) if any(errors) else None)
