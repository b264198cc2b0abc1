"""The commit protocol: how parts appear in an output folder, and how they are replaced.

The ledger is always ahead of the folder. A change is recorded first and carried out after, so a
run that starts after a crash only has to finish what the ledger says.
"""

import re
import time
import uuid
from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import pyarrow as pa
import pyarrow.parquet as pq

from corert.errors import CorertError, RefusedError
from corert.storage.filesystem import is_storage_failure, retry
from corert.storage.folder import HIDDEN, Folder
from corert.storage.identity import Stat
from corert.storage.integrity import damaged_parts, refuse_damaged
from corert.storage.lease import Lease
from corert.storage.ledger import LOG, Ledger
from corert.storage.records import Part, Settings
from corert.storage.tables import table_around, tables_among

SUCCESS = "_SUCCESS"
TRIAL = "trial.parquet"
"""What --limit writes. A full run takes its place."""
_SCRATCH = (f"{HIDDEN}/staging/", f"{HIDDEN}/hashes/")
_PART_NAME = re.compile(r"(.*/)?part-.*-[0-9a-f]{8}-[0-9]{12}(-[0-9a-f]{8})?\.parquet", re.DOTALL)


class Output:
    """An output folder in the hands of the run that holds its lease."""

    def __init__(self, folder: Folder, lease: Lease) -> None:
        self.folder = folder
        self.lease = lease
        self.ledger = Ledger.read(folder, lease)
        self.complete = False
        """Whether _SUCCESS is there."""
        self.files: dict[str, Stat] = {}
        """What `recover` found."""
        self.missing: list[Part] = []
        """The parts that it did not find, and took out of the ledger."""
        self._unlisted: list[str] = []
        """corert's own results that are not in the ledger: a trial, or parts that it has lost."""

    def recover(self, overwrite: bool = False) -> None:
        """Refuse other people's files, and bring folder and ledger into agreement."""
        files = self.folder.files()
        # A run that has been taken over would misjudge the files of the one that followed it.
        self.lease.check(ask_storage=True)
        self.complete = SUCCESS in files
        lost = refuse_strangers(self.ledger, files, overwrite)
        self._unlisted = [TRIAL] if TRIAL in files else []
        recorded = max((files[name].modified for name in files if name.startswith(LOG)), default=0)
        waiting = [part for part in self.ledger.visible if part.staged_name in files]
        if waiting or self.ledger.doomed:
            self._carry_out(waiting)
            files = self.folder.files()
        self.files = files
        parts = self.ledger.parts.values()
        found = [(part, files[part.stored_name]) for part in parts if part.stored_name in files]
        if resized := [part.stored_name for part, stat in found if stat.size != part.size]:
            raise damaged_parts(self.folder, resized)
        # Reading every part on every run would cost more than most runs do.
        refuse_damaged(self.folder, [part for part, stat in found if stat.modified > recorded])
        self.missing = [part for part in parts if part.stored_name not in files]
        if self.missing:
            self.swap(drop=[part.id for part in self.missing], show=[])
        # Without its hashes a part is still good: its rows just cannot be reused.
        if bare := [part for part in parts if part.hashed and part.hashes_name not in files]:
            self.ledger.record(add=[replace(part, hashed=False) for part in bare])
        self.sweep(files)
        drafts = [name for name in files if name.startswith(f"{HIDDEN}/drafts/")]
        # A young draft may be a claim that another run is writing just now.
        self._discard([name for name in drafts if time.time() - files[name].modified > 600])
        self._unlisted += lost  # They stay until the run has passed its checks.

    def commit(self, parts: list[Part], settings: Settings, visible: bool) -> None:
        """Add parts that workers have staged. Those that are not visible wait for `swap`."""
        if self.folder.remote:
            parts = [p if visible and p.name not in self.files else _renamed(p) for p in parts]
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
        self.ledger.record(settings=settings, add=parts)

    def swap(self, drop: Collection[str], show: Collection[str]) -> None:
        """Replace parts by staged ones. Only while this runs can a reader miss rows."""
        self.ledger.record(drop=drop, show=show)
        self._carry_out([self.ledger.parts[key] for key in show])

    def mark(self, complete: bool) -> None:
        """Comes before any change that readers can see."""
        if self.complete and (self._unlisted or not complete):
            self.lease.delete([SUCCESS])
            self.complete = False
        self._remove(self._unlisted)
        self._unlisted = []
        if complete and not self.complete:
            # S3 tells versions apart by their content, and a delete must hit only its own.
            self.lease.put(SUCCESS, uuid.uuid4().hex.encode() if self.folder.remote else b"")
            self.complete = True

    def sweep(self, files: Collection[str] | None = None) -> None:
        """Delete what abandoned attempts and replaced parts have left in the hidden folder."""
        parts = self.ledger.parts.values()
        needed = {name for part in parts for name in (part.staged_name, part.hashes_name)}
        found = self.folder.files(HIDDEN) if files is None else files
        spare = [name for name in found if name.startswith(_SCRATCH) and name not in needed]
        self._discard(spare)

    def _carry_out(self, waiting: list[Part]) -> None:
        # A new part can bear an old one's name. Once it has left staging, that name is its own.
        staged = {part.id for part in waiting}
        published = {part.name for part in self.ledger.visible if part.id not in staged}
        doomed = [name for name in self.ledger.doomed if name not in published]
        if doomed or waiting:
            self.mark(complete=False)
        self._remove(doomed)
        self.folder.each(self._publish, waiting)
        if self.ledger.doomed:
            self.ledger.record(swept=True)

    def _publish(self, part: Part) -> None:
        self.lease.check()
        try:
            self.folder.move(part.staged_name, part.name)
        except FileNotFoundError:
            # The run before this one may have woken and moved it, or the one after taken over.
            self.lease.check(ask_storage=True)
            if not self.folder.exists(part.name):
                raise CorertError(
                    f"{self.folder}/{part.staged_name} was deleted during the run. "
                    "Run the same command again."
                ) from None

    def _remove(self, names: list[str]) -> None:
        self.lease.delete(names)
        for partition in {name.rpartition("/")[0] for name in names} - {""}:
            self.folder.prune(partition)

    def _discard(self, names: list[str]) -> None:
        """For names that no later run will use, and that were listed before this call."""
        if names:
            self.lease.check(ask_storage=True)
            self.folder.each(self.folder.delete, names)


