"""The error limit for the rows that one run adds, so that a bad day cannot hide among good ones.

It looks at how the output's counts have moved since the last verdict. Moving, compacting or reading
a file again therefore neither clears a bad day nor brings back one that was accepted.
"""

import math
from collections.abc import Collection
from dataclasses import replace

from corert.job.spec import JobSpec
from corert.storage.records import BadRun, Part, Settings

_FEW_ERRORS = 10
"""A percentage of the few rows that a run adds could be none at all, so this many always pass."""


def judged(
    settings: Settings,
    parts: list[Part],
    replaced: list[Part],
    deleted: Collection[str],
    removed: int,
    spec: JobSpec,
) -> Settings:
    """The settings once `parts` are the output. `deleted` has the paths of `removed` rows."""
    assert settings.counted is not None
    rows, errors = counts(parts)
    first_bad = min((bad.number for bad in settings.bad_runs), default=math.inf)
    expired = [
        part
        for part in replaced
        if part.run < first_bad and all(extent.path in deleted for extent in part.extents)
    ]
    more = errors - settings.counted[1] + counts(expired)[1]
    own = [part for part in parts if part.run == settings.run]
    bad_runs = []
    mended = max(0, -more) if any(p.errors and p.run >= first_bad for p in replaced) else 0
    for bad in settings.bad_runs:
        bad_runs.append(bad._replace(errors=max(0, bad.errors - mended)))
        mended = max(0, mended - bad.errors)
    # Where files were written anew, the count of their errors may wander a little.
    if more > 4 * math.sqrt(counts(replaced)[1] - counts(expired)[1]):
        added = rows - settings.counted[0] + removed
        bad_runs.append(
            BadRun(settings.run, more, max(more, added if added > 0 else counts(own)[0]))
        )
    return replace(
        settings,
        run=settings.run + bool(own),
        counted=(rows, errors),
        bad_runs=tuple(
            bad for bad in bad_runs if bad.errors > max(_FEW_ERRORS, spec.allowed_errors(bad.rows))
        ),
    )


def counts(parts: list[Part]) -> tuple[int, int]:
    """Their rows and their errors."""
    return sum(part.rows for part in parts), sum(part.errors for part in parts)
