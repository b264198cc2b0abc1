"""Runs a sample under a mix, for its results and the time of each layer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice, pairwise
from typing import Any, Protocol

import numpy as np

from corert.precision.error import Results
from corert.runtime.mix import Mix, layer_name
from corert.runtime.model import Model
from corert.runtime.segment import StepInfo

Sample = Any
"""Rows in any form that has a length and slices, in no particular order."""

PROBE_ROWS = 1024
"""The most that `seconds_per_row` needs."""
_STRETCHES = 4
"""A sample is timed in parts, so that a cold start or a hiccup in one of them can be outvoted."""


class Subject(Protocol):
    """A model with all that lies between it and the results that the user sees."""

    layers: dict[str, np.ndarray]
    """As `lowerable_layers` gives them."""

    def draw(self, count: int, seconds: float) -> Sample:
        """Up to `count` rows, from as many places as can be reached in about that time."""

    def few(self, sample: Sample, count: int, row: int) -> Sample:
        """About `count` of the sample, with what gave this row of its results."""

    def without_short_texts(self, sample: Sample) -> tuple[Sample, int]:
        """Also gives the fewest tokens that a text must have to be lowered."""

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


def timed_trials(subject: Subject, mixes: Sequence[Mix], sample: Sample, cores: int) -> list[Trial]:
    """Cores differ in speed from moment to moment, so the mixes take turns on each stretch."""
    count = min(_STRETCHES, len(sample))
    cuts = [len(sample) * index // count for index in range(count + 1)]
    parts = list(islice(cycle(sample[start:stop] for start, stop in pairwise(cuts)), _STRETCHES))
    step = -(-_STRETCHES // cores)
    shares = [parts[first : first + step] for first in range(0, _STRETCHES, step)]
    with ThreadPoolExecutor(cores, "corert-search") as pool:
        done = chain.from_iterable(pool.map(partial(_in_turn, subject, mixes), shares))
    return [
        Trial(subject.floats([scored for scored, _ in own[:count]]), [taken for _, taken in own])
        for own in zip(*done, strict=True)
    ]


def results_under(
    subject: Subject, mixes: Sequence[Mix], sample: Sample, cores: int = 1
) -> list[Results]:
    with ThreadPoolExecutor(cores, "corert-search") as pool:
        return list(pool.map(lambda mix: subject.floats([subject.open(mix)[1](sample)]), mixes))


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


def _in_turn(
    subject: Subject, mixes: Sequence[Mix], parts: Sequence[Sample]
) -> list[list[tuple[Any, Counter[str]]]]:
    """For each part, what each mix gave."""
    opened = [subject.open(mix) for mix in mixes]
    return [[_timed(model, score, part) for model, score in opened] for part in parts]


def _timed(model: Model, score: Callable[[Sample], Any], rows: Sample) -> tuple[Any, Counter[str]]:
    model.workspace.record = []
    return score(rows), layer_seconds(model.workspace.record)
