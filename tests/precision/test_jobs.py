"""Whole jobs with a tolerance, checked on every row."""

import itertools
import json
import shutil
import threading
from contextlib import ExitStack, suppress
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import corert
from corert import CorertError, RefusedError
from corert.job.prepare import check
from corert.job.sampling import Sampler
from corert.job.spec import make_spec
from corert.precision import search
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests.graphs import noise
from tests.job.kit import Job
from tests.precision.kit import (
    WIDTH,
    errors_of,
    first_column_times,
    network,
    set_speeds,
    table_of,
)

TOLERANCE = 1e-3
USUAL = noise(2000, WIDTH)
DRIFTED = noise(900, WIDTH)
DRIFTED[500:] *= first_column_times(1e6)
"""Its later rows defeat int16 in the first layer."""


class TolerantJob(Job):
    def __init__(self, folder):
        super().__init__(folder)
        network(self.model.parent, first_column_times(1e-6))
        self.options |= {"tolerance": TOLERANCE, "keep": "id"}
        self.x = USUAL[:0]

    def add(self, name, x):
        self.write(name, table_of(x, len(self.x)))
        self.x = np.concatenate([self.x, x])

    def errors(self):
        """Of the rows that readers see now."""
        table = self.read()
        ids = table["id"].to_pylist() if table else []
        assert ids == sorted(set(ids))
        return errors_of(table, self.model, self.x[ids]) if ids else np.zeros(0)

    def worst_of_whole(self):
        assert "_SUCCESS" in self.files()
        errors = self.errors()
        assert len(errors) == len(self.x)
        return errors.max()


@pytest.fixture
def job(tmp_path, monkeypatch):
    set_speeds(monkeypatch)
    job = TolerantJob(tmp_path)
    job.add("a.parquet", USUAL)
    return job


def test_the_report_gives_the_mix_and_the_checks(job):
    report = job.score()
    about = json.loads(report.to_json())["precision"]
    assert about["layers"] == {"int16": 3}
    assert about["speed_up"] == pytest.approx(2)
    assert 2000 / 256 <= about["rows_checked"] < 60
    assert 1e-5 < about["mean_error"] < about["worst_error"] < 1.2 * job.worst_of_whole()
    assert job.worst_of_whole() <= TOLERANCE
    assert "3 layers in int16" in str(report)


def test_later_runs_use_the_ledgers_mix(job, tmp_path, monkeypatch):
    job.options["tolerance"] = 0.3
    first = job.score()
    monkeypatch.setenv("CORERT_CACHE", str(tmp_path / "another machine"))
    monkeypatch.setattr(search, "seconds_per_row", None)
    job.add("b.parquet", USUAL[:5])
    later = job.score(workers=1)
    assert (later.scored, later.precision["mix"]) == (5, first.precision["mix"])
    assert later.precision["layers"] == {"int8": 3}
    results = job.read()["y"].to_pylist()
    np.testing.assert_allclose(results[-5:], results[:5], atol=1e-5)
    with pytest.raises(RefusedError, match="precision was not set"):
        job.score(precision="int16")


def test_a_short_job_stays_in_float32_and_says_so(job, monkeypatch):
    set_speeds(monkeypatch, seconds_per_flop=1e-10)
    monkeypatch.setattr(search, "timed_trials", None)
    assert "float32 (the job is too short to repay a search)" in str(job.score())
    assert job.worst_of_whole() < 1e-5


def test_a_dry_run_names_the_mix_and_the_real_run_does_not_search_again(job, monkeypatch):
    assert job.score(dry_run=True).precision["layers"] == {"int16": 3}
    monkeypatch.setattr(search, "seconds_per_row", None)
    assert job.score().precision["layers"] == {"int16": 3}


