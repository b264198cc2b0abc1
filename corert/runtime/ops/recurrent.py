"""RNN, GRU and LSTM, after their inputs have been multiplied by the input weights."""

from collections.abc import Collection, Sequence
from typing import Any

from corert.runtime.binder import Binder
from corert.runtime.operator import all_axes, operator
from corert.runtime.ops.movement import as_indices
from corert.runtime.tensor import Tensor


def _mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Collection[int]:
    return () if index == 2 else (0, 2) if index in (0, 3, 4) else all_axes(index, arguments, {})


@operator("recurrent", _mixes)
def recurrent(
    b: Binder,
    projected: Tensor,
    weights: Tensor,
    lengths: Tensor | None,
    hidden: Tensor | None,
    cell: Tensor | None,
    extra: Tensor | None,
    **attributes: Any,
) -> list[Tensor]:
    """`projected` is [steps, batch, directions * gates * width]. The outputs are ONNX's three.

    `extra` is an LSTM's peepholes, or a GRU's recurrent bias.
    """
    steps, batch, _ = projected.shape
    directions, gate_width, width = weights.shape
    if (lengths and lengths.shape != (batch,)) or any(
        each and each.shape != (directions, batch, width) for each in (hidden, cell)
    ):
        raise ValueError(f"its lengths or first states do not fit a batch of {batch}")
    inputs = [
        b.reshape(b.arrange(projected), (steps, batch, directions, gate_width)),
        b.arrange(weights),
        lengths and as_indices(b, lengths),
        *(each and b.arrange(each) for each in (hidden, cell, extra)),
    ]
    states = [b.empty((directions, batch, width), projected.dtype, inputs) for _ in range(2)]
    every = b.empty((steps, batch, directions, width), projected.dtype, inputs)
    if states[0].size:
        b.emit(
            "recurrent",
            [*inputs, *states, every],
            flops=2 * steps * batch * weights.size,
            pack=weights.known and not every.known,
            **attributes,
        )
    return [every.permuted((0, 2, 1, 3)), *states]
