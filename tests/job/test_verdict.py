"""The exit status, the report and `corert status` tell the truth about a run."""

import gc
import json
import os
import time
from pathlib import Path

import pyarrow as pa
import pytest

import corert
from corert import CorertError, RefusedError
from corert.job.report import Report
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests import commands
from tests.job.kit import Job, table_of


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def with_nulls(ids, bad):
    table = table_of(ids)
    return table.set_column(
        1, "f0", pa.array([None] * bad + table["f0"].to_pylist()[bad:], "float")
    )


def status_of(job):
    return commands.corert("status", job.output, "--json").json()


def in_this_process(job, status):
    return commands.corert(*job.command()[3:], status=status)


@pytest.fixture
def after_a_bad_day(job):
    job.write("day=0/a.parquet", range(50_000))
    job.score()
    job.write("day=1/a.parquet", with_nulls(range(50_000, 50_100), 10))
    assert job.score().new_errors == 10
    job.write("day=2/a.parquet", with_nulls(range(50_100, 50_200), 11))
    with pytest.raises(CorertError, match=r"11 of the 100 rows that one run.*day=2") as caught:
        job.score()
    assert (caught.value.report.errors, caught.value.report.new_errors) == (21, 11)
    job.write("day=3/a.parquet", range(50_200, 60_000))
    with pytest.raises(CorertError, match="11 of the 100 rows"):
        job.score()
    assert "_SUCCESS" not in job.files()
    assert status_of(job)["state"] == "failed"
    return job


def test_a_bad_day_fails_the_output_until_it_is_mended(after_a_bad_day):
    job = after_a_bad_day
    with pytest.raises(CorertError, match="11 of the 100 rows"):
        job.score(retry_errors=True)
    job.write("day=2/a.parquet", range(50_100, 50_200))
    assert job.score().new_errors == 0
    job.check(range(60_000), failed=range(50_000, 50_010))


def test_reading_a_bad_day_again_does_not_clear_it(after_a_bad_day):
    job = after_a_bad_day
    job.input = str(Path(job.input).rename(job.folder / "moved"))
    with pytest.raises(CorertError, match="11 of the 100 rows"):
        job.score()
    job.remove("day=2/a.parquet")
    assert job.score(vanished="drop").complete


def test_a_bad_day_at_the_end_of_a_growing_file(job):
    job.write("a.parquet", range(50_000))
    job.score()
    job.write("a.parquet", pa.concat_tables([table_of(range(50_000)), with_nulls(range(20), 20)]))
    with pytest.raises(CorertError, match="20 of the 20 rows"):
        job.score()


@pytest.mark.parametrize("limit", ["11%", 21])
def test_a_bad_day_needs_to_be_accepted_only_once(after_a_bad_day, limit):
    assert after_a_bad_day.score(max_errors=limit).complete
    after_a_bad_day.input = str(
        Path(after_a_bad_day.input).rename(after_a_bad_day.folder / "moved")
    )
    assert after_a_bad_day.score().complete


def test_a_resumed_run_is_judged_with_the_rows_of_its_start(job, monkeypatch):
    job.write("a.parquet", range(5000))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("corert.job.runner.conclude", lambda *_: os.kill(os.getpid(), 2))
        job.score()
    job.write("b.parquet", with_nulls(range(5000, 5020), 20))
    assert job.score().complete


def test_a_file_that_cannot_be_counted_fails_the_run_at_its_end(job):
    for number in range(3):
        job.write(f"{number}.parquet", range(10 * number, 10 * number + 10))
    damaged = Path(job.input, "0.parquet")
    damaged.write_bytes(damaged.read_bytes()[:200])
    for options in ({"dry_run": True}, {}, {}):
        with pytest.raises(CorertError, match=r"0\.parquet") as caught:
            job.score(**options)
        assert caught.value.exit_status == 1
    assert job.read()["id"].to_pylist() == list(range(10, 30))
    assert "_SUCCESS" not in job.files()
    job.write("0.parquet", range(10))
    assert job.score().scored == 10
    job.check(range(30))


