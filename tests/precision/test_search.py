"""The search, through `compile` and `Scorer`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import corert
from corert.precision import search
from tests.columns import tiny
from tests.graphs import judge, noise, save
from tests.precision.kit import (
    FIRST,
    SECOND,
    THIRD,
    WIDTH,
    errors,
    errors_of,
    first_column_times,
    network,
    set_speeds,
    table_of,
)

X = noise(3000, WIDTH)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CORERT_CACHE", str(tmp_path / "cache"))
    set_speeds(monkeypatch)


def chosen(path, tolerance, x=X):
    """The rungs, once all rows, not only the sample's, were found inside the tolerance."""
    model = corert.compile(path, tolerance=tolerance, sample={"x": x[:100]})
    assert errors(model.run({"x": x})["y"], judge(path)({"x": x})["y"]).max() <= tolerance
    return {layer: rung.name for layer, rung in model.precision.mix.items()}, model.precision


def test_a_looser_tolerance_gives_a_faster_mix(tmp_path):
    path = network(tmp_path)
    exact, fine, middle, coarse = (chosen(path, each)[1] for each in (1e-5, 1e-3, 0.04, 0.3))
    assert (exact.rungs, exact.reason) == ({"f32": 3}, "nothing lower stays inside the tolerance")
    assert (fine.rungs, fine.speed_up) == ({"int16": 3}, pytest.approx(2))
    assert set(middle.rungs) == {"int16", "int8"}
    assert (coarse.rungs, coarse.speed_up) == ({"int8": 3}, pytest.approx(4))
    assert coarse.safer("why").rungs == {"int16": 3}
    assert coarse.safer("why").safer("why").rungs == {"f32": 3}


def test_bf16_is_chosen_where_it_beats_int16_and_fits(tmp_path, monkeypatch):
    path = network(tmp_path)
    set_speeds(monkeypatch, bf16=0.1)
    assert chosen(path, 1e-3)[1].rungs == {"int16": 3}
    choice = chosen(path, 0.03)[1]
    assert (choice.rungs, choice.safer("why").rungs) == ({"bf16": 3}, {"int16": 3})
    set_speeds(monkeypatch, bf16=0.6)
    assert "bf16" not in chosen(path, 0.031)[1].rungs


def test_without_amx_bf16_is_tried_only_where_int16_does_not_fit(tmp_path, monkeypatch):
    set_speeds(monkeypatch, bf16=0.45)
    search.native.HAS_AMX = False
    assert chosen(network(tmp_path), 0.02)[1].rungs == {"int16": 3}
    path, x = network(tmp_path, first_column_times(1e-6)), X * first_column_times(1e6)
    assert chosen(path, 0.02, x)[0][FIRST] == "bf16"


def test_a_layer_is_lowered_only_where_that_is_faster(tmp_path, monkeypatch):
    path = network(tmp_path)
    set_speeds(monkeypatch, slower=[SECOND])
    assert chosen(path, 1e-3)[0] == {FIRST: "int16", THIRD: "int16"}
    set_speeds(monkeypatch, slower=[FIRST, SECOND, THIRD])
    assert chosen(path, 0.1)[1].reason == "nothing lower is faster on this CPU"


def test_costly_rows_are_not_sampled_unless_one_shows_a_gain(tmp_path, monkeypatch):
    path = network(tmp_path)
    set_speeds(monkeypatch, seconds_per_flop=1e-3, slower=[FIRST, SECOND, THIRD])
    choice = chosen(path, 1e-3)[1]
    assert (choice.reason, choice.sample_rows) == (search.NOT_FASTER, 1)
    set_speeds(monkeypatch, seconds_per_flop=1e-3)
    assert chosen(path, 2e-3)[1].rungs == {"int16": 3}


def test_costly_rows_are_not_sampled_for_a_rung_that_is_far_outside(tmp_path, monkeypatch):
    path = network(tmp_path)
    set_speeds(monkeypatch, seconds_per_flop=1e-3, int16=1)
    sample = [{"x": X[row : row + 9]} for row in range(0, 90, 9)]
    assert not corert.compile(path, tolerance=0.005, sample=sample).precision.typical
    assert corert.compile(path, tolerance=0.3, sample=sample).precision.rungs == {"int8": 3}


