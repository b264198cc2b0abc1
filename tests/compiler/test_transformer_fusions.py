"""Normalisation, GELU and attention as exporters spell them, and look-alikes that are not those."""

import pytest

from tests.graphs import noise, save, work

X = {"x": noise(2, 5, 16) + 3}
NUMBERS = {"one": 1.0, "half": 0.5, "two": 2.0, "three": 3.0, "tiny": 1e-5, "root": 2**0.5}


def spelled(tmp_path, body, also="", **constants):
    text = f"(float[n,5,16] x) => (float[n,5,16] y{also}) {{ {body} }}"
    return work(save(tmp_path, text, opset=11, **NUMBERS, **constants), X)


def layer_norm(mean_axis=-1, variance_axis=-1):
    return f"""m = ReduceMean<axes=[{mean_axis}]>(x) d = Sub(x, m) p = Pow(d, two)
        v = ReduceMean<axes=[{variance_axis}]>(p) e = Add(v, tiny) s = Sqrt(e) u = Div(d, s)
        g = Mul(u, scale) y = Add(g, shift)"""


def test_layer_norm(tmp_path):
    assert spelled(tmp_path, layer_norm(), scale=noise(16), shift=noise(16, seed=1)) == [
        "layer_norm"
    ]


def test_rms_norm(tmp_path):
    body = "p = Mul(x, x) v = ReduceMean<axes=[2]>(p) e = Add(tiny, v) s = Sqrt(e) r = Div(one, s) u = Mul(x, r) y = Mul(scale, u)"
    assert spelled(tmp_path, body, scale=noise(16)) == ["layer_norm"]


def test_layer_norm_look_alikes(tmp_path):
    vectors = {"scale": noise(16), "shift": noise(16, seed=1)}
    assert spelled(tmp_path, layer_norm(mean_axis=1), **vectors) == ["reduce", "sub", "layer_norm"]
    assert "layer_norm" not in spelled(tmp_path, layer_norm(variance_axis=1), **vectors)
    assert spelled(tmp_path, layer_norm(), scale=noise(16), shift=noise(5, 1)) == [
        "layer_norm",
        "add",
    ]
    assert spelled(tmp_path, layer_norm(), ", float[n,5,16] u", **vectors) == [
        "layer_norm",
        "mul",
        "add",
    ]
    residual = layer_norm().replace("Add(g, shift)", "Add(g, x)")
    assert spelled(tmp_path, residual, **vectors) == ["layer_norm", "add"]


GATE = "d = Div(x, root) e = Erf(d) a = Add(e, one)"
CUBIC = "p = Pow(x, three) q = Mul(p, cubic) s = Add(x, q) u = Mul(s, slope) e = Tanh(u) a = Add(e, one)"


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (f"{GATE} m = Mul(x, a) y = Mul(m, half)", "gelu"),
        (f"{GATE} m = Mul(half, x) y = Mul(m, a)", "gelu"),
        (f"{GATE} m = Div(a, two) y = Mul(m, x)", "gelu"),
        (f"{CUBIC} m = Mul(x, half) y = Mul(m, a)", "gelu_tanh"),
        ("m = Mul(x, two) s = Sigmoid(m) y = Mul(s, x)", "swish"),
        ("s = HardSigmoid(x) y = Mul(x, s)", "hard_swish"),
    ],
)
def test_gated_activations(tmp_path, body, name):
    assert spelled(tmp_path, body, cubic=0.044715, slope=0.7978845608) == [name]


@pytest.mark.parametrize(
    "body",
    [
        f"{GATE} y = Mul(x, a)",
        f"{GATE} o = Neg(x) m = Mul(o, a) y = Mul(m, half)",
        f"{GATE.replace('root', 'two')} m = Mul(x, a) y = Mul(m, half)",
        f"{GATE.replace('one', 'two')} m = Mul(x, a) y = Mul(m, half)",
    ],
)
def test_gelu_look_alikes(tmp_path, body):
    assert "erf" in spelled(tmp_path, body)


def attention(tmp_path, middle, also="", tokens=9, depth=20):
    text = f"""(float[n,2,t,{depth}] q, float[n,2,t,{depth}] k, float[n,1,1,t] bias, bool[n,1,t,t] hidden)
        => (float[n,2,t,{depth}] y{also}) {{
        kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt) {middle} y = MatMul(p, k) }}"""
    feeds = {"q": noise(2, 2, tokens, depth), "k": noise(2, 2, tokens, depth, seed=1)}
    feeds |= {"bias": noise(2, 1, 1, tokens), "hidden": noise(2, 1, tokens, tokens) > 0}
    feeds["hidden"][0, 0, 0] = True
    constants = {"two": 2.0, "zero": 0.0, "lowest": -3.4e38, "low": -4.0, "never": float("-inf")}
    return work(save(tmp_path, text, **constants), feeds)


@pytest.mark.parametrize(
    "middle",
    [
        "p = Softmax(s)",
        "d = Div(s, two) a = Add(bias, d) p = Softmax(a)",
        "z = Shape(s) h = Expand(hidden, z) a = Where(h, lowest, s) p = Softmax(a)",
        "a = Where(hidden, never, s) m = Softmax(a) bad = IsNaN(m) p = Where(bad, zero, m)",
    ],
)
@pytest.mark.parametrize(("tokens", "depth"), [(1, 8), (9, 20), (70, 64), (33, 72)])
def test_attention(tmp_path, middle, tokens, depth):
    assert set(attention(tmp_path, middle, tokens=tokens, depth=depth)) - {"where"} == {"attention"}


@pytest.mark.parametrize(
    ("middle", "also"),
    [
        ("p = Softmax(s)", ", float[n,2,t,t] p"),
        ("p = Softmax(s)", ", float[n,2,t,t] s"),
        ("p = Softmax<axis=2>(s)", ""),
        ("a = Where(hidden, low, s) p = Softmax(a)", ""),
        ("a = Add(s, bias) d = Div(a, two) p = Softmax(d)", ""),
    ],
)
def test_attention_look_alikes(tmp_path, middle, also):
    assert "softmax" in attention(tmp_path, middle, also)
