"""Decides whether a node keeps the slices along one axis apart: rows, or tokens.

Two traces that differ only in the number of slices show where that axis goes, and the symbols of
sizes show that it does so for any number. The operator's own rule says whether anything is combined
along it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from corert.compiler.size_rules import ONE, product
from corert.compiler.sizes import Sizes
from corert.compiler.trace import Trace
from corert.runtime.guards import Size
from corert.runtime.operator import OPERATORS
from corert.runtime.ops.views import RESHAPES
from corert.runtime.program import Node


class Place(NamedTuple):
    """Slice i is the positions (outer * slices + i) * inner + j of `axis`."""

    axis: int
    inner: Size = ONE


class MixedError(Exception):
    """The graph does not show the slices to be independent. The text says where."""


@dataclass(frozen=True)
class Slicing:
    """What it finds holds where the guards of `sizes` do."""

    few: Trace
    many: Trace
    sizes: Sizes
    count: Size
    """The number of slices."""

    def shape(self, name: str) -> tuple[Size, ...]:
        if (shape := self.sizes.shape(name)) is None:
            raise MixedError("a value's rank depends on the input's sizes")
        return shape

    def ignores_count(self, *sizes: Size) -> bool:
        counted = self.sizes.sources(self.count)
        return self.sizes.assume_fixed(*(x for x in sizes if self.sizes.sources(x) & counted))

    def scaling_axis(self, name: str) -> int | None:
        """The axis that grows in proportion to the slices, if it is the only one that changes."""
        if (shape := self.sizes.shape(name)) is None:
            return None
        small, large = self.few[name].shape, self.many[name].shape
        changed = [axis for axis in range(len(shape)) if small[axis] != large[axis]]
        if len(changed) != 1 or not self.sizes.quotient(shape[changed[0]], self.count):
            return None
        axis = changed[0]
        return axis if self.ignores_count(*shape[:axis], *shape[axis + 1 :]) else None

    def is_one_for_each(self, name: str, axis: int) -> bool:
        return self.sizes.assume((self.shape(name)[axis], self.count))

    def carry(self, node: Node, places: Mapping[str, Place]) -> dict[str, Place]:
        """The places in a node's outputs, given those in the inputs that are sliced."""
        if not all(trace.get(name) for name in node.outputs for trace in (self.few, self.many)):
            raise MixedError(f"{node} gives a shape that depends on the data")
        sliced = [(index, name) for index, name in enumerate(node.inputs) if name in places]
        for index, name in sliced:
            deciding = index in OPERATORS[node.op].values
            if deciding or places[name].axis in self.many.mixed_axes(node, index):
                raise MixedError(f"{node} works across them")
        carried = {}
        for output in node.outputs:
            if (axis := self.scaling_axis(output)) is None:
                raise MixedError(f"{node} does not keep them on one axis")
            first, *others = (
                self._inner(node, name, places[name], output, axis) for _, name in sliced
            )
            if not first or not all(each and self.sizes.assume((first, each)) for each in others):
                raise MixedError(f"{node} interleaves them")
            carried[output] = Place(axis, first)
        return carried

    def _inner(self, node: Node, name: str, place: Place, output: str, axis: int) -> Size | None:
        before, after = self.shape(name), self.shape(output)
        if node.op not in RESHAPES:
            return place.inner if self.sizes.assume((after[axis], before[place.axis])) else None
        stride = product([place.inner, *before[place.axis + 1 :]])
        inner = self.sizes.quotient(stride, product(after[axis + 1 :]))
        whole = inner and self.sizes.quotient(after[axis], product([inner, self.count]))
        return inner if whole else None


def row_places(rows: Slicing, places: dict[str, Place]) -> dict[str, Place]:
    """Follows rows from the inputs through the whole graph."""
    graph, several = rows.few.binder.graph, rows.many
    for node in graph.nodes:
        if all((tensor := several.get(name)) and tensor.known for name in node.outputs):
            continue
        alike = {}
        for index, name in enumerate(node.inputs):
            if name and name not in places and index not in OPERATORS[node.op].sizes:
                alike.update(_alike_for_each_row(node, name, rows))
        given = {name: places[name] for name in node.inputs if name in places}
        if given:
            inner = next(iter(given.values())).inner
            given |= {name: Place(axis, inner) for name, axis in alike.items()}
            places.update(rows.carry(node, given))
        elif alike or not all(several.get(name) for name in node.outputs):
            raise MixedError(f"{node} depends on their number")
    for name in graph.outputs:
        if name not in places:
            raise MixedError("an output does not have one value for each row")
    return places


def _alike_for_each_row(node: Node, name: str, rows: Slicing) -> dict[str, int]:
    """An operand that does not come from the rows must not change with their number.

    It may be one value repeated along an axis, which is then the rows' axis, and is returned.
    """
    if name in rows.few.binder.graph.constants:
        return {}
    alone, together = rows.few.get(name), rows.many.get(name)
    if alone and together and not rows.sizes.elements_follow(name, rows.count):
        if rows.ignores_count(*rows.shape(name)):
            return {}
        if (axis := rows.scaling_axis(name)) is not None and alone.known:
            first = alone.value.take([0], axis)
            if all(_equal(np.broadcast_to(first, x.shape), x.value) for x in (alone, together)):
                return {name: axis}
    raise MixedError(f"{node} depends on their number or their positions")


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == "f")
