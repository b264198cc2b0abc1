"""What holds at the sizes that the compiler tries, and not at others, is never relied on."""

import json

import numpy as np
import pyarrow as pa
import pytest

import corert
from corert.runtime.custom import CUSTOM_OPS
from corert.runtime.profile import recorded_run
from tests.compiler.test_packing import CONSTANTS as ENCODER_CONSTANTS
from tests.compiler.test_packing import encoder, scored_as_alone
from tests.graphs import assert_close, assert_rows_as_alone, checked_steps, judge, noise, save

CONSTANTS = {"at0": [0], "at1": [1], "at2": [2], "nine": [9], "many": [200], "rest": [-1]}


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("y = Conv<strides=[300]>(x, kernel)", (5, None)),
        ("y = MaxPool<kernel_shape=[2], strides=[500]>(x)", (2, None)),
        ("y = Slice(x, at0, many, at2, many)", (2, None)),
        (
            "s = Shape<start=2>(x) h = Div(s, many) e = Add(h, at1) y = Slice(x, at0, e, at1)",
            (None, None),
        ),
        ("c = Conv<strides=[300]>(x, kernel) y = Flatten(c)", (None,)),
        ("c = Conv<strides=[300]>(x, kernel) g = GlobalMaxPool(c) y = Flatten(g)", (5,)),
    ],
)
def test_only_sizes_that_never_change_are_recorded(tmp_path, body, sizes):
    declared = ",".join("1" * len(sizes))
    text = f"(float[n,2,t] x) => (float[n,{declared}] y) {{ {body} }}"
    path = save(tmp_path, text, kernel=noise(5, 2, 3), **CONSTANTS)
    model = assert_rows_as_alone(path, {"x": noise(3, 2, 1000)})
    assert tuple(n if isinstance(n, int) else None for n in model.outputs[0].shape[1:]) == sizes
    assert model.program.rows.obstacle is None


def test_a_column_records_a_free_size_as_free(tmp_path):
    text = """(float[n,t] x) => (float[n,2,frames] y) {
        u = Unsqueeze(x, at1) y = Conv<strides=[100]>(u, kernel) }"""
    path, x = save(tmp_path, text, kernel=noise(2, 1, 4), **CONSTANTS), noise(3, 450)
    scored = corert.Scorer(path, column="x")(pa.table({"x": x.tolist()}))
    assert json.loads(scored.schema.field("y").metadata[b"shape"]) == [2, -1]
    assert_close(np.float32(scored["y"].to_pylist()), judge(path)({"x": x})["y"].reshape(3, -1))


def test_a_fixed_batch_is_freed_without_fixing_a_length(tmp_path):
    text = """(float[1,2,t] x) => (float[1,m] y) {
        c = Conv<strides=[300]>(x, kernel) y = Reshape(c, flat) }"""
    path = save(tmp_path, text, kernel=noise(5, 2, 3), flat=[1, -1])
    assert assert_rows_as_alone(path, {"x": noise(3, 2, 1000)}).program.rows.obstacle is None


@pytest.mark.parametrize(
    "body",
    [
        "k = Div(count, nine) f = Cast<to=1>(k) y = Add(x, f)",
        "k = Max(count, nine) f = Cast<to=1>(k) y = Mul(x, f)",
        "k = Div(count, nine) y = Slice(x, k, many, at1)",
        "k = Min(count, nine) d = Sub(count, k) p = Concat<axis=0>(at0, d, at0, at0) y = Pad(x, p)",
        "c = Squeeze(count) z = Squeeze(at0) o = Squeeze(at1) r = Range(z, c, o) k = Div(r, nine) u = Unsqueeze(k, at1) f = Cast<to=1>(u) y = Add(x, f)",
        """big = Greater(count, nine) y = If(big) <then_branch = a () => (float[n,4] p) { p = Neg(x) },
            else_branch = b () => (float[n,4] q) { q = Abs(x) }>""",
        # Rows stay apart up to eight, and then share a line.
        """k = Div(count, nine) e = Add(k, at1) lines = Div(count, e) s = Concat<axis=0>(lines, rest)
        r = Reshape(x, s) m = Softmax(r) back = Shape(x) y = Reshape(m, back)""",
    ],
)
def test_the_batch_size_as_a_number_is_that_of_a_row_alone(tmp_path, body):
    text = f"(float[n,4] x) => (float[n,w] y) {{ count = Shape<end=1>(x) {body} }}"
    path, feeds = save(tmp_path, text, **CONSTANTS), {"x": noise(16, 4)}
    assert_rows_as_alone(path, feeds)
    checked_steps(path, feeds)


