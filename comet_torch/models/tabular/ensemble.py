"""The supervised ensemble: diverse scikit-learn estimators, weighted by their held-out AUC.

The hyperparameters were chosen on the tuning suite, for use in a blend with the teacher.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from comet_torch.models.calibration import SoftmaxCalibrator
from comet_torch.models.dataset import FoldTargets
from comet_torch.preprocessing.transforms import Features

_N_TREES = 24  # In each fold.
_MAX_SPLIT_FEATURES = 300
_MAX_LEAF_VALUES = 200_000  # Labels times classes, per tree. Beyond it leaves grow to bound memory.
_MAX_KERNEL_LABELS = 2000  # The solve takes cubic time.
_MIN_BOOSTING_LABELS = 500  # With fewer, boosting adds nothing to the blend.
_MAX_BOOSTED_CELLS = 3000  # Columns times targets, since boosting grows a tree for each target.


def _create_extra_trees(X: np.ndarray, Y: np.ndarray, seed: int) -> Any:
    max_features = min(max(1, X.shape[1] // 2), _MAX_SPLIT_FEATURES)
    leaf_size = 1 + Y.size // _MAX_LEAF_VALUES
    return ExtraTreesRegressor(
        _N_TREES, max_features=max_features, min_samples_leaf=leaf_size, random_state=seed
    )


def _create_boosting(X: np.ndarray, Y: np.ndarray, seed: int) -> Any:
    return HistGradientBoostingClassifier(
        max_leaf_nodes=15, early_stopping=False, random_state=seed
    )


def _create_logistic(strength: float, X: np.ndarray, Y: np.ndarray, seed: int) -> Any:
    """Return a logistic regression with an L2 penalty of n_features / `strength`."""
    return LogisticRegression(alpha=X.shape[1] / strength, tol=1e-3)


def _create_ridge(X: np.ndarray, Y: np.ndarray, seed: int, gamma: float, alpha: float) -> Any:
    """Return an RBF kernel ridge regression. `gamma` is divided by the total variance of `X`."""
    ridge = KernelRidge(alpha, kernel="rbf", gamma=gamma / (X.var(axis=0).sum() + 1e-3))
    centerer = StandardScaler(with_std=False)
    return TransformedTargetRegressor(ridge, transformer=centerer, check_inverse=False)


class BaseEstimatorSpec(NamedTuple):
    """The recipe for one base estimator.

    Attributes
    ----------
    representation : the attribute of `Features` that is its input
    create : returns the unfitted estimator, given `X`, the indicators `Y` and a seed
    prior_weight : its weight before the held-out AUC is taken into account
    min_labels, max_labels, max_cells : the tables that it is used on; cells are columns * targets
    """

    representation: str
    create: Callable[[np.ndarray, np.ndarray, int], Any]
    prior_weight: float = 1.0
    min_labels: int = 0
    max_labels: float = np.inf
    max_cells: float = np.inf


_RIDGE_SPEC = partial(BaseEstimatorSpec, "decorrelated", max_labels=_MAX_KERNEL_LABELS)
BASE_ESTIMATORS = frozendict(
    extra_trees=BaseEstimatorSpec("rescaled", _create_extra_trees, prior_weight=2.0),
    logistic_quantiles=BaseEstimatorSpec("quantiles", partial(_create_logistic, 15)),
    logistic_whitened=BaseEstimatorSpec("whitened", partial(_create_logistic, 100)),
    smooth_kernel=_RIDGE_SPEC(partial(_create_ridge, gamma=0.25, alpha=0.05)),
    local_kernel=_RIDGE_SPEC(partial(_create_ridge, gamma=2.0, alpha=0.2)),
    boosting=BaseEstimatorSpec(
        "values", _create_boosting, min_labels=_MIN_BOOSTING_LABELS, max_cells=_MAX_BOOSTED_CELLS
    ),
)


class FoldEstimators:
    """One base estimator, fitted to the labeled rows' `features` once for each fold."""

    def __init__(
        self, spec: BaseEstimatorSpec, features: Features, targets: FoldTargets, seed: int
    ) -> None:
        self.representation, self.n_targets = spec.representation, targets.Y.shape[1]
        self.n_classes, self.estimators = targets.class_indices.max() + 1, []
        X = getattr(features, self.representation).astype(np.float64)
        for fold, mask in enumerate(targets.train_masks):
            y, Y = targets.class_indices[mask], targets.Y[mask]
            model = DummyClassifier() if (y == y[0]).all() else spec.create(X[mask], Y, seed + fold)
            # On few rows, solvers warn of problems that the held-out scores already reflect.
            with warnings.catch_warnings():
                for category in (UserWarning, RuntimeWarning):
                    warnings.filterwarnings("ignore", category=category, module="sklearn|scipy")
                self.estimators.append(model.fit(X[mask], y if is_classifier(model) else Y))

    def __call__(self, features: Features) -> np.ndarray:
        """Return (n_folds, n_rows, n_targets) scores, which are approximately probabilities."""
        X = getattr(features, self.representation).astype(np.float64)
        return np.stack([self._predict_scores(estimator, X) for estimator in self.estimators])

    def _predict_scores(self, estimator: Any, X: np.ndarray) -> np.ndarray:
        if not is_classifier(estimator):
            return estimator.predict(X).reshape(len(X), -1)
        proba = np.zeros((len(X), self.n_classes))
        proba[:, estimator.classes_] = estimator.predict_proba(X)
        return proba[:, -self.n_targets :]


