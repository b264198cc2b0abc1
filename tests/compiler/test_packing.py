"""Sequences give what they give alone, whether or not their tokens can be packed."""

import numpy as np
import pytest

import corert
from corert.runtime.sequences import BATCH_TOKENS
from tests.graphs import assert_close, judge, noise, save

LENGTHS = [5, 1, 40, 5, 17, 200, 190, 180, 64, 3]
CONSTANTS = {
    "table": noise(50, 16),
    "places": noise(700, 16),
    "w": noise(16, 16) / 4,
    "kernel": noise(16, 16, 3) / 8,
    "heads": [0, 0, 2, 8],
    "merged": [0, 0, 16],
    "hundred": np.arange(100),
    "zero": 0,
    "one": 1,
    "last": -1,
    "first": [0],
    "second": [1],
    "middle": [1, 2],
    "unit": 1.0,
    "far": -1e9,
    "window": 20,
    "nothing": 0.0,
}
COUNT = "size = Shape(ids) length = Gather(size, one) at = Range(zero, length, one)"
BIASES = {
    "padding": "mf = Cast<to=1>(mask) off = Sub(unit, mf) b2 = Mul(off, far) bias = Unsqueeze(b2, middle)",
    "none": "bias = Identity(nothing)",
    "causal": "col = Unsqueeze(at, second) later = Greater(at, col) bias = Where(later, far, nothing)",
    # All zeros for the short sequences that the compiler tries.
    "local": """col = Unsqueeze(at, second) gap = Sub(at, col) d = Abs(gap) out = Greater(d, window)
        bias = Where(out, far, nothing)""",
    "by token": "odd = Cast<to=1>(ids) lg = Sin(odd) bias = Unsqueeze(lg, middle)",
}


def encoder(
    tmp_path,
    bias="padding",
    positions="Identity(at)",
    ending="y = Identity(h)",
    shape="n,t,16",
    prelude="",
):
    text = f"""(int64[n,t] ids, int64[n,t] mask) => (float[{shape}] y) {{
        {COUNT} {prelude} {BIASES[bias]} numbers = {positions}
        words = Gather(table, ids) where = Gather(places, numbers) x = Add(words, where)
        m = MatMul(x, w) r = Reshape(m, heads) q = Transpose<perm=[0,2,1,3]>(r)
        k = Transpose<perm=[0,2,3,1]>(r) s = MatMul(q, k) a = Add(s, bias) p = Softmax(a)
        o = MatMul(p, q) u = Transpose<perm=[0,2,1,3]>(o) j = Reshape(u, merged)
        f = MatMul(j, w) e = Add(f, x) h = Tanh(e) {ending} }}"""
    return save(tmp_path, text, **CONSTANTS)


def scored_as_alone(path, lengths=LENGTHS, **options):
    model, alone = corert.compile(path, **options), judge(path)
    rows = [np.random.default_rng(index).integers(0, 50, n) for index, n in enumerate(lengths)]
    results = model.run_sequences({"ids": np.concatenate(rows)}, lengths, "mask")["y"]
    for index, row in enumerate(rows):
        assert_close(
            results[index], alone({"ids": row[None], "mask": np.ones_like(row)[None]})["y"][0]
        )
    return model


@pytest.mark.parametrize("bias", BIASES)
def test_every_kind_of_mask_is_packed(tmp_path, bias):
    assert scored_as_alone(encoder(tmp_path, bias)).program.packed


def test_positions_counted_from_the_tokens(tmp_path):
    assert scored_as_alone(
        encoder(tmp_path, positions="CumSum(mask, one)"), max_batch=3
    ).program.packed


def test_a_sequence_longer_than_a_batch(tmp_path):
    assert scored_as_alone(encoder(tmp_path), [BATCH_TOKENS + 5, 2]).program.packed


@pytest.mark.parametrize(
    "ending",
    [
        "y = ReduceMean<axes=[1], keepdims=0>(h)",
        "y = ReduceMax<axes=[1], keepdims=0>(h)",
        "y = Gather<axis=1>(h, last)",
        "c = Gather<axis=1>(h, zero) y = MatMul(c, w)",
        "c = Slice(h, first, second, second) y = Squeeze(c, second)",
        """end = Unsqueeze(last, first) mu = Unsqueeze(mf, end) hs = Shape(h) me = Expand(mu, hs) kept = Mul(h, me)
        total = ReduceSum<keepdims=0>(kept, second) count = ReduceSum<keepdims=0>(me, second) y = Div(total, count)""",
    ],
)
def test_pooling_inside_the_graph_is_packed(tmp_path, ending):
    packed = scored_as_alone(encoder(tmp_path, ending=ending, shape="n,16")).program.packed
    assert packed.epilogue.obstacle is None


def test_layers_after_the_last_attention_see_only_the_first_token(tmp_path):
    path = encoder(tmp_path, ending="y = Gather<axis=1>(h, zero)", shape="n,16")
    packed = scored_as_alone(path).program.packed
    assert [node.op for node in packed.body.nodes].count("dense") == 1
    assert [node.op for node in packed.epilogue.graph.nodes].count("dense") == 1


def test_all_tokens_are_computed_if_anything_else_needs_them(tmp_path):
    ending = "c = Gather<axis=1>(h, zero) n2 = ReduceMean<axes=[1], keepdims=0>(h) y = Add(c, n2)"
    packed = scored_as_alone(encoder(tmp_path, ending=ending, shape="n,16")).program.packed
    assert [node.op for node in packed.body.nodes].count("dense") == 2


@pytest.mark.parametrize(
    "ending",
    [
        "y = Softmax<axis=1>(h)",
        "y = CumSum(h, one)",
        "c = ReduceMean<axes=[1]>(h) y = Sub(h, c)",
        "lf = Cast<to=1>(length) y = Mul(h, lf)",
        "c = Transpose<perm=[0,2,1]>(h) v = Conv<pads=[1,1]>(c, kernel) y = Transpose<perm=[0,2,1]>(v)",
    ],
)
def test_a_graph_that_mixes_tokens_with_no_mask_is_never_padded(tmp_path, ending):
    program = scored_as_alone(encoder(tmp_path, ending=ending)).program
    assert not program.packed
    assert any("not packed" in reason for reason in program.declined)


def test_short_sequences_cost_what_they_cost_alone(tmp_path):
    model = corert.compile(encoder(tmp_path))
    lengths = [8] * 1000 + [512] * 10
    model.workspace.record = []
    model.run_sequences({"ids": np.ones(sum(lengths), np.int64)}, lengths, "mask")
    flops = sum(step.flops for step, _ in model.workspace.record)
    assert 1 <= flops / (2 * 2 * 16 * 16 * sum(lengths)) < 1.01


def test_a_token_outside_the_vocabulary_is_an_error(tmp_path):
    with pytest.raises(corert.InputError, match="index 50"):
        corert.compile(encoder(tmp_path)).run_sequences({"ids": [1, 50]}, [2], "mask")


def test_a_sequence_past_the_last_position_is_an_error(tmp_path):
    model = corert.compile(
        encoder(
            tmp_path,
            positions="Slice(hundred, first, end)",
            prelude="end = Unsqueeze(length, first)",
        )
    )
    with pytest.raises(corert.InputError, match="at most 100 tokens, not 101"):
        model.run_sequences({"ids": np.ones(104, np.int64)}, [101, 3], "mask")
