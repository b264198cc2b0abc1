from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from corert import RefusedError, Scorer
from tests.columns import tiny

ROWS = np.random.default_rng(1).normal(size=(50, 3)).astype(np.float32)


def fed(model, columns, **options):
    """What an identity model was fed, and the errors."""
    scored = Scorer(model, **options)(pa.table(columns))
    return scored["y"].to_pylist(), scored["error"].to_pylist()


def test_feature_columns_in_chunks_match_the_row_alone(tmp_path):
    model = tiny.linear(tmp_path)
    table = pa.table({"id": range(50), "f1": ROWS[:, 0], "f2": ROWS[:, 1], "f10": ROWS[:, 2]})
    chunked = pa.concat_tables([table[:7], table[7:7], table[7:]])
    scored = Scorer(model, column="f*", max_batch=16)(chunked)
    tiny.assert_close(scored["y"].to_pylist(), [tiny.alone(model, x=row)[0] for row in ROWS])


def test_a_row_does_not_depend_on_its_batch_mates(tmp_path):
    model = tiny.linear(tmp_path)
    rows = [[np.nan] * 3, ROWS[0].tolist(), [3e38, -3e38, np.inf]]
    results, errors = fed(model, {"x": rows})
    tiny.assert_close([results[1]], tiny.alone(model, x=ROWS[0]))
    assert errors == [None] * 3


def test_the_order_of_features_is_explicit(tmp_path):
    model, columns = tiny.identity(tmp_path), {"f1": [1], "f10": [10], "f2": [2]}
    assert fed(model, columns, column=["f2", "f10", "f1"])[0] == [[2, 10, 1]]
    with pytest.raises(RefusedError, match="'f10' before 'f2'"):
        fed(model, columns, column="f*")
    with pytest.raises(RefusedError, match="no feature names"):
        fed(model, columns)
    with pytest.raises(RefusedError, match="takes 3 numbers"):
        fed(model, columns, column=["f1", "f2"])


@pytest.mark.parametrize(
    "stated",
    [
        {"files": {"features.json": ["c", "a", "b"]}},
        {"metadata": {"feature_names": '["c", "a", "b"]'}},
        {"metadata": {"feature_names": "C, A, B"}},
    ],
)
@pytest.mark.parametrize("column", [(), "*", ["a", "b", "c"]])
def test_the_models_feature_names_decide_the_order(tmp_path, stated, column):
    model = tiny.identity(tmp_path, **stated)
    assert fed(model, {"b": [2], "id": [9], "a": [1], "c": [3]}, column=column)[0] == [[3, 1, 2]]
    with pytest.raises(RefusedError, match=r"'[cC]'"):
        fed(model, {"b": [2], "id": [9], "a": [1]}, column=column)


def test_every_kind_of_number(tmp_path):
    columns = {
        "a": [True, False],
        "b": pa.array([200, 1], pa.uint8()),
        "c": [Decimal("1.25"), Decimal("-3")],
        "d": pa.array([0.5, 2], pa.float16()),
        "e": pa.array([7, 8]).dictionary_encode(),
        "f": [" 1e2 ", "TRUE"],
    }
    values, _ = fed(tiny.identity(tmp_path, "n,6"), columns, column="*")
    assert values == [[1, 200, 1.25, 0.5, 7, 100], [0, 1, -3, 2, 8, 1]]


@pytest.mark.parametrize("model_type", ["float", "double"])
def test_sliced_columns_of_every_width_with_nulls_outside_the_slice(tmp_path, model_type):
    kinds = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    kinds += ["float16", "float32", "float64"]
    rows = np.arange(11 * len(kinds)).reshape(11, -1)
    columns = {
        kind: pa.array(column.astype(kind), mask=np.arange(11) == 1)[3:]
        for kind, column in zip(kinds, rows.T, strict=True)
    }
    model = tiny.identity(tmp_path, f"n,{len(kinds)}", model_type)
    assert fed(model, columns, column=kinds)[0] == rows[3:].tolist()


def test_a_null_is_never_a_silent_zero(tmp_path):
    model = tiny.identity(tmp_path, "n,2")
    columns = {"a": [1, None, 3, 4, 5], "b": ["+1", "2", "NA", "", "1,5"]}
    values, errors = fed(model, columns, column="*")
    assert values == [[1, 1], None, None, None, None]
    assert ["'a' has a null" in errors[1], "'b' has a null" in errors[2]] == [True, True]
    assert "'1,5'" in errors[4]
    values, errors = fed(model, columns, column="*", missing="nan")
    np.testing.assert_array_equal(values[:4], [[1, 1], [np.nan, 2], [3, np.nan], [4, np.nan]])
    assert values[4] is None
    assert fed(model, {"a": [1], "b": [None]}, column="*")[0] == [None]


