"""A scheduled job's attempts. They lie with its results, so that any host can take over."""

import hashlib
import json
import posixpath
from dataclasses import dataclass, fields
from typing import Any, Literal

from corert.errors import RefusedError
from corert.job.spec_file import JobFile
from corert.storage.filesystem import StorageError
from corert.storage.folder import HIDDEN, Folder
from corert.storage.lease import Lease

FORMAT = 1
_SCHEDULES = f"{HIDDEN}/schedules"
_NAME = "history.json"
_MOST_ATTEMPTS = 200

Outcome = Literal["running", "done", "failed", "refused", "stopped"]


@dataclass
class Attempt:
    job: str
    due: str
    """The time that the run stands for, in ISO 8601 with its offset."""
    output: str
    started: float
    number: int = 1
    backfill: bool = False
    outcome: Outcome = "running"
    seconds: float = 0.0
    message: str = ""
    rows: int | None = None
    scored: int | None = None
    errors: int | None = None
    ray_job: str | None = None
    waiting: bool = False
    """Refused only for now: the output was busy, or the input had not come."""


class History:
    def __init__(self, job: JobFile) -> None:
        """It lies in the deepest folder of the output that does not change with the date."""
        output, mark, options = job.anchored(job.settings["output"]).partition("?")
        fixed, dated, _ = output.partition("{")
        root = fixed.rpartition("/")[0] if dated else output.rstrip("/")
        key = hashlib.sha256(output[len(root) :].strip("/").encode()).hexdigest()[:12]
        self.folder = Folder(f"{root}/{_SCHEDULES}/{key}{mark}{options}")

    def read(self) -> list[Attempt]:
        return _read(self.folder, _NAME)

    def write(self, attempts: list[Attempt], lease: Lease) -> None:
        """`lease` is on `folder`. A scheduler that has lost it writes nothing."""
        kept = [vars(attempt) for attempt in attempts[-_MOST_ATTEMPTS:]]
        lease.put(_NAME, json.dumps({"format": FORMAT, "attempts": kept}).encode())


def attempts_for(output: str) -> list[Attempt]:
    """Of any schedule that writes to this folder, or to dated folders below it. Oldest first."""
    folder = Folder(output)
    found = _attempts_in(folder, "")
    location, mark, options = output.partition("?") if folder.remote else (str(folder), "", "")
    location = location.rstrip("/")
    # A dated output's history lies in a folder above it.
    while not found and location.count("/") > (2 if folder.remote else 1):
        location = posixpath.dirname(location)
        found = _attempts_in(Folder(location + mark + options), str(folder))
    return sorted(found, key=lambda attempt: attempt.started)


def _attempts_in(folder: Folder, output: str) -> list[Attempt]:
    try:
        names = [name for name in folder.files(_SCHEDULES) if name.endswith(_NAME)]
    except StorageError:
        if output:  # A folder above the output may be closed to this user.
            return []
        raise
    attempts = (attempt for name in names for attempt in _read(folder, name))
    return [one for one in attempts if f"{one.output}/".startswith(f"{output}/") or not output]


def _read(folder: Folder, name: str) -> list[Attempt]:
    try:
        stored: dict[str, Any] = json.loads(folder.get(name))
        if stored["format"] > FORMAT:
            raise RefusedError(f"A later corert wrote {folder}/{name}. Upgrade corert.")
        known = {one.name for one in fields(Attempt)}
        return [
            Attempt(**{k: v for k, v in one.items() if k in known}) for one in stored["attempts"]
        ]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError):
        raise RefusedError(f"{folder}/{name} is damaged. Delete it to start afresh.") from None
