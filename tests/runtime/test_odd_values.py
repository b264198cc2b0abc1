"""NaN, infinities and outliers end as in ONNX Runtime, and stay in their own row."""

import numpy as np
import pytest

import corert
from corert.runtime.profile import recorded_run
from tests.graphs import assert_close, judge, noise, save

ODD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e6, -9999, 0.5])
CONSTANTS = {"zero": 0.0, "six": 6.0, "slopes": np.linspace(0, 1, 64)}


def assert_same(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kernel", ["onednn", "gemm", "sparse"])
@pytest.mark.parametrize(
    "activation",
    [
        "Relu(m)",
        "Clip(m, zero, six)",
        "HardSigmoid(m)",
        "HardSwish(m)",
        "LeakyRelu<alpha=0.0>(m)",
        "PRelu(m, slopes)",
        "Gelu(m)",
        "Sigmoid(m)",
        "Elu(m)",
    ],
)
def test_values_that_arise_before_a_fused_activation(tmp_path, activation, kernel):
    text = f"""(float[n,1] a, float[n,1] b) => (float[n,64] y) {{
        x = Div(a, b) m = MatMul(x, w) y = {activation} }}"""
    path = save(tmp_path, text, opset=20, w=np.ones((1, 64)), **CONSTANTS)
    a = np.float32([1, 2, 3, 0, -4, 1, 5, 6, 7, -1, 3e38, -3e38, 8])[:, None]
    b = np.float32([1, 1, 1, 0, 1, 0, 1, 1, 1, 0, 1, 1, 1])[:, None]
    model = corert.compile(path, max_batch=3, implementations={"MatMul": kernel})
    assert_same(model.run_rows({"a": a, "b": b})["y"], judge(path)({"a": a, "b": b})["y"])


@pytest.mark.parametrize(
    "activation", ["Sigmoid(m)", "Clip(m, zero, six)", "Softplus(m)", "Elu(m)"]
)
@pytest.mark.parametrize(
    ("op", "choice"),
    [("Conv", "direct"), ("Conv", "gemm"), ("Conv", "ref"), ("ConvTranspose", "onednn")],
)
def test_each_kind_of_onednn_convolution_keeps_nan(tmp_path, op, choice, activation):
    text = (
        f"(float[n,3,4,4] x) => (float[n,3,4,4] y) {{ l = Log(x) m = {op}(l, w) y = {activation} }}"
    )
    path, x = save(tmp_path, text, w=noise(3, 3, 1, 1), **CONSTANTS), np.abs(noise(3, 3, 4, 4))
    x[0, 1, 2, 3], x[2, 0, 0, 0] = -1, 0
    model = corert.compile(path, max_batch=1, implementations={op: choice})
    assert_same(model.run_rows({"x": x})["y"], judge(path)({"x": x})["y"])


@pytest.mark.parametrize("ending", ["y = Sigmoid(m)", "s = Add(m, l) y = Sigmoid(s)"])
def test_a_classifier_of_one_output_keeps_nan(tmp_path, ending):
    text = f"(float[n,1] x) => (float[n,1] y) {{ l = Log(x) e = Expand(l, wide) m = MatMul(e, w) {ending} }}"
    path = save(tmp_path, text, w=np.abs(noise(16, 1)), wide=[1, 16])
    feeds = {"x": np.float32([[1], [-1], [0], [2], [np.nan], [3]])}
    for most in 1, 6:
        assert_same(corert.compile(path, most).run_rows(feeds)["y"], judge(path)(feeds)["y"])


@pytest.mark.parametrize("threads", [1, 2])
def test_one_nan_in_a_large_convolution_with_a_residual_sum(tmp_path, threads):
    text = """(float[n,8,64,64] x) => (float[n,8,64,64] y) {
        l = Log(x) c = Conv(l, w) d = Conv(c, w) s = Add(d, l) y = Clip(s, zero, six) }"""
    path = save(tmp_path, text, w=noise(8, 8, 1, 1), **CONSTANTS)
    model, x = corert.compile(path, threads=threads), np.abs(noise(2, 8, 64, 64)) + 1
    assert any("clip" in step.op.split("+")[1:] for step, _ in recorded_run(model, {"x": x}))
    x[1, 3, 63, 60] = -1
    assert_same(model.run({"x": x})["y"], judge(path)({"x": x})["y"])


def test_max_pooling_keeps_nan_and_infinities(tmp_path):
    text = "(float[n,9,4,4] x) => (float[n,9,2,2] y) { y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }"
    path, x = save(tmp_path, text), noise(len(ODD), 9, 4, 4)
    x[:, :, :2, :2] = ODD[:, None, None, None]
    expected = judge(path)({"x": x})["y"]
    # ONNX Runtime's kernels differ on these, so they are spelled out.
    expected[:, :, 0, 0] = np.maximum(ODD, np.finfo(np.float32).min)[:, None]
    x[0, 4, 2, 3] = expected[0, 4, 1, 1] = np.nan
    assert_same(corert.compile(path).run({"x": x})["y"], expected)


def test_layer_normalisation_of_rows_of_no_data_marks(tmp_path):
    text = "(float[n,32] x) => (float[n,32] y) { y = LayerNormalization(x, scale, shift) }"
    path = save(tmp_path, text, scale=noise(32), shift=noise(32, seed=1))
    x = np.repeat(ODD[:, None], 32, axis=1)
    assert_same(corert.compile(path).run({"x": x})["y"], judge(path)({"x": x})["y"])


def test_layer_normalisation_of_rows_with_a_large_common_part(tmp_path):
    text = "(float[n,48] x) => (float[n,48] y) { y = LayerNormalization(x, scale) }"
    path, x = save(tmp_path, text, scale=noise(48)), noise(20, 48) - np.float32(9999)
    assert_close(corert.compile(path).run({"x": x})["y"], judge(path)({"x": x})["y"])


def test_a_mask_that_overwrites_scores_hides_a_bad_key(tmp_path):
    text = """(float[n,5,4] q, float[n,4,5] k) => (float[n,5,4] y) {
        s = MatMul(q, k) a = Where(later, never, s) p = Softmax(a) y = MatMul(p, q) }"""
    path = save(tmp_path, text, later=np.triu(np.ones((5, 5), bool), 1), never=-np.inf)
    model, feeds = corert.compile(path), {"q": noise(3, 5, 4), "k": noise(3, 4, 5)}
    feeds["k"][:, 0, 4] = np.nan, np.inf, 1
    assert "attention" in [step.op for step, _ in recorded_run(model, feeds)]
    assert_same(model.run(feeds)["y"], judge(path)(feeds)["y"])


@pytest.mark.parametrize("how", ['mode="linear"', 'mode="linear", antialias=1'])
def test_resizing_spreads_infinity_as_far_as_onnx_runtime_does(tmp_path, how):
    text = f"(float[n,1,4,6] x) => (float[n,1,h,w] y) {{ y = Resize<{how}>(x, , scales) }}"
    path = save(tmp_path, text, opset=18, scales=[1, 1, 2.0, 2.0])
    x = np.where(np.eye(24), np.inf, 1).astype(np.float32).reshape(24, 1, 4, 6)
    got, wanted = corert.compile(path).run({"x": x})["y"], judge(path)({"x": x})["y"]
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(wanted))


