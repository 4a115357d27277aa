"""L2 logistic regression by Newton's method, keeping the Hessian that the look-ahead needs.

The loss is scikit-learn's at C = 1: ``sum(log_loss) + |w|² / 2``. Another C is a rescaling of
the features by ``sqrt(C)``.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.special import expit

# The intercept is the weight of a constant column of 100. Its penalty is then 10,000 times weaker
# than other weights', which is negligible and keeps the primal and dual forms identical.
INTERCEPT = 100.0
_MAX_STEPS = 50
_TOLERANCE = 1e-4


def append_intercept(features: np.ndarray) -> np.ndarray:
    """Return (n_rows, n_features) `features` with the intercept column appended."""
    constant = np.full((len(features), 1), INTERCEPT, dtype=features.dtype)
    return np.hstack([features, constant])


class Hessian:
    """``H = I + Xᵀ diag(curvature) X``, factored in the smaller of X's two dimensions."""

    def __init__(self, X: np.ndarray, curvature: np.ndarray) -> None:
        self._weighted_rows = X * np.sqrt(curvature)[:, None]
        self._is_dual = X.shape[1] > X.shape[0]
        rows = self._weighted_rows
        gram = rows @ rows.T if self._is_dual else rows.T @ rows
        gram.flat[:: len(gram) + 1] += 1.0
        self._cholesky = dpotrf(gram.T, lower=True, clean=False, overwrite_a=True)[0]

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``H⁻¹ vectors``, by the Woodbury identity if there are more features than rows."""
        if not self._is_dual:
            return dpotrs(self._cholesky, vectors, lower=True)[0]
        rows = self._weighted_rows
        return vectors - rows.T @ dpotrs(self._cholesky, rows @ vectors, lower=True)[0]


@dataclass(frozen=True)
class LogisticFit:
    """Fitted weights, and the Hessian of the loss at those weights."""

    weights: np.ndarray
    hessian: Hessian


def fit_logistic(
    X: np.ndarray, y: np.ndarray, initial_weights: np.ndarray | None = None
) -> LogisticFit:
    """Minimize the loss on `X`, which includes the intercept column, and on 0/1 labels `y`.

    One more step is taken once the Newton decrement is below `_TOLERANCE`, so the remaining
    error is about its square.
    """
    X = X.astype(np.float64, copy=False)
    weights = np.zeros(X.shape[1]) if initial_weights is None else initial_weights

    def compute_loss(weights: np.ndarray) -> float:
        logits = X @ weights
        return np.logaddexp(0.0, logits).sum() - logits @ y + weights @ weights / 2

    for _ in range(_MAX_STEPS):
        proba = expit(X @ weights)
        hessian = Hessian(X, proba * (1 - proba))
        gradient = X.T @ (proba - y) + weights
        step = hessian.solve(gradient)
        decrement = gradient @ step
        if decrement > 0.1:  # Far from the optimum, a full step can overshoot.
            current_loss = compute_loss(weights)
            while compute_loss(weights - step) > current_loss - 0.1 * gradient @ step:
                step = step / 2
        weights = weights - step
        if decrement < _TOLERANCE:
            break
    return LogisticFit(weights, hessian)
