"""The job on Daft's native runner."""

import os

import daft

from benchmarks.peers.files import read_all
from benchmarks.peers.plan import Plan
from benchmarks.peers.scoring import Scorer, idle_scorer

RESULT_TYPES = {
    "text": daft.DataType.fixed_size_list(daft.DataType.float32(), 384),
    "image": daft.DataType.fixed_size_list(daft.DataType.float32(), 1000),
    "pairs": daft.DataType.float32(),
    "table": daft.DataType.float32(),
}


def read(plan: Plan) -> daft.DataFrame:
    if plan.format == "arrow":
        return daft.from_arrow(read_all(plan))
    if plan.format == "images":
        paths = daft.from_glob_path(f"{plan.input}/*").into_batches(plan.block)
        return paths.with_column(plan.columns[0], daft.functions.download(paths["path"]))
    readers = {"parquet": daft.read_parquet, "csv": daft.read_csv, "jsonl": daft.read_json}
    return readers[plan.format](f"{plan.input}/*.{plan.format}")


def in_processes(plan: Plan, columns: list[daft.Expression]) -> daft.Expression:
    @daft.cls(max_concurrency=plan.workers, use_process=True)
    class Model:
        def __init__(self) -> None:
            self.scorer = Scorer(plan)

        @daft.method.batch(return_dtype=RESULT_TYPES[plan.kind], batch_size=plan.block)
        def score(self, *series: daft.Series) -> object:
            return self.scorer.results([column.to_arrow() for column in series])

    return Model().score(*columns)


def in_threads(plan: Plan, columns: list[daft.Expression]) -> daft.Expression:
    @daft.func.batch(return_dtype=RESULT_TYPES[plan.kind], batch_size=plan.block, use_process=False)
    def score(*series: daft.Series) -> object:
        with idle_scorer(plan) as scorer:
            return scorer.results([column.to_arrow() for column in series])

    return score(*columns)


def main(plan: Plan) -> None:
    if "://" in plan.input:
        s3 = daft.io.S3Config(
            endpoint_url=os.environ["AWS_ENDPOINT_URL"],
            key_id=os.environ["AWS_ACCESS_KEY_ID"],
            access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
            region_name=os.environ["AWS_REGION"],
            use_ssl=False,
        )
        daft.set_planning_config(default_io_config=daft.io.IOConfig(s3=s3))
    daft.set_execution_config(maintain_order=False)
    place = in_processes if plan.actors else in_threads
    result = place(plan, [daft.col(name) for name in plan.columns])
    read(plan).select(plan.key, result.alias("result")).write_parquet(plan.output)


if __name__ == "__main__":
    main(Plan.from_command_line())
