"""Learns a graph's shapes by binding it, without running it, for a few input sizes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from corert.runtime.binder import Binder, NodeError
from corert.runtime.executor import Workspace, run_on_host
from corert.runtime.operator import OPERATORS, all_axes
from corert.runtime.program import Graph, Node, Shape, TensorSpec, compute_type
from corert.runtime.tensor import Buffer, Tensor, dense_strides

SEVERAL_ROWS = 3

# Two sizes for the free axes other than the batch: of tokens, pictures, volumes and sound.
_SIZES = {"tokens": [(7, 11)], "signal": [(64, 96), (224, 256), (16000, 20000)]}


@dataclass
class Trace:
    """One binding. Values after a node whose output depends on data are missing from it."""

    binder: Binder
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def get(self, name: str) -> Tensor | None:
        return (
            self.binder.tensor(name)
            if name in self.binder.graph.constants
            else self.tensors.get(name)
        )

    def arguments(self, node: Node) -> list[Any]:
        values = OPERATORS[node.op].values
        tensors = [self.get(name) for name in node.inputs]
        return [x.value if x and index in values else x for index, x in enumerate(tensors)]

    def mixed_axes(self, node: Node, index: int) -> set[int]:
        arguments = self.arguments(node)
        rank = len(arguments[index].shape)
        return (
            {axis % rank for axis in OPERATORS[node.op].mixes(index, arguments, node.attributes)}
            if rank
            else set()
        )


def trace(graph: Graph, inputs: Sequence[tuple[Shape, np.dtype]]) -> Trace:
    binder = Binder(graph)
    for name, (shape, dtype) in zip(graph.inputs, inputs, strict=True):
        binder.live[name] = _unknown(shape, dtype)
    result = Trace(binder, dict(binder.live))
    for position, node in enumerate(graph.nodes):
        operator = OPERATORS[node.op]
        if not all(name in binder.live or name in graph.constants for name in node.inputs if name):
            continue
        if not operator.on_host:
            outputs = () if binder.waits_for(node) else binder.bind(position)
        elif outputs := _host_outputs(node, result):
            binder.live.update(zip(node.outputs, outputs, strict=False))
        result.tensors.update(zip(node.outputs, outputs, strict=False))
    return result


def _unknown(shape: Shape, dtype: np.dtype) -> Tensor:
    return Tensor(Buffer(0, external=True), dtype, shape, dense_strides(shape))


def _host_outputs(node: Node, so_far: Trace) -> Sequence[Tensor]:
    """A host op that leaves an axis alone is taken to have fixed shapes, and is tried on zeros."""
    arguments = so_far.arguments(node)
    present = [index for index, x in enumerate(arguments) if x is not None]
    mixes = OPERATORS[node.op].mixes
    if all(
        len(mixes(i, arguments, node.attributes)) == len(all_axes(i, arguments, {}))
        for i in present
    ):
        return ()
    arrays = [x and (x.value if x.known else np.zeros(x.shape, x.dtype)) for x in arguments]
    try:
        with np.errstate(all="ignore"):
            return [
                _unknown(each.shape, each.dtype) for each in run_on_host(node, arrays, Workspace())
            ]
    except Exception:  # Zeros may be bad input for it. Rows then run one at a time.
        return ()


@dataclass
class Probes:
    """The inputs' shapes for one row, for several, and for one row with other free sizes.

    `several` is None for a graph whose batch is not free, and `longer` if nothing else is.
    """

    one: list[Shape]
    several: list[Shape] | None
    longer: list[Shape] | None
    dtypes: list[np.dtype]


class Facts:
    """What holds in every probe. A rewrite may rely on it only for what binding checks again."""

    def __init__(self, graph: Graph, probes: Probes | None) -> None:
        def traced(shapes: list[Shape] | None) -> Trace | None:
            return (
                None
                if shapes is None or probes is None
                else trace(graph, list(zip(shapes, probes.dtypes, strict=True)))
            )

        self.graph = graph
        self.probes = probes
        self.one = traced(probes.one if probes else None)
        self.longer = traced(probes.longer if probes else None)
        self.several: Trace | None = None
        self.batch_error: NodeError | None = None
        try:
            self.several = traced(probes.several if probes else None)
        except NodeError as error:
            self.batch_error = error
        self.traces = [each for each in (self.one, self.several, self.longer) if each]

    def tensors(self, name: str) -> list[Tensor]:
        """The value in each probe, or nothing if its rank is not settled."""
        found = [tensor for each in self.traces if (tensor := each.get(name))]
        return found if len(found) == len(self.traces) and len({x.rank for x in found}) == 1 else []

    def rank(self, name: str) -> int | None:
        return next((tensor.rank for tensor in self.tensors(name)), None)

    def is_float32(self, name: str) -> bool:
        return any(tensor.dtype == np.float32 for tensor in self.tensors(name))

    def shape(self, name: str) -> tuple[int | None, ...] | None:
        """None for each size that differs between probes."""
        shapes = [tensor.shape for tensor in self.tensors(name)]
        return (
            tuple(each[0] if len(set(each)) == 1 else None for each in zip(*shapes, strict=True))
            if shapes
            else None
        )

    def steady(self, name: str) -> np.ndarray | None:
        """The value, if it follows from constants and shapes and is the same in every probe."""
        values = [tensor.value for tensor in self.tensors(name) if tensor.known]
        same = len(values) == len(self.traces) > 0 and all(
            np.array_equal(values[0], v) for v in values[1:]
        )
        return values[0] if same else None

    def alias(self, name: str, original: str) -> None:
        for each in self.traces:
            if tensor := each.get(original):
                each.tensors[name] = tensor


def batch_axes(specs: Sequence[TensorSpec]) -> dict[str, int]:
    """Axis 0, except where another axis bears the name of the first input's batch axis."""
    leading = (specs[0].shape if specs else None) or (None,)
    first = next((size for size in leading if "batch" in str(size).lower()), leading[0])
    axes = {}
    for spec in specs:
        if spec.shape:
            free = [axis for axis, size in enumerate(spec.shape) if isinstance(size, str)]
            named = [axis for axis in free if spec.shape[axis] == first != "?"]
            stacked_state = (
                spec is not specs[0]
                and isinstance(first, str)
                and free == [1]
                and len(spec.shape) == 3
            )
            axes[spec.name] = (
                named[0] if named else 1 if stacked_state and spec.shape[1] == "?" else 0
            )
    return axes


