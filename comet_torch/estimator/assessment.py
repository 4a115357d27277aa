"""Assess a fitted table: collect its held-out predictions, and test its labels for bias."""

import numpy as np
import pandas as pd

from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.metrics import inputs
from comet_torch.metrics.assessment import Assessment, compute_assessment
from comet_torch.metrics.inputs import AssessmentInputs, HeldOutLabels, PopulationLabels
from comet_torch.metrics.selection_bias import CrossValidatedRows, run_bias_tests
from comet_torch.models.base import cached_method
from comet_torch.models.dataset import N_FOLDS, FoldTargets, SamplingMethod
from comet_torch.models.tabular.ensemble import Ensemble
from comet_torch.utils.parallel import limit_threads

_MAX_TEST_ROWS = 1000  # On each side of the bias tests. More rows add time but no useful power.
_MIN_REFERENCE_ROWS = 10


def assess_rows(
    fitted: FittedTable, unlabeled_mask: np.ndarray, population: PopulationLabels | None = None
) -> Assessment:
    """Return the assessment of the labels predicted for the rows in `unlabeled_mask`.

    With a `population`, it includes each class's prevalence.
    """
    return compute_assessment(build_assessment_inputs(fitted, unlabeled_mask), population)


def build_assessment_inputs(fitted: FittedTable, unlabeled_mask: np.ndarray) -> AssessmentInputs:
    """Return all the evidence about the labels predicted for the rows in `unlabeled_mask`."""
    labels, table, proba = fitted.labels, fitted.table, fitted.proba[unlabeled_mask]
    rows = table.labeled_indices[table.targets.sampling_methods != SamplingMethod.OTHER_FILE]
    label_counts = np.bincount(labels.class_indices[rows], minlength=len(labels.classes))
    held_out, predictions = _build_held_out_labels(fitted), fitted.predict_classes(proba)
    return AssessmentInputs(labels.classes, label_counts, held_out, predictions, proba, N_FOLDS)


def build_population_labels(fitted: FittedTable, unlabeled_mask: np.ndarray) -> PopulationLabels:
    """Return the fitted table as the population whose class prevalences are to be estimated."""
    return PopulationLabels(
        class_indices=fitted.labels.class_indices,
        unverified_mask=np.zeros(len(unlabeled_mask), bool),
        labeled_indices=fitted.table.labeled_indices,
        unlabeled_indices=np.flatnonzero(unlabeled_mask),
        held_out_proba=_predict_weighted_held_out(fitted),
    )


def _predict_weighted_held_out(fitted: FittedTable) -> np.ndarray:
    return fitted.labels.target_type.reweight_proba(fitted.predict_held_out(), fitted.class_weights)


@cached_method
def _build_held_out_labels(fitted: FittedTable) -> HeldOutLabels:
    """Return the labeled rows' held-out predictions, sampling masks and bias test results."""
    targets, y_true = fitted.table.targets, fitted.initial_class_indices
    methods = np.where(y_true < 0, SamplingMethod.MODEL_SELECTED, targets.sampling_methods)
    user_mask = methods == SamplingMethod.USER_SELECTED
    user_mask[user_mask] = ~pd.Series(targets.duplicate_groups[user_mask]).duplicated()
    sampled_mask = methods == SamplingMethod.RANDOM
    partial_mask = methods == SamplingMethod.PARTIAL_SAMPLE
    drawn_mask = sampled_mask | partial_mask
    return HeldOutLabels(
        y_true=y_true,
        relabeled_mask=y_true != fitted.labels.class_indices[fitted.table.labeled_indices],
        predictions=fitted.predict_classes(_predict_weighted_held_out(fitted)),
        user_selected_mask=user_mask,
        sampled_mask=sampled_mask,
        partial_sample_mask=partial_mask,
        user_selected_tests=_test_selection(fitted, user_mask) if user_mask.any() else [],
        partial_sample_tests=_test_selection(fitted, drawn_mask) if partial_mask.any() else [],
    )


@limit_threads()
def _test_selection(fitted: FittedTable, tested_mask: np.ndarray) -> list[inputs.BiasTestResult]:
    """Test whether the labeled rows in `tested_mask` differ from the rest of the table.

    An ensemble is cross-validated on the tested labels. Every row, labeled or not, is scored by a
    fold that did not see it, so under random sampling both groups have the same distribution.
    """
    table, labels = fitted.table, fitted.labels
    pool = np.arange(len(table.targets), len(table.row_indices))[:_MAX_TEST_ROWS]
    # Rows that were labeled later belong to the rest of the table, and are subsampled like it.
    earlier_methods = [SamplingMethod.USER_SELECTED, SamplingMethod.OTHER_FILE]
    later = np.flatnonzero(~np.isin(table.targets.sampling_methods, earlier_methods) & ~tested_mask)
    rate = len(pool) / max(int(labels.unlabeled_mask.sum()), 1)
    reference = np.append(pool, later[: round(rate * len(later))])
    if len(reference) < _MIN_REFERENCE_ROWS:
        return []
    tested = np.flatnonzero(tested_mask)[:_MAX_TEST_ROWS]
    # Classes are numbered by first appearance in the table, so that their names have no effect.
    y_true = fitted.initial_class_indices[tested]
    present = pd.unique(y_true[table.labeled_indices[tested].argsort()])
    y_true, classes = pd.Index(present).get_indexer(y_true), labels.classes[present].tolist()
    if len(classes) < 2:
        return [inputs.BiasTestResult("one class", 0, f"are all of the class {classes[0]!r}")]
    targets = FoldTargets.assign_folds(y_true)
    features = table.features.take(np.append(tested, reference))
    folds = np.append(targets.fold_indices, np.arange(len(reference)) % N_FOLDS)
    ensemble = Ensemble(table.features.take(tested), targets, table.seed)
    proba = ensemble.predict_out_of_fold(features, folds)
    rows = CrossValidatedRows(y_true, features.values, features.rescaled, folds, proba)
    column_names = fitted.columns.index[table.featurizer.encoder.source_indices].tolist()
    return run_bias_tests(rows, classes, column_names)
