"""Decides whether a node keeps the slices along one axis apart: rows, or tokens.

Two traces that differ only in the number of slices show where that axis goes. The operator's own
rule says whether anything is combined along it.
"""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from corert.compiler.probe import Trace
from corert.runtime.operator import OPERATORS
from corert.runtime.ops.views import RESHAPES
from corert.runtime.program import Node


class Place(NamedTuple):
    """Slice i is the positions (outer * slices + i) * inner + j of `axis`."""

    axis: int
    inner: int = 1


class MixedError(Exception):
    """The graph does not show the slices to be independent. The text says where."""


def carry(
    node: Node, places: Mapping[str, Place], few: Trace, many: Trace, counts: tuple[int, int]
) -> dict[str, Place]:
    """The places in a node's outputs, given those in the inputs that are sliced."""
    if not all(trace.get(name) for name in node.outputs for trace in (few, many)):
        raise MixedError(f"{node} gives a shape that depends on the data")
    sliced = [
        (index, name, places[name]) for index, name in enumerate(node.inputs) if name in places
    ]
    for index, _, place in sliced:
        if index in OPERATORS[node.op].values or place.axis in many.mixed_axes(node, index):
            raise MixedError(f"{node} works across them")
    carried = {}
    for output in node.outputs:
        axis = scaling_axis(output, few, many, counts)
        if axis is None:
            raise MixedError(f"{node} does not keep them on one axis")
        shape = many.tensors[output].shape
        inners = set()
        for _, name, place in sliced:
            before = many.tensors[name].shape
            if node.op in RESHAPES:
                inner, rest = divmod(
                    place.inner * prod(before[place.axis + 1 :]), prod(shape[axis + 1 :]) or 1
                )
                inners.add(
                    inner if inner and not rest and shape[axis] % (inner * counts[1]) == 0 else None
                )
            else:
                inners.add(place.inner if shape[axis] == before[place.axis] else None)
        if len(inners) != 1 or (inner_size := inners.pop()) is None:
            raise MixedError(f"{node} interleaves them")
        carried[output] = Place(axis, inner_size)
    return carried


def scaling_axis(name: str, few: Trace, many: Trace, counts: tuple[int, int]) -> int | None:
    """The axis that grows in proportion to the slices, if it is the only one that changes."""
    small, large = few.get(name), many.get(name)
    if not small or not large or small.rank != large.rank:
        return None
    changed = [axis for axis in range(small.rank) if small.shape[axis] != large.shape[axis]]
    if (
        len(changed) == 1
        and small.shape[changed[0]] * counts[1] == large.shape[changed[0]] * counts[0]
    ):
        return changed[0]
    return None


def row_places(one: Trace, several: Trace, places: dict[str, Place], rows: int) -> dict[str, Place]:
    """Follows rows from the inputs through the whole graph."""
    graph = one.binder.graph
    for node in graph.nodes:
        if all((tensor := several.get(name)) and tensor.known for name in node.outputs):
            continue
        alike = {}
        for index, name in enumerate(node.inputs):
            if name and name not in places and index not in OPERATORS[node.op].sizes:
                alike.update(_alike_for_each_row(node, name, one, several, rows))
        given = {name: places[name] for name in node.inputs if name in places}
        if given:
            inner = next(iter(given.values())).inner
            given |= {name: Place(axis, inner) for name, axis in alike.items()}
            places.update(carry(node, given, one, several, (1, rows)))
        elif alike or not all(several.get(name) for name in node.outputs):
            raise MixedError(f"{node} depends on their number")
    for name in graph.outputs:
        if name not in places:
            raise MixedError("an output does not have one value for each row")
    return places


def _alike_for_each_row(
    node: Node, name: str, one: Trace, several: Trace, rows: int
) -> dict[str, int]:
    """An operand that does not come from the rows must not change with their number.

    It may be one value repeated along an axis, which is then the rows' axis, and is returned.
    """
    if name in one.binder.graph.constants:
        return {}
    alone, together = one.get(name), several.get(name)
    if alone and together:
        if alone.shape == together.shape and (
            not alone.known or _equal(alone.value, together.value)
        ):
            return {}
        axis = scaling_axis(name, one, several, (1, rows))
        if axis is not None and alone.known:
            first = alone.value.take([0], axis)
            if all(_equal(np.broadcast_to(first, x.shape), x.value) for x in (alone, together)):
                return {name: axis}
    raise MixedError(f"{node} depends on their number or their positions")


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
