"""What a run did."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from corert.errors import RefusedError
from corert.job.report_units import counted, duration, rate, size
from corert.storage.filesystem import redact

if TYPE_CHECKING:
    import pandas
    import pyarrow as pa

    from corert.storage.records import Settings

_COUNTS = {
    "repeats": ("row", "{} had the same input as an earlier row, and took its result."),
    "texts_cut": ("text", "The model's length limit cut {}."),
    "unseen_categories": ("cell", "{} held a category that the model was not trained on."),
    "workers_replaced": ("worker", "The run lost and replaced {}. No row was lost."),
}


@dataclass(kw_only=True, repr=False)
class Report:
    rows: int = 0
    """In the output."""
    scored: int = 0
    """By this run."""
    reused: int = 0
    """Taken by this run from earlier results for the same inputs."""
    removed: int = 0
    """Taken out of the output by this run, because they have left the input."""
    errors: int = 0
    """Bad rows in the output."""
    new_errors: int = 0
    """Bad rows among those that this run scored."""
    seconds: float = 0.0
    complete: bool = True
    """Whether the output covers the input and is within the error limit."""
    failure: str | None = None
    """Why the run stopped short."""
    refused: bool = False
    """Whether that was a refusal."""
    retryable: bool = False
    """Whether the same command may succeed later."""
    started: float = 0.0
    """Seconds since the epoch."""

    input: str = ""
    output: str | None = None
    model: str = ""
    summary: str = ""
    """One line that names the task and the pooling."""
    files: int = 0
    parts: int = 0
    workers: int = 0
    pool: str = ""
    """What the workers were: threads or Ray actors."""
    stages: dict[str, float] = field(default_factory=dict)
    """The workers' seconds, by what they were doing."""
    counts: dict[str, float] = field(default_factory=dict)
    """Things worth a look, such as texts that were cut."""
    cut: dict[str, Any] | None = None
    """Over all runs with these `settings`: how many `texts` were cut at `limit`, `of` how many."""
    notes: list[str] = field(default_factory=list)
    timeline: list[tuple[float, int]] = field(default_factory=list)
    """Seconds into the run, and the rows done by then."""
    distributions: dict[str, Any] = field(default_factory=dict)
    """Of this run's labels and scores, as Tally.to_dict gives them."""
    precision: dict[str, Any] | None = None
    """With a tolerance or a forced precision: the mix, and what the checks found."""
    estimate: dict[str, float] | None = None
    """From a trial: the whole job's rows, seconds and output bytes."""
    table: pa.Table | None = field(default=None, compare=False)
    """The rows, where no output folder holds them."""

    def fail(self, error: BaseException) -> None:
        vars(self).update(failure_fields(error))

    def count_cut_texts(self, settings: Settings, before: Report | None = None) -> None:
        """Adds this run's to those of the runs before, since their results are still there."""
        texts, scored = int(self.counts.get("texts_cut", 0)), self.scored
        if before and before.cut and before.cut["settings"] == settings.key:
            texts, scored = texts + before.cut["texts"], scored + before.cut["of"]
        elif before and before.cut is None and scored < self.rows:  # The first release's report.
            texts, scored = texts + int(before.counts.get("texts_cut", 0)), scored + before.scored
        if limit := settings.fingerprint.get("max_length"):
            self.cut = {"texts": texts, "of": scored, "limit": limit, "settings": settings.key}

    def to_dict(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self) if one.name != "table"}

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Report:
        """Takes a report from any release: unknown fields are passed over."""
        return cls(**{one.name: stored[one.name] for one in fields(cls) if one.name in stored})

    def to_arrow(self, limit: int | None = None) -> pa.Table:
        """The output's rows in order, with hive partition keys as string columns."""
        from corert.job.report_rows import read_output

        if self.table is not None:
            return self.table.slice(0, limit)
        assert self.output is not None
        return read_output(self.output, limit)

    def to_pandas(self) -> pandas.DataFrame:
        from corert.job.report_rows import to_pandas

        return to_pandas(self.to_arrow())

    def headline(self) -> str:
        removed = f"Removed {counted(self.removed, 'row')} whose input is gone."
        if not (self.scored or self.reused):
            nothing = "No rows were scored." if self.failure else "Nothing new to score."
            return f"{removed} {nothing}" if self.removed else nothing
        text = f"Scored {counted(self.scored, 'row')} in {duration(self.seconds)}"
        # The timeline begins once the model is fetched, exported and compiled.
        start = self.timeline[0][0] if self.timeline else 0.0
        if self.scored and self.seconds > start and not self.estimate:
            after = f", after {duration(start)} to get ready" if start >= 1 else ""
            text += f" ({rate(self.scored / (self.seconds - start))}{after})"
        reused = counted(self.reused, "earlier result")
        text += f", and reused {reused}." if self.reused else "."
        text = text if self.scored else f"Reused {reused} in {duration(self.seconds)}."
        return f"{text} {removed}" if self.removed else text

    def remarks(self) -> list[str]:
        remarks = [_precision(self.precision)] if self.precision else []
        if self.cut and self.cut["texts"]:
            remarks.append(_cut(self.cut))
        counts = {name: count for name, count in self.counts.items() if count}
        if self.cut:
            counts.pop("texts_cut", None)
        return remarks + [_count(name, count) for name, count in counts.items()] + self.notes

    def __str__(self) -> str:
        lines = [self.headline()]
        if self.summary or self.model:
            lines.append("Model: " + ", ".join(filter(None, [self.model, self.summary])))
        held = f"{counted(self.rows, 'row')}, {counted(self.errors, 'error')}"
        if 0 < self.new_errors < self.errors:
            held += f" ({self.new_errors:,} from this run)"
        lines.append(f"Output: {self.output} has {held}" if self.output else f"Result: {held}")
        if self.estimate:
            lines.append(
                f"The whole job: {counted(self.estimate['rows'], 'row')}, about "
                f"{duration(self.estimate['seconds'])} on "
                f"{counted(self.estimate['workers'], 'worker')}, and about "
                f"{size(self.estimate['bytes'])} of output."
            )
        lines += self.remarks()
        if self.errors and self.output and not self.estimate:
            lines.append(f"`corert report {self.output}` groups the errors by cause.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        shown = ("rows", "scored", "reused", "errors", "output")
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
        return f"Report({values}, seconds={self.seconds:.1f})"

    def _repr_html_(self) -> str:
        from corert.job.page import notebook_view

        return notebook_view(self)


def failure_fields(error: BaseException) -> dict[str, Any]:
    """What a report says about the error that ended a run."""
    return {
        "complete": False,
        "failure": redact(str(error)) or "Stopped by Ctrl-C.",
        "refused": isinstance(error, RefusedError),
        "retryable": getattr(error, "retryable", True),
    }


def _count(name: str, count: float) -> str:
    if name not in _COUNTS:
        return f"{name.replace('_', ' ').capitalize()}: {count:,.0f}."
    noun, sentence = _COUNTS[name]
    return sentence.format(counted(count, noun))


def _cut(about: dict[str, Any]) -> str:
    texts, scored, limit = about["texts"], about["of"], about["limit"]
    share = texts / max(scored, texts)
    percent = f"{share:.0%}" if share >= 0.01 else "under 1%"
    return (
        f"{texts:,} of {counted(scored, 'text')} scored so far ({percent}) had more than "
        f"{limit:,} tokens and {'was' if texts == 1 else 'were'} cut: the model did not see the "
        "rest. Raise --max-length if the model allows it, or split long texts into several rows."
    )


def _precision(about: dict[str, Any]) -> str:
    text = "Precision: float32" if about["layers"] else "Precision: the model's own"
    if about["mix"]:
        layers = (f"{counted(count, 'layer')} in {rung}" for rung, count in about["layers"].items())
        text = "Precision: " + ", ".join(layers)
        if about["speed_up"]:
            text += f", which makes the model {about['speed_up']:.2f}x as fast"
    text += f" ({about['reason']})." if about["reason"] else "."
    if about["rows_checked"]:
        text += (
            f" {counted(about['rows_checked'], 'row')} checked against float32: mean error "
            f"{about['mean_error']:.1e}, worst {about['worst_error']:.1e}."
        )
    return text
