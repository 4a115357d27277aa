"""Find issues in the data: probably wrong labels, and clusters of rows that fit no class."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.models.base import RowVectors
from comet_torch.utils.parallel import limit_threads

_MIN_ISSUE_PROBABILITY = 0.8
_MAX_CLUSTERS, _CLUSTER_SIZE = 6, 8
_N_NEIGHBORS, _MAX_NEIGHBOR_OVERLAP = 24, 0.25  # The overlap is with earlier clusters' neighbors.
_N_KEYWORDS, _MIN_KEYWORD_ROWS = 3, 3
_MAX_KEYWORD_FREQUENCY = 0.1  # In the pool. A more frequent word distinguishes no cluster.


def find_label_issues(held_out_proba: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    """Return the indices of probably mislabeled rows, by descending score.

    A row's score is its highest `held_out_proba` outside its class in `class_indices`. It must be
    at least 0.8. A model that has hardly seen a class confidently rejects all of its rows, so
    classes with a held-out recall of 0.5 or less are skipped. A class thus needs two correctly
    predicted rows besides the suspect one.
    """
    one_hot = np.arange(held_out_proba.shape[1]) == class_indices[:, None]
    true_positive_counts = one_hot[held_out_proba.argmax(axis=1) == class_indices].sum(axis=0)
    high_recall_mask = 2 * true_positive_counts > one_hot.sum(axis=0)
    other_class_mask = ~one_hot & high_recall_mask[class_indices, None]
    scores = np.where(other_class_mask, held_out_proba, 0.0).max(axis=1)
    order = np.argsort(-scores, kind="stable")
    return order[scores[order] >= _MIN_ISSUE_PROBABILITY]


class OutlierCluster(NamedTuple):
    """Similar rows that fit no class, with the `words` that distinguish their texts."""

    row_indices: np.ndarray
    words: tuple[str, ...]


@limit_threads()
def find_outlier_clusters(fitted: FittedTable) -> list[OutlierCluster]:
    """Return clusters of pool rows that may be a missing class, the most likely first.

    A cluster is a row and its nearest neighbors. It scores highly if it is compact, far from all
    labeled points, and uncertain. Of eight such criteria, these did best on the text suite.
    """
    pool_indices = fitted.table.pool_indices
    if len(pool_indices) < 2 * _CLUSTER_SIZE:
        return []
    vectors = fitted.model.get_row_vectors()
    distances = euclidean_distances(vectors.pool)
    neighbors = distances.argsort(axis=1, kind="stable")[:, :_N_NEIGHBORS]
    members = neighbors[:, :_CLUSTER_SIZE]
    radius = np.take_along_axis(distances, members[:, 1:], axis=1).mean(axis=1)
    isolation = euclidean_distances(vectors.pool, vectors.labeled).min(axis=1) - radius
    uncertainty = 1 - fitted.proba[pool_indices].max(axis=1)[members].mean(axis=1)
    scores = rankdata(isolation[members].mean(axis=1)) + rankdata(uncertainty)
    clusters, covered_mask = list[np.ndarray](), np.zeros(len(pool_indices), bool)
    for row in np.argsort(-scores, kind="stable"):
        is_new = covered_mask[neighbors[row]].mean() <= _MAX_NEIGHBOR_OVERLAP
        if is_new and not covered_mask[members[row]].any() and len(clusters) < _MAX_CLUSTERS:
            clusters.append(members[row])
            covered_mask[neighbors[row]] = True
    return [OutlierCluster(pool_indices[rows], _find_keywords(vectors, rows)) for rows in clusters]


def _find_keywords(vectors: RowVectors, member_indices: np.ndarray) -> tuple[str, ...]:
    """Return the words most overrepresented in the pool rows at `member_indices`."""
    if vectors.words is None:
        return ()
    pool_frequency = vectors.word_presence.mean(axis=0) + 1e-9
    counts = vectors.word_presence[member_indices].sum(axis=0)
    scores = counts * np.log(counts / len(member_indices) / pool_frequency + 1e-9)
    scores[(counts < _MIN_KEYWORD_ROWS) | (pool_frequency > _MAX_KEYWORD_FREQUENCY)] = 0
    best = np.argsort(-scores, kind="stable")[:_N_KEYWORDS]
    return tuple(vectors.words[best[scores[best] > 0]])