def _renamed(part: Part) -> Part:
    """With the name and the bytes of an earlier part, S3 would let a late delete of that hit it."""
    return replace(part, name=f"{part.name.removesuffix('.parquet')}-{part.id[:8]}.parquet")


def refuse_strangers(ledger: Ledger, files: Collection[str], overwrite: bool = False) -> list[str]:
    """Notes and pages may lie beside corert's parts. Other Parquet would pass for results.

    Gives the parts that corert wrote and the ledger has lost. Only `overwrite` lets those pass.
    """
    folder = ledger.folder
    _refuse_table(folder, files)
    ours = {part.name for part in ledger.visible}.union(ledger.doomed)
    if TRIAL in files and _has_mark(folder, TRIAL, b"corert.trial"):
        ours.add(TRIAL)
    others = sorted(name for name in files if name not in ours and not _is_hidden(name))
    alike = list(filter(_PART_NAME.fullmatch, others))
    marked = folder.each(lambda name: _has_mark(folder, name, b"corert"), alike)
    lost = list(compress(alike, marked))
    ours.update(lost)
    used = ledger.exists or lost
    if strangers := [n for n in others if n not in ours and (_is_parquet(n) or not used)]:
        raise RefusedError(
            f"{folder} holds files that corert did not write ({_first(strangers)}). "
            "It never deletes those, even with --overwrite. Move them away, or choose "
            "another output folder."
        )
    if lost and not overwrite:
        raise RefusedError(
            f"{folder} holds results that its ledger does not list ({_first(lost)}): a file in "
            f"{LOG} is lost or damaged, or they come from another output. Give --overwrite to "
            "delete them, and score the input's rows that then have no result."
        )
    return lost


def _refuse_table(folder: Folder, files: Collection[str]) -> None:
    inside = tables_among(map(folder.path, files))
    if table := inside[0] if inside else table_around(folder.store, [folder.root]):
        raise RefusedError(
            f"Writing to {folder} would spoil the {table.kind} table "
            f"{folder.store.scheme}{table.root}. Choose another output folder."
        )


def _is_hidden(name: str) -> bool:
    return any(piece.startswith((".", "_")) and "=" not in piece for piece in name.split("/"))


def _is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def _first(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def _has_mark(folder: Folder, name: str, key: bytes) -> bool:
    def read() -> bool:
        try:
            with folder.open(name) as file:
                return key in (pq.read_schema(file).metadata or {})
        except (pa.ArrowException, OSError) as error:
            if is_storage_failure(error):
                raise
            return False

    return retry(read, f"read {folder}/{name}")
