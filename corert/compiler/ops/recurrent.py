"""RNN, GRU and LSTM. The inputs of all steps and directions go through one dense layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops.layers import matmul
from corert.compiler.translator import Translator, onnx_op

# op type: (gates, the default activations of one direction)
_KINDS = {
    "RNN": (1, ("Tanh",)),
    "GRU": (3, ("Sigmoid", "Tanh")),
    "LSTM": (4, ("Sigmoid", "Tanh", "Tanh")),
}
# The default alpha and beta of each activation, as far as it takes them.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("sigmoid", "tanh", "relu", "softsign", "softplus"), ()),
    "affine": (1.0, 0.0),
    "elu": (1.0,),
    "hardsigmoid": (0.2, 0.5),
    "leakyrelu": (0.01,),
    "scaledtanh": (1.0, 1.0),
    "thresholdedrelu": (1.0,),
}


@onnx_op(*_KINDS)
def recurrent(
    t: Translator,
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = np.inf,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    gates, usual = _KINDS[t.node.op_type.removeprefix("DynamicQuantize")]
    directions = {"forward": 1, "reverse": 1, "bidirectional": 2}[direction]
    if not clip > 0:
        raise ValueError("clip must be positive")

    def swapped(value: Value) -> Value:
        return t.add("transpose", value, axes=(1, 0, 2)) if layout else value

    stacked = t.add("transpose", t.add("flatten", weights, axis=2), axes=(1, 0))
    projected, extra = matmul(t, swapped(x), stacked), peepholes
    if bias is not None:
        bias, second = t.add_many("split", 2, bias, None, axis=1, count=2)
        # A GRU's reset gate may scale the second bias, which must then stay apart.
        bias, extra = (bias, second) if gates == 3 else (t.add("add", bias, second), extra)
        projected = t.add("add", projected, t.add("reshape", bias, t.integers([-1])))
    names = (activations or usual * directions)[: len(usual) * directions]
    every, *states = t.add_many(
        "recurrent",
        3,
        projected,
        recurrence,
        lengths,
        hidden and swapped(hidden),
        cell and swapped(cell),
        extra,
        gates=gates,
        clip=clip,
        reversed=direction == "reverse",
        coupled=bool(input_forget),
        reset_after=bool(linear_before_reset),
        **_activations(names, activation_alpha, activation_beta),
    )
    return [
        t.add("transpose", every, axes=(2, 0, 1, 3)) if layout else every,
        *map(swapped, states),
    ]


def _activations(names: Sequence[str], *given: Sequence[float]) -> dict[str, Any]:
    """Alphas and betas are listed only for the activations that take them."""
    names = tuple(name.lower() for name in names)
    defaults = [_PARAMETERS[name] for name in names]
    alphas, betas = (
        tuple(next(numbers, each[index]) if index < len(each) else 0.0 for each in defaults)
        for index, numbers in enumerate(map(iter, given))
    )
    return {"activations": names, "alphas": alphas, "betas": betas}
