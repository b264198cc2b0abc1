"""The commit protocol: how parts appear in an output folder, and how they are replaced.

The ledger is always ahead of the folder. A change is recorded first and carried out after, so a
run that starts after a crash only has to finish what the ledger says.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from corert.errors import RefusedError
from corert.storage.folder import HIDDEN, Folder
from corert.storage.lease import Lease
from corert.storage.ledger import Ledger
from corert.storage.records import Part, Settings

SUCCESS = "_SUCCESS"
TRIAL = "trial.parquet"
"""What --limit writes. A full run takes its place."""
_SCRATCH = (f"{HIDDEN}/staging/", f"{HIDDEN}/hashes/")


class Output:
    """An output folder in the hands of the run that holds its lease."""

    def __init__(self, folder: Folder, lease: Lease) -> None:
        self.folder = folder
        self.lease = lease
        self.ledger = Ledger.read(folder)
        self.complete = False
        """Whether _SUCCESS is there."""
        self._has_trial = False

    def recover(self) -> None:
        """Refuse other people's files, and bring folder and ledger into agreement."""
        files = self.folder.files()
        self.complete = SUCCESS in files
        refuse_strangers(self.ledger, files)
        self._has_trial = TRIAL in files
        waiting = [part for part in self.ledger.visible if part.staged_name in files]
        if waiting or self.ledger.doomed:
            self._carry_out(waiting)
            files = self.folder.files()
        self.files = files
        parts = self.ledger.parts.values()
        for part in parts:
            if part.stored_name in files and files[part.stored_name].size != part.size:
                raise RefusedError(
                    f"{self.folder}/{part.stored_name} has been changed since corert wrote it. "
                    "Move it away, and its rows will be scored again."
                )
        if missing := [part.id for part in parts if part.stored_name not in files]:
            self.swap(drop=missing, show=[])
        # Without its hashes a part is still good: its rows just cannot be reused.
        if bare := [part for part in parts if part.hashed and part.hashes_name not in files]:
            self.ledger.record(add=[replace(part, hashed=False) for part in bare])
        self.sweep(files)
        for name, info in files.items():
            # A young draft may be a claim that another run is writing just now.
            if name.startswith(f"{HIDDEN}/drafts/") and time.time() - info.modified > 600:
                self._delete(name)

    def commit(self, parts: list[Part], settings: Settings, visible: bool) -> None:
        """Add parts that workers have staged. Those that are not visible wait for `swap`."""
        self.lease.check(ask_storage=True)
        if visible:
            self.mark(complete=False)
        self.ledger.record(
            settings=[] if settings.key in self.ledger.settings else [settings],
            add=[replace(part, visible=visible) for part in parts],
        )
        if visible:
            self.folder.each(self._publish, parts)

    def amend(self, settings: Collection[Settings] = (), parts: Collection[Part] = ()) -> None:
        """Record what has been learnt about settings and parts. No file changes."""
        self.lease.check(ask_storage=True)
        self.ledger.record(settings=settings, add=parts)

    def swap(self, drop: Collection[str], show: Collection[str]) -> None:
        """Replace parts by staged ones. Only while this runs can a reader miss rows."""
        self.lease.check(ask_storage=True)
        self.ledger.record(drop=drop, show=show)
        self._carry_out([self.ledger.parts[key] for key in show])

    def mark(self, complete: bool) -> None:
        """Comes before any change that readers can see."""
        if self._has_trial:
            self._delete(TRIAL)
            self._has_trial = False
        if complete != self.complete:
            self.lease.check()
            if complete:
                self.folder.put(SUCCESS, b"")
            else:
                self.folder.delete(SUCCESS)
            self.complete = complete

    def sweep(self, files: Collection[str] | None = None) -> None:
        """Delete what abandoned attempts and replaced parts have left in the hidden folder."""
        parts = self.ledger.parts.values()
        needed = {name for part in parts for name in (part.staged_name, part.hashes_name)}
        found = self.folder.files(HIDDEN) if files is None else files
        spare = [name for name in found if name.startswith(_SCRATCH) and name not in needed]
        self.folder.each(self._delete, spare)

    def _carry_out(self, waiting: list[Part]) -> None:
        # A new part can bear an old one's name. Once it has left staging, that name is its own.
        staged = {part.id for part in waiting}
        published = {part.name for part in self.ledger.visible if part.id not in staged}
        doomed = [name for name in self.ledger.doomed if name not in published]
        if doomed or waiting:
            self.mark(complete=False)
        self.folder.each(self._delete, doomed)
        self.folder.each(self._publish, waiting)
        for partition in {name.rpartition("/")[0] for name in doomed}:
            self.folder.prune(partition)
        if self.ledger.doomed:
            self.ledger.record(swept=True)

    def _publish(self, part: Part) -> None:
        self.lease.check()
        self.folder.move(part.staged_name, part.name)

    def _delete(self, name: str) -> None:
        self.lease.check()
        self.folder.delete(name)


def refuse_strangers(ledger: Ledger, files: Collection[str]) -> None:
    """Notes and pages may lie beside corert's parts. Other Parquet would pass for results."""
    ours = {part.name for part in ledger.visible}.union(ledger.doomed)
    if TRIAL in files and _is_trial(ledger.folder):
        ours.add(TRIAL)
    strangers = sorted(
        name
        for name in files
        if name not in ours
        and not any(piece.startswith((".", "_")) and "=" not in piece for piece in name.split("/"))
        and (name.lower().endswith(".parquet") or not ledger.exists)
    )
    if strangers:
        more = f" and {len(strangers) - 1:,} more" if len(strangers) > 1 else ""
        raise RefusedError(
            f"{ledger.folder} holds files that corert did not write ({strangers[0]}{more}). "
            "It never deletes those, even with --overwrite. Move them away, or choose "
            "another output folder."
        )


def _is_trial(folder: Folder) -> bool:
    with folder.open(TRIAL) as file, suppress(pa.ArrowInvalid):
        return b"corert.trial" in (pq.read_schema(file).metadata or {})
    return False
