from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import rankdata, spearmanr

from comet_torch.cotraining.metafeatures.statistics import SAMPLE_SIZE
from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.rankers.loading import load_ranker
from comet_torch.evaluation.splits import make_split
from comet_torch.evaluation.trials import Trial
from comet_torch.training.collect import record_run
from comet_torch.training.config import CollectConfig
from tests.samples import make_proposal, make_table, make_trial, run_rounds


def test_features_have_every_family_with_unique_names_and_finite_values(preset, features):
    families = {name.partition(".")[0] for level in features.names for name in level}
    assert families - {"committee"} == {
        "dataset",
        "distribution",
        "instance",
        "batch",
        "lookahead",
        "teacher",
    }
    assert ("committee" in families) == (preset == "default")
    for names, values in zip(
        features.names, (features.round, features.rows, features.candidates), strict=True
    ):
        assert len(set(names)) == values.shape[-1]
        assert values.dtype == np.float32
        assert np.isfinite(values).all()


def test_family_values_do_not_depend_on_other_requested_families(preset):
    proposal = make_proposal(preset)
    for family in proposal.features.names.families - {"batch"}:
        alone = proposal.extract_features({family})
        selected = proposal.features.select(alone.names)
        assert alone.names.families == {family}
        for level in ("round", "rows", "candidates"):
            assert_array_equal(getattr(alone, level), getattr(selected, level))


def test_hidden_labels_and_test_rows_change_gains_but_no_meta_feature(preset):
    split, rng = make_trial(preset).split, np.random.default_rng(0)
    scrambled = replace(
        split,
        y_train_true=np.where(
            split.y_train < 0, rng.permutation(split.y_train_true), split.y_train
        ),
        y_test=rng.permutation(split.y_test),
        X_test=split.X_test * 7,
    )
    config = CollectConfig(preset, n_rounds=4)
    original, from_scrambled = (
        record_run(s, load_ranker("rule", preset), config)[0] for s in (split, scrambled)
    )
    for name in ("round", "rows", "candidates", "members"):
        assert_array_equal(getattr(original, name), getattr(from_scrambled, name))
    assert not np.allclose(original.gains, from_scrambled.gains)


@settings(max_examples=8)
@given(st.integers(1, 6), st.integers(0, 99), st.sampled_from([0.01, 1.0, 50.0]))
def test_meta_features_stay_finite_on_degenerate_tables(preset, n_columns, seed, separation):
    X, y_true = make_table(120, seed=seed, separation=separation)
    X = X.gt(X.median()).iloc[:, :n_columns].astype(float)
    for finished_round in run_rounds(Trial(make_split(X, y_true, seed, 10), PRESETS[preset])):
        features = finished_round.proposal.features
        assert all(
            np.isfinite(a).all() for a in (features.round, features.rows, features.candidates)
        )


def compute_new_scores(proposal, rows):
    """Return the combined logits after each candidate, computed explicitly."""
    parts = zip(
        proposal.state.problem.views, proposal.state.learners, proposal.lookaheads, strict=True
    )
    return sum(
        view[rows] @ (learner.weights[:, None] + lookahead.compute_weight_changes(slice(None)))
        for view, learner, lookahead in parts
    ).T


def test_closed_form_correlations_equal_explicit_ones(preset):
    proposal = make_proposal(preset)
    sample = proposal.state.problem.pool[:SAMPLE_SIZE]
    first = proposal.state.first.logits[:, sample].sum(axis=0)
    expected = np.corrcoef(first, compute_new_scores(proposal, sample))[0, 1:]
    assert_allclose(proposal.features.column("lookahead.first_correlation"), expected, atol=1e-4)


def test_smoothed_auc_gain_correlates_with_exact_expectation():
    proposal = make_proposal("default")
    pool, ensemble = proposal.state.problem.pool, proposal.state.problem.ensemble()
    exact = rankdata(expit(compute_new_scores(proposal, pool)), axis=1) @ ensemble.proba[pool]
    assert (
        spearmanr(proposal.features.column("committee.expected_auc_gain"), exact).statistic > 0.85
    )
