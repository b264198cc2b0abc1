"""What passes between the coordinator and its workers. No row is among it."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from corert.errors import CorertError
from corert.job.report_tally import Tally
from corert.precision.checks import Checks
from corert.storage.folder import Folder
from corert.storage.records import Extent, Part, Settings
from corert.storage.sources import InputFile, Layout, Source
from corert.storage.stored import StoredPart

if TYPE_CHECKING:
    from corert.columns.bound import BoundScorer


@dataclass(frozen=True, slots=True)
class Span:
    """Rows to put in the output: read from `file`, carried over from an old part, or both.

    With both, the old results stand, and only the rows that had failed are scored.
    """

    extent: Extent
    file: InputFile | None = None
    layout: Layout | None = None
    carried: StoredPart | None = None
    shift: int = 0
    """A row's number in the old part, less its number in the input file."""
    picks: np.ndarray | None = field(default=None, compare=False)
    """The places in the old part of the rows to carry over, where they are not consecutive."""
    stale: np.ndarray | None = field(default=None, compare=False)
    """The places in the old part of rows that are scored again although they had not failed."""
    rank: str = ""
    """Orders the parts of files whose names are too long to do that."""
    joins: bool = False
    """Whether it may go into the same part as the span before it."""
    lead_in: bool = False
    """Scored only to build up a key's state, and not written."""
    step_limit: int = 0
    """If not 0, a worker was lost on these rows, and a step takes at most this many of them."""
    strikes: int = 0
    """How many workers were lost on these rows alone."""
    failure: str | None = None
    """The error that these rows get instead of being scored."""

    @property
    def size(self) -> int:
        """Its rows, except that an empty file counts as one: it too has to be dealt with."""
        return self.extent.stop - self.extent.start or 1

    def split(self, rows: int) -> tuple["Span", "Span"]:
        extent, cut = self.extent, self.extent.start + rows
        first, rest = (None, None) if self.picks is None else np.split(self.picks, [rows])
        return (
            replace(self, extent=extent.between(extent.start, cut), picks=first),
            replace(self, extent=extent.between(cut, extent.stop), picks=rest, joins=True),
        )


@dataclass(frozen=True)
class Task:
    """All that a worker needs to know about the job."""

    source: Source
    read_schema: pa.Schema
    bound: "BoundScorer"
    settings: Settings
    folder: Folder
    reusable: dict[str, list[StoredPart]]
    """By partition folder, the parts being replaced whose results may be taken over."""


@dataclass(frozen=True)
class Step:
    """A short stretch of a worker's unit. The worker's open part runs on from step to step."""

    spans: list[Span]
    ahead: list[Span]
    """What will probably come next, for reading ahead."""
    seconds: float
    """After this long the worker answers, even if rows are left."""
    part_seconds: float
    """A part that has been open this long is sealed."""
    last: bool
    """Seal the open part once the spans are done."""


class Sealed(NamedTuple):
    """A part that is whole under its hidden name."""

    part: Part
    scored: int
    reused: int
    new_errors: int
    tally: Tally


@dataclass
class Outcome:
    done: int = 0
    """The size of what was done, from the front of the step."""
    unsealed: int = 0
    """The size of what is done but not in `sealed` yet, and would be lost with the worker."""
    errors: int = 0
    cost: float = 0.0
    """Seconds for a row, or 0 if none was timed. A worker's first rows are warm-up."""
    sealed: list[Sealed] = field(default_factory=list)
    stages: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    checks: Checks = field(default_factory=Checks)
    changed: str | None = None
    """The path of a file that changed while it was read. Step and open part are void."""


class InputChangedError(CorertError):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path
