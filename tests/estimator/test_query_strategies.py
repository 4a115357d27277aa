"""Active learning through `suggest_review`."""

import numpy as np
import pandas as pd
import pytest

from comet_torch import CoMetClassifier
from tests.samples import hide_labels, make_table


@pytest.mark.parametrize("max_pool_rows", [3000, 100], ids=["whole table", "rows outside the pool"])
def test_suggest_review_returns_distinct_uncertain_unlabeled_rows(max_pool_rows, monkeypatch):
    monkeypatch.setattr("comet_torch.models.dataset.MAX_POOL_ROWS", max_pool_rows)
    X, y_true = make_table()
    model = CoMetClassifier().fit(X, hide_labels(y_true))
    selected, confidence = model.suggest_review(20), model.labels_["confidence"].to_numpy()
    assert len(set(selected)) == 20
    assert selected.min() >= 60
    assert confidence[selected].mean() < np.quantile(confidence[60:], 0.25)
    assert sorted(model.suggest_review(1000)) == list(range(60, 400))


def test_suggest_review_with_a_rare_class_oversamples_it_and_skips_excluded_rows():
    X = pd.DataFrame(np.random.default_rng(0).standard_normal((300, 8))).add_prefix("x")
    y_true = np.where(X["x0"] > 1.6, 2, X["x2"] + X["x5"] > 0)
    labeled_indices = [*np.flatnonzero(y_true < 2)[:50], np.flatnonzero(y_true == 2)[0]]
    y = np.where(np.isin(range(300), labeled_indices), y_true, -1)
    with pytest.warns(UserWarning, match="one or two label"):
        model = CoMetClassifier(n_rounds=0).fit(X, y)
    selected = model.suggest_review(20)
    assert (y_true[selected] == 2).mean() > 2 * (y_true == 2).mean()
    assert not set(model.suggest_review(20, exclude=selected)) & {*selected, *labeled_indices}
