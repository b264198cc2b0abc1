"""Which files of a folder are data, and in what order."""

import re
from collections import Counter
from dataclasses import dataclass

from corert.errors import RefusedError
from corert.storage.sources.base import InputFile
from corert.storage.sources.formats import ending_of, format_of


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    """In natural order of their names."""
    notes: list[str]
    """What the user should be told, such as files that were passed over."""


def is_hidden(name: str) -> bool:
    """Markers, checksums and work in progress, as Spark and pyarrow understand them."""
    *folders, last = name.split("/")
    if any(folder.startswith((".", "_")) and "=" not in folder for folder in folders):
        return True
    if last.startswith("_"):
        return format_of(last) != "images"  # Cameras name pictures _DSC0001.JPG.
    return last.startswith((".", "~$")) or last.endswith((".crc", "_$folder$"))


def choose_data(where: str, files: list[InputFile], wanted: str | None) -> Listing:
    """The files of the folder's one format; a note tells of the others."""
    formats = [format_of(file.name) for file in files]
    if wanted is None:
        wanted = _prevailing_format(where, files, formats)
    elif wanted not in formats:
        # The user's word stands for files whose names say nothing, or say something else.
        return Listing(files, [])
    others = [file.name for file, found in zip(files, formats, strict=True) if found != wanted]
    notes = [f"Passed over what is not {wanted}: {some(others)}."] if others else []
    return Listing([f for f, found in zip(files, formats, strict=True) if found == wanted], notes)


def _prevailing_format(where: str, files: list[InputFile], formats: list[str | None]) -> str | None:
    known = [(file, found) for file, found in zip(files, formats, strict=True) if found]
    # Beside other data, a .json file is a description and a nameless file is anyone's guess.
    certain = [pair for pair in known if ending_of(pair[0].name) not in ("json", "")]
    counts = Counter(found for _, found in certain or known)
    if files and not counts:
        raise RefusedError(
            f"No file in {where} has a name that corert knows: {some([f.name for f in files])}. "
            "It reads Parquet, Arrow, CSV, TSV, JSON Lines and images; name one with --format."
        )
    if counts["images"] * 2 > counts.total():
        return "images"
    if len(counts) > 1:
        found = " and ".join(f"{count} {name}" for name, count in counts.most_common())
        raise RefusedError(
            f"{where} holds files of several formats: {found}. "
            "Choose one with --format, or name the files with a glob."
        )
    return next(iter(counts), None)


def some(names: list[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def glob_pattern(glob: str) -> re.Pattern[str]:
    """Matches the names that a glob selects, and all that lies in a folder that it selects."""

    def translate(match: re.Match[str]) -> str:
        token = match.group()
        if token.startswith("[") and len(token) > 1:
            return "[" + re.sub("^!", "^", token[1:-1].replace("\\", "\\\\")) + "]"
        wildcards = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        return wildcards.get(token, re.escape(token))

    try:
        pattern = re.sub(r"\*\*/|\*\*|\[[^]]+\]|.", translate, glob)
        return re.compile(pattern + "(?:/.*)?", re.DOTALL)
    except re.error as error:
        raise RefusedError(f"The glob {glob!r} is not valid: {error.msg}.") from None
