import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from comet_torch.cotraining.presets import MOST_CONFIDENT, PRESETS


def propose_candidates(proposer, n_pool, seed=0, prior=0.5, ties=False):
    rng = np.random.default_rng(seed)
    pool, logits = 1000 + rng.permutation(n_pool), rng.normal(size=(2, n_pool)) * (not ties)
    return pool, logits, proposer(pool, logits, prior, rng)


@pytest.mark.parametrize("name", PRESETS)
@given(st.integers(16, 600), st.integers(0, 99), st.floats(0.01, 0.99), st.booleans())
def test_proposer_returns_1296_distinct_batches_of_two_rows_per_group(
    name, n_pool, seed, prior, ties
):
    pool, _, candidates = propose_candidates(PRESETS[name].proposer, n_pool, seed, prior, ties)
    members = candidates.members[candidates.adds_mask]
    batches = {frozenset(rows) for rows in candidates.rows[members].tolist()}
    assert len(members) == len(batches) == 1296
    assert {len(batch) for batch in batches} == {8}
    assert set(candidates.rows) <= set(pool)
    groups = (2 * candidates.views + candidates.labels)[members]
    assert (np.sort(groups) == [0, 0, 1, 1, 2, 2, 3, 3]).all()


def test_proposer_adds_empty_candidate_only_in_default_preset():
    paper, default = (
        propose_candidates(PRESETS[name].proposer, 500)[2] for name in ("paper", "default")
    )
    assert paper.adds_mask.all()
    assert (~default.adds_mask).sum() == 1
    assert len(default.rows_of(default.adds_mask.argmin())) == 0


def test_paper_proposer_draws_from_most_confident_tenth():
    pool, logits, candidates = propose_candidates(PRESETS["paper"].proposer, 1000)
    for row, view, label in zip(candidates.rows, candidates.views, candidates.labels, strict=True):
        margins = logits[view] if label else -logits[view]
        assert (margins > margins[pool == row]).sum() < 100


def test_standard_proposer_takes_most_confident_rows():
    pool, logits, candidates = propose_candidates(MOST_CONFIDENT, 1000)
    order = pool[logits.argsort()]
    assert len(candidates) == 1
    assert set(candidates.rows) == {*order[:, :2].ravel(), *order[:, -2:].ravel()}
