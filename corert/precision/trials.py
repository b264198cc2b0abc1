"""Runs a sample under a mix, for its results and the time of each layer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from corert.precision.error import Results
from corert.runtime.mix import Mix, layer_name
from corert.runtime.model import Model
from corert.runtime.segment import StepInfo

Sample = Any
"""Rows in any form that has a length and slices, in no particular order."""

_STRETCHES = 3
"""A sample is timed in parts, so that a cold start or a hiccup in one of them can be outvoted."""


class Subject(Protocol):
    """A model with all that lies between it and the results that the user sees."""

    layers: dict[str, np.ndarray]
    """As `lowerable_layers` gives them."""

    def draw(self, count: int, seconds: float) -> Sample:
        """Up to `count` rows, from as many places as can be reached in about that time."""

    def few(self, sample: Sample, count: int, row: int) -> Sample:
        """About `count` of the sample, with what gave this row of its results."""

    def open(self, mix: Mix) -> tuple[Model, Callable[[Sample], Any]]:
        """A model of the calling thread's own, and a function that scores with it."""

    def floats(self, scored: Sequence[Any]) -> Results:
        """What such a function gave for each part of a sample, to be compared."""


@dataclass(frozen=True)
class Trial:
    results: Results
    seconds: list[Counter[str]]
    """For each stretch of the sample, by layer name. Other steps go by such names too."""

    @property
    def seconds_per_row(self) -> float:
        return sum(each.total() for each in self.seconds) / max(len(self.results.skipped), 1)

    def shares(self, layers: Iterable[str]) -> dict[str, float]:
        """Of the model's time."""
        return {
            layer: float(np.median([each[layer] / (each.total() or 1) for each in self.seconds]))
            for layer in layers
        }

    def savings(self, exact: "Trial", layers: Iterable[str]) -> dict[str, float]:
        """The share of the float32 model's time that each layer saves here."""
        pairs = list(zip(exact.seconds, self.seconds, strict=True))
        return {
            layer: float(np.median([(a[layer] - b[layer]) / (a.total() or 1) for a, b in pairs]))
            for layer in layers
        }


def run_trials(
    subject: Subject, mixes: Sequence[Mix], sample: Sample, cores: int, timed: bool
) -> list[Trial]:
    """Unless `timed`, their seconds are rough."""
    with ThreadPoolExecutor(cores, "corert-search") as pool:
        return list(pool.map(lambda mix: _run(subject, mix, sample, timed), mixes))


def seconds_per_row(subject: Subject, sample: Sample, too_little: float) -> float:
    """The float32 model's own time. Few rows overstate it, so it stops once under `too_little`."""
    model, score = subject.open({})
    cost, count, warm = 0.0, 1, False
    while count <= len(sample):
        seconds = _timed(model, score, sample[:count])[1].total()
        cost = seconds / count
        if 0 < cost < too_little or (warm and seconds > 0.02):
            break
        count, warm = count * (4 if seconds < 0.02 else 1), True
    return cost


def layer_seconds(record: Iterable[tuple[StepInfo, float]]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for step, taken in record:
        seconds[layer_name(step.origins)] += taken  # type: ignore[assignment]
    return seconds


def _run(subject: Subject, mix: Mix, sample: Sample, timed: bool) -> Trial:
    model, score = subject.open(mix)
    stretches = min(_STRETCHES, len(sample)) if timed else 1
    cuts = [len(sample) * index // stretches for index in range(stretches + 1)]
    parts = [_timed(model, score, sample[start:stop]) for start, stop in pairwise(cuts)]
    results = subject.floats([each for each, _ in parts])
    while timed and len(parts) < _STRETCHES:
        parts.append(_timed(model, score, sample))
    return Trial(results, [seconds for _, seconds in parts])


def _timed(model: Model, score: Callable[[Sample], Any], rows: Sample) -> tuple[Any, Counter[str]]:
    model.workspace.record = []
    return score(rows), layer_seconds(model.workspace.record)
