"""The calibration of the `paper` preset's confidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from comet_torch import CoMetClassifier
from comet_torch.models.calibration import ConfidenceCalibrator
from tests.samples import hide_labels, make_table


@given(n_classes=st.integers(2, 6), seed=st.integers(0, 100))
def test_calibrator_keeps_labels_and_ranking_and_matches_the_reference_confidence(n_classes, seed):
    reference = np.random.default_rng(seed).dirichlet(np.ones(n_classes), 200)
    overconfident = reference**4 / (reference**4).sum(axis=1, keepdims=True)
    calibrated = ConfidenceCalibrator(overconfident, reference)(overconfident)
    assert (calibrated.argmax(axis=1) == overconfident.argmax(axis=1)).all()
    assert (calibrated.max(axis=1).argsort() == overconfident.max(axis=1).argsort()).all()
    assert calibrated.sum(axis=1) == pytest.approx(1)
    assert calibrated.max(axis=1).mean() == pytest.approx(reference.max(axis=1).mean(), abs=0.02)


def test_paper_preset_is_calibrated_without_a_change_of_ranking():
    X, y_true = make_table(900, separation=0.4, n_columns=20)
    model = CoMetClassifier("paper", "forest").fit(X, hide_labels(y_true, 100))
    raw, calibrated = model.cotrained_.predict_proba(X[100:]), model.predict_proba(X[100:])
    assert (np.diff(calibrated[raw[:, 1].argsort(), 1]) >= 0).all()
    accuracy = (raw.argmax(axis=1) == y_true[100:]).mean()
    assert abs(calibrated.max(axis=1).mean() - accuracy) < 0.05 < raw.max(axis=1).mean() - accuracy