class Ensemble:
    """The base estimators that suit the table's size, fitted to the labeled rows alone.

    Attributes
    ----------
    names, weights : (n_estimators,)
    aucs : (n_estimators, n_targets) held-out AUCs
    held_out_proba : (n_labeled, n_classes) out-of-fold probabilities
    """

    def __init__(self, features: Features, targets: FoldTargets, seed: int) -> None:
        n_cells = features.values.shape[1] * targets.Y.shape[1]
        eligible = [(name, s) for name, s in BASE_ESTIMATORS.items() if n_cells <= s.max_cells]
        self.names = [name for name, s in eligible if s.min_labels <= len(targets) <= s.max_labels]
        specs = [BASE_ESTIMATORS[name] for name in self.names]
        self.base_estimators = [FoldEstimators(spec, features, targets, seed) for spec in specs]
        scores = np.stack([targets.select_held_out(e(features)) for e in self.base_estimators])
        self.aucs = targets.compute_aucs(scores)
        log_priors = np.log([spec.prior_weight for spec in specs])
        self.weights = softmax(targets.compute_scaled_auc(scores) + log_priors)
        self.calibrator = SoftmaxCalibrator(np.tensordot(self.weights, scores, 1), targets)
        self.held_out_proba = self.combine_scores(scores)

    def predict_base_scores(self, features: Features) -> np.ndarray:
        """Return (n_estimators, n_rows, n_targets) scores, averaged over the folds."""
        return np.stack([estimator(features).mean(axis=0) for estimator in self.base_estimators])

    def combine_scores(self, base_scores: np.ndarray) -> np.ndarray:
        """Return calibrated (n_rows, n_classes) probabilities from the base estimators' scores."""
        return self.calibrator(np.tensordot(self.weights, base_scores, 1))

    def predict_proba(self, features: Features) -> np.ndarray:
        """Return (n_rows, n_classes) probabilities."""
        return self.combine_scores(self.predict_base_scores(features))

    def predict_out_of_fold(self, features: Features, fold_indices: np.ndarray) -> np.ndarray:
        """Return each row's probabilities from the estimators that saw no label of its fold."""
        rows = np.arange(len(fold_indices))
        scores = [estimator(features)[fold_indices, rows] for estimator in self.base_estimators]
        return self.combine_scores(np.stack(scores))
