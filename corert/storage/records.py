"""What the ledger stores. Later releases must go on reading these fields."""

import base64
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import pyarrow as pa

from corert.storage.folder import HIDDEN


class Extent(NamedTuple):
    """Consecutive rows of one version of one input file."""

    path: str
    """The file's whole path or URI."""
    name: str
    """Its path below the input's root, which gives its place in the output."""
    identity: str
    file_rows: int
    start: int
    stop: int
    history: str = ""
    """With a sequence key: the earlier files that the file's first key reaches back into."""
    probes: str = ""
    """Once the file has left the input: keys of a few rows, by which their return is noticed."""

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def between(self, start: int, stop: int) -> "Extent":
        return Extent(*self[:4], start, stop, *self[6:])


@dataclass(frozen=True)
class Part:
    """One Parquet file of the output. Its rows are those of its extents, in order."""

    id: str
    name: str
    settings: str
    """The key of the settings that wrote it."""
    extents: tuple[Extent, ...]
    errors: int
    size: int
    hashed: bool
    visible: bool = False
    """Whether readers are meant to see it. Until then it lies at `staged_name`."""
    mix_number: int = 0
    """That of its settings when it was written."""
    checksum: str = ""
    """XXH3-64 of the file's bytes, in hex. The first release recorded none."""
    run: int = 0
    """The number of the run that wrote it. The first release did not count runs."""

    @property
    def rows(self) -> int:
        return sum(extent.rows for extent in self.extents)

    @property
    def staged_name(self) -> str:
        return staged_name(self.id)

    @property
    def hashes_name(self) -> str:
        return f"{HIDDEN}/hashes/{self.id}.hashes"

    @property
    def stored_name(self) -> str:
        return self.name if self.visible else self.staged_name

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Part":
        known = {name: record[name] for name in _PART_FIELDS if name in record}
        width = len(Extent._fields)
        known["extents"] = tuple(Extent(*extent[:width]) for extent in record["extents"])
        return cls(**known)


_PART_FIELDS = [one.name for one in fields(Part)]


def staged_name(part_id: str) -> str:
    return f"{HIDDEN}/staging/{part_id}.part"


class BadRun(NamedTuple):
    """A run whose own rows are over the error limit, and have not been mended or accepted."""

    number: int
    errors: int
    rows: int


@dataclass(frozen=True)
class Settings:
    """All that decides what a row's result is, and the schemas that follow from it."""

    fingerprint: dict[str, Any]
    input_schema: pa.Schema
    output_schema: pa.Schema
    model: str
    """The model as the user named it."""
    pinned_model: str
    key: str
    """What parts refer to these settings by."""
    precision: dict[str, Any] | None = None
    """With a tolerance or a forced precision: the choice of mix, as JSON."""
    mix_number: int = 0
    """How many mixes have failed a check. The parts that those wrote are to be replaced."""
    run: int = 1
    """The number of the run that writes parts now. One that is cut off passes it on to the next."""
    counted: tuple[int, int] | None = None
    """The output's rows and errors when a run last ended. The first release did not record them."""
    bad_runs: tuple[BadRun, ...] = ()

    def to_json(self) -> dict[str, Any]:
        record = {one.name: getattr(self, one.name) for one in fields(self)}
        for name in ("input_schema", "output_schema"):
            record[name] = base64.b64encode(record[name].serialize()).decode()
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Settings":
        known = {one.name: record[one.name] for one in fields(cls) if one.name in record}
        for name in ("input_schema", "output_schema"):
            known[name] = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(record[name])))
        known["counted"] = record.get("counted") and tuple(record["counted"])
        known["bad_runs"] = tuple(BadRun(*one) for one in record.get("bad_runs", ()))
        return cls(**known)
