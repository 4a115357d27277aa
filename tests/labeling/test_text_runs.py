"""Labeling runs and sessions on text, with TF-IDF features only."""

import numpy as np
import pandas as pd
import pytest

from comet_torch import LabelOptions, label_file
from comet_torch.cli.main import main
from comet_torch.labeling.session import open_session
from tests.texts import CLASS_NAMES, keep_first_labels, make_messages

X, Y_TRUE = make_messages(200)


@pytest.fixture
def path(tmp_path):
    X.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def run_labeling(path, **options):
    summary = label_file(path, "topic", LabelOptions(**options))
    return summary, pd.read_csv(summary.output)


def test_label_file_codebook_and_embeddings_persist_in_later_runs_and_other_files(path):
    codebook = {"A": "billing", "B": "delivery", "C": "login"}
    y_true = pd.Series(Y_TRUE).map({name: code for code, name in codebook.items()})
    summary, output = run_labeling(path, codebook=codebook, embeddings=None, explain=True)
    assert (output["comet_label"] == y_true).mean() > 0.8 and summary.accuracy is None
    assert output["comet_reason"].str.contains("because message says '").mean() > 0.9

    summary, output = run_labeling(
        path, codebook=codebook, embeddings=None, explain=True, sample=40, force=True
    )
    queried_mask = (output["comet_review"] == "sample") & (y_true != "C")
    queried_mask &= queried_mask.cumsum() < 16
    output.assign(topic=y_true.where(queried_mask))[::-1].to_csv(summary.output, index=False)
    second, output = run_labeling(summary.output, report=path.with_suffix(".html"), review=10)
    assert "--embeddings none --codebook" in str(second.notes) and "download" not in str(second)
    assert second.given["C"] == 0 < second.added["C"] and second.n_rounds == 4
    assert "Columns that matter" in path.with_suffix(".html").read_text()
    similar_lines = output["comet_reason"].str.extract(r"like line (\d+)$")[0].dropna().astype(int)
    assert (
        len(similar_lines)
        and (
            output["topic"][similar_lines - 2].to_numpy()
            == output["comet_label"][similar_lines.index]
        ).all()
    )

    X[::2].to_csv(other_path := path.with_name("june.csv"), index=False)
    third, output = run_labeling(other_path, learn_from=[second.output], embeddings=None)
    assert third.added["C"] > 0 and output["comet_options"].str.contains("codebook=").any()


def test_label_file_declared_sample_gives_accuracy_threshold_and_label_issues(path):
    y = keep_first_labels(Y_TRUE, 100)
    y[0] = next(name for name in CLASS_NAMES if name != y[0])
    X.assign(topic=y).to_csv(path, index=False)
    summary, output = run_labeling(path, sampled=True, min_accuracy=0.8, embeddings=None)
    accuracy = (output["comet_label"] == Y_TRUE)[100:].mean()
    assert summary.accuracy.basis == "sample" and summary.accuracy.low < accuracy and accuracy > 0.9
    assert summary.doubtful_rows[0] == 2


def test_label_file_codebook_class_may_be_named_none_or_unknown(path):
    X.assign(topic=["None"] * 150 + ["unknown", "billing"] * 5 + [""] * 40).to_csv(
        path, index=False
    )
    summary, _ = run_labeling(path, codebook="None,unknown,billing", embeddings=None)
    assert summary.given == {"None": 150, "unknown": 5, "billing": 5}


def test_label_codebook_without_text_fails_unless_rows_are_sampled(path, capsys):
    pd.DataFrame(np.random.default_rng(0).random((90, 2))).add_prefix("x").to_csv(path, index=False)
    command = ["label", str(path), "--target", "topic", "--codebook", "a bug,a wish"]
    assert main(command) == 1 and "--kind COLUMN=text" in capsys.readouterr().err
    assert [file.name for file in path.parent.iterdir()] == ["t.csv"]
    assert main([*command, "--sample", "20"]) == 0


def test_open_session_with_codebook_fits_without_labels(path):
    options = LabelOptions(codebook=CLASS_NAMES, embeddings=None)
    with open_session(path, "topic", options) as session:
        session.wait_for_model(max_lag=0)
        assert [entry.name for entry in session.classes.entries] == CLASS_NAMES
        assert session.latest_fit.error is None
        predictions = session.latest_fit.predictions
        assert len(predictions) == 16 and all(
            "rather than" in prediction.reason for prediction in predictions.values()
        )
