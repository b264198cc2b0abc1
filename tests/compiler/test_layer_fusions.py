"""What is fused into convolution and matmul, and what must not be."""

import numpy as np
import pytest

import corert
from tests.graphs import assert_close, checked_steps, noise, save, work

IMAGE = {"x": noise(2, 8, 6, 8)}
CONV = "c = Conv<pads=[1,1,1,1]>(x, w)"
WEIGHTS = {"w": noise(8, 8, 3, 3)}


def image_model(tmp_path, body, outputs="float[n,8,6,8] y", **constants):
    return save(tmp_path, f"(float[n,8,6,8] x) => ({outputs}) {{ {body} }}", **WEIGHTS, **constants)


def test_batch_norm_residual_and_activation_become_one_step(tmp_path):
    body = f"r = Tanh(x) {CONV} b = BatchNormalization(c, s, t, m, v) a = Add(r, b) y = Relu(a)"
    s, t, m, v = (noise(8, seed=seed) for seed in range(4))
    path = image_model(tmp_path, body, s=s, t=t, m=m, v=v * v + 0.1)
    assert work(path, IMAGE) == ["tanh", "layer+sum+relu"]
    origins = {
        origin.split(":")[0] for step in checked_steps(path, IMAGE) for origin in step.origins
    }
    assert origins == {"Tanh", "Conv", "BatchNormalization", "Add", "Relu"}


@pytest.mark.parametrize(
    ("pads", "filler", "is_folded"),
    [
        ([0, 0, 1, 0, 0, 0, 1, 2], 0, True),
        ([0, 0, 1, 0, 0, 0, 1, 2], 1, False),
        ([0, 0, -1, 0, 0, 0, 3, 2], 0, False),
    ],
)
def test_zeros_padded_on_beforehand_become_the_convolutions_own(tmp_path, pads, filler, is_folded):
    text = """(float[n,8,6,8] x) => (float[n,8,7,9] y) {
        p = Pad(x, pads, filler) y = Conv<pads=[1,0,0,1]>(p, w) }"""
    path = save(tmp_path, text, pads=np.array(pads), filler=np.float32(filler), **WEIGHTS)
    (layer,) = (step for step in checked_steps(path, IMAGE) if step.flops)
    assert any(origin.startswith("Pad:") for origin in layer.origins) == is_folded


def test_a_scaled_sum_is_done_in_place(tmp_path):
    body = f"d = Conv(x, p) r = Relu(d) h = Mul(r, half) e = Sigmoid(h) s = Mul(e, half) {CONV} y = Add(c, s)"
    path = image_model(tmp_path, body, p=noise(8, 8, 1, 1), half=0.5)
    assert work(path, IMAGE)[-1] == "layer+sum"


def test_a_residual_that_is_needed_later_is_not_overwritten(tmp_path):
    body = f"d = Conv(x, p) r = Softmax<axis=1>(d) {CONV} y = Add(c, r) z = Sub(y, r)"
    path = image_model(tmp_path, body, "float[n,8,6,8] y, float[n,8,6,8] z", p=noise(8, 8, 1, 1))
    assert work(path, IMAGE) == ["layer", "softmax", "layer+add", "sub"]


def test_a_layer_does_not_overwrite_its_own_input(tmp_path):
    path = image_model(
        tmp_path, "r = Conv(x, p) c = Conv<pads=[1,1,1,1]>(r, w) y = Add(c, r)", p=noise(8, 8, 1, 1)
    )
    assert work(path, IMAGE) == ["layer", "layer+add"]


def test_the_callers_array_is_not_overwritten(tmp_path):
    path = save(
        tmp_path,
        "(float[n,4] x, float[n,4] r) => (float[n,4] y) { m = MatMul(x, w) y = Add(m, r) }",
        w=noise(4, 4),
    )
    feeds = {"x": noise(3, 4), "r": noise(3, 4, seed=1)}
    assert work(path, feeds) == ["layer+add"]
    assert np.array_equal(feeds["r"], noise(3, 4, seed=1))


def test_scale_and_shift_after_an_activation_join_the_chain(tmp_path):
    body = f"{CONV} r = Relu(c) m = Mul(r, s) a = Add(m, t) y = PRelu(a, slope)"
    path = image_model(
        tmp_path, body, s=noise(8, 1, 1), t=noise(8, 1, 1, seed=1), slope=noise(8, 1, 1, seed=2)
    )
    assert work(path, IMAGE) == ["layer+relu+mul+add+prelu"]


@pytest.mark.parametrize("follower", ["Relu(c)", "Add(c, bias)", "Mul(c, bias)"])
@pytest.mark.parametrize("other_use", ["z = Identity(c)", "z = Neg(c)"])
def test_a_result_with_another_use_is_not_fused(tmp_path, follower, other_use):
    outputs = "float[n,8,6,8] y, float[n,8,6,8] z"
    path = image_model(tmp_path, f"{CONV} y = {follower} {other_use}", outputs, bias=noise(8, 1, 1))
    assert work(path, IMAGE)[:2] == ["layer", follower.split("(")[0].lower()]
    assert "also used elsewhere" in corert.compile(path).program.declined[0]


