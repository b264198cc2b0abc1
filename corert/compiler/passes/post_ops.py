"""Appends elementwise work to the convolution or matmul before it: activations, residual sums."""

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.ops.elementwise import ACTIVATIONS
from corert.runtime.program import Node

LAYERS = ("conv", "deconv", "dense", "int8_layer", "bit_conv")
MOST_POST_OPS = 12


def fuse_post_op(r: Rewriter, node: Node) -> Value | None:
    if node.op in ACTIVATIONS:
        choices = [(node.inputs[0], "")]
    elif node.op in ("add", "mul", "prelu"):
        choices = [(x, other) for x, other in either_way(node) if x != other]
    else:
        return None
    layers = [(layer, other) for x, other in choices if (layer := r.made_by(x, *LAYERS))]
    for layer, other in sorted(layers, key=lambda choice: r.uses(choice[0].outputs[0])):
        if len(layer.attributes["post"]) >= MOST_POST_OPS or not r.is_private(layer, node):
            continue
        name, alpha, beta = (
            node.op,
            node.attributes.get("alpha", 0.0),
            node.attributes.get("beta", 0.0),
        )
        extras = []
        if other and (number := r.scalar(other, layer.outputs[0])) is not None:
            name, alpha, beta = {
                "add": ("linear", 1.0, number),
                "mul": ("linear", number, 0.0),
                "prelu": ("leaky_relu", number, 0.0),
            }[name]
        elif other:
            base, alpha, scalings = r.unscaled(other)
            if name != "add" or any(r.uses(each.outputs[0]) > 1 for each in scalings):
                base, alpha, scalings = other, 1.0, []
            extras = [base]
            r.absorb(*scalings)
        r.absorb(layer)
        post = (*layer.attributes["post"], (name, alpha, beta))
        return r.add(layer.op, *layer.inputs, *extras, **{**layer.attributes, "post": post})
    return None
