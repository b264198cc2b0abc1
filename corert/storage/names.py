"""The order of input files, and the names of the parts that keep it.

Stored outputs depend on these rules: a change would put new parts out of order among old ones.
"""

import hashlib
import re
from collections.abc import Iterable
from itertools import groupby, pairwise

_DIGITS = re.compile(r"[0-9]+")
_SPECIAL = re.compile(r"[*?\[\]{}:=\\]")
_LONGEST_STEM = 200
_RANK_DIGITS = 16
_SPARE_RANKS = 1024
"""Ranks are spaced as if this many more files were to follow."""


def _padded(match: re.Match[str]) -> str:
    digits = match[0].lstrip("0").zfill(8)
    if len(digits) == 8 and digits[0] != "9":
        return digits
    return f"9{len(digits):03d}{digits}"


def _sortable(text: str) -> str:
    """`text` with its numbers written so that they sort by value."""
    return _DIGITS.sub(_padded, text).replace("/", "--")


def split_partition(name: str) -> tuple[str, str]:
    """The folder that the output mirrors (up to the name's last key=value), and the rest."""
    folder, _, _ = name.rpartition("/")
    equals = folder.rfind("=")
    if equals < 0:
        return "", name
    end = name.index("/", equals)
    return name[:end], name[end + 1 :]


def order_key(name: str) -> tuple[str, str, str, str]:
    """Sorts input names naturally (f2 before f10), exactly as their parts sort by name."""
    folder, rest = split_partition(name)
    return _sortable(folder), folder, _sortable(rest) + "-", name


def part_name(name: str, version: str, row: int, rank: str = "") -> str:
    """The part that starts at `row` of input `name`.

    `version` stands for the input's identity and the settings. With it in the name, a reader that
    listed the folder before a replacement cannot open new parts under old names.
    """
    tag = hashlib.sha256(f"{name}\0{version}".encode()).hexdigest()[:8]
    return _prefix(name) + "-".join(filter(None, [rank, tag, f"{row:012d}.parquet"]))


def _prefix(name: str) -> str:
    folder, rest = split_partition(name)
    stem = _sortable(rest).encode()[:_LONGEST_STEM].decode(errors="ignore")
    return f"{folder}/part-{_SPECIAL.sub('_', stem)}-".lstrip("/")


def rank_files(files: Iterable[tuple[str, str | None]]) -> tuple[dict[str, str], set[str]]:
    """Orders the parts of files whose names are alike as far as a part's name can hold them.

    It is given each input's name in order, with that of a standing part that starts in it, or
    None if new parts will. A name may repeat. It gives the files' ranks, where they need any, and
    the standing parts that are out of order or leave no room: those must be written anew.
    """
    ranks: dict[str, str] = {}
    misplaced: set[str] = set()
    for prefix, alike in groupby(files, lambda pair: _prefix(pair[0])):
        pairs = list(alike)
        if len(pairs) == 1 and not pairs[0][1]:
            continue
        # What comes after the prefix decides the order: the rank, or else the tag.
        taken = {name: part[len(prefix) :].split("-")[0] for name, part in pairs if part}
        names = list(dict.fromkeys(name for name, _ in pairs))
        found = _fill_ranks(names, taken) if len(names) > 1 else taken
        if found is None:
            misplaced.update(part for _, part in pairs if part)
        else:
            ranks |= {name: rank for name, rank in found.items() if len(rank) == _RANK_DIGITS}
    return ranks, misplaced


def _fill_ranks(names: list[str], taken: dict[str, str]) -> dict[str, str] | None:
    """None if there are no ascending ranks that agree with those that are taken."""
    fixed = [
        (position, int(taken[name].ljust(_RANK_DIGITS, "0"), 16))
        for position, name in enumerate(names)
        if name in taken
    ]
    ranks = dict(taken)
    for (start, low), (stop, high) in pairwise([(-1, -1), *fixed, (len(names), 16**_RANK_DIGITS)]):
        if high - low < stop - start:
            return None
        step = max(1, (high - low) // (stop - start + _SPARE_RANKS))
        for count, name in enumerate(names[start + 1 : stop], 1):
            ranks[name] = f"{low + count * step:0{_RANK_DIGITS}x}"
    return ranks
