"""Tests of `compare`: equal splits for all rankers, caching, and refusal of training tables."""

import json
import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from comet_torch import CoMetClassifier, compare
from comet_torch.cli.main import main
from comet_torch.cotraining.rankers.rules import RuleRanker
from comet_torch.evaluation.splits import make_split
from comet_torch.metrics.classification import compute_metrics
from comet_torch.training.comparison import competitors
from comet_torch.training.datasets import Folder, load_dataset
from tests.samples import make_table
from tests.texts import make_messages

FAST_OPTIONS = {"preset": "paper", "n_seeds": 1, "n_labels": 30, "n_jobs": 1}
CUSTOM_RANKER_SOURCE = """
class Last:
    families = ["batch"]

    def score(self, features):
        return list(range(features.n_candidates))
"""


def write_tables(directory, names, n_rows=120):
    directory.mkdir(exist_ok=True)
    for name in names:
        X, y_true = make_table(n_rows, seed=ord(name[-1]), separation=0.6)
        X.assign(target=y_true).to_parquet(directory / f"{name}.parquet")
    return directory


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def evaluated_names(monkeypatch):
    """The names of the competitors that were evaluated, and not read from the cache."""
    names, evaluate = [], competitors.evaluate_competitor

    def record_name(trial, competitor):
        names.append(competitor.name)
        return evaluate(trial, competitor)

    monkeypatch.setattr(competitors, "evaluate_competitor", record_name)
    return names


def test_compare_command_named_and_imported_rankers_matches_estimator_metrics(tmp_path, capsys):
    directory = write_tables(tmp_path / "tables", ["c", "=b"])
    write_tables(directory, ["tiny"], n_rows=40)
    (tmp_path / "ranker_idea.py").write_text(CUSTOM_RANKER_SOURCE)
    options = "--folder tables --preset paper --seeds 1 --labels 30 --jobs 1 --json"
    assert main(f"compare neural ranker_idea:Last {options}".split()) == 0
    output = json.loads(capsys.readouterr().out)
    assert list(output["means"]) == ["neural", "ranker_idea:Last", "round 0", "random", "rule"]
    assert list(output["skipped"]) == ["tiny"]

    runs = pd.read_csv(output["runs"]).set_index(["ranker", "dataset"])
    assert set(runs.loc["rule"].index) == {"c", "'=b"}
    split = make_split(*load_dataset(Folder(directory), Folder(directory).datasets()[1]), 0, 30)
    assert split.y_train[0] == 0  # The estimator numbers the classes as they first appear.
    for name, n_rounds in [("neural", 20), ("round 0", 0)]:
        model = CoMetClassifier("paper", n_rounds=n_rounds).fit(split.X_train, split.y_train)
        expected = compute_metrics(split.y_test, model.cotrained_.predict_proba(split.X_test))
        assert runs.loc[(name, "c"), "auc"] == pytest.approx(expected["auc"], abs=1e-5)

    pairs = {(row["ranker"], row["against"]): row for row in output["differences"]}
    pair = pairs["neural", "rule"]
    differences = runs.loc["neural", "auc"] - runs.loc["rule", "auc"]
    interval = stats.ttest_1samp(differences, 0).confidence_interval()
    assert [pair["low"], pair["high"]] == pytest.approx(interval, abs=1e-4)
    assert "neural minus rule" in "".join(ElementTree.parse(output["chart"]).getroot().itertext())


def test_compare_second_call_reruns_only_changed_rankers_and_tables(tmp_path, evaluated_names):
    directory, baselines = write_tables(tmp_path / "tables", "a"), ["round 0", "random", "rule"]
    first = compare({"mine": RuleRanker("batch.own_score_mean")}, directory, **FAST_OPTIONS)
    assert evaluated_names == ["mine", *baselines] and "two or more families" in str(first)
    renamed = compare({"renamed": RuleRanker("batch.own_score_mean")}, directory, **FAST_OPTIONS)
    assert len(evaluated_names) == 4 and renamed.runs["auc"].equals(first.runs["auc"])
    compare({"mine": RuleRanker("lookahead.combined_change")}, directory, **FAST_OPTIONS)
    assert evaluated_names[4:] == ["mine"]
    compare(["rule"], write_tables(directory, "a", n_rows=130), **FAST_OPTIONS)
    assert sorted(evaluated_names[5:]) == sorted(baselines)


