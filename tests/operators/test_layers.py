"""Each kind of layer against ONNX Runtime."""

import math
from functools import partial
from itertools import product

import numpy as np
import pytest

from corert import InputError, backend
from tests.operators.kit import (
    Fed,
    Net,
    batches_rows,
    check,
    check_rows,
    f32,
    floats,
    i64,
    integers,
    ops_of,
    rows,
    single,
)

IMAGE, SIGNAL, VOLUME = rows(4, 6, 7, 10), rows(4, 6, 13), rows(4, 4, 5, 6, 7)
TABLE, CHANNELS = rows(4, 9), (floats(6), floats(6, seed=1))
BOXES = f32([0, 0, 9, 6], [1.5, 2.2, 4.1, 3], [-3, -2, 14, 9], [5, 5, 5, 5], [6, 4, 2, 1])


def case(op, *inputs, **attributes):
    words = (f"{key}={value}".replace(" ", "") for key, value in attributes.items())
    return pytest.param(op, inputs, attributes, id="-".join([op, *words]))


ACTIVATIONS = (
    "Abs Celu Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Round Selu Shrink "
    "Sigmoid Sign Softplus Softsign Tanh ThresholdedRelu"
)
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"
# fmt: off
ROWS_APART = [
    *(case(op, IMAGE) for op in ACTIVATIONS.split()),
    *(case(f"Reduce{kind}", IMAGE, i64(1, 3)) for kind in REDUCTIONS.split()),
    *(case(op, IMAGE, floats(6, 1, 1)) for op in ("Add", "Sub", "Mul", "Div", "Max", "PRelu")),
    case("Pow", Fed(np.abs(IMAGE.array)), f32(1.7)),
    case("Conv", SIGNAL, floats(8, 6, 3), floats(8), strides=[2], pads=[2, 0]),
    case("Conv", IMAGE, floats(4, 3, 3, 2), group=2, dilations=[2, 3], pads=[0, 1, 3, 2]),
    case("Conv", IMAGE, floats(12, 1, 3, 3), group=6, auto_pad="SAME_LOWER", strides=[2, 2]),
    case("Conv", VOLUME, floats(5, 4, 2, 3, 3), floats(5), auto_pad="SAME_UPPER"),
    case("ConvTranspose", SIGNAL, floats(6, 5, 4), floats(5), strides=[2], pads=[1, 1]),
    case("ConvTranspose", IMAGE, floats(6, 8, 2, 2), floats(8), strides=[2, 2]),
    case("ConvTranspose", IMAGE, floats(6, 2, 3, 3), group=3, strides=[2, 2], pads=[1] * 4,
         output_padding=[1, 1]),
    case("ConvTranspose", IMAGE, floats(6, 1, 3, 2), floats(6), group=6, dilations=[2, 1]),
    case("ConvTranspose", IMAGE, floats(6, 3, 2, 2), floats(3), strides=[3, 3],
         output_padding=[2, 1]),
    case("ConvTranspose", IMAGE, floats(6, 3, 2, 2), strides=[2, 2], pads=[3, 2, 0, 4]),
    case("ConvTranspose", IMAGE, floats(6, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, floats(6, 3, 3, 3), strides=[2, 2], output_shape=[14, 20]),
    case("ConvTranspose", VOLUME, floats(4, 3, 2, 3, 2), floats(3), strides=[2, 1, 2]),
    case("Gemm", TABLE, floats(5, 9), floats(5), transB=1, alpha=0.5, beta=2.0),
    case("MatMul", IMAGE, rows(4, 1, 10, 3)),
    case("Einsum", IMAGE, rows(4, 6, 5, 10), equation="bhqd,bhkd->bhqk"),
    case("Einsum", SIGNAL, floats(13, 5), floats(5, 6), equation="bij,jk,ki->bk"),
    case("Einsum", rows(4, 3, 5, 5), equation="...ii->...i"),
    case("Einsum", SIGNAL, floats(2, 13), equation="...j,kj"),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=1),
    case("MaxPool", VOLUME, kernel_shape=[2, 2, 2], dilations=[1, 2, 2]),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    case("AveragePool", SIGNAL, kernel_shape=[4], strides=[3], pads=[1, 1], count_include_pad=1,
         ceil_mode=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], p=3),
    *(case(f"Global{kind}Pool", IMAGE) for kind in ("Average", "Max", "Lp")),
    case("BatchNormalization", IMAGE, *CHANNELS, floats(6, seed=2), np.abs(floats(6))),
    case("LayerNormalization", IMAGE, floats(7, 10), floats(7, 10, seed=1), axis=2),
    case("RMSNormalization", SIGNAL, floats(13), opset=23),
    case("InstanceNormalization", IMAGE, *CHANNELS),
    case("InstanceNormalization", Fed(floats(2, 6, 5000) + 3), *CHANNELS, epsilon=0.01),
    case("GroupNormalization", IMAGE, *CHANNELS, num_groups=2),
    case("MeanVarianceNormalization", IMAGE, axes=[2, 3]),
    case("LpNormalization", SIGNAL, axis=1),
    case("LRN", IMAGE, size=5, alpha=0.3),
    case("LRN", IMAGE, size=3, alpha=0.3, beta=0.4, bias=2.0),
    case("Softmax", IMAGE, axis=1),
    case("Softmax", IMAGE, axis=2, opset=11),
    case("LogSoftmax", SIGNAL),
    case("Hardmax", SIGNAL, axis=1),
    case("Hardmax", SIGNAL, opset=11),
    case("ArgMax", IMAGE, axis=1),
    case("CumSum", SIGNAL, np.array(2), reverse=1),
    case("TopK", IMAGE, i64(3), axis=1, outputs=2),
    case("TopK", Fed(integers(0, 3, 4, 20)), i64(7), largest=0, outputs=2),
    case("TopK", SIGNAL, k=2, outputs=2, opset=9),
    case("Concat", IMAGE, rows(4, 2, 7, 10), axis=1),
    case("Split", IMAGE, i64(2, 5), axis=2, outputs=2),
    case("Slice", IMAGE, i64(5, 1), i64(0, 9), i64(1, 3), i64(-2, 3)),
    case("Tile", SIGNAL, i64(1, 2, 3)),
    case("Flatten", IMAGE),
    case("Gather", IMAGE, i64([0, -1], [2, 2]), axis=2),
    case("GatherND", SIGNAL, Fed(integers(-6, 6, 4, 3, 1)), batch_dims=1),
    case("GatherElements", SIGNAL, Fed(integers(-6, 6, 4, 9, 11)), axis=1),
    *(case("ScatterElements", TABLE, Fed(integers(-9, 9, 4, 12)), rows(4, 12), axis=1, reduction=r)
      for r in ("add", "mul", "max", "min")),
    *(case("Pad", IMAGE, i64(0, 0, 2, 1, 0, 1, 0, 3), mode=mode)
      for mode in ("constant", "reflect", "edge", "wrap")),
    *(case("Pad", SIGNAL, i64(0, 9, 1, 0, 7, 0), mode=mode) for mode in ("edge", "wrap")),
    case("Pad", IMAGE, i64(-2, 1, 3, -4), np.float32(7), i64(-1, 2)),
    case("Pad", IMAGE, pads=[0, 0, 1, 1, 0, 0, 1, 1], value=2.0, opset=7),
    *(case("DepthToSpace", rows(4, 12, 3, 5), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    case("SpaceToDepth", rows(4, 2, 6, 9), blocksize=3),
    case("Trilu", IMAGE, np.array(-1), upper=0),
    case("OneHot", Fed(integers(-7, 7, 4, 3)), np.array(5), f32(-1, 2), axis=1),
    case("ReverseSequence", SIGNAL, Fed(i64(6, 1, 3, 4)), batch_axis=0, time_axis=1),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
    case("Upsample", IMAGE, f32(1, 1, 2.5, 2), mode="linear", opset=9),
    case("Resize", IMAGE, f32(1, 1, 0.6, 1.7), opset=10),
    case("Resize", VOLUME, None, f32(1, 1, 2, 0.5, 1.5), mode="linear"),
    case("Resize", IMAGE, None, None, i64(3, 4), mode="linear", antialias=1, axes=[2, 3]),
    case("Resize", IMAGE, None, f32(1, 1, 0.5, 0.4), mode="cubic", antialias=1),
    case("Resize", IMAGE, None, f32(1, 1, 2, 2), mode="cubic", exclude_outside=1,
         cubic_coeff_a=-0.5),
    case("Resize", IMAGE, f32(0, 0, 0.2, 0.4, 1, 1, 0.9, 1.3), f32(1, 1, 2, 2), mode="linear",
         coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0),
    case("RotaryEmbedding", IMAGE, floats(20, 5), floats(20, 5, seed=1),
         Fed(integers(0, 20, 4, 7)), opset=23),
]

ROWS_MIXED = [
    case("Softmax", IMAGE, axis=0),
    case("MeanVarianceNormalization", IMAGE),
    case("CumSum", TABLE, np.array(0)),
    case("Trilu", TABLE),
    case("TopK", TABLE, i64(1), axis=0, outputs=2),
    case("Pad", TABLE, i64(1, 0, -1, 0)),
    case("Resize", TABLE, None, f32(2, 1), mode="linear"),
    case("Einsum", TABLE, rows(4, 2), equation="bi,bj->ij"),
    case("GatherElements", TABLE, Fed(-integers(0, 2, 4, 9)), axis=0),
    case("ScatterND", SIGNAL, i64([0, 1], [-1, 3]), floats(2, 13)),
    case("ScatterND", Fed(integers(0, 9, 4, 3).astype(np.int32)), i64([0], [0]),
         integers(0, 9, 2, 3).astype(np.int32), reduction="add"),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4, outputs=2),
    case("MaxPool", Fed(np.sign(VOLUME.array)), kernel_shape=[2, 2, 2], dilations=[1, 2, 2],
         pads=[1] * 6, storage_order=1, outputs=2),
    case("NonZero", Fed(np.maximum(TABLE.array, 0))),
    case("Compress", TABLE, np.array([True, False, True])),
    case("EyeLike", TABLE, k=1),
    *(case("RoiAlign", IMAGE, BOXES[:4], i64(0, 0, 0, 0), output_height=2, output_width=3, **more)
      for more in ({}, {"mode": "max", "sampling_ratio": 2}, {"spatial_scale": 0.5, "opset": 10})),
    case("MaxRoiPool", IMAGE, np.c_[np.zeros(5, np.float32), BOXES], pooled_shape=[2, 3]),
]
# fmt: on


