"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from corert.runtime.program import Shape


@dataclass(frozen=True)
class Window:
    """ONNX's attributes of a sliding window. An empty tuple means the default on every axis."""

    strides: Shape = ()
    dilations: Shape = ()
    pads: Shape = ()
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False

    def place(self, sizes: Shape, kernel: Shape) -> "Placement":
        count = len(sizes)
        strides, dilations = self.strides or (1,) * count, self.dilations or (1,) * count
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else (0,) * 2 * count
        if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {
            count
        } or not 1 <= count <= 3:
            raise ValueError(f"its window {list(kernel)} does not fit {count} spatial axes")
        if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
            raise ValueError(
                "windows, strides and dilations must be positive, and pads not negative"
            )
        before, after, outputs, overhang = list(pads[:count]), list(pads[count:]), [], []
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            reach = (kernel[axis] - 1) * dilations[axis] + 1
            if self.auto_pad.startswith("SAME"):
                total = max(0, (-(-size // stride) - 1) * stride + reach - size)
                before[axis] = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
                after[axis] = total - before[axis]
            slack = size + before[axis] + after[axis] - reach
            steps = -(-slack // stride) if self.ceil_mode else slack // stride
            if self.ceil_mode and steps * stride >= size + before[axis]:
                steps -= 1
            if steps < 0:
                raise ValueError(
                    f"its window {list(kernel)} is larger than the input {list(sizes)}"
                )
            outputs.append(steps + 1)
            overhang.append(max(0, steps * stride - slack))
        return Placement(tuple(outputs), strides, dilations, before, after, overhang)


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
