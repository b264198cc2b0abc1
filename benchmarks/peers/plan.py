"""What one run of a peer is to do."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Plan:
    input: str
    output: str
    format: str
    kind: str  # text, pairs, image or table
    columns: list[str]
    model: str  # a folder
    engine: str
    engine_cache: str
    workers: int
    batch: int  # rows in a model call
    block: int  # rows that the framework hands over at once
    actors: bool  # models live in processes of their own, not in Daft's threads or Ray's tasks
    address: str | None = None

    @property
    def key(self) -> str:
        return "path" if self.format == "images" else "id"

    def to_argument(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_command_line(cls) -> Self:
        return cls(**json.loads(sys.argv[1]))
