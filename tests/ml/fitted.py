"""Small models from scikit-learn, XGBoost and LightGBM, with their ONNX exports."""

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from xgboost import XGBClassifier, XGBRegressor

FEATURES = 5


def features(rows, seed, missing=0.0):
    """Multiples of 1/8, so that a split between two of them is exact in float32."""
    random = np.random.default_rng(seed)
    x = np.round(random.standard_normal((rows, FEATURES)) * 8).astype(np.float32) / 8
    x[:, -1] = random.integers(0, 9, rows)
    x[random.random(x.shape) < missing] = np.nan
    return x


def target(x, classes=None):
    x = np.nan_to_num(x, nan=1.5)
    y = x[:, 0] - x[:, 1] * x[:, 2] + np.sin(3 * x[:, 3]) + 2 * np.isin(x[:, 4], [1, 4, 6])
    if classes is None:
        return y
    return np.array(classes)[y.argsort().argsort() * len(classes) // len(y)]


def export(model, sample):
    types = [("x", FloatTensorType([None, FEATURES]))]
    if isinstance(model, XGBClassifier | XGBRegressor):
        return convert_xgboost(model, initial_types=types)
    if isinstance(model, LGBMClassifier | LGBMRegressor):
        return convert_lightgbm(model, initial_types=types)
    return to_onnx(model, sample[:1], target_opset={"": 18, "ai.onnx.ml": 3})


def probes(model, missing):
    """Fresh rows, then rows at every one of the export's thresholds and beside it on each side."""
    x = features(1000, seed=1, missing=missing)
    parts = [x]
    for node in model.graph.node:
        lists = {a.name: np.array(a.ints or a.floats) for a in node.attribute}
        if "nodes_values" in lists:
            splits = np.unique([lists["nodes_featureids"], lists["nodes_values"]], axis=1)
            # LightGBM's predict takes its own threshold of -1e-35 for zero. Its export does not.
            columns, values = splits[
                :, (np.abs(splits[1]) < 1e30) & (splits[1] != np.float32(-1e-35))
            ]
            at = values.astype(np.float32)
            for value in (at, np.nextafter(at, np.inf), np.nextafter(at, -np.inf)):
                parts.append(np.resize(x, (len(at), FEATURES)))
                parts[-1][np.arange(len(at)), columns.astype(int)] = value
    return np.concatenate(parts)


def save(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path
