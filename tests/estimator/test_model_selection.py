"""`LabeledKFold`, alone and in scikit-learn's model selection."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comet_torch import CoMetClassifier, LabeledKFold
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table()
Y = hide_labels(Y_TRUE)


@pytest.mark.parametrize("y", [Y, np.nan_to_num(Y, nan=-1).astype(int)], ids=["nan", "-1"])
def test_grid_search_over_a_pipeline_finds_an_accurate_model(y):
    pipeline = make_pipeline(StandardScaler(), CoMetClassifier("paper"))
    grid = {"cometclassifier__n_rounds": [0, 2]}
    search = GridSearchCV(
        pipeline, grid, cv=LabeledKFold(3), scoring="roc_auc", error_score="raise"
    )
    assert search.fit(X, y).best_score_ > 0.9


def test_split_always_trains_on_and_never_tests_unlabeled_rows():
    folds = list(LabeledKFold(3, shuffle=True, random_state=0).split(X, Y))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(60))
    assert all(
        set(range(60, 400)) <= set(train) and not set(train) & set(test) for train, test in folds
    )
    model = CoMetClassifier("paper").fit(X, Y)
    assert model.score(X, Y) == model.score(X[:60], Y[:60])


def test_split_with_groups_keeps_each_group_on_one_side():
    groups = np.arange(400) % 25
    for train, test in LabeledKFold(3).split(X, Y, groups):
        assert set(groups[train]) == set(groups) - set(groups[test])
        assert test.max() < 60


def test_cross_validation_with_class_minus_one_does_not_infer_it_as_the_marker():
    signed = 2 * Y - 1
    model = CoMetClassifier("paper", "confidence", n_rounds=2)
    assert_array_equal(*(cross_val_score(model, X, y, cv=LabeledKFold(3)) for y in (signed, Y)))
    assert model.fit(X, signed).score(X[:60], -np.ones(60)) == (model.predict(X[:60]) == -1).mean()
