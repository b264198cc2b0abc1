"""The output heads: each turns the model's outputs for a batch into result columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from corert.columns.arrays import equal_lists, from_numpy, lists, take_or_null
from corert.columns.batch import Batch, Findings
from corert.columns.options import ScoringOptions
from corert.columns.selection import listed
from corert.errors import RefusedError
from corert.runtime.program import TensorSpec, compute_type
from corert.runtime.rows import Ragged

if TYPE_CHECKING:
    from corert.columns.defaults import Defaults

NOT_FINITE = "The model gave NaN or infinity for this row."
TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")
POOLED_OUTPUTS = ("sentence_embedding", "text_embeds", "image_embeds", "embedding")


class Head(Protocol):
    """It is picklable, and threads share it."""

    outputs: list[str]
    """The model outputs that it needs."""
    pooling: dict[str, str]
    """Those of them that the engine is to pool over the tokens, and how."""
    fields: list[pa.Field]
    settings: dict[str, Any]
    """All that affects the results, for the fingerprint."""
    summary: str

    def columns(
        self, outputs: Mapping[str, Any], batch: Batch, findings: Findings
    ) -> list[pa.Array]:
        """One array for each field, with a value for each of the batch's rows."""


def chosen_outputs(options: ScoringOptions, outputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    by_name = {spec.name: spec for spec in outputs}
    if unknown := [name for name in options.model_output if name not in by_name]:
        raise RefusedError(f"The model has no output {listed(unknown)}. It has {listed(by_name)}.")
    return [by_name[name] for name in dict.fromkeys(options.model_output)] or list(outputs)


def one_output(
    options: ScoringOptions, outputs: Sequence[TensorSpec], usual: Sequence[str | None], task: str
) -> TensorSpec:
    """The chosen output, else the first with a usual name, else the only one that holds floats."""
    floats = {s.name: s for s in chosen_outputs(options, outputs) if s.dtype.kind == "f"}
    if len(floats) == 1:
        return next(iter(floats.values()))
    if not options.model_output and (names := [name for name in usual if name in floats]):
        return floats[names[0]]
    raise RefusedError(
        f"--task {task} needs one output of floats, and the model has "
        f"{listed(spec.name for spec in outputs)}. Choose with --model-output, or use --task raw."
    )


def list_field(name: str, element: pa.DataType, shape: Sequence[int] | None) -> pa.Field:
    """A tensor for each row, flat. -1 in the recorded shape is a size that varies by row."""
    metadata = None if shape is None else {"shape": json.dumps(list(shape))}
    return pa.field(name, pa.list_(element), metadata=metadata)


def row_sizes(spec: TensorSpec) -> list[int] | None:
    if spec.shape is None:
        return None
    return [size if isinstance(size, int) else -1 for size in spec.shape[1:]]


class RawHead:
    """Each model output under its own name."""

    def __init__(
        self,
        options: ScoringOptions,
        defaults: "Defaults",
        outputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
    ) -> None:
        if defaults.outputs and not options.model_output:
            outputs = [spec for spec in outputs if spec.name in defaults.outputs]
        self._specs = chosen_outputs(options, outputs)
        if not defaults.half_floats:  # Spark reads no float of 16 bits.
            self._specs = [replace(spec, dtype=compute_type(spec.dtype)) for spec in self._specs]
        self._label = metadata.get("corert.label")
        self._classes = from_numpy(np.array(json.loads(metadata.get("corert.labels", "[]"))))
        self.outputs = [spec.name for spec in self._specs]
        self.pooling: dict[str, str] = {}
        self.fields = [field for spec in self._specs for field in self._fields(spec)]
        self.settings: dict[str, Any] = {}
        self.summary = f"raw outputs {listed(self.outputs)}"

    def _sizes(self, spec: TensorSpec) -> list[int] | None:
        """A label is one value, unless its shape says that there is one for each target."""
        return (row_sizes(spec) or []) if spec.name == self._label else row_sizes(spec)

    def _fields(self, spec: TensorSpec) -> list[pa.Field]:
        if spec.name == self._label:
            element = self._classes.type
        else:
            element = pa.string() if spec.dtype.kind in "OU" else pa.from_numpy_dtype(spec.dtype)
        sizes = self._sizes(spec)
        if _is_scalar(sizes):
            return [pa.field(spec.name, element)]
        shape = [pa.field(f"{spec.name}_shape", pa.list_(pa.int64()))] if _is_open(sizes) else []
        return [list_field(spec.name, element, sizes), *shape]

    def columns(
        self, outputs: Mapping[str, Any], batch: Batch, findings: Findings
    ) -> list[pa.Array]:
        rows, columns = len(batch.rows), []
        for spec in self._specs:
            output, sizes = outputs[spec.name], self._sizes(spec)
            ragged = isinstance(output, Ragged)
            values = output.values if ragged else output
            flat = from_numpy(values.astype(spec.dtype, copy=False))
            if spec.name == self._label:
                flat = self._classes.take(flat)
            misfits = _fail_misfits(spec, sizes, output, batch, findings)
            if _is_scalar(sizes) and misfits.any():
                starts = output.offsets[:-1] if ragged else np.arange(rows)
                starts = starts * int(np.prod(values.shape[1:]))
                columns.append(take_or_null(flat, np.where(misfits, -1, starts)))
            elif _is_scalar(sizes):
                columns.append(flat)
            elif ragged:
                columns.append(lists(flat, output.offsets * int(np.prod(values.shape[1:]))))
            else:
                columns.append(equal_lists(flat, rows))
            if _is_open(sizes):
                shapes = np.tile(np.array(values.shape[not ragged :], np.int64), (rows, 1))
                if ragged:
                    shapes[:, 0] = np.diff(output.offsets)
                columns.append(equal_lists(from_numpy(shapes), rows))
        return columns


def _fail_misfits(
    spec: TensorSpec, sizes: list[int] | None, output: Any, batch: Batch, findings: Findings
) -> np.ndarray:
    """Which rows lack the declared shape. Past an op such as NonZero, nothing has proven it."""
    misfits = np.zeros(len(batch.rows), bool)
    if sizes is None:
        return misfits
    ragged = isinstance(output, Ragged)
    lengths = np.diff(output.offsets) if ragged else None
    for length in [None] if lengths is None else set(lengths.tolist()):
        real: Any = [length, *output.values.shape[1:]] if ragged else list(output.shape[1:])
        if len(real) == len(sizes):
            fits = all(size in (-1, found) for size, found in zip(sizes, real, strict=True))
        else:
            fits = -1 in sizes or np.prod(real) == np.prod(sizes)
        if not fits:
            rows = lengths == length if ragged else ~misfits
            misfits |= rows
            findings.fail(
                batch.rows[rows],
                f"The model declares {spec}, and gave a row of shape {real}. "
                "Export it with that size left free.",
            )
    return misfits


def _is_scalar(sizes: list[int] | None) -> bool:
    return sizes is not None and all(size == 1 for size in sizes)


def _is_open(sizes: list[int] | None) -> bool:
    """Whether a row's length leaves its shape open, so that the shape needs a column."""
    return sizes is None or sizes.count(-1) > 1
