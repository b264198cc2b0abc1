"""Time whole jobs on corert and its peers: python -m benchmarks.jobs DATA_FOLDER"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import fs

from benchmarks import agreement, results
from benchmarks.arithmetic import job_flops
from benchmarks.catalogue import JOBS, Job, Tuning
from benchmarks.contenders import Contender, command, contenders_for, peer_plan
from benchmarks.machine import cores, describe_machine
from benchmarks.measure import RunError, measure
from benchmarks.places import PLACES, Place, local

REFERENCE = Contender("pool", "onnxruntime", "tuned")
BF16_SANE_ERROR = 0.1
"""A peer on bf16 promises no bound. Its error is reported, and only nonsense fails it."""


class Race:
    """One job's runs, each checked against ONNX Runtime's first rows and against the first run."""

    def __init__(self, job: Job, place: Place, scratch: Path) -> None:
        self.job, self.place, self.scratch = job, place, scratch
        self.plan = peer_plan(job, REFERENCE, place.input, "", None)
        self.alone = agreement.first_rows_alone(self.plan)
        self.first: tuple[str, np.ndarray] | None = None
        self.started = 0

    def run(self, contender: Contender) -> dict[str, Any]:
        self.started += 1
        place, output = self.place, f"{self.place.outputs}/output-{self.started}"
        environment = dict(place.environment)
        if contender.variant == "cold":
            environment["CORERT_CACHE"] = str(self.scratch / f"cache-{self.started}")
        if not contender.is_float32:
            self._prepare_tolerance(Path(environment["CORERT_CACHE"]))
        if contender.runner != "corert":
            environment |= {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}
        words = command(self.job, contender, place.input, output, place.address)
        for path in Path(place.input).glob("*"):  # Else the first to run would pay for the disk.
            path.read_bytes()
        taken = measure(words, environment, place.helpers)
        run = {
            "seconds": taken.seconds,
            "peak_bytes": taken.peak_bytes,
            "error": self.check(contender, agreement.read_results(output, self.job.rows)),
        }
        filesystem, folder = fs.FileSystem.from_uri(output)
        filesystem.delete_dir(folder)
        return run | ({"report": json.loads(taken.stdout)} if contender.runner == "corert" else {})

    def _prepare_tolerance(self, cache: Path) -> None:
        """Every row needs a float32 result to be checked against, and every run pays its search."""
        if self.first is None:
            self.run(Contender("corert"))
        for searches in cache.glob("*/mixes"):
            shutil.rmtree(searches)

    def check(self, contender: Contender, values: np.ndarray) -> float:
        exact = contender.is_float32
        limit = agreement.FLOAT32_TOLERANCE if exact else contender.tolerance or BF16_SANE_ERROR
        error = agreement.check(values[: len(self.alone)], self.alone, limit, "ONNX Runtime")
        if self.first:
            return max(error, agreement.check(values, self.first[1], limit, self.first[0]))
        if exact:
            self.first = contender.name, values
        return error


def warm_caches(
    job: Job, field: list[Contender], options: argparse.Namespace, scratch: Path
) -> None:
    """Fill corert's and OpenVINO's caches of compiled models, on a few rows."""
    small = replace(job.scaled(0), format="parquet")
    cached = [c for c in field if c.runner == "corert" and c.variant != "cold"]
    if any(c.engine == "openvino" for c in field):
        cached.append(Contender("pool", "openvino", "tuned"))
    if any(c.variant == "bf16" for c in field):
        cached.append(Contender("pool", "openvino", "bf16"))
    with local(small.input_folder(options.data), scratch) as place:
        for contender in cached:
            output = f"{scratch}/warm-{contender.name}"
            words = command(small, contender, place.input, output, None)
            measure(words, place.environment)


def race(name: str, options: argparse.Namespace) -> dict[str, Any]:
    job = JOBS[name].scaled(options.scale)
    if options.tuning:
        job = replace(job, tuned=options.tuning)
    field = [
        contender
        for contender in contenders_for(job, options.tolerance)
        if matches(contender.name, options.contenders)
    ]
    runs: dict[str, list[dict[str, Any]]] = {}
    failures = {}
    with (
        tempfile.TemporaryDirectory(prefix="b") as scratch,  # Ray's socket paths must be short
        PLACES[job.place](job.input_folder(options.data), Path(scratch)) as place,
    ):
        warm_caches(job, field, options, Path(scratch))
        track = Race(job, place, Path(scratch))
        flops = job_flops(job, track.plan)
        for _ in range(options.rounds):
            for contender in field:
                try:
                    run = track.run(contender)
                except RunError as error:
                    failures[contender.name] = str(error)
                    print(f"{name}: {contender.name} FAILED: {error}", file=sys.stderr)
                else:
                    runs.setdefault(contender.name, []).append(run)
                    print(f"{name}: {contender.name} {run['seconds']:.2f} s", file=sys.stderr)
            wanted = results.worth_repeating(runs, options.repeat_within) - set(failures)
            field = [contender for contender in reversed(field) if contender.name in wanted]
    return {
        "description": f"{job.rows:,} {job.description}",
        "flops": flops,
        "runs": runs,
        "failures": failures,
    }


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _tuning(text: str) -> Tuning:
    batch, block, placement = text.split(",")
    return Tuning(int(batch), int(block), {"actors": True, "tasks": False}[placement])


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"jobs: {', '.join(JOBS)}")
    add = parser.add_argument
    add("data", type=Path, help="a folder with news.csv (class, title, description) and images/")
    add("--jobs", nargs="+", default=["text", "image", "table"], help="names or globs")
    add("--contenders", nargs="+", default=["*"], help="such as corert 'daft-*-tuned' 'pool-*'")
    add("--rounds", type=int, default=3, help="the median is reported")
    add("--scale", type=float, default=1.0, help="a share of each job's rows")
    add(
        "--repeat-within",
        type=float,
        default=1.1,
        help="a peer or pool slower than this many times the fastest of its kind runs only once",
    )
    add(
        "--tolerance",
        type=float,
        nargs="+",
        default=[],
        help="also run corert with each, and the peers on OpenVINO's bf16",
    )
    add("--tuning", type=_tuning, help="BATCH,BLOCK,actors|tasks: try other tuned settings")
    add("--save", type=Path, help="a JSON file for benchmarks.results; its other jobs stay")
    options = parser.parse_args(arguments)
    known = {c.name for job in JOBS.values() for c in contenders_for(job, options.tolerance)}
    for patterns, names in ((options.jobs, set(JOBS)), (options.contenders, known)):
        for pattern in patterns:
            if not any(fnmatch(name, pattern) for name in names):
                parser.error(f"{pattern} matches none of: {', '.join(sorted(names))}")
    if not (options.data / "news.csv").is_file():
        parser.error(f"{options.data} has no news.csv")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    machine = describe_machine(cores())
    jobs = {}
    for name in (name for name in JOBS if matches(name, options.jobs)):
        jobs[name] = race(name, options) | {"machine": machine}
        if options.save:
            results.save(options.save, name, jobs[name])
    print(results.full_table(jobs))
    return int(any(job["failures"] for job in jobs.values()))


if __name__ == "__main__":
    sys.exit(main())
