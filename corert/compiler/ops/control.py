"""If, Loop and Scan."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ValueInfoProto

from corert.compiler.builder import Value
from corert.compiler.translator import Translator, UnsupportedError, onnx_op
from corert.runtime.operator import OPERATORS
from corert.runtime.program import Graph, Shape


def _cut(t: Translator, *bodies: GraphProto) -> tuple[tuple[Graph, ...], list[Value]]:
    """Each body as a graph of its own, and the outer values that follow their own inputs."""
    outer = [name for name in dict.fromkeys(t.scope.values()) if name and name not in t.constants]
    graphs = []
    for body in bodies:
        inputs = {each.name: t.fresh() for each in body.input}
        graph = t.graph(outer, t.inline_graph(body, inputs))
        graphs.append(replace(graph, inputs=tuple(inputs.values())))
    captured = [name for name in outer if any(name in graph.last_uses for graph in graphs)]
    return tuple(replace(each, inputs=(*each.inputs, *captured)) for each in graphs), captured


def _follows_from_shapes(t: Translator, names: Sequence[Value]) -> bool:
    """Whether binding computes these values, without running anything."""
    waiting, seen = list(names), {""}
    while waiting:
        if (name := waiting.pop()) in seen or name in t.constants:
            continue
        seen.add(name)
        node = t.producers.get(name)
        if node is None or OPERATORS[node.op].on_host or node.op == "if":
            return False
        if node.op not in ("shape", "zero_like"):
            waiting += node.inputs
    return True


@onnx_op("If")
def if_else(
    t: Translator, condition: Value, *, then_branch: GraphProto, else_branch: GraphProto
) -> Sequence[Value]:
    count = len(t.node.output)
    for branch in then_branch, else_branch:
        _check_counts(branch, 0, count)
    if (known := t.value(condition)) is not None:
        return t.inline_graph(then_branch if known.item() else else_branch, {})
    branches, captured = _cut(t, then_branch, else_branch)
    nodes = [node for branch in branches for node in branch.nodes]
    deciding = [
        name
        for node in nodes
        for index, name in enumerate(node.inputs)
        if index in OPERATORS[node.op].values
    ]
    bound = _follows_from_shapes(t, deciding) and not any(OPERATORS[n.op].on_host for n in nodes)
    return t.add_many(
        "if" if bound else "if_on_host", count, condition, *captured, branches=branches
    )


@onnx_op("Loop")
def loop(
    t: Translator,
    trips: Value | None = None,
    condition: Value | None = None,
    *state: Value,
    body: GraphProto,
) -> Sequence[Value]:
    count = len(t.node.output)
    _check_counts(body, len(state) + 2, max(count, len(state)) + 1)
    (graph,), captured = _cut(t, body)
    empty = [_empty_stack(t, each) for each in body.output[1 + len(state) :]]
    inputs = trips, condition, *state, *captured
    return t.add_many("loop", count, *inputs, body=graph, carried=len(state), empty=empty)


@onnx_op("Scan")
def scan(
    t: Translator,
    *inputs: Value,
    body: GraphProto,
    num_scan_inputs: int,
    directions: Shape = (),
    scan_input_axes: Shape = (),
    scan_input_directions: Shape = (),
    scan_output_axes: Shape = (),
    scan_output_directions: Shape = (),
) -> Sequence[Value]:
    count, old = len(t.node.output), t.opset < 9
    if old and inputs[0]:
        raise UnsupportedError("it has a length for each row")
    inputs = inputs[old:]
    carried = len(inputs) - num_scan_inputs
    if not 0 <= carried < len(inputs):
        raise ValueError(f"it cannot scan {num_scan_inputs} of {len(inputs)} inputs")
    _check_counts(body, len(inputs), max(count, carried))
    (graph,), captured = _cut(t, body)
    empty = [_empty_stack(t, each) for each in body.output[carried:]]
    reads = _ways(num_scan_inputs, scan_input_axes, scan_input_directions or directions)
    writes = _ways(len(empty), scan_output_axes, scan_output_directions)
    attributes = {
        "body": graph,
        "carried": carried,
        "reads": reads,
        "writes": writes,
        "empty": empty,
    }
    return t.add_many("scan_each" if old else "scan", count, *inputs, *captured, **attributes)


def _ways(count: int, axes: Shape, backwards: Shape) -> list[tuple[int, int]]:
    given = zip(range(count), axes or (0,) * count, backwards or (0,) * count, strict=True)
    return [(axis, -1 if backward else 1) for _, axis, backward in given]


def _check_counts(body: GraphProto, inputs: int, outputs: int) -> None:
    if (len({each.name for each in body.input}), len(body.output)) != (inputs, outputs):
        raise ValueError(f"its graph must have {inputs} inputs and {outputs} outputs")


def _empty_stack(t: Translator, output: ValueInfoProto) -> np.ndarray:
    declared = output.type.tensor_type
    shape = [size.dim_value for size in declared.shape.dim]
    return np.empty((0, *shape), t.dtype(declared.elem_type or 1))
