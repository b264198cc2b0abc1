"""Loads the native core, with the kernels of the best instruction set that this CPU may use."""

import os
from collections.abc import Sequence
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

try:
    core = import_module("corert._native")
except ModuleNotFoundError as error:
    raise ImportError(
        f"{Path(__file__).parents[1]} is corert's source without its compiled core. Install it "
        "with `pip install .`, and run from a folder that does not hold the source."
    ) from error

ALIGNMENT = 64
MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _load_kernels() -> tuple[str, Path]:
    for name in core.instruction_sets():
        library = Path(str(core.__file__)).with_name(f"libkernels_{name}.so")
        if library.exists():
            core.load_kernels(str(library))
            return str(name), library
    raise ImportError(f"no kernel library lies beside {core.__file__}: install corert again")


INSTRUCTION_SET, _library = _load_kernels()

HAS_VNNI, HAS_BFLOAT16, HAS_AMX = map(bool, core.extensions())

_binaries = (sha256(file.read_bytes()) for file in (Path(str(core.__file__)), _library))
BUILD = f"{core.onednn_version()} {[digest.hexdigest() for digest in _binaries]}"
"""Another build may give the same name to another layout of packed weights."""


def aligned_bytes(count: int) -> np.ndarray:
    """Uninitialised memory that starts on a cache line."""
    block = np.empty(count + ALIGNMENT, np.uint8)
    start = -block.__array_interface__["data"][0] % ALIGNMENT
    return block[start : start + count]


def call(kernel: str, arrays: Sequence[np.ndarray | None], **attributes: Any) -> None:
    """Run one kernel once, without the GIL. `arrays` are its operands, outputs included."""
    operands = [
        None if a is None else (a.dtype.kind, a.itemsize, a.shape, element_strides(a))
        for a in arrays
    ]
    step = core.Step(kernel, operands, attributes, 1)
    present: list[np.ndarray] = []
    locations = []
    for array in arrays:
        if array is None:
            locations.append((-1, 0))
            continue
        # A region starts at its lowest address, and an array that runs backwards does not.
        backwards = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
        present.append(np.flip(array, backwards) if backwards else array)
        start = sum((1 - array.shape[axis]) * array.strides[axis] for axis in backwards)
        locations.append((len(present), start))
    plan = core.Plan([step], [locations], present, 1)
    plan.run([aligned_bytes(step.scratch_bytes)], [], 0, 0, 1, None)


def element_strides(array: np.ndarray) -> tuple[int, ...]:
    return tuple(stride // array.itemsize for stride in array.strides)
