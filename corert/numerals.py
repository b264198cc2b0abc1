"""Numbers as people write them: with a decimal comma, and with separators between thousands."""

import re

import pyarrow as pa

_SPACES_AND_APOSTROPHES = " \u00a0\u2009\u202f'\u2019"
_MINUS = "\u2212"
_MARKS = {"point": ".", "comma": ","}


def _separators(decimal: str) -> str:
    return _SPACES_AND_APOSTROPHES + ("." if decimal == "comma" else ",")


def _grouped(decimal: str) -> str:
    """One separator throughout, before groups of three digits, or of two as in India."""
    wholes = [
        f"[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+|[1-9][0-9]?([{mark}][0-9]{{2}})+[{mark}][0-9]{{3}}"
        for mark in _separators(decimal)
    ]
    return f"^[-+]?({'|'.join(wholes)})([{_MARKS[decimal]}][0-9]*)?$"


def plain_numerals(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Trimmed cells, as Arrow parses numbers. One that does not fit the mark will not parse."""
    import pyarrow.compute as pc

    if decimal is None:
        return cells
    cells = pc.replace_substring(cells, _MINUS, "-")
    grouped = pc.match_substring_regex(cells, _grouped(decimal))
    if grouped.true_count:
        joined = pc.replace_substring_regex(cells, f"[{_separators(decimal)}]", "")
        cells = pc.if_else(grouped, joined, cells)
    if decimal == "comma":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells


def numeral_advice(cell: str, decimal: str | None) -> str:
    """For a cell that did not parse: what `--decimal` has to do with that, as a clause, or ""."""
    cell = cell.strip().replace(_MINUS, "-")
    fitting = [
        name
        for name, mark in _MARKS.items()
        if re.match(f"{_grouped(name)}|^[-+]?[0-9]*[{mark}][0-9]+([eE][-+]?[0-9]+)?$", cell)
    ]
    if decimal:
        other = fitting and decimal not in fitting
        return f"; it has a decimal {fitting[0]}, but --decimal is {decimal}" if other else ""
    if len(fitting) == 2 and "," in cell:
        return "; give --decimal comma if the comma starts a fraction, else --decimal point"
    if not re.search(f"[,{_SPACES_AND_APOSTROPHES}]", cell) and cell.count(".") < 2:
        return ""
    return "; give " + " or ".join(f"--decimal {name}" for name in fitting) if fitting else ""
