"""The rewrites, in the order in which they are applied."""

from corert.compiler.passes.activations import fuse_activation
from corert.compiler.passes.affine import fold_affine
from corert.compiler.passes.attention import fuse_attention, measure_scores
from corert.compiler.passes.binary_convolution import use_binary_convolution
from corert.compiler.passes.depthwise import pair_with_depthwise
from corert.compiler.passes.first_token import compute_first_token_only
from corert.compiler.passes.grouping import group_convolutions
from corert.compiler.passes.layer_norm import fuse_layer_norm
from corert.compiler.passes.post_ops import fuse_post_op
from corert.compiler.passes.quantized_forms import unify_quantized
from corert.compiler.passes.quantized_layers import use_int8_layer
from corert.compiler.passes.quantized_outputs import fuse_fake_quantization, fuse_quantize
from corert.compiler.passes.siblings import merge_sibling_layers
from corert.compiler.passes.simplify import simplify
from corert.compiler.passes.softmax import fuse_softmax
from corert.compiler.rewriter import Rule

PASSES: list[Rule] = [
    simplify,
    unify_quantized,
    fuse_layer_norm,
    fuse_activation,
    fuse_softmax,
    measure_scores,
    fuse_attention,
    fold_affine,
    use_binary_convolution,
    compute_first_token_only,
    fuse_post_op,
    group_convolutions,
    fuse_post_op,  # again, for what follows a grouped convolution
    pair_with_depthwise,
    merge_sibling_layers,
    use_int8_layer,
    fuse_quantize,
    fuse_fake_quantization,
]
