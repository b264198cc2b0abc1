"""If, Loop and Scan. Their graphs take what they use from the graphs around them as last inputs."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from corert.runtime.binder import Binder, checked_shape
from corert.runtime.operator import all_axes, host_operator, operator
from corert.runtime.program import Graph, Shape
from corert.runtime.tensor import Tensor

if TYPE_CHECKING:
    from corert.runtime.executor import Workspace

MOST_ITERATIONS = 100_000
"""Of one Loop, those of the loops inside it included."""

_iterations: ContextVar[Iterator[int] | None] = ContextVar("iterations", default=None)


def _branch_axes(
    index: int, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Collection[int]:
    """Branches that differ only in axes of size one give the same elements, whichever is taken."""
    same = len(arguments) == 2 and all(
        {node.op for node in branch.nodes} <= {"squeeze", "unsqueeze"}
        and branch.constants.keys().isdisjoint(branch.outputs)
        for branch in attributes["branches"]
    )
    return () if same else all_axes(index, arguments, attributes)


@operator("if", _branch_axes, values=[0])
def if_bound(
    b: Binder, condition: np.ndarray, *captured: Tensor, branches: tuple[Graph, Graph]
) -> list[Tensor]:
    """The chosen branch's steps join those around it. None of its nodes may wait for a value."""
    inner = copy(b)
    inner.graph = branch = branches[not condition.item()]
    inner.live = dict(zip(branch.inputs, captured, strict=True))
    for position in range(len(branch.nodes)):
        inner.bind(position)
    return [inner.tensor(name) for name in branch.outputs]


@host_operator("if_on_host")
def if_on_host(
    workspace: "Workspace",
    condition: np.ndarray,
    *captured: np.ndarray,
    branches: tuple[Graph, Graph],
) -> list[np.ndarray]:
    return workspace.run(branches[not condition.item()], captured)


@host_operator("loop")
def loop(
    workspace: "Workspace",
    trips: np.ndarray | None,
    condition: np.ndarray | None,
    *inputs: np.ndarray,
    body: Graph,
    carried: int,
    empty: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """`empty` holds what each stacked output is after no iteration."""
    state, captured = list(inputs[:carried]), inputs[carried:]
    going, stacks = np.array(True) if condition is None else condition, []
    with _counted() as iterations:
        for index in count() if trips is None else range(trips.item()):
            if not going.item():
                break
            if next(iterations) >= MOST_ITERATIONS:
                raise ValueError(f"it has not ended after {MOST_ITERATIONS:,} iterations")
            going, *results = workspace.run(body, [np.array(index), going, *state, *captured])
            state = results[:carried]
            if empty:
                stacks.append(results[carried:])
                for each in stacks[0]:
                    checked_shape((len(stacks), each.size), each.dtype)
    return state + (
        list(map(np.stack, zip(*stacks, strict=True))) or [each.copy() for each in empty]
    )


@contextmanager
def _counted() -> Iterator[Iterator[int]]:
    iterations = _iterations.get() or count()
    token = _iterations.set(iterations)
    try:
        yield iterations
    finally:
        _iterations.reset(token)


@host_operator("scan")
def scan(
    workspace: "Workspace",
    *inputs: np.ndarray,
    body: Graph,
    carried: int,
    reads: Sequence[tuple[int, int]],
    writes: Sequence[tuple[int, int]],
    empty: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """`reads` and `writes` give each scanned tensor's axis, and its direction as 1 or -1."""
    state, captured = list(inputs[:carried]), inputs[carried + len(reads) :]
    scanned = [
        np.moveaxis(x, axis, 0)[::step]
        for x, (axis, step) in zip(inputs[carried:], reads, strict=False)
    ]
    lengths: Shape = tuple({len(x) for x in scanned})
    if len(lengths) != 1:
        raise ValueError(f"the scanned inputs have the lengths {list(lengths)}")
    stacks = []
    for index in range(lengths[0]):
        results = workspace.run(body, [*state, *(x[index, ...] for x in scanned), *captured])
        state = results[:carried]
        stacks.append(results[carried:])
    stacked = list(map(np.stack, zip(*stacks, strict=True))) or empty
    return state + [
        np.moveaxis(x[::step], 0, axis).copy()
        for x, (axis, step) in zip(stacked, writes, strict=True)
    ]


@host_operator("scan_each")
def scan_each(workspace: "Workspace", *inputs: np.ndarray, **attributes: Any) -> list[np.ndarray]:
    """Scan before opset 9, whose own inputs and outputs have a batch axis."""
    own = attributes["carried"] + len(attributes["reads"])
    rows = [
        scan(workspace, *(x[row, ...] for x in inputs[:own]), *inputs[own:], **attributes)
        for row in range(len(inputs[0]))
    ]
    return list(map(np.stack, zip(*rows, strict=True)))
