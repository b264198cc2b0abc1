"""The bad rows of an output, grouped by cause."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corert.job.page_markup import Markup, join, table, tag
from corert.job.report_rows import cells
from corert.job.report_units import counted
from corert.storage.folder import Folder
from corert.storage.records import Part

_MOST_ERRORS = 100_000
_MOST_CAUSES = 30
_MOST_EXAMPLES = 20
_MOST_COLUMNS = 3
# What differs from row to row: a file and line, paths, quoted values other than names, numbers.
_PARTICULARS = re.compile(
    r"""([Cc]olumn '[^']*'|(?:UTF-|HTTP |status )\d+)|^.*?: (line) \d+"""
    r"""|(?<!\w)(?:'[^']*'|"[^"]*")|(?<!\S)\S*/\S+|\b\d+(?:[,.]\d+)*\b"""
)


@dataclass
class _Cause:
    count: int = 0
    examples: list[list[str]] = field(default_factory=list)


def errors_section(folder: Folder, parts: list[Part], kept: pa.Schema) -> Markup:
    total = sum(part.errors for part in parts)
    if not total:
        return tag("p", "No row has an error.")
    columns = [
        one.name for one in kept if not one.type.num_fields and "binary" not in str(one.type)
    ]
    columns = [*columns[:_MOST_COLUMNS], "error"]
    causes: dict[str, _Cause] = {}
    found = (row for part in parts if part.errors for row in _bad_rows(folder, part, columns))
    for part, position, message, row in islice(found, _MOST_ERRORS):
        cause = causes.setdefault(
            _PARTICULARS.sub(lambda m: m[1] or ("A line" if m[2] else "…"), message[:1000])[:200],
            _Cause(),
        )
        cause.count += 1
        if len(cause.examples) < _MOST_EXAMPLES:
            cause.examples.append([*_origin(part, position), *cells(row)[1]])
    ranked = sorted(causes.items(), key=lambda item: -item[1].count)
    pieces = []
    if (seen := sum(cause.count for cause in causes.values())) < total:
        pieces.append(tag("p", f"These are the first {seen:,} of {total:,} errors."))
    for rank, (name, cause) in enumerate(ranked[:_MOST_CAUSES]):
        heading = tag("summary", tag("b", counted(cause.count, "row")), ": ", name)
        rows = table([["input file", "row", *columns], *cause.examples])
        more = cause.count - len(cause.examples)
        rest = tag("p", f"And {more:,} more." if more else "", class_="faint")
        pieces.append(tag("details", heading, rows, rest, **({"open": ""} if rank < 3 else {})))
    if len(ranked) > _MOST_CAUSES:
        pieces.append(tag("p", f"And {len(ranked) - _MOST_CAUSES:,} rarer causes."))
    return join(pieces)


def _bad_rows(
    folder: Folder, part: Part, columns: list[str]
) -> Iterator[tuple[Part, int, str, pa.RecordBatch]]:
    try:
        file = folder.open(part.name)
    except FileNotFoundError:
        return  # A running job has replaced it.
    with file:
        start = 0
        for batch in pq.ParquetFile(file).iter_batches(4096, columns=columns, use_threads=False):
            for index in pc.indices_nonzero(batch["error"].is_valid()).to_pylist():
                yield part, start + index, batch["error"][index].as_py(), batch.slice(index, 1)
            start += batch.num_rows


def _origin(part: Part, position: int) -> tuple[str, str]:
    """The input file of a part's row, and its number there, from 1."""
    for extent in part.extents:
        if position < extent.rows:
            return extent.name, f"{extent.start + position + 1:,}"
        position -= extent.rows
    raise IndexError(position)
