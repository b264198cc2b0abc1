"""`corert status`: a running job's progress, or the last run's report."""

import time
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

from corert.errors import RefusedError
from corert.job.progress import Snapshot
from corert.job.report import Report
from corert.job.report_rows import as_text
from corert.job.report_units import counted, duration
from corert.job.schedule_history import Attempt, History, attempts_for
from corert.job.spec_file import JobFile
from corert.storage import runs
from corert.storage.folder import Folder
from corert.storage.lease import holder
from corert.storage.ledger import Ledger
from corert.storage.output import SUCCESS

_SHOWN_RUNS = 10
STATES = {
    "running": "A run is in progress.",
    "complete": "The output is complete.",
    "failed": "The last run failed.",
    "refused": "The last run was refused, so the output may not cover the input.",
    "interrupted": "The last run was cut off. Run the same command again to resume it.",
    "empty": "There are no results in this folder itself.",
}


def read_status(location: str) -> dict[str, Any]:
    """The last run's report, with the output's present counts, its state and its history.

    `location` is an output folder, or a job file.
    """
    if location.lower().endswith((".yaml", ".yml")) and Path(location).is_file():
        job = JobFile.load(location)
        output = job.spec(job.moment()).output or ""
        attempts = History(job).read()
        if attempts:
            output = job.spec(job.moment(attempts[-1].due)).output or ""
        return _status(output, attempts)
    return _status(location, attempts_for(location))


def _status(output: str, attempts: list[Attempt]) -> dict[str, Any]:
    folder = Folder(output)
    running = holder(folder)
    ledger = Ledger.read(folder)
    reports = [Report.from_dict(one) for one in runs.read_reports(folder, _SHOWN_RUNS)]
    progress = runs.read_progress(folder)
    if not (running or ledger.exists or reports or attempts or progress):
        raise RefusedError(f"No corert job has written to {folder}. Give a job's output folder.")
    last = reports[-1] if reports else Report()
    if running:
        state = "running"
    elif progress:
        state = "interrupted"
    elif last.failure:
        state = "refused" if last.refused else "failed"
    elif folder.exists(SUCCESS):
        state = "complete"
    else:
        state = "interrupted" if ledger.exists else "empty"
    parts = ledger.visible
    return last.to_dict() | {
        "state": state,
        "output": str(folder),
        "complete": folder.exists(SUCCESS),
        "rows": sum(part.rows for part in parts),
        "errors": sum(part.errors for part in parts),
        "parts": len(parts),
        "progress": progress,
        "process": running and {"host": running["host"], "pid": running["pid"]},
        "runs": [_brief(report) for report in reports],
        "schedule": [vars(attempt) for attempt in attempts],
    }


def _brief(report: Report) -> dict[str, Any]:
    names = ("started", "seconds", "rows", "scored", "reused", "removed", "errors", "failure")
    return {name: getattr(report, name) for name in names}


def render_status(status: dict[str, Any]) -> str:
    lines = [STATES[status["state"]]]
    if status["process"]:
        lines[0] = "Process {pid} on {host} is running this job.".format(**status["process"])
    if status["progress"]:
        known = {one.name for one in fields(Snapshot)} & status["progress"].keys()
        snapshot = Snapshot(**{name: status["progress"][name] for name in known})
        reached = f"It had done {snapshot.done:,} of {counted(snapshot.total, 'row')}."
        lines.append(str(snapshot) if status["process"] else reached)
    if status["state"] in ("complete", "failed", "refused") and status["runs"]:
        ago = duration(max(0, time.time() - status["started"] - status["seconds"]))
        lines += filter(None, [status["failure"], f"The last run ended {ago} ago."])
        lines.append(str(Report.from_dict(status)))
    elif status["state"] != "empty":
        held = f"{counted(status['rows'], 'row')}, {counted(status['errors'], 'error')}"
        lines.append(f"Output: {status['output']} has {held}")
    if status["schedule"]:
        lines += ["", "Scheduled runs:", _schedule_table(status["schedule"][-_SHOWN_RUNS:])]
    elif len(status["runs"]) > 1:
        lines += ["", "Runs:", as_text(run_rows(status["runs"]))]
    return "\n".join(lines)


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def run_rows(briefs: list[dict[str, Any]]) -> list[list[str]]:
    counts = ["scored", "reused", "removed", "rows", "errors"]
    return [["started", "took", *counts, "outcome"]] + [
        [
            local_time(run["started"]),
            duration(run["seconds"]),
            *(f"{run[name]:,}" for name in counts),
            run["failure"] or "done",
        ]
        for run in briefs
    ]


def _schedule_table(attempts: list[dict[str, Any]]) -> str:
    rows = [
        [
            one["job"],
            one["due"].replace("T", " "),
            "--date" if one["backfill"] else str(one["number"]),
            duration(one["seconds"]),
            "" if one["scored"] is None else f"{one['scored']:,}",
            f"{one['outcome']}. {one['message']}" if one["message"] else one["outcome"],
        ]
        for one in attempts
    ]
    return as_text([["job", "for", "attempt", "took", "scored", "outcome"], *rows])
