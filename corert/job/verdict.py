"""The end of a run: replace what is obsolete, and say whether the output is complete."""

import pyarrow as pa

from corert.errors import CorertError
from corert.job.prepare import Prepared
from corert.job.spec import JobSpec
from corert.storage.folder import Folder
from corert.storage.output import Output
from corert.storage.records import Part
from corert.storage.stored import StoredPart, StoredRows


def conclude(output: Output, prepared: Prepared, spec: JobSpec) -> None:
    """Call once every span is committed. Raises if the output is over the error limit."""
    obsolete = {part.id for part in prepared.plan.obsolete}
    parts = [part for part in output.ledger.parts.values() if part.id not in obsolete]
    rows, errors = sum(part.rows for part in parts), sum(part.errors for part in parts)
    planned = prepared.plan.rows + sum(part.rows for part in prepared.plan.standing)
    if rows != planned:
        raise CorertError(f"The parts hold {rows:,} rows, not {planned:,}. Run it again.")
    too_many = errors > spec.allowed_errors(rows)
    current = output.ledger.current
    # Other settings that fail the error limit leave the old results whole.
    withheld = too_many and current is not None and current.key != prepared.settings.key
    if prepared.plan.replaces and not withheld:
        output.swap(obsolete, [part.id for part in parts if not part.visible])
    if prepared.plan.spans or prepared.plan.replaces:
        output.sweep()
        output.ledger.compact()
    if not withheld:
        output.mark(complete=not too_many)
    if too_many:
        parts = [output.ledger.parts[part.id] for part in parts]
        raise CorertError(
            f"{errors:,} of {rows:,} rows failed, which is over --max-errors "
            f"{spec.max_errors}.{example_error(output.folder, parts)} "
            + ("The old results stay in place. " if withheld else "")
            + "Mend the input, give --retry-errors, or raise --max-errors."
        )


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
