"""Estimate class prevalences, in a whole table or in groups of its rows.

This is prediction-powered inference with a tuned weight (Angelopoulos, Duchi and Zrnic, 2023): the
model's mean probability, corrected by a random sample. For an uninformative model the weight falls
to 0, which leaves the sample proportion and Wilson's interval.
docs/accuracy.md gives the equations.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from comet_torch.metrics.intervals import CRITICAL_Z, MIN_SAMPLE_SIZE
from comet_torch.preprocessing import cells
from comet_torch.preprocessing.parsing import to_numpy_dtype

MAX_GROUPS = 200
_BLANK_GROUP = "(blank)"

# These were chosen on the text and tuning suites.
_MAX_WEIGHT = 1.5  # It is above 1 to allow for an underconfident model.
_POOLING_COUNT = 8  # With this many sampled rows, a class's weight is half the pooled weight.
_PRIOR_COUNT = 2  # The pooled residual variance counts as this many labels of a predicted class.
# If the true prevalence differs from the estimate, that many predictions are errors that the sample
# did not contain. These fractions of their variance are added, for each type of error.
_FALSE_NEGATIVE_WEIGHT, _FALSE_POSITIVE_WEIGHT = 0.75, 0.1
# The lower bound for a small count of positives: Poisson's, up to where Wilson's is accurate
# (Brown, Cai and DasGupta, 2001).
_SMALL_COUNTS, _SMALL_COUNT_BOUNDS = (0, 1, 2, 3, 4), (0, 0.051, 0.355, 0.818, 2)


@dataclass(frozen=True)
class Prevalence:
    """The fraction of rows that belong to a class, with its 90% confidence interval.

    Attributes
    ----------
    value : float
        The estimated fraction.
    low, high : float
        The bounds of the interval.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        spec = ".1%" if self.high < 0.1 else ".0%"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class GroupPrevalences:
    """The class prevalences in one group of rows, such as a month or a region.

    Attributes
    ----------
    n_rows, n_sampled : int
        The group's rows, and those of them that were sampled and labeled.
    shares : dict of Prevalence, or None
        The prevalence of each class. None while `n_sampled` is below 20.
    """

    n_rows: int
    n_sampled: int
    shares: dict[Any, Prevalence] | None


class PrevalenceInputs(NamedTuple):
    """The labels and predictions of a table, or of a group of its rows.

    Attributes
    ----------
    verified_counts : (n_classes,) the rows that a person labeled, including the sample
    unverified_counts : (n_classes,) the rows that have only a program's label, or a pasted one
    y_true : (n_sampled,) the sample's class indices
    held_out_proba : (n_sampled, n_classes) from models that were not trained on the row
    proba : (n_predicted, n_classes) for the unlabeled rows, or for a random subset of them
    unlabeled_count : the total number of unlabeled rows
    """

    verified_counts: np.ndarray
    unverified_counts: np.ndarray
    y_true: np.ndarray
    held_out_proba: np.ndarray
    proba: np.ndarray
    unlabeled_count: int


def assign_groups(
    column: pd.Series, case_sensitive: bool = False, is_numeric: bool = False
) -> pd.Categorical:
    """Return each row's group: the local month of a date, or else the cell's commonest spelling.

    `is_numeric` marks numbers that are stored as text, among which "NA" is always missing.
    """
    column = to_numpy_dtype(column)
    values = column.dt.strftime("%Y-%m") if column.dtype.kind == "M" else column
    keep_literal_words = not is_numeric and cells.has_literal_words(values)
    texts = cells.to_text(values, keep_literal_words).fill_null(_BLANK_GROUP).to_pandas()
    spellings: dict[str, str] = {}
    group_names = {
        text: spellings.setdefault(cells.normalize_value(text, case_sensitive), text)
        for text in texts.value_counts().index
    }
    if len(spellings) > MAX_GROUPS:
        raise ValueError(
            f"{column.name or 'by'!r} has {len(spellings):,} different values, and there can be up "
            f"to {MAX_GROUPS} groups. Group by a column of categories or dates."
        )
    categories = sorted(spellings.values(), key=cells.get_natural_sort_key)
    return pd.Categorical(texts.map(group_names), categories)


