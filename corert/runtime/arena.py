"""Lays buffers out in one block of memory, so that those not alive together share space."""

from collections.abc import Sequence

import numpy as np

from corert.runtime.binder import Emitted
from corert.runtime.native import ALIGNMENT, aligned_bytes
from corert.runtime.tensor import Buffer


def lay_out(steps: Sequence[Emitted]) -> int:
    """Give each arena buffer the lowest start that is free while it lives. Returns the size."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for operand in step.operands:
            if operand is not None and (buffer := operand.buffer.root).in_arena:
                first.setdefault(buffer, index)
                last[buffer] = index
    alive: list[Buffer] = []
    size = 0
    for buffer, index in first.items():
        alive = sorted((other for other in alive if last[other] >= index), key=lambda b: b.start)
        buffer.start = 0
        for other in alive:
            if buffer.start + buffer.size <= other.start:
                break
            buffer.start = max(
                buffer.start, -(-(other.start + other.size) // ALIGNMENT) * ALIGNMENT
            )
        alive.append(buffer)
        size = max(size, buffer.start + buffer.size)
    return size


class Arena:
    """A block that grows to the largest size asked of it. Nothing in it outlasts a native call."""

    def __init__(self) -> None:
        self.memory = aligned_bytes(0)

    def reserve(self, size: int) -> np.ndarray:
        if size > self.memory.size:
            self.memory = aligned_bytes(0)
            self.memory = aligned_bytes(size)
        return self.memory
