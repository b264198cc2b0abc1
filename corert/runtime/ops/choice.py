"""Chooses between oneDNN and our own kernels for a layer, heeding the user's preferences."""

from collections.abc import Mapping

import numpy as np

from corert.runtime import native
from corert.runtime.binder import Binder
from corert.runtime.ops.window import Placement
from corert.runtime.tensor import Tensor

# What to look for in the name of a oneDNN implementation, for each family that a user may ask for.
_FAMILIES = {"direct": ["brg", "brdgmm", "jit:", "jit_"], "gemm": ["gemm:jit"], "onednn": [""]}
_OURS_ALONE = ("sparse", "winograd")
# The sparse kernel needs eight vectors of sums to keep the multipliers busy, and rows enough to
# repay bringing the weights into the first-level cache.
_SPARSE_FAST_FROM_COLUMNS = {"avx512": 128, "avx2": 64, "baseline": 32}[native.INSTRUCTION_SET]
_SPARSE_FAST_FROM_INPUTS = 32
# Winograd's weights are four times as large, and its transforms cost more than they save on few
# channels. A small image has too few tiles to pay for fetching them.
_WINOGRAD_LEAST_CHANNELS = 16
_WINOGRAD_FAST_FROM_CHANNELS = 32
_WINOGRAD_FAST_FROM_SIZE = 8
_WINOGRAD_BEATS_SPARSE_FROM_SIZE = 16


def sparse_is_faster(x: Tensor, weights: Tensor) -> bool:
    return (
        x.buffer.rectified
        and weights.shape[0] >= _SPARSE_FAST_FROM_COLUMNS
        and weights.shape[1] >= _SPARSE_FAST_FROM_INPUTS
    )


def winograd_is_faster(weights: Tensor, placement: Placement, sparse: bool = False) -> bool:
    """Than the direct way, or than the `sparse` one."""
    least = _WINOGRAD_BEATS_SPARSE_FROM_SIZE if sparse else _WINOGRAD_FAST_FROM_SIZE
    return (
        _winograd_fits(weights, placement)
        and min(weights.shape[:2]) >= _WINOGRAD_FAST_FROM_CHANNELS
        and min(placement.outputs) >= least
    )


def convolution_kernels(x: Tensor, weights: Tensor, placement: Placement) -> dict[str, bool]:
    """As `choose` takes them."""
    sparse = sparse_is_faster(x, weights)
    winograd = {"winograd": winograd_is_faster(weights, placement, sparse)}
    return (winograd if _winograd_fits(weights, placement) else {}) | {"sparse": sparse}


def _winograd_fits(weights: Tensor, placement: Placement) -> bool:
    return (
        weights.shape[2:] == (3, 3)
        and {*placement.strides, *placement.dilations} == {1}
        and weights.shape[1] >= _WINOGRAD_LEAST_CHANNELS
    )


def choose(
    b: Binder, x: Tensor, weights: Tensor, own: Mapping[str, bool]
) -> tuple[str | None, list[str]]:
    """One of our own kernels, or None for oneDNN with the names to prefer there.

    `own` holds the kernels that fit the layer, each with whether it beats oneDNN on it.
    """
    own = own if weights.known and not x.known and x.dtype == np.float32 else {}
    wishes = [wish for wish in b.preferred() if wish not in _OURS_ALONE or wish in own]
    if not wishes:
        return next((kernel for kernel, faster in own.items() if faster), None), []
    if wishes[0] in own:
        return wishes[0], []
    return None, [name for wish in wishes for name in _FAMILIES.get(wish, [wish])]
