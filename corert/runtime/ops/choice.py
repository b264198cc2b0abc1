"""Chooses between oneDNN and our own kernels for a layer, heeding the user's preferences."""

from collections.abc import Mapping

import numpy as np

from corert.runtime import native
from corert.runtime.binder import Binder
from corert.runtime.tensor import Tensor

# What to look for in the name of a oneDNN implementation, for each family that a user may ask for.
_FAMILIES = {"direct": ["brg", "brdgmm", "jit:", "jit_"], "gemm": ["gemm:jit"], "onednn": [""]}
_OURS_ALONE = ("sparse", "winograd")
# The sparse kernel needs eight vectors of sums to keep the multipliers busy, and rows enough to
# repay bringing the weights into the first-level cache.
_SPARSE_FAST_FROM_COLUMNS = {"avx512": 128, "avx2": 64, "baseline": 32}[native.INSTRUCTION_SET]
_SPARSE_FAST_FROM_INPUTS = 32


def sparse_is_faster(x: Tensor, weights: Tensor) -> bool:
    return (
        x.buffer.rectified
        and weights.shape[0] >= _SPARSE_FAST_FROM_COLUMNS
        and weights.shape[1] >= _SPARSE_FAST_FROM_INPUTS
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