def test_integer_inputs_lose_nothing(tmp_path):
    wide = tiny.identity(tmp_path / "wide", "n", "int64")
    assert fed(wide, {"x": [2**53 + 1, None]})[0] == [2**53 + 1, None]
    assert fed(wide, {"x": [2.0, 2.5, np.nan]})[0] == [2, None, None]
    assert fed(wide, {"x": [str(2**53 + 1), "3.0", "3.5", "x"]})[0] == [2**53 + 1, 3, None, None]
    assert fed(tiny.identity(tmp_path / "narrow", "n", "int32"), {"x": [1, 2**40]})[0] == [1, None]


@pytest.mark.parametrize("kind", [pa.list_(pa.float64()), pa.large_list(pa.int32())])
def test_a_bad_vector_costs_one_row(tmp_path, kind):
    rows = [[9, 9, 9], [1, 2, 3], [1, 2], None, [1, None, 3], [], [4, 5, 6]]
    values, errors = fed(tiny.identity(tmp_path), {"v": pa.array(rows, kind)[1:]})
    assert values == [[1, 2, 3], None, None, None, None, [4, 5, 6]]
    assert errors[1] == "Column 'v' has the shape [2], but the model takes [3]."


@pytest.mark.parametrize("rows", [[None, None], [[], None]])
def test_vectors_whose_type_is_unknown_because_all_are_bad(tmp_path, rows):
    values, errors = fed(tiny.identity(tmp_path), {"v": rows}, column="v")
    assert values == [None, None]
    assert all(errors)


def test_tensor_columns(tmp_path):
    model = tiny.identity(tmp_path, "n,2,3")
    tensors = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    flat = tensors.reshape(2, 6).tolist()
    fixed = pa.array(flat, pa.list_(pa.float32(), 6))
    for column in (pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), tensors.tolist(), fixed):
        assert fed(model, {"t": column})[0] == flat
    odd = [[[1, 2], [3, 4], [5, 6]], [[1, 2, 3, 4], [5, 6]], [None, [1, 2, 3]], tensors[1].tolist()]
    assert fed(model, {"t": odd})[0] == [None, None, None, flat[1]]
    with pytest.raises(RefusedError, match=r"the shape \[3, 2\]"):
        fed(model, {"t": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors.reshape(2, 3, 2))})


def test_lists_of_different_lengths_are_not_padded(tmp_path):
    model = tiny.save(tmp_path, "g (float[n,t] x) => (float[n,t] y) { y = Softmax(x) }")
    rows = [[0.0, 1], [5], [2, 1, 0], [3, 3], [1]]
    for result, row in zip(fed(model, {"v": rows})[0], rows, strict=True):
        tiny.assert_close([result], tiny.alone(model, x=np.float32(row)))


def test_padded_token_columns_are_pooled_over_their_mask(tmp_path):
    model = tiny.encoder(tmp_path)
    row = {"input_ids": [2, 6, 3, 0], "attention_mask": [1, 1, 1, 0], "token_type_ids": [0] * 4}
    scored = Scorer(model)(pa.Table.from_pylist([row | {"text": "h h"}]))
    expected = tiny.unit(tiny.token_vectors(model, "a").mean(0))
    tiny.assert_close(scored["embedding"].to_pylist(), [expected])


def test_several_inputs_by_name_or_as_assigned(tmp_path):
    model = tiny.save(
        tmp_path, "g (float[n,2] p, float[n,1] q) => (float[n,2] y) { y = Sub(p, q) }"
    )
    assert fed(model, {"q": [1], "p": [[5, 7]]})[0] == [[4, 6]]
    spaced = tiny.save(
        tmp_path / "m",
        "g (float[n] unit_price, float[n] q) => (float[n] y) { y = Sub(unit_price, q) }",
    )
    assert fed(spaced, {"Q": [1], "Unit price": [5]})[0] == [4]
    columns = {"a": [1], "b": [5], "c": [7]}
    assert fed(model, columns, column=["p=c", "p=b", "q=a"])[0] == [[6, 4]]
    with pytest.raises(RefusedError, match="INPUT=COLUMN"):
        fed(model, columns, column=["a", "b", "c"])
    with pytest.raises(RefusedError, match="no input 'r'"):
        fed(model, columns, column="r=a")


