"""A row of totals below a table. It is known by its label, and then by its arithmetic."""

import math
import re
from collections.abc import Callable, Iterator

import pyarrow as pa

_LABEL = r"(grand )?(total|sum|summe|gesamt|totaal|totale)s?\b"
_LABELLED_LINE = re.compile(rf'(^|[\r\n])[ \t,;|"]*{_LABEL}'.encode(), re.IGNORECASE)
_LAST_BYTES = 16 << 10


def may_end_in_totals(text: bytes) -> bool:
    """A quick look at a file's last block."""
    return bool(_LABELLED_LINE.search(text.rstrip(b' \t\r\n,;|"')[-_LAST_BYTES:]))


def is_row_of_totals(
    last: dict[str, str | None], read: Callable[[str], Iterator[pa.ChunkedArray]]
) -> bool:
    """`read` gives a column's cells in all the rows above."""
    filled = {name: cell.strip() for name, cell in last.items() if cell and cell.strip()}
    if not re.fullmatch(rf"{_LABEL}:?", next(iter(filled.values()), ""), re.IGNORECASE):
        return False
    for name in [name for name, cell in filled.items() if _number(cell)][:3]:
        numbers = (_number(cell) for cells in read(name) for cell in cells.to_pylist())
        if math.isclose(math.fsum(numbers), _number(filled[name]), abs_tol=0.005):
            return True
    return False


def _number(cell: str | None) -> float:
    try:
        number = float((cell or "").replace(",", "."))
    except ValueError:
        return 0.0
    return number if abs(number) < 1e100 else 0.0
