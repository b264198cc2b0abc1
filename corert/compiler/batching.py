"""Works out how a job may put rows through a graph: together, or one at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from corert.compiler.builder import Value
from corert.compiler.independence import MixedError, Place, Slicing, row_places
from corert.compiler.passes.quantized_rows import scale_each_row
from corert.compiler.probe import ROWS, Facts, find_facts
from corert.compiler.rewriter import Rewriter, rewrite
from corert.runtime.binder import NodeError
from corert.runtime.program import Graph, Node, RowGraph, TensorSpec


def output_axes(facts: Facts, axes: Sequence[int]) -> list[int]:
    """The rows' axis in each output, where the guards of `facts.row_sizes` hold.

    Raises MixedError unless the graph keeps rows apart.
    """
    if not (facts.one and facts.several and (count := facts.row_sizes.labelled(ROWS))):
        raise MixedError(
            str(facts.batch_error or "the inputs' shapes do not show a free batch axis")
        )
    graph, rows = facts.graph, Slicing(facts.one, facts.several, facts.row_sizes, count)
    places = {name: Place(axis) for name, axis in zip(graph.inputs, axes, strict=True)}
    places = row_places(rows, places)
    if not all(rows.is_one_for_each(name, places[name].axis) for name in graph.outputs):
        raise MixedError("an output does not have one value for each row")
    return [places[name].axis for name in graph.outputs]


def row_graph(
    facts: Facts,
    specs: Sequence[TensorSpec],
    batch_axes: Mapping[str, int],
    results: Sequence[TensorSpec] = (),
) -> RowGraph:
    facts = scale_each_row(facts)
    graph, obstacle = facts.graph, None
    axes = [batch_axes.get(spec.name, 0) for spec in specs]
    try:
        outputs = output_axes(facts, axes)
    except MixedError as error:
        outputs, obstacle = [0] * len(graph.outputs), str(error)
    if any(axes) or any(outputs):
        r = Rewriter(graph, facts)
        inputs = [r.fresh() for _ in graph.inputs]
        for name, given, spec, axis in zip(graph.inputs, inputs, specs, axes, strict=True):
            order = (*range(1, axis + 1), 0, *range(axis + 1, len(spec.shape or ())))
            r.rename(name, r.add("transpose", given, axes=order) if axis else given)
        moved = [
            r.add(
                "transpose", name, axes=(axis, *range(axis), *range(axis + 1, facts.rank(old) or 0))
            )
            if axis
            else name
            for name, old, axis in zip(
                r.apply(lambda r, node: None), graph.outputs, outputs, strict=True
            )
        ]
        graph = r.graph(inputs, moved)
    batch = (1, *(spec.shape[axes[0]] for spec in specs[:1] if spec.shape))
    unbatched = frozenset(
        name
        for name, spec in zip(graph.outputs, results, strict=False)
        if obstacle and spec.shape and spec.shape[0] not in batch
    )
    guards = None if obstacle else facts.row_sizes.guards()
    return RowGraph(graph, tuple(axes), obstacle, guards, fixed_batch(specs), unbatched)


def fixed_batch(specs: Sequence[TensorSpec]) -> int | None:
    sizes = {spec.shape[0] if spec.shape else None for spec in specs}
    size = sizes.pop() if len(sizes) == 1 else None
    return size if isinstance(size, int) and size > 0 else None


def free_the_batch(
    facts: Facts, specs: Sequence[TensorSpec]
) -> tuple[Facts, tuple[TensorSpec, ...]] | None:
    """The same graph for any batch, if it was exported for one size and keeps its rows apart.

    Exporters write the size into reshapes. Each is changed so as to mean the same at that size.
    Only proof will do, since no graph is kept to fall back on.
    """
    if not fixed_batch(specs) or not facts.one or facts.sizes.guards():
        return None

    def relax(r: Rewriter, node: Node) -> Value | None:
        target = r.value(node.inputs[1]) if node.op == "reshape" else None
        shape = r.facts.shape(node.outputs[0])
        if target is None or not shape:
            return None
        if None not in shape[1:] and 0 not in shape:
            return r.add("reshape", node.inputs[0], r.constant([-1, *shape[1:]]))
        if shape[0] is not None and shape[:1] == (r.facts.shape(node.inputs[0]) or ())[:1]:
            return r.add("reshape", node.inputs[0], r.constant([0, *target[1:]]))
        return None

    graph: Graph = rewrite(facts.graph, facts, relax)
    free = tuple(replace(spec, shape=("batch", *(spec.shape or ())[1:])) for spec in specs)
    try:
        relaxed = find_facts(graph, free, {spec.name: 0 for spec in free})
        moved = any(output_axes(relaxed, [0] * len(free)))
        return None if moved or relaxed.row_sizes.guards() else (relaxed, free)
    except (MixedError, NodeError):
        return None
