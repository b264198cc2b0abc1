"""Commits parts beside the coordinator, in batches, so that no worker waits on the ledger."""

import threading
from queue import SimpleQueue

from corert.job.pool import Events, Failed
from corert.storage.output import Output
from corert.storage.records import Part, Settings


class Committer:
    def __init__(self, output: Output, settings: Settings, visible: bool, events: Events) -> None:
        self._output = output
        self._settings = settings
        self._visible = visible
        self._events = events
        self._parts: SimpleQueue[Part | None] = SimpleQueue()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name="corert-commit", daemon=True)
        self._thread.start()

    def add(self, part: Part) -> None:
        self._parts.put(part)

    def close(self) -> BaseException | None:
        """Waits for all commits, and gives the error that stopped them, if one did."""
        self._parts.put(None)
        self._thread.join()
        return self._error

    def _serve(self) -> None:
        try:
            while True:
                batch = [self._parts.get()]
                batch += [self._parts.get() for _ in range(self._parts.qsize())]
                if parts := [part for part in batch if part]:
                    self._output.commit(parts, self._settings, self._visible)
                if batch[-1] is None:
                    return
                self._output.ledger.compact()
        except BaseException as error:
            self._error = error
            self._events.put(Failed(error))
