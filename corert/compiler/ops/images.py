"""Resizing, padding, and the layers of segmentation and detection models."""

from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.translator import Translator, onnx_op
from corert.runtime.ops.resize import Resizing
from corert.runtime.ops.window import Window
from corert.runtime.program import Shape

_CHOICES = {
    "mode": "nearest linear cubic",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel "
    "align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize",
}


@onnx_op("Resize", "Upsample")
def resize(
    t: Translator, x: Value, *given: Value | None, scales: Shape = (), **attributes: Any
) -> Value:
    for name, choices in _CHOICES.items():
        if name in attributes and attributes[name] not in choices.split():
            raise KeyError(attributes[name])
    if not np.isfinite(attributes.get("cubic_coeff_a", 0)):
        raise ValueError("its cubic_coeff_a is not finite")
    if t.opset < 11 or t.node.op_type == "Upsample":
        given = None, given[0] if given else t.constant(scales, np.float32)
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
    return t.add("resize", x, *(*given, None, None, None)[:3], how=Resizing(**attributes))


@onnx_op("Pad")
def pad(
    t: Translator,
    x: Value,
    given: Value | None = None,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Shape | None = None,
    value: float = 0.0,
) -> Value:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise KeyError(mode)
    return t.add("pad", x, given or t.integers(pads), axes, filler or t.constant(value), mode=mode)


@onnx_op("DepthToSpace", "SpaceToDepth")
def shuffle_pixels(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    to_space, blocks_first = t.node.op_type == "DepthToSpace", {"DCR": True, "CRD": False}[mode]
    return t.add("shuffle_pixels", x, block=blocksize, to_space=to_space, blocks_first=blocks_first)


@onnx_op("ConvTranspose")
def conv_transpose(
    t: Translator,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Shape = (),
    output_padding: Shape = (),
    output_shape: Shape = (),
    **window: Any,
) -> Value:
    return t.add(
        "deconv",
        x,
        weights,
        bias,
        window=Window(**window),
        groups=group,
        output_padding=output_padding,
        output_shape=output_shape,
        post=(),
    )


@onnx_op("GroupNormalization", "InstanceNormalization")
def group_norm(
    t: Translator,
    *inputs: Value,
    num_groups: int | None = None,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    return t.add("group_norm", *inputs, groups=num_groups, epsilon=epsilon)


@onnx_op("LRN")
def response_norm(
    t: Translator,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    return t.add("response_norm", x, size=size, alpha=alpha, beta=beta, bias=bias)


@onnx_op("RoiAlign")
def roi_align(
    t: Translator,
    *inputs: Value,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    shifted = {"half_pixel": True, "output_half_pixel": False}[coordinate_transformation_mode]
    return t.add(
        "pool_regions",
        *inputs,
        bins=(output_height, output_width),
        scale=spatial_scale,
        half_pixel=shifted and t.opset >= 16,
        largest={"avg": False, "max": True}[mode],
        samples=sampling_ratio,
    )


@onnx_op("MaxRoiPool")
def max_roi_pool(
    t: Translator, x: Value, boxes: Value, *, pooled_shape: Shape, spatial_scale: float = 1.0
) -> Value:
    return t.add("pool_regions", x, boxes, None, bins=pooled_shape, scale=spatial_scale)


@onnx_op("NonMaxSuppression")
def suppress(t: Translator, *inputs: Value | None, center_point_box: int = 0) -> Value:
    given = (*inputs, None, None, None)[:5]
    chosen, count = t.add_many("suppress", 2, *given, centered=bool(center_point_box))
    return t.add("slice", chosen, t.integers([0]), count, None, None)
