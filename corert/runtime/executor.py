"""Runs a graph: its segments natively, and what lies between them on the host."""

import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import numpy as np

import corert.runtime.ops  # noqa: F401  (fills the table of operators)
from corert.runtime.arena import Arena
from corert.runtime.binder import NodeError
from corert.runtime.columns import Feed, layout_of
from corert.runtime.mix import Mix
from corert.runtime.operator import OPERATORS
from corert.runtime.program import Graph, Node
from corert.runtime.segment import Segment, StepInfo
from corert.runtime.tensor import Tensor, addressable

MOST_BINDINGS = 128
MOST_BINDING_BYTES = 64 << 20


class Workspace:
    """What one worker's graphs share. One thread may use it at a time."""

    def __init__(
        self,
        threads: int = 1,
        preferences: Mapping[str, Sequence[str]] | None = None,
        mix: Mix | None = None,
    ) -> None:
        self.threads = threads
        self.preferences = preferences
        self.mix = mix
        self.arena = Arena()
        self.scratch = Arena()
        self.long_tail_seconds = 0.0
        self.record: list[tuple[StepInfo, float]] | None = None
        """While it is a list, each step that runs is added to it with its seconds."""
        self._executors: dict[Graph, Executor] = {}

    def executor(self, graph: Graph) -> "Executor":
        if graph not in self._executors:
            self._executors[graph] = Executor(graph, self)
        return self._executors[graph]

    def run(self, graph: Graph, inputs: Sequence[Feed]) -> list[np.ndarray]:
        return self.executor(graph).run(inputs)

    def close(self) -> None:
        """Free the memory now. Segments refer back to their workspace, which would keep it."""
        self._executors.clear()
        self.arena, self.scratch = Arena(), Arena()


class Executor:
    def __init__(self, graph: Graph, workspace: Workspace) -> None:
        self._graph = graph
        self._workspace = workspace
        self._segments: OrderedDict[object, Segment] = OrderedDict()

    def first_segment(self, feeds: Mapping[str, Feed]) -> Segment:
        return self._segment(None, 0, feeds, {})

    def run(self, inputs: Sequence[Feed]) -> list[np.ndarray]:
        """Outputs are row-major, and belong to the caller."""
        graph = self._graph
        feeds: dict[str, Feed] = {
            name: addressable(feed) if isinstance(feed, np.ndarray) else feed
            for name, feed in zip(graph.inputs, inputs, strict=True)
        }
        segment = self.first_segment(feeds)
        while True:
            values = {name: np.empty(t.shape, t.dtype) for name, t in segment.results.items()}
            segment.run(feeds, list(values.values()))
            values |= {name: np.asarray(feeds[fed]) for name, fed in segment.passed.items()}
            if segment.final:
                values |= {name: tensor.value.copy() for name, tensor in segment.known.items()}
                return [values[name] for name in graph.outputs]
            node, start = graph.nodes[segment.stop], segment.stop
            decided = {}
            if OPERATORS[node.op].on_host:
                known = {
                    name: segment.known[name].value for name in node.inputs if name in segment.known
                }
                arrays = [values.get(n, known.get(n, graph.constants.get(n))) for n in node.inputs]
                values.update(
                    zip(node.outputs, run_on_host(node, arrays, self._workspace), strict=False)
                )
                start += 1
            else:
                decided = {name: values.pop(name) for name in dict.fromkeys(segment.waits_for)}
            feeds = {n: array for n, array in values.items() if graph.last_uses.get(n, -1) >= start}
            segment = self._segment(segment, start, feeds, decided)

    def _segment(
        self,
        previous: Segment | None,
        start: int,
        feeds: Mapping[str, Feed],
        decided: Mapping[str, np.ndarray],
    ) -> Segment:
        key = (
            previous and previous.identity,
            *map(layout_of, feeds.values()),
            *((array.dtype, array.shape, array.tobytes()) for array in decided.values()),
        )
        segments = self._segments
        if key in segments:
            segments.move_to_end(key)
            return segments[key]
        known = {name: Tensor.constant(array.copy()) for name, array in decided.items()}
        segment = Segment(
            self._graph, start, feeds, (previous.known if previous else {}) | known, self._workspace
        )
        while segments and (
            len(segments) >= MOST_BINDINGS
            or sum(each.own_bytes for each in segments.values()) > MOST_BINDING_BYTES
        ):
            segments.popitem(last=False)
        segments[key] = segment
        return segment


def run_on_host(
    node: Node, arrays: Sequence[np.ndarray | None], workspace: Workspace
) -> list[np.ndarray]:
    operator = OPERATORS[node.op]
    started = time.perf_counter()
    try:
        given = operator.function(workspace, *arrays, **node.attributes)
    except (ValueError, IndexError, TypeError) as error:
        raise NodeError(node, error) from error
    results = [
        addressable(np.asarray(each))
        for each in (given if isinstance(given, tuple | list) else [given])
    ]
    if len(results) < len(node.outputs):
        raise NodeError(node, ValueError(f"it gave {len(results)} of {len(node.outputs)} outputs"))
    if operator.long_tail:
        seconds = time.perf_counter() - started
        workspace.long_tail_seconds += seconds
        if workspace.record is not None:
            first = results[0]
            output = f"{first.dtype}{list(first.shape)}"
            info = StepInfo(
                node.op, "numpy", output, str(first.dtype), "plain", 0, node.origins, True
            )
            workspace.record.append((info, seconds))
    return results
