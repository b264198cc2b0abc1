"""What runs leave in the output folder for `corert status` and `corert report`.

The records describe the results and never decide anything, so losing one costs no row. They are
JSON objects whose readers pass over fields that they do not know.
"""

import json
import threading
import time
from contextlib import suppress
from typing import Any

from corert.job.progress import Snapshot
from corert.job.report import Report
from corert.storage.filesystem import StorageError, redact
from corert.storage.folder import HIDDEN, Folder

_RUNS = f"{HIDDEN}/runs"
_PROGRESS = f"{HIDDEN}/progress.json"
_MOST_REPORTS = 200


class Records:
    def __init__(self, output: str) -> None:
        self._folder = Folder(output)
        self._publishing = threading.Lock()
        self._saved = False

    def publish(self, snapshot: Snapshot) -> None:
        """For Progress.begin. The run itself meets and reports any failure of the storage."""
        with self._publishing, suppress(StorageError, FileNotFoundError):
            if not self._saved:
                self._write(_PROGRESS, vars(snapshot) | {"updated": time.time()})

    def save(self, report: Report) -> None:
        """Records a run that ended, however it ended."""
        with self._publishing:
            self._saved = True
        # The failure of a run that failed is the one to tell.
        with suppress(*([StorageError] if report.failure else [])):
            self._write(f"{_RUNS}/{time.time_ns():020d}.json", report.to_dict())
            old = sorted(self._folder.files(_RUNS))[:-_MOST_REPORTS]
            self._folder.each(self._folder.delete, [_PROGRESS, *old])

    def progress(self) -> dict[str, Any] | None:
        """There is some while a run is going, and after one that was killed."""
        return self._read(_PROGRESS)

    def reports(self, most: int = _MOST_REPORTS) -> list[Report]:
        """The latest runs, oldest first."""
        stored = self._folder.each(self._read, sorted(self._folder.files(_RUNS))[-most:])
        return [Report.from_dict(one) for one in stored if one]

    def _read(self, name: str) -> dict[str, Any] | None:
        # The files are not durable, so a power cut can leave one empty.
        with suppress(FileNotFoundError, ValueError):
            return json.loads(self._folder.get(name))
        return None

    def _write(self, name: str, record: dict[str, Any]) -> None:
        self._folder.put(name, json.dumps(_redacted(record)).encode(), durable=False)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
