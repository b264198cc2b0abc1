"""A model with state: y is the key's running sum, halved at each row."""

import numpy as np
import pyarrow as pa
import pytest

from corert import RefusedError
from tests.job.kit import Job, save_model, wait_for


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    nodes = [
        ("Mul", ["h", "half"], "faded"),
        ("Add", ["faded", "x"], "next"),
        ("Relu", ["next"], "y"),
    ]
    shape = ["n", 1]
    save_model(
        job.model, nodes, {"x": shape, "h": shape}, {"y": shape, "next": shape}, {"half": 0.5}
    )
    job.options |= {"column": "x", "state": "h=next", "sequence_key": "user"}
    return job


def events(lengths, seed=0):
    users = np.repeat([f"user {number}" for number in range(len(lengths))], lengths)
    values = np.random.default_rng(seed).random(len(users), np.float32)
    return pa.table({"id": np.arange(len(users)), "user": users, "x": values})


def check(job, table):
    state, expected = {}, []
    for row in table.to_pylist():
        state[row["user"]] = state.get(row["user"], 0) / 2 + row["x"]
        expected.append(state[row["user"]])
    output = job.read()
    assert output["id"].to_pylist() == table["id"].to_pylist()
    np.testing.assert_allclose(output["y"], expected, rtol=1e-5)


def write(job, table, rows):
    for start in range(0, len(table), rows):
        job.write(f"{start}.parquet", table.slice(start, rows), row_group_size=17)


def test_keys_span_row_groups_and_files(job):
    table = events([3, 1, 250, 40, 7, 60, *[5] * 100])
    write(job, table, 100)
    job.write("150.parquet", table.slice(0, 0))
    assert job.score(workers=3).scored == len(table)
    check(job, table)


def test_a_new_file_goes_on_from_the_last_key(job):
    table = events([30, 150, 20])
    write(job, table.slice(0, 150), 50)
    job.score()
    job.write("150.parquet", table.slice(150))
    assert job.score().scored == 50
    check(job, table)


def test_a_changed_file_rescores_the_files_that_its_key_reaches(job):
    table = events([30, 120, 50])
    write(job, table, 50)
    job.score()
    edited = pa.concat_tables([events([30, 120, 50], seed=1).slice(0, 50), table.slice(50)])
    job.write("0.parquet", edited.slice(0, 50))
    assert job.score().scored == 150
    check(job, edited)


def test_a_killed_run_resumes_in_the_midst_of_a_key(job):
    table = events([70] * 30)
    write(job, table, 100)
    job.faults(delay=0.005)
    with job.started() as driver:
        wait_for(job.parts)
        driver.kill()
    job.faults()
    assert 0 < job.score().scored < len(table)
    check(job, table)


def test_a_key_whose_rows_are_apart_is_refused_by_name(job):
    job.write("a.parquet", events([2, 3, 4]))
    job.write("b.parquet", events([0, 1]))
    with pytest.raises(RefusedError, match=r"'user 1'.*row 2 of a\.parquet.*row 0 of b\.parquet"):
        job.score()
    assert not job.files()
