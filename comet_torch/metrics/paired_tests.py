"""The paired t-interval behind every comparison of a model with a baseline."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

COMPARISON_LEVEL = 0.95


class PairedDifference(NamedTuple):
    """The mean difference of model minus baseline, and the bounds of its confidence interval."""

    mean: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return self.high - self.mean

    @property
    def verdict(self) -> str:
        """The outcome for the model, which is better or worse only if the interval excludes 0."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "cannot be told apart"

    def format_verdict(self, baseline_name: str) -> str:
        """Return the verdict as the predicate of a sentence: "is better than the forest"."""
        if self.verdict in ("better", "worse"):
            return f"is {self.verdict} than the {baseline_name}"
        return f"{self.verdict} from the {baseline_name}"


def compute_paired_difference(
    model_scores: pd.Series,
    baseline_scores: pd.Series | float,
    *,
    groups: pd.Series | None = None,
    test_train_ratio: float = 0.0,
    level: float = COMPARISON_LEVEL,
) -> PairedDifference:
    """Return the mean of ``model_scores - baseline_scores`` with Student's t-interval.

    Pairs with a NaN are dropped. With fewer than two independent pairs, the bounds are NaN.

    Parameters
    ----------
    model_scores, baseline_scores : one score per dataset or split, where higher is better
        A constant baseline of 0 gives the interval of the model's mean score.
    groups : the cluster of each pair, such as the family of its dataset
        Residuals are summed within a cluster, which gives a cluster-robust standard error.
    test_train_ratio : test rows divided by training rows, if the pairs are splits of one table
        Such splits share rows, so the variance is inflated (Nadeau and Bengio, 2003).
    level : the confidence level
    """
    differences = (model_scores - baseline_scores).dropna()
    mean, n_pairs = float(differences.mean()), len(differences)
    residuals = differences - mean if groups is None else (differences - mean).groupby(groups).sum()
    standard_error = residuals.std() * np.sqrt(len(residuals)) / n_pairs
    standard_error *= np.sqrt(1 + n_pairs * test_train_ratio)
    margin = float(standard_error * stats.t.ppf((1 + level) / 2, len(residuals) - 1))
    return PairedDifference(mean, mean - margin, mean + margin)
