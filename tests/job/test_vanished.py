"""Files that leave the input: no setting doubles a row, and no row goes unsaid."""

import random
import shutil
from itertools import count, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import corert
from corert import RefusedError
from corert.job.row_keys import RowKeys
from tests.job.kit import Job, polling_reader, table_of

CHOICES = [None, "keep", "drop"]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def scored_files(job, count=3, name="{}.parquet"):
    for number in range(count):
        job.write(name.format(number), range(100 * number, 100 * number + 100))
    job.score()


def values(job):
    """With the first weights, a result is the row's id and a quarter of its remainder by 7."""
    return sorted(job.read()["y"].to_pylist())


def expected(ids):
    return sorted(id + id % 7 / 4 for id in ids)


def rename(job):
    job.input = str(Path(job.input).rename(job.folder / "moved"))


def link(job):
    (job.folder / "link").symlink_to(job.input)
    job.input = str(job.folder / "link")


def copy(job):
    job.input = str(shutil.copytree(job.input, job.folder / "copy", copy_function=shutil.copy))


def compact(job):
    shutil.rmtree(job.input)
    job.write("all.parquet", range(300))


def compact_elsewhere(job):
    job.input = str(job.folder / "compacted")
    job.write("all.parquet", range(300))


def sort_and_split(job):
    shutil.rmtree(job.input)
    for rest in range(2):
        job.write(f"half={rest}/a.parquet", range(299 - rest, -1, -2))


@pytest.mark.parametrize("vanished", CHOICES)
@pytest.mark.parametrize("change", [rename, link, copy, compact, compact_elsewhere, sort_and_split])
def test_rows_that_come_back_are_replaced(job, change, vanished):
    scored_files(job)
    change(job)
    with polling_reader(job, pause=0.001):
        report = job.score(vanished=vanished)
    assert values(job) == expected(range(300))
    assert (report.removed, report.complete) == (0, True)
    assert job.score().scored == 0


@pytest.mark.parametrize("keep", ["id", "f2", ""])
@pytest.mark.parametrize("change", [rename, compact, sort_and_split])
def test_rows_are_known_whichever_columns_are_kept(job, change, keep):
    job.options["keep"] = keep
    scored_files(job)
    change(job)
    job.score(vanished="keep")
    assert values(job) == expected(range(300))


@pytest.mark.parametrize("keep", ["id", ""])
@pytest.mark.parametrize("change", [rename, compact])
def test_without_hashes_the_results_confirm_a_match(job, change, keep):
    job.options["keep"] = keep
    scored_files(job)
    shutil.rmtree(f"{job.output}/_corert/hashes")
    change(job)
    job.score(vanished="keep")
    assert values(job) == expected(range(300))


@pytest.mark.parametrize("hashed", [True, False])
def test_ids_that_start_again_in_each_file_are_other_rows(job, hashed):
    job.options["keep"] = "id"
    scored_files(job, 1)
    if not hashed:
        shutil.rmtree(f"{job.output}/_corert/hashes")
    job.remove("0.parquet")
    job.write("1.parquet", table_of(range(500, 600)).set_column(0, "id", pa.array(range(100))))
    job.score(vanished="keep")
    assert values(job) == expected([*range(100), *range(500, 600)])


