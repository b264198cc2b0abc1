"""Whole runs on threads: order, schema, incremental work, replacement and refusals."""

import json
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from corert import CorertError, RefusedError
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests.job.kit import Job, backdate, polling_reader, table_of


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def write_files(job, count, rows=10, name="part-{}.parquet"):
    for number in range(count):
        job.write(name.format(number), range(number * rows, (number + 1) * rows))
    return range(count * rows)


def without_reports(job):
    """A refusal leaves a report, for `corert status`, and changes nothing else."""
    return {name: about for name, about in job.files().items() if "/runs/" not in name}


def test_every_reader_sees_the_rows_and_parts_name_their_model(job):
    ids = write_files(job, 3, 500)
    report = job.score()
    assert (report.rows, report.scored, report.errors, report.complete) == (1500, 1500, 0, True)
    job.check(ids)
    glob = f"{job.output}/**/*.parquet"
    assert pq.read_table(job.output)["id"].to_pylist() == list(ids)
    assert polars.read_parquet(glob)["id"].to_list() == list(ids)
    assert duckdb.sql(f"select count(distinct id), count(*) from '{glob}'").fetchall() == [
        (1500, 1500)
    ]
    about = json.loads(job.read().schema.metadata[b"corert"])
    assert (about["model"], about["settings"]["task"]) == (str(job.model), "raw")


def test_twelve_files_keep_their_order_when_the_first_is_slowest(job):
    ids = write_files(job, 12, 50)
    job.faults(delay=0.01, delay_below=50)
    job.score(workers=3)
    job.check(ids)


def test_one_row_group_is_shared_between_workers(job):
    job.write("one.parquet", range(2000))
    job.faults(delay=0.001)
    report = job.score(workers=4)
    job.check(range(2000))
    assert report.workers == 4 <= report.parts < 30


def test_added_rewritten_and_deleted_files(job):
    write_files(job, 4)
    job.score()
    untouched = {name: about for name, about in job.parts().items() if "00000003.par" in name}
    assert untouched
    job.write("part-7.parquet", range(70, 75))
    backdate(f"{job.input}/part-7.parquet")
    job.write("part-1.parquet", range(100, 107))
    job.remove("part-2.parquet")
    before = without_reports(job)
    with pytest.raises(RefusedError, match=r"part-2\.parquet.*--vanished"):
        job.score()
    assert without_reports(job) == before
    assert job.score(vanished="drop").scored == 12
    job.check([*range(10), *range(100, 107), *range(30, 40), *range(70, 75)])
    assert untouched.items() <= job.parts().items()
    parts = job.parts()
    assert job.score().scored == 0
    assert job.parts() == parts


def test_vanished_keep_is_retention(job):
    write_files(job, 3)
    job.score()
    job.remove("part-0.parquet")
    job.write("part-3.parquet", range(30, 40))
    assert job.score(vanished="keep").scored == 10
    job.check(range(40))


@pytest.mark.parametrize("left", ["no folder", "no files", "no rows"])
def test_a_missing_or_empty_input_removes_nothing(job, left):
    job.write("a.parquet", range(10))
    job.score()
    job.remove("a.parquet")
    if left == "no folder":
        Path(job.input).rmdir()
    elif left == "no rows":
        job.write("b.parquet", [])
    with pytest.raises(RefusedError):
        job.score(vanished="drop", overwrite=True)
    job.check(range(10))


def test_twenty_parts_are_overwritten_by_ten(job):
    write_files(job, 20)
    job.score()
    before = without_reports(job)
    for number in range(10, 20):
        job.remove(f"part-{number}.parquet")
    job.train(2)
    with pytest.raises(RefusedError, match=r"model was .*--overwrite"):
        job.score()
    assert without_reports(job) == before
    with polling_reader(job, pause=0.001):
        assert job.score(overwrite=True).scored == 100
    job.check(range(100))
    assert job.score(overwrite=True).scored == 0


@pytest.mark.parametrize(("name", "value"), [("keep", "id"), ("tolerance", 0.01)])
def test_a_refusal_names_the_setting_that_differs(job, name, value):
    write_files(job, 1)
    job.score()
    with pytest.raises(RefusedError, match=f"{name} was"):
        job.score(**{name: value})
    assert job.score(workers=1, max_batch=3).scored == 0