def test_a_column_near_a_million_beside_zeros_and_ones_keeps_its_layer_in_float32(tmp_path):
    path, x = network(tmp_path, first_column_times(1e-6)), X.copy()
    x[:, 0], x[:, 1] = 1e6 + 1e4 * X[:, 0], X[:, 1] > 0
    assert chosen(path, 1e-3, x)[0] == {SECOND: "int16", THIRD: "int16"}


def test_a_sensitive_layer_that_is_no_faster_does_not_hold_the_others_back(tmp_path, monkeypatch):
    set_speeds(monkeypatch, slower=[FIRST])
    path, x = network(tmp_path, first_column_times(1 / 300)), X * first_column_times(300)
    assert chosen(path, 1e-3, x)[0] == {SECOND: "int16", THIRD: "int16"}


@pytest.mark.parametrize("row", [0, 57, 99])
def test_one_odd_row_in_the_sample_costs_only_the_layer_that_it_defeats(tmp_path, row):
    path, x = network(tmp_path, first_column_times(1e-6)), X[:100].copy()
    x[row, 0] = 1e6
    scorer = corert.Scorer(path, column="f*", tolerance=2e-3, sample=table_of(x))
    model = corert.compile(path, tolerance=2e-3, sample=[{"x": part} for part in np.split(x, 20)])
    assert set(scorer.precision.mix) == set(model.precision.mix) == {SECOND, THIRD}


def test_a_search_is_cached(tmp_path, monkeypatch):
    path = network(tmp_path)
    first = chosen(path, 0.04)[1]
    monkeypatch.setattr(search, "timed_trials", None)
    assert chosen(path, 0.04)[1] == first
    with pytest.raises(TypeError):
        chosen(path, 0.04, X[::-1])


def test_results_without_floats_stay_in_float32(tmp_path):
    text = "(float[n,32] x) => (int64[n] y) { a = MatMul(x, w) y = ArgMax<axis=1, keepdims=0>(a) }"
    model = corert.compile(save(tmp_path, text, w=noise(32, 16)), tolerance=0.1, sample={"x": X})
    assert (model.precision.mix, model.precision.reason) == ({}, search.NO_RESULTS)


def test_a_scorers_copies_share_the_mix_chosen_on_its_sample(tmp_path, monkeypatch):
    path, table = network(tmp_path), table_of(X)
    scorer = corert.Scorer(path, column="f*", tolerance=0.04, sample=table[:200])
    monkeypatch.setattr(search, "timed_trials", None)
    scored = pickle.loads(pickle.dumps(scorer))(table)
    assert scored == scorer(table)
    assert 1e-3 < errors_of(scored, path, X).max() <= 0.04


def test_a_scorer_searches_once_that_pays_and_backs_off_when_the_rows_change(tmp_path):
    path = network(tmp_path, first_column_times(1e-6))
    scorer = corert.Scorer(path, column="f*", tolerance=1e-3)
    scorer(table_of(X[:10]))
    assert scorer.precision.reason == search.TOO_SHORT
    assert 1e-5 < errors_of(scorer(table_of(X)), path, X).max() <= 1e-3
    drifted = X * first_column_times(1e6)
    assert errors_of(scorer(table_of(drifted)), path, drifted).max() < 1e-5
    assert "against a tolerance of 0.001" in scorer.precision.reason


def test_each_table_has_a_row_checked_however_rare_the_other_checks(tmp_path, monkeypatch):
    monkeypatch.setattr("corert.columns.tolerance._REST_SECONDS", 1e9)
    path, drifted = network(tmp_path, first_column_times(1e-6)), X[:100] * first_column_times(1e6)
    scorer = corert.Scorer(path, column="f*", tolerance=1e-3, sample=table_of(X))
    scorer(table_of(X))
    table = table_of(drifted)
    table = table.set_column(2, "f1", [pa.array(drifted[:, 1], mask=np.arange(100) != 7)])
    assert errors_of(scorer(table)[7:8], path, drifted[7:8]).max() < 1e-5