@pytest.mark.parametrize("name", ["day={}/{}.parquet", "{}-{}.parquet"])
def test_keep_suits_retention_and_compaction_together(job, name):
    for number in range(6):
        job.write(name.format(number // 2, number), range(100 * number, 100 * number + 100))
    job.score()
    for number in range(4):
        job.remove(name.format(number // 2, number))
    job.write(name.format(1, "all"), range(200, 400))
    job.write(name.format(3, "new"), range(600, 700))
    with pytest.raises(RefusedError, match="200 rows of files that are gone"):
        job.score()
    assert job.score(vanished="keep").removed == 0
    job.check(range(700))
    assert job.score(vanished="drop").removed == 200
    job.check(range(200, 700))


def test_of_a_file_that_is_partly_back_the_rest_is_kept(job):
    job.write("a.parquet", range(10_000))
    job.score()
    job.remove("a.parquet")
    job.write("b.parquet", range(0, 30_000, 3))
    with polling_reader(job, pause=0.001):
        job.score(vanished="keep")
    job.check([*(id for id in range(10_000) if id % 3), *range(0, 30_000, 3)])
    assert job.score(vanished="keep").scored == 0
    job.write("c.parquet", range(1, 10_000, 3))
    job.score(vanished="keep")
    job.check([*range(2, 10_000, 3), *range(0, 30_000, 3), *range(1, 10_000, 3)])


@pytest.mark.parametrize("first", ["written", "deleted"])
def test_a_run_in_the_midst_of_a_compaction(job, first):
    scored_files(job)
    steps = [
        lambda: job.write("all.parquet", range(200)),
        lambda: [job.remove(f"{number}.parquet") for number in range(2)],
    ]
    for step in steps if first == "written" else steps[::-1]:
        step()
        job.score(vanished="keep")
    assert values(job) == expected(range(300))


def test_failed_rows_come_back_too(job):
    job.options |= {"keep": "id", "max_errors": 5}
    table = table_of(range(100))
    table = table.set_column(1, "f0", pa.array([None, *range(1, 100)], pa.float32()))
    job.write("a.parquet", table)
    job.score()
    job.remove("a.parquet")
    job.write("b.parquet", table, compression="none")
    job.score()
    job.check(range(100), failed=[0])


@pytest.mark.parametrize("name", ["day={}/a.parquet", "2026-03-0{}/a.parquet"])
def test_equal_rows_of_another_day_are_other_rows(job, name):
    job.write(name.format(1), range(100))
    job.score()
    job.remove(name.format(1))
    job.write(name.format(2), range(100))
    job.score(vanished="keep")
    job.check([*range(100), *range(100)])


def test_a_snapshot_that_is_copied_from_day_to_day_is_not_moved(job):
    job.write("day=1/a.parquet", range(10))
    for day in (2, 3):
        shutil.copytree(f"{job.input}/day={day - 1}", f"{job.input}/day={day}")
        shutil.rmtree(f"{job.input}/day={day - 2}", ignore_errors=True)
        job.score(vanished="keep")
    job.check([*range(10)] * 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dt=2026-03-0{}", "dt=2026-03"),
        ("2026-03-0{}", "2026-W10"),
        ("day=1/hour={}", "day=1/hour=all"),
        ("day={}", "day=1"),
        ("raw/2026-03-0{}", "compacted/2026-04-01"),
    ],
)
def test_periods_are_compacted_into_one(job, old, new):
    scored_files(job, 2, old + "/a.parquet")
    shutil.rmtree(job.input)
    job.write(f"{new}/b.parquet", range(200))
    job.score(vanished="keep")
    job.check(range(200))


@pytest.mark.parametrize(
    "name", ["2026-03-0{}.parquet", "2026/3/{}/a.parquet", "shop={}/a.parquet"]
)
def test_a_snapshot_that_still_exists_keeps_its_rows(job, name):
    for day in (1, 2):
        job.write(name.format(day), range(100 * day))
        corert.score(f"{job.input}/{name.format(day)}", job.output, model=job.model, **job.options)
    assert values(job) == expected([*range(100), *range(200)])


def test_a_column_becomes_a_partition_key(job):
    table = table_of(range(100)).append_column("half", [[id // 50 for id in range(100)]])
    job.write("a.parquet", table)
    job.score()
    shutil.rmtree(job.input)
    pq.write_to_dataset(table, job.input, partition_cols=["half"])
    job.score(vanished="keep")
    job.check(range(100))


def test_a_compaction_gives_an_expired_files_name_to_other_rows(job):
    scored_files(job, 2)
    job.remove("1.parquet")
    job.write("0.parquet", range(100, 300))
    job.score(vanished="keep")
    assert values(job) == expected(range(300))
    assert job.score(vanished="drop").removed == 100


def test_a_file_of_the_same_name_and_size_is_compared_in_full(job):
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    job.write("a/part.parquet", range(1000), **plain)
    job.score()
    job.remove("a/part.parquet")
    job.write("b/part.parquet", [*range(100), *range(1000, 1900)], **plain)
    job.score(vanished="keep")
    assert values(job) == expected(range(1900))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([*range(50)] * 2, range(50)),
        ([id * id % 5 for id in range(200)], [id * id % 5 for id in range(300)]),
        (range(1000), [7, 700, *range(2000, 3000)]),
    ],
    ids=["duplicates removed", "few values, and more rows", "two ids among new ones"],
)
def test_what_a_compaction_does_on_the_way(job, old, new):
    job.write("a.parquet", old)
    job.score()
    job.remove("a.parquet")
    job.write("b.parquet", new)
    job.score(vanished="keep")
    assert values(job) == expected([*new, *(set(old) - set(new))])


def test_a_result_that_most_rows_have_confirms_nothing(job):
    def day(number):
        f0 = pa.array([float(id % 50 == number) for id in range(9000)], "float")
        return pa.table({"id": range(9000), "f0": f0, "f1": [0.0] * 9000, "f2": [0.0] * 9000})

    job.options["keep"] = "id"
    job.write("monday.parquet", day(1))
    job.score()
    shutil.rmtree(f"{job.output}/_corert/hashes")
    job.remove("monday.parquet")
    job.write("tuesday.parquet", day(2))
    assert job.score(vanished="keep").rows == 18_000


def test_a_renamed_day_is_the_same_rows(job):
    scored_files(job, 2, "day={}/a.parquet")
    Path(job.input, "day=0").rename(f"{job.input}/day=7")
    job.score(vanished="keep")
    job.check([*range(100, 200), *range(100)])


def test_rows_that_are_equal_by_chance_are_not_taken_for_each_other(job):
    common = [0, 0, 0, 1, 1, 2, 3]
    days = [[*common * (day + 1), *range(100 * day + 100, 100 * day + 200)] for day in range(3)]
    days[2].append(100)
    for day in range(2):
        job.write(f"{day}.parquet", days[day])
        job.score()
    job.remove("0.parquet")
    job.write("2.parquet", days[2])
    job.score(vanished="keep")
    job.check([id for day in days for id in day])


def test_only_a_run_with_something_to_find_reads_old_rows(job, monkeypatch):
    scored_files(job)
    job.remove("0.parquet")
    job.write("3.parquet", range(300, 400))
    job.score(vanished="keep")
    monkeypatch.delattr(RowKeys, "of_output")
    job.write("4.parquet", range(400, 500))
    job.score(vanished="keep")
    monkeypatch.delattr(RowKeys, "of_input")
    job.score(vanished="keep")
    job.check(range(500))


def test_rows_that_a_rewrite_takes_away_are_reported(job):
    scored_files(job)
    job.write("1.parquet", range(100, 130))
    job.remove("2.parquet")
    report = job.score(vanished="drop")
    assert report.removed == 170
    assert "Removed 170 rows" in str(report)
    assert job.score().removed == 0


@pytest.mark.parametrize("folder", ["day=2026-03-{:02}", "2026/03/{:02}"])
@pytest.mark.parametrize("vanished", CHOICES)
def test_a_job_that_reads_one_day_leaves_the_others_alone(job, folder, vanished):
    for day in range(8, 12):
        job.input = str(job.folder / "in" / folder.format(day))
        job.write("a.parquet", [0, day])
        job.score(vanished=vanished)
    job.check([0, 8, 0, 9, 0, 10, 0, 11])
    job.train(2)
    if vanished != "drop":
        with pytest.raises(RefusedError, match="would stay beside"):
            job.score(vanished=vanished, overwrite=True)


def test_a_part_of_the_input_keeps_its_partition(job):
    scored_files(job, 2, "day={}/a.parquet")
    job.write("day=2/a.parquet", range(200, 300))
    job.input += "/day=2"
    assert "200 rows from files that lie outside" in str(job.score())
    assert {name.split("/")[0] for name in job.parts()} == {"day=0", "day=1", "day=2"}
    job.check(range(300))


def test_a_file_that_left_a_list_of_files_is_gone_only_if_it_was_deleted(job):
    scored_files(job)
    job.remove("0.parquet")
    job.input = [f"{job.input}/2.parquet"]
    assert job.score(vanished="drop").removed == 100
    job.check(range(100, 300))


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, range(10)),
        ({"vanished": "keep"}, range(130)),
        ({"vanished": "drop"}, range(120, 130)),
        ({"overwrite": True}, range(120, 130)),
    ],
)
def test_another_table_in_memory_never_replaces_the_first_unasked(job, options, ids):
    job.input = table_of(range(10))
    job.score()
    for start in range(10, 130, 10):
        job.input = table_of(range(start, start + 10))
        if options:
            job.score(**options)
        else:
            with pytest.raises(RefusedError, match=r"10 rows of other data.*vanished="):
                job.score()
    job.check(ids)


def test_a_table_in_memory_that_has_grown_needs_no_choice(job):
    for rows in (10, 20):
        report = corert.score(table_of(range(rows)), job.output, model=job.model, **job.options)
    assert (report.reused, report.scored) == (10, 10)
    job.check(range(20))


class Table:
    """An input that is kept as tables really are: rows come, expire, move and are compacted."""

    def __init__(self, job, seed):
        self.job, self.random = job, random.Random(seed)
        self.files, self.names, self.ids = {}, count(), count()

    def add(self, ids=None):
        name = f"{self.random.choice(['', 'x/'])}{next(self.names)}.parquet"
        self.files[name] = ids or list(islice(self.ids, self.random.randint(1, 60)))
        self.job.write(name, self.files[name])

    def expire(self):
        name = self.random.choice(list(self.files))
        self.job.remove(name)
        return self.files.pop(name)

    def compact(self):
        ids = [id for _ in range(self.random.randint(1, len(self.files))) for id in self.expire()]
        self.random.shuffle(ids)
        cut = self.random.randint(1, len(ids))
        for some in filter(None, (ids[:cut], ids[cut:])):
            self.add(some)

    def change(self):
        self.random.choice([self.add, self.add, self.expire, self.compact])()
        if not self.files:
            self.add()


@pytest.mark.parametrize("seed", range(6))
def test_any_history_leaves_each_row_once(job, seed, monkeypatch):
    table, seen = Table(job, seed), set()
    job.options["keep"] = ["id", "*", "f2"][seed % 3]
    table.add()
    for _ in range(10):
        for _ in range(table.random.randint(1, 3)):
            table.change()
        vanished = table.random.choice(["keep", "keep", "drop"])
        if table.random.random() < 0.3:
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                patch.setattr("corert.job.runner.conclude", lambda *_: 1 / 0)
                job.score(vanished=vanished)
        live = {id for ids in table.files.values() for id in ids}
        removed = len(seen - live) if vanished == "drop" else 0
        seen = seen | live if vanished == "keep" else live
        assert job.score(vanished=vanished).removed == removed
        assert values(job) == expected(seen)
