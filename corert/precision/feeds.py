"""Chooses the mix of a model that is called with arrays."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from numbers import Real
from typing import Any

import numpy as np

from corert.errors import RefusedError
from corert.precision.choice import FLOAT32, Choice, checked_rung
from corert.precision.error import Results
from corert.precision.forced import force
from corert.precision.search import Scale, search
from corert.runtime.mix import Mix, lowerable_layers
from corert.runtime.model import Model
from corert.runtime.program import Program
from corert.runtime.rows import Ragged

Feeds = Mapping[str, Any]


def choose_for_feeds(
    program: Program,
    make: Callable[[Mix], Model],
    tolerance: float,
    precision: str | None,
    sample: Feeds | Sequence[Feeds] | None,
    key: object,
) -> Choice:
    """`make` gives the model under a mix, and `key` stands for all that it depends on."""
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise RefusedError(
            f"tolerance is {tolerance!r}. Give 0, or a number below 1 such as 0.001."
        )
    given = sample if isinstance(sample, list | tuple) else [] if sample is None else [sample]
    batches = [feeds for feeds in given if isinstance(feeds, Mapping)]
    if len(batches) < len(given):
        raise RefusedError("`sample` must be a dict of feeds, as `run` takes, or a list of those.")
    subject = _Batches(program, make, batches)
    if precision == FLOAT32:
        return Choice(layers=len(subject.layers))
    if tolerance and not batches:
        raise RefusedError(
            "A tolerance is measured on your own inputs. Give `sample`: the feeds of a call of "
            "`run`, or a list of them."
        )
    if precision:
        return force(subject, checked_rung(precision), tolerance)
    digest = sha256()
    for name, feed in (item for feeds in batches for item in feeds.items()):
        array = np.asarray(feed)
        values = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        digest.update(repr((name, array.dtype, array.shape)).encode() + values)
    return search(subject, tolerance, Scale(), (key, tolerance, digest.hexdigest()))


class _Batches:
    """A subject whose sample is a list of whole calls."""

    def __init__(self, program: Program, make: Callable[[Mix], Model], batches: list[Feeds]):
        self.layers = lowerable_layers(program.graph)
        self._make, self._batches = make, batches
        self._batched = program.rows.obstacle is None and not any(program.row_axes.values())

    def draw(self, count: int, seconds: float) -> list[Feeds]:
        return self._batches[:count]

    def few(self, sample: list[Feeds], count: int, row: int) -> list[Feeds]:
        call = np.searchsorted(np.cumsum([self._rows(feeds) for feeds in sample]), row, "right")
        return [sample[index] for index in {*range(min(count, len(sample)) - 1), int(call)}]

    def without_short_texts(self, sample: list[Feeds]) -> tuple[list[Feeds], int]:
        return sample, 0

    def open(self, mix: Mix) -> tuple[Model, Callable[[list[Feeds]], list[Results]]]:
        model = self._make(mix)
        return model, lambda batches: [self._floats(model, feeds) for feeds in batches]

    def floats(self, scored: Sequence[list[Results]]) -> Results:
        return Results.joined([each for part in scored for each in part])

    def _rows(self, feeds: Feeds) -> int:
        """Where the outputs are not known to hold rows, the whole call counts as one."""
        return len(next(iter(feeds.values()))) if self._batched else 1

    def _floats(self, model: Model, feeds: Feeds) -> Results:
        floats, outputs, rows = {}, model.run(feeds), self._rows(feeds)
        for name, output in outputs.items():
            if output.dtype.kind == "f":
                offsets = np.arange(rows + 1) * (output.size // max(rows, 1))
                floats[name] = Ragged(output.astype(np.float64).reshape(-1), offsets)
        return Results(floats, np.zeros(rows, bool))
