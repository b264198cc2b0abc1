"""The ledger: which parts make up an output, and from which rows and settings each came.

It is a log of numbered JSON files, each written once and whole. A snapshot stands for all the files
before it. One is written when the log has outgrown the last, so the total cost stays linear.

A file that is lost or damaged is left out. What remains is checked against the folder before it is
believed (see `Output.recover`), so the cost is that some parts are no longer accounted for.
"""

import json
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from corert.errors import CorertError, RefusedError
from corert.storage.folder import HIDDEN, Folder
from corert.storage.lease import Lease
from corert.storage.records import Part, Settings

FORMAT = 1
LOG = f"{HIDDEN}/log"
_SNAPSHOT = ".snapshot.json"
_NAME = re.compile(rf"{LOG}/([0-9]{{12}})-\w+(\.snapshot)?\.json")
_CHECKSUM = b',"xxh3":"'
"""The last field, of all the bytes before it. The first release wrote none."""
_FILE_WEIGHT = 4096
"""Opening one more file costs about as much as reading this many bytes."""


class Ledger:
    """Anyone may read one. Only the holder of the lease may record."""

    def __init__(self, folder: Folder, lease: Lease | None = None) -> None:
        self.folder = folder
        self._lease = lease
        self.settings: dict[str, Settings] = {}
        self.parts: dict[str, Part] = {}
        """By id, the oldest first."""
        self.doomed: list[str] = []
        """The names of replaced parts that may not have been deleted yet."""
        self._damaged = False
        self._files: list[str] = []
        self._snapshot_weight = self._log_weight = 0

    @classmethod
    def read(cls, folder: Folder, lease: Lease | None = None) -> "Ledger":
        for _ in range(5):
            ledger = cls(folder, lease)
            # A running job may put a snapshot in the place of files as they are listed or read.
            with suppress(FileNotFoundError):
                ledger._load()
                if not ledger._damaged or ledger._files == ledger._list():
                    return ledger
        raise CorertError(f"The ledger of {folder} kept changing while it was read. Try again.")

    @property
    def exists(self) -> bool:
        return bool(self._files)

    @property
    def visible(self) -> list[Part]:
        return [part for part in self.parts.values() if part.visible]

    @property
    def current(self) -> Settings | None:
        """The settings of the parts that readers see."""
        return next((self.settings[p.settings] for p in self.parts.values() if p.visible), None)

    def record(
        self,
        *,
        settings: Iterable[Settings] = (),
        add: Iterable[Part] = (),
        drop: Iterable[str] = (),
        show: Iterable[str] = (),
        swept: bool = False,
    ) -> None:
        """One atomic change. `swept` says that the doomed files are gone."""
        change = {
            "settings": [one.to_json() for one in settings],
            "add": [part.to_json() for part in add],
            "drop": list(drop),
            "show": list(show),
            "swept": swept,
        }
        self._log_weight += self._write(change, ".json")
        self._apply(change)

    def compact(self) -> None:
        due = self._log_weight >= max(self._snapshot_weight // 2, 16 * _FILE_WEIGHT)
        if not (due or self._damaged):
            return
        used = {part.settings for part in self.parts.values()}
        state = {
            "settings": [one.to_json() for key, one in self.settings.items() if key in used],
            "add": [part.to_json() for part in self.parts.values()],
            "doomed": self.doomed,
        }
        self._snapshot_weight, self._log_weight = self._write(state, _SNAPSHOT), 0
        self.settings = {key: one for key, one in self.settings.items() if key in used}
        self.folder.each(self.folder.delete, self._files[:-1])
        del self._files[:-1]
        self._damaged = False

    def _write(self, change: dict[str, Any], ending: str) -> int:
        assert self._lease is not None
        number = _number(self._files[-1]) + 1 if self._files else 0
        name = f"{LOG}/{number:012d}-{uuid.uuid4().hex[:8]}{ending}"
        fields = json.dumps({"format": FORMAT, **change}, separators=(",", ":")).encode()[:-1]
        content = fields + _CHECKSUM + _seal(fields)
        self._lease.put(name, content)
        self._files.append(name)
        return len(content) + _FILE_WEIGHT

    def _list(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, self.folder.files(LOG)))

    def _load(self) -> None:
        self._files = self._list()
        first = max((i for i, n in enumerate(self._files) if n.endswith(_SNAPSHOT)), default=0)
        names = self._files[first:]
        start = _number(names[0]) if names and names[0].endswith(_SNAPSHOT) else 0
        self._damaged = list(map(_number, names)) != list(range(start, start + len(names)))
        for name, content in zip(names, self.folder.each(self.folder.get, names), strict=True):
            try:
                self._apply(self._parse(name, content))
            except (ValueError, KeyError, TypeError, OSError, pa.ArrowException):
                self._damaged = True
            if name.endswith(_SNAPSHOT):
                self._snapshot_weight = len(content) + _FILE_WEIGHT
            else:
                self._log_weight += len(content) + _FILE_WEIGHT
        if self._damaged:
            # What was lost may have said that a later part took an earlier one's name.
            latest = {part.name: part.id for part in self.parts.values()}
            self.parts = {key: part for key, part in self.parts.items() if latest[part.name] == key}

    def _parse(self, name: str, content: bytes) -> dict[str, Any]:
        change = json.loads(content)
        if change["format"] > FORMAT:
            raise RefusedError(
                f"A later corert wrote {self.folder} (ledger format {change['format']}; this one "
                f"reads up to {FORMAT}). Upgrade corert. If no later one has run there, {name} is "
                "damaged: delete it."
            )
        fields, sealed, seal = content.rpartition(_CHECKSUM)
        if sealed and "xxh3" in change and seal != _seal(fields):
            raise ValueError("The checksum does not match.")
        return change

    def _apply(self, change: dict[str, Any]) -> None:
        settings = list(map(Settings.from_json, change.get("settings", ())))
        parts = list(map(Part.from_json, change.get("add", ())))
        if change.get("swept"):
            self.doomed = []
        self.doomed += change.get("doomed", ())
        self.settings.update((one.key, one) for one in settings)
        self.parts.update((part.id, part) for part in parts if part.settings in self.settings)
        for key in change.get("drop", ()):
            dropped = self.parts.pop(key, None)
            if dropped and dropped.visible:
                self.doomed.append(dropped.name)
        for key in change.get("show", ()):
            if key in self.parts:
                self.parts[key] = replace(self.parts[key], visible=True)


def _number(name: str) -> int:
    return int(name.rpartition("/")[2].partition("-")[0])


def _seal(fields: bytes) -> bytes:
    return xxh3_64_hexdigest(fields).encode() + b'"}'
