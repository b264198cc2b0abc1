"""The command line's grammar. A job's options are made from the fields of JobSpec."""

import argparse
import re
from dataclasses import Field, fields
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, Literal, NoReturn, get_args, get_origin

from corert import __version__
from corert.columns.options import flag
from corert.errors import RefusedError
from corert.job.spec import JobSpec
from corert.job.spec_values import kind_of
from corert.repeats import refuse_repeated_keys

_GROUPS = ("model", "job", "input", "results", "text", "images", "numbers", "speed", "your code")
_EXAMPLES = """\
examples:
  corert score reviews.csv out/ --model hf://Xenova/all-MiniLM-L6-v2 --column text --task embed
  corert score photos/ out/ --model hf://microsoft/resnet-50 --top-k 5
  corert score features/ out/ --model churn.onnx --column 'f*' --keep id

Add --dry-run to check a job and see a few results first. Run the same command again to resume
it, or to score only what is new. The results are Parquet files, with an `error` column.

exit status: 0 done, 1 failed or over the error limit, 2 refused before any work"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise RefusedError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._subparsers is None:
            self._check_options(args)
        parsed, rest = super().parse_known_args(args, namespace)
        if len(rest) == 1 == len(getattr(parsed, "paths", ())) and not rest[0].startswith("-"):
            parsed.paths.append(rest.pop())  # Options stood between INPUT and OUTPUT.
        if rest and self._subparsers is None:
            self.error(
                f"{rest[0]!r} belongs to no option. Give an option again for each of its values, "
                "and put quotes around a glob"
            )
        refuse_repeated_keys(
            "--shape", (text.rpartition("=")[0] for text in getattr(parsed, "shape", ()))
        )
        return parsed, rest

    def _check_options(self, words: list[str]) -> None:
        """Before parsing, since an unknown option is why a required one seems missing."""
        known = self._option_string_actions
        given: dict[argparse.Action, str] = {}
        for word in takewhile(lambda word: word != "--", words):
            name = word.partition("=")[0]
            if not re.fullmatch(r"--[\w-]+", name):
                continue
            if name not in known:
                close = get_close_matches(name, known, n=1)
                advice = f"Did you mean {close[0]}?" if close else f"See `{self.prog} --help`."
                raise RefusedError(f"There is no option {name}. {advice}")
            action = known[name]
            if action in given and not isinstance(action, argparse._AppendAction):
                other = "" if given[action] == name else f", once as {given[action]}"
                raise RefusedError(f"{name} is given twice{other}. It does not repeat: keep one.")
            given[action] = name


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="corert",
        description="Score a dataset with a model on CPUs: files go in, Parquet comes out.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"corert {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")

    def command(name: str, help: str, json: bool = True, **more: Any) -> argparse.ArgumentParser:
        more.setdefault("description", help[0].upper() + help[1:] + ".")
        one = commands.add_parser(name, help=help, **more)
        if json:
            one.add_argument("--json", action="store_true", help="Print one JSON object on stdout.")
        return one

    score = command(
        "score",
        "score the rows of INPUT into the folder OUTPUT",
        usage="corert score INPUT OUTPUT --model MODEL [options]",
        description="Score the rows of INPUT into the folder OUTPUT.\n\n" + _EXAMPLES,
    )
    score.add_argument(
        "paths",
        nargs="+",
        metavar="INPUT OUTPUT",
        help="INPUT is a file, a folder, a glob or several of those (local, s3:// or gs://): "
        "Parquet, Arrow, CSV, TSV, JSON Lines or images.",
    )
    _add_job_options(score)

    run = command(
        "run",
        "run a job file: the same fields as the options, in YAML",
        usage="corert run JOB.yaml [--date DATE] [options]",
        epilog="Any option of `corert score` may follow, and wins over the file.",
    )
    run.add_argument("job", metavar="JOB.yaml")
    run.add_argument("--date", help="The date for {date} in the file's paths. Default: today.")
    _add_job_options(run, hidden=True)

    schedule = command("schedule", "run job files on their `schedule:` cron lines", json=False)
    schedule.add_argument("jobs", nargs="+", metavar="JOB.yaml")
    schedule.add_argument("--once", action="store_true", help="Run what is due, and exit.")
    schedule.add_argument("--date", help="Run each job for this past date, and exit.")
    schedule.add_argument(
        "--address",
        help="Where the runs go. An http:// or https:// address makes each a Ray job.",
    )

    status = command("status", "show a running job's progress, or the last run's report")
    status.add_argument("output", metavar="OUTPUT", help="An output folder, or a job file.")

    report = command("report", "write one HTML page about an output folder", json=False)
    report.add_argument("output", metavar="OUTPUT")
    report.add_argument(
        "--to", metavar="FILE", help="Default: OUTPUT/_corert/report.html. Use - for stdout."
    )

    _add_model_options(command("inspect", "show a model's inputs, outputs and compiled steps"))
    profile = command("profile", "time each step of a model")
    _add_model_options(profile)
    profile.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="INPUT=8x128",
        help="The shape to time an input with (repeat).",
    )
    profile.add_argument("--trace", metavar="FILE", help="Also write a Chrome trace.")
    return parser


def job_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The job's settings that the command line gives."""
    given = {one.name: getattr(arguments, one.name, None) for one in fields(JobSpec)}
    return {name: value for name, value in given.items() if value is not None}


def _add_job_options(parser: argparse.ArgumentParser, hidden: bool = False) -> None:
    by_group: dict[str, list[Field[Any]]] = {name: [] for name in _GROUPS}
    for one in fields(JobSpec):
        by_group.setdefault(one.metadata["group"], []).append(one)
    del by_group["schedule"]
    if not hidden:
        del by_group["paths"]
    for title, members in by_group.items():
        group = parser if hidden else parser.add_argument_group(title)
        for one in members:
            _add_option(group, one, hidden)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    known = {one.name: one for one in fields(JobSpec)}
    parser.add_argument("model", metavar="MODEL", help=known["model"].metadata["help"])
    for name in ("max_batch", "threads", "precision", "implementations", "custom_ops"):
        _add_option(parser, known[name])


def _add_option(parser: Any, one: Field[Any], hidden: bool = False) -> None:
    """Values stay text here: make_spec converts them, as it does those of a job file."""
    kind, help = kind_of(one), one.metadata["help"]
    if one.default and type(one.default) in (int, float, str) and "Default" not in help:
        help += f" Default: {one.default}."
    settings = {"help": argparse.SUPPRESS if hidden else help.replace("%", "%%"), "default": None}
    if kind is bool:
        settings["action"] = argparse.BooleanOptionalAction if one.default else "store_true"
    elif get_origin(kind) is Literal:
        settings["metavar"] = "|".join(get_args(kind))
    else:
        settings["metavar"] = one.metadata.get("metavar")
        settings["action"] = "append" if get_origin(kind) is tuple else "store"
    parser.add_argument(flag(one.name), **settings)