@pytest.mark.parametrize("content", [b"", b"PAR1 and no more"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_failed_rewrite_does_not_cost_the_old_results(job, content, version):
    job.write("a.parquet", range(10))
    job.write("b.parquet", range(10, 20))
    job.score()
    before = job.parts()
    Path(job.input, "a.parquet").write_bytes(content)
    job.train(version)
    with pytest.raises(CorertError, match=r"a\.parquet"):
        job.score(vanished="drop", overwrite=True)
    assert job.parts() == before


def test_an_input_of_one_empty_file_is_refused_as_that(job):
    Path(job.input).mkdir()
    Path(job.input, "a.parquet").touch()
    with pytest.raises(RefusedError, match=r"a\.parquet is empty"):
        job.score()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 8] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("silently", [False, True])
def test_a_damaged_part_is_named_and_then_scored_again(job, silently):
    job.options["workers"] = 1
    job.options["keep"] = ""
    job.write("a.parquet", range(5000))
    job.score()
    (part,) = (Path(job.output, name) for name in job.parts())
    written = part.stat().st_mtime_ns
    flip_a_bit(part)
    os.utime(part, ns=(written, written if silently else written + 10**10))
    if silently:
        job.write("a.parquet", range(5001))
    for _ in range(2):
        with pytest.raises(RefusedError, match=f"{part.name} is damaged"):
            job.score()
    part.unlink()
    assert job.score().scored == 5000 + silently


def test_moving_one_damaged_part_away_does_not_clear_the_next(job):
    for number in range(2):
        job.write(f"{number}.parquet", range(100 * number, 100 * number + 100))
    job.score(workers=1)
    parts = [Path(job.output, name) for name in sorted(job.parts())]
    time.sleep(0.05)
    for part in parts:
        flip_a_bit(part)
    for part in parts:
        with pytest.raises(RefusedError, match=part.name):
            job.score()
        part.unlink()
    job.remove("0.parquet")
    assert "100 rows of files that this input does not have" in str(job.score())
    job.check(range(100, 200))


def test_the_rows_outlive_a_failure_where_there_is_no_output_folder(job):
    with pytest.raises(CorertError) as caught:
        corert.score(with_nulls(range(50), 20), model=job.model, **job.options)
    gc.collect()
    report = caught.value.report
    assert (report.output, report.to_arrow()["y"].null_count, report.rows) == (None, 20, 50)


def test_a_refusal_is_one_json_object_and_status_shows_it(job):
    job.write("a.parquet", range(10))
    job.score()
    job.write("b.parquet", table_of(range(10)).drop_columns("f1"))
    printed = in_this_process(job, status=2).json()
    assert (printed["refused"], printed["retryable"], printed["complete"]) == (True, False, False)
    status = status_of(job)
    assert (status["state"], status["failure"], status["rows"]) == (
        "refused",
        printed["failure"],
        10,
    )
    assert "b.parquet" in commands.corert("status", job.output).out
    assert "b.parquet" in commands.corert("report", job.output, "--to", "-").out
    job.remove("b.parquet")
    job.score()
    assert status_of(job)["state"] == "complete"


def test_a_late_input_and_a_busy_output_may_be_tried_again(job):
    assert in_this_process(job, status=2).json()["retryable"]
    job.write("a.parquet", range(10))
    job.score()
    with Lease(Folder(job.output)):
        assert in_this_process(job, status=2).json()["retryable"]
    assert status_of(job)["state"] == "complete"
    job.remove("a.parquet")
    assert in_this_process(job, status=2).json()["retryable"]
    assert status_of(job)["state"] == "refused"


def test_a_mistyped_option_is_one_json_object_too():
    assert "--wrkers" in commands.corert("score", "--json", "--wrkers", status=2).json()["failure"]


def test_a_changed_model_is_named_without_digests(job):
    job.write("a.parquet", range(10))
    job.score()
    job.train(2)
    with pytest.raises(RefusedError, match=f"{job.model} no longer has the weights") as caught:
        job.score()
    about = json.loads(job.read().schema.metadata[b"corert"])
    assert about["settings"]["model"][:12] not in str(caught.value)


def test_the_summary_speaks_plainly_and_its_rate_leaves_out_the_start():
    report = Report(scored=1000, seconds=30, timeline=[(20, 0), (30, 1000)], counts={"repeats": 2})
    assert "(100 rows/s, after 20.0 s to get ready)" in str(report)
    assert "2 rows had the same input as an earlier row" in str(report)


@pytest.mark.parametrize("key", ["y", "Y", "error"])
def test_a_partition_key_may_not_hide_a_result(job, key):
    job.write(f"{key}=1/a.parquet", range(10))
    with pytest.raises(RefusedError, match=f"{key}=.*[Rr]ename"):
        job.score()
    if key != "error":
        assert job.score(output_prefix="new_").complete


def test_an_output_is_the_next_input_and_keeps_its_errors(job):
    job.write("a.parquet", with_nulls(range(200), 1))
    first = job.score()
    reason = first.to_arrow()["error"][0].as_py()
    options = {"model": job.model, "column": ["f1", "f1", "f2"], "output_prefix": "next_"}
    results = [
        corert.score(job.output, quiet=True, **options).to_arrow(),
        corert.score(first.to_arrow(), quiet=True, **options).to_arrow(),
        corert.Scorer(**options)(job.read()),
    ]
    for table in results:
        assert table.column_names[-3:] == ["y", "next_y", "error"]
        assert table["error"].to_pylist() == [reason] + [None] * 199
        assert table["next_y"].to_pylist() == [None] + [id % 7 / 4 for id in range(1, 200)]


def test_a_users_own_error_column_is_not_taken_for_ours(job):
    job.write("a.parquet", table_of([1]).append_column("error", [["disk full"]]))
    with pytest.raises(RefusedError, match="has a column 'error'"):
        job.score()