def test_the_sample_comes_from_across_files_and_row_groups(job):
    job.write("b.parquet", table_of(noise(6000, WIDTH), 2000), row_group_size=2500)
    spec = make_spec({"input": job.input, "model": job.model, "column": "f*"})
    prepared = check(spec)
    ids = Sampler(prepared.source, prepared.read_schema, prepared.plan.spans, 2).draw(40, 1e4)["id"]
    assert np.bincount(ids.to_numpy() // 1000).tolist() == [5] * 8


def test_odd_rows_at_the_end_of_the_input_shape_the_mix(job):
    job.add("b.parquet", DRIFTED)
    about = job.score().precision
    assert (about["layers"], about["mixes_failed"]) == ({"f32": 1, "int16": 2}, 0)
    assert job.worst_of_whole() <= TOLERANCE


@pytest.mark.parametrize("tolerance", [1e-3, 0.05])
def test_a_column_near_a_million_does_not_drown_one_of_zeros_and_ones(
    tmp_path, monkeypatch, tolerance
):
    set_speeds(monkeypatch, bf16=0.4)
    job = TolerantJob(tmp_path)
    job.x = USUAL.copy()
    job.x[:, 0], job.x[:, 1] = np.rint(1e6 + 1e4 * USUAL[:, 0]), USUAL[:, 1] > 0
    table = table_of(job.x)
    for place, name, kind in (1, "f0", "int64"), (2, "f1", "int8"):
        table = table.set_column(place, name, table[name].cast(kind))
    job.write("a.parquet", table)
    about = job.score(tolerance=tolerance).precision
    assert about["mix"] and not about["mixes_failed"]
    assert job.worst_of_whole() <= tolerance


@pytest.mark.parametrize("address", ["none", pytest.param("local", marks=pytest.mark.slow)])
def test_all_that_a_failed_mix_wrote_is_scored_again(job, address):
    job.score(address=address)
    assert job.worst_of_whole() > 1e-5
    before = job.parts()
    job.add("b.parquet", DRIFTED)
    report = job.score(address=address)
    assert job.worst_of_whole() < 1e-5
    assert not before.keys() & job.parts().keys()
    assert (report.scored, report.reused, report.precision["mixes_failed"]) == (2900, 0, 1)
    assert "against a tolerance of 0.001" in str(report)
    assert job.score().scored == 0


def test_results_whose_input_is_gone_outlive_their_mix(job):
    job.score()
    job.remove("a.parquet")
    job.add("b.parquet", DRIFTED)
    report = job.score(vanished="keep")
    assert job.worst_of_whole() <= TOLERANCE
    assert "2,000 rows come from a mix that later failed" in str(report)


class Crash(BaseException):
    pass


def test_a_crash_at_any_write_of_the_move_loses_and_mixes_nothing(job, tmp_path):
    job.options["workers"] = 1
    job.score()
    job.add("b.parquet", DRIFTED)
    shutil.copytree(job.output, tmp_path / "before")

    def run(writes):
        count, lock = itertools.count(), threading.RLock()

        def mortal(method):
            def call(folder, name, *more, **options):
                counts = not any(word in name for word in ("/lease/", "progress", "flight"))
                with lock:
                    if counts and next(count) >= writes:
                        raise Crash
                    method(folder, name, *more, **options)

            return call

        with ExitStack() as stack:
            for owner, names in ((Folder, ("put", "move", "delete")), (Lease, ("put", "_delete"))):
                for name in names:
                    stack.enter_context(patch.object(owner, name, mortal(getattr(owner, name))))
            stack.enter_context(patch("corert.job.flight.FlightRecorder.note"))
            stack.enter_context(suppress(Crash))
            return job.score()

    for writes in itertools.count():
        shutil.rmtree(job.output)
        shutil.copytree(tmp_path / "before", job.output)
        if run(writes):
            break
        assert len(set(job.errors() > 3e-6)) <= 1, "two mixes are visible at once"
        job.score()
        assert job.worst_of_whole() < 1e-5
    assert writes > 8


def test_a_forced_rung_is_checked_and_never_changed(job):
    about = job.score(tolerance=0, precision="int8").precision
    assert (about["layers"], about["forced"]) == ({"int8": 3}, "int8")
    assert TOLERANCE < about["worst_error"] < 0.06
    with pytest.raises(RefusedError, match="In int8, a row of the sample is"):
        job.score(precision="int8", overwrite=True)
    assert TOLERANCE < job.worst_of_whole() < 0.06


def test_a_forced_rung_that_failed_cannot_be_retried_into_success(job):
    job.score(precision="int16")
    job.add("b.parquet", DRIFTED)
    with pytest.raises(CorertError, match="At --precision int16, a checked row was"):
        job.score(precision="int16")
    with pytest.raises(RefusedError, match="an earlier run had a row outside"):
        job.score(precision="int16")
    assert "_SUCCESS" not in job.files()
    job.x = USUAL
    job.add("b.parquet", DRIFTED[:500])
    assert job.score(precision="int16", overwrite=True).scored == 2500
    assert job.score(precision="int16").scored == 0
    assert job.worst_of_whole() <= TOLERANCE


def test_each_file_has_a_row_checked_however_rare_the_other_checks(job, monkeypatch):
    monkeypatch.setattr("corert.columns.tolerance._REST_SECONDS", 1e9)
    job.score()
    job.add("b.parquet", USUAL[:200])
    job.add("c.parquet", DRIFTED[500:600])
    assert job.score(workers=1).precision["mixes_failed"] == 1
    assert job.worst_of_whole() <= TOLERANCE


@pytest.mark.slow
def test_text_embeddings_on_this_machines_own_clock(tmp_path, shared_data):
    names = csv.ReadOptions(column_names=["class", "title", "text"])
    pq.write_table(csv.read_csv(shared_data / "news.csv", names)[:1200], tmp_path / "in.parquet")
    options = {"model": "hf://Xenova/all-MiniLM-L6-v2", "column": "text", "quiet": True}
    exact, report = (
        corert.score(tmp_path / "in.parquet", tolerance=each, **options) for each in (0, 0.002)
    )
    got, expected = (np.array(each.table["embedding"].to_pylist()) for each in (report, exact))
    assert np.linalg.norm(got - expected, axis=1).max() <= 0.002
    assert report.precision["mix"] or report.precision["reason"]
