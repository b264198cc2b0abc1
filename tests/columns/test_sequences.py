import numpy as np
import onnxruntime
import pyarrow as pa
import pytest

from corert import RefusedError, Scorer
from tests.columns import tiny

CELL = """g (float[n,2] x, float[n,3] h_in) => (float[n,3] y, float[n,3] h_out) {
    fresh = MatMul(x, w)
    old = MatMul(h_in, r)
    both = Add(fresh, old)
    h_out = Tanh(both)
    y = Neg(h_out)
}"""
GRU = """g (float[n,2] x, float[1,n,3] h_in) => (float[n,3] y, float[1,n,3] h_out) {
    step = Unsqueeze(x, first)
    all, h_out = GRU<hidden_size=3, linear_before_reset=1>(step, w, r, "", "", h_in)
    y = Squeeze(h_out, first)
}"""
MODELS = {
    "rows first": (CELL, {"w": (2, 3), "r": (3, 3)}, (1, 3)),
    "rows second": (GRU, {"w": (1, 9, 2), "r": (1, 9, 3), "first": [0]}, (1, 1, 3)),
}
OPTIONS = {"state": {"h_in": "h_out"}, "sequence_key": "user"}


@pytest.mark.parametrize("kind", MODELS)
def test_each_key_starts_from_zero_and_a_bad_row_leaves_its_state(tmp_path, kind):
    graph, weights, shape = MODELS[kind]
    model = tiny.save(tmp_path, graph, weights)
    users = ["b", "b", "b", "b", "a", None, "c", "c", "c"]
    rows = np.random.default_rng(0).normal(size=(len(users), 2)).tolist()
    rows[1] = None
    table = pa.table({"user": users, "x": rows})
    scored = Scorer(model, **OPTIONS)(pa.concat_tables([table[:3], table[3:]]))

    session, states, expected = onnxruntime.InferenceSession(model / "model.onnx"), {}, []
    for user, row in zip(users, rows, strict=True):
        if user and row:
            state = states.get(user, np.zeros(shape, np.float32))
            y, states[user] = session.run(None, {"x": np.float32([row]), "h_in": state})
            expected.append(y[0])
    assert scored.column_names == ["user", "x", "y", "error"]
    assert np.flatnonzero(scored["error"].is_valid()).tolist() == [1, 5]
    tiny.assert_close(scored["y"].drop_null().to_pylist(), expected)


def test_a_key_whose_rows_are_apart_is_refused_by_name(tmp_path):
    model = tiny.save(tmp_path, *MODELS["rows first"][:2])
    with pytest.raises(RefusedError, match="user = 'ann'"):
        Scorer(model, **OPTIONS)(pa.table({"user": ["ann", "bo", "ann"], "x": [[0, 1]] * 3}))


def test_a_nan_cell_does_not_spoil_the_rest_of_its_sequence(tmp_path):
    graph = """g (float[n,1] x, float[n,1] h) => (float[n,1] total, float[n,1] y) {
        total = Add(x, h)
        y = Identity(total)
    }"""
    options = {"state": "h=total", "sequence_key": "key", "task": "classify", "activation": "none"}
    table = pa.table({"key": ["a"] * 3, "x": [1, np.nan, 2]})
    scored = Scorer(tiny.save(tmp_path, graph), **options)(table)
    assert scored["score"].to_pylist() == [1, None, 3]
    assert scored["error"][1].as_py().startswith("Column 'x' holds NaN")
