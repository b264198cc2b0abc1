"""How a CSV file is written: DuckDB's sniffer finds the separator and the escape."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from corert.errors import RefusedError
from corert.storage.sources.base import Handle, UnreadableFileError
from corert.storage.sources.csv_header import is_row_of_units, judge_first_record
from corert.storage.sources.csv_records import NO_DELIMITER, Grammar, Record
from corert.storage.sources.csv_sniffer import has_types, literal, sniff, sniff_rows
from corert.storage.sources.text_blocks import BLOCK_BYTES, count_lines, read_head

_SAMPLE_RECORDS = 200
_SAMPLE_BYTES = 16 << 10
_MOST_TITLE_RECORDS = 30
_SPARK_NAME = re.compile(r"part-\d{5,}-.*[0-9a-f]{12}.*[-.]c\d{3,}\.csv")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}


@dataclass(frozen=True)
class Dialect:
    grammar: Grammar
    names: tuple[str, ...] = ()
    offset: int = 0
    """Where the rows start."""
    line: int = 1
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    empty_rows: bool = False
    """Whether a record of empty cells is a row, as programs write one, and not a gap."""
    exact: bool = False
    """Whether that holds at the end too, where spreadsheets and editors leave such lines."""
    has_units: bool = False
    """Whether the first row only gives the columns' units."""
    quotes_may_be_text: bool = False
    """Between tabs they often are, and this file's start has none to tell by."""

    def is_row(self, record: Record) -> bool:
        return not record.blank or (self.empty_rows and len(record.fields) == len(self.names))


def detect_dialect(handle: Handle) -> Dialect:
    head = read_head(handle, BLOCK_BYTES)
    _refuse_binary(handle, head[:1024])
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    delimiter = _given_delimiter(handle)
    if handle.options.skip_rows:
        start += sum(map(len, head[start:].splitlines(True)[: handle.options.skip_rows]))
    elif hint := re.match(rb'"?sep=([\t -~])"?(\r\n|\r|\n)', head[start:]):  # Written for Excel.
        delimiter, start = delimiter or hint[1].decode(), start + hint.end()
    text = head[start:]
    if not text.strip():
        return Dialect(Grammar(delimiter or ","), offset=start)
    grammar = _detect_grammar(text, delimiter, "\t" if handle.options.format == "tsv" else ",")
    if _SPARK_NAME.search(handle.file.name) and grammar.quoted:
        # Spark doubles a backslash within quotes, also in a file that has no quote to escape.
        as_spark = replace(grammar, backslash=True)
        sample = text[: text.rfind(b"\n", 0, _SAMPLE_BYTES) + 1]
        grammar = grammar if as_spark.has_stray_quotes(sample) else as_spark
    records = _sample(grammar, text)
    title = 0 if handle.options.skip_rows is not None else _count_title(handle, records)
    table = [record for record in records[title:] if not record.blank]
    if not table:
        return Dialect(grammar, offset=start)
    if len(table[0].fields) == 1 and delimiter is None:
        grammar = replace(grammar, delimiter=NO_DELIMITER)
    notes = []
    if title:
        lines = count_lines(head[: start + table[0].start])
        notes.append(f"Passed over {lines} line(s) above the table; --skip-rows changes that.")
    if (word := handle.options.header) is None:
        is_header, doubt = judge_first_record(handle.file.name, table)
    else:
        is_header, doubt = word.lower() in ("yes", "true"), None
    if is_header:
        names, offset = _header(table), start + table[0].end
        if offset >= BLOCK_BYTES or table[0].problem:
            problem = table[0].problem or "is over 1 MiB long"
            raise RefusedError(f"The header of {handle.file.name} {problem}.")
    else:
        names = _names_without_header(handle, table[0])
        offset = start + (table[0].start if title else 0)
        if word is None:
            notes.append("Found no header, so the columns are column0, column1, ...; see --header.")
    # pyarrow and R quote every text, and spreadsheets only where they must.
    is_quoted_needlessly = bool(re.match(rb'"[^",;\t|\r\n]*"(?!")', text[table[0].start :]))
    if len(names) == 1:
        empty_rows = b"\r\r\n" not in text
    else:
        has_gaps = any(record.blank and len(record.fields) == 1 for record in records[:-1])
        as_excel = text[: table[0].end].endswith(b"\r\n") and not is_quoted_needlessly
        empty_rows = not (start or title or has_gaps or as_excel)
    return Dialect(
        *(grammar, _distinct(names), offset, count_lines(head[:offset]) + 1, tuple(notes), doubt),
        empty_rows=empty_rows,
        exact=is_quoted_needlessly,
        has_units=is_header and len(table) > 1 and is_row_of_units(table[1:]),
        quotes_may_be_text=grammar.delimiter == "\t" and b'"' not in text,
    )


def _refuse_binary(handle: Handle, head: bytes) -> None:
    zeros = head.count(0)
    if 3 * zeros > len(head) or (zeros and head.decode(errors="replace").count("\ufffd") > 100):
        raise UnreadableFileError(
            f"{handle.file.name} does not hold text. Mend the file, or leave it out of the input. "
            "If it is UTF-16, give --encoding utf-16-le."
        )


def _given_delimiter(handle: Handle) -> str | None:
    given = handle.options.delimiter
    delimiter = given and _DELIMITER_NAMES.get(given.lower(), given)
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise RefusedError(f"--delimiter must be one ASCII character, tab or none, not {given!r}.")
    return delimiter


