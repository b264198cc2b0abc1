"""The end of a run: replace what is obsolete, and say whether the output is complete."""

import pyarrow as pa

from corert.errors import CorertError
from corert.job.error_limit import counts, judged
from corert.job.prepare import Prepared
from corert.job.report import Report
from corert.job.spec import JobSpec
from corert.storage.folder import Folder
from corert.storage.output import Output
from corert.storage.records import BadRun, Part
from corert.storage.sources.listing import some
from corert.storage.stored import StoredPart, StoredRows


def conclude(output: Output, prepared: Prepared, spec: JobSpec, report: Report) -> None:
    """Call once every span is committed. Raises if the output is not to count as complete."""
    plan, ledger = prepared.plan, output.ledger
    obsolete = {part.id for part in plan.obsolete}
    parts = [part for part in ledger.parts.values() if part.id not in obsolete]
    (rows, errors), planned = counts(parts), plan.rows + counts(plan.standing)[0]
    if rows != planned:
        raise CorertError(f"The parts hold {rows:,} rows, not {planned:,}. Run it again.")
    too_many = errors > spec.allowed_errors(rows)
    bad_runs = _judge_runs(output, prepared, parts, spec)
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
        blamed = [ledger.parts[part.id] for part in parts if part.errors]
        what = f"{errors:,} of {rows:,} rows failed"
        if not too_many:
            bad = bad_runs[0]
            blamed = [part for part in blamed if part.run >= bad.number] or blamed
            blamed.sort(key=lambda part: -part.errors)
            what = (
                f"{bad.errors:,} of the {bad.rows:,} rows that one run added failed (see "
                f"{some(list(dict.fromkeys(e.name for p in blamed[:1] for e in p.extents)), 3)})"
            )
        reasons.append(
            f"{what}, which is over --max-errors {spec.max_errors}."
            f"{example_error(output.folder, blamed)} "
            "Mend the input, give --retry-errors, or accept them with a higher --max-errors."
        )
    raise CorertError(" ".join(reasons + ["The old results stay in place."] * withheld))


def unreadable_files(reasons: dict[str, str]) -> str:
    first, *others = reasons
    more = f" These cannot be read either: {some(others)}." if others else ""
    return f"{reasons[first]}{more} The other files are scored without it."


def _judge_runs(
    output: Output, prepared: Prepared, parts: list[Part], spec: JobSpec
) -> tuple[BadRun, ...]:
    settings = output.ledger.settings.get(prepared.settings.key)
    if settings is None:
        return ()
    replaced = [part for part in prepared.plan.obsolete if part.visible]
    after = judged(settings, parts, replaced, prepared.deleted, prepared.removed, spec)
    if after != settings:
        output.amend([after])
    return after.bad_runs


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
