"""Classification metrics on arrays: ROC AUC, accuracy, log loss and calibration error."""

import numpy as np
from scipy.stats import rankdata

_N_CALIBRATION_BINS = 10
_MIN_PROBA = 1e-3  # A forest's exact zeros would make its log loss infinite.


def compute_auc(positive_mask: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the ROC AUC of (..., n_rows) `scores` along the last axis.

    Ties count one half. `positive_mask` is broadcast against `scores`.
    """
    rank_sums = (rankdata(scores, axis=-1) * positive_mask).sum(axis=-1)
    return _convert_rank_sums(rank_sums, positive_mask)


def compute_aucs_in_place(positive_mask: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the ROC AUC of each row of (n_models, n_rows) float32 `scores`, overwriting them.

    This is the fast path for thousands of models. Each label is stored in the lowest bit of its
    score, so that a plain sort replaces a much slower argsort. Tied scores are then ordered by
    class: one way for even rows, and the other way for odd rows.
    """
    n_rows, bits = len(positive_mask), scores.view(np.int32)
    bits &= ~3
    bits |= np.where(positive_mask, 1 + 2 * (np.arange(n_rows) % 2), 2).astype(np.int32)
    scores.sort(axis=1)
    ranks = np.arange(1, n_rows + 1, dtype=np.int32)
    return _convert_rank_sums(np.einsum("ij,j->i", bits & 1, ranks), positive_mask)


def _convert_rank_sums(rank_sums: np.ndarray, positive_mask: np.ndarray) -> np.ndarray:
    """Return AUCs from the sums of the positive rows' 1-based ranks (Mann and Whitney, 1947)."""
    n_positive = positive_mask.sum(axis=-1, dtype=np.float64)
    u_statistic = rank_sums - n_positive * (n_positive + 1) / 2
    return u_statistic / (n_positive * (positive_mask.shape[-1] - n_positive))


def compute_calibration_error(y_true: np.ndarray, proba: np.ndarray) -> float:
    """Return the expected calibration error, over ten confidence bins of equal width."""
    confidence = proba.max(axis=1)
    bins = np.minimum(confidence * _N_CALIBRATION_BINS, _N_CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, weights=(proba.argmax(axis=1) == y_true) - confidence)
    return float(np.abs(gaps).sum() / len(y_true))


def compute_metrics(y_true: np.ndarray, proba: np.ndarray) -> dict[str, float]:
    """Return the AUC, accuracy, log loss and calibration error of (n_rows, n_classes) `proba`.

    With more than two classes, the AUC is the one-vs-rest mean over the classes in `y_true`.
    """
    present = np.unique(y_true)
    classes = present[1:] if proba.shape[1] == 2 else present
    aucs = [compute_auc(y_true == c, proba[:, c]) for c in classes] if len(present) > 1 else np.nan
    return {
        "auc": float(np.mean(aucs)),
        "accuracy": float((proba.argmax(axis=1) == y_true).mean()),
        "log_loss": float(-np.log(proba[np.arange(len(y_true)), y_true].clip(_MIN_PROBA)).mean()),
        "calibration_error": compute_calibration_error(y_true, proba),
    }
