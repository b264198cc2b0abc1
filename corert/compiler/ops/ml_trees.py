"""The tree ensembles of ai.onnx.ml: the old pair of ops, and the one that replaces them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corert.compiler.builder import Value
from corert.compiler.ops.ml import classified, ml_op, regressed
from corert.compiler.ops.ml_forest import MEMBER, MODES, Tests, Weights, spell_out, tables
from corert.compiler.translator import Translator, UnsupportedError

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LEAF = -1
_OLD_MODES = {f"BRANCH_{mode}": code for code, mode in enumerate(MODES[:MEMBER])} | {"LEAF": _LEAF}

Ensemble = tuple[Tests, np.ndarray, Weights, int]
"""The tests, the roots, the weights and the number of leaves."""


class _Lists:
    """A node's list attributes, each taken once, so that any left over can be refused."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._left = attributes
        self.take("nodes_hitrates", np.float64)

    def take(self, name: str, dtype: Any = np.int64) -> np.ndarray:
        plain = self._left.pop(name, ())
        return np.asarray(self._left.pop(f"{name}_as_tensor", plain), dtype).ravel()

    def tests(self, modes: np.ndarray, thresholds: str) -> list[np.ndarray]:
        """Features, modes, thresholds, missing sides, and the `yes` and `no` ids."""
        missing = self.take("nodes_missing_value_tracks_true") != 0
        return _aligned(
            self.take("nodes_featureids"),
            modes,
            self.take(thresholds, np.float64),
            missing if missing.size else np.zeros(len(modes), bool),
            self.take("nodes_truenodeids"),
            self.take("nodes_falsenodeids"),
        )

    def finish(self) -> None:
        if self._left:
            raise UnsupportedError(f"it has the attribute {next(iter(self._left))}")


def _aligned(*arrays: np.ndarray) -> list[np.ndarray]:
    if len({len(array) for array in arrays}) > 1:
        raise ValueError("its lists differ in length")
    return list(arrays)