def test_a_bias_on_the_wrong_axis_is_not_fused(tmp_path):
    path = image_model(tmp_path, f"{CONV} y = Add(c, bias)", bias=noise(8))
    assert work(path, IMAGE) == ["layer", "add"]
    assert "not one value for each channel" in corert.compile(path).program.declined[0]


def test_a_bias_for_each_row_of_a_matmul_is_not_fused(tmp_path):
    path = save(
        tmp_path,
        "(float[n,4,4] x) => (float[n,4,4] y) { m = MatMul(x, w) y = Add(m, b) }",
        w=noise(4, 4),
        b=noise(4, 1),
    )
    assert work(path, {"x": noise(2, 4, 4)}) == ["layer", "add"]


@pytest.mark.parametrize("implementation", ["onednn", "gemm"])
@pytest.mark.parametrize(
    "activation", ["Relu(m)", "Clip(m, zero, six)", "HardSigmoid(m)", "Max(m, zeros)"]
)
def test_nan_passes_through_an_activation_and_stays_in_its_row(
    tmp_path, activation, implementation
):
    text = f"(float[n,32] x) => (float[n,32] y) {{ m = MatMul(x, w) y = {activation} }}"
    path = save(tmp_path, text, w=noise(32, 32), zero=0.0, six=6.0, zeros=np.zeros(32, "f"))
    model, x = corert.compile(path, implementations={"MatMul": implementation}), noise(3, 32)
    clean = model.run({"x": x})["y"]
    x[1, 0] = np.nan
    for y in model.run({"x": x})["y"], model.run_rows({"x": list(x.T)})["y"]:
        assert np.isnan(y[1]).all()
        assert y[[0, 2]].min() == 0
        assert_close(y[[0, 2]], clean[[0, 2]])


def test_siblings_become_one_matmul(tmp_path):
    text = "(float[n,4] x) => (float[n,3] y, float[n,5] z) { y = Gemm(x, a, c) z = MatMul(x, b) }"
    path = save(tmp_path, text, a=noise(4, 3), b=noise(4, 5), c=noise(3))
    assert work(path, {"x": noise(2, 4)}) == ["layer"]


@pytest.mark.parametrize(
    ("joined", "outputs", "steps"),
    [
        ("p, q", "", ["layer+relu"]),
        ("q, p", "", ["layer", "layer", "relu"]),
        ("p, q", ", float[n,4,4,6] p", ["layer", "layer", "relu"]),
    ],
)
def test_split_convolutions_and_concat(tmp_path, joined, outputs, steps):
    body = f"a, b = Split<axis=1>(x) p = Conv(a, u, bias) q = Conv(b, v) j = Concat<axis=1>({joined}) y = Relu(j)"
    constants = {"u": noise(4, 4, 3, 3), "v": noise(4, 4, 3, 3, seed=1), "bias": noise(4)}
    assert (
        work(image_model(tmp_path, body, f"float[n,8,4,6] y{outputs}", **constants), IMAGE) == steps
    )


@pytest.mark.parametrize(
    ("size", "window", "also", "banded"),
    [
        (201, "pads=[1,1,1,1]", "", True),
        (201, 'auto_pad="SAME_UPPER", strides=[2,2]', "", True),
        (201, "dilations=[2,2], pads=[0,1,2,1]", "", True),
        (201, "pads=[1,1,1,1]", ", float[n,64,h,w] r", False),
        (20, "pads=[1,1,1,1]", "", False),
    ],
)
def test_a_large_1x1_and_depthwise_pair_runs_in_bands(tmp_path, size, window, also, banded):
    text = f"(float[n,4,h,w] x) => (float[n,64,a,b] y{also}) {{ c = Conv(x, p, s) r = Relu(c) y = Conv<group=64, {window}>(r, d, s) }}"
    path = save(tmp_path, text, p=noise(64, 4, 1, 1), d=noise(64, 1, 3, 3), s=noise(64))
    assert (len(work(path, {"x": noise(2, 4, size, size)})) > 2) == banded


def test_reshape_split_and_concat_copy_nothing(tmp_path):
    text = """(float[1,8] x) => (float[2,4] y) {
        a, b = Split<axis=1>(x) p = Neg(a) q = Abs(b) j = Concat<axis=1>(p, q) y = Reshape(j, shape) }"""
    steps = checked_steps(save(tmp_path, text, shape=[2, 4]), {"x": noise(1, 8)})
    assert [step.op for step in steps] == ["neg", "abs"]


def test_activations_stay_channels_last_between_layers(tmp_path):
    body = f"{CONV} p = MaxPool<kernel_shape=[1,1]>(c) e = Exp(p) m = Mul(e, c) y = Conv<pads=[1,1,1,1]>(m, w)"
    steps = checked_steps(image_model(tmp_path, body), {"x": noise(2, 8, 6, 8) / 10})
    assert [step.layout for step in steps] == ["channels-last"] * 6 + ["plain"]


def test_constants_are_folded(tmp_path):
    text = "(float[n,4] x) => (float[n,4] y) { t = Transpose(w) e = Exp(t) y = MatMul(x, e) }"
    assert work(save(tmp_path, text, w=noise(4, 4)), {"x": noise(2, 4)}) == ["layer"]
