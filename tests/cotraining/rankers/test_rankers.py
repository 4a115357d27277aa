"""Tests of the contract that every ranker follows, and of the neural and forest rankers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from comet_torch import load_ranker
from comet_torch.cotraining.rankers.forest import ForestRanker, flatten_features
from comet_torch.training.config import ForestConfig
from comet_torch.training.forest import build_forest_provenance, fit_forest
from tests.samples import make_proposal


@pytest.mark.parametrize("name", ["neural", "forest", "confidence", "random", "rule"])
def test_score_any_ranker_returns_one_reproducible_value_per_candidate(name, preset, features):
    scores = load_ranker(name, preset).score(features)
    assert scores.shape == (features.n_candidates,)
    assert np.isfinite(scores).all()
    assert len(np.unique(scores)) > 10
    assert_array_equal(scores, load_ranker(name, preset).score(features))


@pytest.mark.parametrize("name", ["neural", "forest", "confidence", "rule"])
def test_score_is_equivariant_to_candidate_order(name, preset, features):
    ranker, order = (
        load_ranker(name, preset),
        np.random.default_rng(0).permutation(features.n_candidates),
    )
    assert_allclose(ranker.score(features.take(order)), ranker.score(features)[order], atol=1e-3)


def test_neural_score_is_invariant_to_row_order(preset, features):
    order = np.random.default_rng(0).permutation(len(features.rows))
    members = np.random.default_rng(1).permuted(order.argsort()[features.members], axis=1)
    shuffled = replace(features, rows=features.rows[order], members=members)
    ranker = load_ranker("neural", preset)
    assert_allclose(ranker.score(shuffled), ranker.score(features), atol=1e-4)


def test_neural_score_depends_on_rows_and_other_candidates(preset, features):
    ranker = load_ranker("neural", preset)
    scores = ranker.score(features)
    scores_with_other_rows = ranker.score(
        replace(features, members=np.roll(features.members, 1, axis=0))
    )
    assert not np.allclose(scores_with_other_rows, scores, atol=1e-3)
    assert not np.allclose(ranker.score(features.take(np.arange(20))), scores[:20], atol=1e-3)


@pytest.mark.parametrize("target", ["paper", "ranking"])
def test_forest_checkpoint_scores_equal_sklearn_predictions(target, shards, tmp_path):
    config = ForestConfig(target, n_trees=8, max_candidates=4000)
    provenance = build_forest_provenance(shards, config)
    fitted = fit_forest(shards, config, provenance.names)
    ForestRanker.from_sklearn(fitted, provenance).save(tmp_path / "forest")
    features = make_proposal("paper").features
    assert ("teacher" in provenance.names.families) == (target == "ranking")
    X = flatten_features(features.select(provenance.names))
    expected = fitted.predict_proba(X)[:, 1] if target == "paper" else fitted.predict(X)
    assert len(np.unique(expected)) > 10
    assert_array_equal(load_ranker(tmp_path / "forest").score(features), expected)
