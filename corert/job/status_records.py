"""What runs leave in the output folder for `corert status` and `corert report`.

The records describe the results and never decide anything, so losing one costs no row. They are
JSON objects whose readers pass over fields that they do not know.
"""

import json
import os
import socket
import time
import uuid
from contextlib import suppress
from typing import Any

from pyarrow.fs import FileSelector

from corert.job.progress import Snapshot
from corert.job.report import Report
from corert.storage.filesystem import StorageError, is_remote, redact, resolve, retry

FOLDER = "_corert_runs"
_MOST_REPORTS = 400


class Records:
    def __init__(self, output: str) -> None:
        self._filesystem, self._output = resolve(output)
        self._root = f"{self._output}/{FOLDER}"
        self._remote = is_remote(output)

    def publish(self, snapshot: Snapshot) -> None:
        """For Progress.begin. The run itself meets and reports any failure of the storage."""
        where = {"host": socket.gethostname(), "process": os.getpid(), "updated": time.time()}
        with suppress(OSError):
            self._write("progress.json", vars(snapshot) | where)

    def save(self, report: Report) -> None:
        """Records a run that ended, however it ended. Call it after Progress has closed."""
        name = f"run-{report.started:017.6f}.json"
        try:
            retry(lambda: self._write(name, report.to_dict()), "record the run")
        except StorageError:
            if report.failure is None:  # Otherwise the run's own failure is the one to tell.
                raise
            return
        for old in self._report_names()[:-_MOST_REPORTS]:
            retry(lambda old=old: self._filesystem.delete_file(f"{self._root}/{old}"))  # type: ignore[misc]

    def progress(self) -> dict[str, Any] | None:
        return self.read("progress.json")

    def reports(self, most: int) -> list[Report]:
        """The latest runs, oldest first."""
        stored = map(self.read, self._report_names()[-most:])
        return [Report.from_dict(one) for one in stored if one is not None]

    def exists(self, name: str = "") -> bool:
        """Whether the output folder, or a file in it, is there."""
        path = f"{self._output}/{name}".rstrip("/")
        return retry(lambda: self._filesystem.get_file_info(path)).type.name != "NotFound"

    def read(self, name: str) -> Any:
        def attempt() -> Any:
            with self._filesystem.open_input_stream(f"{self._root}/{name}") as file:
                return json.loads(file.read())

        try:
            return retry(attempt, "read the run's records")
        except (FileNotFoundError, NotADirectoryError, ValueError):  # A power cut can empty one.
            return None

    def _write(self, name: str, record: Any) -> None:
        path = f"{self._root}/{name}"
        draft = path if self._remote else f"{self._root}/.{uuid.uuid4().hex}.draft"
        if not self._remote:
            self._filesystem.create_dir(self._root)
        with self._filesystem.open_output_stream(draft) as file:
            file.write(json.dumps(_redacted(record)).encode())
        if draft != path:
            self._filesystem.move(draft, path)

    def _report_names(self) -> list[str]:
        selector = FileSelector(self._root, allow_not_found=True)
        infos = retry(lambda: self._filesystem.get_file_info(selector), "list the run's records")
        return sorted(info.base_name for info in infos if info.base_name.startswith("run-"))


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
