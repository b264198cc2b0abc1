"""Says for each operator what its output sizes follow from. The probes supply the numbers.

An operator with no rule of its own is judged by the axes that it mixes, which proves less.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Any

from corert.runtime.guards import Size
from corert.runtime.ops.elementwise import ELEMENTWISE
from corert.runtime.program import Node

ONE = Size(1)


@dataclass(frozen=True)
class FunctionOf:
    """A size that is some function of these alone. It is fixed if they all are."""

    sizes: tuple[Size, ...]


@dataclass(frozen=True)
class BroadcastOf(FunctionOf):
    """The size that these broadcast to."""


Extent = Size | FunctionOf
Extents = Sequence[Extent]


class NoRuleError(Exception):
    """The rule needs elements that are not known, or not fixed."""


@dataclass(frozen=True)
class Site:
    """One node, as a rule sees it."""

    node: Node
    output: int
    rank: int
    """Of that output."""
    shapes: Sequence[tuple[Size, ...]]
    given: Sequence[tuple[Size, ...] | None]
    """Each input's elements. An absent input has none, and no sizes."""
    is_size: Callable[[Size], bool]
    """Whether an element is a product of sizes, and so cannot be negative."""

    @property
    def x(self) -> tuple[Size, ...]:
        return self.shapes[0]

    def __getitem__(self, attribute: str) -> Any:
        return self.node.attributes[attribute]

    def elements(self, index: int) -> tuple[Size, ...]:
        if (elements := self.given[index] if index < len(self.given) else ()) is None:
            raise NoRuleError
        return elements

    def axes(self, index: int, rank: int) -> list[int]:
        # A malformed model may give axes that are no integers.
        if any(one.symbols or isinstance(one.factor, float) for one in self.elements(index)):
            raise NoRuleError
        return [element.factor % rank for element in self.elements(index)]

    def stated(self, element: Size) -> Extent:
        """The size that an element of shape arithmetic states."""
        return element if self.is_size(element) else function_of(element)

    def replaced(self, axis: int, *extents: Extent) -> Extents:
        axis %= len(self.x)
        return (*self.x[:axis], *extents, *self.x[axis + 1 :])


RULES: dict[str, Callable[[Site], Extents]] = {}

SELECTING = frozenset(
    ["at_least_2d", "couple", "dynamic_quantize", "einsum", "forest", "gather_nd", "one_hot"]
) | {"pool_regions", "recurrent", "zero_like"}
"""Each size of their outputs is fixed or is that of an input's axis, even of one that they mix."""


def product(sizes: Iterable[Size]) -> Size:
    sizes = list(sizes)
    factor = prod(size.factor for size in sizes)
    return Size(factor, tuple(sorted(s for size in sizes for s in size.symbols if factor)))


def cancelled(a: Size, b: Size) -> tuple[Size, Size]:
    """Both without the symbols that they share."""
    above, below = Counter(a.symbols), Counter(b.symbols)
    return (
        Size(a.factor, tuple((above - below).elements())),
        Size(b.factor, tuple((below - above).elements())),
    )


