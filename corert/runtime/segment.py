"""A run of nodes bound to one set of input shapes: one native call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from corert.errors import InputError
from corert.runtime import native, weights
from corert.runtime.arena import lay_out
from corert.runtime.binder import Binder, Emitted, NodeError
from corert.runtime.columns import Columns, Feed, arrays_of
from corert.runtime.operator import OPERATORS
from corert.runtime.program import Graph, Node, compute_type
from corert.runtime.tensor import Buffer, Tensor, channels_last

if TYPE_CHECKING:
    from corert.runtime.executor import Workspace

_SPEEDS = {"int16": 2, "int8": 4, "bit": 4}


@dataclass(frozen=True)
class StepInfo:
    op: str
    implementation: str
    output: str
    precision: str
    layout: str
    flops: int
    origins: tuple[str, ...]
    long_tail: bool = False


class Segment:
    """Binds nodes from `start` on, up to the end or to a node that waits for computed values.

    Some of oneDNN's activations are right only for finite values. A batch in which they meet others
    runs again, on a binding without them.
    """

    def __init__(
        self,
        graph: Graph,
        start: int,
        feeds: Mapping[str, Feed],
        known: Mapping[str, Tensor],
        workspace: "Workspace",
        finite: bool = True,
    ) -> None:
        self._workspace = workspace
        self._bind_for_any_values = partial(Segment, graph, start, known=known, finite=False)
        self._for_any_values: Segment | None = None
        self.identity = object()
        binder = Binder(graph, workspace.preferences, workspace.mix, finite)
        binder.live.update(known)
        externals: list[Buffer] = []
        for name, feed in feeds.items():
            binder.live[name] = _feed_tensor(binder, feed, externals)
        fed = {
            binder.live[name]: name for name, feed in feeds.items() if isinstance(feed, np.ndarray)
        }

        self.stop = start
        self.waits_for: list[str] = []
        while self.stop < len(graph.nodes):
            node = graph.nodes[self.stop]
            self.waits_for = binder.waits_for(node)
            if self.waits_for or OPERATORS[node.op].on_host:
                break
            binder.bind(self.stop)
            self.stop += 1
        self.final = self.stop == len(graph.nodes)

        wanted = (
            graph.outputs
            if self.final
            else [name for name in binder.live if graph.last_uses.get(name, -1) >= self.stop]
        )
        self.known: dict[str, Tensor] = {}
        self.passed: dict[str, str] = {}
        """Values that are feeds, unchanged, each with the name that it was fed under."""
        self.results: dict[str, Tensor] = {}
        for name in dict.fromkeys(wanted):
            tensor = binder.tensor(name)
            by_reference = not self.final or tensor.dtype.hasobject
            if by_reference and tensor in fed:
                self.passed[name] = fed[tensor]
            elif by_reference and tensor.known:
                self.known[name] = tensor
            else:
                self.results[name] = _result_tensor(binder, tensor)
                externals.append(self.results[name].buffer)
        self._emitted = binder.steps
        self.work = sum(
            step.flops / _SPEEDS.get(step.kernel.partition("_")[0], 1) for step in binder.steps
        )
        """In float32 operations, or in the time that those take."""
        self.arena_bytes = lay_out(binder.steps)
        needed = self.arena_bytes + sum(tensor.buffer.size for tensor in self.results.values())
        if needed > native.MEMORY_BYTES:
            raise InputError(
                f"The model needs {needed / 1e9:,.1f} GB for this input, and this machine has "
                f"{native.MEMORY_BYTES / 1e9:,.1f} GB."
            )
        self._build(externals)

    def _build(self, externals: list[Buffer]) -> None:
        """Regions: scratch, the arena, the feeds, the results, and then the constants."""
        regions = {buffer: index for index, buffer in enumerate(externals, 2)}
        constants: list[np.ndarray] = []

        def locate(operand: Tensor | None) -> tuple[int, int]:
            if operand is None:
                return -1, 0
            buffer, offset = operand.buffer, operand.offset * operand.dtype.itemsize
            while buffer.parent is not None:
                buffer, offset = buffer.parent, offset + buffer.start
            if buffer.in_arena:
                return 1, buffer.start + offset
            if buffer not in regions and buffer.array is not None:
                regions[buffer] = len(regions) + 2
                constants.append(buffer.array)
            return regions[buffer], offset

        threads = self._workspace.threads
        self._steps = make_steps(self._emitted, threads)
        locations = []
        for emitted, step in zip(self._emitted, self._steps, strict=True):
            operands = list(emitted.operands)
            if step.packing:
                operands[1] = _packed(step, operands[1])
            locations.append([locate(operand) for operand in operands])
        self._plan = native.core.Plan(self._steps, locations, constants, threads)
        self._scratch_bytes = max((step.scratch_bytes for step in self._steps), default=0)
        self.constant_bytes = sum(array.nbytes for array in constants)
        self.own_bytes = sum(array.nbytes for array in constants if array.flags.writeable)

    def run(
        self, feeds: Mapping[str, Feed], results: Sequence[np.ndarray], starts: range | None = None
    ) -> None:
        """Fill `results`. With `starts`, it runs on the batch that begins at each of those rows."""
        workspace = self._workspace
        arrays: list[np.ndarray] = []
        for feed in feeds.values():
            arrays += arrays_of(feed)
        memory = [
            workspace.scratch.reserve(self._scratch_bytes),
            workspace.arena.reserve(self.arena_bytes),
        ]
        seconds = None if workspace.record is None else np.zeros(len(self._steps))
        rows = starts or range(1)
        arrays += results
        abandoned = self._plan.run(memory, arrays, rows.start, rows.step, len(rows), seconds)
        if workspace.record is not None and seconds is not None and len(abandoned) < len(rows):
            workspace.record += zip(
                map(_describe, self._emitted, self._steps), seconds.tolist(), strict=True
            )
        for index in abandoned:
            if self._for_any_values is None:
                batch = {n: feed[: starts.step] if starts else feed for n, feed in feeds.items()}
                self._for_any_values = self._bind_for_any_values(batch, workspace=workspace)
                self.own_bytes += self._for_any_values.own_bytes
            self._for_any_values.run(feeds, results, starts and starts[index : index + 1])


def make_steps(emitted: Sequence[Emitted], threads: int) -> list[Any]:
    """The native steps. Layers that look alike share one."""
    made: dict[object, Any] = {}
    steps = []
    for each in emitted:
        operands = tuple(
            o and (o.dtype.kind, o.dtype.itemsize, o.shape, o.strides) for o in each.operands
        )
        key = each.kernel, operands, repr(each.attributes)
        if key not in made:
            try:
                made[key] = native.core.Step(each.kernel, operands, each.attributes, threads)
            except (ValueError, IndexError) as error:
                raise NodeError(each.node or Node(each.kernel, (), (), {}), error) from error
        steps.append(made[key])
    return steps


def _feed_tensor(binder: Binder, feed: Feed, externals: list[Buffer]) -> Tensor:
    tensors = [
        Tensor(Buffer(0, external=True), array.dtype, array.shape, native.element_strides(array))
        for array in arrays_of(feed)
    ]
    externals += [tensor.buffer for tensor in tensors]
    if isinstance(feed, Columns):
        return binder.step("stack_columns", tensors, feed.shape, compute_type(feed.dtype))
    return tensors[0]


def _result_tensor(binder: Binder, tensor: Tensor) -> Tensor:
    """A row-major tensor in the caller's memory, written there directly where that is possible."""
    buffer = tensor.buffer
    if not (
        buffer.in_arena and buffer.parent is None and tensor.fills_buffer and tensor.is_dense()
    ):
        unknown = Tensor.unknown((), tensor.dtype)
        source, tensor = tensor, binder.empty(tensor.shape, tensor.dtype, [unknown])
        binder.copy(source, tensor)
    tensor.buffer.external = True
    return tensor


