"""Compare the accuracy, thresholds and per-class metrics that a model reports with the truth."""

import pickle
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from comet_torch import CoMetClassifier
from comet_torch.estimator.assessment import build_assessment_inputs
from comet_torch.estimator.fit import fit_table
from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import encode_split
from comet_torch.metrics.assessment import Assessment, compute_assessment
from comet_torch.metrics.classification import compute_calibration_error
from comet_torch.metrics.inputs import AssessmentInputs
from comet_torch.metrics.intervals import AccuracyEstimate, compute_wilson_estimate
from comet_torch.metrics.per_class import LOW_RECALL
from comet_torch.models.dataset import SamplingMethod
from comet_torch.preprocessing.validation import parse_target
from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.utils.atomic_files import write_file
from experiments.label_selection import RowSelector, fit_classifier, select_rows

N_PASSES, _REVIEW_BATCH_SIZE = 5, 20
MIN_COMMON_PREVALENCE = 0.05  # A class this frequent is lost if none of its rows is found.
_HIGH_CONFIDENCE = 0.9
_MIN_UNLABELED_ROWS = 40
MIN_ACCURACIES = (0.9, 0.95)  # Selective prediction is evaluated at each.
#: A warning that most rows of a class are missed counts as false above this true recall.
FALSE_WARNING_RECALL = 0.6


def get_estimate_columns(estimate: AccuracyEstimate | None) -> dict[str, Any]:
    """Return the result columns of `estimate`, or no columns if it was withheld."""
    if not estimate:
        return {}
    return {
        "basis": estimate.basis,
        "stated": estimate.accuracy,
        "low": estimate.low,
        "high": estimate.high,
    }


def evaluate_accuracy_estimate(model: CoMetClassifier, y_true: np.ndarray) -> dict[str, Any]:
    """Return the model's accuracy estimate with its true accuracy on the unlabeled rows."""
    unlabeled_mask, assessment = model.labeled_iter_ != 0, model.assess()
    y_pred = model.transduction_[unlabeled_mask]
    correct_mask = y_pred == y_true[unlabeled_mask]
    common_classes = np.flatnonzero(np.bincount(y_true) >= MIN_COMMON_PREVALENCE * len(y_true))
    return {
        "true": correct_mask.mean(),
        "mean_confidence": assessment.mean_confidence,
        "n_lost": len(np.setdiff1d(common_classes, y_pred[correct_mask])),
        **get_estimate_columns(assessment.accuracy),
    }


def evaluate_out_of_bag_estimates(
    split: Split, selectors: Mapping[str, RowSelector]
) -> ResultRecords:
    """Evaluate the baseline estimate: a forest's out-of-bag accuracy with a Wilson interval."""
    records = []
    for name, selector in selectors.items():
        if not (selection := select_rows(split, selector)):
            continue
        frame, y_true, labeled_indices = selection[:3]
        unlabeled_mask = ~np.isin(np.arange(len(y_true)), labeled_indices)
        y_train = np.where(unlabeled_mask, -1, y_true)
        X = encode_split(replace(split, X_train=frame, y_train=y_train))[0]
        forest = RandomForestClassifier(oob_score=True, random_state=split.seed)
        forest.fit(X[labeled_indices], y_true[labeled_indices])
        true_accuracy = forest.score(X[unlabeled_mask], y_true[unlabeled_mask])
        n_labels = len(labeled_indices)
        estimate = compute_wilson_estimate(forest.oob_score_, n_labels, n_labels)
        records.append({"picking": name, "true": true_accuracy, **get_estimate_columns(estimate)})
    return records


def evaluate_review_passes(split: Split, selector: RowSelector, n_passes: int) -> ResultRecords:
    """Return one record per active learning pass.

    Its `held_out_accuracy` is measured on the initially selected labels only.
    """
    if not (selection := select_rows(split, selector)):
        return []
    frame, y_true, initial_indices, _ = selection
    reviewed_indices, records = np.zeros(0, int), []
    for pass_index in range(n_passes + 1):
        labeled_indices = np.append(initial_indices, reviewed_indices)
        model = fit_classifier(
            frame, y_true, labeled_indices, split.seed, reviewed=reviewed_indices
        )
        held_out_labels = model.held_out_proba_.loc[initial_indices].idxmax(axis=1)
        held_out_accuracy = (held_out_labels == y_true[initial_indices]).mean()
        record = {"pass": pass_index, "held_out_accuracy": held_out_accuracy}
        records.append(record | evaluate_accuracy_estimate(model, y_true))
        if (model.labeled_iter_ != 0).sum() < _REVIEW_BATCH_SIZE + _MIN_UNLABELED_ROWS:
            break
        reviewed_indices = np.append(reviewed_indices, model.suggest_review(_REVIEW_BATCH_SIZE))
    return records


