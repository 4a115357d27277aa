"""Accuracy estimates and selective-prediction thresholds, on simulated predictions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from comet_torch.metrics.accuracy import AccuracyEstimator, SelectiveThreshold
from comet_torch.metrics.intervals import compute_wilson_estimate

UNLABELED_COUNT = 2000


def simulate_model(rng, sample_size, overconfidence=0.0):
    """Return an estimator for a simulated model, and which of its predictions are correct."""
    confidence = 1 - 0.5 * rng.beta(0.4, 1.5, sample_size + UNLABELED_COUNT)
    correct_mask = rng.random(len(confidence)) < confidence - overconfidence
    estimator = AccuracyEstimator(
        correct_mask[:sample_size], *np.split(confidence, [sample_size]), n_sampled=sample_size
    )
    return estimator, correct_mask[sample_size:]


@given(n_correct=st.integers(0, 300), n_errors=st.integers(1, 300))
def test_wilson_estimate_matches_scipy(n_correct, n_errors):
    n_labels = n_correct + n_errors
    estimate = compute_wilson_estimate(n_correct / n_labels, n_labels, n_labels)
    expected = binomtest(n_correct, n_labels).proportion_ci(0.9, method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0.0051)
    assert 0 <= estimate.low <= estimate.accuracy <= estimate.high <= 1


@pytest.mark.parametrize("overconfidence", [0, 0.2])
def test_accuracy_interval_at_any_overconfidence_has_nominal_coverage(overconfidence):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(300):
        estimator, correct_mask = simulate_model(rng, 100, overconfidence)
        estimate = estimator.estimate_accuracy()
        covered_count += estimate.low <= correct_mask.mean() <= estimate.high
    assert covered_count >= 0.86 * 300


def test_accuracy_without_sample_is_the_cross_validation_score():
    estimator = AccuracyEstimator(np.arange(100) < 80, np.full(100, 0.8), np.full(500, 0.86), 0)
    estimate = estimator.estimate_accuracy()
    assert estimate.accuracy == estimator.estimate_selective_accuracy(0.5).accuracy == 0.8
    assert "cross-validation" in str(estimate)


def test_estimator_with_19_sampled_rows_has_own_labels_basis_and_no_threshold():
    estimator = replace(simulate_model(np.random.default_rng(0), 200)[0], n_sampled=19)
    estimate = estimator.estimate_accuracy()
    assert estimate.basis == estimator.estimate_selective_accuracy(0.9).basis == "own labels"
    assert "own labels" in str(estimate)
    assert estimator.promise(0.8) == SelectiveThreshold(np.inf, 1, None)
    estimator = replace(estimator, n_sampled=20)
    assert estimator.estimate_accuracy().basis == "sample" and estimator.promise(0.8).accuracy


def test_threshold_reaches_the_accuracy_and_keeps_more_rows_with_a_larger_sample():
    rng, kept_fractions = np.random.default_rng(0), {}
    for sample_size in (100, 400):
        kept_results = []
        for _ in range(200):
            estimator, correct_mask = simulate_model(rng, sample_size, 0.01)
            kept_mask = estimator.confidence >= estimator.promise(0.9).min_confidence
            kept_results.append(correct_mask[kept_mask])
        assert np.mean([result.mean() >= 0.9 for result in kept_results if len(result)]) >= 0.9
        kept_fractions[sample_size] = np.mean(list(map(len, kept_results))) / UNLABELED_COUNT
    assert 0.3 < kept_fractions[100] < kept_fractions[400]


def test_threshold_with_small_sample_keeps_nothing_and_requests_enough_labels():
    rng = np.random.default_rng(0)
    threshold = simulate_model(rng, 20)[0].promise(0.95)
    assert threshold.min_confidence == np.inf
    estimators = [simulate_model(rng, 20 + threshold.n_more_labels)[0] for _ in range(40)]
    min_confidences = [estimator.promise(0.95).min_confidence for estimator in estimators]
    assert np.isfinite(min_confidences).mean() > 0.6


def test_threshold_for_unreachable_accuracy_requests_no_labels():
    estimator = AccuracyEstimator(np.arange(100) < 70, np.full(100, 0.7), np.full(1000, 0.7), 100)
    threshold = estimator.promise(0.9)
    assert (threshold.min_confidence, threshold.n_more_labels) == (np.inf, None)


def test_threshold_for_underconfident_model_without_errors_requests_a_larger_sample():
    estimator = AccuracyEstimator(np.ones(24, bool), np.full(24, 0.8), np.full(400, 0.8), 24)
    threshold = estimator.promise(0.95)
    assert threshold.accuracy is None and threshold.n_more_labels >= 45 - 24


def test_threshold_interval_never_starts_below_the_minimum():
    estimator = AccuracyEstimator(np.ones(12, bool), np.full(12, 0.99), np.full(40, 0.99), 20)
    assert estimator.estimate_accuracy().low < 0.8 == estimator.promise(0.8).accuracy.low


def test_threshold_on_previously_rejected_rows_keeps_nothing():
    estimator, _ = simulate_model(np.random.default_rng(0), 200)
    threshold = estimator.promise(0.9)
    assert threshold.accuracy.accuracy >= 0.9
    rejected_confidence = estimator.confidence[estimator.confidence < threshold.min_confidence]
    threshold = replace(estimator, confidence=rejected_confidence).promise(0.9)
    assert (threshold.min_confidence, threshold.accuracy) == (np.inf, None)


def test_threshold_on_less_confident_half_of_the_rows_reaches_the_accuracy():
    rng, failure_count = np.random.default_rng(0), 0
    for _ in range(200):
        estimator, correct_mask = simulate_model(rng, 100)
        half_mask = estimator.confidence < np.median(estimator.confidence)
        threshold = replace(estimator, confidence=estimator.confidence[half_mask]).promise(0.85)
        kept_mask = half_mask & (estimator.confidence >= threshold.min_confidence)
        failure_count += correct_mask[kept_mask].sum() < 0.85 * kept_mask.sum()
    assert failure_count <= 0.1 * 200