def test_categories_are_mapped_by_value_and_unseen_ones_counted(tmp_path):
    files = {"categories.json": {"city": ["Oslo", "NA", "Lima"], "plan": {"10": 5, "20": 6}}}
    model = tiny.identity(tmp_path, "n,2", files=files)
    cities = pa.array(["Lima", "NA", "Rome", None, ""]).dictionary_encode()
    table = pa.table({"city": cities, "plan": [20, 10, 10, 10, 30]})
    bound = Scorer(model, column=["city", "plan"], missing="nan").bind(table.schema)
    expected = [[2, 6], [1, 5], [np.nan, 5], [np.nan, 5], [np.nan, np.nan]]
    np.testing.assert_array_equal(bound.results(table)["y"].to_pylist(), expected)
    assert bound.take_counters()["unseen_categories"] == 2
    assert "unseen category" in fed(model, table, column=["city", "plan"])[1][2]


def test_categories_as_pandas_writes_them_in_csv(tmp_path):
    files = {"categories.json": {"store": [20, 10], "member": [True, False]}}
    model = tiny.identity(tmp_path, "n,2", files=files)
    columns = {"store": ["10.0", "20", "10.5"], "member": ["False", "TRUE", "true"]}
    assert fed(model, columns, column=list(columns))[0] == [[1, 1], [0, 0], None]


@pytest.mark.parametrize(
    ("categories", "cause"),
    [
        ({"citty": ["Oslo"]}, "'citty', which matches no feature. Did you mean 'city'"),
        ({"id": [1]}, "'id', which matches no feature"),
        ({"city": ["Oslo"], "City": ["Lima"]}, "two keys"),
        ({"city": ["Oslo", "Lima", "Oslo"]}, "each once"),
        ({"city": {"0": "Oslo"}}, "for 'city'"),
        ({"city": []}, "for 'city'"),
    ],
)
def test_no_part_of_categories_json_is_ignored(tmp_path, categories, cause):
    files = {"features.json": ["age", "city"], "categories.json": categories}
    with pytest.raises(RefusedError, match=cause):
        fed(tiny.identity(tmp_path, "n,2", files=files), {"id": [1], "age": [3], "city": [0]})


def test_categories_follow_a_feature_to_a_column_of_another_name(tmp_path):
    files = {"features.json": ["age", "store"], "categories.json": {"store": [10, 20]}}
    model = tiny.identity(tmp_path / "one", "n,2", files=files)
    assert fed(model, {"a": [3], "b": [20]}, column=["a", "b"])[0] == [[3, 1]]
    with pytest.raises(RefusedError, match="one column"):
        fed(model, {"v": [[3, 20]]}, column="v")
    graph = "g (float[n] age, float[n] store) => (float[n] y) { y = Add(age, store) }"
    model = tiny.save(tmp_path / "two", graph, files=files)
    assert fed(model, {"age": [3], "shop": [20]}, column="store=shop")[0] == [4]


def test_features_json_is_not_contradicted(tmp_path):
    graph = "g (float[n,2] p, float[n,1] q) => (float[n,2] y) { y = Sub(p, q) }"
    model = tiny.save(tmp_path, graph, files={"features.json": ["b", "a", "q"]})
    columns = {"a": [5], "b": [7], "c": [9], "q": [1]}
    assert fed(model, columns, column=["p=b", "p=a"])[0] == [[6, 4]]
    with pytest.raises(RefusedError, match="has the order 'b', 'a'"):
        fed(model, columns, column="p=[ab]")
    with pytest.raises(RefusedError, match="names 'a'"):
        fed(model, columns, column=["p=b", "p=c"])
    with pytest.raises(RefusedError, match="'a' twice"):
        fed(tiny.identity(tmp_path, files={"features.json": ["a", "b", "A"]}), columns)


def test_features_json_may_list_a_column_that_the_export_dropped(tmp_path):
    graph = "g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"
    model = tiny.save(tmp_path, graph, files={"features.json": ["a", "dropped", "b"]})
    assert fed(model, {"a": [5], "dropped": [9], "b": [1]})[0] == [4]


def test_a_result_that_is_not_finite_names_the_cells_that_are_not(tmp_path):
    model = tiny.linear(tmp_path, files={"labels.json": ["no", "yes"]})
    columns = {
        "a": [1, np.nan, 1, 1, 1, np.nan],
        "b": ["1", "1", "-inf", "1", "x", "NaN"],
        "c": [1, 1, 1, 1e300, 1, 1],
    }
    errors = Scorer(model, column="*")(pa.table(columns))["error"].to_pylist()
    assert errors[0] is None
    causes = ["'a' holds NaN", "'b' holds infinity", "'c' holds infinity, or a number too large"]
    causes += ["'b' holds 'x'", "'a' holds NaN. Column 'b' holds NaN"]
    for error, cause in zip(errors[1:], causes, strict=True):
        assert error.startswith(f"Column {cause}")
    errors = Scorer(model)(pa.table({"v": [[1, 2, 3], [1, np.nan, 3]]}))["error"].to_pylist()
    assert errors[0] is None
    assert errors[1].startswith("Column 'v' holds NaN")
