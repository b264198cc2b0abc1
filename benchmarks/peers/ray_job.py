"""The job on Ray Data."""

import pyarrow as pa
import ray

from benchmarks.peers.files import list_files, read_all
from benchmarks.peers.plan import Plan
from benchmarks.peers.scoring import Scorer, idle_scorer


def read(plan: Plan) -> ray.data.Dataset:
    if plan.format == "arrow":
        table = read_all(plan)
        return ray.data.from_arrow(
            [table.slice(s, plan.block) for s in range(0, len(table), plan.block)]
        )
    if plan.format == "images":
        files = ray.data.read_binary_files(plan.input, include_paths=True)
        return files.rename_columns({"bytes": plan.columns[0]})
    if plan.format == "parquet":
        return ray.data.read_parquet(plan.input)
    return {"csv": ray.data.read_csv, "jsonl": ray.data.read_json}[plan.format](plan.input)


def score_in_task(table: pa.Table, plan: Plan) -> pa.Table:
    with idle_scorer(plan) as scorer:
        return scorer(table)


def main(plan: Plan) -> None:
    if plan.address:
        ray.init(plan.address)
    else:
        # Reading needs a logical CPU that the actors do not hold.
        ray.init("local", num_cpus=plan.workers + plan.actors, include_dashboard=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    rows = read(plan)
    if plan.kind != "table" or len(list_files(plan.input)[1]) == 1:
        # Small inputs are read as one block, which one worker would get.
        rows = rows.repartition(4 * plan.workers)
    batches = {"batch_size": plan.block, "batch_format": "pyarrow", "zero_copy_batch": True}
    if plan.actors:
        pool = ray.data.ActorPoolStrategy(size=plan.workers, max_tasks_in_flight_per_actor=2)
        rows = rows.map_batches(
            Scorer, fn_constructor_args=[plan], compute=pool, num_cpus=1, **batches
        )
    else:
        rows = rows.map_batches(score_in_task, fn_args=[plan], **batches)
    rows.write_parquet(plan.output)


if __name__ == "__main__":
    main(Plan.from_command_line())
