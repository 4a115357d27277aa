"""Assess a model's predictions: the accuracy, per-class metrics and class prevalences."""

from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.metrics import formatting, prevalence
from comet_torch.metrics.accuracy import AccuracyEstimator, compute_interval_adjustments
from comet_torch.metrics.inputs import AssessmentInputs, HeldOutLabels, PopulationLabels
from comet_torch.metrics.intervals import AccuracyEstimate
from comet_torch.metrics.per_class import ClassMetrics, compute_class_metrics
from comet_torch.metrics.selection_bias import select_evaluation_set

# Fewer sampled rows that move into a class may be accepted predictions of a rare class.
_MIN_RELABELED_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The estimated quality of a fitted model's predictions for the unlabeled rows.

    `CoMetClassifier.assess` and `Labeler.assess` return it. The estimates come from held-out
    predictions on the *evaluation set*: the labeled rows that were sampled at random, and those
    that the user selected unless a test finds selection bias. A notebook displays it as tables.

    Attributes
    ----------
    accuracy : AccuracyEstimate or None
        The accuracy with its 90% confidence interval. None while `n_counted` is below 20.
    n_counted : int
        The number of labels in the evaluation set.
    n_sampled : int
        How many of those were drawn at random.
    bias : str or None
        The selection bias for which labels are excluded from the evaluation set, if any are.
    majority_accuracy : float or None
        The accuracy of always predicting the evaluation set's most frequent class. None if
        `accuracy` is None.
    mean_confidence : float or None
        The model's mean probability of its predicted classes. It tracks the model's progress, but
        is no measured accuracy. None if no row is unlabeled.
    per_class : dict of ClassMetrics
        Each class's precision, recall, prevalence and counts. The precision and the recall are
        None if `accuracy` is None.
    confusion : DataFrame of shape (n_classes, n_classes)
        The confusion matrix of the evaluation set, with a row for each true class and a column
        for each held-out prediction. All zeros if `accuracy` is None.
    evidence : AccuracyEstimator
        For selective prediction: ``evidence.promise(p)`` returns the confidence threshold at
        which the kept rows reach the accuracy `p`.
    groups : dict of GroupPrevalences
        The class prevalences in each group of rows. Empty unless `by` was passed.

    Examples
    --------
    >>> import numpy as np
    >>> from comet_torch import CoMetClassifier
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = np.where(np.arange(300) < 60, X[:, 0] > 0, -1)
    >>> assessment = CoMetClassifier().fit(X, y, sampled=y >= 0).assess()
    >>> assessment.accuracy.basis, assessment.n_counted
    ('sample', 60)
    >>> assessment.accuracy.low > assessment.majority_accuracy
    True
    """

    accuracy: AccuracyEstimate | None
    n_counted: int
    n_sampled: int
    bias: str | None
    majority_accuracy: float | None
    mean_confidence: float | None
    per_class: dict[Any, ClassMetrics]
    confusion: pd.DataFrame
    evidence: AccuracyEstimator = field(repr=False)
    groups: dict[str, prevalence.GroupPrevalences] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        accuracy, per_class, clause = self.accuracy, self.per_class, "not measured without a sample"
        sentences = formatting.list_warnings(accuracy, self.majority_accuracy, per_class)
        if self.bias:
            sentences.insert(0, formatting.describe_selection_bias(self.bias, accuracy))
        if accuracy:
            clause = formatting.describe_estimate(accuracy)
            sentences.append(formatting.describe_unmeasured_classes(per_class) or "")
        paragraphs = [f"<b>Accuracy:</b> {escape(clause)}.", *map(escape, filter(None, sentences))]
        text = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
        tables = formatting.format_metrics_html(accuracy, per_class, self.groups)
        return f'<div class="{formatting.NO_MATHJAX_CLASSES}">{text}</div>{tables}'


def compute_assessment(
    inputs: AssessmentInputs, population: PopulationLabels | None = None
) -> Assessment:
    """Return the assessment of `inputs.predictions`. Prevalences need a `population`."""
    if population:
        inputs = replace(inputs, labeled=_apply_added_classes(inputs, population))
    classes, labeled, (y_pred, confidence) = inputs.classes, inputs.labeled, inputs.predictions
    evaluation_set = select_evaluation_set(labeled, classes.tolist())
    evaluation_mask, held_out_arrays = evaluation_set.mask, (labeled.y_true, *labeled.predictions)
    y_true, y_held_out, held_out_confidence = (array[evaluation_mask] for array in held_out_arrays)
    n_matching_pairs = np.bincount(y_true, minlength=len(classes))[y_pred].sum()
    estimator = AccuracyEstimator(
        correct_mask=y_held_out == y_true,
        held_out_confidence=held_out_confidence,
        confidence=confidence,
        n_sampled=evaluation_set.n_sampled,
        chance_accuracy=float(n_matching_pairs / max(1, len(y_true) * len(y_pred))),
        adjustments=compute_interval_adjustments(inputs, evaluation_set),
    )
    confusion, majority_accuracy = np.zeros((len(classes), len(classes)), int), None
    if estimator.basis:
        np.add.at(confusion, (y_true, y_held_out), 1)
        majority_accuracy = float(confusion.sum(axis=1).max() / len(y_true))
    per_class = {
        name: compute_class_metrics(i, int(inputs.label_counts[i]), confusion, inputs.proba, y_pred)
        for i, name in enumerate(classes.tolist())
    }
    groups = {}
    if population:
        # Only sampled rows are used: no test can show that the user's selection favors no class.
        sampled_mask = evaluation_mask & ~labeled.user_selected_mask
        all_mask = np.ones(len(population.class_indices), bool)
        table = _estimate_group_prevalences(inputs, population, sampled_mask, all_mask)
        for name, share in (table.shares or {}).items():
            row_count = round(share.value * table.n_rows)
            per_class[name] = replace(per_class[name], share=share, n_expected=row_count)
        if population.groups is not None:
            for group_index, name in enumerate(population.groups.categories):
                mask = population.groups.codes == group_index
                groups[name] = _estimate_group_prevalences(inputs, population, sampled_mask, mask)
    return Assessment(
        accuracy=estimator.estimate_accuracy(),
        n_counted=len(y_true),
        n_sampled=evaluation_set.n_sampled,
        bias=evaluation_set.bias,
        majority_accuracy=majority_accuracy,
        mean_confidence=float(confidence.mean()) if len(confidence) else None,
        per_class=per_class,
        confusion=pd.DataFrame(confusion, classes, classes),
        evidence=estimator,
        groups=groups,
    )


def _get_current_labels(labeled: HeldOutLabels, population: PopulationLabels) -> np.ndarray:
    """Return the class index of each labeled row's current label."""
    table_labels = population.class_indices[population.labeled_indices]
    return np.where(labeled.relabeled_mask, table_labels, labeled.y_true)


