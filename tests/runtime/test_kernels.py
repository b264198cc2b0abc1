"""Our own kernels for layers against ONNX Runtime, at awkward sizes and on two threads."""

import numpy as np
import pytest

import corert
from corert.runtime.native import INSTRUCTION_SET
from tests.graphs import checked_steps, judge, noise, save

ENDINGS = [
    "y = Identity(c)",
    "y = Relu(c)",
    "y = Gelu(c)",
    'y = Gelu<approximate="tanh">(c)',
    "y = HardSwish(c)",
    "y = Clip(c, low, high)",
    "s = Sigmoid(c) y = Mul(c, s)",
    "y = Mish(c)",
    "a = LeakyRelu(c) y = PRelu(a, channel)",
    "r = Sin(other) a = Add(c, r) y = Relu(a)",
    "a = HardSigmoid(c) m = Mul(a, other) s = Mul(m, channel) y = Add(s, channel)",
]
BOUNDS = {"low": -1.0, "high": 2.0}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("images", "channels", "filters", "height", "width", "pads"),
    [
        (1, 16, 1, 3, 3, "0,0,0,0"),
        (3, 19, 37, 9, 14, "1,1,1,1"),
        (2, 64, 80, 7, 7, "0,2,1,0"),
        (2, 32, 32, 57, 54, "1,1,1,1"),
        (1, 72, 72, 40, 40, "4,1,1,5"),
    ],
)
def test_winograd_sizes(tmp_path, threads, images, channels, filters, height, width, pads):
    text = f"(float[n,{channels},h,w] x) => (float[n,{filters},a,b] y) {{ y = Conv<pads=[{pads}]>(x, k, bias) }}"
    path = save(tmp_path, text, k=noise(filters, channels, 3, 3), bias=noise(filters))
    feeds = {"x": noise(images, channels, height, width)}
    steps = checked_steps(path, feeds, threads=threads, implementations={"Conv": "winograd"})
    assert "winograd" in [step.op for step in steps]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(1, 1, 1), (7, 33, 21), (61, 300, 200), (500, 17, 70)]
)
def test_gemm_sizes(tmp_path, threads, rows, depth, width):
    text = f"(float[n,{depth}] x) => (float[n,{width}] y) {{ y = Gemm<transB=1>(x, w, bias) }}"
    path = save(tmp_path, text, w=noise(width, depth), bias=noise(width))
    steps = checked_steps(
        path, {"x": noise(rows, depth)}, threads=threads, implementations={"Gemm": "gemm"}
    )
    assert [step.op for step in steps] == ["gemm"]


@pytest.mark.parametrize("implementation", ["gemm", "sparse", "onednn"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_matmul_post_ops(tmp_path, ending, implementation):
    text = f"(float[n,9] x, float[n,43] other) => (float[n,43] y) {{ c = MatMul(x, w) {ending} }}"
    path = save(tmp_path, text, 20, w=noise(9, 43), channel=noise(43), **BOUNDS)
    checked_steps(
        path,
        {"x": noise(31, 9), "other": noise(31, 43)},
        implementations={"MatMul": implementation},
    )


@pytest.mark.parametrize("implementation", ["winograd", "sparse", "direct"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_convolution_post_ops(tmp_path, ending, implementation):
    text = f"(float[n,16,7,9] x, float[n,21,5,7] other) => (float[n,21,5,7] y) {{ c = Conv(x, w) {ending} }}"
    path = save(tmp_path, text, 20, w=noise(21, 16, 3, 3) / 5, channel=noise(21, 1, 1), **BOUNDS)
    feeds = {"x": noise(2, 16, 7, 9), "other": noise(2, 21, 5, 7)}
    steps = checked_steps(path, feeds, implementations={"Conv": implementation})
    if INSTRUCTION_SET != "baseline":  # Below AVX2, oneDNN has no fast kernel for some chains.
        assert not [step for step in steps if step.implementation.startswith("ref")]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((1, 1, 1, 1), (1, 1, 1, 1), "strides=[1,1]"),
        ((3, 70, 13, 11), (200, 70, 1, 1), "strides=[1,1]"),
        ((2, 130, 9, 14), (97, 130, 1, 1), "strides=[2,3]"),
        ((2, 64, 15, 15), (64, 64, 3, 3), "strides=[2,2], pads=[1,1,1,1]"),
        ((1, 33, 12, 10), (21, 33, 2, 5), "dilations=[3,1], pads=[4,0,1,6]"),
        ((4, 40, 50), (72, 40, 7), "strides=[3], pads=[3,2]"),
        ((2, 20, 4, 5, 6), (35, 20, 3, 1, 2), 'auto_pad="SAME_LOWER"'),
    ],
)
def test_sparse_convolution_sizes(tmp_path, threads, shape, kernel, attributes):
    sizes = ",".join(map(str, shape[1:]))
    results = ",".join(f"s{axis}" for axis in range(len(shape)))
    text = f"(float[n,{sizes}] x) => (float[{results}] y) {{ r = Relu(x) y = Conv<{attributes}>(r, k, bias) }}"
    path = save(tmp_path, text, k=noise(*kernel), bias=noise(kernel[0]))
    options = {"threads": threads, "implementations": {"Conv": "sparse"}}
    assert "sparse" in [step.op for step in checked_steps(path, {"x": noise(*shape)}, **options)]


def two_layers(tmp_path, activation, second):
    text = f"(float[n,8] x) => (float[n,130] y) {{ h = MatMul(x, first) a = {activation} y = MatMul(a, second) }}"
    return save(tmp_path, text, 20, first=noise(8, 100), second=second, zero=0.0, **BOUNDS)


@pytest.mark.parametrize(
    ("activation", "skips"),
    [
        ("Relu(h)", True),
        ("Clip(h, zero, high)", True),
        ("Clip(h, low, high)", False),
        ("Gelu(h)", False),
    ],
)
def test_zeros_are_skipped_after_an_activation_that_makes_them(tmp_path, activation, skips):
    steps = checked_steps(two_layers(tmp_path, activation, noise(100, 130)), {"x": noise(300, 8)})
    assert (steps[-1].op == "sparse") == skips


def test_skipping_zeros_keeps_nan_and_keeps_rows_apart(tmp_path):
    model = corert.compile(two_layers(tmp_path, "Relu(h)", noise(100, 130)))
    x = noise(70, 8)
    clean = model.run({"x": x})["y"]
    x[3], x[4] = np.nan, 0
    y = model.run({"x": x})["y"]
    assert np.isnan(y[3]).all()
    assert not y[4].any()
    np.testing.assert_array_equal(np.delete(y, [3, 4], 0), np.delete(clean, [3, 4], 0))


def test_zero_times_an_infinite_weight_is_nan(tmp_path):
    second = noise(100, 130)
    second[99, 5] = np.inf
    path, feeds = two_layers(tmp_path, "Relu(h)", second), {"x": noise(20, 8)}
    expected = np.isnan(judge(path)(feeds)["y"])
    assert expected.any()
    np.testing.assert_array_equal(np.isnan(corert.compile(path).run(feeds)["y"]), expected)
