"""A random forest as plain arrays, which do not depend on the version of scikit-learn.

The nodes of all trees are concatenated: "roots" (n_trees,); "children" (n_nodes, 2); "feature",
"threshold" and "value" (n_nodes,). A leaf is its own child, so all paths have the same length.
"""

from typing import Any

import numpy as np

from comet_torch.utils.serialization import Arrays


def export_forest(forest: Any) -> tuple[Arrays, int]:
    """Return the node arrays and the maximum depth of a fitted scikit-learn `forest`.

    For a classifier, a node's value is the probability of the last class.
    """
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.column_stack([tree.children_left, tree.children_right])
        children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
    exact = np.concatenate([tree.threshold for tree in trees])
    # Rounding the thresholds down preserves every comparison with a float32 feature.
    rounded = exact.astype(np.float32)
    nodes: Arrays = {
        "roots": roots.astype(np.int32),
        "children": np.concatenate(children).astype(np.int32),
        "feature": np.concatenate([tree.feature.clip(0) for tree in trees]).astype(np.int16),
        "threshold": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "value": np.concatenate([tree.value[:, 0, -1] for tree in trees]),
    }
    return nodes, max(tree.max_depth for tree in trees)


def predict_forest(nodes: Arrays, depth: int, X: np.ndarray) -> np.ndarray:
    """Return the trees' mean leaf value for each row of the float32 matrix `X`."""
    values, row_offsets = np.ascontiguousarray(X).ravel(), np.arange(len(X)) * X.shape[1]
    children, feature = nodes["children"].ravel().astype(np.intp), nodes["feature"]
    node_indices = np.repeat(nodes["roots"].astype(np.intp)[:, None], len(X), axis=1)
    for _ in range(depth):
        split_values = values.take(row_offsets + feature.take(node_indices))
        right_mask = split_values > nodes["threshold"].take(node_indices)
        node_indices = children.take(2 * node_indices + right_mask)
    return nodes["value"].take(node_indices).sum(axis=0) / len(node_indices)
