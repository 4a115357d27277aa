"""Permutation importances and row explanations on tables without text."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from comet_torch import CoMetClassifier
from tests.samples import hide_labels

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.standard_normal((300, 8)), 1000 + np.arange(300)).add_prefix("x")
Y_TRUE = (X["x2"] + X["x5"] > 0).to_numpy(int)


@pytest.mark.parametrize(
    "params", [{}, {"preset": "paper"}, {"preset": "paper", "estimator": LogisticRegression()}]
)
def test_importances_and_explain_rank_the_relevant_columns_first(params):
    model = CoMetClassifier(n_rounds=0, **params).fit(X[:150], hide_labels(Y_TRUE[:150], 100))
    assert set(model.feature_importances_.nlargest(2).index) == {"x2", "x5"}
    rows = X[:2].assign(x2=[2.5, 0], x5=[0, -2.5])
    explanations = model.explain(rows)
    assert explanations.index.equals(rows.index)
    assert (explanations["label"].tolist(), explanations["runner_up"].tolist()) == ([1, 0], [0, 1])
    assert [columns[0] for columns in explanations["columns"]] == ["x2", "x5"]
    assert all(1000 <= row < 1100 for row in explanations["similar"].sum())
    assert (X.loc[explanations["similar"].iloc[0], "x2"] > 0.5).all()


def test_importances_among_many_columns_find_a_category_and_a_number():
    frame = pd.DataFrame(RNG.standard_normal((150, 30))).add_prefix("x")
    frame["kind"] = RNG.choice(list("abc"), 150)
    y_true = np.where(frame["kind"] == "a", 2, frame["x7"] > 0)
    importances = (
        CoMetClassifier(n_rounds=0).fit(frame, hide_labels(y_true, 60)).feature_importances_
    )
    assert set(importances.nlargest(2).index) == {"kind", "x7"}
