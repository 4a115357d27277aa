"""Per-class precision and recall, with confidence intervals."""

from dataclasses import dataclass

import numpy as np

from comet_torch.metrics.intervals import compute_wilson_estimate
from comet_torch.metrics.prevalence import Prevalence

#: Below this recall, most rows of a class are missed.
LOW_RECALL = 0.5
# On the tuning suite, a rate from 5 to 9 labels is off by 30 points one time in 11, and a rate from
# 10 to 14 labels one time in 90.
MIN_RATE_LABELS = 10
# Chosen on the tuning suite. The folds share a class's few labels, so their errors are correlated.
_DESIGN_EFFECT = 1.5


@dataclass(frozen=True)
class RateEstimate:
    """A precision or a recall, with its 90% confidence interval.

    Attributes
    ----------
    value : float
        The rate on the held-out labels.
    low, high : float
        The bounds of the interval.
    n : int
        The number of held-out labels in the rate's denominator.
    """

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclass(frozen=True, kw_only=True)
class ClassMetrics:
    """The label counts and the estimated metrics of one class.

    Attributes
    ----------
    n_given, n_predicted : int
        The rows that the user labeled with this class, and those that the model predicts it for.
    n_expected : int or None
        `share` as a number of rows. None without a sample.
    precision, recall : RateEstimate or None
        Each is None if the evaluation set has too few labels to measure it.
    is_mostly_missed : bool
        Whether the whole interval of `recall` is below 0.5, and the labeled rows do not make up
        for that.
    share : Prevalence or None
        The class's prevalence among all rows. None without a sample.
    """

    n_given: int
    n_predicted: int
    n_expected: int | None = None
    precision: RateEstimate | None
    recall: RateEstimate | None
    is_mostly_missed: bool
    share: Prevalence | None = None


def compute_class_metrics(
    class_index: int, label_count: int, confusion: np.ndarray, proba: np.ndarray, y_pred: np.ndarray
) -> ClassMetrics:
    """Return the metrics of one class, without its prevalence.

    label_count : the number of rows that the user labeled with this class
    confusion : (n_classes, n_classes) held-out counts, with a row for each true class
    proba, y_pred : (n_unlabeled, n_classes) and (n_unlabeled,), for the unlabeled rows
    """
    true_positive_count, support = confusion[class_index, class_index], confusion[class_index].sum()
    n_predicted = int((y_pred == class_index).sum())
    precision = _estimate_rate(true_positive_count, confusion[:, class_index].sum(), n_predicted)
    recall = _estimate_rate(true_positive_count, support, proba[:, class_index].sum())
    is_mostly_missed = False
    if recall and recall.high < LOW_RECALL:
        # A search may have labeled most rows of a rare class, whatever the model's recall is.
        class_size = support * (1 + len(proba) / confusion.sum())
        missed_count = (class_size - label_count) * (1 - recall.value)
        is_mostly_missed = bool(missed_count > LOW_RECALL * class_size)
    return ClassMetrics(
        n_given=label_count,
        n_predicted=n_predicted,
        precision=precision if precision and precision.n >= MIN_RATE_LABELS else None,
        recall=recall if support >= MIN_RATE_LABELS or is_mostly_missed else None,
        is_mostly_missed=is_mostly_missed,
    )


def _estimate_rate(n_correct: int, n_labels: int, n_rows: float) -> RateEstimate | None:
    """Return `n_correct / n_labels` with its interval, or None if `n_labels` is 0.

    The interval is for the rate on `n_rows` unlabeled rows, so it is wider if they are few.
    """
    if not n_labels:
        return None
    n_effective = float(1 / (_DESIGN_EFFECT / n_labels + (1 / n_rows if n_rows >= 1 else 0)))
    estimate = compute_wilson_estimate(float(n_correct / n_labels), int(n_labels), n_effective)
    return RateEstimate(estimate.accuracy, estimate.low, estimate.high, estimate.n)
