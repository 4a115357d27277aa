"""Tests of the activation function and the decision rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from comet_torch.preprocessing.target_types import MULTICLASS

PROBA, WEIGHTS = np.array([[0.6, 0.4], [0.9, 0.1]]), np.array([1.0, 3.0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compute_proba_extreme_logits_match_softmax(dtype):
    logits = np.array([[1e4, 0, -np.inf], [0.5, 1, 2]], dtype)
    assert_array_equal(MULTICLASS.compute_proba(logits), softmax(logits, axis=1), strict=True)


def test_reweight_proba_normalizes_rows():
    assert_allclose(MULTICLASS.reweight_proba(PROBA, WEIGHTS), [[1 / 3, 2 / 3], [0.75, 0.25]])


def test_predict_classes_weights_change_class_but_not_confidence():
    class_indices, confidence = MULTICLASS.predict_classes(PROBA, WEIGHTS)
    assert (class_indices.tolist(), confidence.tolist()) == ([1, 0], [0.4, 0.9])
