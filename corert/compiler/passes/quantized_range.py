"""Works out whether plain arithmetic leaves a tensor on a few even levels."""

from typing import NamedTuple

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.rewriter import Rewriter, either_way
from corert.runtime.ops.integer_levels import Grid

_ROUNDING = 5e-5
"""In steps: how far float32 arithmetic may move one of 256 levels."""


class _Range(NamedTuple):
    """The values from `low` to `high`. With a `step`, only `start` plus its whole multiples."""

    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0
    start: float = 0.0

    def mapped(self, factor: float, shift: float) -> "_Range":
        low, high = sorted((self.low * factor + shift, self.high * factor + shift))
        return _Range(low, high, abs(self.step * factor), self.start * factor + shift)

    def holds(self, value: float) -> bool:
        """Whether a number lies on the steps, to within float32's rounding."""
        count = (value - self.start) / self.step if self.step else np.nan
        return bool(np.isfinite(count)) and abs(count - round(count)) <= _ROUNDING

    def clipped(self, low: float, high: float) -> "_Range":
        stays = (low <= self.low or self.holds(low)) and (high >= self.high or self.holds(high))
        low, high = (min(max(bound, low), high) for bound in self[:2])
        return _Range(low, high, self.step * stays, self.start)

    def after(self, function: str, alpha: float = 0.0, beta: float = 0.0) -> "_Range":
        if function == "round":
            return _Range(float(np.rint(self.low)), float(np.rint(self.high)), 1.0)
        if function in ("clip", "relu"):
            return self.clipped(alpha, beta) if function == "clip" else self.clipped(0, np.inf)
        return self.mapped(alpha, beta) if function == "linear" and alpha else _Range()


def grid_by_arithmetic(r: Rewriter, x: Value) -> Grid | None:
    """The grid of a fake quantisation that is spelled out with one number for all channels."""
    values = _range(r, x)
    low, high = min(values.low, 0), max(values.high, 0)
    if not values.holds(0) or not (high - low) / values.step < 255.5:
        return None
    return Grid.of(np.array(values.step, np.float32), np.array(round(-low / values.step), np.uint8))


def _range(r: Rewriter, x: Value, depth: int = 12) -> _Range:
    node, values = r.producers.get(x), _Range()
    if node is None or not depth:
        return values
    if node.op in ("round", "clip", "relu", "linear"):
        return _range(r, node.inputs[0], depth - 1).after(node.op, **node.attributes)
    if node.op in ("add", "sub", "mul", "div", "max", "min"):
        for operand, other in either_way(node):
            if (number := r.scalar(other, x)) is not None and np.isfinite(number):
                function = {
                    "add": ("linear", 1.0, number),
                    "sub": ("linear", 1.0, -number),
                    "mul": ("linear", number, 0.0),
                    "div": ("linear", number and 1 / number, 0.0),
                    "max": ("clip", number, np.inf),
                    "min": ("clip", -np.inf, number),
                }[node.op]
                return _range(r, operand, depth - 1).after(*function)
    for post_op in node.attributes.get("post", ()):
        values = values.after(*post_op)
    return values
