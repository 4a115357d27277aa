"""Class prevalences and their intervals, on tables whose true labels are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from comet_torch import CoMetClassifier
from comet_torch.metrics.assessment import compute_assessment
from comet_torch.metrics.inputs import AssessmentInputs, PopulationLabels, PredictedLabels
from comet_torch.metrics.intervals import compute_wilson_estimate
from comet_torch.metrics.prevalence import PrevalenceInputs, estimate_prevalences
from tests.annotations import user_actions
from tests.annotations.user_actions import FIRST_OUTPUT, INPUT_PATH, run_labeling
from tests.assessments import make_held_out_labels
from tests.samples import hide_labels, make_table

CLASS_PRIORS = np.array([0.55, 0.3, 0.13, 0.02])
LOGIT_OFFSETS = np.array([0, 1, 0, -2])
# Each simulated model's logits, with a row for each true class.
MODEL_LOGITS = {
    "good": 4 * np.eye(4),
    "noise": np.zeros((4, 4)),
    "wrong": np.roll(4 * np.eye(4), 1, axis=1),
    "misses the rare class": 5 * np.eye(4)[[0, 1, 2, 0]],
}
CLASSES = np.array(["a", "b", "added"])


def simulate_table(rng, model_name, n_sampled=100, n_rows=2000):
    """Return the inputs of `estimate_prevalences` for a random table, and its true prevalences."""
    y_true = rng.choice(4, n_rows, p=CLASS_PRIORS)
    logits = MODEL_LOGITS[model_name][y_true] + rng.normal(size=(n_rows, 4)) + LOGIT_OFFSETS
    held_out_proba, proba = np.split(softmax(logits, axis=1), [n_sampled])
    inputs = PrevalenceInputs(
        verified_counts=np.bincount(y_true[:n_sampled], minlength=4),
        unverified_counts=np.zeros(4, int),
        y_true=y_true[:n_sampled],
        held_out_proba=held_out_proba,
        proba=proba,
        unlabeled_count=len(proba),
    )
    return inputs, np.bincount(y_true) / n_rows


def assess_relabeled_sample(y_first, y_current, y_pred):
    """Assess a table whose first rows are a sample, relabeled from `y_first` to `y_current`."""
    sample_size, proba = len(y_first), (0.05 + 0.85 * np.eye(len(CLASSES)))[y_pred]
    unlabeled_indices = np.arange(sample_size, len(y_pred))
    labeled = make_held_out_labels(y_first, y_pred[:sample_size], confidence=0.9)
    inputs = AssessmentInputs(
        classes=CLASSES,
        label_counts=np.bincount(y_current, minlength=len(CLASSES)),
        labeled=replace(labeled, relabeled_mask=y_first != y_current),
        predictions=PredictedLabels(y_pred[sample_size:], np.full(len(unlabeled_indices), 0.9)),
        proba=proba[sample_size:],
        n_folds=5,
    )
    population = PopulationLabels(
        class_indices=np.append(y_current, np.full(len(unlabeled_indices), -1)),
        unverified_mask=np.zeros(len(y_pred), bool),
        labeled_indices=np.arange(sample_size),
        unlabeled_indices=unlabeled_indices,
        held_out_proba=proba[:sample_size],
    )
    return compute_assessment(inputs, population)


@pytest.mark.parametrize("model_name", list(MODEL_LOGITS))
def test_prevalence_intervals_cover_with_any_model_and_are_narrower_with_a_good_one(model_name):
    rng, covered_masks, relative_widths = np.random.default_rng(0), [], []
    for _ in range(400):
        inputs, expected = simulate_table(rng, model_name)
        low, high = np.array([(share.low, share.high) for share in estimate_prevalences(inputs)]).T
        covered_masks.append((low <= expected) & (expected <= high))
        wilson = compute_wilson_estimate(inputs.verified_counts[0] / 100, 100, 100)
        relative_widths.append((high[0] - low[0]) / (wilson.high - wilson.low))
    assert np.mean(covered_masks, axis=0).min() > 0.85
    assert np.mean(relative_widths) < (0.65 if model_name == "good" else 1.02)


@given(
    seed=st.integers(0, 999),
    model_name=st.sampled_from(list(MODEL_LOGITS)),
    n_sampled=st.integers(20, 300),
    n_unverified=st.integers(0, 50),
)
def test_prevalences_sum_to_one_and_allow_for_every_label(
    seed, model_name, n_sampled, n_unverified
):
    inputs, _ = simulate_table(np.random.default_rng(seed), model_name, n_sampled, 300)
    inputs = inputs._replace(unverified_counts=np.array([0, n_unverified, 0, 0]))
    prevalences, n_rows = estimate_prevalences(inputs), 300 + n_unverified
    assert sum(prevalence.value for prevalence in prevalences) == pytest.approx(1)
    for prevalence, verified_count in zip(prevalences, inputs.verified_counts, strict=True):
        assert verified_count / n_rows <= prevalence.low <= prevalence.value <= prevalence.high <= 1
        assert prevalence.high - prevalence.low >= n_unverified / n_rows - 1e-9


def test_prevalence_after_relabeling_to_added_class_follows_current_labels_and_covers():
    rng, covered_count, run_count = np.random.default_rng(0), 0, 100
    for _ in range(run_count):
        y_true = rng.choice(3, 600, p=[0.45, 0.4, 0.15])
        y_pred = np.where(rng.random(600) < 0.85, y_true, rng.choice(2, 600))
        y_first = np.where(y_true[:60] == 2, 0, y_true[:60])
        metrics = assess_relabeled_sample(y_first, y_true[:60], y_pred).per_class["added"]
        covered_count += 0.03 < metrics.share.low <= np.mean(y_true == 2) <= metrics.share.high
        assert metrics.n_expected == round(600 * metrics.share.value)
    assert covered_count >= 0.85 * run_count


def test_assessment_after_accepted_predictions_uses_first_labels_in_confusion_and_interval():
    y_true = np.tile([0, 1], 300)
    y_pred = np.where(np.arange(600) % 6 == 1, 0, y_true)
    assessment = assess_relabeled_sample(y_true[:60], y_pred[:60], y_pred)
    assert np.trace(assessment.confusion) == 50
    assert assessment.per_class["b"].share.high > 0.5


def test_assess_gives_prevalences_only_with_a_sample_and_escapes_group_names():
    X, y_true = make_table()
    y = hide_labels(y_true)
    assert CoMetClassifier().fit(X, y).assess().per_class[1].share is None
    groups = np.resize(["<b>many</b>"] * 50 + ["few"] * 10, len(X))
    assessment = CoMetClassifier().fit(X, y, sampled=np.arange(60)).assess(by=groups)
    prevalence, html = assessment.per_class[1].share, assessment._repr_html_()
    assert prevalence.low < y_true.mean() < prevalence.high
    assert assessment.groups["few"].shares is None
    assert assessment.groups["<b>many</b>"].n_sampled == 50
    assert str(prevalence) in html and "<b>many" not in html


@pytest.mark.usefixtures("fake_fitter")
def test_label_file_with_by_groups_categories_by_value_and_dates_by_month(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    y_true = user_actions.create_sampled_outputs(n_sampled=120)
    summary = run_labeling(FIRST_OUTPUT, by="Plan", ignore=["plan"])
    assert list(summary.groups) == ["basic", "plus", "pro"]
    assert sum(group.n_rows for group in summary.groups.values()) == len(y_true)
    assert f"yes {summary.groups['pro'].shares['yes']}" in " ".join(str(summary).split())
    summary = run_labeling(FIRST_OUTPUT, by="joined")
    assert next(iter(summary.groups)) == "2024-01" and "no shares where fewer" in str(summary)
    user_actions.write_input_table()
    for by, message in [("ref2", "did you mean"), ("y", "describes the rows")]:
        with pytest.raises(ValueError, match=message):
            run_labeling(INPUT_PATH, by=by, sample=5)
