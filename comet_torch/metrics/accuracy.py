"""Estimate the accuracy on the unlabeled rows, and the threshold for selective prediction.

docs/accuracy.md gives the equations.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import beta, binom

from comet_torch.metrics import intervals
from comet_torch.metrics.inputs import AssessmentInputs
from comet_torch.metrics.intervals import SAMPLE_BASIS, AccuracyEstimate, compute_wilson_estimate
from comet_torch.metrics.selection_bias import EvaluationSet

# The model's confidence is informative too, so the calibration gap is shrunk toward zero: by this
# fraction, and by at most this amount. Chosen on the tuning suite.
_SHRINKAGE_FRACTION, _MAX_SHRINKAGE = 0.25, 0.015
_DESIGN_EFFECT = 1.15  # Folds share training rows, so their errors vary more than independent ones.
# The fraction of the folds' overconfidence that is added to the pessimism bias. Chosen on the
# tuning suite: with the top of a sorted table and a sample of 40, the true accuracy was above the
# interval in 15% of runs.
_OVERCONFIDENCE_FRACTION = 0.5
# Calibration fits one offset per class to the held-out labels, which gains about this many correct
# labels for each class beyond two. On the tuning suite, that bias levels off at two points.
_CALIBRATION_GAIN_PER_CLASS, _MAX_CALIBRATION_BIAS = 0.25, 0.02
_MIN_SELECTED_LABELS = 10
_ALPHA = 1 - intervals.CONFIDENCE_LEVEL
_MIN_POWER = 0.7
_EXTRA_SAMPLE_SIZES = np.arange(10, 5001, 10)


class IntervalAdjustments(NamedTuple):
    """Bounds on the systematic error of the held-out accuracy, as fractions of the rows.

    `optimism_bias` extends the confidence interval downward, and `pessimism_bias` upward.
    """

    optimism_bias: float = 0.0
    pessimism_bias: float = 0.0


def compute_interval_adjustments(
    inputs: AssessmentInputs, evaluation_set: EvaluationSet
) -> IntervalAdjustments:
    """Return how far the held-out accuracy may overstate and understate the model's accuracy."""
    labeled, mask = inputs.labeled, evaluation_set.mask
    if not mask.any() or not len(inputs.proba):
        return IntervalAdjustments()
    # A label that was changed to the model's prediction leaks the other labels into training, so
    # the folds score too well on those, even against the first annotations.
    relabeled_fraction = labeled.relabeled_mask[mask].mean()
    calibration_bias = _CALIBRATION_GAIN_PER_CLASS * (len(inputs.classes) - 2) / mask.sum()
    optimism_bias = relabeled_fraction + min(calibration_bias, _MAX_CALIBRATION_BIAS)

    # Each fold lacks a part of the labels, which matters only if a few labels cover many rows.
    # The model averages its folds, some of which never saw a rare class. So it is less confident
    # of that class than the folds were on the held-out rows, and yet as accurate.
    fold_confidence = labeled.predictions.confidence[mask].mean()
    rare_fraction = np.mean(inputs.label_counts[labeled.y_true[mask]] < inputs.n_folds)
    pessimism_bias = rare_fraction * max(0, fold_confidence - inputs.predictions.confidence.mean())
    if evaluation_set.bias:  # The user's rows cover one region, and the sample all the others.
        overconfidence = fold_confidence - labeled.correct_mask[mask].mean()
        pessimism_bias += _OVERCONFIDENCE_FRACTION * max(0, overconfidence)
    return IntervalAdjustments(float(optimism_bias), float(pessimism_bias))


@dataclass(frozen=True)
class SelectiveThreshold:
    """The confidence threshold at which the kept predictions reach a requested accuracy.

    Attributes
    ----------
    min_confidence : float
        Keep the rows with at least this confidence. It is infinite if no row can be kept.
    n_more_labels : int or None
        About how many more sampled labels would allow many more rows to be kept. None if the
        sample size is not the limit.
    accuracy : AccuracyEstimate or None
        The accuracy of the kept rows. None if no row is kept.
    """

    min_confidence: float
    n_more_labels: int | None
    accuracy: AccuracyEstimate | None


