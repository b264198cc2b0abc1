"""What comes of scoring some rows in float32 too."""

from dataclasses import dataclass

from corert.errors import CorertError

LEAST_LOT = 64
"""A file or a table of so many rows gets a check of its own, since it may differ as a whole."""


class OutsideToleranceError(CorertError):
    """A checked row was too far from its float32 result."""


@dataclass
class Checks:
    rows: int = 0
    total: float = 0.0
    """Of their errors."""
    worst: float = 0.0

    def merge(self, other: "Checks") -> None:
        self.rows += other.rows
        self.total += other.total
        self.worst = max(self.worst, other.worst)
