"""Statistics of the scores after adding each candidate, without computing those scores.

A candidate changes a view's scores by ``G a``: a fixed (n_sample, n_rows) matrix times its eight
residuals. Means and covariances of the new scores are therefore linear or quadratic forms in ``a``,
whose cost does not depend on the sample size.
"""

import math

import numpy as np

from comet_torch.cotraining.metafeatures import statistics as stats
from comet_torch.cotraining.metafeatures.statistics import EPSILON, SAMPLE_SIZE, compute_mean
from comet_torch.learners.candidates import Candidates
from comet_torch.learners.lookahead import LookAhead
from comet_torch.learners.state import State

MIN_SD = 0.01  # In logits. It keeps ratios finite if all rows have the same score.
_GRID = np.linspace(-3.5, 3.5, 24, dtype=np.float32)  # In standard deviations of the scores.
_SPACING = _GRID[1] - _GRID[0]
_DERIVATIVE_MATRIX = np.gradient(np.eye(len(_GRID), dtype=np.float32), _SPACING, axis=1)
_BANDWIDTH = 0.3  # Of the kernel density estimates. It is about equal to _SPACING.
_MIN_EXPONENT = -30  # Smaller values would be denormal in a product, which is slow.
_MAX_DENSE_ROWS = 32  # Up to this many proposed rows, a dense product is faster than a gather.


class ScoreChange:
    """The effect of each candidate on the learners' scores, on a fixed sample of the pool.

    An axis of length 3 stands for view 0, view 1 and their combination.

    Attributes
    ----------
    scores : (2, n_sample) each view's current logits, centered
    z_scores, current_sds : (3, n_sample) and (3,), of the current scores
    shifts : per view, (n_candidates,) the change in the mean score
    second_moments : the variances of the two views' changes and their covariance
    new_sds : (3, n_candidates) standard deviations of the new scores
    view_covariance : (n_candidates,) covariance of the two views' new scores
    """

    def __init__(self, state: State, candidates: Candidates, lookaheads: list[LookAhead]) -> None:
        self.state, self.candidates, self.lookaheads = state, candidates, lookaheads
        self.sample_indices = sample = state.problem.pool[:SAMPLE_SIZE]
        self.shifts, self._effects = [], []
        for view, lookahead in zip(state.problem.views, self.lookaheads, strict=True):
            effect = lookahead.directions.T @ view.take(sample, 0).T
            mean_effect = compute_mean(effect)
            self.shifts.append(mean_effect @ lookahead.scattered_residuals)
            self._effects.append(effect.T - mean_effect)
        logits = state.linear_logits.take(sample, axis=1)
        self.scores = scores = logits - compute_mean(logits)[:, None]
        self.z_scores, _, self.current_sds = stats.compute_moments(stats.append_combined(scores))
        self.second_moments = moments = self._compute_second_moments(self._effects)

        cross, current = self._compute_change_covariances(scores), scores @ scores.T / len(sample)
        variances = [current[view, view] + 2 * cross[view][view] + moments[view] for view in (0, 1)]
        self.view_covariance = current[0, 1] + cross[0][1] + cross[1][0] + moments[2]
        variances.append(variances[0] + variances[1] + 2 * self.view_covariance)
        self.new_sds = np.sqrt(np.maximum(variances, EPSILON))

    def compute_correlations(self, references: np.ndarray) -> np.ndarray:
        """Return Pearson's r of the new scores with each of `references`.

        The input is (n_references, n_sample), and the result (3, n_references, n_candidates).
        """
        references = stats.standardize(references)
        covariances = self._compute_change_covariances(references)
        covariances += (self.scores @ references.T / len(self.sample_indices))[..., None]
        return stats.append_combined(covariances) / self.new_sds[:, None]

    def compute_correlation_gains(self, *references: np.ndarray) -> np.ndarray:
        """Return the increase in the combined scores' correlation with each of `references`."""
        stacked = np.array(references)
        current = stats.standardize(stacked) @ self.z_scores[2] / len(self.sample_indices)
        return self.compute_correlations(stacked)[2] - current[:, None]

    def compute_auc_slope(self, row_indices: np.ndarray | slice, proba: np.ndarray) -> np.ndarray:
        """Return the first-order gain in smoothed AUC, with `proba` as the rows' soft labels."""
        z, _, sd = stats.compute_moments(self.state.linear_logits[:, row_indices].sum(axis=0))
        gradient = _compute_auc_gradient(z, proba)
        # AUC is invariant to a shift or a rescaling of the scores.
        gradient -= compute_mean(gradient) + z * (gradient @ z) / len(z)
        gradient /= sd + MIN_SD
        gain0, gain1 = (
            gradient @ view[row_indices] @ lookahead.directions @ lookahead.scattered_residuals
            for view, lookahead in zip(self.state.problem.views, self.lookaheads, strict=True)
        )
        return gain0 + gain1

    def compute_auc_cost(self, proba: np.ndarray) -> np.ndarray:
        """Return the second-order loss of AUC, with `proba` as the sample's soft labels."""
        z = self.z_scores[2]
        curvature = _compute_auc_curvature(z, proba)
        weights = np.sqrt(curvature * len(z))[:, None] / (self.current_sds[2] + MIN_SD)
        # Shifts and rescalings do not reorder the scores, so they are projected out.
        basis = np.hstack([weights, weights * (z - curvature @ z / curvature.sum())[:, None]])
        basis /= np.sqrt((basis * basis).sum(axis=0)) + EPSILON**2
        effects = [weights * effect for effect in self._effects]
        projected = [effect - basis @ (basis.T @ effect) for effect in effects]
        variance0, variance1, covariance = self._compute_second_moments(projected)
        return (variance0 + variance1 + 2 * covariance) / 2

    def _compute_change_covariances(self, centered: np.ndarray) -> np.ndarray:
        """Return the (2, n_references, n_candidates) covariances of each view's change."""
        scaled = centered / len(self.sample_indices)
        pairs = zip(self._effects, self.lookaheads, strict=True)
        return np.array([scaled @ effect @ view.scattered_residuals for effect, view in pairs])

    def _compute_second_moments(self, effects: list[np.ndarray]) -> list[np.ndarray]:
        """Return the variances of the two views' changes and their covariance."""
        return [self._compute_product_moment(effects, *views) for views in ((0, 0), (1, 1), (0, 1))]

    def _compute_product_moment(self, effects: list[np.ndarray], i: int, j: int) -> np.ndarray:
        """Return ``aᵀ Gᵢᵀ Gⱼ b / n_sample`` for each candidate's residuals in views `i` and `j`."""
        matrix = effects[i].T @ effects[j] / len(self.sample_indices)
        left, right = self.lookaheads[i], self.lookaheads[j]
        if len(matrix) <= _MAX_DENSE_ROWS:
            product = matrix @ right.scattered_residuals
            return np.einsum("in,in->n", left.scattered_residuals, product)
        product = np.einsum("ijn,jn->in", self.candidates.gather_pairs(matrix), right.residuals)
        return np.einsum("in,in->n", left.residuals, product)


