"""Moves what follows a quantised layer into it: rounding to levels, and residual sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.passes.post_ops import LAYERS, MOST_POST_OPS, fuse_post_op
from corert.compiler.passes.quantized_forms import grid_of
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.ops.integer_levels import Grid
from corert.runtime.ops.post_ops import OWN_ACTIVATIONS, PostOp
from corert.runtime.program import Node

_FIRST_EXTRA = 6
"""Of an `int8_layer`'s inputs."""


def fuse_quantize(r: Rewriter, node: Node) -> Value | None:
    """An integer layer gives levels itself, so that no floats lie between it and the next."""
    if node.op in ("min", "max"):
        return _clipping_levels(r, node)
    if node.op != "quantize" or not (grid := grid_of(r, node)):
        return None
    x = node.inputs[0]
    while (clip := r.made_by(x, "relu", "clip")) and r.uses(x) == 1:
        r.absorb(clip)
        alpha, beta = clip.attributes.get("alpha", 0.0), clip.attributes.get("beta", 0.0)
        x, grid = clip.inputs[0], _narrowed(grid, (clip.op, alpha, beta))
    if (layer := r.made_by(x, "int8_layer")) and r.is_private(layer, node):
        return _giving_levels(r, layer, grid)
    if (total := r.made_by(x, "add")) and r.is_private(total, node):
        return _adding_levels(r, total, grid)
    return None


def _narrowed(grid: Grid, clip: PostOp) -> Grid:
    """Clipping before rounding is the same as rounding to fewer levels."""
    bounds = np.array((0, np.inf) if clip[0] == "relu" else clip[1:])
    low, high = np.clip(np.rint(bounds / grid.scale) + grid.zero, grid.low, grid.high)
    return grid._replace(low=int(low), high=int(high))


def _clipping_levels(r: Rewriter, node: Node) -> Value | None:
    """torch writes a grid of fewer than 8 bits as a clip of the levels."""
    layer, bound = r.made_by(node.inputs[0], "int8_layer"), r.value(node.inputs[1])
    grid = layer and layer.attributes["grid"]
    if not layer or not grid or bound is None or bound.ndim or not r.is_private(layer, node):
        return None
    low, high = (
        (min if node.op == "min" else max)(end, int(bound)) for end in (grid.low, grid.high)
    )
    r.absorb(layer)
    narrowed = {"grid": grid._replace(low=low, high=high)}
    return r.add(layer.op, *layer.inputs, **layer.attributes | narrowed)


def _giving_levels(r: Rewriter, layer: Node, grid: Grid) -> Value | None:
    post, extras = list(layer.attributes["post"]), layer.inputs[_FIRST_EXTRA:]
    while post and post[-1][0] in ("relu", "clip"):
        grid = _narrowed(grid, post.pop())
    residual = (
        r.made_by(extras[-1], "dequantize") if extras and post[-1][:2] == ("add", 1.0) else None
    )
    residual_grid = grid_of(r, residual)
    if residual and residual_grid and r.facts.same_shape(layer.outputs[0], extras[-1]):
        post, extras = post[:-1], (residual.inputs[0],)
        r.absorb(residual)
    if any(name not in OWN_ACTIVATIONS for name, _, _ in post):
        return None
    r.absorb(layer)
    attributes = {"post": tuple(post), "grid": grid, "residual_grid": residual_grid}
    return r.add(layer.op, *layer.inputs[:_FIRST_EXTRA], *extras, **layer.attributes | attributes)


def _adding_levels(r: Rewriter, total: Node, grid: Grid) -> Value | None:
    for left, right in either_way(total):
        own, other = r.made_by(left, "dequantize"), r.made_by(right, "dequantize")
        layer, residual_grid = _levels_layer(r, own), grid_of(r, other)
        if (
            layer
            and other
            and residual_grid
            and own is not other
            and r.uses(left) == 1
            and r.facts.same_shape(left, right)
        ):
            r.absorb(layer, own, other, total)
            grids = {
                "grid": grid,
                "inner_grid": layer.attributes["grid"],
                "residual_grid": residual_grid,
            }
            return r.add(layer.op, *layer.inputs, other.inputs[0], **layer.attributes | grids)
    return None


def _levels_layer(r: Rewriter, dequantize: Node | None) -> Node | None:
    """The layer whose levels, with no residual in them, only this node reads, and on their grid."""
    layer, grid = (
        dequantize and r.made_by(dequantize.inputs[0], "int8_layer"),
        grid_of(r, dequantize),
    )
    if not layer or not grid or r.uses(layer.outputs[0]) > 1 or layer.attributes["residual_grid"]:
        return None
    return layer if (layer.attributes["grid"] or ())[:3] == grid[:3] else None


def fuse_fake_quantization(r: Rewriter, node: Node) -> Value | None:
    """Rounding whose result is wanted as floats becomes post-ops of the layer before it."""
    if node.op == "dequantize":
        return _round_trip(r, node)
    if any((layer := r.made_by(x, "int8_layer")) and layer.attributes["grid"] for x in node.inputs):
        return None  # Post-ops take floats, and this is arithmetic on levels.
    if node.op in ("sub", "div") and r.made_by(node.inputs[0], *LAYERS):
        constant = r.value(node.inputs[1])
        if constant is None or constant.dtype != np.float32:
            return None
        with np.errstate(all="ignore"):
            op, inverse = ("add", -constant) if node.op == "sub" else ("mul", 1 / constant)
        if not np.isfinite(inverse).all():
            return None
        node = replace(node, op=op, inputs=(node.inputs[0], r.constant(inverse)))
    if node.op in ("max", "min"):
        for x, bound in node.inputs, node.inputs[::-1]:
            if (
                (layer := r.made_by(x, *LAYERS))
                and bound in r.constants
                and r.is_private(layer, node)
            ):
                return _extended(r, layer, [(node.op, 1.0, 0.0)], bound)
    return fuse_post_op(r, node)


def _round_trip(r: Rewriter, node: Node) -> Value | None:
    source = r.made_by(node.inputs[0], "quantize")
    before, after = grid_of(r, source), grid_of(r, node)
    if layer := _levels_layer(r, node):
        before = layer.attributes["grid"]
        layer = replace(layer, attributes=layer.attributes | {"grid": None})
    elif source and before and after and (layer := r.made_by(source.inputs[0], *LAYERS)):
        if not (r.is_private(source, node) and r.is_private(layer, source)):
            return None
        r.absorb(source)
    if not (layer and before and after):
        return None
    post = [
        ("linear", 1 / before.scale, 0.0),
        ("round", 0.0, 0.0),
        ("clip", before.low - before.zero, before.high - before.zero),
        ("linear", after.scale, (before.zero - after.zero) * after.scale),
    ]
    return _extended(r, layer, post)


def _extended(r: Rewriter, layer: Node, post: Sequence[PostOp], *extras: Value) -> Value | None:
    post = (*layer.attributes["post"], *post)
    if len(post) > MOST_POST_OPS:
        return None
    r.absorb(layer)
    return r.add(layer.op, *layer.inputs, *extras, **layer.attributes | {"post": post})
