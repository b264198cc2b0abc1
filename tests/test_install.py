"""The package as users get it: a wheel, and the repository's URL, each in a new environment."""

import json
import subprocess
import sys

import pytest

from tests.commands import ROOT

pytestmark = pytest.mark.slow


def run(*words, folder):
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_scores_from_a_new_environment(tmp_path, source):
    run(sys.executable, "-m", "venv", "env", folder=tmp_path)
    pip, corert = (tmp_path / "env" / "bin" / name for name in ("pip", "corert"))
    package = f"git+file://{ROOT}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", ROOT, folder=tmp_path)
        (package,) = tmp_path.glob("corert-*.whl")
    run(pip, "install", package, folder=tmp_path)
    job = ["--model", "hf://Xenova/all-MiniLM-L6-v2", "--column", "text", "--task", "embed"]
    for address in "none", "local":
        reviews = ROOT / "datasets" / "reviews.parquet"
        words = ["score", reviews, address, *job, "--address", address, "--json"]
        report = json.loads(run(corert, *words, folder=tmp_path))
        assert (report["scored"], report["errors"]) == (200, 0)