def _detect_grammar(text: bytes, given: str | None, usual: str) -> Grammar:
    """A title misleads the sniffer, so it gets a second look without the first lines."""
    lines = [line.decode(errors="replace").replace("\0", " ") for line in text.splitlines()]
    # The sample ends where no quote is open, if there is such a place.
    quotes = accumulate(line.count('"') for line in lines)
    ends = [number for number, count in enumerate(quotes, 1) if count % 2 == 0]
    lines = lines[: max([_MOST_TITLE_RECORDS * 2, *ends[:_SAMPLE_RECORDS]])]
    setting = ", all_varchar=true" + ("" if given is None else f", delim={literal(given)}")
    for first in (0, min(_MOST_TITLE_RECORDS, len(lines) // 2)):
        found = sniff("\n".join(lines[first:]), setting)
        if found and len(found["Delimiter"]) == 1:
            grammar = Grammar(given or found["Delimiter"], backslash=found["Escape"] == "\\")
            if given or _usual_width(_sample(grammar, text)) > 1:
                break
    else:
        grammar = Grammar(given or usual)
    if grammar.delimiter == "\t" and grammar.has_stray_quotes(text[: text.rfind(b"\n") + 1]):
        other = replace(grammar, backslash=not grammar.backslash)
        stray = other.has_stray_quotes(text[: text.rfind(b"\n") + 1])
        return Grammar("\t", quoted=False) if stray else other
    # Typed by hand: "id, text, label".
    padded = replace(grammar, padded=True)
    first_line = text.lstrip().splitlines()[0].split(grammar.delimiter.encode())
    is_padded = len(first_line) > 1 and all(cell.startswith(b" ") for cell in first_line[1:])
    if is_padded and len(first_line) == _usual_width(_sample(padded, text)):
        return padded
    return grammar


def _sample(grammar: Grammar, text: bytes) -> list[Record]:
    return list(islice(grammar.records(text), _SAMPLE_RECORDS))


def _usual_width(records: list[Record]) -> int:
    widths = Counter(len(record.fields) for record in records if not record.blank)
    return max(widths, key=lambda width: widths[width], default=0)


def _filled(record: Record) -> int:
    return sum(1 for field in record.fields if field.strip())


def _count_title(handle: Handle, records: list[Record]) -> int:
    """How many records stand above the table. Where they might be data, it refuses."""
    width = _usual_width(records)
    top = records[:_MOST_TITLE_RECORDS]
    first = next((i for i, record in enumerate(top) if not record.blank), 0)
    if not top[first].fields[:1] or not top[first].fields[0].strip():
        return 0
    # A title as spreadsheets save it: short lines, an empty one, and then a fuller one.
    for index in range(first + 2, len(top)):
        if top[index - 1].blank and not top[index].blank:
            fullest = max(map(_filled, top[:index]))
            if fullest <= 2 and fullest < _filled(top[index]) and len(top[index].fields) == width:
                return index
    _refuse_partial_header(handle, records[first : first + 2], first)
    narrow = len(top[first].fields)
    fitting = [record for record in records if len(record.fields) == width and not record.blank]
    if not any(field.strip() for record in fitting for field in record.fields[narrow:]):
        return 0
    index = records.index(fitting[0])
    found = sniff_rows(fitting)
    commented = all(r.blank or r.fields[0].startswith(("#", "```")) for r in records[:index])
    if commented or (found and has_types(found) and found["HasHeader"]):
        return index
    lines = sum(record.lines for record in records[:index])
    raise RefusedError(
        f"{handle.file.name} starts with {narrow} field(s), {top[first].fields[0][:60]!r}, but "
        f"most of its rows have {width}. If that is a title, give --skip-rows {lines}. If each "
        "line is one text, give --delimiter none. If it is the header, quote the values "
        "that hold the separator, or give --skip-rows 0 to make errors of the rows that differ."
    )


def _refuse_partial_header(handle: Handle, pair: list[Record], above: int) -> None:
    if len(pair) < 2 or handle.options.header is not None:
        return
    width = len(pair[0].fields)
    if _filled(pair[0]) * 2 <= width == _filled(pair[1]):
        raise RefusedError(
            f"The first row of {handle.file.name} names only {_filled(pair[0])} of {width} "
            f"columns. If it is a title above the header, give --skip-rows {above + 1}. "
            "Otherwise give --header yes or --header no."
        )


def _header(table: list[Record]) -> list[str]:
    names = [field.strip() for field in table[0].fields]
    # A separator at the end of each line makes no column.
    while len(names) > 1 and not any("".join(r.fields[len(names) - 1 :]).strip() for r in table):
        names.pop()
    return names


def _names_without_header(handle: Handle, first: Record) -> list[str]:
    word = handle.options.header
    if word is None or word.lower() in ("no", "false", "none"):
        return [""] * len(first.fields)
    names = [name.strip() for name in word.split(",")]
    if len(names) != len(first.fields):
        raise RefusedError(
            f"--header gives {len(names)} name(s), but {handle.file.name} has "
            f"{len(first.fields)} columns. Give yes, no, or a name for each."
        )
    if names == [field.strip() for field in first.fields]:
        raise RefusedError(f"{handle.file.name} has those names already. Leave out --header.")
    return names


def _distinct(names: list[str]) -> tuple[str, ...]:
    taken: dict[str, None] = {}
    for position, name in enumerate(names):
        name = name or f"column{position}"
        while name in taken:
            name += f"_{position}"
        taken[name] = None
    return tuple(taken)
