"""Says what a model takes and gives, and what it was compiled to."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from corert.errors import InputError
from corert.runtime import native
from corert.runtime.model import Model
from corert.runtime.profile import STEP_HEADING, example_feeds, recorded_run, step_cells, table
from corert.runtime.program import TensorSpec


def describe(model: Model) -> dict[str, Any]:
    """Steps are those for one made-up batch, since kernels are chosen for each shape."""
    program, feeds = model.program, example_feeds(model)
    notes = list(program.declined)
    steps = []
    try:
        if feeds is None:
            raise InputError("No input shapes were found that the model takes.")
        steps = [asdict(info) for info, _ in recorded_run(model, feeds)]
    except InputError as error:
        notes.append(f"The steps cannot be listed. {error}")
    return {
        "inputs": [_spec(spec) for spec in program.inputs],
        "outputs": [_spec(spec) for spec in program.outputs],
        "batching": "packed tokens"
        if program.packed
        else "one row at a time"
        if program.rows.obstacle
        else "rows together",
        "instruction_set": native.INSTRUCTION_SET,
        "onednn": ".".join(map(str, native.core.onednn_version())),
        "steps": steps,
        "declined": notes,
    }


def render_description(description: Mapping[str, Any]) -> str:
    lines = [
        f"{role[:-1]:<7}{TensorSpec(**spec)}"
        for role in ("inputs", "outputs")
        for spec in description[role]
    ]
    steps = description["steps"]
    lines += ["", table([STEP_HEADING, *map(step_cells, steps)]), ""]
    lines.append(
        f"{len(steps)} steps, {sum(step['long_tail'] for step in steps)} of them in Python. "
        f"Batching: {description['batching']}. "
        f"oneDNN {description['onednn']}, {description['instruction_set']}."
    )
    return "\n".join(lines + description["declined"])


def _spec(spec: TensorSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "dtype": str(spec.dtype),
        "shape": None if spec.shape is None else list(spec.shape),
    }
