"""The worker of both pools: it reads rows from storage, scores them, and stages parts."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from corert.job.catalog import confirm_unchanged
from corert.job.chunks import ChunkScorer, Piece, Stopwatch
from corert.job.reader import Reader
from corert.job.report_tally import Tally
from corert.job.reuse import ReuseIndex
from corert.job.work import InputChangedError, Outcome, Sealed, Span, Step, Task
from corert.storage.names import split_partition
from corert.storage.sink import PartFormat, PartWriter
from corert.storage.sources import Rows
from corert.storage.stored import StoredRows

PART_BYTES = 256 << 20
_UPLOADS = 16
_CHUNK_BYTES = 4 << 20
_ARRAY_BYTES = 2 << 10
_CHUNK_SECONDS = 0.75
_MOST_CHUNK_ROWS = 1 << 16
_PICKED_ROWS = 1 << 12


@dataclass
class _OpenPart:
    writer: PartWriter
    opened: float = field(default_factory=time.monotonic)
    size: int = 0
    scored: int = 0
    reused: int = 0
    new_errors: int = 0
    tally: Tally = field(default_factory=Tally)
    unconfirmed: dict[str, Span] = field(default_factory=dict)
    """The files that were not read to their end, where the reader would have checked them."""


class Worker:
    """One thread calls it at a time. Threads of one process may share an `index`."""

    def __init__(self, task: Task, index: ReuseIndex | None = None) -> None:
        self._task = task
        self._stopwatch = Stopwatch()
        self._reader = Reader(task)
        self._stored = StoredRows(task.folder, task.bound.output_schema)
        self._scorer = ChunkScorer(task, index or ReuseIndex(task), self._stopwatch)
        self._format = PartFormat(task.settings)
        self._part: _OpenPart | None = None
        self._sealer = ThreadPoolExecutor(_UPLOADS if task.folder.remote else 1, "corert-seal")
        self._sealing: deque[tuple[_OpenPart, Future[Sealed]]] = deque()
        self._chunk_rows = 2
        self._warm = False

    def seconds_in_model(self) -> float:
        """Any thread may ask. A long wait outside the model is the storage's, and not the rows'."""
        since = self._scorer.in_model_since
        return time.perf_counter() - since if since else 0.0

    def run(self, step: Step) -> Outcome:
        try:
            return self._run(step)
        except InputChangedError as change:
            self._abandon()
            return Outcome(changed=change.path)

    def close(self) -> None:
        self._abandon()
        self._sealer.shutdown()

    def _run(self, step: Step) -> Outcome:
        began, outcome, spans = time.monotonic(), Outcome(), deque(step.spans)
        # The rest of a key cannot be handed back, since its state would be lost.
        whole = self._task.bound.sequence_key is not None
        timed_from, untimed = began, 0
        while spans and (whole or not outcome.done or time.monotonic() - began < step.seconds):
            self._do_chunk(spans, step.ahead, whole, outcome)
            if not self._warm:
                self._warm, timed_from, untimed = True, time.monotonic(), outcome.done
        if outcome.done > untimed:
            outcome.cost = (time.monotonic() - timed_from) / (outcome.done - untimed)
        with self._stopwatch("write"):
            aged = self._part and time.monotonic() - self._part.opened > step.part_seconds
            ending = step.last and not spans
            if aged or ending:
                self._seal()
            outcome.sealed = self._collect(wait=ending or not self._task.folder.remote)
        outcome.unsealed = sum(part.size for part, _ in self._sealing)
        outcome.unsealed += self._part.size if self._part else 0
        outcome.stages = dict(self._stopwatch.seconds)
        self._stopwatch.seconds.clear()
        if self._scorer.checker:
            outcome.checks = self._scorer.checker.take()
        for name, value in self._task.bound.take_counters().items():
            kind = outcome.stages if name.endswith("_seconds") else outcome.counts
            kind[name.removesuffix("_seconds")] = value
        return outcome

    def _do_chunk(
        self, spans: deque[Span], ahead: list[Span], whole: bool, outcome: Outcome
    ) -> None:
        with self._stopwatch("read"):
            pieces = self._gather(spans, ahead, whole)
        if pieces[0].rows is not None:
            self._scorer.score(pieces)
            self._resize_chunks(sum(piece.span.size for piece in pieces))
        with self._stopwatch("write"):
            for piece in pieces:
                self._write(piece, outcome)

    def _gather(self, spans: deque[Span], ahead: list[Span], whole: bool) -> list[Piece]:
        """Takes a chunk's worth from the front: small files go to the model together."""
        pieces: list[Piece] = []
        rows = size = 0
        # A few rows that were left for a chunk of their own would fill no batch.
        left = sum(span.size for span in spans)
        limit = left if 2 * left < 3 * self._chunk_rows else self._chunk_rows
        while spans and (whole or (rows < limit and size < _CHUNK_BYTES)):
            if pieces and not _go_together(pieces[-1].span, spans[0], whole):
                break
            span = spans.popleft()
            most = span.size if whole else limit - rows
            piece, count = self._read(span, most, chain(spans, ahead))
            if count < span.extent.rows:
                piece.span, rest = span.split(count)
                spans.appendleft(rest)
            pieces.append(piece)
            rows += piece.span.size
            size += _weight(piece) if spans else 0
        return pieces

    def _read(self, span: Span, most: int, upcoming: "chain[Span]") -> tuple[Piece, int]:
        piece, count = Piece(span, None), span.extent.rows
        first = span.extent.start + span.shift
        if span.carried:
            if span.picks is None:
                piece.output = self._stored.slice(span.carried, first, count)
                places = np.arange(first, first + len(piece.output))
            else:
                places = span.picks[:_PICKED_ROWS]
                piece.output = pa.concat_tables(self._stored.take(span.carried, places))
            count = len(places)
            if (hashes := self._stored.hashes(span.carried)) is not None:
                piece.hashes = hashes[places]
        if span.file and count:
            piece.rows = self._reader.read(span, min(most, count), upcoming)
            count = len(piece.rows)
        elif span.file:
            piece.rows = Rows(pa.Table.from_batches([], self._task.read_schema))
        if piece.output is not None:
            piece.output = piece.output[:count]
            piece.hashes = None if piece.hashes is None else piece.hashes[:count]
        return piece, count

    def _resize_chunks(self, rows: int) -> None:
        """By the model's cost alone: rows that were reused say nothing about the next ones."""
        cost = self._scorer.seconds_per_row
        fitting = int(_CHUNK_SECONDS / cost) if cost else 256
        grown = max(self._chunk_rows, 16 * rows)
        self._chunk_rows = max(1, min(fitting, grown, _MOST_CHUNK_ROWS))

    def _write(self, piece: Piece, outcome: Outcome) -> None:
        span, table = piece.span, piece.output
        if span.lead_in:
            return
        assert table is not None
        if self._part and (not span.joins or self._part.writer.bytes > PART_BYTES):
            self._seal()
        if self._part is None:
            self._part = _OpenPart(PartWriter(self._task.folder, self._format, span.rank))
        part = self._part
        errors = len(table) - table["error"].null_count
        hashes = None if piece.hashes is None else piece.hashes.tobytes()
        part.writer.write(span.extent, table, errors, hashes if len(table) else b"")
        part.size += span.size
        part.scored += piece.scored
        part.reused += piece.reused
        if piece.results is not None:
            part.new_errors += errors
            outcome.errors += errors
            part.tally.add(piece.results)
            part.unconfirmed[span.extent.path] = span
            if span.extent.stop == span.extent.file_rows:
                del part.unconfirmed[span.extent.path]
        outcome.done += span.size

    def _seal(self) -> None:
        """Closing a part waits on storage, so it goes on beside the scoring."""
        part, self._part = self._part, None

        def close(part: _OpenPart) -> Sealed:
            closed = replace(part.writer.close(), run=self._task.settings.run)
            for path, span in part.unconfirmed.items():
                assert span.file
                confirm_unchanged(self._task.source, span.file, path)
            return Sealed(closed, part.scored, part.reused, part.new_errors, part.tally)

        if part:
            self._sealing.append((part, self._sealer.submit(close, part)))

    def _collect(self, wait: bool) -> list[Sealed]:
        """The parts that are closed, in order. A few uploads may run on into the next step."""
        sealed, sealing = [], self._sealing
        while sealing and (
            wait
            or sealing[0][1].done()
            or len(sealing) > _UPLOADS
            or sum(part.writer.bytes for part, _ in list(sealing)[1:]) > PART_BYTES
        ):
            sealed.append(sealing.popleft()[1].result())
        return sealed

    def _abandon(self) -> None:
        self._reader.close()
        if self._part:
            self._part.writer.abandon()
        for _, closing in self._sealing:
            closing.exception()
        self._part, self._sealing = None, deque()


def _weight(piece: Piece) -> int:
    """In bytes. A tiny file weighs what its arrays cost to hold, which is more than their data."""
    if piece.rows is None:
        return 0
    table = piece.rows.table
    return max(_ARRAY_BYTES * table.num_columns, table.get_total_buffer_size())


def _go_together(before: Span, span: Span, whole_keys: bool) -> bool:
    if before.file is None or span.file is None:
        return False
    if whole_keys:
        return before.lead_in or not span.lead_in  # A replay starts a key afresh.
    return split_partition(before.extent.name)[0] == split_partition(span.extent.name)[0]
