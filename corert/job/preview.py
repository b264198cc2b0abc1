"""--limit and --dry-run: the first rows, scored in this process, with no mark on the ledger."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from corert.columns.bound import BoundScorer
from corert.errors import CorertError
from corert.job.catalog import Catalog
from corert.job.cpus import allowed_cpus, fitting_workers, library_threads
from corert.job.merge import Merge
from corert.job.prepare import Prepared, check, prepare
from corert.job.progress import Progress
from corert.job.report import Report
from corert.job.report_units import counted
from corert.job.spec import JobSpec
from corert.job.verdict import unreadable_files
from corert.precision.checks import Checks
from corert.storage.filesystem import retry
from corert.storage.folder import Folder
from corert.storage.lease import Lease
from corert.storage.ledger import Ledger
from corert.storage.output import TRIAL, refuse_strangers
from corert.storage.sink import PartFormat
from corert.storage.sources import Cursor, Rows, open_source

_FIRST_ROWS = 8
_MOST_ROWS = 1 << 15
_MOST_BYTES = 16 << 20
_DRY_RUN_SECONDS = 1.0
_DRY_RUN_ROWS = 100_000


@dataclass
class _Sample:
    table: pa.Table
    seconds_per_row: float


def preview(spec: JobSpec) -> Report:
    started = time.time()
    with Progress(spec.quiet) as progress, library_threads(allowed_cpus()):
        progress.stage("Checking the job")
        prepared = _checked(spec, progress.stage)
        sample = _score_first_rows(spec, prepared, progress)
    table, encoded = sample.table, _encode(prepared, sample.table)
    overhead = len(_encode(prepared, table.slice(0, 0)))
    rows, fitting = prepared.plan.rows, fitting_workers(spec.threads)
    workers = spec.workers or fitting
    workers = min(workers, fitting) if spec.address in (None, "none", "local") else workers
    counters = prepared.bound.take_counters()
    report = Report(
        rows=len(table),
        scored=len(table),
        errors=len(table) - table["error"].null_count,
        complete=False,
        started=started,
        input=str(prepared.source),
        model=prepared.settings.pinned_model,
        summary=prepared.bound.summary,
        files=len(prepared.files),
        workers=1,
        counts={name: n for name, n in counters.items() if not name.endswith("_seconds")},
        notes=list(prepared.notes),
        precision=prepared.precision_report(Checks()),
        estimate={
            "rows": rows,
            "seconds": rows * sample.seconds_per_row / workers,
            "workers": workers,
            "bytes": overhead + (len(encoded) - overhead) * rows // max(1, len(table)),
        },
        table=table,
    )
    report.new_errors = report.errors
    report.count_cut_texts(prepared.settings)
    if prepared.removed:
        gone = counted(prepared.removed, "row")
        report.notes.append(f"The run would remove {gone} whose input is gone.")
    if spec.dry_run:
        report.notes.append("This was a dry run: nothing was written.")
    elif spec.output:
        _write_trial(Folder(spec.output), encoded, report)
    report.seconds = time.time() - started
    failure = unreadable_files(prepared.unreadable) if prepared.unreadable else None
    if report.errors and (report.errors == len(table) or report.errors > spec.allowed_errors(rows)):
        example = table["error"].drop_null()[0].as_py()
        failure = f"{report.errors:,} of the first {len(table):,} rows failed: {example}"
    if failure:
        error = CorertError(failure)
        report.fail(error)
        error.report = report
        raise error
    return report


def _checked(spec: JobSpec, say: Callable[[str], None]) -> Prepared:
    folder = Folder(spec.output) if spec.output else None
    if spec.dry_run or folder is None or not Ledger.read(folder).exists:
        return check(spec)
    # --limit is also for trying other settings, which the ledger would refuse.
    return prepare(spec, Catalog(open_source(spec.input, spec), folder), None, say)


def _score_first_rows(spec: JobSpec, prepared: Prepared, progress: Progress) -> _Sample:
    bound = prepared.bound
    available = sum(layout.rows for layout in prepared.layouts.values())
    left = total = min(available, spec.limit or _DRY_RUN_ROWS)
    size = min(total, spec.limit or 256) if bound.sequence_key else _FIRST_ROWS
    if spec.limit:
        progress.begin(total)
    tables, costs = [pa.Table.from_batches([], bound.output_schema)], []
    with closing(_FirstRows(prepared)) as reader:
        while left:
            began = time.perf_counter()
            rows = reader.take(min(size, left), whole=bound.sequence_key is not None)
            tables.append(_score(bound, rows))
            costs.append((time.perf_counter() - began, len(rows)))
            left -= len(rows)
            if costs[-1][0] < _DRY_RUN_SECONDS / 4:
                size = min(size * 4, _MOST_ROWS)
            spent = sum(seconds for seconds, _ in costs[1:])
            if bound.sequence_key or (not spec.limit and spent > _DRY_RUN_SECONDS):
                break
            if spec.limit:
                progress.update(total - left, workers=1)
    # The first call also opens the model.
    seconds, counted = map(sum, zip(*(costs[1:] or costs or [(0.0, 1)]), strict=True))
    return _Sample(pa.concat_tables(tables), seconds / counted)


class _FirstRows:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        layouts = prepared.layouts
        self._files = (f for f in prepared.files if f.name in layouts)
        self._cursor: Cursor | None = None
        self._position = self._rows = 0

    def take(self, count: int, whole: bool) -> Rows:
        """Fewer than `count` only where they are large, and need not be `whole`."""
        tables, errors, size = [], [], 0
        while count and (whole or size < _MOST_BYTES):
            rows = self._next(count)
            tables.append(rows.table)
            errors.append(pa.nulls(len(rows), pa.string()) if rows.errors is None else rows.errors)
            count, size = count - len(rows), size + rows.table.nbytes
        return Rows(pa.concat_tables(tables), pa.concat_arrays(errors))

    def close(self) -> None:
        if self._cursor:
            self._cursor.close()

    def _next(self, most: int) -> Rows:
        prepared = self._prepared
        while self._cursor is None or self._position == self._rows:
            self.close()
            file = next(self._files)
            layout = prepared.layouts[file.name]
            self._cursor = prepared.source.open(file, layout, prepared.read_schema)
            self._position, self._rows = 0, layout.rows
        cursor, stop = self._cursor, min(self._rows, self._position + most)
        rows = retry(lambda: next(cursor.read(self._position, stop)), "read the input")
        self._position += len(rows)
        return rows


def _score(bound: BoundScorer, rows: Rows) -> pa.Table:
    merge = Merge(len(rows), bound.result_schema)
    merge.fail(0, rows.errors)
    results = merge.finish(bound.inputs(rows.table), bound.results)
    kept = rows.table.select(bound.kept_columns).columns
    return pa.table(kept + results.columns, schema=bound.output_schema)


def _encode(prepared: Prepared, table: pa.Table) -> bytes:
    format = PartFormat(prepared.settings)
    schema = format.schema.with_metadata(format.schema.metadata | {b"corert.trial": b"1"})
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, schema, **format.options) as writer:
        for group in format.row_groups(table):
            writer.write_table(group)
    return sink.getvalue().to_pybytes()


def _write_trial(folder: Folder, content: bytes, report: Report) -> None:
    """Only into a folder without results, where no reader can take it for some of them."""
    if not Ledger.read(folder).exists:
        with Lease(folder) as lease:
            ledger = Ledger.read(folder)
            if not (ledger.exists or refuse_strangers(ledger, folder.files(), overwrite=True)):
                lease.put(TRIAL, content)
                report.output = str(folder)
                report.notes.append(f"This was a trial: a full run replaces {TRIAL}.")
                return
    report.notes.append(f"This was a trial, and {folder} holds results: nothing was written.")
