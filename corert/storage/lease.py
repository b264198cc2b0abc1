"""One run at a time on an output: a lease that expires.

A run writes a claim of its own and then lists the claims. Storage lists what has been written, so
of two runs at least one sees the other, and no conditional write is needed. A claim's age is
measured against the newcomer's own claim, by the storage's clock, so the hosts' clocks may differ.

A run can be paused between any check and its write, so the storage itself must refuse the write.
Each run has a key, a file that is written once, and before the run that follows it reads anything,
it deletes that key and then the run's drafts. A write is a draft, a look at the key, and a move:
either the look fails, or the draft is deleted and the move fails.

    lease/TOKEN.json          the claim, renewed again and again
    lease/TOKEN/key
    lease/TOKEN.NAME.draft
"""

import fcntl
import json
import os
import random
import shutil
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from corert.errors import CorertError, NotYetError
from corert.storage.filesystem import StorageError, retry
from corert.storage.folder import HIDDEN, Folder
from corert.storage.identity import Stat

LEASE_SECONDS = 60.0
CLAIMS = f"{HIDDEN}/lease"
_KEY = "key"


class Lease:
    def __init__(self, folder: Folder, seconds: float = LEASE_SECONDS) -> None:
        self.folder = folder
        self._seconds = seconds
        token = uuid.uuid4().hex
        self._stem = f"{CLAIMS}/{token}"
        self.name = f"{self._stem}.json"
        self._key = f"{self._stem}/{_KEY}"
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
            self._withdraw()
            # A claim that could not be deleted keeps its witness, to show that its run is over.
            self._witness.unlink(missing_ok=True)

    def check(self, ask_storage: bool = False) -> None:
        """Raises if another run may have taken over.

        That is enough only before a change that could not harm such a run, such as deleting a
        name that is never used again. Every other goes through `put` or `delete`.
        """
        if self._lapsed():
            self._renew()
        if self._lost or (ask_storage and not self.folder.exists(self._key)):
            self._lost = True
            raise CorertError(
                f"This run has lost its lease on {self.folder}: it stood still for over "
                f"{self._seconds:.0f} s and another took over, or the folder was removed."
            )

    def put(self, name: str, content: bytes, durable: bool = True) -> None:
        """Writes the file before another run takes over, or else not at all."""
        self.check()
        draft = f"{self._stem}.{uuid.uuid4().hex}.draft"
        try:
            self.folder.put(draft, content, durable=False)
            self.check(ask_storage=True)
            self.folder.move(draft, name, durable)
        except (CorertError, FileNotFoundError):
            with suppress(StorageError):
                self.folder.delete(draft)
            self.check(ask_storage=True)
            raise
        if self.folder.remote:
            self.check(ask_storage=True)  # A bucket may finish a copy whose source has just gone.

    def delete(self, names: Sequence[str]) -> None:
        """Never deletes what a later run has written under one of these names."""
        if not names:
            return
        folder = self.folder
        found = zip(names, folder.each(folder.stat, names), strict=True)
        versions = [(name, version) for name, version in found if version]
        self.check(ask_storage=True)
        folder.each(lambda pair: self._delete(*pair), versions)
        self.check(ask_storage=not folder.remote)

    def _delete(self, name: str, version: Stat) -> None:
        self.check()
        if self.folder.remote:
            self.folder.delete(name, only=version)
            return
        # A disk has no conditional delete. But nothing can be moved into a folder that is gone.
        path, waste = Path(self.folder.path(name)), f"{self._stem}/{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):
            retry(lambda: path.rename(self.folder.path(waste)), f"delete {path}")
            self.folder.delete(waste)

    def _acquire(self) -> None:
        rival = ""
        for attempt in range(3):
            # Two runs that start together both step back, and one of them returns first.
            time.sleep(attempt * random.uniform(0, 0.3))
            self.folder.put(self._key, b"", durable=False)
            self._write()
            files = self.folder.files(CLAIMS)
            claims = _read_claims(self.folder, files)
            if self._key in files and self.name in claims:
                now = claims.pop(self.name)["written"]
                rivals = [claim for claim in claims.values() if _is_live(claim, now)]
                if not rivals:
                    self._take_over(set(map(_stem, files)) - {self._stem}, claims)
                    return
                rival = _describe(rivals[0], now)
            self._withdraw()
        raise NotYetError(f"Another run is writing to {self.folder}{rival or '. Try again.'}")

    def _take_over(self, stems: Collection[str], claims: dict[str, dict[str, Any]]) -> None:
        if not stems:
            return
        for stem in stems:
            self._revoke(stem)
        # Only a list that is made now has every draft that may still be moved.
        left = [name for name in self.folder.files(CLAIMS) if _stem(name) in stems]
        self.folder.each(self.folder.delete, left)
        for claim in filter(_has_died, claims.values()):
            Path(claim["witness"]).unlink(missing_ok=True)

    def _revoke(self, stem: str) -> None:
        if self.folder.remote:
            self.folder.delete(f"{stem}/{_KEY}")
            return
        own = Path(self.folder.path(stem))
        revoked = own.with_suffix(".revoked")
        with suppress(FileNotFoundError):
            retry(lambda: own.rename(revoked), f"delete {own}")
        shutil.rmtree(revoked, ignore_errors=True)

    def _withdraw(self) -> None:
        self._revoke(self._stem)
        self.folder.delete(self.name)

    def _write(self) -> None:
        began = (time.time(), time.monotonic())
        self.folder.put(self.name, json.dumps(self._claim).encode(), durable=False)
        self._renewed = began

    def _lapsed(self) -> bool:
        wall, steady = self._renewed
        # The steady clock stands still while the machine sleeps.
        return max(time.time() - wall, time.monotonic() - steady) > self._seconds * 0.6

    def _renew(self) -> None:
        with self._renewing:
            if self._lost or self._released.is_set():
                return
            if self.folder.exists(self._key):
                self._write()
            else:
                self._lost = True

    def _keep(self) -> None:
        while not self._released.wait(self._seconds / 6):
            # If this goes on failing the lease lapses, and `check` raises the same error.
            with suppress(StorageError, FileNotFoundError):
                self._renew()


def holder(folder: Folder) -> dict[str, Any] | None:
    """The claim (host, pid) of the run that is writing to the folder now, if there is one."""
    now, claims = time.time(), _read_claims(folder, folder.files(CLAIMS))
    return next((claim for claim in claims.values() if _is_live(claim, now)), None)


def _stem(name: str) -> str:
    token = name.removeprefix(f"{CLAIMS}/").partition("/")[0].partition(".")[0]
    return f"{CLAIMS}/{token or '-'}"


def _describe(rival: dict[str, Any], now: float) -> str:
    return (
        f" (process {rival['pid']} on {rival['host']}). Wait for it to end. If it has died, its "
        f"lease runs out in {rival['written'] + rival['seconds'] - now:.0f} s."
    )


def _read_claims(folder: Folder, files: dict[str, Stat]) -> dict[str, dict[str, Any]]:
    claims = {}
    for name, info in files.items():
        if not name.endswith(".json"):
            continue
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
