"""Tests of the paired t-interval and its two corrections."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from comet_torch.metrics.paired_tests import compute_paired_difference


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1, 1), min_size=2, max_size=8), st.integers(2, 4))
def test_paired_difference_duplicates_within_group_keep_interval(differences, n_copies):
    originals = pd.Series(differences)
    copies = originals.repeat(n_copies).reset_index(drop=True)
    expected = compute_paired_difference(originals, 0 * originals)
    clustered = compute_paired_difference(
        copies, 0 * copies, groups=copies.index.to_series() // n_copies
    )
    assert clustered == pytest.approx(expected, abs=1e-7)


def test_paired_difference_test_train_ratio_applies_nadeau_bengio_correction():
    scores = pd.Series([0.01, 0.04, 0.02, 0.05])
    result = compute_paired_difference(scores, 0, test_train_ratio=3 / 7, level=0.9)
    expected = scores.std() * np.sqrt(1 / 4 + 3 / 7) * stats.t.ppf(0.95, 3)
    assert (result.mean, result.margin) == pytest.approx((0.03, expected))


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([1.0, 1.1, 0.9], "better"),
        ([-1.0, -1.1, -0.9], "worse"),
        ([1.0, -1.0, 0.5], "cannot be told apart"),
        ([1.0], "cannot be told apart"),
    ],
)
def test_paired_difference_verdict_requires_interval_to_exclude_zero(scores, verdict):
    assert compute_paired_difference(pd.Series(scores), 0).verdict == verdict
