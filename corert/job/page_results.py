"""The labels and scores of a run, beside those of the run before."""

from typing import Any

import numpy as np

from corert.job.page_markup import Markup, bars, join, step_chart, table, tag

_MOST_LABELS = 15
_BINS = 20
_PERCENTILES = (5, 25, 50, 75, 95)


def distribution(name: str, now: dict[str, Any], before: dict[str, Any] | None) -> Markup:
    """Each is one column's entry from Tally.to_dict."""
    kind, draw = ("counts", _labels) if "counts" in now else ("quantiles", _numbers)
    if not now.get(kind):
        return Markup()
    return join([tag("h3", name), draw(name, now[kind], (before or {}).get(kind))])


def _labels(name: str, now: dict[str, int], before: dict[str, int] | None) -> Markup:
    shares, earlier = _shares(now), _shares(before or {})
    labels = sorted(shares | earlier, key=lambda one: -max(shares.get(one, 0), earlier.get(one, 0)))
    largest = max([*shares.values(), *earlier.values()])
    rows: list[list[Any]] = [["", "rows", "share", "", *(["before", "change"] if before else [])]]
    for label in labels[:_MOST_LABELS]:
        share, was = shares.get(label, 0), earlier.get(label, 0)
        drawn = {"now": share / largest} | ({"before": was / largest} if before else {})
        moved = [f"{was:.1%}", f"{(share - was) * 100:+.1f} points"] if before else []
        rows.append([label[:80], f"{now.get(label, 0):,}", f"{share:.1%}", bars(**drawn), *moved])
    rest = labels[_MOST_LABELS:]
    others = f"{len(rest):,} more labels have {sum(shares.get(one, 0) for one in rest):.1%}."
    return join([table(rows), tag("p", others if rest else "", class_="faint")])


def _shares(counts: dict[str, int]) -> dict[str, float]:
    total = sum(counts.values())
    return {label: count / total for label, count in counts.items()}


def _numbers(name: str, now: list[float], before: list[float] | None) -> Markup:
    samples = ({"before": before} if before else {}) | {"now": now}
    edges = np.histogram_bin_edges(now + (before or []), _BINS)
    series = {
        kind: (edges.tolist(), (np.histogram(values, edges)[0] * 100 / len(values)).tolist())
        for kind, values in samples.items()
    }
    figures = {
        kind: np.array([np.mean(values), *np.percentile(values, _PERCENTILES)])
        for kind, values in reversed(samples.items())
    }
    rows = [["", "mean", *(f"{percent}th percentile" for percent in _PERCENTILES)]]
    rows += [[kind, *(f"{value:.4g}" for value in values)] for kind, values in figures.items()]
    if before:
        rows.append(["change", *(f"{step:+.3g}" for step in figures["now"] - figures["before"])])
    return join([step_chart(f"Share of rows by {name}", series, "", "%"), table(rows)])
