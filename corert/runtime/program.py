"""A compiled model. It is plain data, which the compiler writes and the cache keeps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from corert.runtime.guards import Guards

Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorSpec:
    """A model's input or output. A string names a free dimension; a shape of None is unknown."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        shape = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype}[{shape}]"

    def rows_first(self, axis: int) -> "TensorSpec":
        if not axis or self.shape is None:
            return self
        shape = (self.shape[axis], *self.shape[:axis], *self.shape[axis + 1 :])
        return TensorSpec(self.name, self.dtype, shape)


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator of `corert.runtime.ops`. An absent input is the empty string."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    origins: tuple[str, ...] = ()
    """The model's own nodes that this one stands for, each as `OpType:name`."""

    def __str__(self) -> str:
        return f"node {self.origins[0]}" if self.origins else f"a {self.op} step"


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: dict[str, np.ndarray]

    @cached_property
    def last_uses(self) -> dict[str, int]:
        """For each value, the position of the last node that reads it. Outputs outlive them all."""
        uses = {name: index for index, node in enumerate(self.nodes) for name in node.inputs}
        return uses | dict.fromkeys(self.outputs, len(self.nodes))


@dataclass(frozen=True)
class RowGraph:
    """A graph whose inputs have their rows on axis 0."""

    graph: Graph
    axes: tuple[int, ...]
    """Where the model's own inputs have their rows. Guards take shapes in that order."""
    obstacle: str | None = None
    """Why rows cannot share a call. If they can, the outputs have their rows on axis 0 too."""
    guards: "Guards | None" = None
    """Where these do not hold, rows run one at a time."""
    fixed_batch: int | None = None
    """The only batch size that the graph takes. A lone row is repeated to fill it."""
    unbatched: frozenset[str] = frozenset()
    """Outputs with no batch axis, such as a list of detections. A lone row gets the whole."""


@dataclass(frozen=True)
class Pooling:
    """How a packed tensor becomes one value for each sequence."""

    source: str
    kind: str
    """`first`, `last`, or a reduction."""
    shape: Shape
    """Of one row, without the batch axis."""


@dataclass(frozen=True)
class PackedGraph:
    """A text model's graph for one row, cut so that the costly part runs on many rows' tokens.

    `prologue` runs on each row alone: masks and positions. `body` works token by token, apart from
    attention, so it runs on sequences laid end to end. `epilogue` runs on the pooled rows.
    """

    prologue: Graph
    prologue_reads: frozenset[str]
    """The inputs whose values the prologue depends on. Of the rest it needs only the length."""
    body: Graph
    offsets: str
    """The body's input that says where each sequence starts."""
    token_axes: dict[str, int]
    """For the body's inputs and outputs that have a value for each token."""
    bias_heads: dict[str, int]
    """For the body's inputs that are attention biases."""
    poolings: dict[str, Pooling]
    epilogue: RowGraph
    guards: "Guards | None"
    """A sequence for which these do not hold is not packed."""


@dataclass(frozen=True)
class Signature:
    """What a model takes and gives."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    metadata: dict[str, str]
    digest: str
    """Of the model's bytes, external data included."""
    files: tuple[Path, ...]
    row_axes: dict[str, int]
    """The batch axis of each input that has one."""

    @property
    def batch_size(self) -> int | str | None:
        """As the first input states it."""
        first = self.inputs[0] if self.inputs else None
        return first.shape[self.row_axes[first.name]] if first and first.shape else None


@dataclass(frozen=True)
class Program(Signature):
    """Each graph's inputs and outputs stand in the order of the signature's."""

    graph: Graph
    guards: "Guards | None"
    """What the rewrites assumed. Where it does not hold, `unoptimised` runs instead."""
    rows: RowGraph
    packed: PackedGraph | None
    example_shapes: tuple[Shape, ...] | None
    """Input shapes that the graph accepts, if the compiler found any."""
    declined: tuple[str, ...]
    """Optimisations that were considered and not made, each with its reason."""
    unoptimised: Callable[[], "Program"] | None = None
    """Compiles the model without rewrites. Whoever loads the program supplies it."""


def listed(specs: Iterable[TensorSpec]) -> str:
    return "; ".join(map(str, specs)) or "nothing"


def compute_type(dtype: np.dtype) -> np.dtype:
    """Half-precision models are computed in float32."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and "float" in dtype.name else dtype
