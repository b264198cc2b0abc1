"""Each op alone, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import corert
from tests.ml.graphs import one_node
from tests.ml.test_trees import STUMP

F, D, WHOLE, TEXT = np.float32, np.float64, np.int64, object
X = np.array([[0.3, -2, 7], [0, 0, 0], [-1, -4, -0.1], [7, 1e-3, 3]], F)
HOLES = np.where(X == 7, np.nan, X)
WORDS = np.array([["b", "é"], ["zz", "a"], ["", "b"]], object)
LINEAR = {"coefficients": [1.0, -2, 0.5, 3, 0.25, -1], "intercepts": [0.5, -0.5]}
TREES = {
    name.replace("target", "class"): value
    for name, value in STUMP.items()
    if name[:2] in ("no", "ta")
}
ONE_SCORE = TREES | {
    "class_treeids": [7, 7],
    "class_nodeids": [3, 1],
    "class_ids": [0, 0],
    "classlabels_strings": ["a", "b"],
}

SVM = {"coefficients": [1.0, -0.5], "support_vectors": LINEAR["coefficients"], "rho": [0.25]}
SVM |= {"kernel_params": [0.1, 0.5, 3.0]}

# fmt: off
CASES = [
    ("Scaler", X, F, 1, {"offset": [0.1, 0.2, 0.3], "scale": [0.7, 3.0, -1.1]}),
    ("Scaler", X.astype(D) / 3, F, 1, {"offset": [0.1], "scale": [0.7]}),
    ("Scaler", X.astype(WHOLE), F, 1, {"offset": [0.1], "scale": [0.7]}),
    ("Binarizer", X, F, 1, {"threshold": 0.3}),
    ("Imputer", HOLES, F, 1, {"imputed_value_floats": [1.0, 2, 3], "replaced_value_float": np.nan}),
    ("Imputer", X, F, 1, {"imputed_value_floats": [9.0], "replaced_value_float": 0.3}),
    ("Imputer", X.astype(WHOLE), WHOLE, 1, {"imputed_value_int64s": [5],
     "replaced_value_int64": 7}),
    *[("Normalizer", X, F, 1, {"norm": norm}) for norm in ("MAX", "L1", "L2")],
    ("FeatureVectorizer", X.astype(WHOLE), F, 1, {"inputdimensions": [3]}),
    ("OneHotEncoder", X, F, 1, {"cats_int64s": [7, -2, 0]}),
    ("OneHotEncoder", WORDS, F, 1, {"cats_strings": ["é", "a", "b"]}),
    ("CategoryMapper", WORDS, WHOLE, 1, {"cats_strings": ["b", "a"], "cats_int64s": [4, 2],
     "default_int64": 9}),
    ("CategoryMapper", X.astype(WHOLE), TEXT, 1, {"cats_strings": ["b", "a"],
     "cats_int64s": [7, 0], "default_string": "?"}),
    ("LabelEncoder", WORDS, WHOLE, 1, {"classes_strings": ["b", "a"]}),
    ("LabelEncoder", WORDS, F, 2, {"keys_strings": ["b", ""], "values_floats": [0.5, 2],
     "default_float": np.nan}),
    ("LabelEncoder", WORDS, TEXT, 2, {"keys_strings": ["b", "a"], "values_strings": ["a", "c"]}),
    ("LabelEncoder", HOLES, WHOLE, 4, {"keys_floats": [np.nan, 0.3, -0.0],
     "values_int64s": [1, 2, 3]}),
    ("LabelEncoder", WORDS, np.int16, 4, {"keys_tensor": WORDS[0],
     "values_tensor": np.array([3, 4], np.int16), "default_tensor": np.array([8], np.int16)}),
    *[("LinearRegressor", X, F, 1, LINEAR | {"targets": 2, "post_transform": how})
     for how in ("NONE", "LOGISTIC", "SOFTMAX")],
    ("LinearRegressor", X, F, 1, {"coefficients": [1.0, 2, 3], "post_transform": "LOGISTIC"}),
    ("LinearClassifier", X, TEXT, 1, LINEAR | {"classlabels_strings": ["b", "a"],
     "post_transform": "SOFTMAX"}),
    ("TreeEnsembleRegressor", -X, F, 3, STUMP | {"post_transform": "LOGISTIC",
     "base_values": [-8.0, -3.0]}),
    ("TreeEnsembleRegressor", X, F, 3, STUMP | {"n_targets": 1, "target_ids": [0] * 4,
     "target_nodeids": [3, 1, 1, 0], "target_weights": [1.0, 0, 0, 0.5], "base_values": [-1.0],
     "post_transform": "LOGISTIC"}),
    ("TreeEnsembleClassifier", -X, WHOLE, 3, TREES | {"classlabels_int64s": [4, 2, 9],
     "post_transform": "SOFTMAX"}),
    ("TreeEnsembleClassifier", -X, TEXT, 3, ONE_SCORE | {"class_weights": [0.5, 0.75]}),
    ("TreeEnsembleClassifier", -X, TEXT, 3, ONE_SCORE | {"class_weights": [-0.5, 0.25]}),
    ("TreeEnsembleClassifier", -X, TEXT, 3, ONE_SCORE | {"class_weights": [-0.5, 0.25],
     "post_transform": "LOGISTIC"}),
    ("SVMRegressor", X, F, 1, SVM | {"n_supports": 2, "kernel_type": "POLY"}),
    ("SVMRegressor", X, F, 1, SVM | {"n_supports": 2, "one_class": 1}),
    ("SVMClassifier", X, TEXT, 1,
     SVM | {"vectors_per_class": [1, 1], "classlabels_strings": ["b", "a"], "kernel_type": "RBF"}),
]
# fmt: on


@pytest.mark.parametrize(("op_type", "x", "output_type", "opset", "attributes"), CASES)
def test_an_op_alone(tmp_path, op_type, x, output_type, opset, attributes):
    path = one_node(tmp_path, op_type, x, output_type, opset, **attributes)
    expected = onnxruntime.InferenceSession(path).run(None, {"x": x})
    for actual, wanted in zip(corert.compile(path).run({"x": x}).values(), expected, strict=True):
        if wanted.dtype.kind == "f" and op_type != "Scaler":
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)
