"""Seeded random graphs: optimised, unoptimised and on ONNX Runtime, at several batch sizes."""

import pytest

from corert import backend
from corert.runtime.profile import recorded_run
from tests.operators.graphs import Grower
from tests.operators.kit import (
    assert_same,
    batches_rows,
    channels_last,
    check_rows,
    compare_all,
    reference,
)

QUICK = 250
TOLERANCE = 1e-4


def compare(seed):
    """Gives the kinds of step that the optimised graph ran."""
    grower = Grower(seed)
    model = grower.grow()
    run = reference(model)
    plain, optimised = (
        backend.prepare(model, optimise=each, threads=1 + (seed % 8 == 0)).model
        for each in (False, True)
    )
    for batch in 1, 2, 5:
        feeds = {name: grower.numbers(batch, *x.shape[1:]) for name, x in grower.net.feeds.items()}
        expected = run(feeds)
        given = {name: (channels_last(x) if seed % 2 else x).copy("K") for name, x in feeds.items()}
        for compiled in plain, optimised:
            assert_same(compiled.run(given).values(), expected, TOLERANCE)
        assert_same(given.values(), feeds.values(), 0)
    check_rows(model, feeds, optimised, TOLERANCE)
    steps = {part for info, _ in recorded_run(optimised, feeds) for part in info.op.split("+")}
    return steps | {"rows together" if batches_rows(optimised) else "rows alone"}


def test_random_graphs_agree_and_reach_the_rewrites():
    seen = compare_all(compare, range(QUICK))
    wanted = ("sum", "attention", "layer_norm", "gelu", "swish", "winograd", "rows alone")
    assert [kind for kind in wanted if not seen[kind]] == []
    assert seen["rows together"] > 0.8 * QUICK


@pytest.mark.slow
def test_many_more_random_graphs():
    compare_all(compare, range(QUICK, 700))
