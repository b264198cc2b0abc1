"""Running a job from Python."""

import os
import tempfile
from dataclasses import replace
from typing import Any

from corert.columns.functions import one_run
from corert.errors import CorertError
from corert.job.report import Report
from corert.job.spec import JobSpec, make_spec


def score(input: Any, output: str | os.PathLike[str] | None = None, **options: Any) -> Report:
    """Score `input` (paths, or data in memory) and write Parquet to the folder `output`.

    The options are those of `corert score`. Run it again to resume, or to score what is new.
    With no output folder, the report holds the rows: see its `to_arrow` and `to_pandas`.
    """
    if isinstance(input, list | tuple):
        from corert.storage.sources.memory import are_texts

        input = {"text": list(input)} if are_texts(input) else input
    return run(make_spec({"input": input, "output": output, **options}))


@one_run()
def run(spec: JobSpec) -> Report:
    if spec.dry_run or spec.limit is not None:
        from corert.job.preview import preview

        return preview(spec)
    from corert.job.runner import Runner

    if spec.output is not None:
        return Runner(spec).run()
    with tempfile.TemporaryDirectory(prefix="corert-output-") as folder:
        try:
            return _holding_its_rows(Runner(replace(spec, output=folder)).run())
        except CorertError as error:
            if error.report:
                _holding_its_rows(error.report)
            raise


def _holding_its_rows(report: Report) -> Report:
    """For a run whose output folder is about to be deleted."""
    import pyarrow as pa

    report.table = report.to_arrow() if report.parts else pa.table({})
    report.output = None
    return report
