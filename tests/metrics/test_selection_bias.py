"""However the labeled rows were selected, the accuracy estimate is valid or withheld."""

import numpy as np
import pandas as pd
import pytest

from comet_torch import CoMetClassifier
from experiments import label_selection
from experiments.estimation import evaluate_accuracy_estimate
from experiments.label_selection import fit_classifier
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table(900, separation=1.0, weights=[0.85])


def select_rows(selector, frame=X, y_true=Y_TRUE):
    """Return the table, its true labels, and the indices that `selector` labels."""
    return selector(frame, y_true, np.random.default_rng(0))


def is_accuracy_covered(model, y_true):
    """Return whether the model's accuracy interval contains its true accuracy."""
    record = evaluate_accuracy_estimate(model, y_true)
    return record["low"] <= record["true"] <= record["high"]


def test_assess_with_random_labels_covers_the_true_accuracy():
    model = fit_classifier(*select_rows(label_selection.select_random_rows), 0)
    assessment = model.assess()
    assert is_accuracy_covered(model, Y_TRUE) and assessment.bias is None
    assert assessment.confusion.to_numpy().sum() == assessment.accuracy.n == 100
    assert (model.class_weights_ == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "expected_bias"),
    [
        ("top of a sorted table", "top of a sorted file"),
        ("20 groups of 5 similar rows", "like each other"),
        ("easy rows", "easier"),
        ("80 of the rarer class", "quota"),
    ],
)
def test_assess_with_biased_labels_gives_no_estimate_until_a_sample_is_labeled(
    method, expected_bias
):
    frame, y_true, labeled_indices = select_rows(label_selection.BIASED_SELECTORS[method])
    assessment = fit_classifier(frame, y_true, labeled_indices, 0).assess()
    assert assessment.accuracy is None and expected_bias in assessment.bias
    assert all(metrics.recall is None for metrics in assessment.per_class.values())
    sampled = np.setdiff1d(np.arange(200), labeled_indices)[:40]
    model = fit_classifier(frame, y_true, np.append(labeled_indices, sampled), 0, sampled=sampled)
    assert model.assess().accuracy.n == 40 and is_accuracy_covered(model, y_true)


def test_assess_with_duplicate_rows_keeps_them_in_one_fold_and_counts_them_once():
    random_labels = np.random.default_rng(1).integers(2, size=len(X))
    assessment = fit_classifier(
        *select_rows(label_selection.BIASED_SELECTORS["50 rows, twice each"], y_true=random_labels),
        0,
    ).assess()
    assert assessment.accuracy.n == 50
    assert assessment.accuracy.accuracy < 0.7 and assessment.mean_confidence < 0.7


@pytest.mark.parametrize("blank", [None, "none given"])
@pytest.mark.parametrize("classes", [[0, 1], [1]])
def test_fit_with_column_filled_only_on_labeled_rows_excludes_it(blank, classes):
    filled_mask = (X.index < 100) & np.isin(Y_TRUE, classes)
    frame = X.assign(reason=np.where(filled_mask, np.array(["fine", "angry"])[Y_TRUE], blank))
    with pytest.warns(UserWarning, match="filled mostly on labelled rows: 'reason'"):
        model = CoMetClassifier("paper", "random", n_rounds=0).fit(frame, hide_labels(Y_TRUE, 100))
    assert model.columns_["used"].tolist() == [True] * 8 + [False]
    model.set_params(kinds={"reason": "nominal"}).fit(frame, hide_labels(Y_TRUE, 100))
    assert model.columns_["used"].all()


def test_fit_with_oversampled_rare_class_keeps_a_column_filled_for_that_class():
    frame, y_true, labeled_indices = select_rows(
        label_selection.BIASED_SELECTORS["80 of the rarer class"]
    )
    y = pd.Series(y_true).where(np.isin(frame.index, labeled_indices))
    model = CoMetClassifier("paper", "random", n_rounds=0)
    assert model.fit(frame.assign(claim=frame["x0"].where(y_true == 1)), y).columns_["used"].all()


def test_fit_with_quota_corrects_the_prior_before_and_after_review_and_loses_no_class():
    frame, y_true, labeled_indices = select_rows(
        label_selection.BIASED_SELECTORS["50 of each class"],
        *make_table(1200, separation=0.7, weights=[0.88]),
    )
    first = fit_classifier(frame, y_true, labeled_indices, 0)
    reviewed = first.suggest_review(20)
    second = fit_classifier(
        frame, y_true, np.append(labeled_indices, reviewed), 0, reviewed=reviewed
    )
    for model in (first, second):
        assert model.class_weights_[1] < model.class_weights_[0]
        assert evaluate_accuracy_estimate(model, y_true)["n_lost"] == 0
        assert model.label_distributions_[:, 1].sum() == pytest.approx(y_true.sum(), rel=0.6)


def test_class_weight_on_unmeasured_rare_class_raises_its_recall():
    frame, y_true = make_table(900, separation=0.3, weights=[0.9], seed=3)
    unweighted, balanced = (
        CoMetClassifier(n_rounds=0, class_weight=weight).fit(frame, hide_labels(y_true, 100))
        for weight in (None, "balanced")
    )
    assert unweighted.assess().per_class[1].recall is None  # 4 labels support no warning.
    recalls = [
        model.transduction_[100:][y_true[100:] == 1].mean() for model in (unweighted, balanced)
    ]
    assert recalls[1] > recalls[0] + 0.2
    assert (balanced.predict(frame)[100:] == balanced.transduction_[100:]).all()
    assert is_accuracy_covered(balanced, y_true)
