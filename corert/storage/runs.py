"""What runs leave in an output folder for people: each one's report, and the latest progress.

These files describe the results and never decide anything, so losing one costs no row.
"""

import json
import time
from contextlib import suppress
from typing import Any

from corert.storage.folder import HIDDEN, Folder
from corert.storage.lease import Lease

RUNS = f"{HIDDEN}/runs"
PROGRESS = f"{HIDDEN}/progress.json"
KEPT_RUNS = 400


def save_report(lease: Lease, report: str) -> None:
    lease.put(f"{RUNS}/{time.time_ns():020d}.json", report.encode(), durable=False)
    lease.delete([PROGRESS, *sorted(lease.folder.files(RUNS))[:-KEPT_RUNS]])


def read_reports(folder: Folder, last: int = KEPT_RUNS) -> list[dict[str, Any]]:
    """The latest runs' reports, the oldest first."""
    names = sorted(folder.files(RUNS))[-last:]
    return [report for report in folder.each(lambda name: _read(folder, name), names) if report]


def save_progress(lease: Lease, progress: dict[str, Any]) -> None:
    lease.put(PROGRESS, json.dumps(progress).encode(), durable=False)


def read_progress(folder: Folder) -> dict[str, Any] | None:
    """There is some while a run is going, and after one that was killed."""
    return _read(folder, PROGRESS)


def _read(folder: Folder, name: str) -> dict[str, Any] | None:
    # These files are not durable, so a power cut can leave one empty.
    with suppress(FileNotFoundError, ValueError):
        return json.loads(folder.get(name))
    return None
