"""Tries a node that runs in Python on zeros, to learn the shapes and types of its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corert.runtime.executor import Workspace, run_on_host
from corert.runtime.program import Node, Shape
from corert.runtime.tensor import Tensor


@dataclass(frozen=True)
class Trial:
    node: Node
    inputs: Sequence[np.ndarray | tuple[Shape, np.dtype] | None]
    """An input that comes from data has only its shape and its type."""

    @staticmethod
    def of(node: Node, tensors: Sequence[Tensor | None]) -> "Trial":
        inputs = [None if not x else x.value if x.known else (x.shape, x.dtype) for x in tensors]
        return Trial(node, inputs)

    def outputs(self) -> list[tuple[Shape, np.dtype]]:
        arrays = [np.zeros(*x) if isinstance(x, tuple) else x for x in self.inputs]
        try:
            with np.errstate(all="ignore"):
                return [(x.shape, x.dtype) for x in run_on_host(self.node, arrays, Workspace())]
        except Exception:  # Zeros may be bad input for it. Rows then run one at a time.
            return []
