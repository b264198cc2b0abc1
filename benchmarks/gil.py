"""How much of its time a worker thread holds the GIL: python -m benchmarks.gil DATA_FOLDER"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.catalogue import JOBS
from benchmarks.contenders import Contender, command
from benchmarks.measure import measure
from benchmarks.places import local
from benchmarks.results import markdown

SAMPLES_A_SECOND = 250


def share_held(name: str, data: Path, scale: float) -> float:
    """py-spy's samples of the thread that holds the GIL, over the workers' busy time."""
    job = JOBS[name].scaled(scale)
    with (
        tempfile.TemporaryDirectory() as scratch,
        local(job.input_folder(data), Path(scratch)) as place,
    ):
        score = command(job, Contender("corert"), place.input, f"{scratch}/out", None)
        measure([*score, "--dry-run"], place.environment)  # fills the compile cache
        stacks = Path(scratch, "stacks")
        spy = [str(Path(sys.executable).with_name("py-spy")), "record", "--gil"]
        spy += ["--rate", str(SAMPLES_A_SECOND), "--format", "raw", "--output", str(stacks)]
        lines = measure([*spy, "--", *score], place.environment).stdout.splitlines()
        report = json.loads(next(line for line in lines if line.startswith("{")))
        samples = sum(
            int(line.rpartition(" ")[2])
            for line in stacks.read_text().splitlines()
            if "_serve (corert/job/thread_pool.py" in line
        )
    return samples / SAMPLES_A_SECOND / sum(report["stages"].values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", default=["text", "image", "table", "mobilenet"])
    parser.add_argument("--scale", type=float, default=1.0)
    options = parser.parse_args()
    rows = [[name, f"{share_held(name, options.data, options.scale):.1%}"] for name in options.jobs]
    print(markdown(["job", "GIL held, per worker"], rows))


if __name__ == "__main__":
    main()
