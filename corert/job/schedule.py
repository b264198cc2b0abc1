"""`corert schedule`: each job file has a thread that waits for its turn and runs it."""

import math
import sys
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from functools import partial

from corert.errors import CorertError, RefusedError
from corert.job.schedule_cron import times
from corert.job.schedule_history import Attempt, History, Outcome
from corert.job.schedule_launch import (
    Ending,
    ray_job_name,
    run_here,
    run_on_cluster,
)
from corert.job.schedule_timing import Turn, next_turn
from corert.job.spec import JobSpec
from corert.job.spec_file import JobFile
from corert.storage.filesystem import redact
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from corert.user_code import described

_LOOK_SECONDS = 30.0
"""How often a waiting job's file is read again, and the clock checked."""
_OUTCOMES: dict[int, Outcome] = {0: "done", 2: "refused"}


def run_schedules(
    paths: list[str], once: bool = False, date: str | None = None, address: str | None = None
) -> int:
    """Returns the exit status. A job file that is wrong at the start refuses them all."""
    stop = threading.Event()
    jobs = [ScheduledJob(path, address, stop) for path in paths]
    places = [job.check(date) for job in jobs]
    for job, place in zip(jobs, places, strict=True):
        if (first := jobs[places.index(place)]) is not job:
            raise RefusedError(
                f"{first.path} and {job.path} have the same output. Give each its own."
            )
    with ThreadPoolExecutor(len(jobs)) as threads:
        if once or date:
            work = [threads.submit(job.run_once, date) for job in jobs]
        else:
            work = [threads.submit(job.run_forever) for job in jobs]
        try:
            statuses = {one.result() for one in work}
        except KeyboardInterrupt:
            return 1 if once or date else 0
        finally:
            stop.set()
    return _worst(statuses)


class ScheduledJob:
    def __init__(self, path: str, address: str | None, stop: threading.Event) -> None:
        self.path = path
        self._overrides = {"address": address} if address else {}
        self._stop = stop
        self._said = ""
        self._tried: set[float] = set()
        """The times that this call of --once has run."""

    def check(self, date: str | None) -> str:
        """Returns where its history lies, which is the same for jobs with the same output."""
        job = JobFile.load(self.path)
        spec = job.spec(job.moment(date), self._overrides)
        if spec.dry_run or spec.limit is not None:
            raise RefusedError(f"{job.path}: a scheduled job cannot have `limit` or `dry_run`.")
        try:
            date or times(spec.schedule, job.moment())
        except RefusedError as error:
            raise RefusedError(f"{job.path}: {error}") from None
        return str(History(job).folder)

    def run_once(self, date: str | None) -> int:
        """Tries each time that is due, once."""
        statuses, began = [0], time.time()
        try:
            while not self._stop.is_set():
                status, wait = self._step(began, date)
                statuses.append(status)
                if wait or date:
                    break
        except CorertError as error:
            self._say(str(error))
            statuses.append(error.exit_status)
        return _worst(statuses)

    def run_forever(self) -> int:
        while not self._stop.is_set():
            try:
                wait = self._step()[1]
            except Exception as error:
                # Storage may come back, and a job file may be mended. The other jobs go on.
                reason = str(error) if isinstance(error, CorertError) else f"{described(error)}."
                self._say(f"{reason} Looking again every {_LOOK_SECONDS:.0f} s.")
                wait = _LOOK_SECONDS
            self._stop.wait(min(wait, _LOOK_SECONDS))
        return 0

    def _step(self, once_at: float | None = None, date: str | None = None) -> tuple[int, float]:
        """Runs the job if it is due. Returns its exit status, and how long to wait.

        With --once the clock stands at `once_at`, so that the call comes to an end.
        """
        job = JobFile.load(self.path)
        now = datetime.fromtimestamp(once_at or time.time(), job.zone)
        spec = job.spec(now, self._overrides)
        history = History(job)

        def turn_after(attempts: list[Attempt]) -> Turn:
            if date is not None:
                return Turn(job.moment(date), 0.0)
            return next_turn(spec, attempts, now, bool(once_at), job.work(spec), self._tried)

        turn = turn_after(history.read())
        if turn.start > now.timestamp():
            if self._tried:
                return 0, math.inf
            what = "run" if turn.number == 1 else "retry"
            self._say(
                f"The next {what} is at {_clock(datetime.fromtimestamp(turn.start, job.zone))}."
            )
            return 0, turn.start - now.timestamp()
        with ExitStack() as held:
            try:
                lease = held.enter_context(Lease(history.folder))
            except RefusedError:
                self._say("Another scheduler is running this job now.")
                return (0 if date is None else 1), _LOOK_SECONDS
            attempts = history.read()
            turn = turn_after(attempts)  # The other scheduler may have just finished it.
            if turn.start > now.timestamp():
                return 0, 0
            if once_at:
                self._tried.add(turn.due.timestamp())
            record = partial(history.write, lease=lease)
            return self._attempt(job, turn, record, attempts, backfill=date is not None), 0

    def _attempt(
        self,
        job: JobFile,
        turn: Turn,
        record: Callable[[list[Attempt]], None],
        attempts: list[Attempt],
        backfill: bool,
    ) -> int:
        spec = job.spec(turn.due, self._overrides)
        assert spec.output is not None
        attempt = Attempt(
            job=job.path.name,
            due=turn.due.isoformat(),
            output=str(Folder(spec.output)),
            started=time.time(),
            number=turn.number,
            backfill=backfill,
        )
        if spec.is_ray_job:
            attempt.ray_job = ray_job_name()
        for orphan in (one for one in attempts if one.outcome == "running"):
            orphan.outcome, orphan.message = "stopped", "Its scheduler was killed."
            if orphan.due == attempt.due and orphan.ray_job and attempt.ray_job:
                attempt.ray_job = orphan.ray_job  # It goes on without us: wait for that one.
        again = f", attempt {turn.number}" if turn.number > 1 else ""
        self._say(f"Running for {_clock(turn.due)}{again}.")
        record([*attempts, attempt])
        ending = self._launch(job, spec, attempt)
        attempt.seconds = time.time() - attempt.started
        attempt.outcome = _OUTCOMES.get(ending.exit_status, "failed")
        if self._stop.is_set() and ending.exit_status:
            attempt.outcome = "stopped"
        attempt.message, attempt.waiting = redact(ending.message.strip()), ending.is_waiting
        for name in ("rows", "scored", "errors"):
            setattr(attempt, name, (ending.report or {}).get(name))
        record([*attempts, attempt])
        self._say(f"{attempt.outcome.capitalize()}. {attempt.message}".strip())
        return ending.exit_status

    def _launch(self, job: JobFile, spec: JobSpec, attempt: Attempt) -> Ending:
        try:
            if attempt.ray_job:
                return run_on_cluster(spec, attempt.ray_job, self._say, self._stop)
            options = [f"--{name}={value}" for name, value in self._overrides.items()]
            arguments = ["run", str(job.path), "--date", attempt.due, *options]
            return run_here(arguments, self._say, self._stop)
        except CorertError as error:
            return Ending(error.exit_status, None, str(error))

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            sys.stderr.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {self.path}: {redact(text)}\n")
            sys.stderr.flush()


def _worst(statuses: Collection[int]) -> int:
    return 1 if 1 in statuses else max(statuses)


def _clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}".replace(":00 ", " ")
