"""Correct for prior shift: labels whose class priors differ from the table's, as under quotas."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit
from scipy.stats import binom, norm

from comet_torch.models.dataset import N_FOLDS, SamplingMethod, TrainingTable
from comet_torch.models.tabular.ensemble import Ensemble
from comet_torch.preprocessing.target_types import MULTICLASS

# All constants were chosen on the tuning suite.
_MIN_POOL_ROWS, _N_TEST_ROWS = 16, 1000
# The correction's strength grows from 0 to 1 between these p-values, so that a few more labels
# change it only a little.
_RAMP_P_VALUES = (0.03, 0.001)
_MIN_VARIANCE = 0.005  # Of held-out probabilities.
# The Kolmogorov-Smirnov statistic at which the goodness of fit is 0.5, and the slope there.
_KS_MIDPOINT, _KS_SLOPE = 1.6, 4
_SHRINKAGE = 0.03  # Towards the labels' priors. On a hard table the likelihood is nearly flat.
_MODEL_PSEUDO_COUNT = 10  # The weight of the model's priors, in labels of a random sample.
_MIN_RETAINED_FRACTION, _BACKOFF_FACTOR = 0.25, 0.8
_N_ITERATIONS = 50


def estimate_class_weights(
    ensemble: Ensemble,
    table: TrainingTable,
    pool_proba: np.ndarray,
    predict_blend: Callable[[], np.ndarray],
) -> np.ndarray:
    """Return (n_classes,) factors that move the pool's blended probabilities to the table's priors.

    They are ones unless the pool, or a random sample of it, contradicts the labels' priors. Rows
    that a model selected are ignored: selection by features alone does not bias probabilities.

    `pool_proba` is the prediction of `ensemble`. `predict_blend` is called only if it is needed.
    """
    weights, y = np.ones(pool_proba.shape[1]), table.targets.class_indices
    mask = table.targets.sampling_methods != SamplingMethod.MODEL_SELECTED
    sampled_mask = table.targets.sampling_methods == SamplingMethod.RANDOM
    if len(pool_proba) < _MIN_POOL_ROWS or not (mask & ~sampled_mask).any():
        return weights
    held_out = ensemble.held_out_proba[mask]
    if strength := _compute_strength(_test_mean_shift(held_out, pool_proba), len(weights)):
        label_priors = held_out.mean(axis=0)
        priors = _estimate_priors(pool_proba, label_priors)
        test_rows = table.pool_features.take(slice(_N_TEST_ROWS))
        proba = ensemble.predict_out_of_fold(test_rows, np.arange(len(test_rows.values)) % N_FOLDS)
        strength *= _compute_goodness_of_fit(held_out, (priors / label_priors)[y[mask]], proba)
        # The teacher's context includes the pool, so the blend is already partly corrected.
        weights = _solve_weights(predict_blend(), priors) ** strength
    if sampled_mask.any():
        proba = MULTICLASS.reweight_proba(predict_blend(), weights)
        weights *= _match_sample(proba, np.bincount(y[sampled_mask], minlength=len(weights)))
    return weights if (weights == 1).all() else _limit_correction(weights, predict_blend())


def _compute_strength(tail_probability: float, n_classes: int) -> float:
    """Return the correction's strength, from 0 to 1, given the smallest one-sided p-value."""
    p_value = 2 * (n_classes if n_classes > 2 else 1) * tail_probability  # Bonferroni, two-sided.
    return float(np.interp(-np.log(p_value + 1e-300), -np.log(_RAMP_P_VALUES), [0, 1]))


def _test_mean_shift(held_out: np.ndarray, pool: np.ndarray) -> float:
    """Return the smallest one-sided p-value of z-tests that the mean probabilities are equal."""
    variance = (held_out.var(axis=0) + _MIN_VARIANCE) / len(held_out) + pool.var(axis=0) / len(pool)
    z_scores = np.abs(pool.mean(axis=0) - held_out.mean(axis=0)) / np.sqrt(variance)
    return float(norm.sf(z_scores.max()))


def _compute_mean_proba(proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return MULTICLASS.reweight_proba(proba, weights).mean(axis=0)


def _estimate_priors(pool_proba: np.ndarray, label_priors: np.ndarray) -> np.ndarray:
    """Return the pool's priors by EM (Saerens, Latinne and Decaestecker, 2002)."""
    priors = label_priors
    for _ in range(_N_ITERATIONS):
        mean_proba = _compute_mean_proba(pool_proba, priors / label_priors)
        priors = (mean_proba + _SHRINKAGE * label_priors) / (1 + _SHRINKAGE)
    return _compute_mean_proba(pool_proba, priors / label_priors)


def _compute_goodness_of_fit(held_out: np.ndarray, weights: np.ndarray, pool: np.ndarray) -> float:
    """Return, from 0 to 1, how well `held_out` with sample `weights` is distributed like `pool`.

    Under class quotas it is. After a selection of hard rows, which needs no correction, it is not.
    """
    levels = np.linspace(0.02, 0.98, 49)
    below = held_out <= np.quantile(pool, levels, axis=0)[:, None]  # (n_levels, n_rows, n_classes)
    distances = np.abs(np.average(below, axis=1, weights=weights) - levels[:, None]).max(axis=0)
    statistic = distances.mean() * weights.sum() / np.linalg.norm(weights)
    return float(expit(_KS_SLOPE * (_KS_MIDPOINT - statistic)))


def _match_sample(proba: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return weights that move `proba` to a sample's class `counts`, if they differ clearly."""
    expected, size = proba.mean(axis=0), counts.sum()
    tail = np.minimum(binom.cdf(counts, size, expected), binom.sf(counts - 1, size, expected)).min()
    priors = (counts + _MODEL_PSEUDO_COUNT * expected) / (size + _MODEL_PSEUDO_COUNT)
    strength = _compute_strength(tail, len(counts))
    return _solve_weights(proba, priors) ** strength if strength else np.ones(len(counts))


def _solve_weights(proba: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the class weights under which the mean of `proba` equals `priors`."""
    weights = np.ones(len(priors))
    for _ in range(_N_ITERATIONS):
        weights *= priors / _compute_mean_proba(proba, weights)
    return weights


def _limit_correction(weights: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Shrink `weights` towards 1 until no class vanishes from the predicted labels.

    With weak features, a rare class is never the most probable one under the true priors.
    """

    def count_labels(power: float) -> np.ndarray:
        return np.bincount((proba * weights**power).argmax(axis=1), minlength=len(weights))

    expected_counts = MULTICLASS.reweight_proba(proba, weights).sum(axis=0)
    min_counts = _MIN_RETAINED_FRACTION * np.minimum(expected_counts, count_labels(0))
    powers = [*_BACKOFF_FACTOR ** np.arange(_N_ITERATIONS), 0]
    return next(weights**power for power in powers if (count_labels(power) >= min_counts).all())