def test_an_overwrite_that_fails_leaves_the_old_results_whole(job):
    ids = write_files(job, 2)
    job.score()
    with pytest.raises(RefusedError):
        job.score(overwrite=True, column="nowhere")
    job.faults(fail=[3, 4])
    with pytest.raises(CorertError, match="old results stay"):
        job.score(overwrite=True)
    del job.options["preprocess"]
    assert job.score().scored == 0
    job.check(ids)


def test_a_refused_first_run_writes_nothing(job):
    write_files(job, 1)
    job.output += "/deep/er"
    with pytest.raises(RefusedError):
        job.score(column="nowhere")
    assert not (job.folder / "out").exists()


def test_an_output_inside_the_input_is_not_read(job):
    ids = write_files(job, 2)
    (job.folder / "link").symlink_to(job.input)
    job.output = f"{job.folder}/link/scores"
    job.score()
    assert job.score().scored == 0
    job.check(ids)
    job.output = job.input
    with pytest.raises(RefusedError):
        job.score(overwrite=True)


def test_other_peoples_files_are_never_touched(job):
    ids = write_files(job, 1)
    theirs = Path(job.output, "theirs.parquet")
    theirs.parent.mkdir()
    theirs.write_text("precious")
    with pytest.raises(RefusedError, match=r"theirs\.parquet"):
        job.score(overwrite=True)
    assert list(job.files()) == ["theirs.parquet"]
    theirs.unlink()
    job.score()
    Path(job.output, "notes.txt").write_text("precious")
    job.train(2)
    job.score(overwrite=True)
    job.check(ids)
    assert "notes.txt" in job.files()


def test_a_deleted_part_is_scored_again(job):
    ids = write_files(job, 3)
    job.score()
    Path(job.output, sorted(job.parts())[1]).unlink()
    left = len(job.read())
    assert job.score().scored == 30 - left > 0
    job.check(ids)


def test_a_second_run_on_one_output_is_refused(job):
    write_files(job, 1)
    with Lease(Folder(job.output)) as lease:
        with pytest.raises(RefusedError, match="Another run"):
            job.score()
        lease.check(ask_storage=True)


def test_the_ledger_fixes_the_schema(job):
    job.write("a.parquet", range(5))
    job.score()
    job.write("b.parquet", table_of([5]).set_column(0, "id", pa.array([5], pa.int8())))
    job.score()
    job.check(range(6))
    job.write("c.parquet", table_of([6]).set_column(0, "id", pa.array(["six"])))
    with pytest.raises(RefusedError, match=r"c\.parquet.*'id'"):
        job.score()
    job.write("c.parquet", table_of([6]).append_column("extra", pa.array(["new"])))
    with pytest.raises(RefusedError, match=r"c\.parquet.*extra"):
        job.score()
    job.check(range(6))
    job.score(overwrite=True)
    assert job.read()["extra"].to_pylist() == [None] * 6 + ["new"]


def test_only_empty_files_give_the_full_schema(job):
    job.write("a.parquet", [])
    assert job.score().rows == 0
    assert job.read().column_names == ["id", "f0", "f1", "f2", "y", "error"]
    job.write("b.parquet", range(3))
    job.score()
    job.check(range(3))


def test_hive_folders_are_mirrored_and_a_filter_leaves_the_others_alone(job):
    write_files(job, 3, name="day={}/data.parquet")
    job.score()
    assert {name.split("/")[0] for name in job.parts()} == {"day=0", "day=1", "day=2"}
    job.remove("day=0/data.parquet")
    job.write("day=1/data.parquet", range(50, 55))
    job.write("day=2/data.parquet", range(60, 65))
    assert job.score(filter="day=1").scored == 5
    job.check([*range(10), *range(50, 55), *range(20, 30)])
    job.train(2)
    with pytest.raises(RefusedError, match="--filter"):
        job.score(filter="day=1", overwrite=True)
    job.score(overwrite=True)
    assert not Path(job.output, "day=0").exists()


