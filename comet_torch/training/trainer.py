"""The resumable training loop that the neural ranker, the teacher and the text ranker share."""

import json
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch

from comet_torch.utils.atomic_files import FileWrite, write_files

#: Metrics by name, for "train", "validation" and each baseline.
type SplitMetrics = dict[str, dict[str, float]]
#: Applies the accumulated gradients at this fraction of the peak learning rate, and clears them.
type UpdateWeights = Callable[[float], None]
#: Trains and validates the epoch with this index from 0. Returns metrics and scores by split.
type RunEpoch = Callable[[int, UpdateWeights], tuple[SplitMetrics, dict[str, np.ndarray]]]
type EpochCallback = Callable[[EpochResult], object]


@dataclass(frozen=True)
class EpochResult:
    """What an `on_epoch` callback receives.

    Attributes
    ----------
    number : the epoch's number, from 1
    learning_rate : that of the epoch's last step
    metrics, scores : by split or baseline, its metrics and a sample of the network's outputs
    """

    number: int
    learning_rate: float
    metrics: SplitMetrics
    scores: dict[str, np.ndarray]


@dataclass(frozen=True)
class Trainer:
    """Runs epochs, applies the weight updates, tracks the best epoch, and saves the state.

    Attributes
    ----------
    state_path : the file that the state is saved to after each epoch, and resumed from
    on_epoch : a function that is called after each epoch
    """

    state_path: Path | None = None
    on_epoch: EpochCallback | None = None

    def fit(
        self,
        network: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        run_epoch: RunEpoch,
        settings: dict[str, Any],
        keep_best: bool = True,
    ) -> dict[str, Any]:
        """Train `network` in place, and return the best epoch's number and validation metrics.

        Parameters
        ----------
        run_epoch : must derive its random draws and learning rates from the epoch's index alone.
            A resumed run then needs no generator or scheduler state to equal an uninterrupted one.
        settings : JSON values that identify the run, so that another run's state is refused. They
            include "n_epochs", and for early stopping the "patience" in epochs.
        keep_best : whether to restore the weights with the lowest validation loss. Otherwise the
            last weights are kept, and the training loss is monitored instead.
        """
        peak_rates = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]
        state: dict[str, Any] = {"run": json.dumps(settings), "epoch": 0, "best_epoch": 0}
        if self.state_path and self.state_path.exists():
            state = _load_state(self.state_path, state["run"])
            network.load_state_dict(state["weights"])
            for optimizer, optimizer_state in zip(optimizers, state["optimizers"], strict=True):
                optimizer.load_state_dict(optimizer_state)
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]

        def update_weights(rate_factor: float) -> None:
            for group, peak_rate in zip(groups, peak_rates, strict=True):
                group["lr"] = peak_rate * rate_factor
            for optimizer in optimizers:
                optimizer.step()
            network.zero_grad()

        patience = settings.get("patience", math.inf)
        while state["epoch"] < min(settings["n_epochs"], state["best_epoch"] + patience):
            metrics, scores = run_epoch(state["epoch"], update_weights)
            epoch, monitored = state["epoch"] + 1, metrics["validation" if keep_best else "train"]
            if not math.isfinite(monitored["loss"]):
                if self.state_path:
                    self.state_path.unlink(missing_ok=True)
                raise ValueError(f"Training diverged in epoch {epoch}. Lower the learning rate.")
            state |= {"epoch": epoch, "weights": (weights := deepcopy(network.state_dict()))}
            if epoch == 1 or monitored["loss"] < state["best_metrics"]["loss"]:
                state |= {"best_epoch": epoch, "best_metrics": monitored, "best_weights": weights}
            if self.state_path:
                state["optimizers"] = [optimizer.state_dict() for optimizer in optimizers]
                self.state_path.parent.mkdir(parents=True, exist_ok=True)
                write_files([FileWrite(self.state_path, partial(torch.save, state))])
            if self.on_epoch:
                self.on_epoch(EpochResult(epoch, groups[0]["lr"], metrics, scores))
        if keep_best:
            network.load_state_dict(state["best_weights"])
        return {"best_epoch": state["best_epoch"], "validation": state["best_metrics"]}


def _load_state(path: Path, run_id: str) -> dict[str, Any]:
    """Return the training state at `path`, or raise ValueError unless it belongs to `run_id`."""
    content = BytesIO(path.read_bytes())
    try:
        state = dict(torch.load(content, map_location="cpu", weights_only=True))
    except Exception as error:  # torch raises many types of error for a file that it cannot parse.
        raise ValueError(f"{path} is damaged, or from another release. Delete it.") from error
    if state.get("run") != run_id:
        raise ValueError(
            f"{path} belongs to an unfinished training with other shards or settings. Repeat that "
            "command to finish it, or delete the file to restart."
        )
    return state


def check_device(device: str, needs_float64: bool = False) -> None:
    """Raise a one-line ValueError if `device` is unavailable, or lacks a required float64."""
    try:
        tensor = torch.ones(1, 1, device=device)
        tensor.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].partition(". ")[0]  # The message for mps is pages long.
        raise ValueError(f"Cannot train on device {device!r} ({reason}). Use cpu.") from error
    if needs_float64:
        try:
            torch.linalg.cholesky_ex(tensor.double())  # The teacher whitens columns this way.
        except (TypeError, RuntimeError) as error:
            raise ValueError(
                f"This training needs float64 numbers, which device {device!r} cannot compute "
                "with. Use cpu or cuda."
            ) from error
