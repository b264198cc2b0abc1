"""HTML in which all text is escaped unless it was made here."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

STYLE = """
.corert { --ink: #1d2330; --faint: #5d6678; --line: #d9dde5; --now: #2563b8; --before: #d08a1d;
  --bad: #b3261e; --paper: #fff; font: 15px/1.45 system-ui, sans-serif; color: var(--ink);
  background: var(--paper); max-width: 60rem; margin: 0 auto; padding: 1rem; text-align: left;
  overflow-wrap: anywhere }
@media (prefers-color-scheme: dark) { body.corert { --ink: #e3e6ec; --faint: #9aa3b5;
  --line: #39404e; --now: #6ea8f5; --before: #e0a545; --bad: #f2897f; --paper: #15181f } }
.corert h1 { font-size: 1.4rem; margin: .5rem 0 }
.corert h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; border-bottom: 1px solid var(--line) }
.corert h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
.corert p { margin: .3rem 0 }
.corert .faint, .corert th { color: var(--faint); font-weight: normal }
.corert .bad { color: var(--bad) }
.corert .figures { display: flex; flex-wrap: wrap; gap: .5rem 2.2rem; margin: .8rem 0 }
.corert .figures b { display: block; font-size: 1.4rem }
.corert .table { overflow-x: auto }
.corert table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
.corert th, .corert td { padding: .2rem 1rem .2rem 0; text-align: left; overflow-wrap: normal;
  border-bottom: 1px solid var(--line) }
.corert .bar { width: min(22rem, 30vw) }
.corert .bar i { display: block; height: .5rem; min-width: 1px; margin: 1px 0 }
.corert i.now { background: var(--now) } .corert i.before { background: var(--before) }
.corert .key i { display: inline-block; width: .7rem; height: .7rem; margin-right: .3rem }
.corert svg { width: 100%; display: block }
.corert svg text { font-size: 13px; fill: var(--faint) }
.corert svg line { stroke: var(--line) }
.corert polyline { fill: none; stroke-width: 2 }
.corert polyline.now { stroke: var(--now); fill: var(--now); fill-opacity: .15 }
.corert polyline.before { stroke: var(--before) }
.corert summary { cursor: pointer; margin: .5rem 0 .2rem }
"""


class Markup(str):
    """Text that is HTML already."""


def join(children: Iterable[Any]) -> Markup:
    return Markup("".join(c if isinstance(c, Markup) else escape(str(c)) for c in children))


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """class_ is written class, and text_anchor is written text-anchor."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{join(children)}</{name}>")


def table(rows: Sequence[Sequence[Any]]) -> Markup:
    """The first row is the heading."""
    heading = tag("tr", *(tag("th", cell) for cell in rows[0]))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows[1:])
    return tag("div", tag("table", heading, *body), class_="table")


def bars(**shares: float) -> Markup:
    """A bar for each of now and before, from 0 to 1."""
    drawn = (tag("i", class_=kind, style=f"width:{share:.1%}") for kind, share in shares.items())
    return tag("div", *drawn, class_="bar")


def step_chart(
    title: str, series: dict[str, tuple[Sequence[float], Sequence[float]]], x_unit: str, y_unit: str
) -> Markup:
    """Each series is its steps' edges, and a height between each pair of edges."""
    left, right, top, bottom = 90, 890, 14, 200
    low = min(edges[0] for edges, _ in series.values())
    high = max(edges[-1] for edges, _ in series.values())
    tallest = max(max(heights) for _, heights in series.values()) or 1
    power = 10 ** math.floor(math.log10(tallest))
    tallest = next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= tallest)

    def x(value: float) -> float:
        return round(left + (value - low) / (high - low or 1) * (right - left), 1)

    def y(value: float) -> float:
        return round(bottom - value / tallest * (bottom - top), 1)

    shapes = []
    for level in (0, tallest / 2, tallest):
        label = _number(level, tallest) + y_unit
        shapes.append(tag("line", x1=left, x2=right, y1=y(level), y2=y(level)))
        shapes.append(tag("text", label, x=left - 8, y=y(level) + 4, text_anchor="end"))
    for step in range(5):
        value = low + (high - low) * step / 4
        label = _number(value, high - low) + x_unit
        shapes.append(tag("text", label, x=x(value), y=bottom + 20, text_anchor="middle"))
    for kind, (edges, heights) in series.items():
        corners = [(edges[i + side], height) for i, height in enumerate(heights) for side in (0, 1)]
        points = " ".join(f"{x(a)},{y(b)}" for a, b in [(edges[0], 0), *corners, (edges[-1], 0)])
        shapes.append(tag("polyline", points=points, class_=kind))
    return tag("svg", *shapes, viewBox="0 0 930 230", role="img", aria_label=title)


def _number(value: float, span: float) -> str:
    """With the decimals that tell apart the ticks of an axis this long."""
    decimals = next((places for places in range(8) if span * 10**places >= 20), None)
    return f"{value:.4g}" if decimals is None or span > 1e9 else f"{value:,.{decimals}f}"