def _interpolate(z: np.ndarray, grid_values: np.ndarray) -> np.ndarray:
    """Interpolate (..., n_grid) values linearly at `z`. An even grid needs no search."""
    positions = ((z - _GRID[0]) / _SPACING).clip(0, len(_GRID) - 1.001)
    indices = positions.astype(np.intp)
    below, above = grid_values.take(indices, axis=-1), grid_values.take(indices + 1, axis=-1)
    return below + (above - below) * (positions - np.floor(positions))


def _estimate_class_densities(z: np.ndarray, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' (2, n_rows) weights in each class, and the (2, n_grid) score densities."""
    weights = np.array([1 - proba, proba], np.float32)
    weights /= weights.sum(axis=1, keepdims=True) + EPSILON
    kernels = np.square(_GRID[:, None] - z)
    kernels *= -0.5 / _BANDWIDTH**2
    np.exp(np.maximum(kernels, _MIN_EXPONENT, out=kernels), out=kernels)
    return weights, weights @ kernels.T / (_BANDWIDTH * math.sqrt(math.tau))


def _compute_auc_gradient(z: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Return the derivative of the smoothed AUC with respect to each row's score."""
    weights, densities = _estimate_class_densities(z, proba)
    density0, density1 = _interpolate(z, densities)
    return weights[1] * density0 - weights[0] * density1


def _compute_auc_curvature(z: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Return the negative second derivative of AUC, averaged over rows with the same score."""
    densities, prior = _estimate_class_densities(z, proba)[1], compute_mean(proba)
    (density0, density1), (slope0, slope1) = densities, densities @ _DERIVATIVE_MATRIX
    cross = density0 * slope1 - density1 * slope0
    density = (1 - prior) * density0 + prior * density1
    return _interpolate(z, np.maximum(cross, 0) / (density + 1e-3) + EPSILON) / len(z)
