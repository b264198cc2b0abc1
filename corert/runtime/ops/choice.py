"""Chooses between oneDNN and our own kernels for a layer, heeding the user's preferences."""

from collections.abc import Mapping

from corert.runtime.binder import Binder

# What to look for in the name of a oneDNN implementation, for each family that a user may ask for.
_FAMILIES = {"direct": ["brg", "brdgmm", "jit:", "jit_"], "gemm": ["gemm:jit"], "onednn": [""]}


def choose(b: Binder, own: Mapping[str, bool]) -> tuple[str | None, list[str]]:
    """One of our own kernels, or None for oneDNN with the names to prefer there.

    `own` holds the kernels that fit the layer, each with whether it beats oneDNN on it.
    """
    wishes = [wish for wish in b.preferred() if wish != "winograd" or wish in own]
    if not wishes:
        return next((kernel for kernel, faster in own.items() if faster), None), []
    if wishes[0] in own:
        return wishes[0], []
    return None, [name for wish in wishes for name in _FAMILIES.get(wish, [wish])]