def test_a_forced_rung_without_a_sample_still_measures_against_the_typical_norm(tmp_path):
    text = "(float[n,32] x) => (float[n,16] y) { a = MatMul(x, w) y = Add(a, bias) }"
    weights = noise(32, 16)
    path = save(tmp_path, text, w=weights, bias=-X[0] @ weights)
    scored = corert.Scorer(path, column="f*", precision="int16", tolerance=0.01)(table_of(X))
    assert errors_of(scored, path, X).max() <= 0.01


def test_copies_at_a_forced_rung_agree_whatever_they_saw_first(tmp_path):
    path = network(tmp_path)
    first, second = (corert.Scorer(path, column="f*", precision="int8") for _ in range(2))
    second(table_of(X * first_column_times(50)))
    assert first(table_of(X)) == second(table_of(X))


def test_a_forced_rung_must_keep_a_tolerance_on_the_sample(tmp_path):
    options = {"tolerance": 1e-3, "sample": {"x": X}}
    assert corert.compile(network(tmp_path), precision="int16", **options).precision.mix
    with pytest.raises(corert.RefusedError, match="In int8, a row of the sample is"):
        corert.compile(network(tmp_path), precision="int8", **options)


@pytest.mark.parametrize("sample", [X, [X], table_of(X)])
def test_a_sample_that_is_not_feeds_is_refused(tmp_path, sample):
    with pytest.raises(corert.RefusedError, match="must be a dict of feeds"):
        corert.compile(network(tmp_path), tolerance=1e-3, sample=sample)


def test_a_very_short_text_stays_in_float32_unless_such_texts_are_the_rule(tmp_path):
    graph = """g (int64[n,t] input_ids) => (float[n,t,32] last_hidden_state) {
        words = Gather(table, input_ids) last_hidden_state = MatMul(words, weights) }"""
    files = {"tokenizer.json": tiny.tokenizer().to_str()}
    model = tiny.save(tmp_path / "model", graph, {"table": (14, 32), "weights": (32, 32)}, files)
    texts = pa.table({"text": ["a b c d", "", "e f g", "h", "a b c d e f g h"]})

    def embeddings(**options):
        scorer = corert.Scorer(model, task="embed", max_length=16, **options)
        scored, choice = scorer(texts), scorer.precision
        if choice:  # As a job sends it to another node.
            bound = scorer.bind(texts.schema).with_mix(choice.mix, choice.least_tokens)
            assert pickle.loads(pickle.dumps(bound)).relocated(model)(texts) == scored
        return scored["embedding"].to_pylist()

    def lowered(*sample):
        got = embeddings(tolerance=1e-3, sample={"text": sample})
        return (errors(got, embeddings()) > 1e-6).tolist()

    assert lowered("a b c d e", "d e f g h", "a") == [True, False, True, False, True]
    assert lowered("a", "b", "") == [True] * 5


def test_a_row_that_only_float32_can_score_is_noticed(tmp_path):
    path, x = network(tmp_path), X.copy()
    scorer = corert.Scorer(path, column="f*", tolerance=1e-3, sample=table_of(X))
    x[1234, 3] = np.inf
    assert errors_of(scorer(table_of(x)), path, x).max() < 1e-5


def test_a_classifier_is_measured_on_its_probabilities(tmp_path):
    path = network(tmp_path)
    options = {"column": "f*", "task": "classify", "top_k": 16}
    scorer = corert.Scorer(path, tolerance=1e-3, sample=table_of(X), **options)
    scored = scorer(table_of(X))
    expected = np.exp(judge(path)({"x": X})["y"])
    labels = np.array(scored["top_labels"].to_pylist(), int)
    expected = np.take_along_axis(expected / expected.sum(1, keepdims=True), labels, 1)
    assert 1e-5 < errors(scored["top_scores"].to_pylist(), expected).max() <= 1e-3
    assert list(scorer.precision.typical) == ["class probabilities"]


def test_what_a_postprocess_function_writes_is_measured_too(tmp_path):
    def fraction(results):
        return {"z": np.array(results["y"].to_pylist())[:, 0] * 1000 % 1}

    options = {"column": "f*", "tolerance": 1e-3, "sample": table_of(X)}
    assert corert.Scorer(network(tmp_path), **options).precision.mix
    assert not corert.Scorer(network(tmp_path), postprocess=fraction, **options).precision.mix
