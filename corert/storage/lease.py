"""One run at a time on an output: a lease that expires.

A run writes a claim of its own and then lists the claims. Storage lists what has been written, so
of two runs at least one sees the other, and no conditional write is needed. A claim's age is
measured against the newcomer's own claim, by the storage's clock, so the hosts' clocks may differ.
"""

import fcntl
import json
import os
import random
import socket
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from corert.errors import CorertError, NotYetError
from corert.storage.filesystem import StorageError
from corert.storage.folder import HIDDEN, Folder

LEASE_SECONDS = 60.0
CLAIMS = f"{HIDDEN}/lease"


class Lease:
    def __init__(self, folder: Folder, seconds: float = LEASE_SECONDS) -> None:
        self._folder = folder
        self._seconds = seconds
        token = uuid.uuid4().hex
        self.name = f"{CLAIMS}/{token}.json"
        # The kernel unlocks this file when the process dies, which tells the next run here at once.
        self._witness = Path(tempfile.gettempdir(), f"corert-{token}.alive")
        self._claim = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "seconds": seconds,
            "witness": str(self._witness),
        }
        self._renewed = (0.0, 0.0)
        self._lost = False
        self._renewing = threading.Lock()
        self._released = threading.Event()

    def __enter__(self) -> "Lease":
        self._lock = self._witness.open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            self._acquire()
        except BaseException:
            self.__exit__()
            raise
        threading.Thread(target=self._keep, name="corert-lease", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        with self._renewing, self._lock, suppress(StorageError):
            self._folder.delete(self.name)
            # A claim that could not be deleted keeps its witness, to show that its run is over.
            self._witness.unlink(missing_ok=True)

    def check(self, ask_storage: bool = False) -> None:
        """Call before each change to the output. Raises if another run may have taken over."""
        if self._lapsed():
            self._renew()
        if self._lost or (ask_storage and not self._folder.exists(self.name)):
            self._lost = True
            raise CorertError(
                f"This run has lost its lease on {self._folder}: it stood still for over "
                f"{self._seconds:.0f} s and another took over, or the folder was removed."
            )

    def _acquire(self) -> None:
        for attempt in range(3):
            # Two runs that start together both step back, and one of them returns first.
            time.sleep(attempt * random.uniform(0, 0.3))
            self._write()
            claims = _read_claims(self._folder)
            now = claims.pop(self.name)["written"]
            rivals = [claim for claim in claims.values() if _is_live(claim, now)]
            if not rivals:
                for name, claim in claims.items():
                    self._folder.delete(name)
                    if _has_died(claim):
                        Path(claim["witness"]).unlink(missing_ok=True)
                return
            self._folder.delete(self.name)
        rival = rivals[0]
        raise NotYetError(
            f"Another run is writing to {self._folder} (process {rival['pid']} on "
            f"{rival['host']}). Wait for it to end. If it has died, its lease runs out in "
            f"{rival['written'] + rival['seconds'] - now:.0f} s."
        )

    def _write(self) -> None:
        began = (time.time(), time.monotonic())
        self._folder.put(self.name, json.dumps(self._claim).encode(), durable=False)
        self._renewed = began

    def _lapsed(self, since: tuple[float, float] | None = None) -> bool:
        wall, steady = since or self._renewed
        # The steady clock stands still while the machine sleeps.
        return max(time.time() - wall, time.monotonic() - steady) > self._seconds * 0.6

    def _renew(self) -> None:
        with self._renewing:
            if self._lost or self._released.is_set():
                return
            if not self._folder.exists(self.name):
                self._lost = True
                return
            before = self._renewed
            self._write()
            if self._lapsed(before):
                renewed, self._renewed = self._renewed, before
                self._lost = list(self._folder.files(CLAIMS)) != [self.name]
                self._renewed = renewed

    def _keep(self) -> None:
        while not self._released.wait(self._seconds / 6):
            # If this goes on failing the lease lapses, and `check` raises the same error.
            with suppress(StorageError, FileNotFoundError):
                self._renew()


def holder(folder: Folder) -> dict[str, Any] | None:
    """The claim (host, pid) of the run that is writing to the folder now, if there is one."""
    now = time.time()
    return next((claim for claim in _read_claims(folder).values() if _is_live(claim, now)), None)


def _read_claims(folder: Folder) -> dict[str, dict[str, Any]]:
    claims = {}
    for name, info in folder.files(CLAIMS).items():
        # A claim is empty or gone if the power failed, or its run has just ended.
        claim = {"host": "an unknown host", "pid": 0, "seconds": 0, "witness": ""}
        with suppress(FileNotFoundError, ValueError):
            claim |= json.loads(folder.get(name))
        claims[name] = claim | {"written": info.modified}
    return claims


def _is_live(claim: dict[str, Any], now: float) -> bool:
    return bool(claim["pid"]) and now - claim["written"] < claim["seconds"] and not _has_died(claim)


def _has_died(claim: dict[str, Any]) -> bool:
    witness = Path(claim["witness"])
    if claim["host"] != socket.gethostname() or not witness.match("corert-*.alive"):
        return False
    try:
        with witness.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
