"""The one job specification behind the options, the keyword arguments and the job file."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from corert.columns.options import ScoringOptions, flag, option
from corert.errors import RefusedError
from corert.job.spec_values import convert, unknown_name
from corert.repeats import refuse_repeated_keys
from corert.storage.sources.options import ReadOptions

_ERROR_LIMIT = re.compile(r"([0-9]+)|([0-9]*\.?[0-9]+) ?%")
_LEAST = {"workers": 1, "limit": 1, "skip_rows": 0, "retries": 0, "retry_delay": 0, "timeout": 0.1}


@dataclass(frozen=True, kw_only=True)
class JobSpec(ReadOptions, ScoringOptions):
    """Build one with make_spec, which also takes each value as people type it."""

    input: Any = field(
        metadata={
            "help": "A file, a folder, a glob or several of those: local, s3:// or gs://.",
            "group": "paths",
        }
    )
    output: str | None = option(None, "The folder for the results.", "paths")

    workers: int | None = option(
        None, "Default: one for each core that the process, or the cluster, may use.", "job", "N"
    )
    address: str | None = option(
        None,
        "A Ray cluster, `local` for a private one, or `none` for this process. "
        "Default: the cluster that the job runs in, else this process.",
        "job",
        "ADDRESS",
    )
    max_errors: str = option(
        "1%",
        "Bad rows allowed in the output, as a count or a percentage. "
        "A percentage also holds for the rows that one run adds.",
        "job",
        "N|N%",
    )
    vanished: Literal["keep", "drop"] | None = option(
        None,
        "What happens to the results of rows that are gone from the input. Default: refuse.",
        "job",
    )
    overwrite: bool = option(
        False, "Replace results that another model or other settings wrote.", "job"
    )
    retry_errors: bool = option(False, "Score the rows that failed earlier again.", "job")
    timeout: float = option(
        60.0,
        "How long a worker may go without progress before it counts as hung.",
        "job",
        "SECONDS",
    )
    limit: int | None = option(
        None, "Try the first N rows only. A later full run is not disturbed.", "job", "N"
    )
    dry_run: bool = option(
        False, "Check everything, show a few results, estimate time and size; write nothing.", "job"
    )
    quiet: bool = option(False, "Show no progress.", "job")

    schedule: str | None = option(
        None, "When `corert schedule` runs the job: a cron line.", "schedule", "CRON"
    )
    timezone: str = option(
        "UTC", "The time zone of the cron line and of {date}, such as Europe/Berlin.", "schedule"
    )
    retries: int = option(
        3, "How often `corert schedule` tries a failed run again.", "schedule", "N"
    )
    retry_delay: float = option(
        60.0, "The wait before the first retry. It doubles each time.", "schedule", "SECONDS"
    )

    def __post_init__(self) -> None:
        for one in fields(self):
            if one.name not in ScoringOptions.__dataclass_fields__:
                object.__setattr__(self, one.name, convert(one, getattr(self, one.name)))
        super().__post_init__()
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise RefusedError(f"{flag(name)} must be at least {least}, not {value}.")
        for name in ("input", "output"):
            if isinstance(getattr(self, name), str) and not getattr(self, name).strip():
                raise RefusedError(f"The {name} is an empty path. Give a folder.")
        if not _ERROR_LIMIT.fullmatch(self.max_errors):
            raise RefusedError(
                "--max-errors must be a count such as 10 or a percentage such as 0.5%, "
                f"not {self.max_errors!r}."
            )
        refuse_repeated_keys("--type", (item.rpartition("=")[0] for item in self.type))
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise RefusedError(
                f"--encoding {self.encoding!r} is not known. Try utf-8, cp1252 or utf-16."
            ) from None

    @property
    def is_ray_job(self) -> bool:
        """Whether the address is a cluster's Jobs address, to which the whole run is submitted."""
        return (self.address or "").startswith(("http://", "https://"))

    def allowed_errors(self, rows: int) -> int:
        """The most bad rows that an output of this many rows may hold."""
        from fractions import Fraction

        if self.max_errors.endswith("%"):
            return int(rows * Fraction(self.max_errors[:-1].strip()) / 100)
        return int(self.max_errors)


def make_spec(settings: Mapping[str, Any]) -> JobSpec:
    """Refuses unknown names with a suggestion. A setting of None is one left out."""
    known = {one.name: one for one in fields(JobSpec)}
    values = {}
    for name, value in settings.items():
        if name not in known:
            raise unknown_name(name, list(known))
        if value is not None:
            values[name] = convert(known[name], value)
    for name in ("input", "model"):
        if name not in values:
            raise RefusedError(f"The job names no {name}. {known[name].metadata['help']}")
    return JobSpec(**values)
