"""Tests of the prior, and of training the teacher on it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode

from comet_torch import CoMetClassifier
from comet_torch.cli.main import main
from comet_torch.models.tabular.teacher.network import (
    TeacherArchitecture,
    TeacherNetwork,
    save_teacher,
)
from comet_torch.training import teacher
from comet_torch.training.baselines import describe_comparisons
from comet_torch.training.config import TeacherConfig
from comet_torch.training.prior import tasks
from comet_torch.training.prior.tasks import sample_tasks
from comet_torch.training.train import train_teacher
from comet_torch.training.trainer import Trainer
from comet_torch.utils.torch_utils import use_torch_seed
from tests.samples import hide_labels, make_table

SMALL_ARCHITECTURE = TeacherArchitecture(width=32, n_layers=1, n_kernels=2)
CONFIG = TeacherConfig(n_epochs=2, n_steps=10, minibatch_size=2, learning_rate=0.01)


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "_POOL_SIZES", (0, 32, 64))
    monkeypatch.setattr(tasks, "_LABEL_QUANTILES", {0: 20, 1: 60})
    monkeypatch.setattr(tasks, "_COLUMN_QUANTILES", {0: 2, 1: 16})
    monkeypatch.setattr(teacher, "_N_VALIDATION_MINIBATCHES", 8)


@given(st.integers(0, 999), st.integers(1, 40), st.integers(4, 30))
def test_sample_tasks_any_size_is_finite_with_both_classes_labeled(seed, n_columns, n_labels):
    with use_torch_seed(seed):
        X, y, weights = sample_tasks(3, 80, n_columns, n_labels)
    assert X.shape == (3, 80, n_columns)
    assert X.isfinite().all() and weights.isfinite().all()
    assert (y[weights > 0, :n_labels].std(1) > 0).all()


@pytest.mark.slow
def test_train_teacher_interrupted_resumes_to_same_weights_and_beats_untrained(tmp_path):
    def interrupt(epoch):
        raise KeyboardInterrupt

    resumed, uninterrupted, log_directory = (
        tmp_path / "resumed",
        tmp_path / "whole",
        tmp_path / "logs",
    )
    with pytest.raises(KeyboardInterrupt):
        train_teacher(
            resumed, CONFIG, SMALL_ARCHITECTURE, log_dir=log_directory, on_epoch=interrupt
        )
    with pytest.raises(ValueError, match="other shards or settings"):
        train_teacher(resumed, replace(CONFIG, seed=1), SMALL_ARCHITECTURE, log_dir=log_directory)
    train_teacher(resumed, CONFIG, SMALL_ARCHITECTURE, log_dir=log_directory)
    training = train_teacher(uninterrupted, CONFIG, SMALL_ARCHITECTURE, log_dir=log_directory)
    assert "is better than the untrained network" in describe_comparisons(training)[0]
    assert resumed.read_bytes() == uninterrupted.read_bytes()
    losses = {name: metrics["loss"] for name, metrics in training["baselines"].items()}
    assert losses["shipped"] < training["validation"]["loss"] < 0.9 * losses["untrained"]
    X, y_true = make_table()
    model = CoMetClassifier(teacher=uninterrupted, n_rounds=0).fit(X, hide_labels(y_true))
    assert (model.teacher_.predict(X) == y_true).mean() > 0.8


def test_fit_teacher_nan_gradients_follows_schedule_and_keeps_weights(monkeypatch):
    def compute_nan_loss(network, tasks):
        value = sum(weights.sum() for weights in network.parameters()) * torch.nan
        return value if torch.is_grad_enabled() else torch.ones(()), tasks.y[:, tasks.n_labels :]

    monkeypatch.setattr(teacher, "_compute_loss", compute_nan_loss)
    epochs, config = [], replace(CONFIG, n_epochs=10, n_steps=1)
    trained, _ = teacher.fit_teacher(
        config, SMALL_ARCHITECTURE, "cpu", Trainer(on_epoch=epochs.append)
    )
    eighths = [8 * epoch.learning_rate / config.learning_rate for epoch in epochs]
    assert eighths == pytest.approx([4, 8, 8, 7, 6, 5, 4, 3, 2, 1])
    with use_torch_seed(config.seed):
        untrained = TeacherNetwork(SMALL_ARCHITECTURE)
    torch.testing.assert_close(trained.state_dict(), untrained.state_dict(), rtol=0, atol=0)


def test_train_teacher_changed_torch_defaults_writes_same_bytes(tmp_path, changed_torch_defaults):
    config = replace(CONFIG, n_epochs=1, n_steps=2)
    with changed_torch_defaults():
        train_teacher(tmp_path / "other", config, SMALL_ARCHITECTURE, log_dir=tmp_path)
    train_teacher(tmp_path / "usual", config, SMALL_ARCHITECTURE, log_dir=tmp_path)
    assert (tmp_path / "other").read_bytes() == (tmp_path / "usual").read_bytes()


class WithoutFloat64(TorchFunctionMode):
    """Makes the CPU reject float64, as Apple's MPS does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if getattr(result, "dtype", None) is torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return result


def test_train_command_device_without_float64_rejects_only_teacher(shards, tmp_path, capsys):
    command = ["train", "-o", str(tmp_path / "mine"), "--log-dir", str(tmp_path), "--epochs", "1"]
    with WithoutFloat64():
        assert main([*command, "--kind", "teacher"]) == 1
        assert main([*command, str(shards[0].path.parent)]) == 0
    [line] = capsys.readouterr().err.splitlines()
    assert "needs float64 numbers, which device 'cpu' cannot" in line


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        ),
    ],
)
def test_train_command_small_start_teacher_reports_worse_than_shipped(tmp_path, capsys, device):
    with use_torch_seed(0):
        save_teacher(tmp_path / "start", TeacherNetwork(SMALL_ARCHITECTURE), {})
    options = f"--kind teacher --epochs 1 --steps 2 --minibatch 2 --device {device}".split()
    paths = ["--start", tmp_path / "start", "-o", tmp_path / "mine", "--log-dir", tmp_path / "logs"]
    assert main(["train", *options, *map(str, paths)]) == 0
    assert "is worse than the shipped teacher" in capsys.readouterr().out
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    for tag in ("loss/train", "loss/validation", "auc/validation", "loss/shipped"):
        assert np.isfinite(events.Scalars(tag)[0].value)
