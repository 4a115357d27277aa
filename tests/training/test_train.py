"""Tests of training the neural and forest rankers."""

import tracemalloc
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from safetensors.numpy import save
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from comet_torch import CoMetClassifier, load_ranker
from comet_torch.cli.main import main
from comet_torch.training.baselines import describe_comparisons, score_rounds
from comet_torch.training.config import ForestConfig, TextConfig, TextForestConfig, TrainConfig
from comet_torch.training.neural import train_neural
from comet_torch.training.objectives import (
    compute_ranking_metrics,
)
from comet_torch.training.shards import RecordedRounds
from comet_torch.training.train import train
from comet_torch.training.trainer import Trainer
from tests.samples import hide_labels, make_table

CONFIG = TrainConfig(n_epochs=4, minibatch_size=16, learning_rate=0.0015, patience=4)


def test_train_neural_equal_seeds_learns_identical_networks(shards):
    epochs = []
    first = train_neural(shards, CONFIG, trainer=Trainer(on_epoch=epochs.append))
    assert epochs[-1].metrics["train"]["loss"] < epochs[0].metrics["train"]["loss"]
    training = first.provenance.training
    trained, untrained = training["validation"], training["baselines"]["untrained"]
    assert trained["rank_correlation"] > max(untrained["rank_correlation"], 0) + 0.15
    assert trained["top1_regret"] < 0.85 * untrained["top1_regret"]
    assert train_neural(shards, CONFIG).compute_fingerprint() == first.compute_fingerprint()
    assert (
        train_neural(shards, replace(CONFIG, seed=1)).compute_fingerprint()
        != first.compute_fingerprint()
    )


@pytest.fixture(scope="module")
def shards_with_distinct_families(shards):
    """The same shards, each in a family of its own."""
    return [replace(shard, info=shard.info | {"family": shard.path.stem}) for shard in shards]


def test_train_neural_learned_network_reports_better_than_untrained(shards_with_distinct_families):
    training = train_neural(
        shards_with_distinct_families, replace(CONFIG, validation_share=0.5)
    ).provenance.training
    assert "is better than the untrained network" in " ".join(describe_comparisons(training))
    for name, comparison in training["comparisons"].items():
        assert comparison["n_units"] == 8
        assert comparison["ours"] == pytest.approx(training["validation"]["top1_regret"])
        assert comparison["theirs"] == pytest.approx(training["baselines"][name]["top1_regret"])


def test_train_neural_negligible_learning_rate_reports_no_gain(shards_with_distinct_families):
    config = replace(CONFIG, n_epochs=1, learning_rate=1e-30, validation_share=0.5)
    rule, untrained = describe_comparisons(
        train_neural(shards_with_distinct_families, config).provenance.training
    )
    assert "is worse than the best one-feature rule" in rule
    assert "cannot be told apart from the untrained network" in untrained


def test_train_neural_learning_rate_follows_cosine_schedule(shards):
    epochs = []
    train_neural(shards, replace(CONFIG, n_epochs=3), trainer=Trainer(on_epoch=epochs.append))
    fractions = [epoch.learning_rate / CONFIG.learning_rate for epoch in epochs]
    assert fractions == pytest.approx([1, 0.75, 0.25])


def test_train_neural_changed_torch_defaults_gives_same_ranker(shards, changed_torch_defaults):
    config = replace(CONFIG, n_epochs=1)
    with changed_torch_defaults():
        ranker = train_neural(shards, config)
    expected = train_neural(shards, config)
    assert (ranker.compute_fingerprint(), ranker.provenance) == (
        expected.compute_fingerprint(),
        expected.provenance,
    )


def test_train_neural_huge_learning_rate_raises_divergence(shards):
    with pytest.raises(ValueError, match=r"diverged.*learning rate"):
        train_neural(shards, replace(CONFIG, learning_rate=1e30))


def test_train_neural_patience_exceeded_stops_and_keeps_best_epoch(shards):
    epochs = []
    config = replace(CONFIG, n_epochs=60, patience=2, learning_rate=0.05)
    training = train_neural(
        shards, config, trainer=Trainer(on_epoch=epochs.append)
    ).provenance.training
    losses = [epoch.metrics["validation"]["loss"] for epoch in epochs]
    assert training["best_epoch"] == np.argmin(losses) + 1 == len(epochs) - 2


def test_train_interrupted_resumes_to_same_checkpoint(shards, tmp_path):
    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    resumed, uninterrupted, epochs = tmp_path / "resumed", tmp_path / "whole", []
    with pytest.raises(KeyboardInterrupt):
        train(shards, resumed, CONFIG, log_dir=tmp_path / "logs", on_epoch=interrupt)
    assert not resumed.exists()
    with pytest.raises(ValueError, match="other shards or settings"):
        train(shards[1:], resumed, CONFIG, log_dir=tmp_path / "logs")
    train(shards, resumed, CONFIG, log_dir=tmp_path / "logs", on_epoch=epochs.append)
    train(shards, uninterrupted, CONFIG, log_dir=tmp_path / "logs")
    assert [epoch.number for epoch in epochs] == [3, 4]
    assert resumed.read_bytes() == uninterrupted.read_bytes()
    assert not list(tmp_path.glob("*.state"))


