"""The order of input files, and the names of the parts that keep it.

Stored outputs depend on these rules: a change would put new parts out of order among old ones.
"""

import hashlib
import re

_DIGITS = re.compile(r"[0-9]+")
_LONGEST_STEM = 200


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


def part_name(name: str, version: str, row: int) -> str:
    """The part that starts at `row` of input `name`.

    `version` stands for the input's identity and the settings. With it in the name, a reader that
    listed the folder before a replacement cannot open new parts under old names.
    """
    folder, rest = split_partition(name)
    stem = _sortable(rest).encode()[:_LONGEST_STEM].decode(errors="ignore")
    stem = re.sub(r"[*?\[\]{}:=\\]", "_", stem)
    tag = hashlib.sha256(f"{name}\0{version}".encode()).hexdigest()[:8]
    return f"{folder}/part-{stem}-{tag}-{row:012d}.parquet".lstrip("/")
