"""The end of a run: replace what is obsolete, and say whether the output is complete."""

from dataclasses import replace

import pyarrow as pa

from corert.errors import CorertError
from corert.job.prepare import Prepared
from corert.job.report import Report
from corert.job.spec import JobSpec
from corert.storage.folder import Folder
from corert.storage.output import Output
from corert.storage.records import Part
from corert.storage.sources.listing import some
from corert.storage.stored import StoredPart, StoredRows

_FEW_ERRORS = 10
"""A percentage of the few rows that a run adds could be none at all, so this many always pass."""


def conclude(output: Output, prepared: Prepared, spec: JobSpec, report: Report) -> None:
    """Call once every span is committed. Raises if the output is not to count as complete."""
    plan, ledger = prepared.plan, output.ledger
    obsolete = {part.id for part in plan.obsolete}
    parts = [part for part in ledger.parts.values() if part.id not in obsolete]
    rows, planned = _rows(parts), plan.rows + _rows(plan.standing)
    if rows != planned:
        raise CorertError(f"The parts hold {rows:,} rows, not {planned:,}. Run it again.")
    too_many = _errors(parts) > spec.allowed_errors(rows)
    bad_runs = _judge_runs(output, prepared.settings.key, parts, spec)
    failed = bool(too_many or bad_runs or prepared.unreadable)
    current = ledger.current
    # Other settings that fail leave the old results whole.
    withheld = failed and current is not None and current.key != prepared.settings.key
    if plan.replaces and not withheld:
        output.swap(obsolete, [part.id for part in parts if not part.visible])
        report.removed += prepared.removed
    if plan.spans or plan.replaces:
        output.sweep()
        ledger.compact()
    if not withheld:
        output.mark(complete=not failed)
    if not failed:
        return
    reasons = [unreadable_files(prepared.unreadable)] if prepared.unreadable else []
    if too_many or bad_runs:
        blamed = [ledger.parts[part.id] for part in (parts if too_many else bad_runs)]
        which = "rows" if too_many else f"rows added from {_files(blamed)}"
        reasons.append(
            f"{_errors(blamed):,} of {_rows(blamed):,} {which} failed, which is over --max-errors "
            f"{spec.max_errors}.{example_error(output.folder, blamed)} "
            "Mend the input, give --retry-errors, or accept them with a higher --max-errors."
        )
    raise CorertError(" ".join(reasons + ["The old results stay in place."] * withheld))


def unreadable_files(reasons: dict[str, str]) -> str:
    first, *others = reasons
    more = f" These cannot be read either: {some(others)}." if others else ""
    return f"{reasons[first]}{more} That does not affect the rows of the other files."


def _judge_runs(output: Output, key: str, parts: list[Part], spec: JobSpec) -> list[Part]:
    """The parts of the runs whose own rows are over the limit. A run needs to pass only once.

    Without this, a day on which every row fails would hide among the good days before it.
    """
    settings = output.ledger.settings.get(key)
    if settings is None:
        return []
    runs: dict[int, list[Part]] = {run: [] for run in (*settings.failed_runs, settings.run)}
    for part in parts:
        runs.get(part.run, []).append(part)
    failed = [
        run
        for run, added in runs.items()
        if _errors(added) > max(_FEW_ERRORS, spec.allowed_errors(_rows(added)))
    ]
    following = settings.run + bool(runs[settings.run])
    if (following, failed) != (settings.run, settings.failed_runs):
        output.amend(settings=[replace(settings, run=following, failed_runs=failed)])
    return [part for run in failed for part in runs[run]]


def _rows(parts: list[Part]) -> int:
    return sum(part.rows for part in parts)


def _errors(parts: list[Part]) -> int:
    return sum(part.errors for part in parts)


def _files(parts: list[Part]) -> str:
    names = (extent.name for part in parts if part.errors for extent in part.extents)
    return some(sorted(set(names)), 3)


def example_error(folder: Folder, parts: list[Part]) -> str:
    """A sentence that quotes the first error in these parts."""
    stored = StoredRows(folder, pa.schema([("error", pa.string())]))
    for part in (part for part in parts if part.errors):
        row = 0
        while row < part.rows:
            column = stored.slice(StoredPart.of(part), row, part.rows)["error"]
            if column.null_count < len(column):
                return f" For example: {column.drop_null()[0].as_py()[:300].rstrip('.')}."
            row += len(column)
    return ""
