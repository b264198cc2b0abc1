"""Each rung, forced."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import corert
from corert import RefusedError
from corert.runtime.profile import recorded_run
from tests.graphs import assert_close, judge, noise, save
from tests.precision.kit import WIDTH, errors, first_column_times, network

LIMITS = {"f32": 1e-5, "int16": 1e-3, "bf16": 0.02, "int8": 0.06}


def convolutions(folder):
    text = """(float[n,6,9,9] x) => (float[n,16,5,5] y) {
        a = Conv<pads=[1,1,1,1]>(x, u, bias) b = Relu(a) c = Conv<group=2>(b, v) d = Add(c, b)
        e = Conv<group=16, pads=[1,1,1,1]>(d, depthwise) y = Conv<strides=[2,2]>(e, w) }"""
    shapes = {"u": (16, 6, 3, 3), "bias": (16,), "v": (16, 8, 1, 1), "depthwise": (16, 1, 3, 3)}
    weights = {name: noise(*shape) / 4 for name, shape in shapes.items()}
    return save(folder, text, w=noise(16, 16, 1, 1), **weights), (6, 9, 9)


def dense(folder):
    return network(folder), (WIDTH,)


def tokens(folder):
    text = """(int64[n,t] ids) => (float[n,t,16] y) {
        e = Gather(words, ids) a = MatMul(e, u) b = Relu(a) c = MatMul(b, v) y = Add(c, e) }"""
    words = noise(9, 16) * np.float32([1] * 7 + [1e30, np.nan])[:, None]
    return save(folder, text, words=words, u=noise(16, 32) / 4, v=noise(32, 16) / 4)


@pytest.mark.parametrize("rung", LIMITS)
@pytest.mark.parametrize("make", [dense, convolutions])
def test_a_row_gets_the_same_result_beside_any_others(tmp_path, make, rung):
    path, shape = make(tmp_path)
    x = noise(40, *shape) * np.linspace(0.1, 5, shape[0], dtype="f").reshape(
        -1, *[1] * len(shape[1:])
    )
    model = corert.compile(path, precision=rung, sample={"x": x})
    together = model.run_rows({"x": x})["y"]
    assert errors(together, judge(path)({"x": x})["y"]).max() < LIMITS[rung]
    products = [step.op for step, _ in recorded_run(model, {"x": x}) if "_product" in step.op]
    assert [op.split("_")[0] for op in products] == ([rung] * 3 if "int" in rung else [])

    crowd = np.stack([x[0] * np.nan, x[1] * 1e30, x[2], x[3] * np.inf, x[4] * 0, x[5] * 1e-30])
    for result in (model.run_rows({"x": x[2:3]})["y"], model.run_rows({"x": crowd})["y"][2:3]):
        assert errors(result, together[2:3]).max() < 1e-5


@pytest.mark.parametrize("rung", LIMITS)
def test_a_text_gets_the_same_result_beside_short_long_and_broken_ones(tmp_path, rung):
    path, text = tokens(tmp_path), [1, 2, 3, 4, 5]
    model = corert.compile(path, precision=rung, sample={"ids": np.array([text])})

    def among(*others):
        rows = [*others, text]
        return model.run_sequences({"ids": np.concatenate(rows)}, list(map(len, rows)))["y"][
            len(others)
        ]

    alone = among()
    assert errors(alone, judge(path)({"ids": np.array([text])})["y"][0]).max() < LIMITS[rung]
    for others in ([[0], [6]] * 9, [[6] * 512], [[7, 7], [8, 0]]):
        assert errors(among(*others), alone).max() < 1e-5


@pytest.mark.parametrize("sign", [1, -1])
def test_int8_does_not_saturate_with_activations_and_weights_near_their_maximum(tmp_path, sign):
    text = "(float[n,255] x) => (float[n,16] y) { y = MatMul(x, w) }"
    path = save(tmp_path, text, w=sign * (1 - np.abs(noise(255, 16)) / 100))
    x = 1 - np.abs(noise(20, 255)) / 100
    got = corert.compile(path, precision="int8").run({"x": x})["y"]
    assert errors(got, judge(path)({"x": x})["y"]).max() < 0.005


def test_calibration_lets_int8_take_a_channel_that_dwarfs_the_rest(tmp_path):
    path, x = (
        network(tmp_path, first_column_times(1e-3)),
        noise(64, WIDTH) * first_column_times(1e3),
    )

    def worst(**options):
        got = corert.compile(path, precision="int8", **options).run({"x": x[32:]})["y"]
        return errors(got, judge(path)({"x": x[32:]})["y"]).max()

    assert worst(sample={"x": x[:32]}) < LIMITS["int8"] < 0.5 < worst()


@pytest.mark.parametrize(
    ("layer", "shape", "kernel"),
    [("MatMul", (33, 70), (70, 50)), ("Conv", (2, 40, 10, 11), (48, 40, 3, 3))],
)
def test_bf16_is_float32_on_rounded_inputs_and_weights(tmp_path, layer, shape, kernel):
    sizes, results = ",".join(map(str, shape[1:])), ",".join("nabc"[: len(shape)])
    text = f"(float[n,{sizes}] x) => (float[{results}] y) {{ y = {layer}(x, w) }}"
    x, w = noise(*shape), noise(*kernel)
    got = corert.compile(save(tmp_path, text, w=w), precision="bf16").run({"x": x})["y"]
    x, w = (each.astype(ml_dtypes.bfloat16).astype(np.float32) for each in (x, w))
    assert_close(got, judge(save(tmp_path, text, w=w))({"x": x})["y"])


@pytest.mark.parametrize("depth", [1, 3, 6, 37, 200, 1536])
def test_int16_does_not_overflow_where_one_input_meets_one_weight(tmp_path, depth):
    """Each row and each column has all its size in one place, so each is as large as it may be."""
    text = f"(float[n,{depth}] x) => (float[n,16] y) {{ y = MatMul(x, w) }}"
    spikes = np.eye(8, depth, dtype="f")
    x = np.concatenate([spikes, -spikes, np.ones((1, depth), "f")])
    path = save(tmp_path, text, w=x[:16].T.copy())
    got = corert.compile(path, precision="int16").run({"x": x})["y"]
    np.testing.assert_allclose(got, judge(path)({"x": x})["y"], atol=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("layer", "shape", "kernel"),
    [
        ("MatMul", (500, 321), (321, 150)),
        ("MatMul", (7, 4000), (4000, 41)),
        ("Conv<pads=[1,1,1,1]>", (3, 37, 9, 10), (70, 37, 3, 3)),
        ("Conv<group=2, strides=[2,2]>", (2, 82, 9, 10), (40, 41, 3, 3)),
        ("Conv<pads=[1,1,1,1]>", (3, 37, 5, 6), (70, 37, 3, 3)),
    ],
)
def test_int16_bears_large_inputs_and_weights_in_a_deep_product(
    tmp_path, layer, shape, kernel, threads
):
    """With tails this heavy, an input and a weight often add up to more than 16 bits hold."""
    assert worst_in_int16(tmp_path, layer, shape, kernel, threads, power=7) < LIMITS["int16"]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("layer", "shape", "kernel"),
    [
        ("MatMul", (500, 130), (130, 150)),
        ("Conv<pads=[1,1,1,1]>", (3, 18, 9, 10), (70, 18, 3, 3)),
        ("Conv<pads=[0,2,1,0]>", (2, 131, 30, 17), (90, 131, 3, 3)),
        ("Conv<group=2, strides=[2,1]>", (3, 262, 9, 10), (80, 131, 1, 1)),
    ],
)
def test_int16_bears_them_where_a_product_gives_up_a_bit(tmp_path, layer, shape, kernel, threads):
    assert worst_in_int16(tmp_path, layer, shape, kernel, threads, power=3) < LIMITS["int16"]


def worst_in_int16(tmp_path, layer, shape, kernel, threads, power):
    sizes, results = ",".join(map(str, shape[1:])), ",".join("nabc"[: len(shape)])
    text = f"(float[n,{sizes}] x) => (float[{results}] y) {{ y = {layer}(x, w) }}"
    path, x = save(tmp_path, text, w=noise(*kernel) ** power), noise(*shape) ** power
    got = corert.compile(path, precision="int16", threads=threads).run({"x": x})["y"]
    return errors(got, judge(path)({"x": x})["y"]).max()


@pytest.mark.parametrize(
    ("kernel", "step"),
    [((40, 34, 3, 3), "winograd"), ((40, 18, 3, 3), "product"), ((40, 130, 1, 1), "product")],
)
def test_an_image_in_int16_is_not_touched_by_its_neighbours(tmp_path, kernel, step):
    """A kernel may read past an image's last pixel, and so into the next one."""
    text = f"(float[n,{kernel[1]},11,10] x) => (float[n,a,b,c] y) {{ y = Conv(x, w) }}"
    path, x = save(tmp_path, text, w=noise(*kernel) ** 7), noise(1, kernel[1], 11, 10) ** 3
    model = corert.compile(path, precision="int16")
    assert f"int16_{step}" in [each.op for each, _ in recorded_run(model, {"x": x})]
    alone = model.run({"x": x})["y"]
    assert errors(alone, judge(path)({"x": x})["y"]).max() < LIMITS["int16"]
    garbage = np.random.default_rng(0).integers(0, 1 << 32, (60, *x.shape[1:]), np.uint32)
    crowd = (garbage | np.uint32(0x7FC00000)).view(np.float32)
    crowd[::2] = x
    together = model.run({"x": crowd})["y"]
    assert np.isnan(together[1::2]).all()
    assert errors(together[::2], alone.repeat(30, 0)).max() < 1e-6


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize("kernel", [(40, 34, 3, 3), (40, 3, 3, 3), (40, 34, 1, 1)])
def test_int16_takes_values_whose_squares_float32_cannot_hold(tmp_path, kernel, size):
    text = f"(float[n,{kernel[1]},11,10] x) => (float[n,a,b,c] y) {{ y = Conv(x, w) }}"
    path, x = save(tmp_path, text, w=noise(*kernel) / size), noise(2, kernel[1], 11, 10) * size
    got = corert.compile(path, precision="int16").run({"x": x})["y"]
    assert errors(got, judge(path)({"x": x})["y"]).max() < LIMITS["int16"]


