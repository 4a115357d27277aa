"""Assessments of synthetic predictions, built without a fit."""

import numpy as np

from comet_torch.metrics.assessment import compute_assessment
from comet_torch.metrics.inputs import AssessmentInputs, HeldOutLabels, PredictedLabels


def make_held_out_labels(y_true, y_pred, confidence, is_sampled=True):
    """Return labels that are all sampled or all user-selected, and in which no test finds bias."""
    all_mask = np.ones(len(y_true), bool)
    return HeldOutLabels(
        y_true=y_true,
        relabeled_mask=~all_mask,
        predictions=PredictedLabels(y_pred, np.full(len(y_true), confidence)),
        user_selected_mask=~all_mask if is_sampled else all_mask,
        sampled_mask=all_mask if is_sampled else ~all_mask,
        partial_sample_mask=~all_mask,
        user_selected_tests=[],
        partial_sample_tests=[],
    )


def make_assessment(confusion, is_sampled=True, unlabeled_count=2000):
    """Return an assessment with the matrix `confusion`, for the classes "a", "b" and so on.

    On every row, the confidence equals the held-out accuracy.
    """
    confusion = np.array(confusion)
    class_count, label_counts = len(confusion), confusion.sum(axis=1)
    y_true, y_pred = np.divmod(np.repeat(np.arange(confusion.size), confusion.ravel()), class_count)
    confidence = np.full(unlabeled_count, np.mean(y_true == y_pred))
    inputs = AssessmentInputs(
        classes=np.array(list("abcdef"[:class_count])),
        label_counts=label_counts,
        labeled=make_held_out_labels(y_true, y_pred, confidence[0], is_sampled),
        predictions=PredictedLabels(np.resize(y_pred, unlabeled_count), confidence),
        proba=np.tile(label_counts / label_counts.sum(), (unlabeled_count, 1)),
        n_folds=5,
    )
    return compute_assessment(inputs)
