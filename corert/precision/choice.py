"""What a search found. Ledgers store it, so later releases must go on reading these fields."""

import base64
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from typing import Any

from corert.errors import RefusedError
from corert.runtime.mix import Rung

FLOAT32 = "f32"
RUNGS = ("int16", "bf16", "int8")


@dataclass(frozen=True, kw_only=True)
class Choice:
    mix: dict[str, Rung] = field(default_factory=dict)
    layers: int = 0
    """How many of the model's layers have forms below float32."""
    reason: str | None = None
    """Why it is what it is, where that is not simply the fastest mix that fits."""
    speed_up: float | None = 1.0
    """Of the model's own steps, on the sample. None where it was not timed."""
    sample_rows: int = 0
    seconds_per_row: float = 0.0
    """In float32, on the sample."""
    typical: dict[str, float] = field(default_factory=dict)
    """Each result's typical norm in the sample."""
    least_tokens: int = 0
    """A text of fewer runs in float32."""
    fallback: "Choice | None" = None
    """What to move to if a row turns out to be outside the tolerance. Else that is float32."""

    @property
    def rungs(self) -> dict[str, int]:
        """How many layers are on each."""
        counts = Counter(rung.name for rung in self.mix.values())
        counts[FLOAT32] = self.layers - len(self.mix)
        return {name: counts[name] for name in (FLOAT32, *RUNGS) if counts[name]}

    def safer(self, reason: str) -> "Choice":
        lowered = self.fallback or replace(self, mix={}, speed_up=1.0)
        return replace(lowered, reason=reason)

    def to_json(self) -> dict[str, Any]:
        mix = {
            layer: [rung.name, base64.b64encode(rung.smoothing).decode()]
            for layer, rung in self.mix.items()
        }
        return vars(self) | {"mix": mix, "fallback": self.fallback and self.fallback.to_json()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Choice":
        known = {one.name: record[one.name] for one in fields(cls) if one.name in record}
        known["mix"] = {
            layer: Rung(checked_rung(name), base64.b64decode(smoothing))
            for layer, (name, smoothing, *_) in record["mix"].items()
        }
        known["fallback"] = record["fallback"] and cls.from_json(record["fallback"])
        return cls(**known)


def checked_rung(name: str) -> str:
    if name not in (FLOAT32, *RUNGS):
        raise RefusedError(
            f"This corert has no kernels for the precision {name!r}. "
            f"Choose one of {', '.join((FLOAT32, *RUNGS))}."
        )
    return name
