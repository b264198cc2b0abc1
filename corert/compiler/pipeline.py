"""From a model's file to its Program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import corert.compiler.ops  # noqa: F401  (fills the table of translations)
from corert.compiler.batching import free_the_batch, row_graph
from corert.compiler.builder import Value
from corert.compiler.independence import MixedError
from corert.compiler.ops.ml_view import tabular_view
from corert.compiler.packing import pack_tokens, takes_tokens
from corert.compiler.passes import PASSES
from corert.compiler.probe import ROWS, SEVERAL_ROWS, Facts, batch_axes, find_facts
from corert.compiler.rewriter import rewrite
from corert.compiler.source import Source, tensor_spec
from corert.compiler.translator import Translator
from corert.errors import ModelError
from corert.runtime.binder import NodeError
from corert.runtime.guards import Size
from corert.runtime.program import Graph, Program, Signature, TensorSpec
from corert.runtime.segment import make_steps


def compile_program(
    source: Source,
    outputs: Sequence[str] | None = None,
    pooling: Mapping[str, str] | None = None,
    optimise: bool = True,
) -> Program:
    """`outputs` chooses among the model's. `pooling` reduces some of them over their tokens."""
    signature, facts = translate(source, outputs, pooling or {})
    inputs, axes = signature.inputs, signature.row_axes
    declined: list[str] = []
    graph = facts.graph
    for rule in PASSES if optimise else ():
        graph = rewrite(graph, facts, rule, declined)
    guards = facts.sizes.guards() if optimise else None
    try:
        facts = Facts(graph, facts.probes)
        if facts.one:
            make_steps(facts.one.binder.steps, 1)
    except NodeError as error:
        raise _cannot_run(error) from error

    packed = None
    if optimise and takes_tokens(inputs):
        try:
            packed = pack_tokens(facts)
        except MixedError as error:
            declined.append(
                f"Tokens are not packed, so only texts of one length share a batch: {error}"
            )
    facts, inputs = free_the_batch(facts, inputs) or (facts, inputs)
    # A rewritten graph may hold only under its guards, so it can add nothing but the freed batch.
    results = tuple(
        spec if inputs is signature.inputs else _with_batch(spec, name, facts, inputs, axes)
        for spec, name in zip(signature.outputs, facts.graph.outputs, strict=True)
    )
    rows = row_graph(facts, inputs, axes, results)
    if rows.obstacle and not packed:
        declined.append(f"Rows run one at a time: {rows.obstacle}")
    return Program(
        **{**vars(signature), "inputs": inputs, "outputs": results},
        graph=facts.graph,
        guards=guards,
        rows=rows,
        packed=packed,
        example_shapes=None if facts.probes is None else tuple(facts.probes.one),
        declined=tuple(dict.fromkeys(declined)),
    )


def translate(
    source: Source, chosen: Sequence[str] | None, pooling: Mapping[str, str]
) -> tuple[Signature, Facts]:
    source = tabular_view(source)
    proto = source.proto.graph
    given = {tensor.name for tensor in proto.initializer}
    inputs = tuple(tensor_spec(value) for value in proto.input if value.name not in given)
    declared = {value.name: value for value in proto.output}
    if unknown := [name for name in (*(chosen or ()), *pooling) if name not in declared]:
        raise ModelError(
            f"The model has no output {unknown[0]!r}. Choose among: {', '.join(declared)}."
        )
    outputs = [tensor_spec(declared[name]) for name in chosen or declared]

    t = Translator(source)
    names = [t.fresh() for _ in inputs]
    translated = t.inline_graph(
        proto, {spec.name: name for spec, name in zip(inputs, names, strict=True)}
    )
    values = dict(zip((value.name for value in proto.output), translated, strict=True))
    for index, spec in enumerate(outputs):
        if spec.name in pooling:
            t.origins = (f"Pooling:{spec.name}",)
            values[spec.name] = _pool(t, values[spec.name], pooling[spec.name])
            outputs[index] = replace(spec, shape=spec.shape and spec.shape[:1] + spec.shape[2:])
    graph: Graph = t.graph(names, [values[spec.name] for spec in outputs])
    axes = batch_axes(inputs)
    try:
        facts = find_facts(graph, inputs, axes)
    except NodeError as error:
        raise _cannot_run(error) from error
    inferred = tuple(
        _inferred(*pair, facts, inputs, axes) for pair in zip(outputs, graph.outputs, strict=True)
    )
    metadata = {entry.key: entry.value for entry in source.proto.metadata_props}
    return Signature(inputs, inferred, metadata, source.digest(), source.files(), axes), facts


def _pool(t: Translator, x: Value, mode: str) -> Value:
    if mode in ("cls", "last"):
        return t.add("pick", x, axis=1, index=0 if mode == "cls" else -1, keep=False)
    if mode in ("mean", "max"):
        return t.add("reduce", x, t.integers([1]), kind=mode, keep=False, empty_is_none=False)
    raise ModelError(f"There is no pooling {mode!r}. Choose mean, cls, max or last.")


def _inferred(
    spec: TensorSpec,
    name: Value,
    facts: Facts,
    inputs: Sequence[TensorSpec],
    axes: Mapping[str, int],
) -> TensorSpec:
    """An output's sizes where they are proven to be fixed, and the file's names for the others."""
    shape = facts.row_sizes.shape(name)
    if shape is None or not facts.row_sizes.has_proven_rank(name):
        return _without_refuted_sizes(spec, name, facts)
    declared = spec.shape if spec.shape and len(spec.shape) == len(shape) else ("?",) * len(shape)
    sizes = tuple(
        size.factor if not size.symbols else given if isinstance(given, str) else "?"
        for size, given in zip(shape, declared, strict=True)
    )
    return _with_batch(replace(spec, shape=sizes), name, facts, inputs, axes)


def _without_refuted_sizes(spec: TensorSpec, name: Value, facts: Facts) -> TensorSpec:
    """The file's own word on an output, as far as no probe contradicts it."""
    shapes = [tensor.shape for each in facts.traces if (tensor := each.get(name))]
    if spec.shape is None or not shapes:
        return spec
    fitting = [shape for shape in shapes if len(shape) == len(spec.shape)]
    sizes = tuple(
        size if isinstance(size, str) or all(shape[axis] == size for shape in fitting) else "?"
        for axis, size in enumerate(spec.shape)
    )
    return replace(spec, shape=sizes if fitting else None)


def _with_batch(
    spec: TensorSpec,
    name: Value,
    facts: Facts,
    inputs: Sequence[TensorSpec],
    axes: Mapping[str, int],
) -> TensorSpec:
    """The axis that counts the rows gets the name that it has in the first input."""
    shape, rows = facts.row_sizes.shape(name), facts.row_sizes.labelled(ROWS)
    if shape is None or rows is None or spec.shape is None or len(spec.shape) != len(shape):
        return spec
    counts = facts.row_sizes.samples(rows)

    def counts_rows(size: Size) -> bool:
        alone = facts.row_sizes.sources(size) == facts.row_sizes.sources(rows)
        return facts.row_sizes.samples(size) == counts and (alone or SEVERAL_ROWS in counts)

    first = next(each for each in inputs if each.shape)
    batch = (first.shape or ())[axes[first.name]]
    sizes = (batch if counts_rows(x) else given for x, given in zip(shape, spec.shape, strict=True))
    return replace(spec, shape=tuple(sizes))


def _cannot_run(error: NodeError) -> ModelError:
    return ModelError(
        f"corert cannot run the model's {error}. Check the model, or export it again."
    )
