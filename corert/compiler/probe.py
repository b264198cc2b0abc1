"""Learns a graph's shapes by binding it, without running it, for a few input sizes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corert.compiler.sizes import Sizes, sampled
from corert.compiler.trace import Trace, trace
from corert.runtime.binder import NodeError
from corert.runtime.guards import Size
from corert.runtime.program import Graph, Shape, TensorSpec, compute_type
from corert.runtime.tensor import Tensor

SEVERAL_ROWS = 3
ROWS, LENGTH = "rows", "length"
"""The roles of an input's free axes: the batch's, and any other."""

# Two sizes for the free axes other than the batch: of tokens, pictures, volumes and sound.
_SIZES = {"tokens": [(7, 11)], "signal": [(64, 96), (224, 256), (16000, 20000)]}


@dataclass
class Probes:
    """The inputs' shapes for one row, for several, and for one row with other free sizes.

    `several` is None for a graph whose batch is not free, and `longer` if nothing else is.
    """

    one: list[Shape]
    several: list[Shape] | None
    longer: list[Shape] | None
    dtypes: list[np.dtype]
    roles: list[tuple[str | None, ...]]
    """For each axis of each input. None for a fixed one."""

    def traced(self, graph: Graph, shapes: Sequence[Shape]) -> Trace:
        return trace(graph, list(map(Tensor.unknown, shapes, self.dtypes)))


class Facts:
    """What a rewrite may rely on. Each answer is proven, or adds a guard to `sizes`."""

    def __init__(self, graph: Graph, probes: Probes | None) -> None:
        def traced(shapes: list[Shape] | None) -> Trace | None:
            return None if shapes is None or probes is None else probes.traced(graph, shapes)

        self.graph = graph
        self.probes = probes
        self._originals: dict[str, str] = {}
        self.one = traced(probes.one if probes else None)
        self.longer = traced(probes.longer if probes else None)
        self.several: Trace | None = None
        self.batch_error: NodeError | None = None
        try:
            self.several = traced(probes.several if probes else None)
        except NodeError as error:
            self.batch_error = error
        self.traces = [each for each in (self.one, self.several, self.longer) if each]

    @cached_property
    def sizes(self) -> Sizes:
        """For any input shapes."""
        return self.sizes_sharing(self.traces)

    @cached_property
    def row_sizes(self) -> Sizes:
        """For inputs that all have the same number of rows."""
        return self.sizes_sharing(self.traces, ROWS)

    def sizes_sharing(self, traces: Sequence[Trace], *shared: str, fixed: str = "") -> Sizes:
        """Axes with a role in `shared` have one size, and those with `fixed` have the traces'."""
        labels = [
            [
                None if role in (None, fixed) else role if role in shared else (index, axis)
                for axis, role in enumerate(roles)
            ]
            for index, roles in enumerate(self.probes.roles if self.probes else ())
        ]
        return Sizes(self.graph, traces, labels)

    def dtype(self, name: str) -> np.dtype | None:
        return next((x.dtype for x in sampled(self.traces, self._original(name))), None)

    def is_float32(self, name: str) -> bool:
        dtype = self.dtype(name)
        return dtype is not None and dtype == np.float32

    def symbolic_shape(self, name: str) -> tuple[Size, ...] | None:
        """For `sizes.assume`."""
        return self.sizes.shape(self._original(name))

    def rank(self, name: str) -> int | None:
        shape = self.symbolic_shape(name)
        return None if shape is None else len(shape)

    def shape(self, name: str) -> tuple[int | None, ...] | None:
        """None for each size that is not proven to be fixed."""
        shape = self.symbolic_shape(name)
        return (
            None
            if shape is None
            else tuple(None if size.symbols else size.factor for size in shape)
        )

    def fixed_size(self, name: str, axis: int) -> int | None:
        """The size, if it is the same in every probe."""
        shape = self.symbolic_shape(name)
        fixed = shape and self.sizes.assume_fixed(shape[axis])
        return self.sizes.samples(shape[axis])[0] if shape and fixed else None

    def fixed_value(self, name: str) -> np.ndarray | None:
        """The value, if it follows from constants and shapes and is the same in every probe."""
        name = self._original(name)
        return self.traces[0][name].value if self.sizes.assume_fixed_elements(name) else None

    def same_shape(self, a: str, b: str, axes: slice = slice(None)) -> bool:
        left, right = self.symbolic_shape(a), self.symbolic_shape(b)
        if left is None or right is None or len(left) != len(right):
            return False
        return self.sizes.assume(*zip(left[axes], right[axes], strict=True))

    def alias(self, name: str, original: str) -> None:
        """What is known of `original` holds for the new value `name`."""
        if self.dtype(original) is not None:
            self._originals[name] = self._original(original)

    def _original(self, name: str) -> str:
        return self._originals.get(name, name)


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

    roles = [
        tuple(
            None if isinstance(n, int) else ROWS if axis == batch else LENGTH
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
                roles,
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
                probes.traced(graph, probes.several or ())
    return Facts(graph, None)
