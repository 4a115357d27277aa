"""Training a text ranker, with TF-IDF features only."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from comet_torch import CoMetClassifier, load_ranker
from comet_torch.cli.main import main
from comet_torch.training.config import TextConfig
from comet_torch.training.datasets import Folder
from comet_torch.training.text.corpus import read_corpus
from comet_torch.training.train import train_text
from tests.texts import keep_first_labels, make_messages

X, Y_TRUE = make_messages(200)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("texts")
    for seed in range(3):
        frame, y_true = make_messages(120, seed=seed)
        frame.assign(target=y_true).to_csv(directory / f"table{seed}.csv", index=False)
    return directory


@pytest.mark.parametrize(
    ("kind", "size_flags"),
    [("text", ["--epochs", "2", "--steps", "6"]), ("text-forest", ["--tasks", "8"])],
)
def test_train_text_kind_writes_usable_ranker_and_logs(
    kind, size_flags, directory, tmp_path, capsys
):
    output, logs = tmp_path / "mine.safetensors", tmp_path / "runs"
    command = [
        "train",
        "--kind",
        kind,
        "--folder",
        directory,
        "-o",
        output,
        "--log-dir",
        logs,
        *size_flags,
    ]
    assert main([*map(str, command), "--embeddings", "none", "--exclude-family", "table2"]) == 0
    assert load_ranker(output).provenance.families == ["table0", "table1"]
    model = CoMetClassifier(ranker=output, embeddings=None).fit(X, keep_first_labels(Y_TRUE, 40))
    assert (model.transduction_ == Y_TRUE).mean() > 0.85
    tags = set(EventAccumulator(str(logs)).Reload().Tags()["scalars"])
    assert {"best/accuracy", "accuracy/validation"} <= tags
    assert ("importance/spelling" in tags) == (kind == "text-forest")
    if kind == "text":
        assert {"accuracy/fixed_weights", "accuracy/no_rounds"} <= tags
        assert "the control with no rounds" in capsys.readouterr().out
    with pytest.raises(ValueError, match="column of text"):
        CoMetClassifier(ranker=output).fit(
            np.arange(200)[:, None] % 7, keep_first_labels(Y_TRUE, 40)
        )


def test_train_text_resumed_after_interruption_equals_uninterrupted(directory, tmp_path):
    source, config = Folder(directory), TextConfig(n_epochs=2, n_steps=2, validation_share=0)
    corpora = [read_corpus(source, table, "none", False) for table in source.datasets()]

    def train(name, on_epoch=None):
        return train_text(corpora, tmp_path / name, config, tmp_path / "runs", on_epoch)

    with pytest.raises(ZeroDivisionError):
        train("cut", lambda epoch: 1 / 0)
    epochs = []
    resumed, uninterrupted = train("cut", epochs.append), train("whole")
    assert [epoch.number for epoch in epochs] == [2]
    assert all(
        (resumed.arrays[name] == uninterrupted.arrays[name]).all() for name in uninterrupted.arrays
    )
