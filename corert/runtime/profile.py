"""Measures each step of a model."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from corert.errors import RefusedError
from corert.runtime.executor import Workspace
from corert.runtime.model import Model
from corert.runtime.program import Graph, Node, listed
from corert.runtime.segment import StepInfo

STEP_HEADING = ("step", "implementation", "precision", "layout", "output", "nodes")
"""Of `step_cells`."""

_MEASURING_SECONDS = 1.0


def example_feeds(
    model: Model, shapes: Mapping[str, Sequence[int]] | None = None
) -> dict[str, np.ndarray] | None:
    """Seeded noise for floats, and ones, which suit ids and masks alike, for the rest."""
    program, shapes = model.program, dict(shapes or {})
    if unknown := shapes.keys() - {spec.name for spec in model.inputs}:
        raise RefusedError(
            f"The model has no input {min(unknown)!r}. It takes {listed(model.inputs)}."
        )
    random = np.random.default_rng(0)
    feeds = {}
    for index, spec in enumerate(model.inputs):
        if spec.name not in shapes:
            if program.example_shapes is None:
                return None
            shape = list(program.example_shapes[index])
            axis = program.row_axes.get(spec.name)
            if model.max_batch and axis is not None and not program.rows.fixed_batch:
                shape[axis] = model.max_batch
            shapes[spec.name] = shape
        size = shapes[spec.name]
        feeds[spec.name] = (
            random.standard_normal(size) if spec.dtype.kind == "f" else np.ones(size)
        ).astype(spec.dtype)
    return feeds


def recorded_run(model: Model, feeds: Mapping[str, np.ndarray]) -> list[tuple[StepInfo, float]]:
    record: list[tuple[StepInfo, float]] = []
    model.workspace.record = record
    try:
        model.run(feeds)
    finally:
        model.workspace.record = None
    return record


def profile(
    model: Model, shapes: Mapping[str, Sequence[int]] | None = None, trace: str | Path | None = None
) -> dict[str, Any]:
    """The median time of each step, on made-up inputs. `trace` is a file for a Chrome trace."""
    feeds = example_feeds(model, shapes)
    if feeds is None:
        raise RefusedError(f"Give each input's shape. The model takes {listed(model.inputs)}.")
    runs = [recorded_run(model, feeds)]
    deadline = time.perf_counter() + _MEASURING_SECONDS
    while len(runs) < 3 or (len(runs) < 100 and time.perf_counter() < deadline):
        runs.append(recorded_run(model, feeds))
    seconds = np.median([[each for _, each in run] for run in runs[1:]], axis=0).tolist()
    peak, total = peak_flops(model.workspace.threads), sum(seconds)
    steps = [
        {
            **asdict(info),
            "seconds": each,
            "share_of_time": each / total,
            "share_of_peak": info.flops / each / peak,
        }
        for (info, _), each in zip(runs[-1], seconds, strict=True)
    ]
    if trace is not None:
        _write_trace(Path(trace), steps)
    return {
        "shapes": {name: list(feed.shape) for name, feed in feeds.items()},
        "seconds": total,
        "peak_gflops": peak / 1e9,
        "share_of_peak": sum(step["flops"] for step in steps) / (total or 1) / peak,
        "long_tail_share": sum(step["share_of_time"] for step in steps if step["long_tail"]),
        "steps": steps,
    }


def peak_flops(threads: int) -> float:
    """The best float32 rate of a matrix product that stays in the cache."""
    rows, size = 192 * threads, 256
    layer = Node("dense", ("x", "weights", ""), ("y",), {"post": ()})
    graph = Graph(("x",), ("y",), (layer,), {"weights": np.ones((size, size), np.float32)})
    workspace, x = Workspace(threads), np.ones((rows, size), np.float32)
    workspace.record = []
    for _ in range(200):
        workspace.run(graph, [x])
    return max(info.flops / seconds for info, seconds in workspace.record)


def render_profile(result: Mapping[str, Any]) -> str:
    rows: list[Sequence[str]] = [("ms", "time", "of peak", *STEP_HEADING)]
    for step in result["steps"]:
        times = (
            f"{step['seconds'] * 1e3:.3f}",
            f"{step['share_of_time']:.1%}",
            f"{step['share_of_peak']:.0%}" if step["flops"] else "",
        )
        rows.append((*times, *step_cells(step)))
    shapes = ", ".join(f"{name} {shape}" for name, shape in result["shapes"].items())
    return (
        f"{table(rows)}\n\n{result['seconds'] * 1e3:.2f} ms for {shapes}: "
        f"{result['share_of_peak']:.0%} of the peak of {result['peak_gflops']:.0f} GFLOP/s, "
        f"{result['long_tail_share']:.0%} of the time in Python."
    )


def step_cells(step: Mapping[str, Any]) -> tuple[str, ...]:
    origins = step["origins"]
    nodes = (
        f"{origins[0]}{f' and {len(origins) - 1} more' if len(origins) > 1 else ''}"
        if origins
        else ""
    )
    return (
        step["op"],
        step["implementation"],
        step["precision"],
        step["layout"],
        step["output"],
        nodes,
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _write_trace(path: Path, steps: Sequence[Mapping[str, Any]]) -> None:
    events, clock = [], 0.0
    for step in steps:
        microseconds = step["seconds"] * 1e6
        events.append(
            {
                "name": step["op"],
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": clock,
                "dur": microseconds,
                "args": step,
            }
        )
        clock += microseconds
    try:
        path.write_text(json.dumps({"traceEvents": events}))
    except OSError as error:
        raise RefusedError(f"Cannot write the trace to {path}: {error.strerror}.") from error
