"""ai.onnx.ml's preprocessing and linear models. By now `ml_view` has made their strings codes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops.layers import gemm
from corert.compiler.ops.shapes import concat, gather
from corert.compiler.translator import Translator, UnsupportedError, onnx_op

DOMAIN = "ai.onnx.ml"
ml_op = partial(onnx_op, domain=DOMAIN)

Floats = Sequence[float]
Integers = Sequence[int]


def float_rows(t: Translator, x: Value) -> Value:
    return t.add("cast", t.add("at_least_2d", x), dtype="float32")


def _look_up(
    t: Translator, x: Value, keys: np.ndarray, values: np.ndarray, strict: bool = False
) -> Value:
    """`values` has one for each key, then one for anything else. Of equal keys the last counts."""
    if len(values) != len(keys) + 1:
        raise ValueError(f"it has {len(keys)} keys and {len(values) - 1} values")
    known, backwards = np.unique(keys[::-1], return_index=True)
    known = known if known.dtype.kind == "f" else known.astype(np.int64)
    table = values[np.append(len(keys) - 1 - backwards, len(keys))]
    places = t.add("look_up", x, t.constant(known), strict=strict)
    if table.dtype == np.int64 and np.array_equal(table, np.arange(len(table))):
        return places
    return t.add("gather", t.constant(table), places, axis=0)


@ml_op("ArrayFeatureExtractor")
def extract_features(t: Translator, x: Value, indices: Value) -> Value:
    flat = t.add("reshape", indices, t.integers([-1]), allow_zero=False)
    return gather(t, t.add("at_least_2d", x), flat, axis=-1)


@ml_op("FeatureVectorizer")
def join_features(t: Translator, *parts: Value, inputdimensions: Integers) -> Value:
    shaped = [
        t.add("reshape", float_rows(t, part), t.integers([0, size]), allow_zero=False)
        for part, size in zip(parts, inputdimensions, strict=True)
    ]
    return concat(t, *shaped, axis=1)


@ml_op("Scaler")
def scaler(t: Translator, x: Value, *, offset: Floats = (0,), scale: Floats = (1,)) -> Value:
    return t.add("scale_features", x, t.constant(offset, np.float32), t.constant(scale, np.float32))


@ml_op("Binarizer")
def binarizer(t: Translator, x: Value, *, threshold: float = 0.0) -> Value:
    above = t.add("greater", t.add("cast", x, dtype="float64"), t.constant(threshold))
    return t.cast_like(above, x)


@ml_op("Imputer")
def imputer(
    t: Translator,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Integers = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    missing = t.add("is_nan", x) if np.isnan(replaced) else t.add("equal", x, t.like(replaced, x))
    return t.add("where", missing, t.like(imputed_value_floats or imputed_value_int64s, x), x)


@ml_op("Normalizer")
def normalizer(t: Translator, x: Value, *, norm: str = "MAX") -> Value:
    x = t.add("cast", x, dtype="float32")
    terms = {"MAX": x, "L1": t.add("abs", x), "L2": t.add("mul", x, x)}[norm]
    kind = "max" if norm == "MAX" else "sum"
    size = t.add("reduce", terms, t.integers([-1]), kind=kind, keep=True, empty_is_none=False)
    size = t.add("sqrt", size) if norm == "L2" else size
    zero, one = t.constant(0, np.float32), t.constant(1, np.float32)
    return t.add("div", x, t.add("where", t.add("equal", size, zero), one, size))


@ml_op("OneHotEncoder")
def one_hot_encoder(t: Translator, x: Value, *, cats_int64s: Integers, zeros: int = 1) -> Value:
    places = np.arange(len(cats_int64s) + 1)
    found = _look_up(t, x, np.array(cats_int64s), places, strict=not zeros)
    hot = t.add("equal", t.add("unsqueeze", found, t.integers([-1])), t.constant(places[:-1]))
    return t.add("cast", hot, dtype="float32")


@ml_op("LabelEncoder")
def label_encoder(t: Translator, x: Value, **attributes: Any) -> Value:
    def given(role: str) -> np.ndarray:
        for suffix, dtype in ("tensor", None), ("int64s", np.int64), ("floats", np.float32):
            if f"{role}_{suffix}" in attributes:
                return np.asarray(attributes[f"{role}_{suffix}"], dtype)
        raise UnsupportedError(f"it has no numeric {role}")

    keys, values = given("keys"), given("values")
    floats = values.dtype.kind == "f"
    default = (
        attributes.get("default_float", -0.0) if floats else attributes.get("default_int64", -1)
    )
    default = np.asarray(attributes.get("default_tensor", default), values.dtype)
    return _look_up(t, x, keys, np.append(values, default))


def transformed(t: Translator, scores: Value, post_transform: str) -> Value:
    if post_transform == "SOFTMAX":
        return t.add("softmax", scores, axis=-1, logarithm=False, flatten=False)
    if post_transform not in ("NONE", "LOGISTIC"):
        raise UnsupportedError(f"its post_transform is {post_transform}")
    return scores if post_transform == "NONE" else t.add("sigmoid", scores)


def classified(t: Translator, scores: Value, labels: Integers, post_transform: str) -> list[Value]:
    """The best label, the first of equals, and the final scores."""
    best = t.add("arg_reduce", scores, kind="max", axis=1, keep=False, last=False)
    label = t.add("gather", t.constant(labels, np.int64), best, axis=0)
    return [label, transformed(t, scores, post_transform)]


def linear(
    t: Translator, x: Value, coefficients: Floats | np.ndarray, intercepts: Floats, outputs: int
) -> Value:
    weights = t.constant(np.reshape(coefficients, (outputs, -1)), np.float32)
    bias = t.constant(intercepts, np.float32) if intercepts else None
    return gemm(t, float_rows(t, x), weights, bias, transB=1)


@ml_op("LinearRegressor")
def linear_regressor(
    t: Translator,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Value:
    return regressed(t, linear(t, x, coefficients, intercepts, targets), targets, post_transform)


def regressed(t: Translator, scores: Value, outputs: int, post_transform: str) -> Value:
    """As in ONNX Runtime, a lone output is not squashed."""
    lone = outputs == 1 and post_transform != "PROBIT"
    return scores if lone else transformed(t, scores, post_transform)


@ml_op("LinearClassifier")
def linear_classifier(
    t: Translator,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Integers,
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    classes = len(classlabels_ints)
    if len(intercepts) not in (0, classes):
        raise UnsupportedError("it does not have a score for each class")
    scores = linear(t, x, coefficients, intercepts, classes)
    return classified(t, scores, classlabels_ints, post_transform)
