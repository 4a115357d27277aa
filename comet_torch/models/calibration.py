"""Probability calibration, from held-out scores or from a calibrated reference model."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax

from comet_torch.models.dataset import FoldTargets, expand_binary_scores

_SLOPE_PRIOR_SD, _OFFSET_PRIOR_SD = 0.5, 0.7
# Scores that are already probabilities need a slope of about base + gain * log(n_classes).
_SLOPE_BASE, _SLOPE_GAIN = 1.5, 2.2
_LOG_SLOPE_BOUNDS = (-3, 5)
_MIN_CALIBRATION_ROWS = 16
_EPSILON = 1e-300


class SoftmaxCalibrator:
    """Maps scores to ``softmax(slope * score + offset)``, fitted to held-out scores.

    Priors regularize the fit on few rows: the slope stays positive and near the value at which
    scores are already probabilities, and an average score gives the class prior.
    """

    def __init__(self, held_out_scores: np.ndarray, targets: FoldTargets) -> None:
        Y = expand_binary_scores(targets.Y)
        self.class_priors, n_classes = Y.mean(axis=0), Y.shape[1]
        centered = expand_binary_scores(held_out_scores) - self.class_priors
        log_priors = np.log(self.class_priors)
        # The parameters are one offset for each class, followed by the log of the slope.
        mean = np.append(np.zeros(n_classes), np.log(_SLOPE_BASE + _SLOPE_GAIN * np.log(n_classes)))
        precision = np.append(np.full(n_classes, _OFFSET_PRIOR_SD**-2), _SLOPE_PRIOR_SD**-2)

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = np.exp(parameters[-1]) * centered
            log_proba = log_softmax(scaled + log_priors + parameters[:-1], axis=1)
            residual, delta = np.exp(log_proba) - Y, parameters - mean
            gradient = np.append(residual.sum(axis=0), (residual * scaled).sum())
            return precision @ delta**2 / 2 - (Y * log_proba).sum(), gradient + precision * delta

        bounds = [(None, None)] * n_classes + [_LOG_SLOPE_BOUNDS]
        parameters = minimize(compute_loss, mean, jac=True, method="L-BFGS-B", bounds=bounds).x
        self.slope, self.offsets = np.exp(parameters[-1]), log_priors + parameters[:-1]

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return (n_rows, n_classes) probabilities for (n_rows, n_targets) `scores`."""
        centered = expand_binary_scores(scores) - self.class_priors
        return softmax(self.slope * centered + self.offsets, axis=1)


class ConfidenceCalibrator:
    """Lowers an overconfident model's confidence to what a calibrated model gives its labels.

    `proba` and `reference_proba` are the two models' (n_rows, n_classes) probabilities for
    unlabeled rows. The log odds z of the top class, relative to those of a uniform prediction,
    become ``gain * log(1 + z / knee)``, and the row is interpolated linearly towards uniform. So
    neither the labels nor the order of the confidences change.
    """

    def __init__(self, proba: np.ndarray, reference_proba: np.ndarray) -> None:
        self._parameters = None
        if len(proba) < _MIN_CALIBRATION_ROWS:
            return
        accuracy = reference_proba[np.arange(len(proba)), proba.argmax(axis=1)]

        def compute_loss(parameters: np.ndarray) -> float:
            logits = _compress_top_logits(proba, parameters)
            log_likelihood = accuracy @ log_expit(logits) + (1 - accuracy) @ log_expit(-logits)
            return -log_likelihood / len(proba)

        self._parameters = minimize(compute_loss, np.zeros(2), bounds=[_LOG_SLOPE_BOUNDS] * 2).x

    def __call__(self, proba: np.ndarray) -> np.ndarray:
        """Return `proba` with calibrated confidences."""
        if self._parameters is None:
            return proba
        uniform, confidence = 1 / proba.shape[1], proba.max(axis=1)
        calibrated = np.minimum(expit(_compress_top_logits(proba, self._parameters)), confidence)
        shrinkage = (calibrated - uniform) / (confidence - uniform + _EPSILON)
        return uniform + (proba - uniform) * shrinkage[:, None]


def _compress_top_logits(proba: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return each top class's log odds, shrunk toward uniform as ``gain * log1p(excess / knee)``.

    `parameters` are the logarithms of gain and knee, and excess is the log odds above uniform.
    """
    ascending, (gain, knee) = np.sort(proba, axis=1), np.exp(parameters)
    uniform_logit = -np.log(proba.shape[1] - 1)
    excess = np.log(ascending[:, -1] / (ascending[:, :-1].sum(axis=1) + _EPSILON)) - uniform_logit
    return uniform_logit + gain * np.log1p(excess.clip(0) / knee)
