import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import corert
from tests.commands import CHURN, CUSTOMERS, contents, customers, score, write


def test_limit_gives_the_first_rows_and_a_full_run_replaces_them(tmp_path):
    for number, start in ((2, 0), (10, 7)):
        write(tmp_path / f"in/{number}.parquet", customers(start, start + 7))
    out = tmp_path / "out"
    assert score(tmp_path / "in", out, "--limit", 3, "--task", "raw", "--json").json()["rows"] == 3
    score(tmp_path / "in", out, "--limit", 10)
    trial = pq.read_table(out)
    assert not (out / "_SUCCESS").exists()
    assert score(tmp_path / "in", out, "--json").json()["scored"] == 14
    assert pq.read_table(out)["id"] == customers(0, 14)["id"]
    assert pq.read_table(out)["score"][:10].to_pylist() == pytest.approx(trial["score"].to_pylist())


def test_limit_leaves_results_alone_whatever_the_settings(tmp_path):
    score(CUSTOMERS, tmp_path)
    before = contents(tmp_path)
    assert "nothing was written" in score(CUSTOMERS, tmp_path, "--limit", 5, "--task", "raw").out
    assert contents(tmp_path) == before


def test_a_dry_run_writes_nothing_and_estimates_the_size(tmp_path):
    out = tmp_path / "out"
    assert "label" in score(CUSTOMERS, out, "--dry-run").out
    estimate = score(CUSTOMERS, out, "--dry-run", "--limit", 300, "--json").json()["estimate"]
    assert not out.exists()
    score(CUSTOMERS, out)
    assert estimate["rows"] == 1000
    assert estimate["bytes"] == pytest.approx(
        sum(part.stat().st_size for part in out.glob("*.parquet")), rel=0.3
    )
    assert score(CUSTOMERS, out, "--dry-run", "--json").json()["estimate"]["rows"] == 0
    assert "--overwrite" in score(CUSTOMERS, out, "--dry-run", "--task", "raw", status=2).err


def test_a_trial_shows_lines_that_cannot_be_read(tmp_path):
    pyarrow.csv.write_csv(customers(0, 4), tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    (tmp_path / "a.csv").write_text("\n".join([*lines[:2], "short", *lines[2:]]))
    rows = corert.score(tmp_path / "a.csv", model=CHURN, limit=3, max_errors=1).to_arrow()
    clean = corert.score(customers(0, 2), model=CHURN).to_arrow()["score"].to_pylist()
    assert rows["score"].to_pylist() == pytest.approx([clean[0], None, clean[1]])
    assert "line 3" in rows["error"][1].as_py()
    assert "line 3" in score(tmp_path / "a.csv", tmp_path / "out", "--dry-run", status=1).err
