"""Active learning: select the unlabeled rows whose labels would help most.

As in a round of co-training, candidates are scored by a look-ahead. Here a Gaussian process is the
surrogate model: a row's score is the variance that its label would remove from the uncertain rows
(A-optimal design, under the Laplace approximation of a logistic likelihood).
"""

import numpy as np
import pandas as pd

from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.models.dataset import MAX_POOL_ROWS
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.encoders import fit_featurizer
from comet_torch.preprocessing.transforms import compute_squared_distances
from comet_torch.preprocessing.type_inference import build_typed_table
from comet_torch.utils.parallel import limit_threads

# Chosen on the tuning suite, where amplitudes of 8 to 25 perform equally.
_N_CANDIDATES = 600
_AMPLITUDE, _OFFSET = 16.0, 0.3  # The prior variance of the logits, and the intercept's part of it.
_LABELED_CURVATURE = 0.15  # p * (1 - p) of a typical labeled row.
_MAX_LABELED_ROWS = 1000
_MIN_UNCERTAINTY = 1e-6
_RARE_CLASS_LABELS, _RARE_CLASS_FRACTION = 5, 0.25
_QUERIES_PER_NOVEL_ROW = 16


class QuerySelector:
    """Selects rows to label from candidates sampled in proportion to their uncertainty.

    A row's uncertainty is the product of its two highest probabilities.

    `frame` is the table that was fitted. It is needed only if it has rows outside the pool, whose
    cells `fitted` does not keep. The selector keeps only the candidates' features.
    """

    def __init__(self, fitted: FittedTable, frame: pd.DataFrame | None = None) -> None:
        table, labels, weights = fitted.table, fitted.labels, fitted.predictor.decision_weights
        unlabeled_indices = np.flatnonzero(labels.unlabeled_mask)
        proba = labels.target_type.reweight_proba(fitted.proba[unlabeled_indices], weights)
        uncertainty = np.sort(proba, axis=1)[:, -2:].prod(axis=1).clip(_MIN_UNCERTAINTY)
        # Sorting with Gumbel noise samples without replacement.
        rng = np.random.default_rng([table.seed, len(table.targets)])
        order = np.argsort(-np.log(uncertainty) - rng.gumbel(size=len(uncertainty)))
        self._table, self._ranked_indices = table, unlabeled_indices[order]
        self._candidate_indices = rows = self._ranked_indices[:_N_CANDIDATES]
        self._uncertainty = uncertainty[order[:_N_CANDIDATES]]
        inclusion_proba = len(rows) * self._uncertainty / max(uncertainty.sum(), _MIN_UNCERTAINTY)
        self._sample_weights = self._uncertainty / np.minimum(1, inclusion_proba)
        if len(table.row_indices) == len(fitted.index):
            self._candidates = table.features.take(table.row_indices.argsort()[rows])
        else:
            assert frame is not None
            with limit_threads():
                self._candidates = table.featurizer(frame.iloc[rows]).take(slice(None))
        # The most probable rows of the classes with few labels, interleaved by class.
        rare_mask = (labels.class_counts < _RARE_CLASS_LABELS) & proba.any(axis=0)
        most_probable = np.argsort(-proba[:, rare_mask], axis=0)[:_N_CANDIDATES]
        self._rare_class_indices = unlabeled_indices[most_probable.ravel()]

    @limit_threads()
    def select(self, n_rows: int, excluded_mask: np.ndarray) -> np.ndarray:
        """Return the indices of up to `n_rows` unlabeled rows outside `excluded_mask`.

        Most are chosen by the look-ahead, some to find a rare class, and a few to find a new one.
        """
        if n_rows < 0:
            raise ValueError(f"The number of rows to review cannot be negative, got {n_rows}.")
        available_mask = ~excluded_mask

        def take_available(indices: np.ndarray, count: int) -> np.ndarray:
            indices = pd.unique(indices[available_mask[indices]])[:count]
            available_mask[indices] = False
            return indices

        rare = take_available(self._rare_class_indices, round(_RARE_CLASS_FRACTION * n_rows))
        points = self._table.features.take(slice(None)).rescaled
        labeled, pool = np.split(points, [len(self._table.targets)])
        labeled, pool_mask = labeled[:_MAX_LABELED_ROWS], available_mask[self._table.pool_indices]
        farthest = select_farthest_first(pool[pool_mask], labeled, n_rows // _QUERIES_PER_NOVEL_ROW)
        novel = take_available(self._table.pool_indices[pool_mask][farthest], n_rows)
        count, variance = n_rows - len(rare) - len(novel), float(points.var(axis=0).sum())
        informative = self._select_informative(labeled, variance, count, available_mask)
        ranked = np.append(informative, self._ranked_indices)
        return np.concatenate([take_available(ranked, count), rare, novel])

    def _select_informative(
        self, labeled: np.ndarray, variance: float, n_rows: int, available_mask: np.ndarray
    ) -> np.ndarray:
        """Greedily select candidates by variance reduction, conditioning on each in turn.

        `labeled` holds the labeled rows' features, and `variance` sets the kernel's length scale.
        """
        if not len(self._candidate_indices):
            return self._candidate_indices
        points = np.vstack([labeled, self._candidates.rescaled]).astype(np.float64)
        distances = np.sqrt(3 * compute_squared_distances(points, points) / variance)
        prior = _AMPLITUDE * ((1 + distances) * np.exp(-distances) + _OFFSET)  # Matérn 3/2.
        old, new = slice(len(labeled)), slice(len(labeled), None)
        observed = prior[old, old] + np.eye(len(labeled)) / _LABELED_CURVATURE
        covariance = prior[new, new] - prior[new, old] @ np.linalg.solve(observed, prior[old, new])
        mask, selected = available_mask[self._candidate_indices], []
        for _ in range(min(n_rows, mask.sum())):
            noisy_variance = covariance.diagonal() + 1 / self._uncertainty
            variance_reductions = self._sample_weights @ covariance**2 / noisy_variance
            best = np.where(mask, variance_reductions, -1).argmax()
            covariance -= np.outer(covariance[best], covariance[best] / noisy_variance[best])
            mask[best] = False
            selected.append(best)
        return self._candidate_indices[selected]


def select_novel_rows(
    frame: pd.DataFrame,
    class_indices: np.ndarray,
    rules: ColumnRules,
    n_rows: int,
    excluded_mask: np.ndarray,
) -> np.ndarray:
    """Return the indices of the `n_rows` unlabeled rows least similar to the labeled ones.

    This needs no model, so it can search for a second class while all labels are of one.
    """
    rng = np.random.default_rng(int(excluded_mask.sum()))
    labeled = rng.permutation(np.flatnonzero(class_indices >= 0))[:MAX_POOL_ROWS]
    available = np.flatnonzero(~excluded_mask & (class_indices < 0))
    pool = rng.permutation(available)[: max(n_rows, MAX_POOL_ROWS)]
    table, rows = build_typed_table(frame, class_indices, rules), np.append(labeled, pool)
    points = fit_featurizer(table.parsed_frame.iloc[rows], table.schema)[1].clipped
    return pool[select_farthest_first(points[len(labeled) :], points[: len(labeled)], n_rows)]


def select_farthest_first(points: np.ndarray, centers: np.ndarray, n_points: int) -> np.ndarray:
    """Return up to `n_points` indices of `points`, by farthest-first traversal from `centers`."""
    nearest = compute_squared_distances(points, centers).min(axis=1, initial=np.inf)
    selected: list[int] = []
    for _ in range(min(n_points, len(points))):
        selected.append(int(nearest.argmax()))
        distances = compute_squared_distances(points, points[selected[-1:]])[:, 0]
        nearest = np.minimum(nearest, distances)
        nearest[selected] = -1
    return np.array(selected, int)
