import numpy as np
import pyarrow as pa
import pytest

from corert import RefusedError, Scorer
from tests.columns import tiny

LOGITS = np.array([[1, 3, 2], [0.5, -2, -1], [-1, -3, -2]], np.float32)


def score(model, rows, **options):
    scored = Scorer(model, keep="", **options)(pa.table({"v": np.asarray(rows).tolist()}))
    return scored.to_pydict()


def classifier(folder, names, last="Identity", **config):
    width = len(names)
    config |= {"architectures": ["XForSequenceClassification"], "id2label": dict(enumerate(names))}
    graph = f"g (float[n,{width}] x) => (float[n,{width}] logits) {{ logits = {last}(x) }}"
    return tiny.save(folder, graph, files={"config.json": config})


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_labels_and_top_k_with_softmax_applied_once(tmp_path, last):
    results = score(classifier(tmp_path, "abc", last), LOGITS, top_k=2)
    assert list(results) == ["label", "score", "top_labels", "top_scores", "error"]
    assert results["label"] == ["b", "a", "a"]
    assert results["top_labels"] == [["b", "c"], ["a", "c"], ["a", "c"]]
    tiny.assert_close(results["score"], softmax(LOGITS).max(axis=1))
    tiny.assert_close(results["top_scores"], np.sort(softmax(LOGITS))[:, :0:-1])


def test_two_classes_get_a_probability_each(tmp_path):
    results = score(classifier(tmp_path, ["no", "yes"]), LOGITS[:, :2])
    both = np.transpose([results["probability_no"], results["probability_yes"]])
    tiny.assert_close(both, softmax(LOGITS[:, :2]))


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_number_is_two_classes(tmp_path, last):
    model = tiny.save(tmp_path, f"g (float[n,1] x) => (float[n,1] y) {{ y = {last}(x) }}")
    results = score(model, [[2.0], [-1.0]], task="classify", labels=["ham", "spam"])
    assert results["label"] == ["spam", "ham"]
    tiny.assert_close(results["score"], sigmoid(np.array([2, 1])))
    tiny.assert_close(results["probability_spam"], sigmoid(np.array([2, -1])))


def test_multi_label(tmp_path):
    model = classifier(tmp_path, "abc", problem_type="multi_label_classification")
    results = score(model, LOGITS)
    assert results["labels"] == [["a", "b", "c"], ["a"], []]
    tiny.assert_close(results["scores"], sigmoid(LOGITS))


def test_regression(tmp_path):
    model = classifier(tmp_path, ["stars"], problem_type="regression")
    assert score(model, [[4.5], [-7.0]]) == {"score": [4.5, -7], "error": [None, None]}


@pytest.mark.parametrize("task", ["classify", "embed"])
def test_nan_is_an_error_and_not_a_result(tmp_path, task):
    results = score(classifier(tmp_path, "abc"), [[np.nan, 0, 0], [0, 3, 4]], task=task)
    assert ["NaN" in results["error"][0], results["error"][1]] == [True, None]
    assert next(iter(results.values()))[0] is None


def test_raw_outputs_keep_their_types_and_shapes(tmp_path):
    graph = """g (float[n,4] x) => (float[n,2,2] grid, int64[n,1] best, bool[n,4] sign) {
        grid = Reshape(x, shape)
        best = ArgMax<axis=1>(x)
        sign = Greater(x, zero)
    }"""
    model = tiny.save(tmp_path, graph, {"shape": [-1, 2, 2], "zero": np.float32(0)})
    table = pa.table({"v": [[1, -2, 3, 0]]})
    scored = Scorer(model, keep=[])(table)
    assert scored.schema.types[:3] == [pa.list_(pa.float32()), pa.int64(), pa.list_(pa.bool_())]
    assert scored.schema.field("grid").metadata == {b"shape": b"[2, 2]"}
    assert list(scored.to_pylist()[0].values()) == [[1, -2, 3, 0], 2, [1, 0, 1, 0], None]
    chosen = Scorer(model, model_output="best", output_prefix="m_")(table)
    assert chosen.column_names == ["v", "m_best", "error"]
    with pytest.raises(RefusedError, match="It has 'grid', 'best', 'sign'"):
        Scorer(model, model_output="worst")(table)


def test_an_output_without_a_batch_axis_is_all_one_rows(tmp_path):
    graph = "g (float[n,3] x) => (int64[k,2] y) { found = NonZero(x) y = Transpose(found) }"
    results = score(tiny.save(tmp_path, graph), [[1, 0, 3], [0, 5, 0], [0, 0, 0]])
    assert results["y"] == [[0, 0, 0, 2], [0, 1], []]


@pytest.mark.parametrize("size", [1, 2])
def test_a_row_that_belies_the_declared_shape_is_an_error(tmp_path, size):
    graph = f"""g (float[1,3] x) => (int64[1,{size}] y) {{
        row = Squeeze(x, first) y = NonZero(row) }}"""
    model = tiny.save(tmp_path, graph, {"first": [0]})
    results = score(model, [[0, 5, 0], [1, 0, 3], [0, 0, 0]])
    assert results["y"] == ([1, None, None] if size == 1 else [None, [0, 2], None])
    assert "gave a row of shape [0]" in results["error"][2]


def test_a_shape_with_two_free_sizes_gets_a_column(tmp_path):
    results = Scorer(tiny.identity(tmp_path, "n,a,b"))(pa.table({"v": [[[1, 2]], [[1], [2]]]}))
    assert results["y_shape"].to_pylist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["a", "b"]}, "3 classes, but there are 2 labels"),
        ({"task": "raw", "top_k": 2}, "--top-k is for classify"),
        ({"prefix": "query: "}, "--prefix is for text"),
        ({"task": "embed", "pooling": "cls"}, "already pooled"),
        ({"task": "rank"}, "one of embed, classify, raw"),
        ({"topk": 1}, "Did you mean 'top_k'"),
    ],
)
def test_a_bad_setting_is_refused(tmp_path, options, message):
    with pytest.raises(RefusedError, match=message):
        score(classifier(tmp_path, "abc"), LOGITS, **options)
