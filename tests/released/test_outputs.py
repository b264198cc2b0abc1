"""What the first release stored opens and goes on, and is never mixed with another meaning."""

import shutil
import sys
import tarfile
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from corert.job.sequences import history_mark
from corert.storage.folder import Folder
from corert.storage.ledger import Ledger
from tests.commands import corert, write
from tests.job.kit import table_of
from tests.released.make import ARCHIVE, ROOT


class Released:
    def __init__(self, root, name):
        if name == "function" and sys.version_info[:2] != (3, 11):
            pytest.skip("the first release knew this function by its bytecode in Python 3.11")
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(root, filter="data")
        self.folder, self.scores = root / name, root / name / "scores"
        parts = Ledger.read(Folder(self.scores)).parts.values()
        changes = {str(ROOT): str(root)} | {
            history_mark(e.path, e.identity): history_mark(
                e.path.replace(str(ROOT), str(root)), e.identity
            )
            for part in parts
            for e in part.extents
        }
        for path in self.scores.rglob("*.parquet"):
            path.touch()  # Unpacking has made the inputs newer than their results.
        for path in self.scores.rglob("*.json"):
            for old, new in changes.items():
                path.write_text(path.read_text().replace(old, new))

    def run(self, *options, status=0):
        return corert("run", self.folder / "job.yaml", "--json", *options, status=status).json()

    def parts(self):
        return {path: path.read_bytes() for path in sorted(self.scores.rglob("*.parquet"))}

    def column(self, name):
        tables = [pq.ParquetFile(path).read() for path in self.parts()]
        assert all(table.schema.equals(tables[0].schema) for table in tables)
        return pa.concat_tables(tables)[name].to_pylist()


@pytest.mark.parametrize("name", ["table", "function", "sequences", "text", "pictures"])
def test_nothing_is_scored_again(tmp_path, name):
    job = Released(tmp_path, name)
    before = job.parts()
    assert corert("status", job.scores, "--json").json()["state"] == "complete"
    assert "Throughput" in corert("report", job.scores, "--to", "-").out
    assert [job.run()["scored"] for _ in range(2)] == [0, 0]
    assert job.parts() == before


def test_a_table_resumes_grows_and_is_compacted(tmp_path):
    job = Released(tmp_path, "table")
    assert corert("status", job.folder / "job.yaml", "--json").json()["schedule"][0]["rows"] == 300
    shutil.rmtree(job.scores / "day=2")
    (job.folder / "in/day=0/a.parquet").unlink()
    write(job.folder / "in/day=0/sorted.parquet", table_of(range(99, -1, -1)))
    (job.folder / "in/day=1/a.parquet").rename(job.folder / "in/day=1/b.parquet")
    write(job.folder / "in/day=3/a.parquet", table_of(range(300, 400)))
    report = job.run()
    assert (report["scored"], report["reused"], report["errors"]) == (201, 199, 1)
    ids = [*range(99, -1, -1), *range(100, 400)]
    assert job.column("id") == ids
    assert job.column("y") == [None if id == 150 else id + id % 7 / 4 for id in ids]


def test_a_changed_function_is_still_noticed(tmp_path):
    job = Released(tmp_path, "function")
    rules = job.folder / "rules.py"
    rules.write_text(rules.read_text().replace("* 2", "* 3"))
    assert "postprocess was changed" in job.run(status=2)["failure"]


def test_after_one_run_a_function_counts_as_it_does_in_a_new_output(tmp_path):
    job = Released(tmp_path, "function")
    job.run()
    job.scores.rename(job.folder / "old")
    job.run()
    old, new = (Ledger.read(Folder(one)).current for one in (job.folder / "old", job.scores))
    assert old.fingerprint["postprocess"] == new.fingerprint["postprocess"]


def test_a_key_goes_on_from_the_stored_rows(tmp_path):
    job = Released(tmp_path, "sequences")
    write(job.folder / "in/2.parquet", pa.table({"user": ["a"], "x": [1.0]}))
    assert job.run()["scored"] == 1
    assert job.column("y") == [1, 2, 3, 4, 5, 6, 7]


def test_embeddings_stay_normalised_until_they_are_overwritten(tmp_path):
    job = Released(tmp_path, "text")
    write(job.folder / "in/b.parquet", pa.table({"text": ["c c"]}))
    assert job.run()["scored"] == 1
    assert np.linalg.norm(job.column("embedding"), axis=1) == pytest.approx([1] * 3, abs=1e-6)
    assert "normalize" in job.run("--normalize", "no", status=2)["failure"]
    assert job.run("--overwrite")["scored"] == 3
    assert (abs(np.linalg.norm(job.column("embedding"), axis=1) - 1) > 0.01).all()


def test_a_picture_that_is_newer_than_its_result_is_scored_again(tmp_path):
    job = Released(tmp_path, "pictures")
    Image.new("L", (4, 4), 255).save(job.folder / "pictures/20.png")
    assert [job.run()["scored"] for _ in range(2)] == [1, 0]
    assert np.mean(job.column("y"), axis=1) == pytest.approx([10 / 255, 1])


@pytest.mark.parametrize(
    ("name", "reason", "column", "right"),
    [
        ("sigmoid_twice", "sigmoid", "label", "no"),
        ("far_dates", "dates", "until", datetime(9999, 12, 31)),
    ],
)
def test_wrong_results_are_refused_with_the_reason_and_overwritten(
    tmp_path, name, reason, column, right
):
    job = Released(tmp_path, name)
    before = job.parts()
    assert job.column(column)[-1] != right
    failure = job.run(status=2)["failure"].lower()
    assert all(words in failure for words in ("wrong results", reason, "--overwrite"))
    assert job.parts() == before
    job.run("--overwrite")
    assert job.column(column)[-1] == right
    assert job.run()["scored"] == 0


def test_a_false_recorded_shape_does_not_go_on(tmp_path):
    job = Released(tmp_path, "false_shape")
    assert "'y' a fixed shape" in job.run(status=2)["failure"]
    job.run("--overwrite")
    assert pq.read_schema(*job.parts()).field("y").metadata[b"shape"] == b"[2, -1]"
