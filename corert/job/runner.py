"""One run of a job, from taking the lease to marking the output complete."""

import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from corert.errors import CorertError, RefusedError
from corert.job.catalog import Catalog
from corert.job.committer import Committer
from corert.job.coordinator import AllRowsFailError, Coordinator, HungError, Totals
from corert.job.cpus import allowed_cpus, library_threads
from corert.job.error_limit import counts
from corert.job.flight import FLIGHT, FlightRecorder
from corert.job.placement import Placement
from corert.job.pool import Events, Failed
from corert.job.prepare import Prepared, prepare
from corert.job.progress import Progress, Snapshot
from corert.job.report import Report
from corert.job.report_units import counted
from corert.job.seats import Seats
from corert.job.signals import on_stop_signals, raise_now
from corert.job.spec import JobSpec
from corert.job.verdict import conclude, example_error
from corert.job.work import InputChangedError, Task
from corert.precision.checks import OutsideToleranceError
from corert.storage import runs
from corert.storage.folder import HIDDEN, Folder
from corert.storage.lease import CLAIMS, Lease
from corert.storage.output import Output
from corert.storage.records import Part
from corert.storage.sources import open_source
from corert.storage.sources.listing import some

_PASSES = 4
"""A file that changes while it is read is left out, and read in the next pass."""
_LONG_TAIL_SHARE = 0.1


