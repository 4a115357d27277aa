"""Tests of the rankers' losses and metrics."""

import math

import numpy as np
import pytest
import torch

from comet_torch.training.objectives import (
    TEMPERATURE,
    compute_pointwise_loss,
    compute_ranking_loss,
    compute_ranking_metrics,
)


def test_losses_small_inputs_match_formulas():
    targets = torch.tensor([[1.0, -3.0]])
    assert compute_ranking_loss(torch.zeros(1, 2), targets) == pytest.approx(
        1 - TEMPERATURE * math.log(2)
    )
    assert compute_ranking_loss(torch.tensor([[1e4, -1e4]]), targets) == pytest.approx(-1)
    assert compute_pointwise_loss(torch.zeros(1, 2), targets) == 5


def test_ranking_loss_is_minimal_at_shifted_targets():
    targets = torch.tensor([[0.02, -0.03, 0.0]])
    scores = (targets + 1).requires_grad_()
    compute_ranking_loss(scores, targets).backward()
    assert scores.grad.abs().max() < 1e-4
    assert compute_ranking_loss(scores, targets) < compute_ranking_loss(-scores, targets)


def test_ranking_metrics_one_round_match_formulas():
    metrics = compute_ranking_metrics(np.array([[1, 3, 2]]), np.array([[0.0, 0.1, 0.4]]))
    assert metrics == pytest.approx({"rank_correlation": 0.5, "top1_regret": 0.3}, abs=1e-4)
