"""The public training functions, which write a checkpoint and TensorBoard logs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import chain, count, takewhile
from pathlib import Path
from typing import Any

import pandas as pd
from torch.utils.tensorboard import SummaryWriter

from comet_torch.cotraining.metafeatures.container import get_family
from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.cotraining.rankers.neural import NetworkConfig
from comet_torch.models.tabular.teacher.network import TeacherArchitecture, save_teacher
from comet_torch.models.text.ranker import TextRanker
from comet_torch.training import config as configs
from comet_torch.training.forest import train_forest, validate_forest
from comet_torch.training.neural import train_neural
from comet_torch.training.shards import Shard
from comet_torch.training.teacher import fit_teacher
from comet_torch.training.text.corpus import Corpus
from comet_torch.training.text.rankers import train_text_forest, train_text_networks
from comet_torch.training.text.tasks import split_corpora
from comet_torch.training.trainer import EpochCallback, EpochResult, SplitMetrics, Trainer


def train(
    shards: Sequence[Shard],
    output: str | os.PathLike,
    config: configs.TrainConfig | configs.ForestConfig | None = None,
    architecture: NetworkConfig | None = None,
    device: str = "cpu",
    log_dir: str | os.PathLike | None = None,
    on_epoch: EpochCallback | None = None,
) -> TrainedRanker:
    """Train a ranker on `shards`, save it as the checkpoint `output`, and return it.

    An interrupted training of a network resumes when called again with the same arguments.

    Parameters
    ----------
    config : a `TrainConfig` for the network, which is the default, or a `ForestConfig`
    architecture, device : the network's layers, and the torch device to train it on
    log_dir : the directory for TensorBoard, by default ``runs/<the checkpoint's name>``
    on_epoch : a function that is called with an `EpochResult` after each epoch
    """
    config = config or configs.TrainConfig()
    ranker: TrainedRanker
    with _start_run(Path(output), log_dir, on_epoch) as (writer, trainer):
        if isinstance(config, configs.ForestConfig):
            ranker = train_forest(shards, config)
            # There may be only one family, or no positive candidate in the training families.
            with suppress(ValueError):
                ranker.provenance.training.update(validate_forest(shards, config))
            _log_forest(writer, ranker.provenance.training, configs.TrainConfig.n_epochs)
            settings = asdict(config)
        else:
            ranker = train_neural(shards, config, architecture, device, trainer)
            settings = asdict(config) | ranker.network.config.to_dict()
        _log_hyperparameters(writer, settings, ranker.provenance.training)
        ranker.save(output)
    return ranker


def train_teacher(
    output: str | os.PathLike,
    config: configs.TeacherConfig | None = None,
    shape: TeacherArchitecture | None = None,
    device: str = "cpu",
    log_dir: str | os.PathLike | None = None,
    on_epoch: EpochCallback | None = None,
) -> dict[str, Any]:
    """Train a teacher on the prior, save it as `output`, and return its training record.

    `shape` is the network's architecture. Resuming and the other parameters are as for `train`.
    """
    config = config or configs.TeacherConfig()
    with _start_run(Path(output), log_dir, on_epoch) as (writer, trainer):
        network, training = fit_teacher(config, shape or TeacherArchitecture(), device, trainer)
        _log_hyperparameters(writer, asdict(config) | network.architecture.to_dict(), training)
        save_teacher(Path(output), network, training)
    return training


def train_text(
    corpora: Sequence[Corpus],
    output: str | os.PathLike,
    config: configs.TextConfig | configs.TextForestConfig | None = None,
    log_dir: str | os.PathLike | None = None,
    on_epoch: EpochCallback | None = None,
) -> TextRanker:
    """Train a text ranker on `corpora` from `read_corpus`, save it as `output`, and return it.

    `config` selects the network, by default, or the forest. Resuming and the other parameters are
    as for `train`.
    """
    config = config or configs.TextConfig()
    corpora, validation = split_corpora(corpora, config.validation_share, config.seed)
    with _start_run(Path(output), log_dir, on_epoch) as (writer, trainer):
        if isinstance(config, configs.TextForestConfig):
            ranker = train_text_forest(corpora, validation, config)
            _log_forest(writer, ranker.provenance.training, configs.TextConfig.n_epochs)
        else:
            ranker = train_text_networks(corpora, validation, config, trainer)
        _log_hyperparameters(writer, asdict(config), ranker.provenance.training)
        ranker.save(output)
    return ranker


@contextmanager
def _start_run(
    output: Path, log_dir: str | os.PathLike | None, on_epoch: EpochCallback | None
) -> Iterator[tuple[SummaryWriter, Trainer]]:
    """Yield a TensorBoard writer, and a trainer that logs to it and saves its state by `output`.

    The state file is deleted if the block succeeds.
    """
    state_path = output.with_name(f"{output.name}.state")
    root = Path(log_dir or Path("runs", output.stem))
    with SummaryWriter(str(_choose_log_directory(root, state_path.exists()))) as writer:

        def log_epoch(epoch: EpochResult) -> None:
            writer.add_scalar("learning_rate", epoch.learning_rate, epoch.number)
            _log_metrics(writer, epoch.metrics, epoch.number)
            for split, scores in epoch.scores.items():
                writer.add_histogram(f"scores/{split}", scores, epoch.number)
            writer.flush()
            if on_epoch:
                on_epoch(epoch)

        yield writer, Trainer(state_path, log_epoch)
    state_path.unlink(missing_ok=True)


def _choose_log_directory(root: Path, is_resumed: bool) -> Path:
    """Return `root` for the first run, and its subdirectories 2, 3, ... for later runs."""
    directories = chain([root], (root / str(number) for number in count(2)))
    used = list(takewhile(lambda directory: any(directory.glob("events.out.*")), directories))
    if not used:
        return root
    return used[-1] if is_resumed else root / str(len(used) + 1)


def _log_metrics(writer: SummaryWriter, metrics: SplitMetrics, epoch_number: int) -> None:
    """Log each metric as the scalar ``<metric>/<split>``."""
    for split, values in metrics.items():
        for name, value in values.items():
            writer.add_scalar(f"{name}/{split}", value, epoch_number)


def _log_forest(writer: SummaryWriter, training: dict[str, Any], n_epochs: int) -> None:
    """Log a forest's importances, and its metrics as constant curves of `n_epochs` points."""
    metrics: dict = {name: training[name] for name in ("train", "validation") if name in training}
    metrics |= training.get("baselines", {})
    importances = pd.Series(training["importances"])
    for family, importance in importances.groupby(get_family).sum().items():
        metrics[family] = {"importance": importance}
    for epoch_number in range(1, n_epochs + 1):
        _log_metrics(writer, metrics, epoch_number)
    rows = (f"| `{name}` | {importance:.2%} |" for name, importance in importances.items())
    writer.add_text("importances", "\n".join(["| Meta-feature | Share |", "|---|---|", *rows]))


def _log_hyperparameters(writer: SummaryWriter, settings: dict, training: dict[str, Any]) -> None:
    """Log the `settings` together with the validation metrics of the saved model."""
    values = {key: v if isinstance(v, int | float | str) else str(v) for key, v in settings.items()}
    metrics = {f"best/{name}": value for name, value in training.get("validation", {}).items()}
    writer.add_hparams(values, metrics, run_name=".")
