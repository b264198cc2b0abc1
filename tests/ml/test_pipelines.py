"""Tables with strings and nulls through whole scikit-learn pipelines."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC

import corert
from corert.errors import ModelError
from tests.ml.fitted import features, save, target

pytestmark = pytest.mark.filterwarnings("ignore")


def customers(rows, seed):
    x = features(rows, seed)
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": np.where(random.random(rows) < 0.1, np.nan, x[:, 0]),
            "spend": x[:, 1],
            "visits": x[:, 4].astype(np.int64),
            "city": pd.Series(
                random.choice(["Oslo", "Köln", "New York", "7", "?"], rows), dtype=object
            ),
            "plan": pd.Series(random.choice(["free", "paid"], rows), dtype=object),
        }
    )
    x[:, 0] += 2 * (frame.city == "Köln") - (frame.plan == "free")
    return frame, x


def fit(folder, encoder, last, classes):
    frame, x = customers(400, seed=0)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
        (OneHotEncoder(drop="first", sparse_output=False), ["visits"]),
        (encoder, ["city", "plan"]),
        ("passthrough", ["spend"]),
    )
    pipeline = make_pipeline(columns, last).fit(frame, target(x, classes))
    return pipeline, str(save(to_onnx(pipeline, frame[:1]), folder))


def one_hot(unknown="ignore"):
    return OneHotEncoder(handle_unknown=unknown, sparse_output=False)


def imputed():
    return make_pipeline(SimpleImputer(missing_values="?", strategy="most_frequent"), one_hot())


@pytest.mark.parametrize(
    "encoder",
    [
        one_hot(),
        imputed(),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        TargetEncoder(),
    ],
)
def test_a_csv_file_is_classified_as_the_pipeline_does(tmp_path, encoder):
    trees = GradientBoostingClassifier(n_estimators=20, random_state=0)
    pipeline, model = fit(tmp_path, encoder, trees, ["stays", "leaves"])
    frame, _ = customers(300, seed=1)
    frame.loc[:4, "city"] = ["Lima", "oslo", "free", "stays", "Quito"]
    csv.write_csv(pa.table(frame[frame.columns[::-1]]), tmp_path / "in.csv")
    report = corert.score(str(tmp_path / "in.csv"), str(tmp_path / "out"), model=model)
    scored = report.to_arrow()
    assert scored["label"].to_pylist() == pipeline.predict(frame).tolist()
    np.testing.assert_allclose(
        scored["probability_leaves"], pipeline.predict_proba(frame)[:, 0], atol=1e-5
    )
    assert report.counts["unseen_categories"] == 5


def test_a_null_is_imputed_where_the_model_does_that_and_is_an_error_elsewhere(tmp_path):
    frame, _ = customers(4, seed=1)
    frame.loc[0, "city"] = "?"
    frame.loc[1, "age"] = np.nan
    holed = frame.copy()
    holed.loc[0, "city"] = None
    holed.loc[2, "spend"] = np.nan
    pipeline, model = fit(tmp_path, imputed(), Ridge(), None)
    scored = corert.Scorer(model)(pa.table(holed))
    assert scored["error"].is_valid().to_pylist() == [False, False, True, False]
    np.testing.assert_allclose(
        scored["variable"].drop_null(), pipeline.predict(frame)[[0, 1, 3]], atol=1e-5
    )

    _, model = fit(tmp_path, one_hot(), Ridge(), None)
    assert "city" in corert.Scorer(model)(pa.table(holed))["error"][0].as_py()


def test_an_unseen_category_costs_one_row_where_the_encoder_refuses_it(tmp_path):
    pipeline, model = fit(tmp_path, one_hot("error"), LogisticRegression(), [10, 30, 20])
    frame, _ = customers(9, seed=1)
    expected = pipeline.predict(frame).tolist()
    frame.loc[2, "city"], frame.loc[5, "visits"] = "Lima", 99
    expected[2] = expected[5] = None
    scored = corert.Scorer(model)(pa.table(frame))
    assert scored["label"].to_pylist() == expected
    assert ["category" in error for error in scored["error"].drop_null().to_pylist()] == [True] * 2


@pytest.mark.parametrize("last", [RidgeClassifier(), SGDClassifier(random_state=0), SVC()])
def test_margins_are_not_given_as_probabilities(tmp_path, last):
    pipeline, model = fit(tmp_path, one_hot(), last, ["a", "b", "c"])
    frame, _ = customers(50, seed=1)
    scored = corert.Scorer(model)(pa.table(frame))
    (label,) = {"label", "output_label"} & set(scored.column_names)
    assert scored[label].to_pylist() == pipeline.predict(frame).tolist()
    assert "score" not in scored.column_names


@pytest.mark.parametrize("method", ["run", "run_rows"])
def test_a_model_takes_strings_and_gives_labels(tmp_path, method):
    pipeline, model = fit(tmp_path, one_hot(), LogisticRegression(), ["a", "b"])
    frame, _ = customers(50, seed=1)
    feeds = {name: frame[[name]].to_numpy() for name in frame}
    results = getattr(corert.compile(model), method)(feeds)
    assert results["output_label"].tolist() == pipeline.predict(frame).tolist()


def test_a_model_that_reads_text_is_refused(tmp_path):
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["aa bb", "cc"], [0, 1])
    model = to_onnx(pipeline, initial_types=[("text", StringTensorType([None, 1]))])
    with pytest.raises(ModelError, match="categories and labels only"):
        corert.compile(save(model, tmp_path))
