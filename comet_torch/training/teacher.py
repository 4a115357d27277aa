"""Train the teacher, an in-context classifier, on synthetic tasks from the prior."""

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, optim

from comet_torch.metrics.classification import compute_auc
from comet_torch.models.tabular.teacher import network as teacher
from comet_torch.models.tabular.teacher.network import TeacherArchitecture, TeacherNetwork
from comet_torch.training.baselines import SHIPPED, UNTRAINED, compare_with_baseline
from comet_torch.training.config import TeacherConfig
from comet_torch.training.prior.tasks import TaskBatch, sample_minibatch
from comet_torch.training.trainer import Trainer, UpdateWeights, check_device
from comet_torch.utils.torch_utils import use_torch_defaults, use_torch_seed

_MIN_MATRIX_SIDE = 20  # Muon orthogonalizes the layers' matrices, and AdamW takes the thin ones.
_MAX_GRADIENT_NORM = 0.5
# The learning rate warms up, stays constant, and decays linearly over this fraction of all steps.
_N_WARMUP_STEPS, _DECAY_FRACTION = 150, 0.8
_N_VALIDATION_MINIBATCHES = 16
_VALIDATION_STREAM = 0  # The random stream of the validation tasks. Training uses ``seed + 1``.


class _TeacherValidation(NamedTuple):
    """A network's results on the validation tasks."""

    metrics: dict[str, float]
    losses: list[float]  # One per minibatch.
    logits: np.ndarray


def fit_teacher(
    config: TeacherConfig, architecture: TeacherArchitecture, device: str, trainer: Trainer
) -> tuple[TeacherNetwork, dict[str, Any]]:
    """Return the network of the epoch with the lowest validation loss, and its training record."""
    check_device(device, needs_float64=True)
    with use_torch_defaults(device):
        network = _create_network(config, architecture).to(device)
        validation_tasks = [
            _sample_tasks(config.minibatch_size, device, _VALIDATION_STREAM, index)
            for index in range(_N_VALIDATION_MINIBATCHES)
        ]
        baselines = {} if config.start else {UNTRAINED: _validate(network, validation_tasks)}
        shipped_network = deepcopy(teacher.load_teacher()).to(device, torch.float32)
        baselines[SHIPPED] = _validate(shipped_network, validation_tasks)
        baseline_metrics = {name: result.metrics for name, result in baselines.items()}

        def run_epoch(epoch: int, update_weights: UpdateWeights) -> tuple[dict, dict]:
            losses = []
            for step in range(epoch * config.n_steps, (epoch + 1) * config.n_steps):
                tasks = _sample_tasks(config.minibatch_size, device, config.seed + 1, step)
                losses.append(_backpropagate(network, tasks))
                update_weights(_compute_rate_factor(step, config.n_epochs * config.n_steps))
            metrics, _, logits = _validate(network, validation_tasks)
            train = {"loss": torch.stack(losses).nanmean().item()}
            all_metrics = {"train": train, "validation": metrics} | baseline_metrics
            return all_metrics, {"validation": logits}

        settings = asdict(config) | network.architecture.to_dict()
        summary = trainer.fit(network, _create_optimizers(network, config), run_epoch, settings)
        losses = _validate(network, validation_tasks).losses
    # The tasks of a minibatch share their size, so only the minibatches are independent.
    comparisons = {
        name: compare_with_baseline(losses, result.losses, "loss", "minibatches of tasks")
        for name, result in baselines.items()
    }
    summary |= {"baselines": baseline_metrics, "comparisons": comparisons}
    return network.cpu(), asdict(config) | summary


def _create_network(config: TeacherConfig, architecture: TeacherArchitecture) -> TeacherNetwork:
    """Return a trainable copy of the teacher at `config.start`, or a randomly initialized one."""
    if config.start:
        return deepcopy(teacher.load_teacher(Path(config.start))).float().requires_grad_()
    with use_torch_seed(config.seed):
        return TeacherNetwork(architecture)


def _sample_tasks(n_tasks: int, device: str, stream: int, index: int) -> TaskBatch:
    """Return the minibatch with this `index` in a reproducible random `stream`."""
    rng = np.random.default_rng([stream, index])
    with use_torch_seed(int(rng.integers(2**62)), device):
        return sample_minibatch(n_tasks, rng)


def _create_optimizers(network: TeacherNetwork, config: TeacherConfig) -> list[optim.Optimizer]:
    """Return Muon for the layers' large matrices, and AdamW for all other parameters."""
    parameters, rate = network.layers.parameters(), config.learning_rate
    matrices = [p for p in parameters if p.ndim == 2 and min(p.shape) >= _MIN_MATRIX_SIDE]
    others = [p for p in network.parameters() if all(p is not matrix for matrix in matrices)]
    return [
        optim.Muon(matrices, rate, config.weight_decay, adjust_lr_fn="match_rms_adamw"),
        optim.AdamW(others, rate, betas=(0.9, 0.98), weight_decay=0.01),
    ]


def _compute_rate_factor(step: int, n_steps: int) -> float:
    """Return the learning rate at `step` of `n_steps`, as a fraction of its peak."""
    warmup = (step + 1) / min(_N_WARMUP_STEPS, (1 - _DECAY_FRACTION) * n_steps)
    return min(warmup, 1, (1 - step / n_steps) / _DECAY_FRACTION)


def _compute_loss(network: TeacherNetwork, tasks: TaskBatch) -> tuple[Tensor, Tensor]:
    """Return the weighted log loss, and the (n_tasks, n_unlabeled) pool and query logits."""
    X_context, X_query = tasks.X[:, : tasks.n_context], tasks.X[:, tasks.n_context :]
    context, pool_logits = network.encode_context(X_context, tasks.y[:, : tasks.n_labels])
    logits = torch.cat([pool_logits, network.predict_logits(context, X_query)], 1)
    y_true = tasks.y[:, tasks.n_labels :]
    losses = F.binary_cross_entropy_with_logits(logits, y_true, reduction="none").mean(1)
    return losses @ tasks.weights / (tasks.weights.sum() + 1e-9), logits


def _backpropagate(network: TeacherNetwork, tasks: TaskBatch) -> Tensor:
    """Set the network's clipped gradients for one minibatch, and return its loss."""
    loss = _compute_loss(network, tasks)[0]
    loss.backward()
    # A task sometimes makes a kernel matrix singular. Without gradients, the step changes nothing.
    if not torch.nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM).isfinite():
        network.zero_grad()
    return loss.detach()


@torch.no_grad()
def _validate(network: TeacherNetwork, minibatches: list[TaskBatch]) -> _TeacherValidation:
    """Return the network's loss, AUC and logits on the tasks that have a positive weight."""
    losses, aucs, all_logits = [], [], []
    for tasks in minibatches:
        (loss, logits), valid_mask = _compute_loss(network, tasks), tasks.weights > 0
        y_true = tasks.y[valid_mask, tasks.n_labels :].cpu().numpy()
        valid_logits = logits[valid_mask].cpu().numpy()
        losses.append(loss.item())
        aucs += list(map(compute_auc, y_true, valid_logits, strict=True))
        all_logits.append(valid_logits.ravel())
    metrics = {"loss": float(np.nanmean(losses)), "auc": float(np.nanmean(aucs))}
    return _TeacherValidation(metrics, losses, np.concatenate(all_logits))