def evaluate_paper_calibration(split: Split) -> ResultRecords:
    """Measure the calibration of the `paper` preset, before and after its calibrator."""
    model = CoMetClassifier("paper", "forest", unlabeled=-1, random_state=split.seed)
    with warnings.catch_warnings(action="ignore"):
        model.fit(split.X_train, split.y_train)
    records = []
    method_probas = model.cotrained_.predict_proba(split.X_test), model.predict_proba(split.X_test)
    for name, proba in zip(["two learners", "calibrated"], method_probas, strict=True):
        correct_mask = proba.argmax(axis=1) == split.y_test
        confident_mask = proba.max(axis=1) >= _HIGH_CONFIDENCE
        records.append(
            {
                "method": name,
                "calibration_error": compute_calibration_error(split.y_test, proba),
                "n_test": len(proba),
                "n_sure": int(confident_mask.sum()),
                "n_sure_and_right": int((confident_mask & correct_mask).sum()),
            }
        )
    return records


@dataclass(frozen=True)
class LabelingScenario:
    """How the labels of a run are obtained.

    The rows from `selector` are declared with `sampling_method`. Then `n_sampled` more rows are
    sampled at random.
    """

    selector: RowSelector
    n_sampled: int = 0
    sampling_method: SamplingMethod = SamplingMethod.USER_SELECTED


def evaluate_scenarios(
    split: Split, directory: Path, scenarios: Mapping[str, LabelingScenario]
) -> ResultRecords:
    """Return one record per scenario, with the reported and the true metrics.

    The assessment inputs of this split's table are cached in `directory`, so that a changed
    estimation rule can be evaluated without refitting.
    """
    records = []
    for name, scenario in scenarios.items():
        path = directory / f"{name}-{split.seed}.pickle"
        if cached_inputs := load_or_compute(path, partial(fit_scenario, split, scenario)):
            records.append({"picking": name, **evaluate_assessment(*cached_inputs)})
    return records


def load_or_compute[T](path: Path, compute: Callable[[], T]) -> T:
    """Return the value pickled at `path`. If the file is missing, `compute` creates it first."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def fit_scenario(
    split: Split, scenario: LabelingScenario
) -> tuple[AssessmentInputs, np.ndarray] | None:
    """Return a default fit's assessment inputs, and the true classes of the unlabeled rows."""
    if not (selection := select_rows(split, scenario.selector, scenario.n_sampled)):
        return None
    frame, y_true, labeled_indices, sampled_indices = selection
    sampling_methods = np.full(len(y_true), scenario.sampling_method)
    sampling_methods[sampled_indices] = SamplingMethod.RANDOM
    unlabeled_mask = ~np.isin(np.arange(len(y_true)), np.append(labeled_indices, sampled_indices))
    target = parse_target(frame, pd.Series(np.where(unlabeled_mask, -1, y_true)), -1, False)
    estimator = CoMetClassifier(n_rounds=0, random_state=split.seed, n_jobs=1)
    fitted = fit_table(estimator, frame, target, sampling_methods)
    return build_assessment_inputs(fitted, unlabeled_mask), y_true[unlabeled_mask]


def evaluate_assessment(inputs: AssessmentInputs, y_true: np.ndarray) -> dict[str, Any]:
    """Compare the assessment of `inputs` with `y_true`, the classes of the unlabeled rows."""
    assessment = compute_assessment(inputs)
    y_pred = inputs.classes[inputs.predictions.class_indices]
    correct_mask, estimate = y_pred == y_true, assessment.accuracy
    record = {"true": correct_mask.mean(), **get_estimate_columns(estimate)}
    for min_accuracy in MIN_ACCURACIES:
        min_confidence = assessment.evidence.promise(min_accuracy).min_confidence
        kept_mask = inputs.predictions.confidence >= min_confidence
        record[f"kept_{min_accuracy}"] = kept_mask.mean()
        record[f"right_{min_accuracy}"] = (
            correct_mask[kept_mask].mean() if kept_mask.any() else None
        )
    return (
        record
        | _count_covered_class_metrics(assessment, y_pred, y_true)
        | _count_recall_warnings(assessment, y_pred, y_true)
    )


def _count_covered_class_metrics(
    assessment: Assessment, y_pred: np.ndarray, y_true: np.ndarray
) -> dict[str, int]:
    """Count the reported precisions and recalls, and those whose interval covers the truth."""
    is_covered = [
        rate.low <= (y_pred == y_true)[mask].mean() <= rate.high
        for name, metrics in assessment.per_class.items()
        for rate, mask in ((metrics.precision, y_pred == name), (metrics.recall, y_true == name))
        if rate and mask.any()
    ]
    return {"n_rates": len(is_covered), "n_rates_held": int(sum(is_covered))}


def _count_recall_warnings(
    assessment: Assessment, y_pred: np.ndarray, y_true: np.ndarray
) -> dict[str, int]:
    """Count the warned classes and the mostly missed ones, by true recall on the unlabeled rows."""
    recall = pd.Series(y_pred == y_true).groupby(y_true).mean().reindex(list(assessment.per_class))
    warned_mask = np.array([metrics.is_mostly_missed for metrics in assessment.per_class.values()])
    measured_mask = np.array([bool(metrics.recall) for metrics in assessment.per_class.values()])
    missed_mask = recall < LOW_RECALL
    return {
        "n_warnings": int(warned_mask.sum()),
        "n_false_warnings": int((warned_mask & (recall > FALSE_WARNING_RECALL)).sum()),
        "n_missed": int(missed_mask.sum()),
        "n_missed_warned": int((missed_mask & warned_mask).sum()),
        "n_missed_unmeasured": int((missed_mask & ~measured_mask).sum()),
    }
