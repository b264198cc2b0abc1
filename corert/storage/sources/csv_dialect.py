"""How a CSV file is written: DuckDB's sniffer finds the separator, the escape and the header."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from corert.errors import RefusedError
from corert.storage.sources.base import Handle
from corert.storage.sources.csv_records import NO_DELIMITER, Grammar, Record
from corert.storage.sources.csv_sniffer import has_types, literal, sniff, sniff_rows
from corert.storage.sources.text_blocks import BLOCK_BYTES, count_lines, read_head

_SAMPLE_RECORDS = 200
_MOST_TITLE_RECORDS = 30
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}


@dataclass(frozen=True)
class Dialect:
    grammar: Grammar
    names: tuple[str, ...] = ()
    offset: int = 0
    """Where the rows start."""
    line: int = 1
    notes: tuple[str, ...] = ()


def detect_dialect(handle: Handle) -> Dialect:
    head = read_head(handle, BLOCK_BYTES)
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
    names = _header(handle, table)
    if names is None:
        names, offset = _names_without_header(handle, table[0]), start + table[0].start
        if handle.options.header is None:
            notes.append("Found no header, so the columns are column0, column1, ...; see --header.")
    else:
        offset = start + table[0].end
        if offset >= BLOCK_BYTES or table[0].problem:
            problem = table[0].problem or "is over 1 MiB long"
            raise RefusedError(f"The header of {handle.file.name} {problem}.")
    return Dialect(grammar, _distinct(names), offset, count_lines(head[:offset]) + 1, tuple(notes))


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
        return Grammar("\t", quoted=False)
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


def _refuse_sentence(handle: Handle, names: list[str]) -> None:
    """Where every column is text, nothing but its look tells a header from a row."""
    for name in names:
        # A lone column is scored without being named, so nothing else would show the mistake.
        most_words = 1 if len(names) == 1 else 5
        if len(name.split()) > most_words or (" " in name and name.endswith((".", "!"))):
            raise RefusedError(
                f"The first line of {handle.file.name} looks more like a row than a header: "
                f"{name[:60]!r}. Give --header no if it is a row, or --header yes."
            )


def _header(handle: Handle, table: list[Record]) -> list[str] | None:
    """The names in the first record, if it is a header."""
    names = [field.strip() for field in table[0].fields]
    word = handle.options.header
    if not (_is_header(handle, names, table) if word is None else word.lower() in ("yes", "true")):
        return None
    # A separator at the end of each line makes no column.
    while len(names) > 1 and not any("".join(r.fields[len(names) - 1 :]).strip() for r in table):
        names.pop()
    return names


def _is_header(handle: Handle, names: list[str], table: list[Record]) -> bool:
    # pandas numbers the columns that have no names, and leaves its index unnamed.
    named = [name for name in names if name]
    if named == [str(number) for number in range(max(2, len(named)))]:
        return True
    if len(table) == 1:
        return not re.fullmatch(r"-?[0-9.]+", names[0])
    if not names[0] and all(names[1:]) and all(row.fields[0] for row in table[1:]):
        return True
    found = sniff_rows([row for row in table if len(row.fields) == len(names)])
    if found and not found["HasHeader"]:
        return False
    if not found or not has_types(found):
        _refuse_sentence(handle, names)
    return True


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