@pytest.mark.parametrize(("op", "inputs", "attributes"), ROWS_APART)
def test_a_layer_that_keeps_rows_apart_batches_them(op, inputs, attributes):
    model, feeds = single(op, *inputs, **attributes)
    compiled = check(model, feeds)
    check_rows(model, feeds, compiled)
    assert batches_rows(compiled)
    assert compiled.long_tail_seconds == 0


@pytest.mark.parametrize(("op", "inputs", "attributes"), ROWS_MIXED)
def test_a_layer_that_mixes_rows_does_not_batch_them(op, inputs, attributes):
    compiled = check(*single(op, *inputs, **attributes))
    assert not batches_rows(compiled)
    assert compiled.long_tail_seconds == 0


@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resize_in_every_mode(coordinates):
    nearest = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    modes = [{"mode": "linear"}, {"mode": "cubic"}, *({"nearest_mode": each} for each in nearest)]
    targets = [(f32(1, 1, 2, 3),), (f32(1, 1, 0.6, 1.45),), (None, i64(4, 6, 1, 25))]
    for mode, target in product(modes, targets):
        attributes = {"coordinate_transformation_mode": coordinates, **mode}
        check(*single("Resize", IMAGE, None, *target, **attributes))


def test_regions_of_several_images():
    images = i64(3, 0, 2, 1)
    check(*single("RoiAlign", IMAGE, BOXES[:4], images, output_height=3, output_width=3))
    check(*single("MaxRoiPool", IMAGE, np.c_[images.astype("f"), BOXES[:4]], pooled_shape=[3, 3]))


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression_of_random_boxes(centered):
    boxes, scores = Fed(np.abs(floats(2, 60, 4))), Fed(floats(2, 3, 60).round(1))
    for limits in (i64(8), f32(0.3), f32(0.1)), (i64(1 << 40), f32(0.5)), (i64(5), None, f32(9)):
        check(*single("NonMaxSuppression", boxes, scores, *limits, center_point_box=centered))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        case("Gather", floats(5, 3), Fed(i64(5))),
        case("GatherElements", TABLE, Fed(np.full((4, 2), -10)), axis=1),
        case("ScatterElements", TABLE, Fed(np.full((4, 1), 9)), rows(4, 1), axis=1),
        case("ScatterND", floats(3, 2), Fed(i64([3])), rows(1, 2)),
        case("RoiAlign", floats(2, 1, 5, 5), Fed(BOXES[:1]), Fed(i64(2))),
        case("RoiAlign", floats(2, 1, 5, 5), Fed(f32([0, 0, 1e30, np.nan])), Fed(i64(0))),
        case("MaxRoiPool", floats(2, 1, 5, 5), Fed(f32([-1, 0, 0, 1, 1])), pooled_shape=[1, 1]),
        case("ReverseSequence", SIGNAL, Fed(i64(7, 1, 3, 4)), batch_axis=0, time_axis=1),
    ],
)
def test_an_index_outside_its_tensor_is_bad_input(op, inputs, attributes):
    model, feeds = single(op, *inputs, **attributes)
    with pytest.raises(InputError, match="outside"):
        backend.prepare(model).run(feeds)


