"""A bare process pool over the files: no resume, error handling or cluster."""

import multiprocessing

import pyarrow as pa
from pyarrow import fs, parquet

from benchmarks.peers.files import list_files, read_blocks
from benchmarks.peers.plan import Plan
from benchmarks.peers.scoring import Scorer


def work(plan: Plan, worker: int, workers: int, threads: int = 1) -> None:
    """Score one worker's share of the files, which are all of one size."""
    filesystem, paths = list_files(plan.input)
    if paths := paths[worker::workers]:
        scorer = Scorer(plan, threads)
        scored = [scorer(block) for path in paths for block in read_blocks(plan, filesystem, path)]
        target, folder = fs.FileSystem.from_uri(plan.output)
        target.create_dir(folder)
        with target.open_output_stream(f"{folder}/{worker}.parquet") as file:
            parquet.write_table(pa.concat_tables(scored), file, use_dictionary=False)


def main(plan: Plan) -> None:
    # Arrow's S3 client does not survive a fork.
    context = multiprocessing.get_context("spawn" if "://" in plan.input else "fork")
    with context.Pool(plan.workers) as pool:
        pool.starmap(work, [(plan, worker, plan.workers) for worker in range(plan.workers)], 1)


if __name__ == "__main__":
    main(Plan.from_command_line())
