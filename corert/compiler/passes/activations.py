"""Recognises activations of the form x * gate(x) where an exporter spelled them out."""

from math import isclose, pi, sqrt

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.program import Node


def fuse_activation(r: Rewriter, node: Node) -> Value | None:
    """Constant factors may stand anywhere in the product."""
    if node.op not in ("mul", "div"):
        return None
    product, outer = node, 1.0
    for x, other in either_way(node):
        if number := r.scalar(other, x):
            base, outer, scalings = r.unscaled(x)
            outer *= number if node.op == "mul" else 1 / number
            product = r.made_by(base, "mul") or node
            r.absorb(product, *scalings)
    if product.op != "mul":
        return None
    for left, right in either_way(product):
        gate, gate_factor, gate_scalings = r.unscaled(right)
        for x, factor, scalings in (left, 1.0, []), r.unscaled(left):
            r.absorb(*scalings, *gate_scalings)
            if result := _gated(r, x, gate, outer * factor * gate_factor):
                return result
    return None


def _gated(r: Rewriter, x: Value, gate: Value, factor: float) -> Value | None:
    if _near(factor, 1) and (node := r.made_by(gate, "sigmoid", "hard_sigmoid")):
        if node.op == "hard_sigmoid" and node.inputs[0] == x:
            r.absorb(node)
            return r.add("hard_swish", x, **node.attributes)
        if node.op == "sigmoid" and (slope := _multiple_of(r, node.inputs[0], x)):
            r.absorb(node)
            return r.add("swish", x, alpha=slope)
    shifted = r.unshifted(gate)
    curve = (
        shifted and shifted[1] == 1 and _near(factor, 0.5) and r.made_by(shifted[0], "erf", "tanh")
    )
    if not (shifted and curve):
        return None
    r.absorb(curve, shifted[2])
    if curve.op == "erf":
        return r.add("gelu", x) if _near(_multiple_of(r, curve.inputs[0], x), sqrt(0.5)) else None
    inner, slope, _ = r.unscaled(curve.inputs[0])
    polynomial = r.made_by(inner, "add")
    for linear, cubic in (
        either_way(polynomial) if polynomial and _near(slope, sqrt(2 / pi)) else ()
    ):
        cube, weight, _ = r.unscaled(cubic)
        if linear == x and _near(weight, 0.044715) and _factors(r, cube, x) == [x, x, x]:
            return r.add("gelu_tanh", x)
    return None


def _multiple_of(r: Rewriter, name: Value, x: Value) -> float:
    """The constant k for which `name` is k * x, or 0."""
    base, factor, scalings = r.unscaled(name)
    r.absorb(*scalings)
    return 1.0 if name == x else factor if base == x else 0.0


def _factors(r: Rewriter, name: Value, x: Value, depth: int = 2) -> list[Value]:
    node = r.made_by(name, "mul") if depth and name != x else None
    return (
        [each for part in node.inputs for each in _factors(r, part, x, depth - 1)]
        if node
        else [name]
    )


def _near(a: float, b: float) -> bool:
    return isclose(a, b, rel_tol=1e-6)
