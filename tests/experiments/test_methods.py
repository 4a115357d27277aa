"""The study's result records equal what the estimator computes."""

import pytest

from comet_torch import CoMetClassifier
from comet_torch.evaluation.splits import make_split
from comet_torch.metrics.classification import compute_metrics
from comet_torch.training.comparison.competitors import resolve_competitors
from experiments.methods import evaluate_methods
from tests.samples import make_table


def test_evaluate_methods_on_one_split_matches_the_estimator():
    frame, y_true = make_table(400, separation=0.6)
    split = make_split(frame, y_true, seed=1)
    # The estimator numbers classes as they first appear, and the study takes them as they are.
    assert split.y_train[0] == 0
    competitors = {"paper": resolve_competitors({"neural": "neural"}, "paper")}
    records = {record["method"]: record for record in evaluate_methods(split, competitors)}
    default, paper = (
        CoMetClassifier(preset, random_state=1).fit(split.X_train, split.y_train)
        for preset in ("default", "paper")
    )
    for method, model in {
        "default": default,
        "teacher": default.teacher_,
        "committee": default.committee_,
        "paper/neural": paper.cotrained_,
    }.items():
        expected = compute_metrics(split.y_test, model.predict_proba(split.X_test))
        assert {name: records[method][name] for name in expected} == pytest.approx(
            expected, abs=1e-6
        ), method
