"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from corert.runtime.program import Shape

_LARGEST_NUMBER = 1 << 24
"""oneDNN computes with sizes as 32-bit integers."""


@dataclass(frozen=True)
class Window:
    """ONNX's attributes of a sliding window. An empty tuple means the default on every axis."""

    strides: Shape = ()
    dilations: Shape = ()
    pads: Shape = ()
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False

    def place(self, sizes: Shape, kernel: Shape) -> "Placement":
        strides, dilations, before, after = self._filled(len(sizes), kernel)
        outputs, overhang = [], []
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            reach = (kernel[axis] - 1) * dilations[axis] + 1
            if self.auto_pad.startswith("SAME"):
                total = max(0, (-(-size // stride) - 1) * stride + reach - size)
                before[axis], after[axis] = self._halves(total)
            slack = size + before[axis] + after[axis] - reach
            steps = -(-slack // stride) if self.ceil_mode else slack // stride
            if self.ceil_mode and steps * stride >= size + before[axis]:
                steps -= 1
            if steps < 0 or size == 0:
                raise ValueError(
                    f"its window {list(kernel)} is larger than the input {list(sizes)}"
                )
            outputs.append(steps + 1)
            overhang.append(max(0, steps * stride - slack))
        return Placement(tuple(outputs), strides, dilations, before, after, overhang)

    def place_transposed(
        self, sizes: Shape, kernel: Shape, extra: Shape = (), wanted: Shape = ()
    ) -> "Placement":
        """Here the pads are cut off the result, and negative ones extend it."""
        count = len(sizes)
        strides, dilations, before, after = self._filled(count, kernel)
        outputs = []
        for axis, (size, added) in enumerate(zip(sizes, extra or (0,) * count, strict=True)):
            whole = (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
            if wanted or self.auto_pad.startswith("SAME"):
                target = wanted[axis - count] if wanted else size * strides[axis]
                before[axis], after[axis] = self._halves(max(0, whole + added - target))
                after[axis] = whole - before[axis] - target if wanted else after[axis] - added
            else:
                after[axis] -= added
            outputs.append(whole - before[axis] - after[axis])
        if min(*sizes, *outputs) < 1 or min(extra, default=0) < 0:
            raise ValueError(f"it would turn the sizes {list(sizes)} into {outputs}")
        return Placement(tuple(outputs), strides, dilations, before, after, (0,) * count)

    def _filled(self, count: int, kernel: Shape) -> tuple[Shape, Shape, list[int], list[int]]:
        """Strides, dilations, and the pads before and after."""
        strides, dilations = self.strides or (1,) * count, self.dilations or (1,) * count
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else (0,) * 2 * count
        lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
        if lengths != {count} or not 1 <= count <= 3:
            raise ValueError(f"its window {list(kernel)} does not fit {count} spatial axes")
        steps = (*kernel, *strides, *dilations)
        if min(steps) < 1 or min(pads) < 0 or max(*steps, *pads) > _LARGEST_NUMBER:
            raise ValueError(
                f"windows, strides and dilations must be from 1 to {_LARGEST_NUMBER}, pads from 0"
            )
        if self.auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise ValueError(f"there is no auto_pad {self.auto_pad!r}")
        return strides, dilations, list(pads[:count]), list(pads[count:])

    def _halves(self, total: int) -> tuple[int, int]:
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return before, total - before


@dataclass(frozen=True)
class Placement:
    outputs: Shape
    strides: Shape
    dilations: Shape
    before: Sequence[int]
    after: Sequence[int]
    overhang: Sequence[int]
    """How far the last window reaches past the padding, when sizes are rounded up."""

    @property
    def attributes(self) -> dict[str, Any]:
        after = [pad + extra for pad, extra in zip(self.after, self.overhang, strict=True)]
        return {
            "strides": self.strides,
            "dilations": self.dilations,
            "before": self.before,
            "after": after,
        }
