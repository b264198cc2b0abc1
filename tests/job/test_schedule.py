import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pyarrow.parquet as pq
import pytest

from corert import RefusedError
from corert.job.schedule_cron import times
from corert.job.schedule_history import Attempt, History
from corert.job.schedule_timing import next_turn
from corert.job.spec import make_spec
from corert.job.spec_file import JobFile
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from tests.commands import CHURN, CUSTOMERS, ROOT, contents, corert, customers, write
from tests.job.kit import running, wait_for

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


def write_history(job, attempts):
    history = History(JobFile.load(job))
    with Lease(history.folder) as lease:
        history.write(attempts, lease)


def test_downtime_is_caught_up_once():
    turn = next_turn(spec(), [attempt(TWO - timedelta(days=5))], NOON)
    assert turn.due == TWO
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


def simulate(outcome, until, down=(0, 0), cron="0 2 * * *"):
    """A dated job's attempts, in hours from TWO. `outcome(due, now)` says how each ends."""
    history, now, job = [attempt(TWO - timedelta(days=1))], TWO, spec(cron)

    def hours(time):
        return (time - TWO).total_seconds() / 3600

    while hours(now) < until:
        turn = next_turn(job, history[-200:], now, work=datetime.date)
        if down[0] <= hours(now) < down[1]:
            now = TWO + timedelta(hours=down[1])
        elif turn.start > now.timestamp():
            now = datetime.fromtimestamp(turn.start, UTC)
        else:
            ended = outcome(hours(turn.due), hours(now))
            waiting = ended == "waiting"
            one = attempt(turn.due, "refused" if waiting else ended, number=turn.number)
            history.append(replace(one, started=now.timestamp(), waiting=waiting))
            yield hours(turn.due), hours(now), ended


def done(attempts):
    return [(due, now) for due, now, outcome in attempts if outcome == "done"]


def test_each_day_of_a_downtime_is_run_once_and_the_oldest_first():
    assert done(simulate(lambda *_: "done", 80, (1, 75))) == [(0, 0), (24, 75), (48, 75), (72, 75)]
    hourly = done(simulate(lambda *_: "done", 51, (0.5, 50.5), "0 * * * *"))
    assert [due for due, _ in hourly] == [-3, 0, 21, 45, 50]  # -3 and 21 end their days.


def test_a_late_input_is_taken_soon_after_it_comes_or_on_a_later_day():
    def comes_at(hour):
        return lambda due, now: "waiting" if due == 0 and now < hour else "done"

    ((_, when),) = done(simulate(comes_at(9), 20))
    assert 9 <= when <= 9.25
    assert done(simulate(comes_at(60), 80)) == [(24, 24), (48, 48), (0, 72), (72, 72)]


def test_waiting_uses_up_no_retries():
    attempts = simulate(lambda due, now: "waiting" if now < 3 else "failed", 20)
    assert [outcome for *_, outcome in attempts].count("failed") == 3


@pytest.mark.parametrize("outcome", ["failed", "refused"])
def test_a_day_that_never_succeeds_is_tried_daily_for_a_week(outcome):
    attempts = list(simulate(lambda due, now: "done" if due else outcome, 24 * 12))
    assert [now / 24 for due, now, _ in attempts if not due and now > 1] == [*range(1, 9)]
    assert len(done(attempts)) == 11


def test_a_run_that_replaces_the_output_is_never_followed_by_an_older_one(tmp_path):
    for overwrite in (True, False):
        job = JobFile.load(job_file(tmp_path, input="in/{date}", overwrite=overwrite))
        assert (job.work(job.spec(NOON)) is None) == overwrite


def test_once_makes_up_for_each_missed_day_and_tries_a_missing_one_once(tmp_path):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days = [today - timedelta(days=back) for back in (3, 2, 1)]
    job = job_file(tmp_path, input="in/{date}", output="out/{date}", schedule="@daily")
    write_history(job, [attempt(days[0])])
    for day in (days[2], today, today + timedelta(days=1)):
        write(tmp_path / f"in/{day:%F}/a.parquet", customers(0, 5))
    corert("schedule", "--once", job, status=2)
    assert outcomes(job)[:4] == ["done", "refused", "done", "done"]
    write(tmp_path / f"in/{days[1]:%F}/a.parquet", customers(0, 7))
    corert("schedule", "--once", job)
    assert pq.read_table(tmp_path / f"out/{days[1]:%F}").num_rows == 7


@pytest.mark.parametrize(
    "cron", ["0 2 * * * *", "0 0 2 * * ?", "0 2 * *", "*/90 * * * *", "0 0 * * 1/2", "0 0 L/2 * *"]
)
def test_a_cron_line_that_would_be_misread_is_refused(cron):
    with pytest.raises(RefusedError, match="five fields"):
        times(cron, NOON)


@pytest.mark.parametrize(
    ("cron", "days"),
    [  # By crontab(5). 10 March 2026 is a Tuesday.
        ("0 0 13 * 1", [13, 16, 23]),
        ("0 0 */2 * 1", [23, 13, 27]),
        ("0 0 * * 7", [15, 22, 29]),
        ("0 0 * * */3", [11, 14, 15]),
        ("0 0 * mar mon-fri/2", [11, 13, 16]),
    ],
)
def test_days_are_chosen_as_cron_does(cron, days):
    assert [time.day for time in islice(times(cron, NOON), 3)] == days


def test_a_run_that_ends_its_process_with_status_0_has_failed(tmp_path):
    (tmp_path / "quits.py").write_text("import os\nf = lambda rows: os._exit(0)")
    job = job_file(tmp_path, preprocess="quits:f")
    corert("schedule", "--once", job, status=1)
    assert outcomes(job) == ["failed"]


def test_the_scheduler_waits_for_an_input_and_then_for_a_busy_output(tmp_path):
    job = job_file(tmp_path, input="in", retries=1, retry_delay=0.1)
    history = History(JobFile.load(job))

    def wait_until_told(text):
        return wait_for(lambda: any(text in one.message for one in history.read()))

    with running([sys.executable, "-m", "corert", "schedule", job]):
        wait_until_told("does not exist")
        (tmp_path / "in").mkdir()
        wait_until_told("no data files")
        with Lease(Folder(str(tmp_path / "out"))):
            write(tmp_path / "a.parquet", customers(0, 5)).rename(tmp_path / "in/a.parquet")
            wait_until_told("Another run")
        wait_for(lambda: "done" in outcomes(job))
    assert history.read()[-1].scored == 5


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
