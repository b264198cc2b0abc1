"""The table of operators that a Program's nodes may name."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from corert.runtime.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

Mixing = Callable[[int, Sequence[Any], dict[str, Any]], Collection[int]]
"""(index of an input, the arguments, the attributes) -> the axes of that input along which the
operator combines, moves or drops elements. Along any other axis, slices stay independent."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    mixes: Mixing
    values: Collection[int] = ()
    """Inputs that decide shapes. The function gets them as arrays."""
    sizes: Collection[int] = ()
    """Inputs that only state the output's size, and so may mention the batch's."""
    on_host: bool = False
    long_tail: bool = False


OPERATORS: dict[str, Operator] = {}


def all_axes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> range:
    return range(len(arguments[index].shape))


def no_axes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> tuple[()]:
    return ()


def first_input(axes: Callable[[Tensor, dict[str, Any]], Collection[int]]) -> Mixing:
    """Mixes `axes(tensor, attributes)` of the first input, and every axis of the others."""
    return lambda index, arguments, attributes: (
        all_axes(index, arguments, attributes) if index else axes(arguments[0], attributes)
    )


its_axis = first_input(lambda x, attributes: [attributes["axis"]])
all_but_batch = first_input(lambda x, attributes: range(1, len(x.shape)))


def operator(
    name: str,
    mixes: Mixing = all_axes,
    *,
    values: Collection[int] = (),
    sizes: Collection[int] = (),
) -> Callable[[Function], Function]:
    """Register `function(binder, *tensors, **attributes)`, which emits steps and gives tensors.

    It raises ValueError for inputs that do not fit.
    """

    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, mixes, (*values, *sizes), sizes)
        return function

    return register


def host_operator(
    name: str, mixes: Mixing = all_axes, *, long_tail: bool = False
) -> Callable[[Function], Function]:
    """Register `function(workspace, *arrays, **attributes)`, which gives arrays.

    It runs between two native calls, so its output shapes may depend on values. `long_tail` marks
    one that computes in Python rather than in a kernel.
    """

    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, mixes, on_host=True, long_tail=long_tail)
        return function

    return register
