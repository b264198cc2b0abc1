"""`corert.compile`: the batch limit, state, custom ops, threads and bad feeds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corert
from corert.runtime import native
from corert.runtime.custom import CUSTOM_OPS
from tests.graphs import assert_close, checked_steps, judge, noise, save


@pytest.fixture
def network(tmp_path):
    text = "(float[n,96] x) => (float[n,8] y) { a = MatMul(x, u) r = Relu(a) b = MatMul(r, v) s = Relu(b) y = MatMul(s, w) }"
    return save(tmp_path, text, u=noise(96, 128), v=noise(128, 128), w=noise(128, 8))


def test_every_batch_up_to_the_limit_runs_in_one_arena_at_its_own_cost(network):
    model, expected = corert.compile(network, max_batch=32), judge(network)
    model.run({"x": noise(32, 96)})
    arena = model.workspace.arena.memory
    for rows in range(1, 33):
        model.workspace.record = []
        assert_close(model.run({"x": noise(rows, 96)})["y"], expected({"x": noise(rows, 96)})["y"])
        assert sum(step.flops for step, _ in model.workspace.record) == rows * 2 * 128 * (
            96 + 128 + 8
        )
    assert model.workspace.arena.memory is arena
    assert model.run({"x": noise(0, 96)})["y"].shape == (0, 8)
    with pytest.raises(corert.InputError, match="33 rows"):
        model.run({"x": noise(33, 96)})


def test_the_arena_reuses_memory(tmp_path):
    chain = " ".join(f"v{index + 1} = Sin(v{index})" for index in range(20))
    model = corert.compile(
        save(tmp_path, f"(float[n,1024] v0) => (float[n,1024] v20) {{ {chain} }}")
    )
    model.run({"v0": noise(1, 1024)})
    assert model.workspace.arena.memory.size == 2 * 4096


def test_results_outlive_the_next_call(network):
    model = corert.compile(network)
    first = model.run({"x": noise(4, 96)})["y"]
    kept = first.copy()
    model.run({"x": noise(4, 96, seed=1)})
    assert np.array_equal(first, kept)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        np.float64,
        np.ndarray.tolist,
    ],
)
def test_feeds_of_any_strides_and_type(network, disguise):
    x = noise(5, 96)
    assert_close(
        corert.compile(network).run({"x": disguise(x)})["y"], judge(network)({"x": x})["y"]
    )


@pytest.mark.parametrize("types", [["f4"], ["f4", "f8", "i1", "i8", "f2", "?"]])
def test_columns_of_any_type_go_in_tile_by_tile(network, types):
    columns = [
        (3 * noise(1003, seed=index)).astype(types[index % len(types)]) for index in range(96)
    ]
    expected = judge(network)({"x": np.stack(columns, 1).astype(np.float32)})["y"]
    assert_close(corert.compile(network, max_batch=50).run_rows({"x": columns})["y"], expected)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"z": noise(1, 96)}, "takes x: float32.n, 96.. It was given z"),
        ({"x": noise(1, 95)}, r"given shape \[1, 95\]"),
        ({"x": noise(96)}, r"given shape \[96\]"),
        ({"x": np.full((1, 96), "a")}, "cannot hold"),
    ],
)
def test_a_wrong_feed_is_named(network, feeds, message):
    with pytest.raises(corert.InputError, match=message):
        corert.compile(network).run(feeds)


@pytest.mark.parametrize(
    "columns", [[], [[0.0] * 96] * 96, [noise(2)] * 95 + [noise(3)], [noise(2, 1)] * 96]
)
def test_a_list_that_is_not_of_columns_is_refused(network, columns):
    with pytest.raises(corert.InputError, match="columns of x"):
        corert.compile(network).run_rows({"x": columns})


def test_an_integer_input_refuses_fractions(tmp_path):
    model = corert.compile(save(tmp_path, "(int32[n] x) => (int32[n] y) { y = Neg(x) }"))
    assert model.run({"x": [2.0]})["y"].tolist() == [-2]
    for value in 1.5, 2**40:
        with pytest.raises(corert.InputError, match="cannot hold"):
            model.run({"x": [value]})


def test_one_model_serves_several_threads(network):
    model, expected = corert.compile(network), judge(network)
    feeds = [{"x": noise(1 + index % 7, 96, seed=index)} for index in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for feed, result in zip(feeds, pool.map(model.run, feeds), strict=True):
            assert_close(result["y"], expected(feed)["y"])


def test_the_callers_denormals_survive(network):
    corert.compile(network).run({"x": noise(1, 96)})
    assert np.float32(1e-40) * np.float32(2) > 0


def test_state_belongs_to_each_model_and_resets(tmp_path):
    path = save(
        tmp_path, "(float[n,2] x, float[n,2] h_in) => (float[n,2] h_out) { h_out = Add(x, h_in) }"
    )
    first, second = (corert.compile(path, state={"h_in": "h_out"}) for _ in range(2))
    x = {"x": np.ones((3, 2))}
    first.run(x)["h_out"][:] = 99
    assert first.run(x)["h_out"].tolist() == [[2, 2]] * 3
    assert second.run(x)["h_out"].tolist() == [[1, 1]] * 3
    first.reset()
    assert first.run({"x": np.ones((1, 2))})["h_out"].tolist() == [[1, 1]]
    with pytest.raises(corert.RefusedError, match="must link an input"):
        corert.compile(path, state={"h": "h_out"})


@pytest.mark.parametrize("rowwise", [False, True])
def test_a_custom_op(tmp_path, monkeypatch, rowwise):
    path = save(
        tmp_path,
        "(float[n,2] x) => (float[n,2] y) { a = Neg(x) b = own.Scale<by=3.0>(a) y = Add(b, x) }",
    )
    with pytest.raises(corert.ModelError, match=r"own\.Scale.*register_op"):
        corert.compile(path)
    seen = []
    monkeypatch.setitem(CUSTOM_OPS, ("own", "Scale"), None)
    corert.register_op("own", "Scale", lambda x, by: seen.append(len(x)) or x * by, rowwise=rowwise)
    model = corert.compile(path)
    assert_close(model.run_rows({"x": noise(5, 2)})["y"], -2 * noise(5, 2))
    assert seen[-1] == (5 if rowwise else 1)
    assert model.long_tail_seconds > 0


def test_input_that_needs_more_than_the_machine_has_is_refused(network, monkeypatch):
    model = corert.compile(network)
    monkeypatch.setattr(native, "MEMORY_BYTES", 1 << 20)
    with pytest.raises(corert.InputError, match=r"needs .* GB for this input"):
        model.run({"x": noise(2000, 96)})
    assert model.run({"x": noise(20, 96)})["y"].shape == (20, 8)


def test_implementations_follow_the_users_order(tmp_path):
    text = """(float[n,32,9,9] x) => (float[n,32,9,9] y) {
        [first] a = Conv<pads=[1,1,1,1]>(x, w) [second] b = Conv<pads=[1,1,1,1]>(a, w) [third] y = Conv(b, p) }"""
    path = save(tmp_path, text, w=noise(32, 32, 3, 3), p=noise(32, 32, 1, 1))

    def chosen(**implementations):
        steps = checked_steps(path, {"x": noise(1, 32, 9, 9)}, implementations=implementations)
        return [s.implementation if s.op == "convolution" else s.op for s in steps if s.flops]

    assert chosen()[:2] == ["winograd", "winograd"]
    first, second, third = chosen(Conv=["winograd", "gemm"], second="direct")
    assert (first, "gemm:" in third) == ("winograd", True)
    assert second.startswith(("brg", "jit"))
    assert chosen(first=["no such kernel", "ref"])[0].startswith("ref")
    with pytest.raises(corert.RefusedError, match="no node or op type named 'fourth'"):
        chosen(fourth="direct")
