"""The ledger: which parts make up an output, and from which rows and settings each came.

It is a log of numbered JSON files, each written once and whole. A snapshot stands for all the files
before it. One is written when the log has outgrown the last, so the total cost stays linear.
"""

import json
import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from corert.errors import CorertError, RefusedError
from corert.storage.folder import HIDDEN, Folder
from corert.storage.records import Part, Settings

FORMAT = 1
LOG = f"{HIDDEN}/log"
_SNAPSHOT = ".snapshot.json"
_FILE_WEIGHT = 4096
"""Opening one more file costs about as much as reading this many bytes."""


class Ledger:
    """Anyone may read one. Only the holder of the lease may record."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.settings: dict[str, Settings] = {}
        self.parts: dict[str, Part] = {}
        """By id, the oldest first."""
        self.doomed: list[str] = []
        """The names of replaced parts that may not have been deleted yet."""
        self._files: list[str] = []
        self._snapshot_weight = self._log_weight = 0

    @classmethod
    def read(cls, folder: Folder) -> "Ledger":
        for _ in range(5):
            ledger = cls(folder)
            try:
                ledger._load()
            except FileNotFoundError:
                continue  # A running job has put a snapshot in that file's place.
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
        if self._log_weight < max(self._snapshot_weight // 2, 16 * _FILE_WEIGHT):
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

    def _write(self, change: dict[str, Any], ending: str) -> int:
        number = _number(self._files[-1]) + 1 if self._files else 0
        # With a name of its own, a run that has lost its lease cannot overwrite its successor.
        name = f"{LOG}/{number:012d}-{uuid.uuid4().hex[:8]}{ending}"
        content = json.dumps({"format": FORMAT, **change}, separators=(",", ":")).encode()
        self.folder.put(name, content)
        self._files.append(name)
        return len(content) + _FILE_WEIGHT

    def _load(self) -> None:
        self._files = sorted(name for name in self.folder.files(LOG) if name.endswith(".json"))
        first = max((i for i, n in enumerate(self._files) if n.endswith(_SNAPSHOT)), default=0)
        names = self._files[first:]
        for name, content in zip(names, self.folder.each(self.folder.get, names), strict=True):
            try:
                change = json.loads(content)
                if change["format"] > FORMAT:
                    raise RefusedError(
                        f"A later corert wrote {self.folder} (ledger format {change['format']}; "
                        f"this one reads up to {FORMAT}). Upgrade corert."
                    )
                self._apply(change)
            except (ValueError, KeyError, TypeError) as error:
                raise RefusedError(
                    f"The ledger file {self.folder}/{name} is damaged ({error!r}). "
                    "Restore it, or score into a new output folder."
                ) from None
            if name.endswith(_SNAPSHOT):
                self._snapshot_weight = len(content) + _FILE_WEIGHT
            else:
                self._log_weight += len(content) + _FILE_WEIGHT

    def _apply(self, change: dict[str, Any]) -> None:
        if change.get("swept"):
            self.doomed = []
        self.doomed += change.get("doomed", ())
        for settings in map(Settings.from_json, change.get("settings", ())):
            self.settings[settings.key] = settings
        for part in map(Part.from_json, change.get("add", ())):
            self.parts[part.id] = part
        for key in change.get("drop", ()):
            dropped = self.parts.pop(key, None)
            if dropped and dropped.visible:
                self.doomed.append(dropped.name)
        for key in change.get("show", ()):
            self.parts[key] = replace(self.parts[key], visible=True)


def _number(name: str) -> int:
    return int(name.rpartition("/")[2].partition("-")[0])
