"""Chooses between oneDNN and our own kernels for a layer, heeding the user's preferences."""

from collections.abc import Collection

from corert.runtime import native
from corert.runtime.binder import Binder

# What to look for in the name of a oneDNN implementation, for each family that a user may ask for.
_FAMILIES = {"direct": ["brg", "brdgmm", "jit:", "jit_"], "gemm": ["gemm:jit"], "onednn": [""]}

OWN_GEMM_IS_FASTER = native.INSTRUCTION_SET == "avx2"
"""On AVX2 oneDNN's products fall short of the peak, most of all with GELU after them."""


def choose(b: Binder, own: Collection[str], fastest: str | None) -> tuple[str | None, list[str]]:
    """One of the `own` kernels that fit the layer, or None for oneDNN with names to prefer."""
    wishes = [wish for wish in b.preferred() if wish != "winograd" or wish in own]
    if not wishes:
        return fastest, []
    if wishes[0] in own:
        return wishes[0], []
    return None, [name for wish in wishes for name in _FAMILIES.get(wish, [wish])]