def test_compare_training_table_under_any_name_raises(tmp_path, evaluated_names):
    training_directory = write_tables(tmp_path / "seen", "ab")
    for command in (
        "collect --folder seen --preset paper --labels 30 --rounds 2 --jobs 1 -o shards",
        "train shards --epochs 1 -o mine.safetensors",
    ):
        assert main(command.split()) == 0
    directory = write_tables(tmp_path / "tables", "c")
    shutil.copy(training_directory / "a.parquet", directory)
    pd.read_parquet(training_directory / "b.parquet")[::-1].to_parquet(
        directory / "copy.parquet", index=False
    )
    with pytest.raises(ValueError, match=r"trained on: a \(mine.*; copy \(mine"):
        compare("mine.safetensors", directory, **FAST_OPTIONS | {"preset": None})
    assert not evaluated_names
    result = compare(
        "mine.safetensors", directory, skip_seen=True, **FAST_OPTIONS | {"preset": None}
    )
    assert list(result.by_table.index) == ["c"] and result.preset == "paper"


def test_compare_text_preset_reports_transductive_accuracy(tmp_path, monkeypatch):
    monkeypatch.setattr("comet_torch.estimator.text_columns.select_embedder", lambda *_: (None, []))
    directory, (X, y_true) = write_tables(tmp_path / "tables", "a"), make_messages(150)
    X.assign(target=y_true).to_csv(directory / "notes.csv", index=False)
    result = compare(["neural"], directory, **FAST_OPTIONS | {"preset": "text", "n_labels": 0})
    assert result.skipped == {"a": "it has no column of text"}
    order = np.random.default_rng(0).permutation(len(X))
    for name, n_rounds in [("neural", 4), ("round 0", 0)]:
        model = CoMetClassifier(codebook=sorted(set(y_true)), n_rounds=n_rounds).fit(X.iloc[order])
        assert result.by_table.loc["notes", name] == np.mean(model.transduction_ == y_true[order])
    (directory / "notes.csv").rename(directory / "banking77.csv")
    with pytest.raises(ValueError, match="banking77"):
        compare(["neural"], directory, **FAST_OPTIONS | {"preset": "text"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("neural", "Say which tables"),
        ("nowhere:thing --folder tables", "could not be imported"),
        ("math:pi --folder tables", "score(features)"),
        ("neural neural --folder tables", "Two rankers"),
        ("neural --folder tables --seeds 0", "at least one seed"),
        ("neural --folder tables", "too few for 100 labels"),
        ("neural --folder tables --labels 30 -o .", "another runs.csv"),
    ],
)
def test_compare_command_invalid_arguments_prints_cause(tmp_path, capsys, arguments, message):
    write_tables(tmp_path / "tables", "a")
    (tmp_path / "runs.csv").write_text("mine")
    assert main(["compare", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "runs.csv").read_text() == "mine"


def test_compare_one_family_reports_mean_without_interval(tmp_path):
    result = compare(["confidence"], write_tables(tmp_path / "tables", "a"), **FAST_OPTIONS)
    [means], row = result.by_table.to_dict("records"), result.differences.iloc[0]
    assert row["difference"] == pytest.approx(means["confidence"] - means["round 0"])
    chart = (tmp_path / "comparison" / "differences.svg").read_text()
    assert "nan" not in f"{result} {chart}" and "interval" not in chart


def test_compare_changed_package_code_reruns(tmp_path, evaluated_names, monkeypatch):
    directory = write_tables(tmp_path / "tables", "a")
    compare(["rule"], directory, **FAST_OPTIONS)
    monkeypatch.setattr("comet_torch.training.comparison.runner.hash_package", lambda: "edited")
    compare(["rule"], directory, **FAST_OPTIONS)
    assert evaluated_names == ["rule", "round 0", "random"] * 2


def test_compare_changed_imported_module_reruns_only_that_ranker(tmp_path, evaluated_names):
    directory = write_tables(tmp_path / "tables", "a")
    (tmp_path / "signed_ranker.py").write_text(
        "import ranker_sign\n"
        + CUSTOM_RANKER_SOURCE.replace("candidates))", "candidates))[::ranker_sign.SIGN]")
    )
    sys.path.insert(0, str(tmp_path))
    for sign in (1, 1, -1):
        (tmp_path / "ranker_sign.py").write_text(f"SIGN = {sign}")
        compare({"mine": "signed_ranker:Last"}, directory, **FAST_OPTIONS)
        del sys.modules["signed_ranker"], sys.modules["ranker_sign"]
    assert evaluated_names == ["mine", "round 0", "random", "rule", "mine"]
