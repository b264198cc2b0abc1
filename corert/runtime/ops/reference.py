"""The long tail: a node that runs in onnx's reference evaluator."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from corert.runtime.operator import all_axes, host_operator
from corert.runtime.program import compute_type

if TYPE_CHECKING:
    from corert.runtime.executor import Workspace


def _mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Collection[int]:
    axes, apart = all_axes(index, arguments, attributes), attributes["apart"].get(index)
    return axes if apart is None else [axis for axis in axes if axis not in axes[apart]]


@host_operator("reference", _mixes, long_tail=True)
def reference(
    workspace: "Workspace", *arrays: np.ndarray | None, model: bytes, apart: dict[int, slice]
) -> list[np.ndarray]:
    """`model` holds the one node, with inputs named by their position.

    `apart` gives, for an input, the axes along which slices stay independent.
    """
    feeds = {str(index): array.copy() for index, array in enumerate(arrays) if array is not None}
    try:
        with np.errstate(all="ignore"):
            results = _evaluator(model).run(None, feeds)
    except Exception as error:  # It reports bad input by exceptions of every kind.
        raise ValueError(str(error.__cause__ or error) or "its inputs do not fit") from error
    return [
        each.astype(object if each.dtype.kind == "U" else compute_type(each.dtype), copy=False)
        for each in map(np.asarray, results)
    ]


@lru_cache(maxsize=256)
def _evaluator(model: bytes) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)
