"""A mix says which layers run below float32. It is given when a graph is bound."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from corert.runtime.program import Graph

_LAYER_OPERATORS = ("dense", "conv", "banded_convs")
_LAYER_TYPES = ("Conv:", "MatMul:", "Gemm:")
# The integer kernels round a group's outputs up to whole tiles, so a narrow one is not worth it.
_LEAST_GROUP_OUTPUTS = 8


@dataclass(frozen=True)
class Rung:
    """One layer's precision: `int16`, `bf16` or `int8`."""

    name: str
    smoothing: bytes = b""
    """For int8, a signed byte e for each input channel: the channel is divided by 2 ** (e / 2),
    and its weights are multiplied by the same."""

    @property
    def factors(self) -> np.ndarray:
        return np.exp2(np.frombuffer(self.smoothing, np.int8) / 2).astype(np.float32)


@dataclass(frozen=True)
class Watch:
    """The layer stays in float32, and keeps the largest size that each input channel has had."""

    peaks: np.ndarray = field(compare=False)


Mix = Mapping[str, Rung | Watch]
"""By `layer_name`. Layers that it does not name run in float32."""


def layer_name(origins: Sequence[str]) -> str:
    """Taken from the model's own nodes, so that it is the same on every machine."""
    named = [origin for origin in origins if origin.startswith(_LAYER_TYPES)] or origins
    return named[0] if named else ""


def may_lower(shape: Sequence[int], groups: int) -> bool:
    """Whether a layer with weights of this shape has forms below float32."""
    return 0 not in shape and shape[0] >= groups * _LEAST_GROUP_OUTPUTS


def lowerable_layers(graph: Graph) -> dict[str, np.ndarray]:
    """Each one's weights, as [groups, outputs, inputs, kernel...]."""
    layers = {}
    for node in graph.nodes:
        if node.op in _LAYER_OPERATORS and node.origins and node.inputs[1] in graph.constants:
            weights = graph.constants[node.inputs[1]]
            groups = node.attributes.get("first", node.attributes).get("groups", 1)
            if weights.dtype == np.float32 and may_lower(weights.shape, groups):
                layers[layer_name(node.origins)] = weights.reshape(groups, -1, *weights.shape[1:])
    return layers
