"""Classifiers of several targets, and trees that were trained on the codes of categories."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lightgbm import LGBMRegressor
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from xgboost import XGBRegressor

import corert
from tests.ml.fitted import export, features, save, target

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = ["a", "b", "c", "d", "store"]


@pytest.mark.parametrize("classes", [([3, 5], [30, -7, 3]), (["no", "yes"], ["red", "no", "blue"])])
@pytest.mark.parametrize("options", [None, {"zipmap": False, "output_class_labels": True}])
@pytest.mark.parametrize("each", [LogisticRegression(), RandomForestClassifier(3, random_state=0)])
def test_each_target_gets_its_label_and_its_probabilities(tmp_path, each, options, classes):
    x, fresh = features(200, seed=0), features(50, seed=1)
    y = np.column_stack([target(x, classes[0]), target(x[:, ::-1], classes[1])])
    fitted = MultiOutputClassifier(each).fit(x, y)
    path = save(to_onnx(fitted, x[:1], options=options), tmp_path)
    scored = corert.Scorer(path, keep=())(pa.table({"x": [None, *fresh.tolist()]}))
    assert scored.column_names == ["label", "probabilities_0", "probabilities_1", "error"]
    assert scored["label"].to_pylist() == [None, *fitted.predict(fresh).tolist()]
    for place, expected in enumerate(fitted.predict_proba(fresh)):
        np.testing.assert_allclose(scored[1 + place][1:].to_pylist(), expected, atol=1e-5)
    np.testing.assert_array_equal(
        corert.compile(path).run({"X": fresh})["label"], fitted.predict(fresh)
    )


def test_one_target_with_its_classes_as_an_output(tmp_path):
    x = features(200, seed=0)
    fitted = LogisticRegression().fit(x, target(x, ["red", "green", "blue"]))
    options = {"zipmap": False, "output_class_labels": True}
    scorer = corert.Scorer(save(to_onnx(fitted, x[:1], options=options), tmp_path))
    assert scorer(pa.table({"x": x.tolist()}))["label"].to_pylist() == fitted.predict(x).tolist()


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_trees_that_split_by_category_need_the_codes_stated(tmp_path, library):
    x = features(600, seed=0)
    if library == "lightgbm":
        fitted = LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1, min_data_per_group=5)
        fitted.fit(x, target(x), categorical_feature=[4])
    else:
        fitted = XGBRegressor(n_estimators=5, n_jobs=1, enable_categorical=True)
        fitted.set_params(feature_types=list("qqqqc")).fit(x, target(x))
    save(export(fitted, x), tmp_path)
    (tmp_path / "features.json").write_text(json.dumps(NAMES))
    codes = pd.DataFrame(x, columns=NAMES)
    stores = codes.assign(store=codes.store * 10 + 10)

    def check(table, **options):
        scored = corert.Scorer(tmp_path, keep=(), **options)(table)
        np.testing.assert_allclose(scored[0].to_pylist(), fitted.predict(x), atol=1e-5)

    with pytest.raises(corert.RefusedError, match=r"split 'store' by category.*categories\.json"):
        check(stores)
    check(pa.table({"vector": x.tolist()}), column="vector")
    (tmp_path / "categories.json").write_text(json.dumps({"store": list(range(10, 100, 10))}))
    check(stores)
    (tmp_path / "categories.json").write_text(json.dumps({"store": None}))
    check(codes)
