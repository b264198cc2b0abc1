"""The `corert` command. Each subcommand imports what it needs, so that the others start quickly."""

import gc
import io
import json
import os
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from corert.cli_arguments import build_parser, job_settings
from corert.errors import CorertError, NotYetError, RefusedError
from corert.job.spec import JobSpec, make_spec

if TYPE_CHECKING:
    from corert.job.report import Report
    from corert.runtime.model import Model


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        parser = build_parser()
        arguments = parser.parse_args(words)
        if arguments.command is None:
            parser.print_help()
            return 2
        return _COMMANDS[arguments.command](arguments) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail(CorertError("Stopped. Run the same command again to resume."), words)
    except CorertError as error:
        return _fail(error, words)
    except Exception as error:
        if os.environ.get("CORERT_TRACEBACK"):
            raise
        advice = "" if isinstance(error, OSError) else " CORERT_TRACEBACK=1 shows where it arose."
        return _fail(CorertError(f"{type(error).__name__}: {error}.{advice}"), words)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _start_lightly() -> None:
    """Imports what a job needs, under process-wide settings that NumPy and Arrow read at load."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    gc.disable()  # Imports make many objects and no garbage.
    import pyarrow as pa

    # Arrow's first array imports pandas, if it can, only to see whether it was given a Series.
    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(_NoPandas)
    import corert.job.runner  # noqa: F401

    gc.freeze()  # Later collections need not walk the modules either.
    gc.enable()


def _fail(error: CorertError, words: list[str]) -> int:
    from corert.job.report import failure_fields

    about, report = failure_fields(error), error.report
    if report is not None:
        _show(report, "--json" in words)
    elif "--json" in words:
        print(json.dumps(about), flush=True)
    print(f"corert: {about['failure']}", file=sys.stderr)
    return error.exit_status


def _score(arguments: Namespace) -> None:
    *inputs, output = arguments.paths
    settings = job_settings(arguments)
    if not inputs and (arguments.dry_run or arguments.limit):
        inputs, output = [output], None
    if not inputs:
        raise RefusedError("Give an input and an output folder: corert score INPUT OUTPUT ...")
    if "model" not in settings:
        raise RefusedError("Give --model: an .onnx file, a model folder or hf://owner/name.")
    paths = {"input": inputs[0] if len(inputs) == 1 else inputs, "output": output}
    _run_job(make_spec(settings | paths), arguments.json)


def _run(arguments: Namespace) -> None:
    from corert.job.spec_file import JobFile

    job = JobFile.load(arguments.job)
    _run_job(job.spec(job.moment(arguments.date), job_settings(arguments)), arguments.json)


def _run_job(spec: JobSpec, as_json: bool) -> None:
    if spec.is_ray_job:
        _submit(spec, as_json)
        return
    # The user's own code may well use pandas, and so may a program that calls main().
    if "numpy" not in sys.modules and not (spec.preprocess or spec.postprocess or spec.custom_ops):
        _start_lightly()
    from corert.job.api import run

    _show(run(spec), as_json)


def _submit(spec: JobSpec, as_json: bool) -> None:
    from corert.job.report import Report
    from corert.job.schedule_launch import run_on_cluster

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    ending = run_on_cluster(spec, None, lambda text: print(text, file=sys.stderr))
    fields = ending.report or {}
    report = Report.from_dict(fields) if "rows" in fields else None
    if ending.exit_status:
        refusal = NotYetError if fields.get("retryable") else RefusedError
        error = (refusal if ending.exit_status == 2 else CorertError)(ending.message)
        error.report = report
        raise error
    if report:
        _show(report, as_json)


def _show(report: "Report", as_json: bool) -> None:
    if as_json:
        print(report.to_json())
    elif report.table is not None and report.rows:
        from corert.job.report_rows import as_text, cells

        print(as_text(cells(report.to_arrow(limit=10))), end="\n\n")
    print(report, file=sys.stderr if as_json else sys.stdout, flush=True)


def _schedule(arguments: Namespace) -> int:
    from corert.job.schedule import run_schedules

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return run_schedules(arguments.jobs, arguments.once, arguments.date, arguments.address)


def _status(arguments: Namespace) -> None:
    from corert.job.status import read_status, render_status

    status = read_status(arguments.output)
    print(json.dumps(status) if arguments.json else render_status(status))


def _report(arguments: Namespace) -> None:
    from corert.job.page import render_page, write_page

    if arguments.to == "-":
        print(render_page(arguments.output))
    else:
        print(write_page(arguments.output, arguments.to))


def _inspect(arguments: Namespace) -> None:
    from corert.runtime.describe import describe, render_description

    description = describe(_compile(arguments))
    print(json.dumps(description) if arguments.json else render_description(description))


def _profile(arguments: Namespace) -> None:
    from corert.runtime.profile import profile, render_profile

    shapes = {}
    for text in arguments.shape:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"[0-9]+([x,][0-9]+)*", sizes):
            raise RefusedError(f"--shape must look like input_ids=8x128, not {text!r}.")
        shapes[name] = tuple(map(int, re.split("[x,]", sizes)))
    timings = profile(_compile(arguments), shapes=shapes or None, trace=arguments.trace)
    print(json.dumps(timings) if arguments.json else render_profile(timings))


def _compile(arguments: Namespace) -> "Model":
    from corert.columns.options import pairs
    from corert.columns.runner import Runner
    from corert.engine import load_program
    from corert.models import locate
    from corert.runtime.mix import Rung, lowerable_layers
    from corert.runtime.model import Model

    spec = make_spec(job_settings(arguments) | {"input": "unused"})
    files = locate(spec.model)
    Runner(spec, files).describe()  # This registers the custom operators.
    preferred = pairs(spec.implementations)
    program = load_program(files.onnx)
    layers = lowerable_layers(program.graph) if spec.forced_rung else {}
    mix = dict.fromkeys(layers, Rung(str(spec.forced_rung)))
    return Model(program, spec.max_batch, spec.threads, implementations=preferred, mix=mix)


_COMMANDS: dict[str, Any] = {
    "score": _score,
    "run": _run,
    "schedule": _schedule,
    "status": _status,
    "report": _report,
    "inspect": _inspect,
    "profile": _profile,
}
