"""How far rows are from their float32 results, and how far the worst of many is likely to be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import NormalDist

import numpy as np

from corert.runtime.rows import Ragged, offsets_of

PROBABILITIES = "class probabilities"
"""The name of a classifier's result. Each row has a number for each class."""

_LEAST_PROBABILITY = 1e-4
_EVEN_ODDS_SLOPE = 0.25 * 2**0.5
_WIDEST_LOG_NORMAL = 0.4
"""A wider spread comes of errors near zero, which say nothing about the tail."""


@dataclass(frozen=True)
class Results:
    floats: Mapping[str, Ragged]
    """For each float result, each row's numbers as flat float64. A row that failed has none."""
    skipped: np.ndarray
    """Whether each row failed for a cause outside the model, such as a download."""

    @staticmethod
    def joined(parts: Sequence["Results"]) -> "Results":
        def join(name: str) -> Ragged:
            rows = [part.floats[name] for part in parts]
            sizes = np.concatenate([np.diff(each.offsets) for each in rows])
            return Ragged(np.concatenate([each.values for each in rows]), offsets_of(sizes))

        floats = {name: join(name) for name in parts[0].floats}
        return Results(floats, np.concatenate([part.skipped for part in parts]))


def typical_norms(exact: Results) -> dict[str, float]:
    """The median over the rows that have a finite result."""
    typical = {}
    for name, rows in exact.floats.items():
        norms = _norms(rows.values, rows.offsets)
        norms = norms[np.isfinite(norms) & (np.diff(rows.offsets) > 0)]
        typical[name] = float(np.median(norms)) if len(norms) else 0.0
    return typical


def row_errors(got: Results, exact: Results, typical: Mapping[str, float]) -> np.ndarray:
    """The L2 distance over the larger of the row's norm and the typical one, in its worst result.

    It is infinite where only one side has a finite result, and NaN where there is none to compare.
    """
    errors = np.full(len(exact.skipped), np.nan)
    for name, rows in exact.floats.items():
        errors = np.fmax(errors, _errors(got.floats[name], rows, typical.get(name, 0.0)))
    return np.where(got.skipped | exact.skipped, np.nan, errors)


def errors_at_even_odds(got: Ragged, exact: Ragged) -> np.ndarray:
    """For a classifier: each row's error, had its two likeliest classes been tied.

    A confident row hides an error in the logits that a close call would show in full.
    """
    sizes = np.diff(exact.offsets)
    rows = np.flatnonzero((sizes > 1) & (sizes == np.diff(got.offsets)))
    errors = np.zeros(len(sizes))
    if len(rows):
        classes = np.arange(sizes[rows[0]])
        ours, theirs = (
            np.log(each.values[each.offsets[rows, None] + classes].clip(min=_LEAST_PROBABILITY))
            for each in (got, exact)
        )
        shifts = np.take_along_axis(ours - theirs, np.argsort(theirs, axis=1)[:, -2:], axis=1)
        errors[rows] = _EVEN_ODDS_SLOPE * np.abs(shifts[:, 1] - shifts[:, 0])
    return errors


def likely_worst(errors: np.ndarray, rows: int) -> float:
    """The worst error to expect among `rows` rows, from those of a sample.

    The sample's upper half is continued as an exponential tail, which is heavier than that of
    summed rounding errors. Rows also differ in how much the model amplifies those, so the whole is
    continued as log-normal too. The fewer the rows, the wider the margins.
    """
    if not len(errors) or not np.isfinite(errors).all():
        return np.inf
    middle, count = np.median(errors), len(errors)
    spread = errors.std() / (errors.mean() or 1) * (1 + 2 / sqrt(count))
    deviations = NormalDist().inv_cdf(1 - 0.5 / max(rows, 2))
    amplified = middle * exp(min(spread, _WIDEST_LOG_NORMAL) * deviations)
    tail = middle + 2 * np.maximum(errors - middle, 0).mean() * log(max(rows, 2) / 2)
    return float(max(tail, amplified, errors.max() * (1.2 + 3 / count)))


def _errors(got: Ragged, exact: Ragged, typical: float) -> np.ndarray:
    sizes, got_sizes = np.diff(exact.offsets), np.diff(got.offsets)
    alike = sizes == got_sizes
    ours, theirs = got.values[alike.repeat(got_sizes)], exact.values[alike.repeat(sizes)]
    offsets = offsets_of(sizes[alike])
    # What is not finite on both sides, such as a masked logit, leaves the rest to compare.
    special = ~np.isfinite(theirs) & ~np.isfinite(ours)
    with np.errstate(all="ignore"):
        distances = _norms(np.where(special, 0, ours - theirs), offsets)
        scales = np.maximum(_norms(np.where(special, 0, theirs), offsets), typical)
        relative = np.where(distances == 0, 0, distances / scales)
    relative[np.isnan(relative)] = np.inf
    spoilt = (_norms(np.isnan(ours), offsets) > 0) & (_norms(np.isnan(theirs), offsets) > 0)
    errors = np.full(len(sizes), np.inf)
    errors[alike] = np.where(spoilt | (sizes[alike] == 0), np.nan, relative)
    return errors


def _norms(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    count = len(offsets) - 1
    rows = np.arange(count).repeat(np.diff(offsets))
    with np.errstate(over="ignore"):
        return np.sqrt(np.bincount(rows, np.square(values, dtype=np.float64), count))
