"""The integer products are exact, whatever the shapes and however large the values."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from corert import backend
from tests.operators.kit import Fed, Net, single
from tests.quantized.nets import Quantized, exact_steps, levels, steps_of

TYPES = [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8), (np.int8, np.uint8)]
CONVOLUTIONS = [
    ((2, 3, 13, 11), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    ((1, 8, 9, 9), (70, 8, 1, 1), {"strides": [2, 2]}),
    ((1, 5, 9, 9), (7, 5, 1, 1), {"strides": [2, 3]}),
    ((2, 4, 6, 6), (9, 4, 1, 1), {"pads": [1, 0, 0, 2]}),
    ((1, 12, 9, 8), (17, 12, 3, 2), {"dilations": [2, 3]}),
    ((2, 18, 7, 7), (24, 6, 3, 3), {"group": 3, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ((3, 1, 31), (8, 1, 5), {"pads": [4, 0]}),
    ((1, 6, 4, 5, 6), (33, 6, 2, 3, 3), {"pads": [1, 1, 0, 0, 1, 2]}),
]


def run(model, feeds, **options):
    return backend.prepare(model, **options).run(feeds)[0]


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        ((1, 1), (1, 1)),
        ((2, 7, 13), (13, 70)),
        ((2, 1, 3, 8), (3, 8, 5)),
        ((9,), (9, 4)),
        ((3, 9), (9,)),
    ],
)
def test_matmul_integer(left, right, constant, rows, columns):
    a, b = levels(left, *rows), levels(right, *columns)
    a_zero, b_zero = left(3), levels(right, *columns[-1:]) if len(columns) > 1 else right(7)
    got = run(
        *single("MatMulInteger", Fed(a, None), b if constant else Fed(b, None), a_zero, b_zero)
    )
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(got, expected, strict=True)


def test_a_zero_point_for_each_row():
    a, b, zeros = levels(np.uint8, 11, 6), levels(np.int8, 6, 3), levels(np.uint8, 11)
    got = run(*single("MatMulInteger", Fed(a, None), b, zeros))
    np.testing.assert_array_equal(got, (a.astype(np.int32) - zeros[:, None]) @ b)


@pytest.mark.parametrize(("image", "kernel", "window"), CONVOLUTIONS)
def test_conv_integer(image, kernel, window):
    net = Net()
    net.add(
        "ConvInteger",
        Fed(levels(np.uint8, *image)),
        levels(np.uint8, *kernel),
        np.uint8(99),
        np.uint8(120),
        **window,
    )
    assert exact_steps(net, threads=2) == ["int8_product"]


@pytest.mark.parametrize(
    ("dtype", "zero"), [(np.uint8, 0), (np.uint8, 140), (np.int8, -128), (np.int8, 5)]
)
@pytest.mark.parametrize(("image", "kernel", "window"), CONVOLUTIONS)
def test_convolution_between_quantize_and_dequantize(image, kernel, window, dtype, zero):
    net = Quantized()
    bias = net.real(levels(np.int16, kernel[0]).astype(np.int32), 2**-6, np.int32(0))
    y = net.add(
        "Conv", net.fed(*image, dtype=dtype, zero=zero), net.weights(*kernel), bias, **window
    )
    net.level(y, 16, dtype(77))
    assert exact_steps(net) == ["int8_product"]


@pytest.mark.parametrize("zero", [0, 128])
@pytest.mark.parametrize("weight", [127, -128, 65, None])
def test_activations_near_their_maximum_do_not_saturate(zero, weight):
    """255 * 127 * 2 does not fit the 16 bits in which AVX2 adds neighbouring products."""
    x = levels(np.uint8, 23, 200, low=250)
    weights = levels(np.int8, 200, 40) if weight is None else np.full((200, 40), weight, np.int8)
    weights[0] = 1
    net = Quantized()
    net.add("MatMul", net.real(Fed(x), 1, np.uint8(zero)), net.real(weights, 1, np.int8(0)))
    prepared = backend.prepare(net.model())
    assert steps_of(prepared.model, net.feeds) == ["int8_product"]
    np.testing.assert_array_equal(prepared.run(net.feeds)[0], (x.astype(int) - zero) @ weights)


@pytest.mark.parametrize("weight", [127, -128])
@pytest.mark.parametrize("others", [(10, 10, 10), (30, 0, 0)])
@pytest.mark.parametrize("depth", [48, 208])
def test_small_activations_are_exact_on_both_sides_of_what_16_bits_hold(weight, others, depth):
    """Without VNNI, inputs 0, 1, 4 and 5 of every eight share a sum, as do the other four.

    Where large ones are frequent, as in the shallower product, only neighbours do.
    """
    x = np.zeros((6, depth, depth), np.uint8)
    for rows, total in zip(x, range(255, 261), strict=True):
        for at, row in enumerate(rows):
            row[[at, at ^ 1, at ^ 4, at ^ 5]] = total - 30, *others
    x, weights = x.reshape(-1, depth), np.full((depth, 70), weight, np.int8)
    weights[:, 0] = 1
    net = Quantized()
    net.add("MatMul", net.real(Fed(x), 1, np.uint8(0)), net.real(weights, 1, np.int8(0)))
    np.testing.assert_array_equal(run(net.model(), net.feeds), x.astype(int) @ weights)


def winograd_case(x, weights, zero, pad):
    net = Quantized()
    net.add(
        "Conv",
        net.real(Fed(x), 1, np.uint8(zero)),
        net.real(weights, 1, np.int8(0)),
        pads=[pad] * 4,
    )
    prepared = backend.prepare(net.model(), threads=2)
    operands = torch.tensor(x - np.float64(zero)), torch.tensor(weights * 1.0)
    expected = torch.conv2d(*operands, padding=pad).numpy().astype(np.float32)
    np.testing.assert_array_equal(prepared.run(net.feeds)[0], expected)
    return steps_of(prepared.model, net.feeds)


@pytest.mark.parametrize(("zero", "pad"), [(0, 1), (131, 0), (255, 2)])
def test_winograd_is_exact(zero, pad):
    x, weights = levels(np.uint8, 3, 48, 13, 18), levels(np.int8, 70, 48, 3, 3)
    x[0] = np.where(x[0] > 127, 255, 0)
    x[1], weights[0], weights[1] = 255, 127, -128
    weights[:2, 0, 0, 0] = 1
    assert winograd_case(x, weights, zero, pad) == ["int8_winograd"]


def test_winograd_is_not_used_where_a_sum_could_outgrow_it():
    x, weights = levels(np.uint8, 1, 128, 10, 10, low=250), levels(np.int8, 48, 128, 3, 3, low=120)
    assert winograd_case(x, weights, 0, 1) == ["int8_product"]


@pytest.mark.slow
def test_the_portable_kernels_agree():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "SSE41"}
    command = [sys.executable, "-m", "pytest", "-q", "-x", __file__, "-m", "not slow"]
    subprocess.run(command, env=environment, check=True, timeout=300)
