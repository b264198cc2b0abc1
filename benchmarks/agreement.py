"""Whether an output has every row once, with the right results."""

from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.measure import RunError
from benchmarks.peers.files import list_files, read_blocks
from benchmarks.peers.plan import Plan
from benchmarks.peers.scoring import Scorer

FLOAT32_TOLERANCE = 1e-4


def worst_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.max(row_errors(actual, expected)))


def row_errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The L2 distance of each row, over the larger of its norm and the typical norm."""
    if actual.shape != expected.shape:
        raise RunError(f"results of shape {actual.shape}, expected {expected.shape}")
    actual, expected = (a.reshape(len(a), -1).astype(np.float64) for a in (actual, expected))
    norms = np.linalg.norm(expected, axis=1)
    scale = np.maximum(norms, max(float(np.median(norms)), 1e-30))
    return np.linalg.norm(actual - expected, axis=1) / scale


def check(actual: np.ndarray, expected: np.ndarray, tolerance: float, reference: str) -> float:
    error = worst_error(actual, expected)
    if not error <= tolerance:
        raise RunError(f"a row is {error:.1e} from {reference}; the limit is {tolerance:.0e}")
    return error


def read_results(output: str, rows: int) -> np.ndarray:
    """The results as [rows, width], in the order of the input."""
    filesystem, paths = list_files(output)
    table = parquet.read_table(paths, filesystem=filesystem)
    if "id" in table.column_names:
        ids = table["id"].cast(pa.int64()).to_numpy()
    else:
        ids = np.array([int(PurePosixPath(path).stem) for path in table["path"].to_pylist()])
    order = np.argsort(ids, kind="stable")
    if not np.array_equal(ids[order], np.arange(rows)):
        raise RunError(f"{len(ids)} rows with {len(np.unique(ids))} ids, expected {rows} once each")
    (name,) = set(table.column_names) - {"id", "path", "error"}
    values = table[name].combine_chunks()
    if values.null_count:
        raise RunError(f"{values.null_count} rows have no result")
    if pa.types.is_nested(values.type):
        values = values.flatten()
    return values.to_numpy().reshape(rows, -1)[order]


def first_rows_alone(plan: Plan) -> np.ndarray:
    """What the plan's engine gives for each of the first few rows, one row to a call."""
    plan = replace(plan, batch=1, block=8)
    filesystem, paths = list_files(plan.input)
    block = next(read_blocks(plan, filesystem, paths[0]))[: plan.block]
    return Scorer(plan).score([block[name] for name in plan.columns])
