"""Tables and a chart from the results that benchmarks.jobs saved."""

import argparse
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import linear_regression, median
from typing import Any

Runs = dict[str, list[dict[str, Any]]]
Jobs = dict[str, dict[str, Any]]

PEERS = ("daft-*-tuned", "daft-*-plain", "ray-*-tuned", "ray-*-plain", "script-*")
BF16_PEERS = ("*-bf16",)
POOLS = ("pool-*",)


@dataclass(frozen=True)
class Standing:
    name: str
    seconds: float
    peak_bytes: float
    error: float
    runs: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e6:,.0f} MB"


def standings(runs: Runs, patterns: Iterable[str] = ("*",)) -> list[Standing]:
    """Each matching contender's medians, the fastest first."""
    found = [
        Standing(
            name,
            median(run["seconds"] for run in own),
            median(run["peak_bytes"] for run in own),
            max(run["error"] for run in own),
            len(own),
        )
        for name, own in runs.items()
        if any(Path(name).match(pattern) for pattern in patterns)
    ]
    return sorted(found, key=lambda standing: standing.seconds)


def fastest(runs: Runs, *patterns: str) -> Standing | None:
    return next(iter(standings(runs, patterns)), None)


def worth_repeating(runs: Runs, within: float) -> set[str]:
    names = {name for name in runs if name.startswith("corert") and name != "corert-cold"}
    for kind in (PEERS, BF16_PEERS, POOLS):
        ranked = standings(runs, kind)
        names |= {s.name for s in ranked if s.seconds <= within * ranked[0].seconds}
    return names


def save(path: Path, name: str, job: dict[str, Any]) -> None:
    """Replace one job whole, since only times from the same run can be compared."""
    jobs = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(jobs | {name: job}, indent=1) + "\n")


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def machine_line(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['processor']} ({machine['vectors']}), cores: {machine['cores']}, "
        f"measured float32 peak {machine['peak_gflops']:.0f} GFLOP/s. {versions}."
    )


def _machines(jobs: Jobs) -> str:
    return "\n".join(dict.fromkeys(machine_line(job["machine"]) for job in jobs.values()))


def _speedup(ours: Standing | None, other: Standing | None) -> str:
    return f"{other.seconds / ours.seconds:.2f}x" if ours and other else ""


def _share_of_peak(job: dict[str, Any], standing: Standing | None) -> str:
    if not (job["flops"] and standing):
        return ""
    return f"{job['flops'] / 1e9 / standing.seconds / job['machine']['peak_gflops']:.0%}"


def full_table(jobs: Jobs) -> str:
    rows: list[list[object]] = []
    for name, job in jobs.items():
        peers = fastest(job["runs"], *PEERS), fastest(job["runs"], *BF16_PEERS)
        for s in standings(job["runs"]):
            figures = [f"{s.seconds:.2f}", f"{s.peak_bytes / 1e6:,.0f}"]
            figures += [_speedup(s, peer) for peer in peers]
            rows.append([name, s.name, *figures, _share_of_peak(job, s), f"{s.error:.0e}", s.runs])
        rows += [[name, failed, "failed", *[""] * 6] for failed in job["failures"]]
    header = ["job", "contender", "seconds", "peak PSS, MB", "speed against the fastest peer"]
    header += ["against bf16", "share of peak", "worst row", "runs"]
    return f"{markdown(header, rows)}\n\n{_machines(jobs)}"


def summary_table(jobs: Jobs) -> str:
    rows = []
    for name, job in jobs.items():
        runs = job["runs"]
        ours = None if "corert" in job["failures"] else fastest(runs, "corert")
        peer, cold = fastest(runs, *PEERS), fastest(runs, "corert-cold")
        others = [peer, fastest(runs, "*-plain"), fastest(runs, *POOLS)]
        rows.append(
            [
                f"{name}: {job['description']}",
                ours or ("failed" if "corert" in job["failures"] else ""),
                f"{cold.seconds:.2f} s" if cold else "",
                f"{peer} ({peer.name})" if peer else "",
                *(_speedup(ours, other) for other in others),
                _share_of_peak(job, ours),
            ]
        )
    header = ["job", "corert", "cold", "fastest peer", "against it", "against plain"]
    header += ["against the bare pool", "share of peak"]
    return f"{markdown(header, rows)}\n\n{_machines(jobs)}"


def ramp(run: dict[str, Any]) -> tuple[float, float]:
    """The seconds that corert took to get going, and its rows a second from then on.

    They are the line through its progress from 10% to 90% of the rows. The process's own start and
    exit count towards the former.
    """
    report = run["report"]
    points = [(t, rows) for t, rows in report["timeline"] if 0.1 <= rows / report["rows"] <= 0.9]
    rate, intercept = linear_regression(*zip(*points, strict=True))
    return run["seconds"] - report["seconds"] - intercept / rate, rate


def cluster_table(jobs: Jobs) -> str:
    """For each job that was run both in one process and on a cluster."""
    rows = []
    for name, job in jobs.items():
        if on_cluster := jobs.get(f"{name}-cluster"):
            ours, peer = (fastest(on_cluster["runs"], *names) for names in (["corert"], PEERS))
            starts, rates = zip(*map(ramp, on_cluster["runs"]["corert"]), strict=True)
            alone = median(ramp(run)[1] for run in job["runs"]["corert"])
            figures = [f"{median(starts):.1f} s", f"{median(rates) / alone:.0%}"]
            rows.append([name, ours, peer, _speedup(ours, peer), *figures])
    header = ["job", "corert", "Ray Data", "against it", "to get going", "rate against one process"]
    return markdown(header, rows)


def main() -> None:
    from benchmarks.chart import draw

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--jobs", nargs="+", help="default: all that the file has")
    table = partial(parser.add_argument, dest="table", action="store_const", default=summary_table)
    table("--full", const=full_table, help="a line for every contender")
    table("--cluster", const=cluster_table, help="the jobs on a cluster beside those without")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    saved = json.loads(options.results.read_text())
    jobs = {name: saved[name] for name in options.jobs or saved}
    print(options.table(jobs))
    if options.chart:
        options.chart.write_text(draw(jobs))


if __name__ == "__main__":
    main()
