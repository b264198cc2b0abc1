"""Outputs whose ledger has lost a file, or that have been made into tables."""

import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from corert import RefusedError
from corert.storage import ledger
from tests.job.kit import Job

IDS = [*range(5, 10), *range(100, 110), *range(200, 210)]


@pytest.fixture(autouse=True)
def no_fsync():
    with patch("os.fsync"):
        yield


def with_history(folder, snapshots):
    """Its ledger has additions, a replacement under the same name, and one under another."""
    job = Job(folder)
    job.faults(fail=[101])
    job.options |= {"workers": 1, "max_errors": "100%"}
    job.write("a.parquet", range(10))
    job.write("b.parquet", range(100, 110))
    with patch.object(ledger, "_FILE_WEIGHT", 0 if snapshots else ledger._FILE_WEIGHT):
        job.score()
        job.faults()
        job.score(retry_errors=True)
    job.write("a.parquet", range(5, 10))
    job.score()
    job.write("c.parquet", range(200, 210))
    job.score()
    return job


def follow_advice(job):
    try:
        job.score()
    except RefusedError as refusal:
        assert "Give --overwrite" in str(refusal)
        job.score(overwrite=True)
    job.check(IDS)
    again = job.score()
    assert (again.scored, again.reused, again.rows) == (0, 0, len(IDS))


@pytest.mark.parametrize(
    ("snapshots", "harm"), [(False, Path.unlink), (True, lambda file: file.write_text('{"form'))]
)
def test_any_one_ledger_file_may_be_lost_or_damaged(tmp_path, snapshots, harm):
    job = with_history(tmp_path, snapshots)
    shutil.copytree(job.output, tmp_path / "sound")
    files = sorted(Path(job.output, ledger.LOG).iterdir())
    assert len(files) > 3
    assert any("snapshot" in file.name for file in files) == snapshots
    for file in files:
        shutil.rmtree(job.output)
        shutil.copytree(tmp_path / "sound", job.output)
        harm(file)
        follow_advice(job)


def test_the_whole_ledger_may_be_lost_and_nothing_goes_before_the_checks(tmp_path):
    job = with_history(tmp_path, snapshots=False)
    shutil.rmtree(Path(job.output, "_corert"))
    before = job.parts()
    with pytest.raises(RefusedError, match="nowhere"):
        job.score(overwrite=True, column="nowhere")
    job.score(limit=3, overwrite=True)
    assert job.parts() == before
    follow_advice(job)


@pytest.mark.parametrize("log", ["out/_delta_log/0.json", "metadata/v1.metadata.json"])
def test_an_output_that_has_become_a_table_is_left_as_it_is(tmp_path, log):
    job = Job(tmp_path, output=str(tmp_path / "lake/out"))
    job.write("a.parquet", range(10))
    job.score()
    before = job.parts()
    (tmp_path / "lake" / log).parent.mkdir()
    (tmp_path / "lake" / log).write_text("{}")
    job.write("a.parquet", range(11))
    for options in ({}, {"overwrite": True}, {"dry_run": True}):
        with pytest.raises(RefusedError, match=r"(Delta Lake|Iceberg) table"):
            job.score(**options)
    assert job.parts() == before
