"""The operators of detection models: pooling over boxes, and non-maximum suppression."""

from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.movement import as_indices
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor


@operator("pool_regions")
def pool_regions(
    b: Binder, x: Tensor, boxes: Tensor, images: Tensor | None, *, bins: Shape, **attributes: Any
) -> Tensor:
    """RoiAlign if `images` says which image each box lies in. Else MaxRoiPool."""
    if x.rank != 4 or len(bins) != 2 or min(bins) < 1:
        raise ValueError(f"it cannot pool the shape {list(x.shape)} into {list(bins)} bins")
    operands = [b.arrange(x.permuted((0, 2, 3, 1))), b.arrange(boxes)]
    pooled = b.step(
        "region_align" if images else "region_max",
        [*operands, as_indices(b, images)] if images else operands,
        (boxes.shape[0], *bins, x.shape[1]),
        x.dtype,
        **attributes,
    )
    return pooled.permuted((0, 3, 1, 2))


@operator("suppress", values=[2])
def suppress(
    b: Binder,
    boxes: Tensor,
    scores: Tensor,
    most: np.ndarray | None,
    overlap: Tensor | None,
    least_score: Tensor | None,
    *,
    centered: bool,
) -> tuple[Tensor, Tensor]:
    """Gives rows of (image, class, box), and how many of them were chosen."""
    batch, classes, count = scores.shape
    room = 0 if most is None or most.size == 0 else max(0, min(most.item(), count))
    overlap, least_score = (
        b.reshape(each, (1,)) if each and each.size else None for each in (overlap, least_score)
    )
    overlap = overlap or Tensor.constant(np.zeros(1, np.float32))
    inputs = [b.arrange(boxes), b.arrange(scores), overlap, least_score]
    found = b.empty([1], np.int64, inputs)
    chosen = b.empty((batch, classes, room, 3), np.int64, inputs)
    b.emit("suppress", [*inputs, found, chosen], centered=centered)
    return b.reshape(chosen, (batch * classes * room, 3)), found
