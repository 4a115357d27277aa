"""The look-ahead: a logistic learner's update under each candidate, without refitting.

With weights ``w`` and Hessian ``H``, a candidate's rows ``X`` and labels ``y``, and
``K = X H⁻¹ Xᵀ``, the new weights are ``w + H⁻¹ Xᵀ a``, where the eight residuals ``a`` solve

    a = y - sigmoid(X w + K a).

This is exact for the candidate's rows, and second order for the previously labeled rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from comet_torch.learners.candidates import Candidates
from comet_torch.learners.logistic import LogisticFit

_N_SINGLE_ROW_STEPS, _N_JOINT_STEPS = 8, 2  # Enough to rank candidates as exact refits do.
_MAX_STEP = 2.0  # In logits. Beyond it, the sigmoid's linearization is inaccurate.


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits`, several times faster than SciPy on float32."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


@dataclass(frozen=True)
class LookAhead:
    """One view's update under every candidate.

    Attributes
    ----------
    directions : (n_features, n_rows) ``H⁻¹ Xᵀ`` for the proposed rows
    leverage : (n_rows,) the diagonal of ``K``
    single_row_residuals : (n_rows,) ``a`` for each row if it is added alone
    residuals : (8, n_candidates) ``a`` for each candidate, and zero for the empty one
    scattered_residuals : (n_rows, n_candidates) `residuals`, with zeros for non-members
    """

    directions: np.ndarray
    leverage: np.ndarray
    single_row_residuals: np.ndarray
    residuals: np.ndarray
    scattered_residuals: np.ndarray

    def compute_weight_changes(self, candidate_indices: np.ndarray | slice | int) -> np.ndarray:
        """Return ``w' - w`` for the selected candidates, as (n_features, n_selected)."""
        return self.directions @ self.scattered_residuals[:, candidate_indices]


def compute_lookaheads(
    learners: Sequence[LogisticFit], views: Sequence[np.ndarray], candidates: Candidates
) -> list[LookAhead]:
    """Return each learner's look-ahead. Each of `views` is (n_table_rows, n_features)."""
    directions, kernels, logits = [], [], []
    for learner, view in zip(learners, views, strict=True):
        X = view[candidates.rows].astype(np.float64)
        directions.append(learner.hessian.solve(X.T))
        kernels.append(X @ directions[-1])
        logits.append(X @ learner.weights)
    kernel, current = np.array(kernels, np.float32), np.array(logits, np.float32)
    leverage, labels = kernel.diagonal(0, 1, 2), candidates.labels.astype(np.float32)

    single_row_logits = _solve_single_rows(current, labels, leverage)
    members, blocks = candidates.member_indices, candidates.gather_pairs(kernel)
    start = single_row_logits.take(members, 1)
    residuals = _solve_jointly(blocks, current.take(members, 1), labels[members], start)
    residuals *= candidates.adds_mask
    scatter = candidates.scatter_to_rows
    parts = zip(directions, leverage, labels - sigmoid(single_row_logits), residuals, strict=True)
    return [
        LookAhead(direction.astype(np.float32), diagonal, single, joint, scatter(joint))
        for direction, diagonal, single, joint in parts
    ]


def _solve_single_rows(logits: np.ndarray, labels: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Return each row's logit after adding only that row.

    The equation is concave on one side of zero and convex on the other, so Newton's method
    cannot overshoot when it starts from zero.
    """
    new_logits = np.zeros_like(logits)
    for _ in range(_N_SINGLE_ROW_STEPS):
        proba = sigmoid(new_logits)
        error = new_logits - logits - leverage * (labels - proba)
        new_logits -= error / (1 + leverage * proba * (1 - proba))
    return new_logits


def _solve_jointly(
    kernel: np.ndarray, logits: np.ndarray, labels: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return each candidate's residuals, by damped Newton steps on its new logits.

    `kernel` is (n_views, 8, 8, n_candidates). The other arrays are (..., 8, n_candidates).
    """
    new_logits = start
    for _ in range(_N_JOINT_STEPS):
        proba = sigmoid(new_logits)
        slope = proba * (1 - proba)
        system = slope[:, :, None] * kernel
        np.einsum("viin->vin", system)[...] += 1
        residuals = _solve_batched_systems(system, labels - proba + slope * (new_logits - logits))
        target = logits + np.einsum("vijn,vjn->vin", kernel, residuals)
        new_logits = new_logits + np.clip(target - new_logits, -_MAX_STEP, _MAX_STEP)
    return residuals


def _solve_batched_systems(system: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Solve each view's small linear systems at once, by Crout elimination in place.

    LAPACK would loop over them. ``I + D K`` has pivots of at least 1, so no pivoting is needed,
    and the floor only corrects rounding.
    """
    size = rhs.shape[1]
    for k in range(size):
        if k:
            lower = system[:, k, :k]
            system[:, k:, k] -= np.einsum("vijn,vjn->vin", system[:, k:, :k], system[:, :k, k])
            system[:, k, k + 1 :] -= np.einsum("vjn,vjin->vin", lower, system[:, :k, k + 1 :])
            rhs[:, k] -= np.einsum("vjn,vjn->vn", lower, rhs[:, :k])
        pivot = 1 / np.maximum(system[:, k, k], 1)
        system[:, k, k + 1 :] *= pivot[:, None]
        rhs[:, k] *= pivot
    for k in range(size - 2, -1, -1):
        rhs[:, k] -= np.einsum("vjn,vjn->vn", system[:, k, k + 1 :], rhs[:, k + 1 :])
    return rhs
