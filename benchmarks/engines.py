"""Time the engines alone, in float32, on the zoo: python -m benchmarks.engines"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import corert
from benchmarks import agreement
from benchmarks.machine import describe_machine
from benchmarks.measure import RunError
from benchmarks.peers.engines import ENGINES
from benchmarks.results import machine_line, markdown, save
from benchmarks.store import root
from benchmarks.zoo import NETWORKS, ZOO, model_folder, sample_feeds
from corert.errors import CorertError

Call = Callable[[], list[np.ndarray]]


def interleaved(calls: dict[str, Call], rounds: int, seconds: float) -> dict[str, float]:
    """Each call's median time, taken in turns so that a drifting clock treats all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.05)  # lets the last engine's threads stop spinning
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: median(taken) for name, taken in times.items()}


def compare(name: str, options: argparse.Namespace) -> dict[str, Any]:
    path, feeds = model_folder(name) / "model.onnx", sample_feeds(name)
    model = corert.compile(path, threads=options.threads)
    names = [output.name for output in model.program.outputs]
    calls: dict[str, Call] = {"corert": lambda: list(map(model.run(feeds).__getitem__, names))}
    for engine in options.engines:
        run = ENGINES[engine](str(path), options.threads, str(root() / "openvino")).run
        calls[engine] = lambda run=run: run(feeds)  # type: ignore[misc]
    expected = calls["onnxruntime"]()
    errors = {
        engine: max(map(agreement.worst_error, call(), expected)) for engine, call in calls.items()
    }
    for engine, error in errors.items():
        if not error <= agreement.FLOAT32_TOLERANCE:
            raise RunError(f"a row of {engine}'s is {error:.1e} from ONNX Runtime")
    tail_before, start = model.long_tail_seconds, time.perf_counter()
    calls["corert"]()
    long_tail = (model.long_tail_seconds - tail_before) / (time.perf_counter() - start)
    return {
        "batch": "x".join(map(str, next(iter(feeds.values())).shape)),
        "seconds": interleaved(calls, options.rounds, options.seconds),
        "errors": errors,
        "long_tail": long_tail,
    }


def speedup(result: dict[str, Any]) -> float:
    peers = dict(result["seconds"])
    ours = peers.pop("corert")
    return min(peers.values()) / ours


def table(models: dict[str, dict[str, Any]]) -> str:
    engines = ["corert", *ENGINES]
    rows = [
        [
            name,
            result["batch"],
            *(f"{result['seconds'].get(engine, np.nan) * 1e3:.2f}" for engine in engines),
            f"{speedup(result):.2f}x",
            f"{result['long_tail']:.1%}",
            f"{result['errors']['corert']:.0e}",
        ]
        for name, result in models.items()
    ]
    mean = geometric_mean(map(speedup, models.values()))
    rows.append(["geometric mean", *[""] * (len(engines) + 1), f"{mean:.2f}x", "", ""])
    header = ["model", "batch", *(f"{engine}, ms" for engine in engines)]
    return markdown([*header, "against the faster", "long tail", "worst row"], rows)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"models: {', '.join(ZOO)}")
    parser.add_argument("models", nargs="*", default=NETWORKS, metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each engine's turn")
    parser.add_argument(
        "--no-openvino",
        dest="engines",
        action="store_const",
        const=["onnxruntime"],
        default=list(ENGINES),
    )
    parser.add_argument("--save", type=Path, help="a JSON file; its other models stay")
    options = parser.parse_args(arguments)
    if unknown := set(options.models) - set(ZOO):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-options.threads :])
    machine = describe_machine(options.threads)
    models = {}
    for name in options.models:
        try:
            models[name] = compare(name, options)
        except (CorertError, RunError) as error:
            print(f"{name}: FAILED: {error}", file=sys.stderr)
            continue
        print(f"{name}: {speedup(models[name]):.2f}x", file=sys.stderr)
        if options.save:
            save(options.save, name, models[name] | {"machine": machine})
    os.sched_setaffinity(0, allowed)
    if models:
        shown = json.loads(options.save.read_text()) if options.save else models
        print(f"{table(shown)}\n\n{machine_line(machine)}")
    return int(len(models) < len(set(options.models)))


if __name__ == "__main__":
    sys.exit(main())
