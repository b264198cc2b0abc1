"""Recognises layer and RMS normalisation where an exporter spelled them out."""

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.program import Node


def fuse_layer_norm(r: Rewriter, node: Node) -> Value | None:
    """x / sqrt(mean(x * x) + epsilon), where x may be y - mean(y). `fold_affine` adds the rest."""
    if node.op not in ("div", "mul"):
        return None
    for x, factor in either_way(node):
        inverse = r.made_by(factor, "reciprocal", "div") if node.op == "mul" else None
        if node.op == "mul" and not (
            inverse and (inverse.op != "div" or r.scalar(*inverse.inputs) == 1)
        ):
            continue
        root = r.made_by(inverse.inputs[-1] if inverse else factor, "sqrt")
        shifted = root and r.unshifted(root.inputs[0])
        variance = shifted and _mean_of_last_axis(r, shifted[0])
        square = variance and r.made_by(variance.inputs[0], "mul")
        if not (shifted and square and square.inputs == (x, x) and r.facts.is_float32(x)):
            continue
        deviation = r.made_by(x, "sub")
        mean = deviation and _mean_of_last_axis(r, deviation.inputs[1])
        center = bool(deviation and mean and mean.inputs[0] == deviation.inputs[0])
        r.absorb(
            *((mean, deviation) if center else ()),
            square,
            variance or None,
            shifted[2],
            root,
            inverse,
        )
        source = deviation.inputs[0] if deviation and center else x
        return r.add("layer_norm", source, None, None, axis=-1, epsilon=shifted[1], center=center)
    return None


def _mean_of_last_axis(r: Rewriter, name: Value) -> Node | None:
    node = r.made_by(name, "reduce")
    if not node or node.attributes["kind"] != "mean" or not node.attributes["keep"]:
        return None
    axes, rank = r.value(node.inputs[1]), r.facts.rank(node.inputs[0]) or 0
    return node if axes is not None and axes.tolist() in ([-1], [rank - 1]) else None
