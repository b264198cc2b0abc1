"""Checks what a caller gives against what a model takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corert.errors import InputError
from corert.runtime.columns import Columns, Feed
from corert.runtime.program import TensorSpec, compute_type, listed
from corert.runtime.tensor import addressable

_NATIVE_TYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))


def check_names(specs: Sequence[TensorSpec], feeds: Mapping[str, Any]) -> None:
    if feeds.keys() != {spec.name for spec in specs}:
        raise InputError(
            f"The model takes {listed(specs)}. "
            f"It was given {', '.join(map(str, feeds)) or 'nothing'}."
        )


def converted(spec: TensorSpec, value: Any) -> np.ndarray:
    """`value` in the graph's own type. An integer input refuses what it cannot hold exactly."""
    array, dtype = np.asarray(value), compute_type(spec.dtype)
    if array.dtype == dtype:
        return addressable(array)
    numeric = array.dtype.kind in "biuf" or array.dtype == spec.dtype
    if numeric != dtype.hasobject:
        with np.errstate(invalid="ignore", over="ignore"):
            result = array.astype(dtype)
        if dtype.kind in "fO" or np.array_equal(result, array):
            return result
    raise InputError(f"The input {spec} cannot hold the {array.dtype} values that it was given.")


def prepare(spec: TensorSpec, value: Any, batch_axis: int | None, columns: bool = False) -> Feed:
    """A feed of the input's shape. With `columns`, a list holds columns, and not rows."""
    feed = _columns(spec, value) if columns and isinstance(value, list) else converted(spec, value)
    if spec.shape is not None and (
        len(spec.shape) != len(feed.shape)
        or any(
            axis != batch_axis and isinstance(wanted, int) and wanted != size
            for axis, (wanted, size) in enumerate(zip(spec.shape, feed.shape, strict=True))
        )
    ):
        raise InputError(f"The model takes {spec}, and was given shape {list(feed.shape)}.")
    return feed


def _columns(spec: TensorSpec, vectors: list[np.ndarray]) -> Columns:
    shapes = {vector.shape if isinstance(vector, np.ndarray) else () for vector in vectors}
    if len(shapes) != 1 or len(shapes.pop()) != 1:
        raise InputError(
            f"A list holds the columns of {spec.name}, which must be NumPy vectors of one length. "
            "Give rows as one array."
        )
    direct = _NATIVE_TYPES if compute_type(spec.dtype).kind == "f" else ()
    vectors = [
        vector
        if vector.dtype in direct and (flags := vector.flags).aligned and flags.c_contiguous
        else np.ascontiguousarray(converted(spec, vector))
        for vector in vectors
    ]
    types = "".join([vector.dtype.char for vector in vectors])
    return Columns(vectors, types, spec.dtype, range(len(vectors[0])))
