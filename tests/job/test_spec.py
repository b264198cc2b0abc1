from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from corert.cli_arguments import build_parser, job_settings
from corert.errors import RefusedError
from corert.job.schedule_launch import score_arguments
from corert.job.spec import make_spec
from corert.job.spec_file import JobFile
from tests.commands import CHURN, CUSTOMERS, ROOT, corert

BASE = "input: in\noutput: out\nmodel: m.onnx\n"
DAY = datetime(2026, 1, 1)


def load(tmp_path, text):
    (tmp_path / "job.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
    return JobFile.load(tmp_path / "job.yaml").spec(DAY)


def test_options_keywords_and_files_give_one_specification(tmp_path):
    paths = {"input": f"{tmp_path}/in", "output": f"{tmp_path}/out", "model": tmp_path / "m.onnx"}
    keywords = {
        "column": ["no", "007"],
        "keep": "id",
        "workers": 2,
        "tolerance": 1e-3,
        "max_errors": 5,
        "overwrite": True,
        "deduplicate": False,
        "prefix": "query: ",
        "type": {"a": "int8"},
        "image_crop": (3, 4),
        "image_mean": [0.5, 0.25],
    }
    spec = make_spec(paths | keywords)
    assert (spec.column, spec.image_crop, spec.allowed_errors(9)) == (("no", "007"), "3x4", 5)
    written = """
column: [no, 007]
Keep: id
workers: "2"
tolerance: 1e-3
max-errors: 5
overwrite: Yes
deduplicate: off
prefix: "query: "
type: {a: int8}
image_crop: [3, 4]
image_mean: 0.5, 0.25
task:
"""
    assert load(tmp_path, BASE + written) == spec
    assert load(tmp_path, (BASE + written).replace("\n", "\r\n").encode("utf-16")) == spec
    arguments = build_parser().parse_args(score_arguments(spec))
    assert (
        make_spec(job_settings(arguments) | dict(zip(paths, arguments.paths, strict=False))) == spec
    )


def test_a_percentage_is_exact():
    spec = make_spec({"input": "i", "model": "m", "max_errors": "0.7%"})
    assert [spec.allowed_errors(rows) for rows in (0, 999, 1000)] == [0, 6, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "colum: text", "line 4: There is no setting 'colum'. Did you mean 'column'"),
        (BASE + "model: other", "line 4: `model` is set twice"),
        (BASE + "schedule: */5 * * * *", "line 4 is not valid YAML.*quotes"),
        (BASE + "workers: [1, 2]", "a single value"),
        (BASE + "overwrite: maybe", "true or false"),
        (BASE + "keep: &a [*a]", "nested too deeply"),
        (BASE.replace("out\n", "out/{today}\n"), r"Use \{date\}"),
        (BASE.replace("out\n", "{date}\n"), "must be a path"),
        ("input: in\nmodel: m", "names no output"),
        ("input: in\noutput: out", "names no model"),
        ("", "must hold settings"),
        (b"input: caf\xe9", "not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, text, message):
    with pytest.raises(RefusedError, match=message):
        load(tmp_path, text)


def test_dates_and_functions(tmp_path):
    (tmp_path / "mine.py").touch()
    spec = load(
        tmp_path,
        "input: ['s3://b/{date:%Y/%m/%d}', '~/x']\noutput: /out/day={date-1}\n"
        "model: hf://o/m-{date:%G-W%V}\nfilter: day={date}\n"
        "preprocess: mine:clean\npostprocess: package.module:tidy\n",
    )
    assert spec.input == ["s3://b/2026/01/01", str(Path.home() / "x")]
    assert (spec.output, spec.model) == ("/out/day=2025-12-31", "hf://o/m-2026-W01")
    assert spec.filter == ("day=2026-01-01",)
    assert (spec.preprocess, spec.postprocess) == (
        f"{tmp_path}/mine.py:clean",
        "package.module:tidy",
    )


def test_run_takes_a_date_and_overrides(tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(f"input: {CUSTOMERS}\noutput: out/{{date}}\nmodel: {CHURN}\nkeep: '*'\n")
    corert("run", job, "--date", "2026-03-01", "--keep", "id")
    assert pq.read_table(tmp_path / "out/2026-03-01").column_names[:2] == ["id", "label"]
    assert "2026-03-01" in corert("run", job, "--date", "01/03/2026", status=2).err


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    spec = JobFile.load(path).spec(DAY)
    assert Path(spec.input).exists() or "day=2025-12-31" in spec.input