def candidate_probes(specs: Sequence[TensorSpec], axes: Mapping[str, int]) -> Iterator[Probes]:
    if any(spec.shape is None for spec in specs):
        return
    shapes = [(spec.shape or (), axes.get(spec.name)) for spec in specs]
    free = [
        (shape, axis)
        for shape, batch in shapes
        for axis, n in enumerate(shape)
        if isinstance(n, str) and axis != batch
    ]
    batched = bool(specs) and all(
        batch is not None and isinstance(shape[batch], str) for shape, batch in shapes
    )

    def fill(rows: int, channels: int, size: int) -> list[Shape]:
        return [
            tuple(
                n
                if isinstance(n, int)
                else rows
                if axis == batch
                else channels
                if axis == 1 and len(shape) > 3
                else size
                for axis, n in enumerate(shape)
            )
            for shape, batch in shapes
        ]

    tokens = all(spec.dtype.kind in "biu" for spec in specs)
    sizes = (_SIZES["tokens"] * tokens + _SIZES["signal"]) if free else [(0, 0)]
    for channels in (3, 1) if any(axis == 1 and len(shape) > 3 for shape, axis in free) else (0,):
        for size, other in sizes:
            yield Probes(
                fill(1, channels, size),
                fill(SEVERAL_ROWS, channels, size) if batched else None,
                fill(1, channels, other) if free else None,
                [compute_type(spec.dtype) for spec in specs],
            )


def find_facts(graph: Graph, specs: Sequence[TensorSpec], axes: Mapping[str, int]) -> Facts:
    """Raises NodeError if the inputs leave no size to choose, and the graph does not take them."""
    for probes in candidate_probes(specs, axes):
        try:
            return Facts(graph, probes)
        except NodeError:
            if probes.longer is None and probes.several is None:
                raise
            if probes.longer is None:
                trace(graph, list(zip(probes.several or (), probes.dtypes, strict=True)))
    return Facts(graph, None)
