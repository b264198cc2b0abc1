import numpy as np
import pytest

from corert import InputError, backend
from corert.runtime import binder
from corert.runtime.ops import control
from tests.operators.kit import batches_rows, check, check_rows, floats, ops_of, parse

SQUEEZE_IF_ONE = """
g (float[batch, n, 3] x) => (float[] y) <int64[1] one = {1}> {
    size = Shape <start = 1, end = 2> (x)
    single = Equal (size, one)
    z = If (single) <
        then_branch = yes () => (float[] a) { a = Squeeze (x, one) },
        else_branch = no () => (float[] b) { b = Identity (x) }>
    y = Relu (z)
}"""

BY_SIGN = """
g (float[batch, 4] x) => (float[] y) <float zero = {0}> {
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater (total, zero)
    y = If (positive) <
        then_branch = yes () => (float[] a) { a = Tanh (x) },
        else_branch = no () => (float[] b) { %s }>
}"""

DOUBLING = """
g (float[batch, 2] x, int64 trips) => (float[] y, float[] all)
  <float limit = {100}, bool go = {1}> {
    y, all = Loop (trips, go, x) <body = body (int64 i, bool on, float[batch, 2] v) =>
            (bool more, float[batch, 2] next, float[2] peak) {
        step = Cast <to = 1> (i)
        twice = Add (v, v)
        shifted = Add (twice, step)
        next = Add (shifted, x)
        axis = Constant <value_ints = [0]> ()
        peak = ReduceMax <keepdims = 0> (next, axis)
        top = ReduceMax <keepdims = 0> (next)
        more = Less (top, limit)
    }>
}"""

ENDLESS = """
g (float[1] x) => (float[] y) <bool go = {1}, int64 few = {60}> {
    y = Loop (%s, go, x) <body = outer (int64 i, bool on, float[1] v) => (bool on, float[1] w) {
        w = Loop (few, go, v) <body = inner (int64 j, bool up, float[1] a) =>
                (bool up, float[1] b) {
            b = Neg (a)
        }>
    }>
}"""


def without_ranks(text, opset=21):
    model = parse(text, opset)
    branches = [
        each.g for node in model.graph.node if node.op_type == "If" for each in node.attribute
    ]
    for graph in model.graph, *branches:
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize("size", [1, 4])
def test_a_branch_chosen_by_shapes_stays_in_one_native_call(size):
    feeds = {"x": floats(5, size, 3)}
    model = without_ranks(SQUEEZE_IF_ONE)
    compiled = check(model, feeds)
    graph = compiled.program.graph
    assert compiled.workspace.executor(graph).first_segment({graph.inputs[0]: feeds["x"]}).final
    assert batches_rows(compiled)
    check_rows(model, feeds, compiled)


@pytest.mark.parametrize(
    ("otherwise", "op"),
    [
        ("b = Mul (x, total)", "if"),
        (
            "d = NonZero (x) e = Cast <to = 1> (d) f = ReduceSum (e) b = Add (x, f)",
            "if_on_host",
        ),
    ],
)
def test_a_branch_chosen_by_data_is_chosen_for_each_row(otherwise, op):
    model, x = without_ranks(BY_SIGN % otherwise), floats(8, 4)
    check(model, {"x": -x})
    compiled = check(model, {"x": x})
    assert op in ops_of(compiled)
    check_rows(model, {"x": x}, compiled)


def test_a_branch_on_the_batch_size_does_not_batch_rows():
    model = without_ranks("""
    g (float[batch, 3] x) => (float[] y) <int64[1] four = {4}> {
        size = Shape <end = 1> (x)
        many = Greater (size, four)
        y = If (many) <
            then_branch = yes () => (float[] a) { a = Neg (x) },
            else_branch = no () => (float[] b) { b = Identity (x) }>
    }""")
    feeds = {"x": floats(9, 3)}
    check_rows(model, feeds, check(model, feeds))


@pytest.mark.parametrize("trips", [0, 1, 3, 1 << 62])
def test_a_loop_ends_by_its_count_or_its_condition(trips):
    check(without_ranks(DOUBLING), {"x": np.abs(floats(3, 2)), "trips": np.array(trips)})


@pytest.mark.parametrize("trips", ['""', "few"])
def test_loops_that_go_on_are_stopped(trips, monkeypatch):
    monkeypatch.setattr(control, "MOST_ITERATIONS", 1000)
    with pytest.raises(InputError, match="not ended after 1,000 iterations"):
        backend.run_model(without_ranks(ENDLESS % trips), [floats(1)])


def test_a_loop_that_stacks_too_much_is_stopped(monkeypatch):
    monkeypatch.setattr(binder, "LARGEST_TENSOR_BYTES", 1 << 16)
    model = without_ranks("""
    g (float[1000] x) => (float[] all) <bool go = {1}, int64 trips = {1000}> {
        all = Loop (trips, go) <body = each (int64 i, bool on) => (bool on, float[1000] y) {
            y = Neg (x)
        }>
    }""")
    with pytest.raises(InputError, match=r"shape \[17, 1000\] cannot be held"):
        backend.run_model(model, [floats(1000)])


def test_scan_along_any_axis_in_either_direction():
    model = without_ranks("""
    g (float[batch, 2] first, float[batch, 5, 2] x) => (float[] last, float[] all) {
        last, all = Scan (first, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = body (float[batch, 2] state, float[batch, 2] item) =>
                    (float[batch, 2] next, float[batch, 2] shown) {
                mixed = Add (state, item)
                next = Tanh (mixed)
                shown = Mul (next, first)
            }>
    }""")
    feeds = {"first": floats(3, 2), "x": floats(3, 5, 2)}
    check_rows(model, feeds, check(model, feeds))
