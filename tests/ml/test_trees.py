"""Random and malformed tree ensembles, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import corert
from corert.errors import ModelError
from tests.ml.graphs import one_node

EDGES = [0.0, -0.0, 1.0, 2.0, 1e-45, -1e-45, np.inf, -np.inf, 3.4e38, 0.1]


def grow(random, trees, splits, values):
    """TreeEnsemble's attributes for trees of random shape."""
    children, roots, leaves = [], [], 0
    for _ in range(trees):
        roots.append(len(children))
        children.append([None, None])
        ends = [(roots[-1], 0), (roots[-1], 1)]
        for _ in range(splits - 1):
            node, side = ends.pop(random.integers(len(ends)))
            children[node][side] = len(children)
            ends += [(len(children), 0), (len(children), 1)]
            children.append([None, None])
        for node, side in ends:
            children[node][side] = ~leaves
            leaves += 1
    count = len(children)
    yes, no = np.array(children).T
    modes = random.integers(7, size=count)
    sets = [
        [*random.choice(4, random.integers(1, 4), replace=False), np.nan]
        for _ in range(sum(modes == 6))
    ]
    return {
        "tree_roots": roots,
        "nodes_modes": modes.astype(np.uint8),
        "nodes_featureids": random.integers(2, size=count).tolist(),
        "nodes_splits": random.choice(values, count),
        "nodes_missing_value_tracks_true": random.integers(2, size=count).tolist(),
        "nodes_truenodeids": np.maximum(yes, ~yes).tolist(),
        "nodes_falsenodeids": np.maximum(no, ~no).tolist(),
        "nodes_trueleafs": (yes < 0).astype(int).tolist(),
        "nodes_falseleafs": (no < 0).astype(int).tolist(),
        "leaf_weights": random.standard_normal(leaves).astype(values.dtype),
        "leaf_targetids": random.integers(3, size=leaves).tolist(),
        "n_targets": 3,
    } | ({"membership_values": np.concatenate(sets).astype(values.dtype)} if sets else {})


def rows_around(random, values, rows=1100):
    near = [values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    x = random.choice(np.concatenate(near), (rows, 2))
    x[random.random(x.shape) < 0.1] = np.nan
    return x


def methods(model):
    return [node.attributes["method"] for node in model.program.graph.nodes if node.op == "forest"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("trees", "splits", "distinct", "aggregate", "method"),
    [
        (30, 1, 0, 1, "sweep"),
        (20, 12, 0, 0, "sweep"),
        (4, 12, 5, 2, "sweep"),
        (4, 12, 5, 3, "sweep"),
        (40, 60, 2000, 1, "sweep"),  # more cuts than a byte can rank
        (6, 400, 0, 1, "descent"),
        (6, 400, 2000, 3, "descent"),
    ],
)
def test_random_trees(tmp_path, dtype, trees, splits, distinct, aggregate, method):
    random = np.random.default_rng(trees + splits + aggregate)
    values = np.array([*EDGES, *random.standard_normal(distinct)], dtype)
    attributes = grow(random, trees, splits, values)
    x = rows_around(random, values)
    path = one_node(
        tmp_path, "TreeEnsemble", x, dtype, 5, aggregate_function=aggregate, **attributes
    )
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    model = corert.compile(path, threads=2)
    assert methods(model) == [method]
    whole = model.run({"x": x})["y"]
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    for rows in (1, 33, 257):
        np.testing.assert_array_equal(
            model.run({"x": np.asfortranarray(x[:rows])})["y"], whole[:rows]
        )


STUMP = {
    "nodes_treeids": [7, 7, 7, 2],
    "nodes_nodeids": [2, 3, 1, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF", "LEAF"],
    "nodes_featureids": [1, 0, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0, 0.0],
    "nodes_truenodeids": [3, 0, 0, 0],
    "nodes_falsenodeids": [1, 0, 0, 0],
    "target_treeids": [7, 7, 7, 2],
    "target_nodeids": [3, 3, 1, 0],
    "target_ids": [0, 1, 1, 0],
    "target_weights": [1.0, 2.0, 4.0, 8.0],
    "base_values": [16.0, 32.0],
    "n_targets": 2,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_old_trees_with_loose_ids_and_a_lone_leaf(tmp_path, dtype):
    x = np.array([[9, 0], [9, 1]], dtype)
    model = corert.compile(one_node(tmp_path, "TreeEnsembleRegressor", x, np.float32, 3, **STUMP))
    assert model.run({"x": x})["y"].tolist() == [[25, 34], [24, 36]]


def test_trees_that_are_all_leaves(tmp_path):
    x = np.zeros((1, 2), np.float32)
    leaves = {
        name: value[3:] for name, value in STUMP.items() if name.startswith(("nodes", "target"))
    }
    model = corert.compile(
        one_node(tmp_path, "TreeEnsembleRegressor", x, np.float32, 3, n_targets=1, **leaves)
    )
    assert model.run({"x": x})["y"].tolist() == [[8]]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"nodes_truenodeids": [2, 0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [6, 0, 0, 0]}, "node that does not exist"),
        ({"nodes_nodeids": [2, 3, 3, 0]}, "twice"),
        ({"nodes_featureids": [2, 0, 0, 0]}, "3 features"),
        ({"nodes_featureids": [-1, 0, 0, 0]}, "feature that does not exist"),
        ({"nodes_values": [0.5]}, "differ in length"),
        ({"nodes_modes": ["BRANCH_ODD", "LEAF", "LEAF", "LEAF"]}, "BRANCH_ODD"),
        ({"target_ids": [0, 1, 2, 0]}, "target that does not exist"),
        ({"n_targets": 2**40}, "outputs"),
    ],
)
def test_malformed_trees_are_refused(tmp_path, fault, message):
    x = np.zeros((1, 2), np.float32)
    with pytest.raises(ModelError, match=message):
        corert.compile(
            one_node(tmp_path, "TreeEnsembleRegressor", x, np.float32, 3, **STUMP | fault)
        )
