"""Folds a constant scale or shift for each channel into the layer before it: BatchNorm, bias."""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.program import Node
from corert.runtime.tensor import is_per_channel


def fold_affine(r: Rewriter, node: Node) -> Value | None:
    if node.op not in ("add", "sub", "mul", "div"):
        return None
    for x, other in either_way(node):
        layer, constant = r.made_by(x, "conv", "dense", "layer_norm"), r.value(other)
        if (
            not layer
            or constant is None
            or constant.dtype != np.float32
            or layer.attributes.get("post")
        ):
            continue
        weights, bias = (r.value(name) for name in layer.inputs[1:3])
        if any(name and name not in r.constants for name in layer.inputs[1:3]):
            continue
        rank = r.facts.rank(x) or 1
        if layer.op == "layer_norm":
            width = r.facts.fixed_size(x, -1)
            if (
                layer.attributes["axis"] not in (-1, rank - 1)
                or width is None
                or not r.facts.is_float32(x)
            ):
                continue
            weights = np.ones(width, np.float32) if weights is None else weights
            if weights.shape != (width,):
                continue
        assert weights is not None
        if layer.op == "conv":
            rank = weights.ndim
        vector = channel_vector(constant, rank, 1 if layer.op == "conv" else rank - 1, len(weights))
        if vector is None or (bias is not None and bias.shape != vector.shape):
            r.decline(
                node,
                f"its constant of shape {list(constant.shape)} is not one value for each channel",
            )
            continue
        if not r.is_private(layer, node):
            continue
        new_weights = layer.inputs[1] or r.constant(weights)
        if node.op in ("add", "sub"):
            bias = (0 if bias is None else bias) + (vector if node.op == "add" else -vector)
        else:
            with np.errstate(divide="ignore"):
                factor = vector if node.op == "mul" else 1 / vector
            if not np.isfinite(factor).all():
                continue
            new_weights = r.constant(weights * factor.reshape(-1, *[1] * (weights.ndim - 1)))
            bias = None if bias is None else bias * factor
        r.absorb(layer)
        return r.add(
            layer.op,
            layer.inputs[0],
            new_weights,
            None if bias is None else r.constant(bias),
            **layer.attributes,
        )
    return None


def channel_vector(constant: np.ndarray, rank: int, axis: int, channels: int) -> np.ndarray | None:
    if not is_per_channel(constant.shape, rank, axis, channels):
        return None
    return np.broadcast_to(constant.ravel(), channels)
