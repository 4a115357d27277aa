"""The tabular model: its ensemble, its blend, and the correction for prior shift."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from comet_torch import CoMetClassifier
from comet_torch.metrics.classification import compute_calibration_error
from comet_torch.models.dataset import FoldTargets
from comet_torch.models.tabular.ensemble import BASE_ESTIMATORS, FoldEstimators
from comet_torch.preprocessing.target_types import MULTICLASS
from comet_torch.preprocessing.transforms import Features, FeatureTransforms
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table(separation=0.8)
Y = hide_labels(Y_TRUE)


@pytest.fixture(scope="module")
def model():
    return CoMetClassifier(n_rounds=0).fit(X, Y)


@pytest.mark.parametrize("name", BASE_ESTIMATORS)
def test_base_estimator_held_out_auc_is_high_on_signal_and_chance_on_noise(name):
    X, y_true = make_table(300)
    values = X.to_numpy(np.float32)
    features, rng = Features(None, values, FeatureTransforms(values, 8)), np.random.default_rng(0)
    for y, (low, high) in ((y_true, (0.9, 1)), (rng.permutation(y_true), (0.35, 0.62))):
        targets = FoldTargets.assign_folds(y)
        held_out = targets.select_held_out(
            FoldEstimators(BASE_ESTIMATORS[name], features, targets, 0)(features)
        )
        assert low <= roc_auc_score(y, held_out[:, 0]) <= high


def test_predict_proba_has_low_calibration_error():
    labels, probas = [], []
    for seed in range(3):
        X, y_true = make_table(500, seed=seed, separation=0.7)
        model = CoMetClassifier(n_rounds=0).fit(X, hide_labels(y_true, 100))
        labels.append(y_true[100:])
        probas.append(model.predict_proba(X[100:]))
    assert compute_calibration_error(np.concatenate(labels), np.vstack(probas)) < 0.05


def test_prior_shift_correction_after_class_quotas_recovers_the_rare_class_prior():
    gains = []
    for seed in range(2):
        X, y_true = make_table(1200, weights=[0.9], separation=0.4, seed=seed)
        y = np.full(len(y_true), np.nan)
        for label in (0, 1):
            y[np.flatnonzero(y_true == label)[:50]] = label
        model, pool_mask = CoMetClassifier(n_rounds=0).fit(X, y), np.isnan(y)
        prevalence = model.predict_proba(X[pool_mask])[:, 1].mean()
        assert prevalence == pytest.approx(y_true[pool_mask].mean(), abs=0.08)
        gains.append(model.score(X, y_true) - (model.committee_.predict(X) == y_true).mean())
    assert np.mean(gains) > 0.02


def test_prior_shift_correction_without_the_teacher_halves_the_prior_error(monkeypatch):
    monkeypatch.setattr("comet_torch.models.tabular.model.MAX_TEACHER_CLASSES", 1)
    X, y_true = make_table(1200, weights=[0.9], separation=0.8)
    y = np.where(X.groupby(y_true).cumcount() < 50, y_true, np.nan)
    model, pool_mask = CoMetClassifier().fit(X, y), np.isnan(y)
    corrected, uncorrected = (
        predictor.predict_proba(X[pool_mask])[:, 1].mean() - y_true[pool_mask].mean()
        for predictor in (model, model.committee_)
    )
    assert abs(corrected) < uncorrected / 2


def test_predict_proba_with_too_many_classes_equals_the_ensemble(monkeypatch):
    monkeypatch.setattr("comet_torch.models.tabular.model.MAX_TEACHER_CLASSES", 2)
    frame, y_true = make_table(n_classes=3, separation=2)
    model = CoMetClassifier(n_rounds=1).fit(frame, hide_labels(y_true))
    assert_allclose(model.predict_proba(frame), model.committee_.predict_proba(frame))
    assert (model.teacher_.predict(frame) == y_true).mean() > 0.85


def test_blend_lies_between_the_components_and_closer_to_the_teacher(model):
    """The prior shift correction is undone, since it may move the blend past both."""
    teacher, ensemble = (part.predict_proba(X)[:, 1] for part in (model.teacher_, model.committee_))
    blend = MULTICLASS.reweight_proba(model.predict_proba(X), 1 / model.class_weights_)[:, 1]
    assert ((blend - teacher) * (blend - ensemble) <= 1e-9).all()
    assert np.abs(blend - teacher).mean() < np.abs(blend - ensemble).mean()


def test_predict_proba_does_not_depend_on_batching(model):
    expected = model.predict_proba(X)
    for rows in (slice(7, 8), slice(150, 390), slice(None, None, -1)):
        assert_allclose(model.predict_proba(X[rows]), expected[rows], atol=1e-9)
    assert_allclose(model.labels_["confidence"][60:], expected.max(axis=1)[60:], atol=1e-9)


def test_held_out_proba_on_random_labels_is_at_chance(model):
    assert (model.held_out_proba_.idxmax(axis=1) == Y[:60]).mean() > 0.75
    noise = hide_labels(np.random.default_rng(0).integers(2, size=400), 150)
    held_out = CoMetClassifier(n_rounds=0).fit(X, noise).held_out_proba_
    assert (held_out.idxmax(axis=1) == noise[:150]).mean() < 0.62


def test_predict_proba_on_pool_rows_reuses_cached_predictions(model, monkeypatch):
    tabular_model, unlabeled_mask = model._fitted.model, np.isnan(Y)
    with monkeypatch.context() as without_cache:
        without_cache.setattr(tabular_model, "_pool_index_by_hash", {})
        expected = model.predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    monkeypatch.setattr(tabular_model.fit_teacher(), "predict_proba", None)
    assert_allclose(model.predict_proba(X[unlabeled_mask]), expected[unlabeled_mask], atol=1e-6)


def test_predict_proba_on_few_rows_does_not_predict_the_pool():
    frame, y_true = make_table()
    model, reference = (CoMetClassifier().fit(frame, hide_labels(y_true)) for _ in range(2))
    proba, pool = (
        model.predict_proba(frame[-5:]),
        model._fitted.auxiliary.tabular_model.pool_predictions,
    )
    assert not pool.is_computed
    assert_allclose(proba, model.label_distributions_[-5:], atol=1e-6)
    assert pool.is_computed and model.labels_.equals(reference.labels_)