def test_train_neural_more_shards_keeps_memory_bounded(shards):
    peaks, config = [], replace(CONFIG, n_epochs=1, max_loaded_rounds=40)
    train_neural(shards, config)
    for n_copies in (1, 6):
        tracemalloc.start()
        train_neural(shards * n_copies, config)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4e6 + 1.5 * peaks[0] < sum(shard.path.stat().st_size for shard in shards) * 6


@pytest.mark.parametrize("kind", ["neural", "forest"])
def test_train_command_writes_usable_checkpoint_and_logs(kind, shards, tmp_path, capsys):
    output, log_directory = tmp_path / "mine.safetensors", tmp_path / "logs"
    command = [
        "train",
        str(shards[0].path.parent),
        "-o",
        str(output),
        "--log-dir",
        str(log_directory),
    ]
    assert main([*command, "--kind", kind, "--epochs", "2", "--exclude-family", "d"]) == 0
    assert load_ranker(output).provenance.families == ["a", "b", "c"]
    X, y_true = make_table()
    assert (
        CoMetClassifier("paper", output, n_rounds=3).fit(X, hide_labels(y_true)).score(X, y_true)
        > 0.9
    )
    assert main(command) == 1
    printed = capsys.readouterr()
    assert "--force" in printed.err
    # One family is held out, and its four shards come from one table.
    assert printed.out.count("cannot be told apart") == (2 if kind == "neural" else 1)

    events = EventAccumulator(str(log_directory)).Reload()
    assert events.PluginTagToContent("hparams")
    if kind == "neural":
        for name in ("loss", "rank_correlation", "top1_regret"):
            baselines = ["untrained"] if name == "loss" else ["untrained", "rule"]
            for split in ("train", "validation", *baselines):
                assert [event.step for event in events.Scalars(f"{name}/{split}")] == [1, 2]
        assert events.Scalars("learning_rate")[1].value < events.Scalars("learning_rate")[0].value
        assert set(events.Tags()["histograms"]) == {"scores/train", "scores/validation"}
    else:
        training = load_ranker(output).provenance.training
        for name, value in training["validation"].items():
            assert events.Scalars(f"{name}/validation")[0].value == pytest.approx(value)
        assert training["validation"]["rank_correlation"] < training["train"]["rank_correlation"]
        fractions = [
            events.Scalars(tag)[0].value for tag in events.Tags()["scalars"] if "importance" in tag
        ]
        assert sum(fractions) == pytest.approx(1) and len(fractions) == 5
        assert events.PluginTagToContent("text")


@pytest.mark.parametrize("device", ["cuda:99", "mps:99", "abacus"])
def test_train_neural_unavailable_device_raises_with_its_name(device, shards):
    if device.startswith("mps") and torch.backends.mps.is_available():
        pytest.skip("MPS is available")
    with pytest.raises(ValueError, match=rf"^Cannot train on device '{device}' .{{,400}}$"):
        train_neural(shards, CONFIG, device=device)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_train_on_gpu_writes_checkpoint_that_scores_on_cpu(shards, tmp_path):
    train(shards, tmp_path / "gpu", CONFIG, device="cuda", log_dir=tmp_path / "logs")
    rounds = RecordedRounds.concatenate([shard.load() for shard in shards])
    scores = score_rounds(load_ranker(tmp_path / "gpu"), rounds, shards[0].names)
    assert compute_ranking_metrics(scores, rounds.gains)["rank_correlation"] > 0.1


def test_train_same_log_directory_creates_separate_runs(shards, tmp_path):
    for seed in (1, 2):
        train(
            shards,
            tmp_path / "r.safetensors",
            TrainConfig(n_epochs=1, seed=seed),
            log_dir=tmp_path / "runs",
        )
    assert {path.parent.name for path in tmp_path.rglob("events.out.*")} == {"runs", "2"}


@pytest.mark.parametrize(
    "content", [b"", b"not a state", save({"weights": np.zeros(1)})], ids=range(3)
)
def test_train_unreadable_state_file_raises_and_keeps_it(content, shards, tmp_path):
    (state_path := tmp_path / "ranker.state").write_bytes(content)
    with pytest.raises(ValueError, match=r"ranker\.state is damaged, or from another release"):
        train(shards, tmp_path / "ranker", CONFIG, log_dir=tmp_path / "logs")
    assert state_path.read_bytes() == content


@pytest.mark.parametrize(
    ("config", "preset", "name"),
    [
        (TrainConfig(), "paper", "neural"),
        (ForestConfig(), "paper", "forest"),
        (TextConfig(), "text", "neural"),
        (TextForestConfig(), "text", "forest"),
    ],
)
def test_config_field_names_match_keys_in_shipped_checkpoint(config, preset, name):
    assert set(asdict(config)) <= set(load_ranker(name, preset).provenance.training)
