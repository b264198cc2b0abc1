"""Job files: a job's settings in YAML, with dates in their paths."""

import os
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import yaml

from corert.errors import RefusedError
from corert.job.spec import JobSpec, make_spec
from corert.job.spec_values import unknown_name
from corert.repeats import refuse_repeated_keys

_MOST_BYTES = 1 << 20
_MOST_VALUES = 100_000
_PATHS = ("input", "output", "model", "allow")
_FUNCTIONS = ("preprocess", "postprocess", "custom_ops")
_PLACEHOLDER = re.compile(r"\{\{?([^{}]*)\}\}?")
_DATE = re.compile(r"\s*date\s*(?:([+-])\s*([0-9]{1,4})\s*)?(?::(.+))?")


@dataclass(frozen=True)
class JobFile:
    path: Path
    settings: dict[str, Any]
    """As written: text, with relative paths and {date} still in it."""

    @classmethod
    def load(cls, location: str | os.PathLike[str]) -> "JobFile":
        """Checks every setting, but not that the paths exist."""
        path = Path(location).absolute()
        try:
            if path.stat().st_size > _MOST_BYTES:
                raise RefusedError(f"{path} is over 1 MiB, too large to be a job file.")
            job = cls(path, _read_settings(path))
        except OSError as error:
            raise RefusedError(f"Cannot read the job file {path}: {error.strerror}.") from None
        return job

    @property
    def zone(self) -> ZoneInfo:
        name = str(self.settings.get("timezone", "UTC")).strip()
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            for known in available_timezones():
                if known.lower() == name.lower():
                    return ZoneInfo(known)
            raise RefusedError(
                f"{self.path}: the time zone {name!r} is not known. "
                "Give one such as UTC, Europe/Berlin or America/New_York."
            ) from None

    def moment(self, date: str | None = None) -> datetime:
        """The time of a run in the job's zone: now, or that of --date."""
        if date is None:
            return datetime.now(self.zone)
        try:
            given = datetime.fromisoformat(date.strip())
        except ValueError:
            raise RefusedError(
                f"--date must look like 2026-03-01 or 2026-03-01T06:00, not {date!r}."
            ) from None
        return given.astimezone(self.zone) if given.tzinfo else given.replace(tzinfo=self.zone)

    def spec(self, moment: datetime, overrides: dict[str, Any] | None = None) -> JobSpec:
        """Relative paths in the file start at its folder, wherever the command is run."""
        settings = dict(self.settings)
        try:
            for name in settings.keys() & {*_PATHS, "filter"}:
                settings[name] = _each(settings[name], lambda text: _fill_date(text, moment))
            for name in settings.keys() & _PATHS:
                settings[name] = _each(settings[name], self.anchored)
            for name in settings.keys() & _FUNCTIONS:
                settings[name] = _each(settings[name], self._anchored_function)
            spec = make_spec(settings | (overrides or {}))
            if spec.output is None and not spec.dry_run and spec.limit is None:
                raise RefusedError("The job names no output. Add `output:` and a folder.")
        except RefusedError as error:
            raise RefusedError(f"{self.path}: {error}") from None
        return spec

    def work(self, spec: JobSpec) -> Callable[[datetime], Hashable] | None:
        """The paths that make one time's work differ from another's. None if they never do."""
        # With `overwrite`, a later run replaces all that an earlier one put in the same output.
        names = ["output"] if spec.overwrite and not spec.filter else ["output", "input", "filter"]
        texts: list[str] = []
        _each([self.settings.get(name, "") for name in names], texts.append)
        dated = [text for text in texts if _PLACEHOLDER.search(text)]
        return (lambda time: tuple(_fill_date(text, time) for text in dated)) if dated else None

    def anchored(self, text: str) -> str:
        if "://" in text or not text.strip():
            return text
        return os.path.normpath(self.path.parent / Path(text).expanduser())

    def _anchored_function(self, text: str) -> str:
        operator, equals, function = text.rpartition("=")
        module, colon, name = function.rpartition(":")
        file = self.anchored(module if module.endswith(".py") else module + ".py")
        is_beside = colon and (module.endswith(".py") or Path(file).is_file())
        return f"{operator}{equals}{file}:{name}" if is_beside else text


def _each(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each(item, change) for key, item in value.items()}
    return [_each(item, change) for item in value] if isinstance(value, list) else change(value)


def _fill_date(text: str, moment: datetime) -> str:
    def fill(placeholder: re.Match[str]) -> str:
        match = _DATE.fullmatch(placeholder[1])
        if not match:
            raise RefusedError(
                f"{placeholder[0]} is not something that a path can hold. Use {{date}}, "
                "{date-1} for the day before, or a format such as {date:%Y/%m/%d}."
            )
        days = int(match[1] + match[2]) if match[1] else 0
        return (moment + timedelta(days=days)).strftime(match[3] or "%Y-%m-%d")

    return _PLACEHOLDER.sub(fill, text)


def _read_settings(path: Path) -> dict[str, Any]:
    """Every value stays text until its field says what it is, so `no` and 007 are safe."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise RefusedError(f"{path} must hold settings, one on each line: `input: data/`.")
        settings: dict[str, Any] = {}
        budget = iter(range(_MOST_VALUES))
        for key, node in root.value:
            name = re.sub("[- ]", "_", str(_value(key, budget)).strip("- ").lower())
            where = f"{path}, line {key.start_mark.line + 1}"
            if name not in JobSpec.__dataclass_fields__:
                raise RefusedError(
                    f"{where}: {unknown_name(name, [*JobSpec.__dataclass_fields__])}"
                )
            if name in settings:
                raise RefusedError(f"{where}: `{name}` is set twice. For several, write [a, b].")
            is_null = node.tag.endswith(":null")
            settings[name] = None if is_null else _value(node, budget)
            if name in ("input", "output") and isinstance(settings[name], dict):
                raise RefusedError(
                    f"{where}: `{name}` must be a path. Quote one that starts with {{."
                )
    except (RecursionError, StopIteration):
        raise RefusedError(f"{path} is nested too deeply, or repeats itself too often.") from None
    except yaml.YAMLError as error:
        raise RefusedError(_yaml_problem(path, error)) from None
    return {name: value for name, value in settings.items() if value is not None}


def _value(node: yaml.Node, budget: Iterator[int]) -> Any:
    next(budget)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, budget) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        keys = [str(_value(key, budget)) for key, _ in node.value]
        refuse_repeated_keys(f"Line {node.start_mark.line + 1} of the job file", keys)
        return dict(zip(keys, [_value(item, budget) for _, item in node.value], strict=True))
    # A block of text ends in a line break that nobody meant.
    return node.value.rstrip("\n") if isinstance(node, yaml.ScalarNode) else None


def _yaml_problem(path: Path, error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{path} is not UTF-8 text: {str(error).splitlines()[0]}."
    problem = ", ".join(filter(None, [error.context, error.problem]))
    advice = "Indent with spaces, and put quotes around a value that starts with * or {."
    return f"{path}, line {error.problem_mark.line + 1} is not valid YAML: {problem}. {advice}"
