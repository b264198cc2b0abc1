"""Brings the ways of writing a quantised layer into one: a float layer after a dequantize.

The passes for float layers then work on it as they are, and `quantized_layers` makes it integer.
"""

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.ops.integer_levels import Grid
from corert.runtime.ops.views import RESHAPES
from corert.runtime.program import Node


def unify_quantized(r: Rewriter, node: Node) -> Value | None:
    if node.op == "dequantize":
        return _dynamic_round(r, *node.inputs) or _round_trip(r, node)
    if node.op == "quantize" and (grid := grid_of(r, node)):
        return quantized(r, node.inputs[0], grid)
    if node.op == "cast" and node.attributes["dtype"] == "float32":
        return _static_product(r, node)
    if node.op == "mul":
        return _dynamic_product(r, node)
    if node.op in (*RESHAPES, "transpose") or (
        node.op == "pool" and node.attributes["kind"] == "max"
    ):
        return _on_levels(r, node)
    return None


def grid_of(r: Rewriter, node: Node | None) -> Grid | None:
    """The grid of a quantize or a dequantize, if it has just one and that is constant."""
    scale, zero = map(r.value, node.inputs[1:]) if node else (None, None)
    return None if scale is None or zero is None else Grid.of(scale, zero)


def quantized(r: Rewriter, x: Value, grid: Grid) -> Value:
    source = r.made_by(x, "dequantize")
    if source and grid_of(r, source) == grid:
        return source.inputs[0]
    return _add(r, "quantize", x, grid)


def dequantized(r: Rewriter, levels: Value, grid: Grid) -> Value:
    return _add(r, "dequantize", levels, grid)


def _add(r: Rewriter, op: str, x: Value, grid: Grid) -> Value:
    scale, zero = r.constant(grid.scale, np.float32), r.constant(grid.zero, grid.dtype)
    return r.add(op, x, scale, zero, axis=0, block=0)


def _on_levels(r: Rewriter, node: Node) -> Value | None:
    """What only moves or chooses values can do so on their levels."""
    source = r.made_by(node.inputs[0], "dequantize")
    if not source or not (grid := grid_of(r, source)) or len(node.outputs) > 1:
        return None
    moved = r.add(node.op, source.inputs[0], *node.inputs[1:], **node.attributes)
    r.origins = source.origins
    return dequantized(r, moved, grid)


def _round_trip(r: Rewriter, node: Node) -> Value | None:
    """Levels that come straight from a quantize become unsigned, as the product takes them."""
    source = r.made_by(node.inputs[0], "quantize")
    before, after = grid_of(r, source), grid_of(r, node)
    if source and before and after and before.dtype == after.dtype == "int8":
        before, after = (
            Grid(each.scale, each.zero + 128, "uint8", 0, 255) for each in (before, after)
        )
        r.origins = source.origins
        levels = quantized(r, source.inputs[0], before)
        r.origins = node.origins
        return dequantized(r, levels, after)
    return _spelled_out(r, source, node) if source and not before else None


def _spelled_out(r: Rewriter, first: Node, second: Node) -> Value | None:
    """A round trip with constants for each channel, as arithmetic that a layer can take in."""
    x, rank, names = (
        first.inputs[0],
        r.facts.rank(second.outputs[0]),
        (*first.inputs[1:], *second.inputs[1:]),
    )
    if not rank or not r.facts.is_float32(x) or any(name not in r.constants for name in names):
        return None
    scale, zero, new_scale, new_zero = (r.constants[name] for name in names)
    if (
        first.attributes != second.attributes
        or first.attributes["block"]
        or not np.array_equal(zero, new_zero)
    ):
        return None
    trailing = [1] * (rank - 1 - first.attributes["axis"] % rank)
    limits, shift = np.iinfo(zero.dtype), zero.astype(np.float32)
    step, low, high, new_step = (
        r.constant(each.reshape(-1, *trailing), np.float32)
        for each in (scale, limits.min - shift, limits.max - shift, new_scale)
    )
    r.absorb(first)
    steps = r.add("round", r.add("div", x, step))
    return r.add("mul", r.add("min", r.add("max", steps, low), high), new_step)


def _dynamic_round(r: Rewriter, levels: Value, scale: Value, zero: Value) -> Value | None:
    source = r.made_by(levels, "dynamic_quantize")
    if not source or source.outputs != (levels, scale, zero):
        return None
    origins, r.origins = r.origins, source.origins
    rounded = r.add("dynamic_round", source.inputs[0], axis=None)
    r.origins = origins
    return rounded


def _integer_product(r: Rewriter, cast: Node | None) -> tuple[Node, np.ndarray] | None:
    """The product that a cast to float32 reads, and its constant weights as a float layer's."""
    product = cast and r.made_by(cast.inputs[0], "integer_matmul", "integer_conv")
    if not cast or not product or cast.attributes["dtype"] != "float32":
        return None
    levels, zero = (
        r.value(product.inputs[1]),
        r.value(product.inputs[3]) if product.inputs[3] else np.zeros(()),
    )
    if levels is None or zero is None or zero.ndim > 1 or not levels.size:
        return None
    if product.op == "integer_matmul":
        if levels.ndim != 2:
            return None
        levels = levels.T
    return product, levels.astype(np.float32) - zero.astype(np.float32).reshape(
        -1, *[1] * (levels.ndim - 1)
    )


def _float_layer(r: Rewriter, product: Node, x: Value, weights: np.ndarray) -> Value:
    op = "dense" if product.op == "integer_matmul" else "conv"
    return r.add(op, x, r.constant(weights), None, **product.attributes, post=())


def _static_product(r: Rewriter, node: Node) -> Value | None:
    if not (found := _integer_product(r, node)):
        return None
    product, weights = found
    x, _, given, _ = product.inputs
    dtype = r.facts.dtype(x)
    zero = r.value(given) if given or dtype is None else np.zeros((), dtype)
    if zero is None or not (grid := Grid.of(np.ones((), np.float32), zero)):
        return None
    r.absorb(product)
    return _float_layer(r, product, dequantized(r, x, grid), weights)


def _dynamic_product(r: Rewriter, node: Node) -> Value | None:
    """The sums, times the product of the measured scale and the weights' own."""
    for sums, scales in either_way(node):
        cast, unit = r.made_by(sums, "cast"), r.made_by(scales, "mul")
        if not unit or not (found := _integer_product(r, cast)):
            continue
        product, weights = found
        for scale, factor in either_way(unit):
            if factor in r.constants and (
                x := _dynamic_round(r, product.inputs[0], scale, product.inputs[2])
            ):
                r.absorb(product, cast, unit)
                layer = _float_layer(r, product, x, weights)
                r.facts.alias(layer, sums)
                return r.add("mul", layer, factor)
    return None
