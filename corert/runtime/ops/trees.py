"""Operators of tabular models: tree ensembles, categories and feature scaling."""

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import first_input, no_axes, operator
from corert.runtime.ops.elementwise import binary
from corert.runtime.tensor import Tensor

_features = first_input(lambda x, attributes: [-1])
_each_value = first_input(lambda x, attributes: [])


def _real(b: Binder, x: Tensor) -> Tensor:
    return x if x.dtype == np.float64 else b.cast(x, np.float32)


@operator("at_least_2d", no_axes)
def at_least_2d(b: Binder, x: Tensor) -> Tensor:
    """A vector is one row of features."""
    return x if x.rank >= 2 else b.reshape(x, (1, x.size))


@operator("scale_features", no_axes)
def scale_features(b: Binder, x: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
    """Rounds twice, which no fusion may change: a tree's threshold is often a scaled value."""
    x = _real(b, x)
    centred = binary("sub", b, x, b.cast(offset, x.dtype))
    return b.cast(binary("mul", b, centred, b.cast(scale, x.dtype)), np.float32)


@operator("forest", _features)
def forest(
    b: Binder,
    x: Tensor,
    columns: Tensor,
    narrow_cuts: Tensor,
    wide_cuts: Tensor,
    *tables: Tensor,
    method: str,
    outputs: int,
    sums: bool,
) -> Tensor:
    x = _real(b, x)
    features = int(columns.value[:, 0].max(initial=-1)) + 1
    if x.rank != 2 or x.shape[1] < features:
        raise ValueError(f"the trees need rows of {features} features, not shape {list(x.shape)}")
    operands = [x, columns, wide_cuts if x.dtype == np.float64 else narrow_cuts, *tables]
    shape = x.shape[0], outputs
    return b.step(
        "forest", operands, shape, np.float32, method=method, sums=int(sums), features=features
    )


@operator("look_up", _each_value)
def look_up(b: Binder, x: Tensor, keys: Tensor, *, strict: bool) -> Tensor:
    """Each value's place among sorted keys, or their number if it is none of them."""
    values = b.arrange(x, dtype=keys.dtype)
    return b.step("look_up", [values, keys], x.shape, np.int64, strict=int(strict))


@operator("couple", _features)
def couple(b: Binder, pairwise: Tensor, *, classes: int) -> Tensor:
    return b.step("couple", [b.arrange(pairwise)], (pairwise.shape[0], classes), np.float32)
