"""The commands and scripts in the docs. Those on the sample data are run; the others are parsed."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

from corert.cli_arguments import build_parser, job_settings
from corert.columns.options import flag
from corert.job.report import Report
from corert.job.spec import JobSpec, make_spec
from tests.commands import ROOT, corert

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Each `corert` command as its words, and each Python block as its text."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            yield block
            continue
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith(("corert ", "$ corert ")):
                yield shlex.split(line.removeprefix("$ "), comments=True)[1:]


def inputs_of(example):
    """The example's text, and that of any job file that it names."""
    if isinstance(example, str):
        return example
    jobs = [ROOT / word for word in example if word.startswith("jobs/")]
    return " ".join([*example, *(job.read_text() for job in jobs)])


def is_runnable(example):
    text = inputs_of(example)
    if re.search(r"--address|s3://|gs://|\bray\b|\bdaft\b|spark", text):
        return False
    if isinstance(example, str):
        return "datasets/" in text
    if example[0] in ("status", "report"):
        return Path(example[1]).exists()
    if example[0] in ("inspect", "profile"):
        return example[1].startswith(("datasets/", "hf://"))
    model = getattr(build_parser().parse_args(example), "model", None) or "datasets/"
    ends = example[0] != "schedule" or "--once" in example
    return ends and "datasets/" in text and model.startswith(("datasets/", "hf://"))


def run_page(page, folder, monkeypatch, hub):
    for name in ("datasets", "jobs"):
        shutil.copytree(ROOT / name, folder / name)
    monkeypatch.chdir(folder)
    names = {}
    for example in examples(page):
        if is_runnable(example) and (hub or "hf://" not in inputs_of(example)):
            exec(example, names) if isinstance(example, str) else corert(*example)
        elif isinstance(example, str):
            compile(example, page.name, "exec")
        elif "--help" not in example:
            arguments = build_parser().parse_args(example)
            make_spec({"input": "any", "model": "any"} | job_settings(arguments))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch, hub=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_with_hub_models(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch, hub=True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows"), [("text", 200), ("images", 4)])
def test_example_jobs_with_hub_models(tmp_path, name, rows):
    report = corert("run", ROOT / f"jobs/{name}.yaml", "--output", tmp_path, "--json").json()
    assert (report["rows"], report["errors"]) == (rows, 0)


def test_the_reference_is_complete():
    text = (ROOT / "docs/reference.md").read_text()
    options = [one for one in fields(JobSpec) if one.metadata["group"] not in ("paths", "schedule")]
    assert set(re.findall(r"^\| `(--[\w-]+)", text, re.M)) == {flag(one.name) for one in options}
    assert [name for name in Report().to_dict() if f"`{name}`" not in text] == []
