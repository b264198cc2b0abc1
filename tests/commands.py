"""Running `corert` in the test's own process, on the sample churn model."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from corert.cli import main

ROOT = Path(__file__).resolve().parents[1]
CHURN = ROOT / "datasets" / "churn-model"
CUSTOMERS = ROOT / "datasets" / "customers.parquet"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def corert(*words, status=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        result = Result(main([str(word) for word in words]), out.getvalue(), err.getvalue())
    assert result.status == status, result
    return result


def score(input, output, *options, status=0):
    model = [] if "--model" in options else ["--model", CHURN]
    return corert("score", input, output, *model, *options, status=status)


def customers(start=0, stop=None):
    return pq.read_table(CUSTOMERS)[start:stop]


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
