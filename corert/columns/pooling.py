"""The poolings of sentence-transformers, for where the engine does not pool."""

from collections.abc import Callable, Sequence

import numpy as np

BY_THE_ENGINE = ("mean", "cls", "max", "last")

# From the tokens that count, and their places among the row's real tokens, from 1.
_MODES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cls": lambda tokens, places: tokens[0],
    "last": lambda tokens, places: tokens[-1],
    "max": lambda tokens, places: tokens.max(axis=0),
    "mean": lambda tokens, places: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, places: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens, places: np.average(tokens, axis=0, weights=places),
}


def pool(tokens: np.ndarray, modes: Sequence[str], skipped: int) -> np.ndarray:
    """One row's vector, from its real tokens but the first `skipped`, which are a prompt's."""
    if len(tokens) <= skipped:
        nothing = np.zeros(tokens.shape[1], np.float32)
        first = tokens[0] if len(tokens) else nothing
        alone = {"cls": first, "max": nothing - np.inf}
        return np.concatenate([alone.get(mode, nothing) for mode in modes])
    places = np.arange(skipped, len(tokens)) + 1
    return np.concatenate([_MODES[mode](tokens[skipped:], places) for mode in modes])