def test_a_reversed_shape_can_be_computed_with():
    net = Net()
    x = net.value(SIGNAL)
    backwards = net.add("Slice", net.add("Shape", x), i64(-1), i64(-9), i64(0), i64(-1))
    net.add("Reshape", x, net.add("Abs", backwards))
    check(net.model(), net.feeds)


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("Exp", np.exp),
        ("Tanh", np.tanh),
        ("Erf", np.vectorize(math.erf)),
        ("Softplus", partial(np.logaddexp, 0)),
    ],
)
def test_vectorised_functions_keep_their_precision_over_the_whole_range(op, function):
    sizes = np.concatenate([np.geomspace(1e-30, 20, 3000), np.linspace(0, 20, 3000)])
    x = np.concatenate([sizes, -sizes, [88.7, 89, 1e30, -1e30, np.inf, -np.inf, np.nan]]).astype(
        "f"
    )
    with np.errstate(all="ignore"):
        expected = function(x.astype(float)).astype("f")
    np.testing.assert_allclose(backend.run_model(*single(op, Fed(x)))[0], expected, rtol=2e-6)


def test_top_k_takes_nan_for_the_largest():
    values = np.where(floats(1, 500) > 1, np.nan, floats(1, 500, seed=1)).astype(np.float32)
    best, _ = backend.run_model(*single("TopK", Fed(values), i64(500), outputs=2))
    np.testing.assert_array_equal(best, np.sort(values)[:, ::-1])


