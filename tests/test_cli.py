import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.commands import CHURN, CUSTOMERS, corert, customers, score, write
from tests.graphs import noise
from tests.precision.kit import WIDTH, network, table_of


def loaded_by(*words):
    """The modules that a command has imported by its end."""
    script = (
        "import atexit, sys; from corert.cli import main;"
        "atexit.register(lambda: print(*sys.modules)); sys.exit(main())"
    )
    command = [sys.executable, "-c", script, *map(str, words)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(printed.splitlines()[-1].split())


def test_help_loads_no_heavy_library():
    assert not loaded_by("score", "--help") & {"numpy", "pyarrow", "yaml"}


def test_a_warm_run_loads_only_what_it_needs(tmp_path):
    score(CUSTOMERS, tmp_path / "cold")
    modules = loaded_by("score", CUSTOMERS, tmp_path / "warm", "--model", CHURN)
    assert "pyarrow" in modules
    assert not modules & {"onnx", "ray", "torch", "pandas", "huggingface_hub", "duckdb", "PIL"}


def test_a_tolerance_makes_a_short_job_load_no_further_library(tmp_path):
    pq.write_table(table_of(noise(5000, WIDTH)), rows := tmp_path / "rows.parquet")
    words = "--model", network(tmp_path), "--column", "f*"
    _cold, plain, tolerant = (
        loaded_by("score", rows, tmp_path / f"out-{index}", *words, "--tolerance", tolerance)
        for index, tolerance in enumerate([0, 0, 0.01])
    )
    assert {name.partition(".")[0] for name in tolerant - plain} == {"corert"}


def test_python_dash_m():
    run = subprocess.run([sys.executable, "-m", "corert", "score"], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)


def test_options_may_stand_between_the_paths(tmp_path):
    assert corert("score", CUSTOMERS, "--model", CHURN, tmp_path, "--json").json()["rows"] == 1000


def test_json_is_one_object_on_stdout(tmp_path):
    report = score(CUSTOMERS, tmp_path, "--json").json()
    assert (report["rows"], report["scored"], report["errors"]) == (1000, 1000, 0)
    assert report["seconds"] > 0
    assert "Nothing new" in score(CUSTOMERS, tmp_path).out


def test_several_inputs_as_a_shell_expands_them(tmp_path):
    first = write(tmp_path / "a.parquet", customers(0, 3))
    second = write(tmp_path / "b.parquet", customers(3, 5))
    corert("score", second, first, tmp_path / "out", "--model", CHURN)
    assert pq.read_table(tmp_path / "out")["id"] == customers(0, 5)["id"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--colum", "x"], "Did you mean --column?"),
        (["--column", "nothing"], "nothing"),
        (["--workers", "many"], "--workers must be a whole number"),
        (["--keep", "id", "months"], "'months' belongs to no option"),
        (["--workers", "0"], "at least 1"),
        (["--task", "cluster"], "embed, classify, raw"),
        (["--max-errors", "a few"], "0.5%"),
        (["--model", CUSTOMERS], "customers.parquet"),
        (["--model", "nowhere.onnx"], "nowhere.onnx"),
    ],
)
def test_a_bad_setting_is_one_message_and_writes_nothing(tmp_path, options, message):
    result = score(CUSTOMERS, tmp_path / "out", *options, status=2)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert not (tmp_path / "out").exists()


def test_over_the_error_limit_still_reports(tmp_path):
    table = customers(0, 10)
    gapped = table.set_column(1, table.column_names[1], [[None] + [1.0] * 9])
    result = score(write(tmp_path / "a.parquet", gapped), tmp_path / "out", "--json", status=1)
    assert (result.json()["errors"], result.json()["complete"]) == (1, False)
    assert "--max-errors" in result.err


def test_an_unforeseen_error_has_no_traceback_or_secret(tmp_path, monkeypatch):
    def fail(spec):
        raise KeyError("s3://user:hunter2@bucket")

    monkeypatch.setattr("corert.job.api.run", fail)
    error = score(CUSTOMERS, tmp_path, status=1).err
    assert "KeyError" in error
    assert "hunter2" not in error


@pytest.mark.parametrize("command", ["inspect", "profile"])
def test_model_commands(command):
    assert corert(command, CHURN, "--json").json()["steps"]
    assert corert(command, CHURN).out.strip()
    assert "nowhere" in corert(command, "nowhere.onnx", status=2).err