def _packed(step: Any, source: Tensor | None) -> Tensor:
    assert source is not None and source.buffer.array is not None
    layout = f"{source.offset} {source.shape} {source.strides} {step.packing}"
    pack = partial(step.pack, source.value)
    return Tensor.constant(weights.packed(source.buffer.array, layout, step.packed_bytes, pack))


def _describe(emitted: Emitted, step: Any) -> StepInfo:
    present = [operand for operand in emitted.operands if operand is not None]
    output = emitted.operands[3 if "post" in emitted.attributes else -1] or present[-1]
    if output.is_dense():
        layout = "plain"
    elif output.rank > 2 and output.is_dense(channels_last(output.rank)):
        layout = "channels-last"
    else:
        layout = "strided"
    name = emitted.attributes.get("function") or emitted.kernel
    precision = "int16" if emitted.kernel.startswith("int16_") else str(present[0].dtype)
    if emitted.kernel in ("dense", "convolution") and precision == "uint16":
        precision = "bfloat16"
    return StepInfo(
        op="+".join([name, *emitted.attributes.get("post", ())]),
        implementation=step.implementation or f"corert:{native.INSTRUCTION_SET}",
        output=f"{output.dtype}{list(output.shape)}",
        precision=precision,
        layout=layout,
        flops=emitted.flops,
        origins=emitted.node.origins if emitted.node else (),
    )
