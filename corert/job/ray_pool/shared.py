"""The driver's local paths that every node must see too."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from corert.errors import RefusedError
from corert.job.work import Task


class SharedPath(NamedTuple):
    description: str
    path: str
    has_entries: bool
    """A node on which nothing is mounted may have the folder all the same, but empty."""


def shared_paths(task: Task, marker: str) -> list[SharedPath]:
    """`marker` names a file in the output folder."""
    paths = {}
    if not task.folder.remote:
        paths[f"the output folder {task.folder}"] = task.folder.path(marker)
    if not task.source.remote:
        paths[f"the input {task.source}"] = task.source.root
    for folder in _allowed_folders(task):
        paths[f"the folder {folder} of --allow"] = str(folder)
    return [SharedPath(what, path, _has_entries(path)) for what, path in paths.items()]


def _allowed_folders(task: Task) -> list[Path]:
    places = task.bound.options.allow if task.bound.follows_paths else ()
    local = (place.removeprefix("file://") for place in places)
    return [Path(place).expanduser().resolve() for place in local if "://" not in place]


def check_shared(paths: list[SharedPath]) -> None:
    for what, path, has_entries in paths:
        if not os.access(path, os.R_OK) or (has_entries and not _has_entries(path)):
            raise RefusedError(
                f"The node {socket.gethostname()} cannot see {what}. On a cluster, all that a job "
                "reads and writes must be in a bucket, or on a file system that all nodes mount."
            )


def _has_entries(path: str) -> bool:
    with suppress(OSError), os.scandir(path) as entries:
        return next(entries, None) is not None
    return False
