"""Tests of the error reductions that the study publishes."""

import pandas as pd
import pytest

from experiments.publish.results import compare_errors


def test_compare_errors_three_datasets_matches_formulas():
    errors, baseline = pd.Series([0.1, 0.004, 0.33]), pd.Series([0.2, 0.005, 0.3])
    result = compare_errors(errors, baseline, pd.Series(["a", "b", "b"]))
    assert result.mean_reduction == pytest.approx((0.5 + 0.1 - 0.1) / 3)
    assert result.pooled_reduction == pytest.approx(1 - 0.434 / 0.505)
    assert result.pooled_interval == pytest.approx((1 - 0.334 / 0.305, 0.5))
    assert result.n_wins == 2