def _old_ensemble(lists: _Lists, prefix: str) -> Ensemble:
    """Nodes and leaves stand in one list, and are named by a tree's id and an id within it."""

    def names(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        if ((trees | nodes) >> 31).any():
            raise ValueError("a tree or node id is negative or too large")
        return trees << 32 | nodes

    modes = np.array([_OLD_MODES[mode] for mode in lists.take("nodes_modes", object)], np.int64)
    trees, nodes, *fields, yes, no = _aligned(
        lists.take("nodes_treeids"),
        lists.take("nodes_nodeids"),
        *lists.tests(modes, "nodes_values"),
    )
    known, order = np.unique(names(trees, nodes), return_index=True)
    if not 0 < len(known) == len(nodes):
        raise ValueError("it has no nodes, or names one twice")
    is_leaf = modes[order] == _LEAF
    children = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)

    def find(trees: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        wanted = names(trees, nodes)
        places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
        if (known[places] != wanted).any():
            raise ValueError("a tree names a node that does not exist")
        return children[places]

    inner = order[~is_leaf]
    sides = (find(trees[inner], side[inner]) for side in (yes, no))
    tests = Tests(*(field[inner] for field in fields), *sides)
    firsts = np.sort(np.unique(trees, return_index=True)[1])
    leaf_trees, leaf_nodes, targets, values = _aligned(
        *(lists.take(f"{prefix}_{name}") for name in ("treeids", "nodeids", "ids")),
        lists.take(f"{prefix}_weights", np.float64),
    )
    leaves = ~find(leaf_trees, leaf_nodes)
    weights = Weights(*(field[leaves >= 0] for field in (leaves, targets, values)))
    lists.finish()
    return spell_out(tests, {}), find(trees[firsts], nodes[firsts]), weights, int(is_leaf.sum())


def _scores(
    t: Translator,
    x: Value,
    ensemble: Ensemble,
    outputs: int,
    aggregate: str,
    base: Sequence[float] | np.ndarray = (),
) -> Value:
    tests, roots, weights, leaves = ensemble
    sums = _AGGREGATES.index(aggregate) < 2
    if aggregate == "MIN":
        weights = weights._replace(value=-weights.value)
    method, arrays = tables(tests, roots, weights, leaves, outputs, sums)
    rows = t.add("at_least_2d", x)
    scores = t.add(
        "forest", rows, *map(t.constant, arrays), method=method, outputs=outputs, sums=sums
    )
    if not sums:
        unscored = t.add("equal", scores, t.constant(-np.inf, np.float32))
        scores = t.add("where", unscored, t.constant(0, np.float32), scores)
    if aggregate in ("MIN", "AVERAGE"):
        scores = t.add("div", scores, t.constant(len(roots) if sums else -1, np.float32))
    if len(base) not in (0, outputs):
        raise UnsupportedError(f"it has {len(base)} base values for {outputs} scores")
    return t.add("add", scores, t.constant(base, np.float32)) if len(base) else scores


@ml_op("TreeEnsembleRegressor")
def tree_regressor(
    t: Translator,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Value:
    lists = _Lists(attributes)
    base = lists.take("base_values", np.float64)
    scores = _scores(t, x, _old_ensemble(lists, "target"), n_targets, aggregate_function, base)
    return regressed(t, scores, n_targets, post_transform)


@ml_op("TreeEnsembleClassifier")
def tree_classifier(
    t: Translator,
    x: Value,
    *,
    classlabels_int64s: Sequence[int],
    post_transform: str = "NONE",
    **attributes: Any,
) -> list[Value]:
    lists = _Lists(attributes)
    base = lists.take("base_values", np.float64)
    _, _, weights, _ = ensemble = _old_ensemble(lists, "class")
    if len(classlabels_int64s) != 2 or weights.target.any():
        scores = _scores(t, x, ensemble, len(classlabels_int64s), "SUM", base)
        return classified(t, scores, classlabels_int64s, post_transform)
    # Two classes and one score, which is the second's: its probability, or else its margin.
    if post_transform not in ("NONE", "LOGISTIC"):
        raise UnsupportedError(f"it has one score, and the post_transform {post_transform}")
    second = _scores(t, x, ensemble, 1, "SUM", base)
    probability = post_transform == "NONE" and (weights.value >= 0).all()
    first = t.add("sub", t.constant(int(probability), np.float32), second)
    return classified(t, t.add("concat", first, second, axis=1), classlabels_int64s, post_transform)


@ml_op("TreeEnsemble")
def tree_ensemble(
    t: Translator,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attributes: Any,
) -> Value:
    lists = _Lists(attributes)
    modes = lists.take("nodes_modes")
    *fields, yes, no, yes_is_leaf, no_is_leaf = _aligned(
        *lists.tests(modes, "nodes_splits"),
        lists.take("nodes_trueleafs"),
        lists.take("nodes_falseleafs"),
    )
    roots = lists.take("tree_roots")
    if min(ids.min(initial=0) for ids in (yes, no, roots)) < 0:
        raise ValueError("a node id is negative")
    sides = [np.where(yes_is_leaf, ~yes, yes), np.where(no_is_leaf, ~no, no)]
    tests = Tests(*fields, *sides)
    # Each set ends in a NaN, which the last may leave out.
    members = lists.take("membership_values", np.float64)
    sets = [part[~np.isnan(part)] for part in np.split(members, np.flatnonzero(np.isnan(members)))]
    owners = np.flatnonzero(modes == MEMBER).tolist()
    if len(sets) - len(owners) not in (0, 1):
        raise ValueError(f"its sets of values do not match its {len(owners)} tests of membership")
    targets, values = _aligned(lists.take("leaf_targetids"), lists.take("leaf_weights", np.float64))
    lists.finish()
    tests = spell_out(tests, dict(zip(owners, sets, strict=False)))
    ensemble = tests, roots, Weights(np.arange(len(values)), targets, values), len(values)
    scores = _scores(t, x, ensemble, n_targets, _AGGREGATES[aggregate_function])
    return t.cast_like(regressed(t, scores, n_targets, _TRANSFORMS[post_transform]), x)
