"""Exported models against the training library's own predictions."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import corert
from tests.ml.fitted import export, features, probes, save, target

pytestmark = pytest.mark.filterwarnings("ignore")

XGB = {"n_estimators": 12, "n_jobs": 1}
LGBM = {"n_estimators": 12, "n_jobs": 1, "verbose": -1, "min_child_samples": 5}
FOREST = {"n_estimators": 5, "random_state": 0}
TWO, THREE, NUMBERS = ["no", "yes"], ["red", "grün", "blue"], [30, -7, 12]
SOME = 0.1

# name: (model, classes, share of missing values)
MODELS = {
    "xgboost": (XGBRegressor(**XGB), None, SOME),
    "xgboost binary": (XGBClassifier(**XGB), [0, 1], SOME),
    "xgboost classes": (XGBClassifier(**XGB), [0, 1, 2], SOME),
    "xgboost poisson": (XGBRegressor(objective="count:poisson", **XGB), [1, 2, 5], SOME),
    "lightgbm": (LGBMRegressor(**LGBM), None, SOME),
    "lightgbm binary": (LGBMClassifier(**LGBM), TWO, SOME),
    "lightgbm classes": (LGBMClassifier(**LGBM), NUMBERS, SOME),
    "tree": (tree.DecisionTreeClassifier(random_state=0), TWO, 0),
    "forest": (ensemble.RandomForestRegressor(**FOREST), None, 0),
    "forest binary": (ensemble.RandomForestClassifier(**FOREST), TWO, 0),
    "forest classes": (ensemble.ExtraTreesClassifier(min_samples_leaf=3, **FOREST), THREE, 0),
    "boosting": (ensemble.GradientBoostingRegressor(**FOREST), None, 0),
    "boosting binary": (ensemble.GradientBoostingClassifier(**FOREST), [3, 5], 0),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=5), THREE, SOME),
    "ada boost": (ensemble.AdaBoostClassifier(**FOREST), THREE, 0),
    "logistic binary": (linear_model.LogisticRegression(), TWO, 0),
    "logistic classes": (linear_model.LogisticRegression(), NUMBERS, 0),
    "sgd": (linear_model.SGDClassifier(loss="log_loss", random_state=0), TWO, 0),
    "linear svm": (svm.LinearSVC(), THREE, 0),
    "svm": (svm.SVC(), THREE, 0),
    "svm binary": (svm.SVC(kernel="poly", degree=2, coef0=1, probability=True), TWO, 0),
    "svm probabilities": (svm.SVC(C=0.1, probability=True, random_state=0), NUMBERS, 0),
    "svm regression": (svm.SVR(kernel="sigmoid", gamma=0.01, C=0.1), None, 0),
    "perceptron": (MLPClassifier(8, max_iter=20, random_state=0), THREE, 0),
    "imputed": (
        make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), linear_model.Ridge()),
        None,
        SOME,
    ),
    "robust": (
        make_pipeline(
            preprocessing.RobustScaler(), preprocessing.Normalizer(), linear_model.Ridge()
        ),
        None,
        0,
    ),
    "binarized": (
        make_pipeline(
            preprocessing.Binarizer(threshold=0.25),
            preprocessing.Normalizer(norm="l1"),
            linear_model.Lasso(0.01),
        ),
        None,
        0,
    ),
}


def check(fitted, folder, x, missing, categorical=False):
    exported = export(fitted, x)
    x = probes(exported, missing)
    if categorical:
        x[:, -1] = np.round(x[:, -1])
    model = corert.compile(save(exported, folder))
    first, *rest = model.run({model.inputs[0].name: x}).values()
    if hasattr(fitted, "classes_"):
        np.testing.assert_array_equal(first, fitted.predict(x))
        scores = getattr(fitted, "predict_proba", None) or fitted.decision_function
        np.testing.assert_allclose(rest[0], scores(x), rtol=1e-5, atol=1e-5)
    else:
        np.testing.assert_allclose(first.ravel(), fitted.predict(x), rtol=1e-5, atol=1e-5)
    assert model.program.rows.obstacle is None
    assert model.long_tail_seconds == 0


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_its_library_does(name, tmp_path):
    model, classes, missing = MODELS[name]
    x = features(1200, seed=0, missing=missing)
    check(model.fit(x, target(x, classes)), tmp_path, x, missing)


def test_lightgbm_categories(tmp_path):
    x = features(1200, seed=0, missing=SOME)
    model = LGBMRegressor(min_data_per_group=5, **LGBM).fit(x, target(x), categorical_feature=[4])
    assert b"BRANCH_EQ" in export(model, x).SerializeToString()
    check(model, tmp_path, x, SOME, categorical=True)


def test_xgboost_categories(tmp_path):
    x = features(1200, seed=0, missing=SOME)
    model = XGBRegressor(enable_categorical=True, feature_types=list("qqqqc"), **XGB).fit(
        x, target(x)
    )
    assert b"BRANCH_EQ" in export(model, x).SerializeToString()
    check(model, tmp_path, x, SOME, categorical=True)
