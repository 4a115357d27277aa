"""The training targets, losses and validation metrics of the rankers.

Scores, targets and gains all have the shape (n_rounds, n_candidates).
"""

import numpy as np
from scipy.stats import rankdata
lazy from torch import Tensor

from comet_torch.cotraining.metafeatures.statistics import standardize

PAPER_GAIN_THRESHOLD = 0.005  # The AUC gain from which the paper labels a candidate positive.
TEMPERATURE = 0.025  # That of the ranking loss's softmax.
_TYPICAL_GAIN_STD = 0.003


def compute_ranking_targets(gains: np.ndarray) -> np.ndarray:
    """Return `gains` standardized within each round, so that all tables have equal weight."""
    centered = gains - gains.mean(axis=1, keepdims=True)
    return (centered / (centered.std(axis=1, keepdims=True) + 1e-4)).clip(-4, 4)


def compute_pointwise_targets(gains: np.ndarray) -> np.ndarray:
    """Return `gains` in units of their typical standard deviation."""
    return gains / np.float32(_TYPICAL_GAIN_STD)


def compute_ranking_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Return minus the expected target under each round's softmax, less an entropy bonus.

    Only the top of a ranking is ever used, and only the top counts here. The optimum is
    ``score = expected target``, up to a shift per round. A cross-entropy against softmaxed targets
    would favor high-variance candidates instead.
    """
    log_proba = (scores / TEMPERATURE).log_softmax(dim=1)
    return -(log_proba.exp() * (targets - TEMPERATURE * log_proba)).sum(dim=1).mean()


def compute_pointwise_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error over all candidates."""
    return (scores - targets).square().mean()


def compute_ranking_metrics(scores: np.ndarray, gains: np.ndarray) -> dict[str, float]:
    """Return the mean within-round Spearman correlation and the mean top-1 regret.

    Top-1 regret is the gain of a round's best candidate minus that of its top-scored candidate.
    """
    ranks = standardize(rankdata(np.stack([scores, gains]), axis=-1))
    chosen_gains = gains[np.arange(len(gains)), scores.argmax(axis=1)]
    return {
        "rank_correlation": float((ranks[0] * ranks[1]).mean()),
        "top1_regret": float((gains.max(axis=1) - chosen_gains).mean()),
    }
