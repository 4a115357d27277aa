import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression

from comet_torch.learners.logistic import append_intercept, fit_logistic
from comet_torch.metrics.classification import compute_auc
from tests.samples import make_trial, run_rounds


@given(st.integers(6, 60), st.integers(1, 90), st.floats(0.1, 10), st.integers(0, 99))
def test_fit_logistic_matches_scikit_learn_on_tall_and_wide_tables(n_rows, n_columns, scale, seed):
    X, y = np.random.default_rng(seed).normal(0, scale, (n_rows, n_columns)), np.arange(n_rows) % 2
    exact = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    design = append_intercept(X)
    assert_allclose(
        design @ fit_logistic(design, y).weights, exact.decision_function(X), rtol=0.005, atol=0.01
    )


@pytest.mark.parametrize(("seed", "n_columns"), [(0, 8), (1, 30), (2, 12)])
def test_lookahead_ranks_candidates_like_exact_refits(preset, seed, n_columns):
    trial = make_trial(preset, seed, n_columns=n_columns)
    proposal = run_rounds(trial)[-1].proposal
    state, candidates, sample = proposal.state, proposal.candidates, np.arange(120)
    exact = []
    for members in candidates.members[sample]:
        rows = np.append(state.rows, candidates.rows[members])
        labels = np.append(state.labels, candidates.labels[members])
        logits = sum(
            LogisticRegression(solver="newton-cholesky", tol=1e-8)
            .fit(view[rows, :-1].astype(float), labels)
            .decision_function(test[:, :-1])
            for view, test in zip(state.problem.views, trial.test_oracle.views, strict=True)
        )
        exact.append(compute_auc(trial.split.y_test, logits))
    assert spearmanr(trial.test_oracle.compute_gains(proposal, sample), exact).statistic >= 0.98


def test_lookahead_of_empty_candidate_changes_no_weight():
    proposal = run_rounds(make_trial("default"))[-1].proposal
    for view in proposal.lookaheads:
        assert not view.compute_weight_changes(int(proposal.candidates.adds_mask.argmin())).any()
        assert view.compute_weight_changes(0).any()
