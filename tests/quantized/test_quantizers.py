"""Models as ONNX Runtime's quantiser and the hub write them."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

import corert
from tests.graphs import judge, noise, save
from tests.quantized.nets import steps_of

PICTURES = noise(12, 3, 12, 12)


def distance(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def picture_model(folder):
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w1, b1) r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv<pads=[1,1,1,1], group=16>(p, w2) l = LeakyRelu(d) c = Conv(l, w3, b1) s = Add(c, p)
        g = Sigmoid(s) m = Mul(g, s) j = Concat<axis=1>(m, p) v = AveragePool<kernel_shape=[2,2]>(j)
        q = GlobalAveragePool(v) f = Flatten(q) e = Gemm<transB=1>(f, w4, b1) h = MatMul(e, w5)
        y = Softmax(h)"""
    shapes = {
        "w1": (16, 3, 3, 3),
        "w2": (16, 1, 3, 3),
        "w3": (16, 16, 1, 1),
        "w4": (16, 32),
        "w5": (16, 6),
        "b1": (16,),
    }
    weights = {name: noise(*shape) / 4 for name, shape in shapes.items()}
    return save(
        folder, f"(float[n,3,12,12] x) => (float[n,6] y, float[n,16,6,6] m) {{{body}}}", **weights
    )


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [
        (QuantType.QUInt8, QuantType.QInt8, True),
        (QuantType.QInt8, QuantType.QInt8, False),
        (QuantType.QUInt8, QuantType.QUInt8, False),
    ],
)
def test_a_static_model_is_as_close_to_float32_as_on_onnx_runtime(
    tmp_path, form, activations, weights, per_channel
):
    original, path, feeds = picture_model(tmp_path), tmp_path / "int8.onnx", {"x": PICTURES}
    samples = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
    quantize_static(
        original,
        path,
        samples,
        form,
        per_channel=per_channel,
        activation_type=activations,
        weight_type=weights,
    )
    model = corert.compile(path)
    ours, theirs, exact = model.run_rows(feeds), judge(path)(feeds), judge(original)(feeds)
    for name in exact:
        assert distance(ours[name], exact[name]) < min(
            1.1 * distance(theirs[name], exact[name]), 0.1
        )
    assert model.program.rows.obstacle is None
    assert sum(step.startswith("int8_product") for step in steps_of(model, feeds)) == 4


def dynamic(original):
    path = original.with_name("int8.onnx")
    quantize_dynamic(original, path, weight_type=QuantType.QUInt8)
    return path


def test_a_dynamic_model_scales_each_row_by_itself(tmp_path):
    body = "c = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(c) f = Flatten(r) y = MatMul(f, v)"
    weights = {"w": noise(8, 3, 3, 3), "b": noise(8), "v": noise(1152, 5)}
    path = dynamic(save(tmp_path, f"(float[n,3,12,12] x) => (float[n,5] y) {{{body}}}", **weights))
    model, x = corert.compile(path), PICTURES.copy()
    assert distance(model.run({"x": x})["y"], judge(path)({"x": x})["y"]) < 1e-3
    x[1], x[2], x[3, 0, 0, 0], x[4, 1, 1, 1] = x[1] * 1e20, 0, np.nan, np.inf
    together = model.run_rows({"x": x})["y"]
    assert model.program.rows.obstacle is None
    assert np.isnan(together[3:5]).all()
    for row in 0, 1, 2, 5, 11:
        alone = {"x": x[row : row + 1]}
        np.testing.assert_array_equal(together[row], model.run_rows(alone)["y"][0])
        assert distance(together[row] * 1.0, judge(path)(alone)["y"][0].astype(float)) < 1e-3
    steps = ["dynamic_quantize", "int8_product+relu", "dynamic_quantize", "int8_product"]
    assert steps_of(model, {"x": x}) == steps


def test_a_dynamic_lstm_is_no_further_from_float32(tmp_path):
    text = """(float[5,n,6] x) => (float[5,2,n,4] y) {
        y = LSTM<hidden_size=4, direction="bidirectional">(x, w, r) }"""
    original, feeds = (
        save(tmp_path, text, w=noise(2, 16, 6), r=noise(2, 16, 4)),
        {"x": noise(5, 3, 6)},
    )
    path, exact = dynamic(original), judge(original)(feeds)["y"]
    assert onnx.load(path).graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert distance(corert.compile(path).run(feeds)["y"], exact) < distance(
        judge(path)(feeds)["y"], exact
    )


def test_the_hubs_text_model_runs_packed_and_ignores_batch_mates():
    from huggingface_hub import hf_hub_download

    original, path = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    model, random = corert.compile(path), np.random.default_rng(0)
    texts = [np.r_[101, random.integers(2000, 9000, size), 102] for size in (9, 0, 200, 31, 9, 60)]

    def embed(rows):
        ids = np.concatenate(rows)
        feeds = {"input_ids": ids, "token_type_ids": ids * 0}
        return model.run_sequences(feeds, list(map(len, rows)), "attention_mask")[
            "last_hidden_state"
        ]

    def peer(file):
        run = judge(file)
        feeds = (
            {"input_ids": x[None], "token_type_ids": x[None] * 0, "attention_mask": x[None] * 0 + 1}
            for x in texts
        )
        return np.concatenate([run(each)["last_hidden_state"][0] for each in feeds])

    together, exact = embed(texts), peer(original)
    assert model.program.packed
    assert [node.op for node in model.program.packed.body.nodes].count("int8_layer") == 24
    for row, text in enumerate(texts):
        np.testing.assert_array_equal(together[row], embed([text])[0])
    assert distance(together.values, exact) < 1.05 * distance(peer(path), exact)
