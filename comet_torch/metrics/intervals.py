"""Accuracy estimates with Wilson confidence intervals, and the labels that they are based on.

This module imports only the standard library, so that any layer can use it.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Final, Literal, Self

CONFIDENCE_LEVEL = 0.9
CRITICAL_Z = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)
#: No metric is estimated from fewer labels. At this size, an interval is about 30 points wide.
MIN_SAMPLE_SIZE = 20

type Basis = Literal["sample", "own labels"]
SAMPLE_BASIS: Final = "sample"
USER_LABELS_BASIS: Final = "own labels"


def get_basis(evaluation_count: int, sampled_count: int) -> Basis | None:
    """Return the basis of an estimate from an evaluation set, or None if the set is too small.

    `sampled_count` of its `evaluation_count` labels were drawn at random.
    """
    if sampled_count >= MIN_SAMPLE_SIZE:
        return SAMPLE_BASIS
    return USER_LABELS_BASIS if evaluation_count >= MIN_SAMPLE_SIZE else None


@dataclass(frozen=True)
class AccuracyEstimate:
    """An accuracy with its 90% confidence interval.

    Attributes
    ----------
    accuracy : float
        The estimated fraction of correct predictions.
    low, high : float
        The bounds of the interval.
    n : int
        The number of held-out labels that the estimate uses.
    basis : {"sample", "own labels"}
        "sample" if 20 or more of those labels were drawn at random. With "own labels", `accuracy`
        is the cross-validation score on the user's labels, and no estimate for the other rows.
    """

    accuracy: float
    low: float
    high: float
    n: int
    basis: Basis

    @property
    def percent(self) -> str:
        """The accuracy as text. It is capped at 99% for a sample, which cannot show 100%."""
        if self.basis == USER_LABELS_BASIS:
            return f"{self.accuracy:.0%}"
        return f"{min(self.accuracy, max(0.99, self.low)):.0%}"

    def __str__(self) -> str:
        scope = " in cross-validation on your own labels" if self.basis == USER_LABELS_BASIS else ""
        return f"{self.percent} ({self.low:.0%} to {self.high:.0%}){scope}"

    def raise_lower_bound(self, min_accuracy: float) -> Self:
        """Return the estimate for rows that a one-sided test has shown to reach `min_accuracy`."""
        return replace(self, low=min_accuracy) if self.low < min_accuracy <= self.accuracy else self


def compute_wilson_estimate(
    proportion: float, n_labels: int, n_effective: float, basis: Basis = SAMPLE_BASIS
) -> AccuracyEstimate:
    """Return `proportion` with the score interval of `n_effective` trials (Wilson, 1927).

    The bounds are rounded to whole percentage points. `n_labels` and `basis` are only recorded.

    >>> print(compute_wilson_estimate(0.8, 100, 100))
    80% (73% to 86%)
    """
    weight = CRITICAL_Z**2 / n_effective
    center = (proportion + weight / 2) / (1 + weight)
    margin = (weight * proportion * (1 - proportion) + weight**2 / 4) ** 0.5 / (1 + weight)
    low, high = abs(round(center - margin, 2)), round(center + margin, 2)  # abs() avoids -0.0.
    bounds = min(low, proportion), max(high, proportion)
    return AccuracyEstimate(proportion, *bounds, n_labels, basis)
