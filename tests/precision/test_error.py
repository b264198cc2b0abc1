"""The measure of error, and its extrapolation from a sample."""

import numpy as np
import pyarrow as pa
import pytest

from corert.columns.floats import floats_of, rows_without_numbers
from corert.columns.heads import NOT_FINITE
from corert.precision.error import errors_at_even_odds, likely_worst, row_errors, typical_norms

NAN, INF = float("nan"), float("inf")


def results(values, error=None):
    return pa.table({"y": values, "error": pa.array(error or [None] * len(values), pa.string())})


def compare(got, exact):
    exact = floats_of(exact)
    return row_errors(floats_of(got), exact, typical_norms(exact))


def test_a_small_row_is_measured_against_the_typical_norm():
    exact = results([[3.0, 4.0], [0.0, 0.0], [30.0, 40.0]])
    got = results([[3.0, 4.5], [0.0, 0.5], [30.0, 40.5]])
    assert compare(got, exact) == pytest.approx([0.1, 0.1, 0.01])


@pytest.mark.parametrize(
    ("got", "exact", "error", "expected"),
    [
        ([NAN, 1.0], [1.0, 1.0], None, INF),
        ([1.0], [1.0, 1.0], None, INF),
        ([-INF, 2.2], [-INF, 2.0], None, 0.1),
        ([NAN, NAN], [NAN, 1.0], None, NAN),
        (None, [1.0, 1.0], NOT_FINITE, INF),
        (None, [1.0, 1.0], "The download timed out.", NAN),
    ],
)
def test_rows_without_a_finite_result(got, exact, error, expected):
    rest = [[1.0, 0.0]] * 2
    found = compare(results([got, *rest], [error, None, None]), results([exact, *rest]))
    assert found == pytest.approx([expected, 0, 0], nan_ok=True)


def test_nested_floats_are_found_and_other_columns_are_not():
    rows = [None, {"box": [[1.0], [2.0, NAN]], "name": "a"}, {"box": [[4.0]], "name": "b"}]
    table = results([rows[2], *rows])[1:]
    ((name, floats),) = floats_of(table).floats.items()
    assert (name, floats.offsets.tolist(), floats[2].tolist()) == ("y.box", [0, 0, 3, 4], [4.0])
    assert rows_without_numbers(table).tolist() == [False, True, False]


def test_a_confident_row_shows_the_error_that_a_close_call_would_have():
    def probabilities(logit):
        return [1 / (1 + np.exp(-logit)), 1 / (1 + np.exp(logit))]

    got, exact = (floats_of(results([probabilities(x)])).floats["y"] for x in (7.01, 7.0))
    at_a_tie = np.linalg.norm(np.subtract(probabilities(0.01), probabilities(0)))
    assert errors_at_even_odds(got, exact) == pytest.approx([at_a_tie], rel=1e-3)


@pytest.mark.parametrize("width", [1, 8, 384])
def test_the_likely_worst_of_a_sample_covers_the_whole(width):
    random = np.random.default_rng(width)
    whole = np.sqrt(random.chisquare(width, 100_000))
    guesses = np.array([likely_worst(random.choice(whole, 64), len(whole)) for _ in range(200)])
    assert (guesses >= whole.max()).mean() > 0.95
    assert np.median(guesses) < 2 * whole.max()


@pytest.mark.parametrize("count", [9, 32, 200])
def test_the_likely_worst_covers_rows_that_a_model_amplifies_unequally(count):
    """Pictures spread so: the worst of a thousand errs three times as much as the median."""
    random = np.random.default_rng(count)
    wholes = random.lognormal(0, 0.35, (400, 1000))
    guesses = np.array([likely_worst(whole[:count], len(whole)) for whole in wholes])
    assert (guesses >= wholes.max(axis=1)).mean() > 0.75
    assert np.median(guesses) < 1.5 * np.median(wholes.max(axis=1))