def test_attention_whose_scale_changes_with_long_inputs(tmp_path):
    text = """(float[n,t,4] x) => (float[n,t,4] y) {
        t = Shape<start=1, end=2>(x) w = Max(t, many) f = Cast<to=1>(w)
        k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) a = Div(s, f) p = Softmax(a) y = MatMul(p, x) }"""
    path = save(tmp_path, text, **CONSTANTS)
    assert "attention" in [step.op for step in checked_steps(path, {"x": 9 * noise(2, 150, 4)})]
    checked_steps(path, {"x": 9 * noise(2, 400, 4)})
    assert_rows_as_alone(path, {"x": 9 * noise(2, 400, 4)})


def test_fusions_on_a_width_that_grows_with_long_inputs(tmp_path):
    text = """(float[n,5,t] x) => (float[n,5,w] y) {
        c = Slice(x, at0, far, at2, many) k = Transpose<perm=[0,2,1]>(c) s = MatMul(c, k)
        p = Softmax(s) m = MatMul(p, c) l = LayerNormalization(m, unit) y = Add(l, unit) }"""
    path = save(tmp_path, text, far=[10**6], unit=[1.0], **CONSTANTS)
    for length in 70, 900:
        assert_rows_as_alone(path, {"x": noise(2, 5, length)})


def test_a_rank_that_changes_with_a_length_of_one(tmp_path):
    text = """(float[2,3,t] x) => (float[2,3,t] y) {
        s = Squeeze(x) b = BatchNormalization(s, u, u, u, u) shape = Shape(x) y = Reshape(b, shape) }"""
    path = save(tmp_path, text, u=[1.0, 2.0, 3.0])
    for length in 1, 4:
        checked_steps(path, {"x": noise(2, 3, length)})


@pytest.mark.parametrize(
    "ending",
    [
        "k2 = Div(length, window) lf = Cast<to=1>(k2) y = Add(h, lf)",
        "k2 = Max(length, window) lf = Cast<to=1>(k2) y = Div(h, lf)",
    ],
)
def test_a_length_as_a_number_under_packing(tmp_path, ending):
    model = scored_as_alone(encoder(tmp_path, ending=ending))
    assert model.program.packed.guards.hold(((1, 19),) * 2)


def test_a_graph_that_cuts_long_sequences_itself(tmp_path):
    text = """(int64[n,t] ids, int64[n,t] mask) => (float[n,16] y) {
        kept = Slice(ids, first, most, second) e = Gather(table, kept) m = MatMul(e, w)
        p = ReduceMean<axes=[1], keepdims=0>(m) y = Reshape(p, flat) }"""
    path = save(tmp_path, text, most=[30], flat=[0, -1], **ENCODER_CONSTANTS)
    assert scored_as_alone(path).program.packed


def test_ordinary_graphs_keep_their_fusions_at_every_length(tmp_path):
    model = corert.compile(encoder(tmp_path))
    for length in 1, 2, 300:
        feeds = dict.fromkeys(["ids", "mask"], np.ones((2, length), np.int64))
        assert "attention" in [step.op for step, _ in recorded_run(model, feeds)]


def test_a_custom_op_that_now_gives_another_shape_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setitem(CUSTOM_OPS, ("own", "Some"), None)
    path = save(tmp_path, "(float[n,4] x) => (float[n,w] y) { y = own.Some(x) }")
    for width in 2, 3:
        corert.register_op("own", "Some", lambda x, width=width: x[:, :width], rowwise=True)
        assert corert.compile(path).outputs[0].shape == ("n", width)
