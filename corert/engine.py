"""Gives a model's Program. From a warm compile cache, it does so without importing onnx."""

import io
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np

from corert import cache
from corert.errors import CorertError, RefusedError
from corert.runtime import weights
from corert.runtime.custom import CUSTOM_OPS
from corert.runtime.model import Model
from corert.runtime.program import Program, Signature
from corert.runtime.trials import Trial
from corert.versions import code_version, library_version

Stored = TypeVar("Stored")

# A file this small can be rewritten within one tick of its timestamps, so its bytes are read.
_ALWAYS_HASHED_BYTES = 4 << 20


def compile(
    model: str | os.PathLike[str],
    max_batch: int | None = None,
    *,
    threads: int = 1,
    outputs: Sequence[str] | None = None,
    state: Mapping[str, str] | None = None,
    implementations: Mapping[str, str | Sequence[str]] | None = None,
    tolerance: float = 0.0,
    precision: str | None = None,
    sample: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
) -> Model:
    """Compile an .onnx file, a model folder or `hf://owner/name`. `Model` explains most options.

    With a `tolerance`, layers run below float32 where that is faster and keeps the relative error
    inside it on `sample`: the feeds of a call of `run`, or a list of them. `precision`
    forces one rung.
    """
    from corert.models import locate

    program = load_program(locate(os.fspath(model)).onnx, outputs)
    if not tolerance and not precision:
        return Model(program, max_batch, threads, state, implementations)
    from corert.precision.feeds import choose_for_feeds

    make = partial(Model, program, None, threads, state, implementations)
    key = program.digest, outputs, threads, state, implementations, environment()
    choice = choose_for_feeds(program, make, tolerance, precision, sample, key)
    lowered = Model(program, max_batch, threads, state, implementations, choice.mix)
    lowered.precision = choice
    return lowered


def describe_model(path: Path) -> Signature:
    """A model's inputs, outputs and digest, without optimising it."""
    return _described(path)[0]


def _described(path: Path) -> tuple[Signature, object]:
    """The signature, and the shapes and types that the model's custom ops now give."""
    path = Path(path).absolute()

    def read() -> tuple[Signature, list[Trial], tuple[list[object], object]]:
        from corert.compiler.pipeline import translate
        from corert.compiler.source import Source

        source = Source.read(path)
        identities = [_identity(file) for file in source.files()]
        signature, facts = translate(source, None, {})
        trials = [x for each in facts.traces for x in each.trials if x.node.op == "custom"]
        return signature, trials, (identities, [trial.outputs() for trial in trials])

    key = repr((str(path), _identity(path), environment()))
    signature, trials, stored = _cached("signatures", key, read)
    identities = [_identity(file) for file in signature.files if file.exists()]
    if stored != (identities, [trial.outputs() for trial in trials]):
        cache.discard("signatures", key)
        signature, _, stored = _cached("signatures", key, read)
    return signature, stored[1]


def load_program(
    path: Path,
    outputs: Sequence[str] | None = None,
    pooling: Mapping[str, str] | None = None,
    optimise: bool = True,
) -> Program:
    """`outputs` chooses among the model's. `pooling` reduces some of them over their tokens."""
    signature, custom = _described(path)

    def build() -> Program:
        from corert.compiler.pipeline import compile_program
        from corert.compiler.source import Source

        program = compile_program(Source.read(signature.files[0]), outputs, pooling, optimise)
        if program.digest != signature.digest:
            raise CorertError(f"{path} changed while it was being compiled. Try again.")
        return program

    settings = tuple(outputs or ()), sorted((pooling or {}).items()), optimise
    program = _cached("programs", repr((signature.digest, settings, custom, environment())), build)
    unoptimised = partial(_unoptimised, signature, outputs, pooling)
    return replace(program, files=signature.files, unoptimised=unoptimised)


def _unoptimised(
    signature: Signature, outputs: Sequence[str] | None, pooling: Mapping[str, str] | None
) -> Program:
    program = load_program(signature.files[0], outputs, pooling, optimise=False)
    if program.digest != signature.digest:
        raise CorertError(f"{signature.files[0]} changed while it was in use. Try again.")
    return program


def _identity(path: Path) -> object:
    try:
        status = path.stat()
        if status.st_size <= _ALWAYS_HASHED_BYTES:
            return sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise RefusedError(
            f"Cannot read the model {path}: {error.strerror}. Check the path."
        ) from error
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def environment() -> object:
    """All that a Program depends on, besides the model and the settings."""
    custom = sorted((key, op.rowwise) for key, op in CUSTOM_OPS.items())
    compiler = code_version("compiler", "engine.py"), library_version("onnx")
    return compiler, weights.runtime_version(), custom


def _cached(kind: str, key: str, make: Callable[[], Stored]) -> Stored:
    """Large arrays go to the weight store, and come back mapped from there."""
    built: list[Stored] = []

    def build(folder: Path) -> None:
        pickler = _Pickler(data := io.BytesIO())
        pickler.dump(make())
        (folder / "data").write_bytes(data.getvalue())
        built.append(_Unpickler(io.BytesIO(data.getvalue())).load())

    def read() -> Stored:
        folder = cache.entry(kind, key, build)
        return built[0] if built else _Unpickler(io.BytesIO((folder / "data").read_bytes())).load()

    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
        return read()
    cache.discard(kind, key)
    return read()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # Holding each mapping keeps it readable even if the cache drops its file meanwhile.
        self._shared: dict[int, tuple[str, np.ndarray]] = {}

    def persistent_id(self, value: Any) -> object:
        if (
            not isinstance(value, np.ndarray)
            or value.dtype.hasobject
            or value.nbytes < weights.SHARED_FROM_BYTES
        ):
            return None
        transposed = value.flags.f_contiguous and not value.flags.c_contiguous
        stored = value.T if transposed else value
        if id(value) not in self._shared:
            self._shared[id(value)] = weights.share(stored)
        return self._shared[id(value)][0], stored.dtype, stored.shape, stored.nbytes, transposed


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, reference: Any) -> np.ndarray:
        key, dtype, shape, size, transposed = reference

        def dropped() -> NoReturn:
            raise FileNotFoundError(key)

        array = weights.fetch(key, size, dropped).view(dtype).reshape(shape)
        return array.T if transposed else array
