"""Which labels form the evaluation set, and when they are enough for an estimate."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from comet_torch import CoMetClassifier
from comet_torch.estimator.assessment import assess_rows
from comet_torch.estimator.fit import fit_table
from comet_torch.metrics.assessment import compute_assessment
from comet_torch.metrics.inputs import AssessmentInputs, BiasTestResult, PredictedLabels
from comet_torch.models.dataset import SamplingMethod
from comet_torch.preprocessing.validation import parse_target
from tests.assessments import make_held_out_labels
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table(500, separation=1.0)
ROWS = np.arange(len(Y_TRUE))
USER_SELECTED, RANDOM = SamplingMethod.USER_SELECTED, SamplingMethod.RANDOM


def fit_and_assess(indices_by_method, labels=Y_TRUE, first_labels=None):
    """Assess a model that has `labels` at the row indices of each sampling method."""
    methods, y = np.full(len(X), USER_SELECTED), np.full(len(X), -1)
    for method, indices in indices_by_method.items():
        methods[indices], y[indices] = method, labels[indices]
    target = parse_target(X, pd.Series(y), -1, False)
    fitted = fit_table(CoMetClassifier(n_jobs=1), X, target, methods, first_labels)
    return assess_rows(fitted, y < 0)


@pytest.mark.parametrize(
    ("n_selected", "n_sampled", "expected"),
    [(60, 19, "own labels"), (60, 20, "sample"), (0, 20, "sample"), (20, 0, "own labels")],
)
def test_basis_is_sample_from_twenty_sampled_rows(n_selected, n_sampled, expected):
    assessment = fit_and_assess({USER_SELECTED: ROWS[:n_selected], RANDOM: ROWS[100:][:n_sampled]})
    assert (assessment.accuracy.basis, assessment.n_sampled) == (expected, n_sampled)
    assert assessment.n_counted == assessment.accuracy.n == n_selected + n_sampled


def test_assessment_with_19_evaluation_labels_has_no_estimate():
    assessment = fit_and_assess({SamplingMethod.MODEL_SELECTED: ROWS[:60], RANDOM: ROWS[100:119]})
    assert assessment.n_counted == 19
    assert assessment.accuracy is None and assessment.majority_accuracy is None
    assert not assessment.confusion.any(axis=None)
    assert not any(metrics.precision or metrics.recall for metrics in assessment.per_class.values())
    assert assessment.evidence.estimate_selective_accuracy(0.5) is None
    assert assessment.evidence.promise(0.7).n_more_labels == 1


def test_evaluation_set_excludes_user_labels_that_lack_a_sampled_class():
    labels = np.where(ROWS == 100, 2, Y_TRUE)
    assessment = fit_and_assess({USER_SELECTED: ROWS[:60], RANDOM: ROWS[100:103]}, labels)
    assert (assessment.accuracy, assessment.n_counted) == (None, 3)
    assert "lack the class 2" in assessment.bias


def test_evaluation_set_excludes_auxiliary_labels_without_testing_them():
    auxiliary_indices = ROWS[60:][X["x0"][60:].argsort()[:60]]
    assessment = fit_and_assess(
        {USER_SELECTED: ROWS[:60], SamplingMethod.OTHER_FILE: auxiliary_indices}
    )
    assert (assessment.n_counted, assessment.bias) == (60, None)
    per_class = assessment.per_class.values()
    assert [metrics.n_given for metrics in per_class] == np.bincount(Y_TRUE[:60]).tolist()
    row_count = sum(metrics.n_given + metrics.n_predicted for metrics in per_class)
    assert row_count == len(X) - len(auxiliary_indices)


def test_evaluation_set_includes_partial_sample_only_if_it_is_unbiased():
    assert fit_and_assess({SamplingMethod.PARTIAL_SAMPLE: ROWS[:30]}).accuracy.basis == "sample"
    biased_indices = X["x0"][:90].argsort().to_numpy()[:30]
    assessment = fit_and_assess({SamplingMethod.PARTIAL_SAMPLE: biased_indices})
    assert (assessment.accuracy, assessment.n_sampled) == (None, 0)
    assert "sampled rows" in assessment.bias


def test_accuracy_after_relabeling_is_measured_against_first_labels():
    first_labels = np.where(ROWS < 20, 1 - Y_TRUE, Y_TRUE)
    first_labels[99] = -1
    baseline = fit_and_assess({RANDOM: ROWS[:100]})
    relabeled = fit_and_assess({RANDOM: ROWS[:100]}, first_labels=first_labels)
    assert relabeled.mean_confidence == baseline.mean_confidence
    assert relabeled.accuracy.accuracy < baseline.accuracy.accuracy - 0.1
    assert relabeled.confusion.sum(axis=1).tolist() == np.bincount(first_labels[:99]).tolist()


def test_accuracy_interval_with_77_rare_classes_covers_the_true_accuracy():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        y_true = rng.integers(77, size=600)
        frame = pd.DataFrame(rng.normal(size=(77, 12))[y_true] + rng.normal(0, 0.5, (600, 12)))
        model = CoMetClassifier(n_jobs=1)
        with pytest.warns(UserWarning, match="one or two labelled rows"):
            model.fit(frame, hide_labels(y_true, 100), sampled=range(100))
        assessment, true_accuracy = model.assess(), (model.transduction_ == y_true)[100:].mean()
        assert assessment.accuracy.low <= true_accuracy <= assessment.accuracy.high
        assert not any(metrics.recall for metrics in assessment.per_class.values())


def test_accuracy_interval_extends_down_for_relabeling_and_up_for_excluded_user_labels():
    indices = np.arange(80)
    labeled = make_held_out_labels(np.zeros(80, int), (indices % 4 == 0).astype(int), 0.95)

    def estimate_accuracy(**changes):
        inputs = AssessmentInputs(
            classes=np.arange(2),
            label_counts=np.array([80, 9]),
            labeled=replace(labeled, sampled_mask=indices < 40, **changes),
            predictions=PredictedLabels(ROWS % 2, np.full(500, 0.95)),
            proba=np.full((500, 2), 0.5),
            n_folds=5,
        )
        return compute_assessment(inputs).accuracy

    baseline, relabeled = estimate_accuracy(), estimate_accuracy(relabeled_mask=indices < 4)
    biased = estimate_accuracy(
        user_selected_mask=indices >= 40,
        user_selected_tests=[BiasTestResult("region", 0, "differ")],
    )
    assert baseline.accuracy == relabeled.accuracy == biased.accuracy
    assert relabeled.low < baseline.low - 0.05 and relabeled.high == baseline.high
    assert biased.high > baseline.high + 0.05 and biased.low == baseline.low
