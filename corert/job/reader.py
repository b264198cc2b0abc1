"""A worker's way into the input: it keeps its cursor, and on far storage it reads ahead."""

import threading
from collections.abc import Iterable
from queue import SimpleQueue

from corert.job.catalog import confirm_unchanged, watching
from corert.job.work import Span, Task
from corert.storage.filesystem import retry
from corert.storage.sources import Rows

FILES_AHEAD = 32
_BYTES_AHEAD = 32 << 20
_BATCHES_AHEAD = 4


class Reader:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._files: dict[str, _File] = {}
        self._closed: list[_File] = []

    def read(self, span: Span, most: int, upcoming: Iterable[Span]) -> Rows:
        """The span's first rows: at least one, at most `most`, and no more than a few megabytes."""
        wanted = {span.extent.path: span}
        room, remote = _BYTES_AHEAD, self._task.source.remote
        for later in upcoming if remote else ():
            if len(wanted) > FILES_AHEAD or room <= 0:
                break
            if later.file and later.extent.rows and later.extent.path not in wanted:
                wanted[later.extent.path] = later
                room -= later.file.size
        for path, file in list(self._files.items()):
            if path not in wanted or not file.reaches(wanted[path].extent.start):
                self._files.pop(path).close()
                self._closed = [one for one in (*self._closed, file) if one.is_busy(0)]
        for path in wanted.keys() - self._files.keys():
            self._files[path] = (_FileAhead if remote else _File)(self._task, wanted[path])
        return self._files[span.extent.path].read(span.extent.start, min(most, span.extent.rows))

    def close(self) -> None:
        """Waits for the threads that read ahead, so that none outlives the run."""
        for file in self._files.values():
            file.close()
        for file in (*self._files.values(), *self._closed):
            file.is_busy(None)
        self._files, self._closed = {}, []


class _File:
    def __init__(self, task: Task, span: Span) -> None:
        assert span.file and span.layout
        self._source, self._file, self._extent = task.source, span.file, span.extent
        self._cursor = task.source.open(span.file, span.layout, task.read_schema)

    def reaches(self, row: int) -> bool:
        return True

    def is_busy(self, after_seconds: float | None) -> bool:
        return False

    def read(self, start: int, most: int) -> Rows:
        source, file, path = self._source, self._file, self._extent.path
        with watching(source, file, path):
            rows = retry(lambda: next(self._cursor.read(start, start + most)), f"read {path}")
        if start + len(rows) == self._extent.file_rows:
            self._cursor.close()
            confirm_unchanged(source, file, path)
        elif rows.errors is not None and not rows.errors.null_count:
            confirm_unchanged(source, file, path)  # A rewrite can look like damage.
        return rows

    def close(self) -> None:
        self._cursor.close()


class _FileAhead(_File):
    """A thread reads one batch at once, and keeps a few ahead from when the first is taken."""

    def __init__(self, task: Task, span: Span) -> None:
        super().__init__(task, span)
        self._position = span.extent.start
        self._held: Rows | None = None
        self._batches: SimpleQueue[Rows | Exception] = SimpleQueue()
        self._room = threading.Semaphore(1)
        self._closed = False
        self._thread = threading.Thread(target=self._fill, name="corert-read-ahead", daemon=True)
        self._thread.start()

    def is_busy(self, after_seconds: float | None) -> bool:
        self._thread.join(after_seconds)
        return self._thread.is_alive()

    def reaches(self, row: int) -> bool:
        return row == self._position

    def read(self, start: int, most: int) -> Rows:
        if not self._held:
            self._room.release(_BATCHES_AHEAD if start == self._extent.start else 1)
            batch = self._batches.get()
            if isinstance(batch, Exception):
                raise batch
            self._held = batch
        rows, self._held = self._held.slice(0, most), self._held.slice(min(most, len(self._held)))
        self._position += len(rows)
        return rows

    def close(self) -> None:
        self._closed = True
        self._room.release()

    def _fill(self) -> None:
        row, end = self._extent.start, self._extent.file_rows
        try:
            while row < end and self._room.acquire() and not self._closed:
                rows = super().read(row, end - row)
                self._batches.put(rows)
                row += len(rows)
        except Exception as error:
            self._batches.put(error)
        finally:
            self._cursor.close()
