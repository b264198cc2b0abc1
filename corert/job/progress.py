"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

from corert.job.report_units import counted, duration, rate

_TICK_SECONDS = 0.25
_LINE_SECONDS = 10.0
_PUBLISH_SECONDS = 2.0
_RATE_SECONDS = 30.0
_MOST_POINTS = 240


@dataclass(frozen=True)
class Snapshot:
    stage: str = ""
    done: int = 0
    total: int = 0
    errors: int = 0
    workers: int = 0
    seconds: float = 0.0
    rows_per_second: float = 0.0

    def __str__(self) -> str:
        if self.stage or not self.total:
            return f"{self.stage or 'Starting'} ({duration(self.seconds)})"
        pieces = [f"{self.done * 100 // self.total}%", f"{self.done:,} of {self.total:,} rows"]
        if self.rows_per_second:
            left = max(0, self.total - self.done) / self.rows_per_second
            pieces += [rate(self.rows_per_second), f"{duration(left)} left"]
        if self.errors:
            pieces.append(counted(self.errors, "error"))
        return "  ".join([*pieces, counted(self.workers, "worker")])


class Progress:
    """A context manager. Its own thread draws, so the calls cost nothing and no wait is silent."""

    def __init__(self, quiet: bool = False, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stderr
        self._quiet = quiet
        self._redraws = self._stream.isatty() or "ipykernel" in type(self._stream).__module__
        self._started = time.monotonic()
        self._stage = "Starting"
        self._done = self._total = self._errors = self._workers = 0
        self._points: list[tuple[float, int]] = []
        self._spacing = _TICK_SECONDS
        self._publish: Callable[[Snapshot], None] | None = None
        self._drawn = 0
        self._drawing = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._tick, name="corert-progress", daemon=True)

    def __enter__(self) -> Progress:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
        self._write("", keep=False)

    def stage(self, text: str) -> None:
        """Names a wait that has no rows to count, such as "Listing the input"."""
        self._stage = text

    def note(self, text: str) -> None:
        """Tells the user at once, on a line of its own."""
        self._write(text, keep=True)

    def begin(self, total: int, publish: Callable[[Snapshot], None] | None = None) -> None:
        """Starts counting rows. `publish` is then called every few seconds, on another thread."""
        self._points = [(self._seconds(), 0)]
        self._stage, self._total, self._publish = "", total, publish
        if total and not self._redraws:
            self._write(f"Scoring {counted(total, 'row')}", keep=True)

    def update(self, done: int, errors: int = 0, workers: int = 0) -> None:
        """The figures of this run so far."""
        self._stage, self._done, self._errors, self._workers = "", done, errors, workers
        now = self._seconds()
        if not self._points or now - self._points[-1][0] >= self._spacing:
            self._points.append((now, done))
            if len(self._points) > _MOST_POINTS:
                self._points, self._spacing = self._points[::2], self._spacing * 2

    @property
    def timeline(self) -> list[tuple[float, int]]:
        return [*self._points, (self._seconds(), self._done)]

    def snapshot(self) -> Snapshot:
        now, points = self._seconds(), self._points or [(0.0, 0)]
        since, before = points[max(0, bisect_left(points, (now - _RATE_SECONDS, 0)) - 1)]
        speed = max(0, self._done - before) / max(now - since, 0.001)
        return Snapshot(
            self._stage, self._done, self._total, self._errors, self._workers, now, speed
        )

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _tick(self) -> None:
        next_line, next_publish = _LINE_SECONDS / 2, 0.0
        while not self._stop.wait(_TICK_SECONDS):
            now = self.snapshot()
            if self._redraws:
                self._write(_with_bar(now), keep=False)
            elif now.seconds >= next_line:
                self._write(str(now), keep=True)
                next_line = now.seconds + max(_LINE_SECONDS, min(60, now.seconds / 10))
            if self._publish and now.seconds >= next_publish:
                self._publish(now)
                next_publish = now.seconds + _PUBLISH_SECONDS

    def _write(self, text: str, keep: bool) -> None:
        with self._drawing:
            if self._quiet or not (text or self._drawn):
                return
            erase = "\r" + " " * self._drawn + "\r" if self._drawn else ""
            self._stream.write(erase + text + ("\n" if keep else ""))
            self._stream.flush()
            self._drawn = 0 if keep else len(text)


def _with_bar(now: Snapshot) -> str:
    text, columns = str(now), shutil.get_terminal_size().columns - 1
    width = min(30, columns - len(text) - 3)
    if now.stage or not now.total or width < 5:
        return text[:columns]
    return f"[{'#' * (width * min(now.done, now.total) // now.total):-<{width}}] {text}"
