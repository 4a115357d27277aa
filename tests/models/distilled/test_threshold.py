"""A saved model keeps a threshold for its own confidences, and applies it."""

import json

import numpy as np
import pandas as pd
import pytest

from comet_torch import CoMetClassifier, Labeler, load_model
from comet_torch.cli.main import main
from tests.sample_files import make_customers, read_text_frame, run_label_command
from tests.texts import keep_first_labels, make_messages

_rng = np.random.default_rng(0)
Y_TRUE = _rng.choice(["no", "yes"], 1400)
FRAME = pd.DataFrame({"x": _rng.normal(2.0 * (Y_TRUE == "yes")), "noise": _rng.normal(size=1400)})
TRAIN = FRAME[:400].assign(churn=keep_first_labels(Y_TRUE[:400], 150))
X_NEW, Y_NEW = FRAME[400:], Y_TRUE[400:]


def test_predict_model_saved_with_min_accuracy_leaves_uncertain_rows_blank(
    run_predict, tmp_path, capsys
):
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    X_NEW.to_csv(path := tmp_path / "new.csv", index=False)
    options = (
        "--sampled",
        "--min-accuracy",
        0.9,
        "--save-model",
        (model_path := tmp_path / "m.comet"),
    )
    assert run_label_command(tmp_path / "train.csv", *options, "--json") == 0
    label_notes = json.loads(capsys.readouterr().out)["notes"]
    summary = run_predict(path, model=model_path)
    output = pd.read_csv(summary["output"])
    kept_mask = output["comet_label"].notna()
    assert summary["threshold_note"] in label_notes and "90%" in summary["threshold_note"]
    assert 0.2 < kept_mask.mean() < 0.9 and summary["n_blank"] == (~kept_mask).sum()
    assert sum(summary["added"].values()) == kept_mask.sum()
    assert kept_mask.equals(output["comet_confidence"] >= summary["min_confidence"])
    assert (output["comet_label"] == Y_NEW)[kept_mask].mean() >= 0.9
    python_labels = load_model(model_path).predict(X_NEW)
    assert [name or "" for name in python_labels] == read_text_frame(summary["output"])[
        "comet_label"
    ].tolist()
    assert main(["predict", str(model_path), str(path), "--force"]) == 0
    assert f"Left blank  {summary['n_blank']} rows of 1,000." in capsys.readouterr().out


def test_save_min_accuracy_without_a_sample_labels_nothing_and_warns(fitted, run_predict, tmp_path):
    with pytest.warns(UserWarning, match="labels no row"):
        fitted.save(model_path := tmp_path / "m.comet", min_accuracy=0.6)
    frame = make_customers()[0]
    with pytest.warns(UserWarning, match="labels no row"):
        assert set(load_model(model_path).predict(frame)) == {None}
    frame.to_csv(path := tmp_path / "new.csv", index=False)
    summary = run_predict(path, model=model_path)
    assert summary["n_blank"] == len(frame) and "labels no row" in summary["threshold_note"]


def test_save_min_accuracy_on_fully_labeled_text_certifies_a_threshold(tmp_path):
    frame, y_true = make_messages(700, n_class_words=1, mention_fraction=0)
    fitted = CoMetClassifier(embeddings=None).fit(frame[:200], y_true[:200], sampled=np.arange(200))
    fitted.save(tmp_path / "m.comet", min_accuracy=0.8)
    labels = load_model(tmp_path / "m.comet").predict(frame[200:])
    assert (labels == y_true[200:]).sum() >= 0.8 * pd.notna(labels).sum() > 100


def test_labeler_save_model_keeps_min_confidence(tmp_path):
    with Labeler(TRAIN[:200], "churn", min_confidence=0.8) as labeler:
        labeler.save(tmp_path / "m.comet")
    model = load_model(tmp_path / "m.comet")
    expected_mask = model.predict_proba(X_NEW).max(axis=1) >= 0.8
    assert 0 < expected_mask.mean() < 1
    assert (pd.notna(model.predict(X_NEW)) == expected_mask).all()