def test_many_small_files_share_parts_and_still_follow_each_change(job):
    for number in range(0, 400, 2):
        job.write(f"{number}.parquet", [number * 2, number * 2 + 1])
    assert job.score().parts < 20
    job.write("51.parquet", [102, 103])
    job.write("52.parquet", [104])
    job.remove("54.parquet")
    job.remove("300.parquet")
    report = job.score(vanished="drop")
    assert report.scored + report.reused == 3
    ids = {id for number in range(0, 400, 2) for id in (number * 2, number * 2 + 1)}
    job.check(sorted((ids | {102, 103}) - {105, 108, 109, 600, 601}))


def test_compaction_scores_only_the_edited_rows(job):
    def with_text(table):
        return table.append_column("text", pa.array([f"row {i}" for i in table["id"].to_pylist()]))

    def measure(table):
        ids = [int(text.split()[1]) for text in table["text"].to_pylist()]
        return table_of(ids)

    job.options |= {"preprocess": measure, "keep": "id"}
    for number in range(100):
        job.write(
            f"small-{number}.parquet", with_text(table_of(range(number * 14, number * 14 + 14)))
        )
    job.score()
    ids = [id + 5000 if id % 100 == 0 else id for id in reversed(range(1400))]
    for number in range(100):
        job.remove(f"small-{number}.parquet")
    for number in range(7):
        job.write(f"big-{number}.parquet", with_text(table_of(ids[number * 200 :][:200])))
    with polling_reader(job, pause=0.001):
        report = job.score(vanished="drop")
    assert (report.scored, report.reused) == (14, 1386)
    job.check(ids)


def test_reused_rows_get_their_kept_columns_afresh(job):
    job.write("a.parquet", table_of(range(50)).append_column("note", pa.array(["old"] * 50)))
    job.score()
    job.write("a.parquet", table_of(range(50)).append_column("note", pa.array(["newer"] * 50)))
    assert job.score().reused == 50
    assert set(job.read()["note"].to_pylist()) == {"newer"}
    job.check(range(50))


def test_the_error_limit_holds_on_every_run_and_errors_can_be_retried(job):
    ids = write_files(job, 2, 100)
    job.faults(fail=[50, 60, 150])
    for scored in (200, 0):
        with pytest.raises(CorertError, match=r"3 of 200 rows.*told to fail") as caught:
            job.score()
        assert (caught.value.exit_status, caught.value.report.scored) == (1, scored)
        assert "_SUCCESS" not in job.files()
    assert job.score(max_errors=3).scored == 0
    job.check(ids, failed=[50, 60, 150])
    job.faults(fail=[60])
    assert job.score(retry_errors=True).scored == 3
    job.check(ids, failed=[60])


def test_a_job_whose_rows_all_fail_stops_early(job):
    job.write("a.parquet", table_of(range(400_000)).set_column(1, "f0", pa.nulls(400_000, "float")))
    with pytest.raises(CorertError, match="all failed") as caught:
        job.score()
    assert caught.value.report.scored < 400_000
    assert "_SUCCESS" not in job.files()


def test_bad_rows_at_the_start_do_not_stop_a_job_within_its_limit(job):
    job.write("a.parquet", table_of(range(300)).set_column(1, "f0", pa.nulls(300, "float")))
    job.write("b.parquet", range(300, 40_000))
    job.score(workers=1)
    job.check(range(40_000), failed=range(300))


def test_a_malformed_csv_line_costs_one_row(job):
    Path(job.input).mkdir()
    Path(job.input, "a.csv").write_text("id,f0,f1,f2\n1,1,0,1\n2,2\n3,3,0,3\n")
    job.score(max_errors=1)
    assert job.read()["y"].to_pylist() == [1.25, None, 3.75]


def test_a_table_in_memory_needs_no_output_folder(job):
    report = corert.score(table_of([1, 2]), model=job.model, **job.options)
    assert (report.output, report.to_arrow()["y"].to_pylist()) == (None, [1.25, 2.5])
    job.input = table_of(range(20))
    assert [job.score().scored for _ in range(2)] == [20, 0]
