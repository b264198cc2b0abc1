"""Calibrates int8: moves the size of outlying input channels into their weights."""

from collections.abc import Mapping

import numpy as np

from corert.runtime.mix import Rung, Watch

# Smoothing costs a pass over the layer's input, so it must shrink some channel this much.
_LEAST_FACTOR = 2.0


def watching(layers: Mapping[str, np.ndarray]) -> dict[str, Watch]:
    return {
        name: Watch(np.zeros(weights.shape[0] * weights.shape[2], np.float32))
        for name, weights in layers.items()
    }


def int8_mix(layers: Mapping[str, np.ndarray], seen: Mapping[str, Watch]) -> dict[str, Rung]:
    """`seen` is what `watching` gave, after a sample has run under it."""
    return {name: Rung("int8", _smoothing(seen[name].peaks, each)) for name, each in layers.items()}


def _smoothing(peaks: np.ndarray, weights: np.ndarray) -> bytes:
    """Gives a channel's inputs and its weights equal shares of their joint range."""
    if not np.isfinite(peaks).all() or not peaks.any():
        return b""
    # A channel that was quiet in the sample may not be so later, and must not be amplified.
    inputs = np.maximum(peaks, np.median(peaks[peaks > 0])).astype(np.float64)
    sizes = np.abs(weights).max(axis=(1, *range(3, weights.ndim))).reshape(-1)
    with np.errstate(all="ignore"):
        exponents = np.nan_to_num(np.log2(inputs / sizes)).clip(-250, 250)
    exponents = np.rint(exponents - np.median(exponents)).clip(-100, 100)
    helps = np.abs(exponents).max() / 2 >= np.log2(_LEAST_FACTOR)
    return exponents.astype(np.int8).tobytes() if helps else b""
