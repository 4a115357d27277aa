"""Tests of `score_candidates`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from comet_torch import score_candidates
from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from tests.samples import make_table

X, Y_TRUE = make_table(3500, separation=0.8)
NAMES = np.array(["stay", "go"], dtype=object)
Y = np.where(X.index < 30, NAMES[Y_TRUE], None)
RNG = np.random.default_rng(0)
ROWS = np.hstack(
    [RNG.choice(30 + np.flatnonzero(Y_TRUE[30:] == c), (20, 4), replace=False) for c in (0, 1)]
)
LABELS = NAMES.repeat(4)


def test_score_candidates_prefers_correct_batches_in_any_column_order(preset):
    rows, ranker = (
        np.vstack([ROWS[:10], ROWS[10:, ::-1]]),
        get_shipped_ranker_path("neural", preset),
    )
    scores = score_candidates(X, Y, rows, LABELS, ranker)
    assert (scores[:10, None] > scores[10:]).mean() > 0.8
    order = [4, 0, 5, 1, 6, 2, 7, 3]
    assert_allclose(score_candidates(X, Y, rows[:, order], LABELS[order], ranker), scores)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (ROWS[:, :4], LABELS, r"shape \(n, 8\)"),
        (ROWS * 0, LABELS, "0, which is not the index of an unlabeled row"),
        (ROWS, ["go"] * 8, "4 distinct rows for each of"),
    ],
)
def test_score_candidates_with_invalid_batches_raises(rows, labels, message):
    with pytest.raises(ValueError, match=message):
        score_candidates(X, Y, rows, labels)
