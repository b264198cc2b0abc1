import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest

from corert.job.schedule_history import Attempt, History
from corert.job.schedule_timing import next_turn
from corert.job.spec import make_spec
from corert.job.spec_file import JobFile
from corert.storage.lease import Lease
from tests.commands import CHURN, CUSTOMERS, ROOT, contents, corert, customers, write

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)
TWO = NOON.replace(hour=2)


def spec(cron="0 2 * * *"):
    return make_spec({"input": "i", "model": "m", "schedule": cron, "retries": 2})


def attempt(due, outcome="done", **more):
    return Attempt("job", due.isoformat(), "out", due.timestamp(), outcome=outcome, **more)


def job_file(folder, name="job.yaml", **settings):
    """Yearly, half a year away, so that no turn comes round during a test."""
    month = (datetime.now().month + 5) % 12 + 1
    defaults = {"input": CUSTOMERS, "output": "out", "model": CHURN, "schedule": f"0 0 1 {month} *"}
    (folder / name).write_text("".join(f'{k}: "{v}"\n' for k, v in (defaults | settings).items()))
    return folder / name


def outcomes(job):
    return [one.outcome for one in History(JobFile.load(job)).read()]


def test_downtime_is_caught_up_once():
    turn = next_turn(spec(), [attempt(TWO - timedelta(days=5))], NOON)
    assert (turn.due, len(turn.missed)) == (TWO, 4)
    assert next_turn(spec(), [attempt(TWO)], NOON).due == TWO + timedelta(days=1)


def test_a_new_job_is_due_and_a_backfill_does_not_count():
    assert next_turn(spec("@daily"), [], NOON).due == NOON.replace(hour=0)
    assert next_turn(spec(), [attempt(TWO, backfill=True)], TWO).due == TWO


def test_retries_back_off_and_then_give_up():
    turns = [next_turn(spec(), [attempt(TWO, "failed", number=n)], TWO) for n in (1, 2, 3)]
    assert [turn.start - TWO.timestamp() for turn in turns] == [60, 120, 24 * 3600]
    assert [turn.number for turn in turns] == [2, 3, 1]


@pytest.mark.parametrize(
    ("outcome", "eager", "again"),
    [("refused", False, False), ("refused", True, True), ("running", False, True)],
)
def test_what_did_not_succeed(outcome, eager, again):
    assert (next_turn(spec(), [attempt(TWO, outcome)], NOON, eager).due == TWO) == again


@pytest.mark.parametrize("start", [(3, 28), (10, 24)], ids=["spring", "autumn"])
def test_a_daily_job_runs_once_on_the_day_that_the_clocks_change(start):
    zone, daily = ZoneInfo("Europe/Berlin"), spec("30 2 * * *")
    first = datetime(2026, *start, 2, 30, tzinfo=zone)
    history = [attempt(first)]
    for step in range(4 * 50):
        now = datetime.fromtimestamp(first.timestamp() + step * 900, zone)
        if (turn := next_turn(daily, history, now)).start <= now.timestamp():
            history.append(attempt(turn.due))
    assert [datetime.fromisoformat(one.due).day - start[1] for one in history] == [0, 1, 2]


def test_once_runs_what_is_due_and_survives_a_failure(tmp_path):
    good, late = job_file(tmp_path), job_file(tmp_path, "late.yaml", input="in", output="other")
    assert "does not exist" in corert("schedule", "--once", late, good, status=2).err
    write(tmp_path / "in/a.parquet", customers(0, 5))
    corert("schedule", "--once", late, good)
    assert (outcomes(good), outcomes(late)) == (["done"], ["refused", "done"])
    history = corert("status", tmp_path / "other", "--json").json()["schedule"]
    assert [one["scored"] for one in history] == [None, 5]
    assert "refused. The input" in corert("status", late).out


def test_a_job_never_overlaps_itself(tmp_path):
    job = job_file(tmp_path)
    with Lease(History(JobFile.load(job)).folder):
        assert "Another scheduler" in corert("schedule", "--once", job).err
    assert outcomes(job) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": "every day"}, "not a cron line"),
        ({"timezone": "Mars/Olympus"}, "time zone"),
        ({"output": "out"}, "same output"),
    ],
)
def test_one_wrong_file_stops_all_before_any_run(tmp_path, settings, message):
    wrong = job_file(tmp_path, "wrong.yaml", **({"output": "other"} | settings))
    assert message in corert("schedule", "--once", job_file(tmp_path), wrong, status=2).err
    assert not (tmp_path / "out").exists()


def test_the_weekly_model_example_leaves_past_days_alone(tmp_path):
    (tmp_path / "jobs").mkdir()
    job = shutil.copy(ROOT / "jobs/weekly-model.yaml", tmp_path / "jobs")
    for day, week in (("07", 10), ("08", 11)):
        write(tmp_path / f"data/customers/day=2026-03-{day}/a.parquet", customers(0, 5))
        model = shutil.copytree(CHURN, tmp_path / f"data/models/churn-2026-W{week}")
        (model / "labels.json").write_text(f'["stays {week}", "leaves {week}"]')
    corert("schedule", job, "--date", "2026-03-08")
    saturday = contents(tmp_path / "out/churn/day=2026-03-07")
    corert("run", job, "--date", "2026-03-09")
    assert contents(tmp_path / "out/churn/day=2026-03-07") == saturday
    labels = pq.read_table(tmp_path / "out/churn", columns=["label"])["label"].to_pylist()
    assert [label[-2:] for label in labels] == ["10"] * 5 + ["11"] * 5
    for folder in ("out/churn", "out/churn/day=2026-03-07"):
        assert len(corert("status", tmp_path / folder, "--json").json()["schedule"]) == 1


def test_the_scheduler_retries_a_crash_and_stops_on_sigterm(tmp_path):
    (tmp_path / "flaky.py").write_text(
        "import os\n"
        "def crash_once(table):\n"
        f"    if not os.path.exists({str(tmp_path / 'crashed')!r}):\n"
        f"        os.mkdir({str(tmp_path / 'crashed')!r})\n"
        "        os._exit(9)\n"
        "    return table\n"
    )
    job = job_file(tmp_path, preprocess="flaky:crash_once", retry_delay=0.1)
    with subprocess.Popen([sys.executable, "-m", "corert", "schedule", job]) as scheduler:
        try:
            deadline = time.monotonic() + 90
            while "done" not in outcomes(job) and time.monotonic() < deadline:
                assert scheduler.poll() is None
                time.sleep(0.1)
        finally:
            scheduler.send_signal(signal.SIGTERM)
    assert (scheduler.returncode, outcomes(job)) == (0, ["failed", "done"])
