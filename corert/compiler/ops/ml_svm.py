"""ai.onnx.ml's support vector machines, which are libsvm's."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops.layers import matmul
from corert.compiler.ops.ml import Floats, Integers, classified, float_rows, linear, ml_op
from corert.compiler.translator import Translator, UnsupportedError

_MOST_CLASSES = 256


def _products(t: Translator, x: Value, vectors: np.ndarray) -> Value:
    """In float64, since a score is thousands of terms of both signs that nearly cancel."""
    wide = t.add("cast", t.add("at_least_2d", x), dtype="float64")
    return matmul(t, wide, t.constant(vectors.T))


def _similarities(
    t: Translator, x: Value, vectors: Floats, count: int, kind: str, parameters: Floats
) -> Value:
    """The kernel function of each row with each support vector."""
    gamma, shift, degree = (t.constant(number, np.float64) for number in parameters or (0, 0, 0))
    if kind == "RBF":
        # Expanding the square into products would cancel for features far from zero.
        rows = t.add("unsqueeze", float_rows(t, x), t.integers([1]))
        gaps = t.add("sub", rows, t.constant(np.reshape(vectors, (count, -1)), np.float32))
        squares = t.add("mul", gaps, gaps)
        distances = t.add(
            "reduce", squares, t.integers([2]), kind="sum", keep=False, empty_is_none=False
        )
        return t.add("exp", t.add("mul", distances, t.add("neg", gamma)))
    products = _products(t, x, np.reshape(vectors, (count, -1)))
    scaled = t.add("add", t.add("mul", products, gamma), shift)
    return {
        "LINEAR": products,
        "POLY": t.add("pow", scaled, degree),
        "SIGMOID": t.add("tanh", scaled),
    }[kind]


def _weighed(t: Translator, x: Value, weights: np.ndarray, rho: Floats) -> Value:
    scores = t.add("add", _products(t, x, weights), t.constant(rho, np.float64))
    return t.add("cast", scores, dtype="float32")


def _sign(t: Translator, scores: Value) -> Value:
    above = t.add("greater", scores, t.constant(0, np.float32))
    return t.add("where", above, t.constant(1, np.float32), t.constant(-1, np.float32))


@ml_op("SVMRegressor")
def svm_regressor(
    t: Translator,
    x: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    support_vectors: Floats = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    if post_transform != "NONE":
        raise UnsupportedError(f"its post_transform is {post_transform}")
    if n_supports:
        x = _similarities(t, x, support_vectors, n_supports, kernel_type, kernel_params)
    scores = _weighed(t, x, np.array([coefficients]), rho)
    return _sign(t, scores) if one_class else scores


@ml_op("SVMClassifier")
def svm_classifier(
    t: Translator,
    x: Value,
    *,
    classlabels_ints: Integers,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats,
    vectors_per_class: Integers,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str = "NONE",
) -> list[Value]:
    """Each pair of classes has a score, and its sign is a vote for one of the two."""
    classes = len(classlabels_ints)
    if post_transform != "NONE" or classes > _MOST_CLASSES:
        raise UnsupportedError(f"it has a post_transform, or more than {_MOST_CLASSES} classes")
    weights = np.reshape(coefficients, (classes - 1, sum(vectors_per_class)))
    owners = np.repeat(np.arange(classes), vectors_per_class)
    first, second = np.triu_indices(classes, 1)
    by_pair = weights[second - 1] * (owners == first[:, None]) + weights[first] * (
        owners == second[:, None]
    )
    similarities = _similarities(t, x, support_vectors, len(owners), kernel_type, kernel_params)
    scores = _weighed(t, similarities, by_pair, rho)
    # Wins less losses, which ranks the classes as their wins do.
    tally = np.eye(classes)[:, first] - np.eye(classes)[:, second]
    label, _ = classified(
        t, linear(t, _sign(t, scores), tally, (), classes), classlabels_ints, "NONE"
    )
    if prob_a:
        odds = t.add(
            "add",
            t.add("mul", scores, t.constant(prob_a, np.float32)),
            t.constant(prob_b, np.float32),
        )
        return [label, t.add("couple", t.add("sigmoid", t.add("neg", odds)), classes=classes)]
    return [
        label,
        t.add("concat", t.add("neg", scores), scores, axis=1) if classes == 2 else scores,
    ]
