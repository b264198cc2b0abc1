"""Operators that the user supplies as Python functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from corert.errors import ModelError
from corert.runtime.operator import all_axes, host_operator
from corert.user_code import users_code

if TYPE_CHECKING:
    from corert.runtime.executor import Workspace


@dataclass(frozen=True)
class CustomOp:
    function: Callable[..., Any]
    rowwise: bool


CUSTOM_OPS: dict[tuple[str, str], CustomOp] = {}


def register_op(
    domain: str, op_type: str, function: Callable[..., Any], *, rowwise: bool = False
) -> None:
    """Run `function(*arrays, **attributes)` for each node of this domain and type.

    It gives an array, or a tuple of arrays. Register it before the model is compiled. `rowwise`
    promises that it treats the slices of axis 0 independently, which lets a job batch its rows.
    """
    CUSTOM_OPS["" if domain == "ai.onnx" else domain, op_type] = CustomOp(function, rowwise)


def _mixes(index: int, arguments: Any, attributes: dict[str, Any]) -> range:
    return all_axes(index, arguments, attributes)[attributes["rowwise"] :]


@host_operator("custom", _mixes, long_tail=True)
def _custom(
    workspace: "Workspace",
    *arrays: np.ndarray | None,
    key: tuple[str, str],
    rowwise: bool,
    attributes: dict[str, Any],
) -> Any:
    if key not in CUSTOM_OPS:
        raise ModelError(
            f"The custom op {'.'.join(key)} is not registered in this process. "
            "Call corert.register_op."
        )
    views = [None if array is None else array.view() for array in arrays]
    for view in views:
        if view is not None:
            view.flags.writeable = False
    with users_code():
        return CUSTOM_OPS[key].function(*views, **attributes)
