"""Reading the benchmarks' inputs with pyarrow alone."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import fs

from benchmarks.peers.plan import Plan


def list_files(location: str) -> tuple[fs.FileSystem, list[str]]:
    filesystem, folder = fs.FileSystem.from_uri(location)
    found = filesystem.get_file_info(fs.FileSelector(folder))
    return filesystem, sorted(i.path for i in found if i.is_file and i.base_name[0] not in "._")


def read_blocks(plan: Plan, filesystem: fs.FileSystem, path: str) -> Iterator[pa.Table]:
    with filesystem.open_input_file(path) as file:
        if plan.format == "parquet":
            from pyarrow import parquet

            reader = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            batches = reader.iter_batches(min(plan.block, 65536), use_threads=False)
        elif plan.format == "csv":
            from pyarrow import csv

            batches = csv.open_csv(file, csv.ReadOptions(use_threads=False, block_size=8 << 20))
        elif plan.format == "jsonl":
            from pyarrow import json

            batches = json.open_json(file, json.ReadOptions(use_threads=False, block_size=8 << 20))
        elif plan.format == "arrow":
            batches = pa.ipc.open_file(pa.memory_map(path)).read_all().to_batches(plan.block)
        else:
            batches = [pa.record_batch({"path": [path], plan.columns[0]: [file.read()]})]
        for batch in batches:
            yield pa.Table.from_batches([batch])


def read_all(plan: Plan) -> pa.Table:
    filesystem, paths = list_files(plan.input)
    return pa.concat_tables(b for path in paths for b in read_blocks(plan, filesystem, path))
