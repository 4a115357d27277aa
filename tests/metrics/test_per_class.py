"""Per-class metrics, and the warnings and sentences that follow from them."""

import numpy as np
import pytest
from lxml import html

from comet_torch.metrics.formatting import is_at_baseline
from comet_torch.metrics.per_class import compute_class_metrics
from tests.assessments import make_assessment


def make_class_metrics(hit_count, support, label_count=None):
    """Return the metrics of a class with `support` of 100 sampled labels, beside 900 other rows."""
    confusion = np.array([[100 - support, 0], [support - hit_count, hit_count]])
    proba = np.tile([1 - support / 100, support / 100], (900, 1))
    return compute_class_metrics(1, label_count or support, confusion, proba, proba.argmax(axis=1))


def test_class_metrics_follow_the_confusion_matrix_and_omit_a_rate_with_few_labels():
    proba, confusion = np.tile([0.7, 0.3], (400, 1)), np.array([[80, 2], [16, 2]])
    common, rare = (
        compute_class_metrics(index, 18, confusion, proba, proba.argmax(axis=1)) for index in (0, 1)
    )
    assert (common.precision.value, rare.recall.value) == pytest.approx((80 / 96, 2 / 18))
    assert rare.precision is None
    assert (rare.n_expected, rare.n_predicted, rare.is_mostly_missed) == (None, 0, True)


@pytest.mark.parametrize(
    ("hit_count", "support", "expected"),
    [(2, 5, False), (4, 10, False), (11, 25, False), (0, 3, False), (0, 6, True), (3, 25, True)],
)
def test_missed_class_warning_needs_recall_interval_below_half(hit_count, support, expected):
    metrics = make_class_metrics(hit_count, support)
    assert metrics.is_mostly_missed == expected
    assert expected == bool(metrics.recall and metrics.recall.high < 0.5)


def test_missed_class_warning_when_most_rows_are_already_labeled_is_absent():
    assert not make_class_metrics(0, 6, label_count=55).is_mostly_missed


def test_baseline_warning_when_model_halves_errors_on_rare_class_is_absent():
    accuracy = make_assessment([[196, 0], [2, 2]]).accuracy
    assert accuracy.accuracy == pytest.approx(0.99) and not is_at_baseline(accuracy, 0.98)


def test_assessment_html_without_sample_states_no_expected_accuracy():
    assessment = make_assessment([[45, 5], [5, 45]], is_sampled=False)
    text = html.fromstring(assessment._repr_html_()).text_content()
    assert "cross-validation score on your own 100 labels is 90%" in text
    assert "expect" not in text.lower()


def test_assessment_html_with_rare_class_says_not_measured():
    text = html.fromstring(make_assessment([[97, 0], [0, 3]])._repr_html_()).text_content()
    assert "'b' is not measured" in text
