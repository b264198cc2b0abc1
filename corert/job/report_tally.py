"""A small, mergeable summary of the labels and scores that a run produced."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

_MOST_COLUMNS = 8
_MOST_LABELS = 2000
_SAMPLES = 256
_QUANTILES = 200


@dataclass
class Tally:
    """Workers add their results; the coordinator merges their tallies."""

    labels: dict[str, Counter[str]] = field(default_factory=dict)
    numbers: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """For each column, arrays of two rows: sampled values, and the rows that each stands for."""

    def add(self, results: pa.Table) -> None:
        """`results` has the result columns alone."""
        scalars = [f for f in results.schema if f.name != "error" and not f.type.num_fields]
        for one in scalars[:_MOST_COLUMNS]:
            column = results[one.name]
            if one.type in (pa.float32(), pa.float64()):
                for chunk in column.chunks:
                    self._add_numbers(one.name, chunk)
            elif pa.types.is_string(one.type) or pa.types.is_integer(one.type):
                found = column.value_counts()
                pairs = zip(
                    *(found.field(i)[:_MOST_LABELS].to_pylist() for i in (0, 1)), strict=True
                )
                self._count(one.name, {str(key): n for key, n in pairs if key is not None})

    def merge(self, other: "Tally") -> None:
        for name, counts in other.labels.items():
            self._count(name, counts)
        for name, samples in other.numbers.items():
            self._keep(name, samples)

    def to_dict(self) -> dict[str, Any]:
        """By column: {"counts": {label: rows}}, or {"quantiles": [...]} at even steps."""
        labels = {name: {"counts": dict(one.most_common())} for name, one in self.labels.items()}
        return labels | {
            name: {"quantiles": _thin(samples, _QUANTILES)[0].tolist()}
            for name, samples in self.numbers.items()
        }

    def _count(self, name: str, counts: dict[str, int]) -> None:
        held = self.labels.setdefault(name, Counter())
        for label, count in counts.items():
            held[label if label in held or len(held) < _MOST_LABELS else "(others)"] += count

    def _add_numbers(self, name: str, chunk: pa.Array) -> None:
        values = np.from_dlpack(chunk.drop_null() if chunk.null_count else chunk)
        # An odd step, so that rows which alternate between two kinds are both seen.
        sample = values[:: len(values) // _SAMPLES | 1]
        finite = sample[np.isfinite(sample)]
        if len(finite):
            self._keep(name, [np.stack([finite, np.full(len(finite), len(values) / len(sample))])])

    def _keep(self, name: str, samples: list[np.ndarray]) -> None:
        held = self.numbers.setdefault(name, [])
        held += samples
        if len(held) > 64:
            held[:] = [_thin(held, 4096)]


def _thin(samples: list[np.ndarray], count: int) -> np.ndarray:
    values, weights = np.concatenate(samples, axis=1)
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    picks = np.searchsorted(reached, (np.arange(count) + 0.5) * reached[-1] / count)
    return np.stack([values[order[picks]], np.full(count, reached[-1] / count)])
