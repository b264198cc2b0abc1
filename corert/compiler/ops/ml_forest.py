"""Turns decision trees into the tables of the `forest` kernel.

The kernel first gives each feature value a rank: 0 for NaN, else 1 plus the number of that
feature's cuts below it. Ranks wrap around, so every kind of test, with either side for missing
values, is an arc of them: `rank - low <= width`, unsigned.

Large trees are descended, test by test. Small ones are swept: each row heads for the leaf that it
would reach if all tests from here on failed, and each test in turn, parents first, redirects those
rows that head for its `no` leaf and pass. That takes no branch and no gather.
"""

from typing import NamedTuple

import numpy as np

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
"""In the order of TreeEnsemble's numbers."""
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))

DEEPEST = 20_000
_MOST_OUTPUTS = 1 << 20
_MOST_SWEPT_LEAVES = 256
_CUTS_IN_A_BYTE = 251
"""Leaves ranks for NaN, for values above every cut, for -1, and for two neighbouring cuts."""


class Tests(NamedTuple):
    """One element for each inner node. A child is a node's index, or `~leaf`."""

    feature: np.ndarray
    mode: np.ndarray
    threshold: np.ndarray
    missing_passes: np.ndarray
    yes: np.ndarray
    no: np.ndarray


class Weights(NamedTuple):
    """One element for each thing that a leaf adds to an output."""

    leaf: np.ndarray
    target: np.ndarray
    value: np.ndarray


def spell_out(tests: Tests, sets: dict[int, np.ndarray]) -> Tests:
    """Make a chain of tests for equality out of each that is not one arc."""
    chained = (tests.mode == MEMBER) | ((tests.mode == EQ) & tests.missing_passes)
    nodes = np.flatnonzero(chained)
    if not nodes.size:
        return tests
    members = [sets.get(node, tests.threshold[node : node + 1]) for node in nodes.tolist()]
    counts = np.array([len(values) for values in members])
    owners = np.repeat(nodes, counts)
    starts = len(chained) + np.cumsum(counts) - counts
    no = np.concatenate([tests.no, len(chained) + 1 + np.arange(len(owners))])
    no[(starts + counts - 1)[counts > 0]] = tests.no[nodes[counts > 0]]
    no[nodes[counts > 0]] = starts[counts > 0]
    # The head of a chain equals nothing, and takes only the missing values.
    return Tests(
        np.concatenate([tests.feature, tests.feature[owners]]),
        np.concatenate([np.where(chained, EQ, tests.mode), np.full(len(owners), EQ)]),
        np.concatenate([np.where(chained, np.nan, tests.threshold), *members]),
        np.concatenate([tests.missing_passes, np.zeros(len(owners), bool)]),
        np.concatenate([tests.yes, tests.yes[owners]]),
        no,
    )


