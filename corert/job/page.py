"""`corert report`: one HTML page that needs nothing else. Also a report's view in a notebook."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corert.job.page_errors import errors_section
from corert.job.page_markup import STYLE, Markup, bars, join, step_chart, table, tag
from corert.job.page_results import distribution
from corert.job.report import Report
from corert.job.report_rows import cells
from corert.job.report_units import duration, rate
from corert.job.status import STATES, local_time, read_status, run_rows
from corert.storage import runs
from corert.storage.filesystem import is_remote, redact
from corert.storage.folder import HIDDEN, Folder
from corert.storage.ledger import Ledger

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_STEPS = 40


def write_page(output: str, to: str | None = None) -> str:
    """Returns where the page is."""
    content = render_page(output).encode()
    if to is not None and not is_remote(to):
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        Path(to).write_bytes(content)
        return to
    place, _, name = to.rpartition("/") if to else (output, "", f"{HIDDEN}/report.html")
    folder = Folder(place)
    folder.put(name, content, durable=False)
    return f"{folder}/{name}"


def render_page(output: str) -> str:
    status = read_status(output)
    folder = Folder(output)
    ledger = Ledger.read(folder)
    reports = map(Report.from_dict, runs.read_reports(folder))
    working = [one for one in reports if one.scored or one.reused]
    last = Report.from_dict(status)
    state = " ".join(filter(None, [STATES[status["state"]], last.failure]))
    pieces = [
        tag("h1", status["output"]),
        tag("p", state, class_="" if status["state"] in ("complete", "running") else "bad"),
        _overview(last),
    ]
    if working:
        latest = working[-1]
        when = f"The run of {local_time(latest.started)}: {latest.headline()}"
        pieces += [tag("h2", "Throughput"), tag("p", when, class_="faint"), _throughput(latest)]
        pieces += [tag("h2", "Where the time went"), _stages(latest)]
    if settings := ledger.current:
        inputs = set(settings.input_schema.names)
        kept = pa.schema([one for one in settings.output_schema if one.name in inputs - {"error"}])
        parts = sorted(ledger.visible, key=lambda part: part.name)
        pieces += [tag("h2", "Errors"), errors_section(folder, parts, kept)]
    if summarised := [one for one in working if one.distributions]:
        pieces += [tag("h2", "Labels and scores"), _distributions(*reversed(summarised[-2:]))]
    if status["runs"]:
        pieces += [tag("h2", "Runs"), table(run_rows(status["runs"][::-1]))]
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', 'corert: ', status['output'])}<style>{STYLE}</style>"
    )
    body = tag("body", *pieces, class_="corert")
    return f'<!doctype html><html lang="en"><head>{head}</head>{body}</html>\n'


def notebook_view(report: Report) -> str:
    rows = table(cells(report.to_arrow(limit=5))) if report.rows else ""
    view = tag("div", tag("p", report.headline()), _overview(report), rows, class_="corert")
    return f"<style>{STYLE}</style>{view}"


def _overview(report: Report) -> Markup:
    figures = {
        "rows in the output": f"{report.rows:,}",
        "errors": f"{report.errors:,}",
        "scored by the last run": f"{report.scored:,}",
        "reused": f"{report.reused:,}",
        "removed": f"{report.removed:,}",
        "it took": duration(report.seconds),
    }
    boxes = (
        tag("div", tag("b", text), tag("span", name, class_="faint"))
        for name, text in figures.items()
    )
    about = {
        "Model": ", ".join(filter(None, [report.model, report.summary])),
        "Input": report.input,
    }
    lines = [
        tag("p", tag("span", f"{k}: ", class_="faint"), redact(v)) for k, v in about.items() if v
    ]
    remarks = (tag("p", remark) for remark in report.remarks())
    return join([tag("div", *boxes, class_="figures"), *lines, *remarks])


def _throughput(report: Report) -> Markup:
    if len(report.timeline) < 2 or not report.timeline[-1][0]:
        return tag("p", "The run was too short to chart.")
    seconds, done = zip((0.0, 0), *report.timeline, strict=True)
    edges = np.linspace(0, seconds[-1], max(1, min(_MOST_STEPS, len(seconds) // 2)) + 1)
    speeds = np.diff(np.interp(edges, seconds, done)) / np.diff(edges)
    scale, unit = (60, " min") if seconds[-1] > 600 else (1, " s")
    series = {"now": ((edges / scale).tolist(), speeds.tolist())}
    caption = f"Rows a second, with {report.workers} {report.pool}. Peak: {rate(speeds.max())}."
    return join([step_chart("Rows a second", series, unit, ""), tag("p", caption, class_="faint")])


def _stages(report: Report) -> Markup:
    stages = sorted(((s, name) for name, s in report.stages.items() if s > 0), reverse=True)
    total = sum(seconds for seconds, _ in stages)
    rows: list[list[Any]] = [["stage", "all workers' time", "share", ""]]
    for seconds, name in stages:
        share = seconds / total
        rows.append([name.replace("_", " "), duration(seconds), f"{share:.0%}", bars(now=share)])
    return table(rows)


def _distributions(now: Report, before: Report | None = None) -> Markup:
    named = {"now": now} | ({"before": before} if before else {})
    keys = (
        tag(
            "p",
            tag("i", class_=kind),
            f"{kind.capitalize()}: the {one.scored + one.reused:,} rows of the run of "
            f"{local_time(one.started)}",
            class_="key faint",
        )
        for kind, one in named.items()
    )
    earlier = before.distributions if before else {}
    charts = (distribution(name, one, earlier.get(name)) for name, one in now.distributions.items())
    return join([*keys, *charts])
