"""The symbols that sizes are made of, and what has been assumed about them.

A size is a number times a product of symbols. A symbol is a free size of an input, or stands for a
number that is no such product, such as the frames that a strided convolution leaves. Where the
probes suggest that two sizes are equal and the symbols do not show it, `assume` records a guard.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from corert.compiler.size_rules import exact_quotient, product
from corert.runtime.guards import Broadcast, Definition, Guards, Size

Sources = frozenset[int]
"""The symbols of the inputs' free sizes that something depends on."""


@dataclass(frozen=True)
class Symbol:
    samples: tuple[Any, ...]
    sources: Sources
    definition: Definition | None
    """None if no guard can compute it."""
    is_size: bool = True


class Symbols:
    def __init__(self, probes: int) -> None:
        self._probes = probes
        self._symbols: list[Symbol] = []
        self._named: dict[Hashable, Size] = {}
        self._equations: dict[tuple[Size, Size], None] = {}

    def labelled(self, label: Hashable) -> Size | None:
        return self._named.get(label)

    def samples(self, size: Size) -> tuple[Any, ...]:
        """Its number in each probe."""
        return tuple(
            size.evaluated({symbol: self._symbols[symbol].samples[at] for symbol in size.symbols})
            for at in range(self._probes)
        )

    def sources(self, *sizes: Size) -> Sources:
        return frozenset().union(*(self._symbols[s].sources for x in sizes for s in x.symbols))

    def assume(self, *pairs: tuple[Size, Size]) -> bool:
        """Whether the sizes of each pair may be taken as equal. If so, guards see to it."""
        unproven = [(a, b) for a, b in pairs if a != b]
        if all(
            self.samples(a) == self.samples(b) and self._can_compute([a, b]) for a, b in unproven
        ):
            self._equations.update(dict.fromkeys(unproven))
            return True
        return False

    def assume_fixed(self, *sizes: Size) -> bool:
        return self.assume(*((size, Size(self.samples(size)[0])) for size in sizes))

    def quotient(self, a: Size, b: Size) -> Size | None:
        """None unless `a` may be taken as a whole multiple of `b`."""
        if exact := exact_quotient(a, b):
            return exact
        guess = Size(self.samples(a)[0] // (self.samples(b)[0] or 1))
        return guess if self.assume((a, product([guess, b]))) else None

    def guards(self) -> Guards | None:
        """For all that has been assumed so far."""
        needed = {symbol for pair in self._equations for size in pair for symbol in size.symbols}
        symbols = {}
        for index, symbol in reversed([*enumerate(self._symbols)]):
            if index in needed and symbol.definition:
                symbols[index] = symbol.definition
                needed.update(each for size in symbol.definition.sizes for each in size.symbols)
        return Guards(dict(sorted(symbols.items())), [*self._equations]) if symbols else None

    def _broadcast_parts(self, size: Size) -> Sequence[Size]:
        alone = size.factor == 1 and len(size.symbols) == 1
        definition = self._symbols[size.symbols[0]].definition if alone else None
        return definition.sizes if isinstance(definition, Broadcast) else [size]

    def _name(self, key: Hashable, symbol: Symbol) -> Size:
        if key not in self._named:
            if symbol.definition and not self._can_compute(symbol.definition.sizes):
                symbol = replace(symbol, definition=None)
            self._named[key] = Size(1, (len(self._symbols),))
            self._symbols.append(symbol)
        return self._named[key]

    def _can_compute(self, sizes: Iterable[Size]) -> bool:
        return all(self._symbols[each].definition for size in sizes for each in size.symbols)

    def _is_size(self, size: Size) -> bool:
        whole = type(size.factor) is int and size.factor >= 0
        return whole and all(self._symbols[each].is_size for each in size.symbols)