def _grouped(nodes: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    counts = np.unique(keys, return_counts=True)[1]
    return np.split(nodes[np.argsort(keys, kind="stable")], np.cumsum(counts))[:-1]


def _ordered(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these floats. Neighbouring floats differ by one."""
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def _narrowed(cuts: np.ndarray) -> np.ndarray:
    """Cuts that part float32 values just as these, for float64, do."""
    within = np.maximum(cuts, _ordered(np.array([-np.inf])))
    with np.errstate(over="ignore"):
        nearest = np.copysign(np.abs(within).view(np.float64), within).astype(np.float32)
    return _ordered(nearest) - (_ordered(nearest.astype(np.float64)) > cuts)


def _rank(tests: Tests, in_bytes: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kernel's columns and cuts, and each test's column, low and width."""
    keys = _ordered(tests.threshold.astype(np.float64))
    mode, never = tests.mode, np.isnan(tests.threshold)
    # What passes lies above one cut and not above another, going round through NaN if need be.
    above = np.where(np.isin(mode, (GTE, EQ)), keys - 1, keys)
    up_to = np.where(np.isin(mode, (LT, NEQ)), keys - 1, keys)
    has_above, has_up_to = ~np.isin(mode, (LEQ, LT)) & ~never, ~np.isin(mode, (GTE, GT)) & ~never
    missing = tests.missing_passes
    # No value has the rank -1.
    low = np.where(never, np.where(missing | (mode == NEQ), 0, -1), np.where(missing, 0, 1))
    high = np.where(missing & ~(never & (mode == NEQ)), 0, -1)

    def cuts_of(nodes: np.ndarray) -> np.ndarray:
        return np.union1d(above[nodes][has_above[nodes]], up_to[nodes][has_up_to[nodes]])

    groups = _grouped(np.arange(len(mode)), tests.feature)
    if in_bytes:
        # A feature with many cuts is ranked in several columns, each against a stretch of them.
        main = np.where(has_up_to, up_to, above)
        groups = [
            stretch
            for nodes in groups
            for stretch in _grouped(
                nodes, np.searchsorted(cuts_of(nodes), main[nodes]) // _CUTS_IN_A_BYTE
            )
        ]
    column = np.zeros(len(mode), np.int64)
    all_cuts = [cuts_of(nodes) for nodes in groups]
    for index, (nodes, cuts) in enumerate(zip(groups, all_cuts, strict=True)):
        lower, upper = nodes[has_above[nodes]], nodes[has_up_to[nodes]]
        column[nodes] = index
        low[lower] = np.searchsorted(cuts, above[lower]) + 2
        high[upper] = np.searchsorted(cuts, up_to[upper]) + 1
    features = [tests.feature[nodes[0]] for nodes in groups]
    counts = np.array([len(cuts) for cuts in all_cuts], np.int64)
    return (
        np.stack([features, np.cumsum(counts) - counts, counts], 1).astype(np.int32),
        np.concatenate([keys[:0], *all_cuts]),
        np.stack([column, low, high - low], 1),
    )


def _levels(tests: Tests) -> list[np.ndarray]:
    """The nodes in groups, each after the groups of all its parents."""
    children = np.stack([tests.yes, tests.no], 1)
    waiting = np.bincount(children[children >= 0], minlength=len(children))
    levels = []
    level = np.flatnonzero(waiting == 0)
    while level.size:
        levels.append(level)
        if len(levels) > DEEPEST:
            raise ValueError(f"a tree is more than {DEEPEST} tests deep")
        reached, times = np.unique(children[level][children[level] >= 0], return_counts=True)
        waiting[reached] -= times
        level = reached[waiting[reached] == 0]
    if waiting.any():
        raise ValueError("a tree's branches form a cycle")
    return levels


def _sweep(
    tests: Tests, roots: np.ndarray, levels: list[np.ndarray], leaves: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The order of the tests, their `yes` and `no` leaves, and the trees; None if unfit."""
    # These arrays hold the nodes, and then the leaves backwards, so that `~leaf` indexes them too.
    size = len(tests.no) + leaves
    parents = np.bincount(np.concatenate([tests.yes, tests.no, roots]) % size, minlength=size)
    if (parents[tests.no] > 1).any() or (parents[roots] > 1).any():
        return None
    tree = np.full(size, -1)
    tree[roots] = np.arange(len(roots))
    heading = np.arange(size)[::-1].copy()
    for level in levels:
        tree[tests.yes[level]] = tree[tests.no[level]] = tree[level]
    for level in reversed(levels):
        heading[level] = heading[tests.no[level]]
    owner = tree[: len(tests.no)]
    if (owner < 0).any() or (tree[tests.yes] != owner).any():
        return None
    first_leaf = heading[roots]
    np.minimum.at(first_leaf, owner, heading[tests.yes])
    order = np.concatenate([roots[:0], *levels])
    order = order[np.argsort(owner[order], kind="stable")]
    counts = np.bincount(owner, minlength=len(roots))
    sides = np.stack([heading[tests.yes], heading[tests.no]], 1) - first_leaf[owner, None]
    if sides.max(initial=0) >= _MOST_SWEPT_LEAVES or len(order) > _MOST_SWEPT_LEAVES * len(roots):
        return None
    trees = [heading[roots] - first_leaf, first_leaf, np.cumsum(counts) - counts, counts]
    return order, sides, np.stack(trees, 1)


def _leaf_tables(weights: Weights, leaves: int, outputs: int, sums: bool) -> list[np.ndarray]:
    single = np.bincount(weights.leaf, minlength=1).max() <= 1
    if not 0 < outputs <= _MOST_OUTPUTS or (not single and leaves * outputs >= 2**31):
        raise ValueError(f"{outputs} outputs of {leaves} leaves cannot be held")
    values = np.full((leaves, 1 if single else outputs), 0 if sums else -np.inf, np.float32)
    targets = np.zeros((leaves, 1), np.int32)
    if single:
        targets[weights.leaf, 0] = weights.target
    place = weights.leaf, np.zeros_like(weights.leaf) if single else weights.target
    (np.add if sums else np.maximum).at(values, place, weights.value.astype(np.float32))
    return [values, targets]


def tables(
    tests: Tests,
    roots: np.ndarray,
    weights: Weights,
    leaves: int,
    outputs: int,
    sums: bool,
) -> tuple[str, list[np.ndarray]]:
    """The kernel's method and its tables. Without `sums`, each output is the largest weight."""
    for name, indices, low, limit in (
        ("node", np.concatenate([tests.yes, tests.no, roots]), -leaves, len(tests.no)),
        ("feature", tests.feature, 0, 2**31),
        ("mode", tests.mode, 0, MEMBER),
        ("leaf", weights.leaf, 0, leaves),
        ("target", weights.target, 0, outputs),
    ):
        if ((indices < low) | (indices >= limit)).any():
            raise ValueError(f"a tree names a {name} that does not exist")
    swept = _sweep(tests, roots, _levels(tests), leaves)
    columns, cuts, arcs = _rank(tests, in_bytes=swept is not None)
    if swept:
        order, sides, trees = swept
        nodes = np.column_stack([arcs, sides])[order]
    else:
        nodes = np.column_stack([arcs, tests.yes, tests.no])
        trees = np.pad(roots[:, None], ((0, 0), (0, 3)))
    structure = [columns, _narrowed(cuts), cuts, nodes.astype(np.int32), trees.astype(np.int32)]
    return "sweep" if swept else "descent", structure + _leaf_tables(weights, leaves, outputs, sums)
