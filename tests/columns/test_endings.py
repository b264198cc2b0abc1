"""A graph's own activation is found whatever lies behind it, and so is its last layer."""

import logging

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest
from onnxruntime import quantization

from corert import RefusedError, Scorer
from tests.columns import tiny

ROWS = np.random.default_rng(1).normal(size=(30, 3)).astype("f")
TABLE = pa.table({"v": ROWS.tolist()})
NUMBERS = {"one": 1.0, "two": 2.0, "half": 0.5, "five": 5.0, "tiny": 1e-7}


def network(folder, ending, width, made=None, files=None):
    """Two dense layers, whose features are `h` and whose logits are `z`, and then `ending`."""
    layers = "a = MatMul(x, u) h = Tanh(a) m = MatMul(h, w) z = Add(m, b)"
    graph = f"g (float[n,3] x) => (float[n,{made or width}] y) {{ {layers} {ending} }}"
    weights = {"u": (3, 4), "w": (4, width), "b": (width,), "axis": [1], "end": [2]}
    weights |= {name: np.float32(number) for name, number in NUMBERS.items()}
    return tiny.save(folder, graph, weights, files)


def graph_gives(folder, name="y"):
    model = onnx.load(folder / "model.onnx")
    if name != "y":
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return np.array([session.run([name], {"x": row[None]})[0][0] for row in ROWS])


def written(folder):
    """The score of each class, in order."""
    scored = Scorer(folder, task="classify", top_k=9)(TABLE).to_pydict()
    order = np.argsort(scored["top_labels"], axis=1)
    return np.take_along_axis(np.array(scored["top_scores"]), order, axis=1)


ENDINGS = {
    "1 - p beside p": ("p = Sigmoid(z) q = Sub(one, p) y = Concat<axis=1>(q, p)", 1, 2),
    "one class of a softmax": ("p = Softmax(z) y = Slice(p, axis, end, axis)", 2, 1),
    "clipped": ("p = Softmax(z) y = Clip(p, tiny, one)", 3, 3),
    "exp of a log": ("l = LogSoftmax(z) y = Exp(l)", 3, 3),
    "softmax, spelled out": ("e = Exp(z) s = ReduceSum(e, axis) y = Div(e, s)", 3, 3),
    "sigmoid, spelled out": ("o = Neg(z) e = Exp(o) d = Add(e, one) y = Reciprocal(d)", 3, 3),
    "an ensemble": ("p = Softmax(z) q = Softmax(m) s = Add(p, q) y = Div(s, two)", 3, 3),
    "hard": ("y = HardSigmoid(z)", 1, 1),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_probabilities_are_written_as_the_graph_gives_them(tmp_path, name):
    expected = graph_gives(network(tmp_path, *ENDINGS[name]))
    if expected.shape[1] == 1:
        expected = np.hstack([1 - expected, expected])
    tiny.assert_close(written(tmp_path), expected)


def test_both_sides_of_one_sigmoid_rule_each_other_out(tmp_path):
    scored = Scorer(network(tmp_path, *ENDINGS["1 - p beside p"]), task="classify")(TABLE)
    assert "labels" not in scored.column_names


def test_logs_of_probabilities_are_raised(tmp_path):
    network(tmp_path, "p = Sigmoid(z) y = Log(p)", 3)
    tiny.assert_close(written(tmp_path), np.exp(graph_gives(tmp_path)))


def test_a_sigmoid_on_another_scale_is_a_regression(tmp_path):
    scored = Scorer(network(tmp_path, "p = Sigmoid(z) y = Mul(p, five)", 1), task="classify")(TABLE)
    assert scored.column_names == ["v", "score", "error"]
    tiny.assert_close(scored["score"].to_pylist(), graph_gives(tmp_path))


def test_a_gate_is_not_an_activation(tmp_path):
    logits = graph_gives(network(tmp_path, "p = Sigmoid(z) y = Mul(p, z)", 3))
    tiny.assert_close(written(tmp_path), np.exp(logits) / np.exp(logits).sum(1, keepdims=True))


def quantise(folder, how):
    class Sample(quantization.CalibrationDataReader):
        batches = iter([{"x": ROWS}])

        def get_next(self):
            return next(self.batches, None)

    path = folder / "model.onnx"
    # Without VNNI, ONNX Runtime saturates on weights of the full range.
    logging.disable(logging.WARNING)
    if how == "dynamic":
        quantization.quantize_dynamic(path, path, reduce_range=True)
    else:
        unsigned = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
        layout = quantization.QuantFormat[how]
        quantization.quantize_static(path, path, Sample(), quant_format=layout, **unsigned)
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("how", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("activation", ["Sigmoid", "Softmax"])
def test_a_quantised_classifier(tmp_path, how, activation):
    network(tmp_path, f"y = {activation}(z)", 3, files={"labels.json": list("012")})
    features = graph_gives(tmp_path, "h")
    quantise(tmp_path, how)
    assert abs(written(tmp_path) - graph_gives(tmp_path)).max() < 0.02
    embeddings = Scorer(tmp_path, task="embed", normalize=False)(TABLE)["embedding"].to_pylist()
    assert abs(np.array(embeddings) - features).max() < 0.1


def test_features_come_from_a_model_with_external_data(tmp_path):
    features = graph_gives(network(tmp_path, "y = Softmax(z)", 3), "h")
    model, path = onnx.load(tmp_path / "model.onnx"), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="own.bin", size_threshold=40)
    scored = Scorer(tmp_path, task="embed")(TABLE)
    tiny.assert_close(scored["embedding"].to_pylist(), list(map(tiny.unit, features)))


def test_the_names_of_its_classes_mark_a_classifier(tmp_path):
    files = {"config.json": {"id2label": dict(enumerate("abc"))}}
    features = graph_gives(network(tmp_path, "y = Identity(z)", 3, files=files), "h")
    scored = Scorer(tmp_path, task="embed", normalize=False)(TABLE)
    tiny.assert_close(scored["embedding"].to_pylist(), features)


def test_a_classifier_with_no_one_last_layer_has_no_embedding(tmp_path):
    network(tmp_path, "k = MatMul(a, w) y = Add(z, k)", 3, files={"labels.json": list("abc")})
    with pytest.raises(RefusedError, match="one dense layer"):
        Scorer(tmp_path, task="embed")(TABLE)
