"""Tests of comparing a trained model with its baselines."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_rel

from comet_torch import load_ranker
from comet_torch.training.baselines import compare_with_baseline, describe_comparisons

BASELINE_ERRORS = np.array([0.002, 0.005, 0.009, 0.012])
NOISE = np.array([1, -1, 2, -2]) * 1e-4


def describe_errors(model_errors, baseline_errors):
    [line] = describe_comparisons(
        {
            "comparisons": {
                "untrained": compare_with_baseline(
                    model_errors, baseline_errors, "loss", "families"
                )
            }
        }
    )
    return line


def test_compare_with_baseline_nan_unit_matches_paired_t_test_without_it():
    comparison = compare_with_baseline(
        [*(BASELINE_ERRORS + NOISE), np.nan], [*BASELINE_ERRORS, 1], "loss", "families"
    )
    expected = ttest_rel(BASELINE_ERRORS + NOISE, BASELINE_ERRORS).confidence_interval()
    assert comparison["interval"] == pytest.approx(list(expected))
    assert (comparison["n_units"], comparison["theirs"]) == (4, pytest.approx(0.007))


@pytest.mark.parametrize(
    ("differences", "outcome"),
    [
        (NOISE - 0.001, "is better than"),
        (NOISE + 0.001, "is worse than"),
        (NOISE - 0.00001, "cannot be told apart from"),
        (0, "cannot be told apart from"),
    ],
)
def test_verdict_is_decisive_only_beyond_noise(differences, outcome):
    line = describe_errors(BASELINE_ERRORS + differences, BASELINE_ERRORS)
    assert f"it {outcome} the untrained network" in line
    assert "Over 4 families, the 95% interval" in line


def test_verdict_one_unit_is_undecided():
    assert describe_errors([0.1], [0.9]) == (
        "In validation it cannot be told apart from the untrained network: loss 0.10000 against "
        "0.90000. Measuring the noise takes two or more families."
    )


@pytest.mark.parametrize(
    "ranker", ["neural", Path(__file__).parents[1] / "stored/v1-neural.safetensors"]
)
def test_describe_comparisons_checkpoint_without_any_returns_nothing(ranker):
    assert describe_comparisons(load_ranker(ranker, "paper").provenance.training) == []


def test_verdict_without_finite_errors_omits_nan():
    assert describe_errors([np.nan], [0.9]) == (
        "It cannot be compared with the untrained network: no validation loss is finite."
    )
