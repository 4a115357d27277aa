"""Tests of the classification metrics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from comet_torch.metrics.classification import (
    compute_auc,
    compute_aucs_in_place,
    compute_calibration_error,
)


@given(st.integers(0, 99))
def test_auc_random_scores_matches_sklearn(seed):
    rng = np.random.default_rng(seed)
    y_true, scores = rng.permutation(300) < 70, rng.normal(size=(3, 300)).astype(np.float32)
    assert_allclose(
        compute_auc(y_true, scores.round()), [roc_auc_score(y_true, row) for row in scores.round()]
    )
    assert_allclose(
        compute_aucs_in_place(y_true, scores.copy()), compute_auc(y_true, scores), atol=1e-4
    )


def test_auc_in_place_tied_scores_is_about_half():
    y_true = np.random.default_rng(0).permutation(2000) < 900
    assert compute_aucs_in_place(y_true, np.ones((1, 2000), dtype=np.float32))[0] == pytest.approx(
        0.5, abs=0.03
    )


def test_calibration_error_two_bins_matches_formula():
    proba = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    assert compute_calibration_error(np.array([0, 0, 1, 0]), proba) == pytest.approx(
        (0.05 + 0.15) / 2
    )