def _apply_added_classes(inputs: AssessmentInputs, population: PopulationLabels) -> HeldOutLabels:
    """Replace a first annotation by the current label, if that label's class was added later.

    Annotations have no order across rows, so a class counts as added later if it got more rows by
    relabeling than by first annotations. `relabeled_mask` is unchanged, so the accuracy's interval
    still allows for every relabeled row having followed the model.
    """
    labeled, n_classes = inputs.labeled, len(inputs.classes)
    y_current = _get_current_labels(labeled, population)
    unassisted_mask = labeled.user_selected_mask | labeled.drawn_mask
    first_counts = np.bincount(labeled.y_true[unassisted_mask], minlength=n_classes)
    moved_mask = unassisted_mask & labeled.relabeled_mask
    moved_counts = np.bincount(y_current[moved_mask], minlength=n_classes)
    added_mask = (moved_counts >= _MIN_RELABELED_COUNT) & (moved_counts > first_counts)
    return replace(labeled, y_true=np.where(added_mask[y_current], y_current, labeled.y_true))


def _estimate_group_prevalences(
    inputs: AssessmentInputs,
    population: PopulationLabels,
    sampled_mask: np.ndarray,
    group_mask: np.ndarray,
) -> prevalence.GroupPrevalences:
    """Return the class prevalences among the table's rows in `group_mask`.

    The estimates use the current labels. A correction may have followed the model, so each interval
    also covers the interval from the first annotations. `sampled_mask` has the shape (n_labeled,).
    """
    sampled_mask = sampled_mask & group_mask[population.labeled_indices]
    labels, unverified_mask = population.class_indices, population.unverified_mask
    verified_mask, n_classes = (labels >= 0) & ~unverified_mask, len(inputs.classes)
    current_inputs = prevalence.PrevalenceInputs(
        verified_counts=np.bincount(labels[group_mask & verified_mask], minlength=n_classes),
        unverified_counts=np.bincount(labels[group_mask & unverified_mask], minlength=n_classes),
        y_true=_get_current_labels(inputs.labeled, population)[sampled_mask],
        held_out_proba=population.held_out_proba[sampled_mask],
        proba=inputs.proba[group_mask[population.unlabeled_indices]],
        unlabeled_count=int((labels[group_mask] < 0).sum()),
    )
    first_inputs = current_inputs._replace(y_true=inputs.labeled.y_true[sampled_mask])
    current, first = map(prevalence.estimate_prevalences, (current_inputs, first_inputs))
    shares = None
    if current and first:
        shares = {
            name: replace(share, low=min(share.low, other.low), high=max(share.high, other.high))
            for name, share, other in zip(inputs.classes.tolist(), current, first, strict=True)
        }
    return prevalence.GroupPrevalences(int(group_mask.sum()), int(sampled_mask.sum()), shares)