def test_int16_keeps_a_shared_mean_from_adding_up_the_weights_errors(tmp_path):
    """Rounding each weight to its nearest level would leave these rows 2e-4 off."""
    text = "(float[n,1024] x) => (float[n,64] y) { y = MatMul(x, w) }"
    path, x = save(tmp_path, text, w=noise(1024, 64)), np.ones((2, 1024), np.float32)
    got = corert.compile(path, precision="int16").run({"x": x})["y"]
    expected = judge(path)({"x": x})["y"]
    gain = (got * expected).sum() / (expected * expected).sum()  # All inputs round alike.
    assert errors(got / gain, expected).max() < 5e-5


@pytest.mark.parametrize("limit", ["AVX512_CORE", "AVX2", "SSE41"])
def test_every_cpu_rounds_weights_to_the_same_int16(tmp_path, limit):
    """Weights of one size are the hardest case, since they all round alike."""
    text = "(float[n,1536] x) => (float[n,64] y) { y = MatMul(x, w) }"
    path = save(tmp_path, text, w=np.sign(noise(1536, 64)) * noise(64))
    script = f"""import corert, numpy
model = corert.compile({str(path)!r}, precision="int16")
numpy.save({str(tmp_path / "y.npy")!r}, model.run({{"x": numpy.eye(1536, dtype="f")}})["y"])"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": limit}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
    here = corert.compile(path, precision="int16").run({"x": np.eye(1536, dtype="f")})["y"]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), here, rtol=1e-5)


def test_what_cannot_be_done_is_refused(tmp_path):
    path = network(tmp_path)
    with pytest.raises(RefusedError, match="no kernels for the precision 'int4'"):
        corert.compile(path, precision="int4")
    with pytest.raises(RefusedError, match="Give `sample`"):
        corert.compile(path, tolerance=0.01)
