"""The names of a run's input files. They give each file its place among the output's older rows."""

import re
from dataclasses import replace

from corert.job.periods import label, period_of
from corert.storage.names import split_partition
from corert.storage.records import Extent
from corert.storage.sources import InputFile

_MEMORY = "memory"


def name_files(files: dict[str, InputFile], root: str, known: list[Extent]) -> dict[str, InputFile]:
    """`files` are by whole path, and come named from `root`, which ends in a slash."""
    roots = {e.path.removesuffix(e.name) for e in known if e.path.endswith(f"/{e.name}")}
    if root in roots:
        return files
    if above := [one for one in roots if root.startswith(one)]:
        # A part of an earlier input keeps the partition folders that lie above it.
        start = len(max(above, key=len))
        return {path: replace(file, name=path[start:]) for path, file in files.items()}
    # Each day's folder may have the same file names, and the days must still be in order.
    if not (stamp := label(period_of(root))):
        return files

    def dated(file: InputFile) -> InputFile:
        partition, rest = split_partition(file.name)
        return replace(file, name=f"{partition}/{stamp}/{rest}".lstrip("/"))

    return {path: dated(file) for path, file in files.items()}


def name_data_in_memory(spool: InputFile, known: list[Extent]) -> dict[str, InputFile]:
    """Each table is a file of its own, known by its content, and comes after the earlier ones."""
    earlier = [extent for extent in known if extent.path.startswith(_MEMORY)]
    for extent in earlier:
        if extent.identity == spool.identity:
            return {extent.path: replace(spool, name=extent.name)}
    numbers = [int(re.sub(r"\D", "", extent.name) or 1) for extent in earlier]
    name = spool.name.replace(".", f"_{max(numbers) + 1}.") if numbers else spool.name
    return {f"{_MEMORY}:{spool.identity}": replace(spool, name=name)}
