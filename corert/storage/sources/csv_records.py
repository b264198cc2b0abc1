"""Where CSV records start and end, so that a malformed one costs only its own line.

Arrow's parser is lenient about quotes: one left open swallows the rows after it. So it is given
only text that this stricter grammar accepts.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from corert.storage.sources.text_blocks import NOT_UTF8, count_lines

NO_DELIMITER = "\x1f"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")


class Record(NamedTuple):
    start: int
    end: int
    lines: int
    fields: list[str]
    blank: bool
    problem: str | None
    well_quoted: bool


class _Patterns(NamedTuple):
    record: re.Pattern[bytes]
    records: re.Pattern[bytes]
    open_quote: re.Pattern[bytes]
    bare_separators: re.Pattern[bytes]
    field: re.Pattern[str]


@dataclass(frozen=True)
class Grammar:
    delimiter: str
    backslash: bool = False
    """Whether a quote within quotes is written \\" and not ""."""
    padded: bool = False
    """Whether spaces follow each separator."""
    quoted: bool = True
    """Whether quotes mean anything."""

    def has_stray_quotes(self, text: bytes) -> bool:
        """Whether these lines have a quote that no writer of quoted fields would leave."""
        patterns = _patterns(self)
        text = text[: self.whole(text)]
        if _end(patterns.records, text, 0) < len(text):
            return True
        lines = (record.decode(errors="replace") for record in patterns.record.findall(text))
        pairs = (
            patterns.field.findall(line.rstrip("\r\n") + self.delimiter)
            for line in lines
            if '"' in line
        )
        return any('"' in plain for fields in pairs for _, plain in fields)

    def whole(self, text: bytes) -> int:
        """How much of these lines is whole records, when more may follow."""
        if b'"' not in text:
            return len(text)
        patterns, ends = _patterns(self), self._ends(text)
        position = int(ends[-1]) + 1 if ends is not None and len(ends) else 0
        while (position := _end(patterns.records, text, position)) < len(text):
            if patterns.open_quote.fullmatch(text, position):
                return position
            position = _end(_LINE, text, position)
        return len(text)

    def count_plain(self, text: bytes, empty_lines_count: bool = False) -> int | None:
        """How many records are not blank, if Arrow would see the same records and values."""
        if text.startswith(codecs.BOM_UTF8):  # Arrow drops it, even in the midst of a file.
            return None
        text = text if text.endswith((b"\n", b"\r")) else text + b"\n"
        ends = self._ends(text)
        if ends is None or not len(ends) or ends[-1] != len(text) - 1:
            return None
        starts = np.append(0, ends[:-1] + 1)
        if empty_lines_count:
            codes, empty = np.frombuffer(text, np.uint8), ends[starts == ends]
            if ((codes[empty] != ord("\n")) | (codes[empty - 1] != ord("\r")) | (empty == 0)).any():
                return None  # Only the second half of a Windows line end may look like one.
        starts = starts[starts < ends]
        nothing = list(b" \t" + self.delimiter.encode())
        doubtful = starts[np.isin(np.frombuffer(text, np.uint8)[starts], nothing)]
        bare = _patterns(self).bare_separators.match
        return None if any(bare(text, start) for start in doubtful.tolist()) else len(starts)

    def _ends(self, text: bytes) -> np.ndarray | None:
        """Where each line break outside quotes is. None unless all quotes enclose whole fields."""
        if self.padded or (self.backslash and (b'\\"' in text or b"\\\\" in text)):
            return None
        codes = np.frombuffer(text, np.uint8)
        breaks = codes == ord("\n")
        ends = np.flatnonzero(breaks | (codes == ord("\r")) if b"\r" in text else breaks)
        if not self.quoted or b'"' not in text:
            return ends
        quotes = np.flatnonzero(codes == ord('"'))
        outside = np.append(quotes[::2] - 1, quotes[1::2] + 1)
        neighbours = codes[outside[(outside >= 0) & (outside < len(text))]]
        # A doubled quote looks like the end of one field that touches the start of another.
        allowed = b"\r\n" + self.delimiter.encode() + (b"" if self.backslash else b'"')
        if not np.isin(neighbours, list(allowed)).all():
            return None
        return ends[np.searchsorted(quotes, ends) % 2 == 0]

    def records(self, text: bytes) -> Iterator[Record]:
        pattern, start = _patterns(self).record, 0
        nothing = b" \t\r\n" + self.delimiter.encode()
        while start < len(text):
            match = pattern.match(text, start)
            end = match.end() if match else _end(_LINE, text, start)
            raw, problem = text[start:end], None
            try:
                line = raw.decode()
            except UnicodeDecodeError:
                line, problem = raw.decode(errors="replace"), NOT_UTF8
            line = line.removesuffix("\n").removesuffix("\r")
            if match and self.quoted and ('"' in line or self.padded):
                fields = self._fields(line)
            else:
                fields = line.split(self.delimiter)
            # Where commas do not separate, quotes are often just text.
            if not match and self.delimiter not in ("\t", NO_DELIMITER):
                problem = problem or "has a quote that is not closed, or not doubled"
            blank = not raw.strip(nothing)
            yield Record(start, end, count_lines(raw), fields, blank, problem, bool(match))
            start = end

    def _fields(self, line: str) -> list[str]:
        pairs = _patterns(self).field.findall(line + self.delimiter)
        if self.backslash:
            return [re.sub(r'\\([\\"])', r"\1", quoted) or plain for quoted, plain in pairs]
        return [quoted.replace('""', '"') or plain for quoted, plain in pairs]


def _end(pattern: re.Pattern[bytes], text: bytes, position: int) -> int:
    match = pattern.match(text, position)
    assert match is not None
    return match.end()


@cache
def _patterns(grammar: Grammar) -> _Patterns:
    separator = re.escape(grammar.delimiter)
    escape, special = (r"\\.", r'"\\') if grammar.backslash else ('""', '"')
    inside = rf"(?>[^{special}]*+(?:{escape}[^{special}]*+)*)"
    padding = " *+" if grammar.padded else ""
    plain = rf'(?!")[^{separator}\r\n]*+'
    field = rf'{padding}(?:"{inside}" *+|{plain})' if padding else rf'(?:"{inside}"|{plain})'
    if not grammar.quoted:
        field, inside = rf"[^{separator}\r\n]*+", "(?!)"
    record = rf"(?>{field}(?:{separator}{field})*(?:\r\n|\r|\n|\Z))"
    return _Patterns(
        re.compile(record.encode(), re.DOTALL),
        re.compile(rf"(?:(?!\Z){record})*".encode(), re.DOTALL),
        re.compile(rf'(?>(?:{field}{separator})*){padding}"{inside}'.encode(), re.DOTALL),
        re.compile(rf"[ \t{separator}]++[\r\n]".encode()),
        re.compile(rf'{padding}(?:"({inside})"{padding}|({plain})){separator}', re.DOTALL),
    )
