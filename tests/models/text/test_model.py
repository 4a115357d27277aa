"""`CoMetClassifier` on tables with text, without a pretrained model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from comet_torch import CoMetClassifier
from tests.samples import make_table
from tests.texts import CLASS_NAMES, keep_first_labels, make_messages

X, Y_TRUE = make_messages(400)
TRAIN, TEST = slice(300), slice(300, None)


def fit_classifier(frame=X[TRAIN], y=None, **params):
    return CoMetClassifier(embeddings=None, **params).fit(frame, y)


def compute_accuracy(model, y_true=Y_TRUE[TRAIN]):
    return (model.transduction_ == y_true)[model.labels_["source"] != "given"].mean()


@pytest.fixture(scope="module")
def model():
    return fit_classifier(y=keep_first_labels(Y_TRUE[TRAIN], 30))


def test_fit_only_class_names_labels_rows_that_do_not_mention_them():
    model = fit_classifier(codebook=CLASS_NAMES)
    no_mention_mask = ~X["message"][TRAIN].str.contains("|".join(CLASS_NAMES))
    assert (model.transduction_ == Y_TRUE[TRAIN])[no_mention_mask].mean() > 0.85
    assert model.classes_.tolist() == CLASS_NAMES and model.assess().accuracy is None
    assert len(set(model.suggest_review(20))) == 20 and model.held_out_proba_.empty
    assert not model.feature_importances_.any() and not hasattr(model, "cotrained_")
    assert model.explain(X[:2])["similar"].tolist() == [[], []]


def test_fit_with_rounds_is_more_accurate_than_without():
    frame, y_true = make_messages(400, mention_fraction=0)
    rounds, no_rounds = (
        fit_classifier(frame, keep_first_labels(y_true, 15), n_rounds=n) for n in (20, 0)
    )
    assert compute_accuracy(rounds, y_true) > compute_accuracy(no_rounds, y_true) + 0.05
    assert set(rounds.labels_["source"]) == {"given", "co-training"}
    assert set(no_rounds.labels_["source"]) == {"given", "predicted"} and no_rounds.history_.empty
    history = rounds.history_
    assert history["round"].tolist() == [1, 2, 3, 4] and history["n_changed"].iloc[0] > 0
    assert_array_equal(np.bincount(rounds.labeled_iter_, minlength=5), [15, *history["n_added"]])


@pytest.mark.parametrize("ranker", ["forest", "rule"])
def test_fit_other_ranker_changes_probabilities_and_stays_accurate(ranker, model):
    other = fit_classifier(y=keep_first_labels(Y_TRUE[TRAIN], 30), ranker=ranker)
    assert compute_accuracy(other) > 0.85
    assert not np.allclose(other.label_distributions_, model.label_distributions_, atol=0.01)


def test_predict_proba_new_row_is_independent_of_other_new_rows(model):
    proba = model.predict_proba(X[TEST])
    assert (model.classes_[proba.argmax(axis=1)] == Y_TRUE[TEST]).mean() > 0.9
    assert_allclose(model.predict_proba(X[TEST][::-7]), proba[::-7], atol=1e-4)
    assert_allclose(proba.sum(axis=1), 1)
    assert_array_equal(model.predict(X[30:300]), model.transduction_[30:])


def test_predict_proba_after_pickle_or_other_n_jobs_is_equal(model):
    refitted = clone(model).set_params(n_jobs=2).fit(X[TRAIN], keep_first_labels(Y_TRUE[TRAIN], 30))
    for other in (refitted, pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict_proba(X[TEST]), model.predict_proba(X[TEST]))


def test_teacher_and_committee_on_text_can_predict(model):
    for part in (model.teacher_, model.committee_):
        assert (part.predict(X[TEST]) == Y_TRUE[TEST]).mean() > 0.5


@pytest.mark.parametrize("n_copies", [1, 3])
@pytest.mark.parametrize("limit", ["model.MAX_EMBEDDED_ROWS", None])
def test_held_out_proba_random_labels_is_near_chance(n_copies, limit, monkeypatch):
    """Random labels are unpredictable, unless they leak back through their neighbors."""
    if limit:
        monkeypatch.setattr(f"comet_torch.models.text.{limit}", 0)
    rng = np.random.default_rng(0)
    labeled_indices = np.repeat(np.arange(80), n_copies)
    frame = pd.concat([X.iloc[labeled_indices], X[80:]], ignore_index=True)
    y = np.append(rng.choice(["a", "b"], 80).astype(object)[labeled_indices], [None] * 320)
    held_out = fit_classifier(frame, y).held_out_proba_
    assert (held_out.idxmax(axis=1) == y[: len(labeled_indices)]).mean() < 0.65


@pytest.mark.parametrize(
    "names", [[7, 3, 5], ["class_1", "class_2", "class_3"], CLASS_NAMES[1:] + CLASS_NAMES[:1]]
)
def test_fit_codes_or_wrong_class_names_stays_accurate(names):
    renamed = (
        pd.Series(Y_TRUE[TRAIN]).map(dict(zip(CLASS_NAMES, names, strict=True))).to_numpy(object)
    )
    assert (
        compute_accuracy(fit_classifier(y=keep_first_labels(renamed, 60), codebook=names), renamed)
        > 0.9
    )


@pytest.mark.parametrize("column", ["description", "keywords"])
def test_fit_codes_with_descriptions_or_keywords_needs_no_labels(column):
    model = fit_classifier(codebook=pd.DataFrame({"class": [1, 2, 3], column: CLASS_NAMES}))
    assert (np.array(CLASS_NAMES)[model.transduction_ - 1] == Y_TRUE[TRAIN]).mean() > 0.85


def test_fit_codebook_mismatch_predicts_unlabeled_class_and_warns_of_unknown_label():
    y = np.where(Y_TRUE[TRAIN] == "login", None, keep_first_labels(Y_TRUE[TRAIN], 12))
    y[np.flatnonzero(y == "billing")[0]] = "biling"
    with pytest.warns(UserWarning, match="not in the codebook: 'biling'"):
        model = fit_classifier(y=y, codebook=["Billing", "delivery", "login"])
    assert model.classes_.tolist() == ["biling", *CLASS_NAMES]
    assert (model.transduction_[Y_TRUE[TRAIN] == "login"] == "login").mean() > 0.5


def test_fit_200_classes_with_100_labels_is_accurate():
    names = [
        f"{a}{b}ic"
        for a in ["ba", "ke", "di", "fo", "gu", "ha", "je", "li", "mo", "nu"]
        for b in "bcdfghjklmnpqrstvwxz"
    ]
    frame, y_true = make_messages(600, names, mention_fraction=0.9)
    model = fit_classifier(frame, keep_first_labels(y_true, 100), codebook=names)
    assert len(model.classes_) == 200 and compute_accuracy(model, y_true) > 0.7


def test_fit_several_texts_in_any_order_relies_on_the_informative_one():
    noise = {
        f"note{seed}": make_messages(300, ["x", "y"], seed)[0]["message"] for seed in (1, 2, 3)
    }
    frame, y = X[TRAIN].assign(**noise), keep_first_labels(Y_TRUE[TRAIN], 60)
    model, reversed_model = fit_classifier(frame, y), fit_classifier(frame.iloc[:, ::-1], y)
    assert compute_accuracy(model) > 0.9 and model.feature_importances_.idxmax() == "message"
    assert_allclose(reversed_model.label_distributions_, model.label_distributions_, atol=1e-3)


def test_fit_uninformative_text_is_dropped():
    numbers, y_true = make_table(300, separation=0.8)
    y = np.where(np.arange(300) < 80, y_true, np.nan)
    numeric_model, noisy_model = (
        fit_classifier(numbers, y),
        fit_classifier(numbers.assign(message=X["message"]), y),
    )
    assert_array_equal(noisy_model.label_distributions_, numeric_model.label_distributions_)
    assert noisy_model.columns_.loc["message"].tolist() == ["text", False, False]


@pytest.mark.parametrize("is_large_table", [False, True])
def test_fit_complementary_text_and_number_uses_both(is_large_table, monkeypatch):
    monkeypatch.setattr(
        "comet_torch.models.text.model.MAX_EMBEDDED_ROWS", 0 if is_large_table else 1000
    )
    frame, topic = make_messages(400, CLASS_NAMES[:2])
    frame["amount"] = np.random.default_rng(0).normal(size=400)
    y_true = topic + np.where(frame["amount"] > 0, " high", " low")
    model = fit_classifier(frame[TRAIN], keep_first_labels(y_true[TRAIN], 80))
    assert model.score(frame[TEST], y_true[TEST]) > 0.7  # Either alone would get half right.
    assert model.assess().accuracy.accuracy > 0.7
    assert (model.feature_importances_ > 0.1).all()
    assert {"message", "amount"} <= set(model.explain(frame[TEST][:20])["columns"].sum())


@pytest.mark.parametrize("limit", ["model.MAX_EMBEDDED_ROWS", "cotraining.MAX_ROUND_LABELS"])
def test_fit_large_table_or_many_labels_predicts_by_distilled_model(limit, monkeypatch):
    monkeypatch.setattr(f"comet_torch.models.text.{limit}", 20)
    model = fit_classifier(y=keep_first_labels(Y_TRUE[TRAIN], 60))
    assert set(model.labels_["source"]) == {"given", "predicted"} and compute_accuracy(model) > 0.9
    assert_allclose(model.predict_proba(X[60:300]), model.label_distributions_[60:], atol=1e-5)
    assert model.assess().accuracy.accuracy > 0.85


def test_fit_empty_pool_or_rows_outside_the_pool_is_accurate(monkeypatch):
    assert fit_classifier(y=Y_TRUE[TRAIN]).score(X[TEST], Y_TRUE[TEST]) > 0.95
    monkeypatch.setattr("comet_torch.models.dataset.MAX_POOL_ROWS", 150)
    model = fit_classifier(y=keep_first_labels(Y_TRUE[TRAIN], 30))
    assert (
        model.labels_["source"].value_counts().tolist() == [150, 120, 30]
        and compute_accuracy(model) > 0.85
    )


def test_explain_text_gives_class_words_and_a_row_of_that_class(model):
    explained = model.explain(X[TEST])
    words = X["message"].str.split().explode()
    classes = pd.Series(Y_TRUE[words.index], words.to_numpy()).groupby(level=0).unique()
    strongest = [row["message"][0] for row in explained["words"]]
    assert (
        np.mean(
            [classes[w].tolist() == [c] for w, c in zip(strongest, explained["label"], strict=True)]
        )
        > 0.9
    )
    assert_array_equal(Y_TRUE[explained["similar"].str[0]], explained["label"])


def test_fit_blank_unusual_and_repeated_cells_get_probabilities():
    unusual_cells = [None, "", "?!", "😀", "\u200b", "x" * 50_000, "=1+1", X["message"][40]]
    frame = pd.concat([X[TRAIN], pd.DataFrame({"message": unusual_cells})], ignore_index=True)
    model = fit_classifier(frame, keep_first_labels(np.resize(Y_TRUE, len(frame)), 30))
    assert_allclose(model.label_distributions_.sum(axis=1), 1)
    assert_array_equal(model.label_distributions_[-1], model.label_distributions_[40])
    assert len(model.explain(frame[300:])) == len(unusual_cells)


def test_fit_without_text_never_predicts_an_unlabeled_class():
    numbers, y_true = make_table(200)
    y = np.where(np.arange(200) < 40, y_true, np.nan)
    with pytest.warns(UserWarning, match="No row is labelled 2"):
        model = fit_classifier(numbers, y, codebook=["0", "1", "2"], class_weight="balanced")
    assert model.classes_.tolist() == [0, 1, 2] and not model.predict_proba(numbers)[:, 2].any()
    assert model.score(numbers, y_true) > 0.85 and model.assess().accuracy
    assert model.committee_.predict_proba(numbers).shape == (200, 3) and len(
        model.explain(numbers[:2])
    )
    with pytest.raises(ValueError, match="--kind COLUMN=text"):
        fit_classifier(numbers, codebook=CLASS_NAMES)


@pytest.mark.parametrize(
    ("codebook", "message"),
    [
        (["billing"], "from 2 to 200"),
        ([1, 2], "only codes"),
        ("billing", "does not exist"),
        (3, "must be a list"),
        ([["a"], ["b"]], "text or a number"),
        (pd.DataFrame({"name": CLASS_NAMES}), "one column called 'class'"),
        ({"a b": "one", "A  b": "other"}, "twice"),
        (pd.DataFrame({"class": ["a", None], "description": ["x", "y"]}), "names no class"),
    ],
)
def test_fit_invalid_codebook_raises(codebook, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(codebook=codebook)