def test_deconvolution_takes_post_ops():
    net = Net()
    grown = net.add("ConvTranspose", IMAGE, floats(6, 8, 2, 2), floats(8), strides=[2, 2])
    net.add("Relu", net.add("Add", grown, rows(4, 8, 14, 20)))
    assert ops_of(check(net.model(), net.feeds)) == ["deconv"]


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize("summed", [1, 2])
def test_a_spelled_out_softmax_is_fused_only_along_one_axis(logarithm, summed):
    net = Net(13)
    x = net.value(SIGNAL)
    shifted = net.add("Sub", x, net.add("ReduceMax", x, axes=[1]))
    powers = net.add("Exp", shifted)
    total = net.add("ReduceSum", powers, i64(summed))
    net.add("Sub", shifted, net.add("Log", total)) if logarithm else net.add("Div", powers, total)
    assert (ops_of(check(net.model(), net.feeds)) == ["softmax"]) == (summed == 1)


QUERY, KEY, VALUE = rows(4, 4, 5, 8), rows(4, 4, 7, 8), rows(4, 4, 7, 8, seed=1)
MERGED = [rows(4, 5, 32, seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        case("Attention", QUERY, KEY, VALUE),
        case("Attention", QUERY, KEY, VALUE, rows(4, 1, 5, 7), scale=0.2),
        case("Attention", QUERY, KEY, VALUE, Fed(floats(4, 1, 5, 7) > -1)),
        case("Attention", QUERY, rows(4, 2, 7, 8), rows(4, 2, 7, 3)),
        case("Attention", *MERGED, q_num_heads=4, kv_num_heads=4, is_causal=1),
    ],
)
def test_the_attention_op_is_one_step(op, inputs, attributes):
    model, feeds = single(op, *inputs, opset=23, **attributes)
    compiled = check(model, feeds)
    check_rows(model, feeds, compiled)
    assert "attention" in ops_of(compiled)
    assert batches_rows(compiled)