def exact_quotient(a: Size, b: Size) -> Size | None:
    a, b = cancelled(a, b)
    whole = not b.symbols and b.factor and a.factor % b.factor == 0
    return Size(a.factor // b.factor, a.symbols) if whole else None


def function_of(*extents: Extent) -> FunctionOf:
    parts = (each.sizes if isinstance(each, FunctionOf) else (each,) for each in extents)
    return FunctionOf(tuple(size for part in parts for size in part))


def _broadcast(*shapes: Extents) -> Extents:
    def along(extents: Iterable[Extent]) -> Extent:
        others = [extent for extent in dict.fromkeys(extents) if extent != ONE] or [ONE]
        sizes = [extent for extent in others if isinstance(extent, Size)]
        if len(others) == 1:
            return others[0]
        if fixed := [size for size in sizes if not size.symbols]:
            return fixed[0]
        return BroadcastOf(tuple(sizes)) if sizes == others else function_of(*others)

    return [*map(along, zip_longest(*map(reversed, shapes), fillvalue=ONE))][::-1]


def _rule(*ops: str) -> Callable[[Callable[[Site], Extents]], Callable[[Site], Extents]]:
    def register(rule: Callable[[Site], Extents]) -> Callable[[Site], Extents]:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@_rule(*ELEMENTWISE, "layer_norm", "scale_features")
def _elementwise(s: Site) -> Extents:
    return _broadcast(*s.shapes)


@_rule("cast_like", "channel_affine", "cumulative_sum", "group_norm", "hardmax", "identity")
@_rule("dequantize", "dynamic_levels", "dynamic_round", "quantize", "look_up", "response_norm")
@_rule("reverse_sequence", "scatter_elements", "scatter_nd", "softmax", "triangle", "limited")
def _unchanged(s: Site) -> Extents:
    return s.x


@_rule("shape")
def _shape(s: Site) -> Extents:
    return [function_of()]


@_rule("transpose")
def _transpose(s: Site) -> Extents:
    return s.x[::-1] if s["axes"] is None else [s.x[axis] for axis in s["axes"]]


@_rule("flatten")
def _flatten(s: Site) -> Extents:
    return product(s.x[: s["axis"]]), product(s.x[s["axis"] :])


@_rule("squeeze")
def _squeeze(s: Site) -> Extents:
    gone = s.axes(1, len(s.x)) or [axis for axis, size in enumerate(s.x) if size == ONE]
    return [size for axis, size in enumerate(s.x) if axis not in gone]


@_rule("unsqueeze")
def _unsqueeze(s: Site) -> Extents:
    added, sizes = s.axes(1, s.rank), iter(s.x)
    return [ONE if axis in added else next(sizes) for axis in range(s.rank)]


@_rule("reshape")
def _reshape(s: Site) -> Extents:
    copied = None if s.node.attributes.get("allow_zero") else Size(0)
    target = [s.x[axis] if size == copied else size for axis, size in enumerate(s.elements(1))]
    total, others = product(s.x), product(size for size in target if size != Size(-1))
    rest = exact_quotient(total, others) or function_of(*cancelled(total, others))
    return [rest if size == Size(-1) else s.stated(size) for size in target]


@_rule("expand")
def _expand(s: Site) -> Extents:
    return _broadcast(s.x, [*map(s.stated, s.elements(1))])


@_rule("tile")
def _tile(s: Site) -> Extents:
    return [*map(product, zip(s.x, s.elements(1), strict=True))]


@_rule("range")
def _range(s: Site) -> Extents:
    start, limit, delta = (s.elements(index)[0] for index in range(3))
    counts = (start, delta) == (Size(0), ONE)
    return [s.stated(limit) if counts else function_of(start, limit, delta)]


@_rule("slice")
def _slice(s: Site) -> Extents:
    extents: list[Extent] = [*s.x]
    for at, axis in enumerate(s.axes(3, s.rank) or range(len(s.elements(1)))):
        bounds = (bound for index in (1, 2, 4) for bound in s.elements(index)[at : at + 1])
        extents[axis] = function_of(extents[axis], *bounds)
    return extents


@_rule("pad")
def _pad(s: Site) -> Extents:
    extents: list[Extent] = [*s.x]
    axes = s.axes(2, s.rank) or range(s.rank)
    for at, axis in enumerate(axes):
        if set(pads := s.elements(1)[at :: len(axes)]) != {Size(0)}:
            extents[axis] = function_of(s.x[axis], *pads)
    return extents


@_rule("resize")
def _resize(s: Site) -> Extents:
    extents: list[Extent] = [*s.x]
    axes, scales, sizes = s["how"].axes or range(s.rank), s.elements(2), s.elements(3)
    for at, axis in enumerate(axes):
        if len(sizes) != len(axes):
            extents[axis] = s.x[axis] if scales[at] == ONE else function_of(s.x[axis], scales[at])
        elif s["how"].keep_aspect_ratio_policy == "stretch":
            extents[axis] = s.stated(sizes[at])
        else:
            extents[axis] = function_of(*sizes, *(s.x[each] for each in axes))
    return extents


@_rule("concat")
def _concat(s: Site) -> Extents:
    parts = [shape for shape in s.shapes if len(shape) == s.rank]
    return [
        function_of(*sizes) if axis == s["axis"] % s.rank else min(sizes, key=lambda x: x.symbols)
        for axis, sizes in enumerate(zip(*parts, strict=True))
    ]


@_rule("split")
def _split(s: Site) -> Extents:
    sizes = s.elements(1)
    return s.replaced(
        s["axis"], s.stated(sizes[s.output]) if sizes else function_of(s.x[s["axis"]])
    )


@_rule("pick", "arg_reduce")
def _one_along(s: Site) -> Extents:
    return s.replaced(s["axis"], *[ONE] * s["keep"])


@_rule("top_k")
def _top_k(s: Site) -> Extents:
    return s.replaced(s["axis"], s.stated(s.elements(1)[0]))


@_rule("share_heads")
def _share_heads(s: Site) -> Extents:
    return s.replaced(1, s.stated(s.elements(1)[0]))


@_rule("gather")
def _gather(s: Site) -> Extents:
    return s.replaced(s["axis"], *s.shapes[1])


@_rule("gather_elements")
def _gather_elements(s: Site) -> Extents:
    return s.shapes[1]


@_rule("reduce")
def _reduce(s: Site) -> Extents:
    gone = s.axes(1, len(s.x)) or range(0 if s["empty_is_none"] else len(s.x))
    return [ONE if a in gone else size for a, size in enumerate(s.x) if s["keep"] or a not in gone]


@_rule("reduce_space")
def _reduce_space(s: Site) -> Extents:
    return *s.x[:2], *[ONE] * (s.rank - 2)


@_rule("pool", "pool_indices", "shuffle_pixels")
def _axis_by_axis(s: Site) -> Extents:
    return s.x[0], *map(function_of, s.x[1:])


_FIRST_EXTRAS = {"conv": 3, "deconv": 3, "dense": 3, "bit_conv": 5, "int8_layer": 6}


@_rule(*_FIRST_EXTRAS, "banded_convs", "integer_conv")
def _layer(s: Site) -> Extents:
    weights = s.shapes[1] + (s.shapes[3] if s.node.op == "banded_convs" else ())
    own: Extents = (*s.x[:-1], weights[0])
    if s.node.op != "dense" and s.node.attributes.get("window", True):
        own = s.x[0], function_of(*weights), *(function_of(size, *weights) for size in s.x[2:])
    return _broadcast(own, *s.shapes[_FIRST_EXTRAS.get(s.node.op, len(s.shapes)) :])


@_rule("matmul", "integer_matmul")
def _matmul(s: Site) -> Extents:
    left, right = s.shapes[:2]
    return *_broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]


@_rule("attention")
def _attention(s: Site) -> Extents:
    return *_broadcast(*(shape[:-2] for shape in s.shapes[:4])), s.x[-2], s.shapes[2][-1]


@_rule("attention_bias")
def _attention_bias(s: Site) -> Extents:
    rows = (product(s.shapes[1]), ONE) if s.node.inputs[1] else ()
    return *_broadcast(s.x[:-2], rows), *s.elements(2)[:2]
