"""Memory levels off, and each weight is held once."""

import ctypes
import gc
from pathlib import Path

import numpy as np
import psutil
import pytest

import corert
from tests.graphs import assert_close, judge, noise, save

TEXT = """(float[n,32,h,w] x) => (float[n,256] y) {
    a = Conv<pads=[1,1,1,1]>(x, k) r = Relu(a) b = Conv(r, p) g = GlobalAveragePool(b)
    f = Flatten(g) y = MatMul(f, m) }"""
WEIGHTS = {"k": noise(32, 32, 3, 3), "p": noise(256, 32, 1, 1), "m": noise(256, 256)}


def mappings():
    return Path("/proc/self/maps").read_text().splitlines()


def assert_levels_off(work, rounds):
    """After the first half of the rounds has filled the caches, the second half adds nothing."""
    marks = []
    for index in range(rounds):
        work(index)
        if index + 1 in (rounds // 2, rounds):
            gc.collect()
            ctypes.CDLL(None).malloc_trim(0)  # What earlier tests freed would hide a leak.
            marks.append((psutil.Process().memory_info().rss, len(mappings())))
    assert marks[1][0] - marks[0][0] < 16 << 20
    assert marks[1][1] - marks[0][1] < 200


@pytest.mark.parametrize("cycles", [200, pytest.param(1000, marks=pytest.mark.slow)])
def test_compile_run_and_drop(tmp_path, cycles):
    path, x = save(tmp_path, TEXT, **WEIGHTS), noise(2, 32, 16, 16)
    assert_levels_off(lambda _: corert.compile(path).run({"x": x}), cycles)


@pytest.mark.parametrize("shapes", [2400, pytest.param(5000, marks=pytest.mark.slow)])
def test_random_shapes(tmp_path, shapes):
    path = save(tmp_path, TEXT, **WEIGHTS)
    model = corert.compile(path, implementations={"Conv": "direct"})
    random = np.random.default_rng(0)

    def work(_):
        rows, height, width = random.integers(1, [9, 24, 24])
        model.run({"x": np.ones((rows, 32, height, width), np.float32)})

    assert_levels_off(work, shapes)
    feeds = {"x": noise(3, 32, 25, 25)}
    assert_close(model.run(feeds)["y"], judge(path)(feeds)["y"])


@pytest.mark.parametrize("threads", [1, 2])
def test_models_and_batch_sizes_share_one_read_only_copy_of_each_weight(
    tmp_path, monkeypatch, threads
):
    monkeypatch.setenv("CORERT_CACHE", str(tmp_path / "cache"))
    path = save(tmp_path, TEXT, **{name: weights + threads for name, weights in WEIGHTS.items()})
    models = [corert.compile(path, threads=threads) for _ in range(3)]
    expected = judge(path)
    for model in models:
        for rows in 1, 2, 7, 64:
            feeds = {"x": noise(rows, 32, 8, 8)}
            assert_close(model.run(feeds)["y"], expected(feeds)["y"])
    mapped = [line.split() for line in mappings() if str(tmp_path) in line]
    assert [line[1] for line in mapped] == ["r--s"] * 2 * len(WEIGHTS)  # as given, and packed


@pytest.mark.parametrize("transposed", [0, 1])
def test_only_the_packed_form_of_a_weight_is_resident(tmp_path, monkeypatch, transposed):
    monkeypatch.setenv("CORERT_CACHE", str(tmp_path / "cache"))
    weights = noise(1024, 1024, seed=transposed)
    text = f"(float[n,1024] x) => (float[n,1024] y) {{ y = Gemm<transB={transposed}>(x, w) }}"
    model = corert.compile(save(tmp_path, text, w=weights))
    for rows in 1, 2:
        model.run({"x": noise(rows, 1024)})
    maps = psutil.Process().memory_maps()
    assert 1 <= sum(m.rss for m in maps if str(tmp_path) in m.path) / weights.nbytes < 1.1
