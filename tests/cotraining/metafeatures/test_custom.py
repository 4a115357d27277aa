"""User-defined meta-features are stored by name, and a missing one is reported by name."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from comet_torch import CoMetClassifier, load_ranker
from comet_torch.cli.main import main
from comet_torch.training.shards import find_shards
from tests.samples import hide_labels, make_proposal, make_table

MODULE = """
def first_row(proposal):
    return proposal.candidates.members[:, 0] * {}
"""
COLLECT = "collect --synthetic 2 --preset paper --rounds 2 --jobs 1 -o shards"
CUSTOM_OPTION = "--meta-feature own_idea:first_row"


def last(proposal):
    return np.arange(len(proposal.candidates)) * 1000.0


@pytest.fixture(scope="module")
def paper_proposal():
    return make_proposal("paper")


def run_command(command):
    """Run the command as a new process would, without the imported module."""
    sys.modules.pop("own_idea", None)
    return main(command.split())


@pytest.mark.slow
def test_custom_feature_passes_through_collect_train_and_label(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_idea.py").write_text(MODULE.format(1))
    assert (
        run_command(f"{COLLECT} {CUSTOM_OPTION}") == run_command(f"{COLLECT} {CUSTOM_OPTION}") == 0
    )
    assert "Wrote 0 shards" in capsys.readouterr().out
    (tmp_path / "own_idea.py").write_text(MODULE.format(200))
    assert run_command(f"{COLLECT} {CUSTOM_OPTION}") == 0
    for shard in find_shards([tmp_path / "shards"]):
        assert shard.names.candidate[-1] == "own.first_row"
        assert_allclose(shard.load().candidates[..., -1], 200.0 * shard.load().members[..., 0])

    assert run_command("train shards --epochs 1 -o mine") == 0
    assert "own.first_row" in load_ranker("mine").provenance.names.candidate
    X, y_true = make_table(200)
    with pytest.raises(ValueError, match=r"own\.first_row.*MODULE:first_row"):
        CoMetClassifier("paper", "mine").fit(X, hide_labels(y_true))
    assert "own_idea" not in sys.modules
    X.assign(y=hide_labels(y_true)).to_csv("t.csv", index=False)
    assert run_command(f"label t.csv --target y --preset paper --ranker mine {CUSTOM_OPTION}") == 0

    assert run_command(f"{COLLECT} --synthetic 1") == 0
    assert run_command("train shards -o other") == 1
    assert "differ in own.first_row" in capsys.readouterr().err


def test_rule_ranker_scores_by_custom_feature_without_training(paper_proposal):
    rule = load_ranker("rule:own.last", meta_features=[last])
    assert_allclose(
        rule.score(paper_proposal.extract_features(rule.families, rule.meta_features)),
        last(paper_proposal),
    )


@pytest.mark.parametrize("values", [np.nan, [1, 2], np.ones((1296, 2))])
def test_custom_feature_with_invalid_values_raises_with_its_name(paper_proposal, values):
    def odd(proposal):
        return values

    with pytest.raises(ValueError, match=r"own\.odd must return a finite number"):
        paper_proposal.extract_features(["batch"], [odd])


def test_lambda_as_custom_feature_raises(paper_proposal):
    with pytest.raises(ValueError, match="made with def"):
        paper_proposal.extract_features(["batch"], [lambda proposal: 0])
