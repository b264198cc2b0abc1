"""What stays in integers between layers, and what is fused into them."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from corert import backend
from tests.operators.kit import Fed, floats, reference
from tests.quantized.nets import Quantized, exact_steps, levels, steps_of

PADS = {"pads": [1, 1, 1, 1]}


def first_layer(net, dtype=np.uint8):
    x = net.fed(2, 12, 6, 5, dtype=dtype, zero=9)
    return x, net.add("Conv", x, net.weights(12, 12, 3, 3, size=20), **PADS)


def float_layer(net):
    x = Fed(levels(np.int8, 2, 12, 6, 5).astype(np.float32))
    return net.add("Conv", x, levels(np.int8, 12, 12, 1, 1) / np.float32(256))


def per_channel(values):
    return np.float32(np.resize(values, 12)).reshape(12, 1, 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("rounds_before_the_sum", [True, False])
def test_a_residual_block_and_pooling_stay_in_eight_bits(dtype, rounds_before_the_sum):
    net = Quantized()
    x, y = first_layer(net, dtype)
    y = net.rounded(net.add("Clip", y, np.float32(-30), np.float32(60)), 0.5, dtype(41))
    y = net.add("Conv", y, net.weights(12, 12, 1, 1))
    y = net.rounded(y, 2, dtype(101)) if rounds_before_the_sum else y
    y = net.rounded(net.add("Relu", net.add("Add", x, y)), 4, dtype(3))
    y = net.rounded(net.add("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2], **PADS), 4, dtype(3))
    net.add("Gemm", net.add("Flatten", y), net.weights(5, 144, size=9), transB=1)
    assert exact_steps(net) == ["int8_product", "int8_product", "pool", "int8_product"]


@pytest.mark.parametrize(("dtype", "low"), [(np.uint8, None), (np.int8, np.int8(-9))])
def test_levels_that_are_clipped_to_a_narrower_range_stay_in_eight_bits(dtype, low):
    net, grid = Quantized(), (0.5, dtype(30))
    y = net.add("Clip", net.level(first_layer(net)[1], *grid), low, dtype(63))
    net.add("Conv", net.real(y, *grid), net.weights(12, 12, 1, 1))
    assert exact_steps(net) == ["int8_product", "int8_product"]


def test_a_relu_after_a_round_trip_stays_in_eight_bits():
    net = Quantized()
    y = net.add("Relu", net.rounded(first_layer(net)[1], 0.5, np.uint8(100)))
    net.add("Conv", y, net.weights(12, 12, 1, 1))
    assert exact_steps(net) == ["int8_product", "int8_product"]


def test_a_relu_after_a_round_trip_lifts_the_lowest_level_that_nan_becomes():
    net = Quantized()
    x = Fed(np.float32([[np.nan, -3, 2, 5]]))
    net.add("MatMul", net.add("Relu", net.rounded(x, 0.5, np.uint8(100))), np.eye(4, dtype="f"))
    compiled = backend.prepare(net.model())
    assert compiled.run(net.feeds)[0].tolist() == [[0, 0, 2, 5]]
    assert "int8_product" in steps_of(compiled.model, net.feeds)


@pytest.mark.parametrize("op", ["Relu", "Max", "Add"])
def test_arithmetic_on_a_layers_levels_is_not_taken_for_its_post_op(op):
    net = Quantized()
    y = net.level(first_layer(net, np.int8)[1], 4, np.int8(-20))
    others = [] if op == "Relu" else [np.arange(12, dtype=np.int8).reshape(12, 1, 1)]
    net.add(op, y, *others)
    assert exact_steps(net)[0] == "int8_product"


def test_levels_that_are_used_twice_are_kept():
    net = Quantized()
    x, y = first_layer(net)
    y = net.rounded(y, 2, np.uint8(100))
    total = net.level(net.add("Add", x, y), 2, np.uint8(60))
    assert exact_steps(net, total, y)[-2:] == ["add", "quantize"]


def test_another_activation_is_fused_before_the_rounding():
    net = Quantized()
    net.level(net.add("LeakyRelu", first_layer(net)[1], alpha=0.25), 2, np.uint8(90))
    assert exact_steps(net) == ["int8_product+leaky_relu"]


def test_weights_that_are_not_quantised_stay_in_float32():
    net = Quantized()
    net.add("MatMul", net.fed(4, 40), floats(40, 9))
    compiled = backend.prepare(net.model()).model
    assert "int8_product" not in steps_of(compiled, net.feeds)
    assert "its weights are not" in compiled.program.declined[0]


@pytest.mark.parametrize("layer", [float_layer, lambda net: first_layer(net)[1]])
@pytest.mark.parametrize("each_channel", [True, False])
def test_a_round_trip_is_fused_into_the_layer_before_it(layer, each_channel):
    net = Quantized()
    grid = (
        (per_channel([1, 2, 4]).ravel(), levels(np.int8, 12)) if each_channel else (2, np.int8(7))
    )
    net.add("Relu", net.rounded(layer(net), *grid))
    (step,) = exact_steps(net)
    assert "+round+" in step


@pytest.mark.parametrize("layer", [float_layer, lambda net: first_layer(net)[1]])
def test_spelled_out_fake_quantisation_is_fused(layer):
    net = Quantized()
    low, step = per_channel([-64, -8, 3]), per_channel([8, 2, 4, 16])
    y = net.add("Min", net.add("Max", layer(net), low), low + 15 * step)
    y = net.add("Round", net.add("Div", net.add("Sub", y, low), step))
    net.add("Add", net.add("Mul", y, per_channel([0.5, 3])), per_channel([-1, 0, 7]))
    (step,) = exact_steps(net)
    assert step.split("+")[1:] == ["max", "min", "add", "mul", "round", "mul", "add"]


@pytest.mark.parametrize(("shift", "is_integer"), [(-6, True), (-6.5, False)])
def test_a_layer_after_spelled_out_levels_is_integer_if_zero_is_one_of_them(shift, is_integer):
    net = Quantized()
    y = net.add("Round", net.add("Div", float_layer(net), np.float32(8)))
    y = net.add("Clip", y, np.float32(-5), np.float32(10))
    y = net.add("Add", net.add("Mul", y, np.float32(2)), np.float32(shift))
    net.add("Conv", y, net.weights(8, 12, 2, 2), **PADS)
    assert (exact_steps(net)[-1] == "int8_product") == is_integer


@pytest.mark.parametrize("count", [2, 17, 256])
def test_fake_quantize_follows_its_definition(count):
    net = Quantized()
    y = float_layer(net)
    x = reference(net.model())(net.feeds)[0]
    low, new_low = per_channel([-32, -8]), per_channel([0, 1, -2])
    high, new_high = low + per_channel([1, 4, 0.5]) * (count - 1), new_low + 2 * (count - 1)
    net.add(
        "FakeQuantize", y, low, high, new_low, new_high, levels=count, domain="org.openvinotoolkit"
    )
    last = net.nodes.pop()
    model = net.model()
    model.graph.node.append(last)
    model.opset_import.append(helper.make_opsetid("org.openvinotoolkit", 1))
    model.graph.output[0].name = last.output[0]
    steps = np.rint((np.clip(x, low, high) - low) * ((count - 1) / (high - low)))
    prepared = backend.prepare(model)
    np.testing.assert_array_equal(prepared.run(net.feeds)[0], steps * 2 + new_low)
    assert count == 2 or len(steps_of(prepared.model, net.feeds)) == 1


def test_integer_sums_that_are_scaled_as_floats_become_one_step():
    net = Quantized()
    # ONNX Runtime itself saturates on larger weights, without VNNI.
    sums = net.add(
        "MatMulInteger", Fed(levels(np.uint8, 7, 20)), levels(np.int8, 20, 12) // 2, np.uint8(3)
    )
    real = net.add(
        "Mul", net.add("Cast", sums, to=TensorProto.FLOAT), per_channel([0.5, 0.25]).ravel()
    )
    net.level(real, 512, np.uint8(128))
    assert exact_steps(net) == ["int8_product"]


def test_quantize_saturates_and_rounds_halves_to_even():
    net = Quantized()
    values = np.float32([[-np.inf, -1e30, -300, -1.5, -0.5, 0.5, 1.5, 2.5, 124.5, 1e30, np.inf]])
    outputs = [net.level(Fed(values), 1, zero) for zero in (np.int8(3), np.uint8(129))]
    assert exact_steps(net, *outputs) == ["quantize", "quantize"]