def estimate_prevalences(inputs: PrevalenceInputs) -> list[Prevalence] | None:
    """Return each class's prevalence among all rows, or None if the sample is too small."""
    if len(inputs.y_true) < MIN_SAMPLE_SIZE:
        return None
    counts = np.zeros((3, len(inputs.verified_counts)))
    if inputs.unlabeled_count:
        counts = inputs.unlabeled_count * _estimate_unlabeled_prevalences(inputs)
    # No sample measures the unverified labels, so the interval allows for any true class of theirs.
    n_unverified = inputs.unverified_counts.sum()
    bounds = np.floor(counts[1]), np.ceil(counts[2]) + n_unverified
    counts = inputs.verified_counts + np.array([counts[0] + inputs.unverified_counts, *bounds])
    n_rows = inputs.verified_counts.sum() + n_unverified + inputs.unlabeled_count
    return [Prevalence(*fractions) for fractions in (counts / n_rows).T.tolist()]


def _estimate_unlabeled_prevalences(inputs: PrevalenceInputs) -> np.ndarray:
    """Return the unlabeled rows' prevalences and their lower and upper bounds: (3, n_classes)."""
    one_hot, n_sampled = np.eye(len(inputs.verified_counts))[inputs.y_true], len(inputs.y_true)
    held_out_mean, predicted_mean = inputs.held_out_proba.mean(axis=0), inputs.proba.mean(axis=0)

    # Regress each class's centered indicator `y` on its centered held-out probability `f`. The
    # weight is that slope, shrunk toward the slope of all classes together.
    y, f = one_hot - one_hot.mean(axis=0), inputs.held_out_proba - held_out_mean
    sum_yy, sum_yf, sum_ff = (product.sum(axis=0) for product in (y * y, y * f, f * f))
    class_fractions, slopes = sum_yy / (sum_yy + _POOLING_COUNT), sum_yf / (sum_ff + 1e-9)
    pooled_slope = (sum_yf.sum() / (sum_ff.sum() + 1e-9)).clip(0, _MAX_WEIGHT)
    weights = (class_fractions * slopes + (1 - class_fractions) * pooled_slope).clip(0, _MAX_WEIGHT)

    # The fraction of each class's variance that the model leaves unexplained; 1 without data.
    residuals = ((y - weights * f) ** 2).sum(axis=0)
    pooled_ratio = min(1, residuals.sum() / sum_yy.sum()) if sum_yy.any() else 1
    prior = _PRIOR_COUNT * (n_sampled * predicted_mean).clip(max=1)
    ratios = ((residuals + prior * pooled_ratio + 1e-6) / (sum_yy + prior + 1e-6)).clip(max=1)

    estimates = (one_hot.mean(axis=0) + weights * (predicted_mean - held_out_mean)).clip(0, 1)
    estimates /= estimates.sum()
    inverse_size = 1 / n_sampled + 1 / inputs.unlabeled_count
    subset_factor = 1 / len(inputs.proba) - 1 / inputs.unlabeled_count
    variance_terms = inverse_size, ratios, weights**2 * inputs.proba.var(axis=0) * subset_factor
    high = 1 - _solve_lower_bounds(1 - estimates, *variance_terms)
    return np.array([estimates, _solve_lower_bounds(estimates, *variance_terms), high])


def _solve_lower_bounds(
    estimates: np.ndarray, inverse_size: float, ratios: np.ndarray, subset_variance: np.ndarray
) -> np.ndarray:
    """Return the prevalence t that is `CRITICAL_Z` standard errors below each of `estimates`.

    As in Wilson's interval, the standard error is evaluated at t. Its square is ``inverse_size *
    (ratios * t * (1 - t) + unseen * (estimates - t)) + subset_variance``, where the last term is
    the variance from predicting only a subset of the unlabeled rows.
    """
    weight_range = _FALSE_NEGATIVE_WEIGHT - _FALSE_POSITIVE_WEIGHT
    unseen = (1 - ratios) * (_FALSE_POSITIVE_WEIGHT + weight_range * estimates)
    # The distance d from an estimate to t solves a * d**2 - b * d - c = 0.
    a = 1 + CRITICAL_Z**2 * inverse_size * ratios
    b = CRITICAL_Z**2 * inverse_size * (ratios * (2 * estimates - 1) + unseen)
    c = CRITICAL_Z**2 * (inverse_size * ratios * estimates * (1 - estimates) + subset_variance)
    low = estimates - (b + np.sqrt(b**2 + 4 * a * c)) / (2 * a)
    positive_counts = estimates / (inverse_size * ratios)
    count_bounds = np.interp(positive_counts, _SMALL_COUNTS, _SMALL_COUNT_BOUNDS, right=np.inf)
    return np.minimum(low, count_bounds * inverse_size * ratios).clip(0, estimates)
