"""Convolution on bits."""

import numpy as np
import pytest
from onnx import TensorProto

from corert import backend
from tests.operators.kit import Fed, Net, floats, reference
from tests.quantized.nets import exact_steps, levels, steps_of

F = np.float32
MARGINS = np.array([0, 0, 1, 0, 0, 0, 2, 1])
INPUTS = {
    "sign": lambda net, x: net.add("Sign", x),
    "scaled sign": lambda net, x: net.add("Mul", net.add("Sign", x), F(0.5)),
    "at least zero": lambda net, x: net.add(
        "Where", net.add("GreaterOrEqual", x, F(0)), F(1), F(-1)
    ),
    "at most one": lambda net, x: net.add("Where", net.add("LessOrEqual", x, F(1)), F(3), F(-0.5)),
    "zero or one": lambda net, x: net.add("Cast", net.add("Less", x, F(0)), to=TensorProto.FLOAT),
    "shifted": lambda net, x: net.add("Sub", INPUTS["zero or one"](net, x), F(0.5)),
    "ones like": lambda net, x: net.add(
        "Where", net.add("Greater", x, F(0)), ones_like(net, x), net.add("Neg", ones_like(net, x))
    ),
    "straight through": lambda net, x: net.add("Add", x, net.add("Sub", net.add("Sign", x), x)),
    "padded with zero": lambda net, x: net.add("Pad", net.add("Sign", x), MARGINS),
    "padded with a value": lambda net, x: net.add(
        "Pad", INPUTS["at most one"](net, x), MARGINS, F(-0.5)
    ),
    "padded with the edge": lambda net, x: net.add("Pad", net.add("Sign", x), MARGINS, mode="edge"),
    "thresholds": lambda net, x: net.add(
        "Where", net.add("Greater", x, F(np.arange(10) % 3 - 1).reshape(10, 1, 1)), F(1), F(-1)
    ),
}


def ones_like(net, x):
    return net.add("Expand", F(1), net.add("Shape", x))


def image(*shape):
    """Small whole numbers, so that many lie on a threshold."""
    return Fed(F(levels(np.int8, *shape, low=-2, high=2)))


def signs(*shape):
    return np.where(floats(*shape) > 0, F(1), F(-1))


@pytest.mark.parametrize("form", INPUTS)
@pytest.mark.parametrize("offset", [0, 0.25])
def test_each_way_of_writing_two_values_is_exact(form, offset):
    net = Net()
    weights = signs(7, 10, 3, 3) * F(2.0 ** np.arange(7)).reshape(7, 1, 1, 1) + F(offset)
    weights[3] = -2
    x = INPUTS[form](net, net.value(image(2, 10, 6, 7)))
    net.add("Conv", x, weights, F(np.arange(7)), pads=[1, 2, 0, 1])
    steps = exact_steps(net)
    assert steps[form == "straight through"] == "bit_input"
    assert not {"convolution", "winograd", "sign", "where"} & {step.split("+")[0] for step in steps}


@pytest.mark.parametrize(
    ("shape", "kernel", "window"),
    [
        ((1, 1, 9, 9), (3, 1, 3, 3), {"pads": [2, 2, 2, 2]}),
        ((2, 64, 7, 9), (130, 64, 3, 3), {"pads": [1, 1, 1, 1], "strides": [2, 1]}),
        ((1, 300, 5, 5), (64, 300, 1, 1), {"strides": [2, 2]}),
        ((1, 13, 9, 9), (20, 13, 2, 3), {"dilations": [3, 2], "pads": [0, 1, 2, 3]}),
        ((2, 8, 20), (5, 8, 4), {"auto_pad": "SAME_UPPER"}),
        ((1, 4, 4, 4, 4), (9, 4, 3, 3, 3), {"pads": [1] * 6}),
    ],
)
def test_any_window_is_exact(shape, kernel, window):
    net = Net()
    net.add("Relu", net.add("Conv", net.add("Sign", image(*shape)), signs(*kernel), **window))
    assert exact_steps(net, threads=2) == ["bit_input", "bit_product+relu"]


def test_the_longest_sums_do_not_wrap():
    net = Net()
    x = F([1, -1, 0]).reshape(3, 1, 1, 1) * np.ones((3, 3640, 3, 3), F)
    net.add("Conv", net.add("Sign", Fed(x)), np.ones((1, 3640, 3, 3), F))
    assert exact_steps(net) == ["bit_input", "bit_product"]


def test_weights_that_an_estimator_left_slightly_off_still_run_on_bits():
    net, latent = Net(), floats(4, 8, 3, 3)
    weights = np.sign(latent) * F(0.07) - latent.clip(-1, 1) + latent.clip(-1, 1)
    assert len(np.unique(weights)) > 2
    net.add("Conv", net.add("Sign", image(1, 8, 5, 5)), weights)
    compiled = backend.prepare(net.model()).model
    (got,), (expected,) = compiled.run(net.feeds).values(), reference(net.model())(net.feeds)
    assert steps_of(compiled, net.feeds) == ["bit_input", "bit_product"]
    np.testing.assert_allclose(got, expected, atol=2e-6)


def test_an_estimator_loses_the_sign_of_a_huge_value_as_in_onnx_runtime():
    net, x = Net(), image(4, 8, 5, 5)
    x.array[1, 2, 3, 3], x.array[3, 0, 0, 0] = 3e38, np.nan
    net.add("Conv", INPUTS["straight through"](net, net.value(x)), signs(4, 8, 3, 3))
    compiled = backend.prepare(net.model()).model
    for outputs in compiled.run(net.feeds), compiled.run_rows(net.feeds):
        np.testing.assert_array_equal(*outputs.values(), *reference(net.model())(net.feeds))


def test_padding_with_a_third_value_keeps_a_layer_in_float32():
    net = Net()
    padded = net.add("Pad", net.add("Sign", image(1, 8, 5, 5)), MARGINS, F(0.5))
    net.add("Conv", padded, signs(4, 8, 3, 3))
    assert "bit_product" not in exact_steps(net)


def test_three_weights_keep_a_layer_in_float32():
    net = Net()
    weights = signs(4, 8, 3, 3)
    weights[2, 0, 0, 0] = 0
    net.add("Conv", net.add("Sign", image(1, 8, 5, 5)), weights)
    assert "bit_product" not in exact_steps(net)


def test_nan_reaches_its_own_row_only():
    net, x = Net(), image(3, 8, 5, 5)
    x.array[1, 2, 2, 2] = np.nan
    net.add("Conv", INPUTS["sign"](net, x), signs(4, 8, 3, 3))
    compiled = backend.prepare(net.model()).model
    (got,), (expected,) = compiled.run_rows(net.feeds).values(), reference(net.model())(net.feeds)
    assert "bit_product" in steps_of(compiled, net.feeds)
    assert compiled.program.rows.obstacle is None
    assert np.isnan(got[1]).all()
    np.testing.assert_array_equal(got[::2], expected[::2])
