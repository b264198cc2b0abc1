"""The rewrites, in the order in which they are applied."""

from corert.compiler.passes.activations import fuse_activation
from corert.compiler.passes.affine import fold_affine
from corert.compiler.passes.attention import fuse_attention, measure_scores
from corert.compiler.passes.first_token import compute_first_token_only
from corert.compiler.passes.layer_norm import fuse_layer_norm
from corert.compiler.passes.post_ops import fuse_post_op
from corert.compiler.passes.siblings import merge_sibling_layers
from corert.compiler.passes.simplify import simplify
from corert.compiler.rewriter import Rule

PASSES: list[Rule] = [
    simplify,
    fuse_layer_norm,
    fuse_activation,
    measure_scores,
    fuse_attention,
    fold_affine,
    compute_first_token_only,
    fuse_post_op,
    merge_sibling_layers,
]
