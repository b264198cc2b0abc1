"""Status, progress, the HTML page and the report object."""

import io
import json
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from corert import score as score_in_python
from corert.job.progress import Progress, Snapshot
from corert.job.report import Report
from corert.job.report_tally import Tally
from corert.storage import runs
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests.commands import CHURN, CUSTOMERS, corert, customers, score, write

MARKUP = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def with_bad_cells(table, cells):
    texts = [str(value) for value in table.column(1).to_pylist()]
    texts = [cells.get(row, text) for row, text in enumerate(texts)]
    return table.set_column(1, table.column_names[1], [texts])


def test_status_through_a_jobs_life(tmp_path):
    assert "No corert job" in corert("status", tmp_path, status=2).err
    score(CUSTOMERS, tmp_path)
    status = corert("status", tmp_path, "--json").json()
    assert (status["state"], status["rows"], status["scored"]) == ("complete", 1000, 1000)
    snapshot = Snapshot(done=50, total=200, workers=2, rows_per_second=10)
    with Lease(Folder(tmp_path)) as lease:
        runs.save_progress(lease, vars(snapshot) | {"from a later release": 1})
        assert "25%  50 of 200 rows  10.0 rows/s  15.0 s left" in corert("status", tmp_path).out
    assert corert("status", tmp_path, "--json").json()["state"] == "interrupted"
    score(CUSTOMERS, tmp_path)
    assert "complete" in corert("status", tmp_path).out


def test_the_page_groups_errors_shows_movement_and_escapes_the_data(tmp_path):
    write(tmp_path / "in/a.parquet", with_bad_cells(customers(0, 500), {4: MARKUP, 9: "other"}))
    score(tmp_path / "in", tmp_path / "out")
    write(tmp_path / "in/<img src=x>.parquet", with_bad_cells(customers(500), {2: "third"}))
    score(tmp_path / "in", tmp_path / "out")
    page = Page(Path(corert("report", tmp_path / "out").out.strip()).read_text())
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    assert "svg" in page.tags
    for expected in (MARKUP, "3 rows: ", "<img src=x>.parquet3", "a.parquet10", "Before: the 500"):
        assert expected in page.text
    assert score(tmp_path / "in", tmp_path / "out", "--json").json()["scored"] == 0


def test_a_report_gives_its_rows_and_shows_in_a_notebook():
    table = customers(0, 2).append_column(MARKUP, [[2**53 + 1, None]])
    report = score_in_python(table, model=CHURN)
    assert report.to_pandas()[MARKUP][0] == 2**53 + 1
    view = Page(report._repr_html_())
    assert "script" not in view.tags
    assert report.to_arrow()["label"][0].as_py() in view.text
    assert Report.from_dict(json.loads(report.to_json()) | {"later": 1}).rows == 2


def test_merged_tallies_match_the_whole():
    values = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    values[:50_000] += 5
    table = pa.table({"score": values, "label": np.where(values > 2, "high", "low")})
    cuts, total = [0, *range(50_000, 200_001, 500)], Tally()
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        one = Tally()
        one.add(table[start:stop])
        total.merge(one)
    found = total.to_dict()
    assert found["label"]["counts"]["high"] == (values > 2).sum()
    ranks = np.searchsorted(np.sort(values), found["score"]["quantiles"]) / len(values)
    assert ranks == pytest.approx(np.linspace(0, 1, len(ranks)), abs=0.03)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_only_on_a_terminal(monkeypatch, terminal):
    monkeypatch.setattr("corert.job.progress._LINE_SECONDS", 0)
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    with Progress(stream=stream) as progress:
        progress.begin(200)
        progress.update(100, workers=2)
        deadline = time.monotonic() + 30
        while "left" not in stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)
    assert "50%  100 of 200 rows" in stream.getvalue()
    assert ("\r" in stream.getvalue(), "\n" in stream.getvalue()) == (terminal, not terminal)
