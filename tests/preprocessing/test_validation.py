"""Tests of the types, unlabeled markers and errors of the estimator's `y`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from comet_torch import CoMetClassifier
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table(150, n_columns=5)
Y = hide_labels(Y_TRUE, 40)


def make_classifier(*args, **options):
    """Return a classifier without rounds, on which the parsing of labels does not depend."""
    return CoMetClassifier(*args, n_rounds=0, **options)


def make_labels(first, second, marker):
    """Return `Y` with the class names `first` and `second`, and `marker` in unlabeled rows."""
    return [marker if np.isnan(value) else (first, second)[int(value)] for value in Y]


@pytest.fixture(scope="module")
def expected_indices():
    return make_classifier().fit(X, Y).predict(X).astype(int)


@pytest.mark.parametrize(
    ("names", "y"),
    [
        (["no", "yes"], make_labels("no", "yes", None)),
        (["no", "yes"], make_labels("no", "yes", np.nan)),
        (["no", "yes"], make_labels("no", "yes", " ")),
        (["no", "yes"], make_labels("no", "yes", "?")),
        (["no", "yes"], make_labels("no", "yes", -1)),
        (["no", "yes"], np.array(make_labels("no", "yes", -1))),
        (["no", "yes"], np.array(make_labels("no", "yes", np.nan))),
        (
            ["no", "yes"],
            np.array([None, *make_labels("no", "yes", -1)[:-1], None], dtype=object)[1:],
        ),
        (["sick", "healthy"], pd.Series(make_labels("sick", "healthy", pd.NA), dtype="string")),
        (["no", "yes"], pd.Categorical(make_labels("no", "yes", None), ["maybe", "no", "yes"])),
        ([1, 2], make_labels(1, 2, None)),
        ([1, 2], pd.array(make_labels(1, 2, None), dtype="Int64")),
        ([1, 2], np.array(make_labels(1, 2, -1))),
        ([-1, 1], pd.Series(make_labels(-1, 1, None), dtype=object)),
        ([False, True], make_labels(False, True, None)),
        ([False, True], pd.array(make_labels(False, True, None), dtype="boolean")),
        ([0, "other"], make_labels(0, "other", None)),
    ],
)
def test_fit_any_label_type_predicts_same_classes_in_that_type(names, y, expected_indices):
    model = make_classifier().fit(X, y)
    predicted = model.predict(X).tolist()
    assert predicted == [names[index] for index in expected_indices]
    assert {type(label) for label in predicted} == {type(name) for name in names}
    assert model.score(X, y) > 0.9


def test_fit_custom_unlabeled_marker_gives_same_predictions(expected_indices):
    model = make_classifier(unlabeled="?").fit(X, make_labels("a", "b", "?"))
    assert_array_equal(model.predict(X) == "b", expected_indices)


def test_fit_multiclass_predicts_every_class(preset):
    frame, y_true = make_table(300, n_classes=4, separation=2)
    names = np.array(["d", "a", "c", "b"], dtype=object)[y_true]
    model = CoMetClassifier(preset, n_rounds=2).fit(frame, np.where(frame.index < 100, names, None))
    proba = model.predict_proba(frame)
    assert proba.shape == (300, 4)
    assert_allclose(proba.sum(axis=1), 1)
    assert set(model.predict(frame)) == set("abcd")
    assert model.score(frame, names) > 0.85
    assert (model.labeled_iter_ > 0).sum() == model.history_["n_added"].sum() > 0
    assert set(model.history_["class"]) == set("abcd")


@pytest.mark.parametrize("n_labeled", [1, 2])
def test_fit_rare_class_warns_and_is_predicted(preset, n_labeled):
    frame, y = X.copy(), Y.copy()
    frame.iloc[-20:] = frame.iloc[-20:] / 4 + 5
    y[-n_labeled:] = 7
    with pytest.warns(UserWarning, match="class 7"):
        model = CoMetClassifier(preset, n_rounds=4).fit(frame, y)
    assert (model.predict(frame[-20:]) == 7).mean() > 0.5


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.full(150, np.nan), "No row has a label"),
        (np.where(Y == 1, 1, np.nan), "only one class, 1.0"),
        (2 * Y_TRUE - 1, r"-1 .* if it is a class, pass unlabeled=None"),
        (X["x0"], "continuous"),
        (np.arange(150), "150 different values"),
        ([None, *make_labels("a", "b", "TBD")[1:]], "unlabeled='TBD' or unlabeled=None"),
        (
            np.where(X["x0"] > X["x0"].quantile(0.7), -1, Y_TRUE),
            "X predicts the rows where y is -1.*unlabeled=None",
        ),
        (pd.Series(Y).sample(frac=1, random_state=0), "index of X in another order"),
        (Y[:100], "150 rows but y has 100"),
    ],
)
def test_fit_invalid_labels_raise_with_cause(y, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(X, y)


def test_fit_minus_one_on_random_rows_is_unlabeled():
    model = make_classifier("paper").fit(X, np.where(X.index % 5, Y_TRUE, -1))
    assert model.classes_.tolist() == [0, 1]


def test_fit_mixed_case_is_one_class_unless_case_sensitive():
    y = pd.Series(make_labels("no", "yes", None)).mask((Y == 1) & (X.index < 12), "YES")
    with pytest.warns(UserWarning, match="one class|case_sensitive"):
        model = make_classifier("paper").fit(X, y)
    assert model.classes_.tolist() == ["no", "yes"]
    assert model.score(X, y) == model.score(X, y.str.lower())
    assert len(make_classifier("paper", case_sensitive=True).fit(X, y).classes_) == 3


def test_fit_extra_header_row_is_excluded(expected_indices):
    questions = pd.DataFrame([[f"How much {name}?" for name in X]], columns=X.columns)
    frame = pd.concat([questions, X.astype(str)], ignore_index=True)
    with pytest.warns(UserWarning, match="continue the header"):
        model = make_classifier().fit(frame, ["Did they leave?", *make_labels("a", "b", None)])
    assert model.classes_.tolist() == ["a", "b"]
    assert_array_equal(model.predict(X) == "b", expected_indices)