@dataclass(frozen=True)
class AccuracyEstimator:
    """Estimates the accuracy on the unlabeled rows from the evaluation set's held-out predictions.

    A row's confidence is the model's probability of the class that it predicts.

    Attributes
    ----------
    correct_mask, held_out_confidence : ndarray of shape (n_counted,)
        For each row of the evaluation set, whether its held-out prediction is correct, and its
        confidence. Duplicate rows occur once.
    confidence : ndarray of shape (n_unlabeled,)
        The confidence on each unlabeled row.
    n_sampled : int
        How many rows of the evaluation set were drawn at random.
    chance_accuracy : float, default=0.0
        The accuracy that the predictions would have if they were shuffled.
    adjustments : IntervalAdjustments
        These widen the interval of `estimate_accuracy`.
    """

    correct_mask: np.ndarray
    held_out_confidence: np.ndarray
    confidence: np.ndarray
    n_sampled: int
    chance_accuracy: float = 0.0
    adjustments: IntervalAdjustments = field(default_factory=IntervalAdjustments)

    @property
    def basis(self) -> intervals.Basis | None:
        """The basis of the estimates, or None if the evaluation set is too small for any."""
        return intervals.get_basis(len(self.correct_mask), self.n_sampled)

    def estimate_accuracy(self) -> AccuracyEstimate | None:
        """Return the accuracy of all predictions, or None if the evaluation set is too small."""
        if not self.basis:
            return None
        lowered, estimate, raised = (
            self._estimate_subset(slice(None), self.confidence + shift, self.chance_accuracy)
            for shift in (-self.adjustments.optimism_bias, 0, self.adjustments.pessimism_bias)
        )
        return replace(estimate, low=lowered.low, high=raised.high)

    def estimate_selective_accuracy(self, min_confidence: float) -> AccuracyEstimate | None:
        """Return the accuracy of the predictions with at least `min_confidence`.

        It is None if no unlabeled row, or fewer than 10 held-out rows, have that confidence.
        """
        held_out_mask = self.held_out_confidence >= min_confidence
        kept_confidence = self.confidence[self.confidence >= min_confidence]
        if not self.basis or held_out_mask.sum() < _MIN_SELECTED_LABELS or not len(kept_confidence):
            return None
        return self._estimate_subset(held_out_mask, kept_confidence)

    def promise(self, accuracy: float) -> SelectiveThreshold:
        """Return the threshold at which the kept predictions reach `accuracy` with 90% confidence.

        This is selective prediction: it keeps as many of the most confident rows as it can.
        Without a random sample, it keeps none.
        """
        if self.basis != SAMPLE_BASIS:
            return SelectiveThreshold(np.inf, intervals.MIN_SAMPLE_SIZE - self.n_sampled, None)
        ranked_confidence = np.sort(self.confidence)[::-1]
        accepted_indices = self._run_fixed_sequence_test(accuracy)
        n_kept = self._count_kept_rows(accuracy, ranked_confidence, accepted_indices)
        n_more_labels = self._count_missing_labels(accuracy, ranked_confidence, n_kept)
        if not n_kept:
            return SelectiveThreshold(np.inf, n_more_labels, None)
        estimate = self._estimate_subset(accepted_indices, ranked_confidence[:n_kept])
        threshold = float(ranked_confidence[n_kept - 1])
        return SelectiveThreshold(threshold, n_more_labels, estimate.raise_lower_bound(accuracy))

    def _estimate_subset(
        self, subset: np.ndarray | slice, confidence: np.ndarray, min_estimate: float = 0.0
    ) -> AccuracyEstimate:
        """Return the mean of `confidence`, plus the calibration gap of the held-out `subset`.

        This is prediction-powered inference (Angelopoulos et al., 2023). The interval is for the
        very rows that have `confidence`, so it is wider if they are few. Without a sample, the
        point estimate is the held-out accuracy instead.

        `min_estimate` is a floor for the estimate and its upper bound.
        """
        score, n_labels = float(self.correct_mask[subset].mean()), len(self.correct_mask[subset])
        compute_estimate = partial(compute_wilson_estimate, basis=self.basis or SAMPLE_BASIS)
        if not len(confidence):
            return compute_estimate(score, n_labels, n_labels / _DESIGN_EFFECT)
        accuracy = float(np.clip(confidence.mean() + self._compute_calibration_gap(subset), 0, 1))
        n_effective = 1 / (_DESIGN_EFFECT / n_labels + 1 / len(confidence))
        # With uninformative features, the folds can score far below chance, and the model does not.
        estimate = compute_estimate(max(accuracy, min_estimate), n_labels, n_effective)
        low, high = compute_estimate(accuracy, n_labels, n_effective).low, estimate.high
        if self.basis == SAMPLE_BASIS:
            return replace(estimate, low=low)
        return replace(estimate, accuracy=score, low=min(low, score), high=max(high, score))

    def _compute_calibration_gap(self, subset: np.ndarray | slice) -> float:
        """Return the held-out `subset`'s accuracy minus its mean confidence, after shrinkage."""
        gap = self.correct_mask[subset].mean() - self.held_out_confidence[subset].mean()
        return float(gap - np.clip(_SHRINKAGE_FRACTION * gap, -_MAX_SHRINKAGE, _MAX_SHRINKAGE))

    def _run_fixed_sequence_test(self, accuracy: float) -> np.ndarray:
        """Return the indices of the most confident held-out rows that together show `accuracy`.

        As in Learn then Test (Angelopoulos et al., 2021), ever larger sets of the most confident
        rows are tested until one fails. The first is the set with the highest power according to
        the confidences alone, so that the order of the tests does not depend on the labels.
        """
        order = np.argsort(-self.held_out_confidence, kind="stable")
        sizes = np.arange(1, len(order) + 1)
        error_rates = _compute_running_mean(1 - self.held_out_confidence[order])
        start = int(_compute_power(sizes, error_rates, accuracy).argmax())
        passed_mask = np.cumsum(~self.correct_mask[order]) <= _get_max_errors(sizes, accuracy)
        n_passed = int(np.cumprod(passed_mask[start:]).sum())
        return order[: start + n_passed if n_passed else 0]

    def _count_kept_rows(
        self, accuracy: float, ranked_confidence: np.ndarray, accepted_indices: np.ndarray
    ) -> int:
        """Return how many unlabeled rows to keep: at most the accepted fraction of held-out rows.

        The accepted rows' lower bound (Clopper and Pearson, 1934) exceeds `accuracy` by a margin,
        and the kept rows' mean confidence may be below theirs by no more than that. On the tuning
        suite this loses no row of a whole table. Of the rows that an earlier threshold rejected it
        keeps 3%, where the point estimate alone would keep 19% and fail in a quarter of the runs.
        """
        if (n_accepted := len(accepted_indices)) < _MIN_SELECTED_LABELS:
            return 0
        n_rows, n_labels = len(ranked_confidence), len(self.correct_mask)
        max_count = n_rows if n_accepted == n_labels else n_rows * n_accepted // (n_labels + 1)
        n_correct = self.correct_mask[accepted_indices].sum()
        lower_bound = beta.ppf(_ALPHA, n_correct, n_accepted - n_correct + 1)
        bound_gap = lower_bound - self.held_out_confidence[accepted_indices].mean()
        # With thousands of labels the bound can exceed the point estimate, which must hold too.
        gap = min(bound_gap, self._compute_calibration_gap(accepted_indices))
        reached_mask = _compute_running_mean(ranked_confidence) + gap >= accuracy
        if (n_kept := min(max_count, int(reached_mask.sum()))) == n_rows:
            return n_kept
        # Rows that tie with the first rejected row are rejected too.
        return int((ranked_confidence > ranked_confidence[n_kept]).sum())

    def _count_missing_labels(
        self, accuracy: float, ranked_confidence: np.ndarray, n_kept: int
    ) -> int | None:
        """Return how many more sampled labels would keep half of the rows that reach `accuracy`.

        This assumes that the model has its estimated accuracy. The result is None if `n_kept` is
        that many already, or if no sample size is enough.
        """
        estimate, n_rows = self.estimate_accuracy(), len(ranked_confidence)
        error_rates = _compute_running_mean(1 - ranked_confidence)
        if estimate and n_rows:
            if (overconfidence := ranked_confidence.mean() - estimate.accuracy) >= 0:
                error_rates += overconfidence
            else:  # Unlike a shift, scaling keeps the rates above zero.
                error_rates *= (1 - estimate.accuracy) / error_rates[-1]
        if n_kept >= (target_count := int((error_rates <= 1 - accuracy).sum()) // 2):
            return None
        sizes = (len(self.correct_mask) + _EXTRA_SAMPLE_SIZES) * target_count // n_rows
        power = _compute_power(sizes, error_rates[target_count - 1], accuracy)
        sufficient_mask = (power >= _MIN_POWER) & (n_rows > _EXTRA_SAMPLE_SIZES)
        return int(_EXTRA_SAMPLE_SIZES[sufficient_mask][0]) if sufficient_mask.any() else None


def _compute_running_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of each prefix of `values`."""
    return np.cumsum(values) / np.arange(1, len(values) + 1)


def _get_max_errors(sizes: np.ndarray, accuracy: float) -> np.ndarray:
    """Return the most errors in `sizes` labels that pass a binomial test of `accuracy`, or -1."""
    return binom.ppf(_ALPHA, sizes, 1 - accuracy) - 1


def _compute_power(sizes: np.ndarray, error_rates: np.ndarray, accuracy: float) -> np.ndarray:
    """Return the probability that `sizes` labels with true `error_rates` show `accuracy`."""
    return binom.cdf(_get_max_errors(sizes, accuracy), sizes, np.clip(error_rates, 0, 1))
