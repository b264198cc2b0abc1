"""Our own Winograd and matrix kernels against ONNX Runtime, at awkward sizes and on two threads."""

import pytest

from corert.runtime.native import INSTRUCTION_SET
from tests.graphs import checked_steps, noise, save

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


@pytest.mark.parametrize("implementation", ["gemm", "onednn"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_matmul_post_ops(tmp_path, ending, implementation):
    text = f"(float[n,9] x, float[n,43] other) => (float[n,43] y) {{ c = MatMul(x, w) {ending} }}"
    path = save(tmp_path, text, 20, w=noise(9, 43), channel=noise(43), **BOUNDS)
    checked_steps(
        path,
        {"x": noise(31, 9), "other": noise(31, 43)},
        implementations={"MatMul": implementation},
    )


@pytest.mark.parametrize("implementation", ["winograd", "direct"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_convolution_post_ops(tmp_path, ending, implementation):
    text = f"(float[n,16,7,9] x, float[n,21,5,7] other) => (float[n,21,5,7] y) {{ c = Conv(x, w) {ending} }}"
    path = save(tmp_path, text, 20, w=noise(21, 16, 3, 3) / 5, channel=noise(21, 1, 1), **BOUNDS)
    feeds = {"x": noise(2, 16, 7, 9), "other": noise(2, 21, 5, 7)}
    steps = checked_steps(path, feeds, implementations={"Conv": implementation})
    if INSTRUCTION_SET != "baseline":  # Below AVX2, oneDNN has no fast kernel for some chains.
        assert not [step for step in steps if step.implementation.startswith("ref")]