@pytest.mark.parametrize(("filters", "size", "threads"), [(32, 16, 1), (70, 13, 2)])
@pytest.mark.parametrize("odd", [1e6, -9999, 3e38, np.inf, np.nan])
def test_winograd_keeps_an_outlier_to_its_neighbours(tmp_path, odd, filters, size, threads):
    text = f"""(float[n,40,{size},{size}] x) => (float[n,{filters},{size},{size}] y) {{
        c = Conv<pads=[1,1,1,1]>(x, w, b) y = Tanh(c) }}"""
    path = save(tmp_path, text, w=noise(filters, 40, 3, 3) / 40, b=noise(filters))
    model, clean = corert.compile(path, threads=threads), noise(5, 40, size, size)
    assert "winograd" in [step.op for step, _ in recorded_run(model, {"x": clean})]
    x = clean.copy()
    x[1, :, 5, 6] = x[2, 7, 0, size - 1] = x[3, 39, 8, 3] = x[4, 0, 6:, :] = odd
    got, wanted = model.run({"x": x})["y"], judge(path)({"x": x})["y"]
    np.testing.assert_array_equal(got[0], model.run({"x": clean})["y"][0])
    np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))
    for row in range(len(x)):
        assert_close(np.nan_to_num(got[row]), np.nan_to_num(wanted[row]))
