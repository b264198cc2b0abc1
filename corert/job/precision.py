"""A job's precision: chosen once, kept in the ledger, and made safer if a checked row fails."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from corert.columns.tolerance import choose, distrust
from corert.errors import CorertError, RefusedError
from corert.job.cpus import fitting_workers
from corert.job.placement import expected_workers
from corert.job.sampling import Sampler
from corert.job.spec import JobSpec
from corert.precision.checks import Checks, OutsideToleranceError
from corert.precision.choice import Choice
from corert.precision.search import Scale
from corert.storage.ledger import Ledger
from corert.storage.output import Output

if TYPE_CHECKING:
    from corert.job.prepare import Prepared


def with_precision(spec: JobSpec, prepared: "Prepared", ledger: Ledger | None) -> "Prepared":
    """The ledger's choice for these settings, else a new one. The first commit records that."""
    settings = prepared.settings
    if settings.precision is None:
        needed = set(prepared.bound.model_columns)
        schema = pa.schema(field for field in prepared.read_schema if field.name in needed)
        scale = _scale(spec, prepared)
        sampler = Sampler(prepared.source, schema, prepared.plan.spans, scale.cores)
        found = choose(prepared.bound, sampler.draw, scale, _rows_key(prepared))
        settings = replace(settings, precision=found.to_json())
    assert settings.precision is not None
    choice = Choice.from_json(settings.precision)
    if ledger and spec.forced_rung and settings.mix_number and not spec.overwrite:
        begun = {(part.settings, part.mix_number) for part in ledger.parts.values()}
        if (settings.key, settings.mix_number) not in begun:
            raise RefusedError(
                _forced_failure(spec, "an earlier run had a row outside the tolerance")
            )
    bound = prepared.bound.with_mix(choice.mix, choice.least_tokens)
    notes = prepared.notes + _left_behind(replace(prepared, settings=settings), ledger)
    return replace(prepared, bound=bound, settings=settings, notes=notes)


def move_to_safer_mix(
    spec: JobSpec, prepared: "Prepared", output: Output, failure: OutsideToleranceError
) -> str:
    """Once the ledger has this, any run's plan replaces what earlier mixes wrote. Gives a note.

    A forced rung has no safer mix. It is marked as failed all the same, and the run ends.
    """
    settings = prepared.settings
    assert settings.precision is not None
    failed = Choice.from_json(settings.precision)
    safer = failed if spec.forced_rung else failed.safer(f"under a faster mix, {failure}")
    moved = replace(settings, precision=safer.to_json(), mix_number=settings.mix_number + 1)
    output.amend(settings=[moved])
    if any(part.settings == settings.key for part in output.ledger.visible):
        output.mark(complete=False)
    if spec.forced_rung:
        raise CorertError(_forced_failure(spec, str(failure)))
    distrust(prepared.bound, _scale(spec, prepared), _rows_key(prepared), safer)
    return f"Moving to a safer mix, and scoring again what this one wrote: {failure}."


def precision_report(prepared: "Prepared", checks: Checks) -> dict[str, Any]:
    assert prepared.settings.precision is not None
    choice, options = Choice.from_json(prepared.settings.precision), prepared.bound.options
    return {
        "tolerance": options.tolerance,
        "forced": options.forced_rung,
        "mix": {layer: rung.name for layer, rung in choice.mix.items()},
        "layers": choice.rungs,
        "reason": choice.reason,
        "speed_up": choice.speed_up,
        "sample_rows": choice.sample_rows,
        "rows_checked": checks.rows,
        "mean_error": checks.total / checks.rows if checks.rows else None,
        "worst_error": checks.worst if checks.rows else None,
        "mixes_failed": prepared.settings.mix_number,
    }


def _forced_failure(spec: JobSpec, what: str) -> str:
    return (
        f"At --precision {spec.forced_rung}, {what}. Leave --precision out, raise "
        "--tolerance or mend the input, and give --overwrite."
    )


def _scale(spec: JobSpec, prepared: "Prepared") -> Scale:
    rows = sum(span.extent.rows for span in prepared.plan.spans if span.file)
    workers = expected_workers(spec)
    return Scale(rows, workers, cores=min(workers, fitting_workers(spec.threads)))


def _rows_key(prepared: "Prepared") -> object:
    return [(file.path, file.identity) for file in prepared.files]


def _left_behind(prepared: "Prepared", ledger: Ledger | None) -> list[str]:
    """Results are never deleted without a replacement, even those of a mix that failed."""
    settings, names = prepared.settings, {file.name for file in prepared.files}
    staying = {extent.path for part in prepared.plan.standing for extent in part.extents}
    staying.update(span.extent.path for span in prepared.plan.spans)
    rows = sum(
        extent.rows
        for part in (ledger.visible if ledger else ())
        if part.settings == settings.key and part.mix_number < settings.mix_number
        for extent in part.extents
        if extent.name not in names and extent.path in staying
    )
    note = (
        f"{rows:,} rows come from a mix that later failed a check. They cannot be scored again "
        "while their input is gone or filtered out."
    )
    return [note] if rows else []