class Runner:
    def __init__(self, spec: JobSpec) -> None:
        assert spec.output is not None
        self._spec = spec
        self._began = time.monotonic()
        self._folder = Folder(spec.output)
        self._progress = Progress(spec.quiet)
        self._placement = Placement(spec, self._progress)
        self._totals = Totals()
        self._report = Report(started=time.time(), output=str(self._folder), complete=False)
        self._prepared: Prepared | None = None

    def run(self) -> Report:
        """A failure after the checks is recorded, and carries its report as `.report`."""
        folder = self._folder
        if not folder.remote and Path(folder.root).is_file():
            raise RefusedError(f"The output {folder} is a file. Give a folder.")
        missing = [] if folder.remote else _missing_folders(Path(folder.root))
        try:
            with (
                on_stop_signals(raise_now),
                library_threads(allowed_cpus()),
                closing(self._placement),
                Lease(folder) as lease,
            ):
                self._run_leased(Output(folder, lease))
        except BaseException:
            for name in (CLAIMS, FLIGHT, f"{HIDDEN}/drafts", f"{HIDDEN}/staging"):
                folder.prune(name)
            for made in missing:
                with suppress(OSError):
                    made.rmdir()
            raise
        return self._report

    def _run_leased(self, output: Output) -> None:
        try:
            with self._progress:
                self._source = open_source(self._spec.input, self._spec)
                self._progress.stage("Reading the ledger")
                output.recover(self._spec.overwrite)
                if not output.complete:
                    self._placement.warm_up()
                self._run_passes(output)
        except BaseException as error:
            began = self._prepared and (self._totals.scored or not isinstance(error, RefusedError))
            self._report.fail(error)
            # A refused first run leaves nothing behind. After a later one, `status` must tell.
            with suppress(CorertError):  # The run's own failure is the one to tell.
                if began or output.ledger.exists:
                    self._record(output)
                elif self._prepared:
                    output.lease.delete([runs.PROGRESS])
            if began:
                error.report = self._report  # type: ignore[attr-defined]
            raise
        self._report.complete = True
        self._record(output)

    def _run_passes(self, output: Output) -> None:
        for attempt in range(_PASSES):
            time.sleep(attempt * 0.5)
            self._totals.changed = set()
            try:
                self._progress.stage("Listing the input")
                catalog = Catalog(self._source, self._folder, output.ledger)
                prepared = prepare(self._spec, catalog, output.ledger, self._progress.stage)
            except InputChangedError as change:
                self._totals.changed.add(change.path)
                continue
            self._prepared = prepared
            prepared.notes.extend(_lost_rows(output.missing, catalog))
            settings = prepared.settings
            if prepared.amended or output.ledger.settings.get(settings.key, settings) != settings:
                output.amend([settings], prepared.amended)
            if prepared.plan.spans:
                try:
                    self._score(output, prepared)
                except OutsideToleranceError as failure:
                    self._start_over(output, prepared, failure)
                    return
            if not self._totals.changed:
                self._progress.stage("Committing")
                conclude(output, prepared, self._spec, self._report)
                return
            self._progress.note(f"{some(sorted(self._totals.changed))} changed: reading it again.")
        raise CorertError(
            f"{some(sorted(self._totals.changed))} kept changing while it was read. "
            "Run the same command again once it has been written."
        )

    def _start_over(
        self, output: Output, prepared: Prepared, failure: OutsideToleranceError
    ) -> None:
        from corert.job.precision import move_to_safer_mix

        self._progress.note(move_to_safer_mix(self._spec, prepared, output, failure))
        # Only the time that was spent still counts: none of the results will stay.
        self._totals = Totals(stages=self._totals.stages)
        self._run_passes(output)

    def _score(self, output: Output, prepared: Prepared) -> None:
        plan, settings, folder = prepared.plan, prepared.settings, self._folder
        task = Task(
            prepared.source, prepared.read_schema, prepared.bound, settings, folder, plan.reusable
        )
        flight = FlightRecorder(folder)
        events: Events = SimpleQueue()
        size = sum(span.size for span in plan.spans)
        pool = self._placement.pool(task, size, flight, output.lease.name)
        self._report.pool = pool.name
        self._progress.begin(plan.rows, partial(self._publish, output.lease))
        if not plan.replaces:
            output.mark(complete=False)
        remote = folder.remote or prepared.source.remote
        seats = Seats(plan.spans, prepared.sequences, pool.step_overhead + 0.01 * remote)
        committer = Committer(output, settings, not plan.replaces, events)
        allowed = self._spec.allowed_errors(plan.rows + sum(part.rows for part in plan.standing))
        coordinator = Coordinator(
            *(seats, pool, events, committer.add, self._progress, self._totals),
            *(self._spec.timeout, allowed),
        )
        failure: BaseException | None = None
        with on_stop_signals(lambda error: events.put(Failed(error))), closing(pool):
            try:
                coordinator.run()
            except BaseException as error:
                failure = error
        failure = committer.close() or failure
        if failure is None:
            flight.land(all_done=True)
            return
        if not isinstance(failure, HungError):
            with suppress(CorertError):  # The next run tidies what this one cannot.
                flight.land(all_done=False)
                output.sweep()
        if isinstance(failure, AllRowsFailError):
            cause = example_error(folder, list(output.ledger.parts.values())[::-1])
            raise CorertError(
                f"{failure} The run was stopped.{cause} Mend the cause; if the input and the "
                "settings stay the same, then run again with --retry-errors."
            )
        raise failure

    def _record(self, output: Output) -> None:
        report, totals, prepared = self._report, self._totals, self._prepared
        parts = output.ledger.visible
        report.rows, report.errors = counts(parts)
        report.parts, report.new_errors = len(parts), totals.new_errors
        settings = output.ledger.current
        if prepared:
            report.input, report.files = str(prepared.source), len(prepared.files)
            report.summary = prepared.bound.summary
            report.notes = list(dict.fromkeys(prepared.notes))
            report.precision, settings = prepared.precision_report(totals.checks), prepared.settings
        report.scored, report.reused, report.workers = totals.scored, totals.reused, totals.workers
        report.stages, report.counts = dict(totals.stages), dict(totals.counts)
        if settings:
            report.model = settings.pinned_model
        if settings and "max_length" in settings.fingerprint:
            before = runs.read_reports(self._folder, 1)
            report.count_cut_texts(settings, *map(Report.from_dict, before))
        long_tail = report.stages.pop("long_tail", 0.0)
        if long_tail > _LONG_TAIL_SHARE * sum(report.stages.values()):
            report.notes.append(
                f"Steps that run in NumPy took {long_tail / sum(report.stages.values()):.0%} of "
                "the time. `corert inspect` names them."
            )
        report.distributions, report.timeline = totals.tally.to_dict(), self._progress.timeline
        report.seconds = time.monotonic() - self._began
        runs.save_report(output.lease, report.to_json())

    def _publish(self, lease: Lease, snapshot: Snapshot) -> None:
        # The run itself meets any lasting failure of the storage or the lease, and reports it.
        with suppress(CorertError):
            runs.save_progress(lease, vars(snapshot))


def _lost_rows(missing: list[Part], catalog: Catalog) -> list[str]:
    extents = (extent for part in missing if part.visible for extent in part.extents)
    rows = sum(extent.rows for extent in extents if extent.path not in catalog.listed)
    note = f"Deleted parts held {counted(rows, 'row')} of files that this input does not have."
    return [f"{note} They could not be scored again."] if rows else []


def _missing_folders(folder: Path) -> list[Path]:
    """Those that a run will make on the way to its output, and must remove if it is refused."""
    return [path for path in (folder, *folder.parents) if not path.exists()]
