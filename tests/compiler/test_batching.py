"""Each row gets what it would get alone, and rows share a call only where that is safe."""

import numpy as np
import pyarrow as pa
import pytest

import corert
from tests.graphs import assert_close, assert_rows_as_alone, judge, noise, save

CONSTANTS = {"zero": 0, "one": 1, "first": [0], "second": [1], "flat": [-1, 2], "back": [-1, 4]}
ROWS = "s = Shape(x) count = Gather(s, zero)"


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "m = ReduceMean<axes=[0]>(x) y = Add(x, m)",
        "m = ReduceMax(x) y = Div(x, m)",
        "y = CumSum(x, zero)",
        "t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)",
        f"{ROWS} f = Cast<to=1>(count) y = Mul(x, f)",
        f"{ROWS} r = Range(zero, count, one) u = Unsqueeze(r, second) f = Cast<to=1>(u) y = Add(x, f)",
        "t = Transpose(x) y = Reshape(t, back)",
        "f = Gather(x, first) y = Add(x, f)",
        "r = Reshape(x, flat) m = Softmax<axis=0>(r) y = Reshape(m, back)",
    ],
)
def test_a_graph_that_mixes_rows_runs_them_alone(tmp_path, body):
    path = save(tmp_path, f"(float[n,4] x) => (float[n,4] y) {{ {body} }}", **CONSTANTS)
    model = assert_rows_as_alone(path, {"x": noise(7, 4)})
    assert "one at a time" in model.program.declined[-1]


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=1>(x)",
        "t = Transpose(x) m = Softmax<axis=0>(t) y = Transpose(m)",
        "r = Reshape(x, flat) m = Softmax<axis=1>(r) y = Reshape(m, back)",
        "s = Shape(x) f = Cast<to=1>(one) e = Expand(f, s) y = Add(x, e)",
    ],
)
def test_a_graph_that_keeps_rows_apart_batches_them(tmp_path, body):
    path = save(tmp_path, f"(float[n,4] x) => (float[n,4] y) {{ {body} }}", **CONSTANTS)
    assert (
        assert_rows_as_alone(path, {"x": noise(23, 4)}, max_batch=4).program.rows.obstacle is None
    )


@pytest.mark.parametrize("size", [1, 4])
def test_a_fixed_batch_size_is_freed(tmp_path, size):
    text = (
        f"(float[{size},2,3] x) => (float[{size},5] y) {{ r = Reshape(x, shape) y = MatMul(r, w) }}"
    )
    model = corert.compile(save(tmp_path, text, shape=[size, -1], w=noise(6, 5)))
    x = noise(7, 2, 3)
    assert model.program.rows.obstacle is None
    assert_close(model.run({"x": x})["y"], x.reshape(7, 6) @ noise(6, 5))


def test_a_fixed_batch_that_mixes_rows_is_filled_with_the_row_itself(tmp_path):
    path = save(
        tmp_path, "(float[4,3] x) => (float[4,3] y) { m = ReduceMean<axes=[0]>(x) y = Add(x, m) }"
    )
    model, x = corert.compile(path), noise(4, 3)
    assert_close(model.run_rows({"x": x})["y"], 2 * x)
    assert_close(model.run({"x": x})["y"], judge(path)({"x": x})["y"])


def test_rows_on_another_axis(tmp_path):
    text = "(float[n,3] x, float[2,n,3] h) => (float[2,n,3] y) { y = Add(h, x) }"
    model, x, h = corert.compile(save(tmp_path, text)), noise(5, 3), noise(5, 2, 3)
    assert model.program.rows.obstacle is None
    assert_close(model.run_rows({"x": x, "h": h})["y"], h + x[:, None])


def test_an_output_with_no_batch_axis_belongs_to_the_row_whole(tmp_path):
    text = "(float[n,3] x) => (int64[found,2] y) { p = Relu(x) z = NonZero(p) y = Transpose(z) }"
    found = corert.compile(save(tmp_path, text)).run_rows(
        {"x": np.float32([[0, 5, 0], [1, 0, 1]])}
    )["y"]
    assert [found[0].tolist(), found[1].tolist()] == [[[0, 1]], [[0, 0], [0, 2]]]


def test_a_time_major_model_has_its_rows_on_the_axis_named_batch(tmp_path):
    text = """(float[steps,batch,3] x) => (float[1,batch,4] h) {
        all, h = RNN<hidden_size=4>(x, w, r) }"""
    path, x = save(tmp_path, text, w=noise(1, 4, 3), r=noise(1, 4, 4)), noise(9, 2, 3)
    expected = judge(path)({"x": x})["h"]
    assert_close(corert.compile(path, max_batch=2).run({"x": x})["h"], expected)
    scored = corert.Scorer(path, column="x")(pa.table({"x": x.swapaxes(0, 1).tolist()}))
    assert scored.schema.field("h").metadata == {b"shape": b"[1, 4]"}
    assert_close(np.float32(scored["h"].to_pylist()), expected[0])
