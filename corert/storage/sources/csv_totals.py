"""A row of totals below a table. It is known by its label, and then by its arithmetic."""

import math
import re
from collections.abc import Callable, Iterator

import pyarrow as pa

_LABEL = r"(grand )?(total|sum|summe|gesamt|totaal|totale)s?\b"
_LABELLED_LINE = re.compile(rf'(^|[\r\n])[ \t,;|"]*{_LABEL}'.encode(), re.IGNORECASE)
_LAST_BYTES = 16 << 10
_MOST_COLUMNS = 3


def may_end_in_totals(text: bytes) -> bool:
    """A quick look at a file's last block."""
    return bool(_LABELLED_LINE.search(text.rstrip(b' \t\r\n,;|"')[-_LAST_BYTES:]))


def is_row_of_totals(
    last: dict[str, str | None], read: Callable[[str], Iterator[pa.ChunkedArray]]
) -> bool:
    """`read` gives a column's cells in all the rows above."""
    filled = {name: cell.strip() for name, cell in last.items() if cell and cell.strip()}
    label, *names = filled or [""]
    if not re.fullmatch(rf"{_LABEL}:?", filled.get(label, ""), re.IGNORECASE):
        return False
    if any(letter.isalpha() for name in names for letter in filled[name]):
        return False
    names = [name for name in names if _number(filled[name])][:_MOST_COLUMNS]
    return bool(names) and all(_adds_up(read(name), _number(filled[name])) for name in names)


def _adds_up(column: Iterator[pa.ChunkedArray], total: float) -> bool:
    """A lone term proves nothing: the row may only repeat it."""
    terms, found = 0, 0.0
    for cells in column:
        numbers = list(filter(None, map(_number, cells.to_pylist())))
        terms, found = terms + len(numbers), found + math.fsum(numbers)
    return terms > 1 and math.isclose(found, total, abs_tol=0.005)


def _number(cell: str | None) -> float:
    try:
        number = float((cell or "").replace(",", "."))
    except ValueError:
        return 0.0
    return number if abs(number) < 1e100 else 0.0
