"""The `evaluate` command."""

import json

import numpy as np
import pandas as pd
import pytest

from comet_torch.cli.main import main
from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from tests.samples import hide_labels, make_table
from tests.texts import make_messages


@pytest.fixture
def evaluate(tmp_path, capsys):
    """A function that runs the command on a frame, and returns its output.

    The tables are short, since the rounds continue until the pool is exhausted.
    """

    def evaluate(frame, *options, n_splits=2):
        frame.to_csv(tmp_path / "t.csv", index=False)
        command = ["evaluate", str(tmp_path / "t.csv"), "--target", "y", "--splits", str(n_splits)]
        assert main([*command, *options]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in options else output

    return evaluate


@pytest.mark.parametrize(("n_rows", "n_labeled", "n_given"), [(170, 170, 100), (80, 60, 42)])
def test_evaluate_compares_presets_and_baselines(n_rows, n_labeled, n_given, evaluate):
    X, y_true = make_table(n_rows)
    result = evaluate(X.assign(y=hide_labels(y_true, n_labeled)), "--json")
    assert result["n_given"] == n_given
    assert result["n_given"] + result["n_pool"] + result["n_test"] == n_rows
    assert len(result["methods"]) == 6
    assert all(
        method["auc"]["mean"] > 0.9 and method["auc"]["margin"] >= 0
        for method in result["methods"].values()
    )


def test_evaluate_custom_ranker_is_compared_with_shipped_one(evaluate):
    X, y_true = make_table(100, separation=0.5)
    options = [
        "--json",
        "--labels",
        "30",
        "--ranker",
        str(get_shipped_ranker_path("forest", "default")),
    ]
    methods = evaluate(X.assign(y=y_true), *options)["methods"]
    assert (
        methods["default learners, neural"]
        != methods["default learners, default-forest.safetensors"]
    )


def test_evaluate_noise_sorted_by_label_gives_chance_auc(evaluate):
    X, y_true = make_table()
    result = evaluate(X.assign(row=range(400), y=np.sort(y_true)), "--json")
    assert all(method["auc"]["mean"] < 0.62 for method in result["methods"].values())


def test_evaluate_nonlinear_table_reports_default_preset_as_better(evaluate):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 2)), columns=["a", "b"])
    output = evaluate(X.assign(y=X["a"] * X["b"] > 0), n_splits=3)
    assert "standard co-training" in output
    assert "is better than the logistic regression" in output


def test_evaluate_excludes_queried_labels_from_test_and_copied_from_training(evaluate):
    X, y_true = make_table(105)
    marks = np.repeat(["sampled", "reviewed", "copied", ""], [30, 10, 60, 5])
    y = np.where(marks == "copied", 1 - y_true, hide_labels(y_true, 100))
    frame = X.assign(y=y, comet_review=marks, comet_source="given", comet_label=y)
    result = evaluate(frame, "--json")
    assert (result["n_test"], result["n_given"], result["n_pool"]) == (9, 31, 65)
    assert result["methods"]["CoMet, default preset"]["auc"]["mean"] > 0.9


def test_evaluate_too_few_labels_fails_with_their_count(tmp_path, capsys):
    X, y_true = make_table()
    X.assign(y=hide_labels(y_true, 12)).to_csv(tmp_path / "t.csv", index=False)
    assert main(["evaluate", str(tmp_path / "t.csv"), "--target", "y"]) == 1
    assert "got 12 rows" in capsys.readouterr().err


def test_evaluate_text_compares_rounds_with_no_rounds(evaluate):
    X, y_true = make_messages(200)
    options = ["--labels", "24", "--embeddings", "none", "--json"]
    methods = evaluate(X[:60].assign(y=y_true[:60]), *options)["methods"]
    assert methods["CoMet, default preset"]["auc"]["mean"] > 0.8
    assert "model with no rounds" in methods
