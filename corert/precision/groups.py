"""Which layers to lower, when not all may be: errors are measured by groups, and add in squares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from corert.runtime.mix import Rung


@dataclass(frozen=True, eq=False)
class Group:
    """Layers on one rung, and the mean squared error of lowering just those."""

    mix: dict[str, Rung]
    savings: Mapping[str, float]
    variance: float

    def halves(self) -> list[dict[str, Rung]]:
        items = list(self.mix.items())
        return [dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])]

    def split(self, variances: Sequence[float]) -> list["Group"]:
        """The halves' `variances` come from harder rows, so they are cut to the group's own."""
        factor = min(self.variance / (sum(variances) or 1), 1)
        return [
            Group(half, self.savings, variance * factor)
            for half, variance in zip(self.halves(), variances, strict=True)
        ]

    def at_stake(self, chosen: Mapping[str, Rung], saved: Mapping[str, float]) -> float:
        """The most that a closer look at this group could add to what is `saved` by layer."""
        if len(self.mix) == 1:
            return 0.0
        left_out = (layer for layer, rung in self.mix.items() if chosen.get(layer) != rung)
        return sum(max(self.savings[layer] - saved.get(layer, 0.0), 0.0) for layer in left_out)


def fastest_within(
    groups: list[Group], allowed: float
) -> tuple[dict[str, Rung], dict[str, float], float]:
    """A mix with at most the `allowed` variance, each of its layers' savings, and that variance.

    Moves are taken in the order of their saving for each unit of variance.
    """
    moves = [
        (layer, rung, group.savings[layer], group.variance / len(group.mix))
        for group in groups
        for layer, rung in group.mix.items()
    ]
    mix: dict[str, Rung] = {}
    saved: dict[str, float] = {}
    spent: dict[str, float] = {}
    total = 0.0
    for layer, rung, saving, variance in sorted(moves, key=lambda move: move[3] / move[2]):
        after = total - spent.get(layer, 0.0) + variance
        if saving > saved.get(layer, 0.0) and after <= allowed:
            mix[layer], saved[layer], spent[layer], total = rung, saving, variance, after
    return mix, saved, total
