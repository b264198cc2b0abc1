"""A compiled model, ready to run."""

import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from corert.errors import InputError, RefusedError
from corert.runtime.binder import NodeError
from corert.runtime.columns import Feed
from corert.runtime.executor import Workspace
from corert.runtime.feeds import check_names, converted, prepare
from corert.runtime.labels import Labels
from corert.runtime.mix import Mix
from corert.runtime.program import Program, Shape, TensorSpec, compute_type
from corert.runtime.rows import Ragged, Rows, join_rows, model_shapes, run_rows
from corert.runtime.sequences import PackedRunner, run_sequences

if TYPE_CHECKING:
    from corert.precision.choice import Choice


class Model:
    """A program with an arena of its own. Calls from several threads take turns.

    `max_batch` is the most rows in one native call. `state` maps inputs to the outputs that feed
    them on the next call of `run`. `implementations` maps a node's name, or an op type, to an order
    of preference. `mix` names the layers that run below float32.
    """

    precision: "Choice | None" = None
    """What `compile` chose for a tolerance or a precision, and why."""

    def __init__(
        self,
        program: Program,
        max_batch: int | None = None,
        threads: int = 1,
        state: Mapping[str, str] | None = None,
        implementations: Mapping[str, str | Sequence[str]] | None = None,
        mix: Mix | None = None,
    ) -> None:
        for option, number in ("max_batch", max_batch), ("threads", threads):
            if number is not None and number < 1:
                raise RefusedError(f"{option} is {number}. Give 1 or more.")
        self.program = program
        self.max_batch = max_batch
        self.workspace = Workspace(threads, _preferences(program, implementations or {}), mix)
        self._links = _checked_state(program, state or {})
        self._state: dict[str, np.ndarray] = {}
        self._packed = PackedRunner(program, self.workspace, max_batch) if program.packed else None
        self._labels = Labels(program.metadata)
        self._lock = threading.RLock()
        weakref.finalize(self, self.workspace.close).atexit = False

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.program.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.program.outputs

    @property
    def long_tail_seconds(self) -> float:
        """The time spent so far in steps that run in Python."""
        return self.workspace.long_tail_seconds

    def run(self, feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The graph on one batch. Rows affect each other exactly where the graph says so."""
        program = self.program
        with self._running():
            feeds = {**self._carried(feeds), **self._labels.encode(feeds)}
            check_names(program.inputs, feeds)
            inputs = [
                prepare(spec, feeds[spec.name], program.row_axes.get(spec.name))
                for spec in program.inputs
            ]
            sizes = {
                feed.shape[program.row_axes[spec.name]]
                for spec, feed in zip(program.inputs, inputs, strict=True)
                if spec.name in program.row_axes
                and (program.rows.fixed_batch or _is_free(spec, program.row_axes[spec.name]))
            }
            if self.max_batch and max(sizes, default=0) > self.max_batch:
                raise InputError(
                    f"The batch has {max(sizes)} rows, and the model was compiled for at most "
                    f"{self.max_batch}. Split the batch, or raise max_batch."
                )
            program = self._program_for(tuple(feed.shape for feed in inputs))
            if program.rows.fixed_batch and sizes != {program.rows.fixed_batch}:
                outputs = self._run_rows(inputs)
            else:
                try:
                    outputs = list(self.workspace.run(program.graph, inputs))
                except OverflowError:
                    outputs = list(self.workspace.run(self._unoptimised.graph, inputs))
            results = self._named(outputs)
            self._state = {name: results[output].copy() for name, output in self._links.items()}
            return self._labels.decode(results)

    def reset(self) -> None:
        """Start the state from zeros again."""
        with self._lock:
            self._state = {}

    def run_rows(self, feeds: Mapping[str, Any]) -> dict[str, Rows]:
        """Any number of rows, on axis 0. Each gets the result that it would get alone.

        A feed is an array, or a list of the columns of a [rows, columns] input.
        """
        return self._labels.decode(self.run_coded_rows(self._labels.encode(feeds)))

    def run_coded_rows(self, feeds: Mapping[str, Any]) -> dict[str, Rows]:
        """As `run_rows`, but that categories and labels are given by their indices."""
        check_names(self.inputs, feeds)
        axes = self.program.row_axes
        inputs = [
            prepare(spec.rows_first(axes.get(spec.name, 0)), feeds[spec.name], 0, columns=True)
            for spec in self.inputs
        ]
        with self._running():
            return self._named(self._run_rows(inputs))

    def run_sequences(
        self, feeds: Mapping[str, Any], lengths: Sequence[int] | np.ndarray, mask: str | None = None
    ) -> dict[str, Rows]:
        """Token sequences laid end to end. Each gets the result that it would get alone.

        `mask` names the input that is all ones for a sequence alone. It is not fed.
        """
        lengths = np.asarray(lengths, np.int64)
        total = int(lengths.sum())
        feeds = {**feeds, **({mask: np.ones(total, bool)} if mask else {})}
        check_names(self.inputs, feeds)
        tokens = {spec.name: converted(spec, feeds[spec.name]) for spec in self.inputs}
        if (
            lengths.min(initial=1) < 1
            or {each.shape for each in tokens.values()} != {(total,)}
            or not total
        ):
            raise InputError("Each sequence needs a token, and each feed one value for each token.")
        with self._running():
            for spec in () if self._packed else self.inputs:
                for length in {lengths.min(), lengths.max()}:
                    prepare(spec, tokens[spec.name][None, :length], 0)
            return self._named(
                run_sequences(self.outputs, tokens, lengths, mask, self._packed, self._run_rows)
            )

    def _program_for(self, shapes: tuple[Shape, ...]) -> Program:
        program = self.program
        return program if not program.guards or program.guards.hold(shapes) else self._unoptimised

    @cached_property
    def _unoptimised(self) -> Program:
        """For sizes that fail the program's guards, and values over the limit of a rewrite."""
        assert self.program.unoptimised is not None
        return self.program.unoptimised()

    def _run_rows(self, inputs: Sequence[Feed]) -> list[Rows]:
        counts = {len(feed) for feed in inputs}
        if len(counts) != 1 or 0 in counts:
            raise InputError(
                f"Every input needs the same number of rows, above 0. They have {sorted(counts)}."
            )
        rows = self.program.rows
        if self.program.guards:
            rows = self._program_for(model_shapes(rows, inputs, rows.fixed_batch or 1)).rows
        try:
            return run_rows(rows, inputs, self.workspace, self.max_batch)
        except OverflowError:
            if (count := len(inputs[0])) == 1:
                return run_rows(self._unoptimised.rows, inputs, self.workspace, self.max_batch)
        alone = [self._run_rows([feed[row : row + 1] for feed in inputs]) for row in range(count)]
        return [join_rows([rows[0] for rows in output]) for output in zip(*alone, strict=True)]

    def _carried(self, feeds: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The state inputs: the last call's outputs, or zeros for as many rows as are fed."""
        if self._state or not self._links:
            return self._state
        axes = self.program.row_axes
        rows = next((np.shape(feeds[n])[axis] for n, axis in axes.items() if n in feeds), 1)
        return {
            spec.name: np.zeros(
                [
                    rows if axis == axes.get(spec.name) else int(n)
                    for axis, n in enumerate(spec.shape or ())
                ],
                spec.dtype,
            )
            for spec in self.inputs
            if spec.name in self._links
        }

    def _named(self, outputs: Sequence[Rows]) -> dict[str, Any]:
        named: dict[str, Rows] = {}
        for spec, output in zip(self.outputs, outputs, strict=True):
            if compute_type(spec.dtype) == spec.dtype:
                named[spec.name] = output
            elif isinstance(output, Ragged):
                named[spec.name] = Ragged(output.values.astype(spec.dtype), output.offsets)
            else:
                named[spec.name] = output.astype(spec.dtype)
        return named

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (NodeError, IndexError) as error:
                raise InputError(f"The model cannot run on this input: {error}.") from error


def _is_free(spec: TensorSpec, axis: int) -> bool:
    return spec.shape is not None and isinstance(spec.shape[axis], str)


def _checked_state(program: Program, state: Mapping[str, str]) -> dict[str, str]:
    inputs = {spec.name: spec for spec in program.inputs}
    outputs = [spec.name for spec in program.outputs]
    for name, output in state.items():
        if name not in inputs or output not in outputs:
            raise RefusedError(
                f"The state {name}={output} must link an input ({', '.join(inputs)}) "
                f"to an output ({', '.join(outputs)})."
            )
        shape = inputs[name].shape
        if shape is None or any(
            isinstance(n, str) and axis != program.row_axes.get(name)
            for axis, n in enumerate(shape)
        ):
            raise RefusedError(
                f"The state {inputs[name]} cannot start from zeros: "
                "only its batch axis may be free."
            )
    return dict(state)


def _preferences(
    program: Program, given: Mapping[str, str | Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    if given:
        known = {
            part
            for node in program.graph.nodes
            for origin in node.origins
            for part in origin.split(":", 1)
        }
        if unknown := sorted(given.keys() - known):
            raise RefusedError(
                f"The model has no node or op type named {unknown[0]!r} to choose an "
                "implementation for. `corert inspect` lists them."
            )
    return {
        key: tuple(value.split(",") if isinstance(value, str) else value)
        for key, value in given.items()
    }
