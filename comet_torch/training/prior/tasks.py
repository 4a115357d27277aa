"""The teacher's training tasks: synthetic tables, partly labeled as people would label them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from comet_torch.training.prior.sampling import gather_rows, sample_bernoulli, sample_gumbel
from comet_torch.training.prior.tables import sample_tables

# Quantiles of the sizes of users' tables. Between two quantiles, a size is log-uniform.
_COLUMN_QUANTILES = frozendict({0: 2, 0.12: 5, 0.5: 17, 0.88: 64, 1: 200})
_LABEL_QUANTILES = frozendict({0: 10, 0.25: 70, 0.78: 130, 1: 320})
_POOL_SIZES = (0, 128, 256, 256, 384, 384, 512, 896)
_N_QUERIES, _N_QUERIES_WITHOUT_POOL = 64, 256
# Tasks that are larger than this come in smaller minibatches.
_TYPICAL_ROWS, _TYPICAL_LABELS, _TYPICAL_COLUMNS, _MIN_TASKS = 480, 128, 64, 9
# Most people label at random. Some seek out the rare class, and some the uncertain rows.
_P_RARE_CLASS_SAMPLING, _P_UNCERTAINTY_SAMPLING = 0.05, 0.12
_MAX_UNCERTAINTY_WEIGHT, _MARGIN_NOISE, _MARGIN_WIDTH = 20, 0.1, 0.15
_MIN_PRIOR, _MIN_TEST_PRIOR, _MIN_BALANCE = 0.005, 0.008, 0.05
_FORCED_KEY = 100.0  # A log weight so high that the row is always selected.


class TaskBatch(NamedTuple):
    """Tables of one size. The first `n_labels` rows are labeled, and the first `n_context` rows are
    the context. The others are queries."""

    X: Tensor  # (n_tasks, n_rows, n_columns)
    y: Tensor  # (n_tasks, n_rows)
    weights: Tensor  # (n_tasks,) in the loss; 0 for a task that lacks a class
    n_labels: int
    n_context: int


def sample_column_count(rng: np.random.Generator) -> int:
    """Return a random number of columns for a table."""
    return _sample_size(_COLUMN_QUANTILES, rng)


def _sample_size(quantiles: frozendict[float, int], rng: np.random.Generator) -> int:
    """Return a random size from the distribution with these `quantiles`."""
    return round(np.exp(np.interp(rng.random(), list(quantiles), np.log(list(quantiles.values())))))


def sample_minibatch(max_tasks: int, rng: np.random.Generator) -> TaskBatch:
    """Return up to `max_tasks` tasks. `rng` gives their size, and torch's generator the rest."""
    n_columns, n_labels = sample_column_count(rng), _sample_size(_LABEL_QUANTILES, rng)
    n_pool = int(rng.choice(_POOL_SIZES))
    n_rows = n_labels + n_pool + (_N_QUERIES if n_pool else _N_QUERIES_WITHOUT_POOL)
    fraction = min(1, _TYPICAL_ROWS / n_rows) ** 1.2 * min(1, _TYPICAL_LABELS / n_labels)
    fraction *= min(1, _TYPICAL_COLUMNS / n_columns)
    n_tasks = max(min(max_tasks, _MIN_TASKS), int(max_tasks * fraction))
    X, y, weights = sample_tasks(n_tasks, n_rows, n_columns, n_labels)
    return TaskBatch(X, y, weights, n_labels, n_context=n_labels + n_pool)


def sample_tasks(n_tasks: int, n_rows: int, n_columns: int, n_labels: int) -> tuple[Tensor, ...]:
    """Return the `X`, `y` and `weights` of a `TaskBatch` of this size."""
    X, y, proba = sample_tables(n_tasks, n_rows + n_labels, n_columns)
    labeled_indices = _sample_labeling_keys(y, proba).topk(n_labels, 1).indices
    row_indices = torch.rand(y.shape).scatter(1, labeled_indices, 2.0).topk(n_rows, 1).indices
    X = gather_rows(X, row_indices) * torch.randn(n_tasks, 1, n_columns).sign()
    y = (y.gather(1, row_indices) ^ sample_bernoulli(0.5, n_tasks, 1)).float()
    # A task with a rare class has a small loss, yet its AUC counts as much as any other's.
    prior = y[:, n_labels:].mean(1)
    valid_mask = (torch.minimum(prior, 1 - prior) > _MIN_TEST_PRIOR) & (y[:, :n_labels].std(1) > 0)
    return X, y, valid_mask / (4 * prior * (1 - prior)).clamp(min=_MIN_BALANCE).sqrt()


def _sample_labeling_keys(y: Tensor, proba: Tensor) -> Tensor:
    """Return (n_tasks, n_rows) keys. The highest get labels, including two rows per class."""
    per_task, prior = (len(y), 1), y.float().mean(1, keepdim=True).clamp(_MIN_PRIOR, 1 - _MIN_PRIOR)
    rarity = -torch.where(y, prior, 1 - prior).log() * (0.5 + torch.rand(per_task)).clamp(max=1)
    weight = _MAX_UNCERTAINTY_WEIGHT * torch.rand(per_task)
    margin = (proba + _MARGIN_NOISE * torch.randn(y.shape) - 0.5) / _MARGIN_WIDTH
    uncertainty = (weight * (-margin.square()).exp()).log1p()
    keys = sample_gumbel(*y.shape)
    keys += rarity.where(sample_bernoulli(_P_RARE_CLASS_SAMPLING, *per_task), 0)
    keys += uncertainty.where(sample_bernoulli(_P_UNCERTAINTY_SAMPLING, *per_task), 0)
    for class_mask in (y, ~y):
        top_two = keys.where(class_mask, keys - 10 * _FORCED_KEY).topk(2, 1).indices
        keys = keys.scatter(1, top_two, _FORCED_KEY)
    return keys
