"""Seeded random graphs on free lengths, NaN, infinities and outliers: each row as if alone."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from corert import backend
from tests.operators.free_graphs import FreeGrower
from tests.operators.graphs import Grower
from tests.operators.kit import compare_all, reference

QUICK = 90
TOLERANCE = 1e-4
LENGTHS = [1, 2, 5, 8, 13, 64, 101, 140]
ODD_VALUES = [np.nan, np.nan, np.inf, -np.inf, 1e6, -9999]


def with_sticky_maxima(model):
    """Whether ONNX Runtime's largest value is NaN depends on where the NaN lies. Here it is.

    Its pooling of minus infinity gives the lowest number, but not on every path. Here it does.
    """
    model, nodes = onnx.ModelProto.FromString(model.SerializeToString()), []
    numbers = {"nan": np.nan, "MaxPool": np.finfo(np.float32).min, "ReduceMax": -np.inf}
    for name, number in numbers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(number), name))
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type in ("MaxPool", "ReduceMax"):
            x, y = node.input[0], node.output[0]
            node.output[0] = f"{y} plain"
            spread = helper.make_node(node.op_type, [f"{y} ones", *node.input[1:]], [f"{y} any"])
            spread.attribute.extend(node.attribute)
            nodes += [
                helper.make_node("IsNaN", [x], [f"{y} marks"]),
                helper.make_node("Cast", [f"{y} marks"], [f"{y} ones"], to=onnx.TensorProto.FLOAT),
                spread,
                helper.make_node("Cast", [f"{y} any"], [f"{y} bad"], to=onnx.TensorProto.BOOL),
                helper.make_node("Max", [f"{y} plain", node.op_type], [f"{y} raised"]),
                helper.make_node("Where", [f"{y} bad", "nan", f"{y} raised"], [y]),
            ]
    graph = model.graph
    graph.CopyFrom(helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer))
    return model


def judged(run, feeds):
    """ONNX Runtime's outputs, each with what it gives for inputs that are moved a little."""
    random = np.random.default_rng(0)

    def moved(x):
        noise = 1 + 1e-5 * random.standard_normal(x.shape)
        return (x * noise).astype(x.dtype) if x.dtype.kind == "f" else x

    return [*zip(run(feeds), run({name: moved(x) for name, x in feeds.items()}), strict=True)]


def assert_agrees(got, wanted, nearby):
    """Past an outlier a graph may magnify rounding, on any engine. `nearby` shows by how much."""
    assert got.shape == wanted.shape
    finite = np.isfinite(wanted)
    if not np.array_equal(finite, np.isfinite(nearby)):
        return
    # Whether a sum that overflows both ways is NaN or infinite depends on its order.
    if np.abs(wanted[finite]).max(initial=0) < 1e15:
        np.testing.assert_array_equal(got[~finite], wanted[~finite])
    assert not np.isfinite(got[~finite]).any()
    got, wanted, nearby = (x[finite].astype(np.float64) for x in (got, wanted, nearby))
    size = max(np.linalg.norm(wanted), 0.1 * wanted.size**0.5)
    assert np.linalg.norm(got - wanted) <= TOLERANCE * size + 3 * np.linalg.norm(nearby - wanted)


def assert_row(model, results, row, expected):
    for spec, result, (wanted, nearby) in zip(
        model.outputs, results.values(), expected, strict=True
    ):
        for size, real in zip(spec.shape or (), wanted.shape, strict=spec.shape is not None):
            assert isinstance(size, str) or size == real, f"{spec} is {wanted.shape}"
        assert_agrees(result[row][None], wanted, nearby)


def spoil(grower, feeds):
    for x in feeds.values():
        for row in x[1::2]:
            place = [grower.random.integers(size) for size in row.shape]
            place[0] = grower.pick(place[0], slice(None)) if row.ndim > 1 else place[0]
            row[tuple(place)] = grower.pick(*ODD_VALUES)


def compare_rows(grower, run, model, feeds):
    spoil(grower, feeds)
    rows = range(len(next(iter(feeds.values()))))
    try:
        alone = [judged(run, {n: x[row : row + 1] for n, x in feeds.items()}) for row in rows]
        together = judged(run, feeds)
    except (Fail, InvalidArgument, RuntimeException):
        return {"not for this length"}
    results = model.run_rows(feeds)
    for row in rows:
        assert_row(model, results, row, alone[row])
    for got, expected in zip(model.run(feeds).values(), together, strict=True):
        assert_agrees(got, *expected)
    return {"not finite" for wanted, _ in together if not np.isfinite(wanted).all()}


def compare_sequences(grower, run, model):
    feeds = [grower.feeds(1, length) for length in LENGTHS * 2]
    (name,) = feeds[0]
    tokens = {name: np.concatenate([each[name][0] for each in feeds])}
    try:
        alone = [judged(run, each) for each in feeds]
    except (Fail, InvalidArgument, RuntimeException):
        return {"not for this length"}
    if any(len({x.shape[2:] for x, _ in output}) > 1 for output in zip(*alone, strict=True)):
        return {"fits no column"}
    results = model.run_sequences(tokens, LENGTHS * 2)
    for row, expected in enumerate(alone):
        assert_row(model, results, row, expected)
    if not (packed := model.program.packed):
        return set()
    always = not packed.guards or all(packed.guards.hold(((1, n),)) for n in LENGTHS)
    return {"packed" if always else "partly packed"}


def compare(seed):
    """Gives what the graph met on its way."""
    kind = ("fixed", "free", "tokens")[seed % 3]
    grower = Grower(seed) if kind == "fixed" else FreeGrower(seed, kind == "tokens")
    proto = grower.grow()
    run = reference(with_sticky_maxima(proto))
    model = backend.prepare(proto, threads=1 + (seed % 8 == 0)).model
    if seed % 4 == 1:
        convolution, product = grower.pick("winograd", "sparse"), grower.pick("gemm", "sparse")
        model.workspace.preferences = {"Conv": (convolution,), "MatMul": (product,)}
    program = model.program
    assert not program.guards or program.guards.hold(program.example_shapes)
    seen = {"rows alone" if program.rows.obstacle else "rows together"}
    if kind == "tokens":
        return seen | compare_sequences(grower, run, model)
    for rows in 2, 13:
        if kind == "free":
            feeds = grower.feeds(rows, grower.pick(*LENGTHS))
        else:
            feeds = {n: grower.numbers(rows, *x.shape[1:]) for n, x in grower.net.feeds.items()}
        seen |= compare_rows(grower, run, model, feeds)
    return seen


def test_random_graphs_agree_on_any_size_and_value():
    seen = compare_all(compare, range(QUICK))
    assert [kind for kind in ("not finite", "packed", "rows alone") if not seen[kind]] == []
    assert seen["rows together"] > 0.6 * QUICK
    assert seen["not for this length"] < 0.1 * QUICK


@pytest.mark.slow
def test_many_more_random_graphs():
    assert compare_all(compare, range(QUICK, 1000))["partly packed"]
