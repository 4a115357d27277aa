"""The text model's components against reference implementations, and their invariances."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize

from comet_torch import load_ranker
from comet_torch.io.options import decode_codebook, encode_codebook
from comet_torch.models.dataset import FoldTargets
from comet_torch.models.text.cotraining import TextCoTraining
from comet_torch.models.text.features import RowFeatures, compute_segment_maxima, take_rows
from comet_torch.models.text.kernels import CosineKernel
from comet_torch.models.text.rounds import TextTask, iterate_rounds
from comet_torch.models.text.vectorizer import (
    ClassDescription,
    TextVectorizer,
    humanize_class_names,
)
from comet_torch.models.text.views import KnownLabels, ViewKind, ViewSet
from comet_torch.preprocessing.codebook import Codebook, CodebookEntry
from comet_torch.preprocessing.text import TokenTfidfVectorizer
from comet_torch.preprocessing.tokenization import WhitespaceTokenCounts
from tests.texts import CLASS_NAMES, make_messages

X, Y_TRUE = make_messages(90)
TEXTS, CLASS_INDICES = X["message"].tolist(), np.searchsorted(CLASS_NAMES, Y_TRUE)


@pytest.fixture(scope="module")
def vectorizer():
    return TextVectorizer(TEXTS, list(map(ClassDescription, CLASS_NAMES)), None)


@pytest.fixture(scope="module")
def views(vectorizer):
    return ViewSet(RowFeatures((vectorizer.transform(TEXTS),)), [vectorizer.class_features])


@pytest.mark.parametrize("kind", list(ViewKind))
def test_view_with_query_rows_scores_them_and_leaves_fit_rows_unchanged(kind, vectorizer):
    rng = np.random.default_rng(0)
    embeddings = normalize(rng.normal(size=(93, 8))).astype("f")
    text = replace(vectorizer.transform(TEXTS), word_embeddings=embeddings[:90])
    classes = replace(vectorizer.class_features, word_embeddings=embeddings[90:])
    rows = RowFeatures((text,), rng.random((90, 4), "f"), rng.random((90, 3), "f"))
    (view,) = (v for v in ViewSet(take_rows(rows, slice(70)), [classes]).views if v.kind == kind)
    labels = KnownLabels(np.arange(20), CLASS_INDICES[:20], 3)
    proba = rng.dirichlet(np.ones(3), 70).astype("f")

    def compute_scores(view):
        scorer = view.fit(labels)
        return np.array([*scorer.static_scores, *scorer.compute_iterative_scores(proba)])

    scores = compute_scores(view.with_query_rows(take_rows(rows, slice(70, None))))
    assert scores.shape[1:] == (90, 3) and np.isfinite(scores).all()
    assert_allclose(scores[:, :70], compute_scores(view), atol=1e-4)


def test_predict_folds_changed_labels_of_a_fold_do_not_affect_its_run(vectorizer):
    rows, ranker = RowFeatures((vectorizer.transform(TEXTS),)), load_ranker("neural", "text")

    def run_cotraining(targets):
        return TextCoTraining(rows, [vectorizer.class_features], targets, None, ranker, 4)

    targets = FoldTargets.assign_folds(CLASS_INDICES[:30])
    class_indices = (targets.class_indices + (targets.fold_indices == 0)) % 3
    original, changed = map(
        run_cotraining, [targets, replace(targets, class_indices=class_indices)]
    )
    assert_array_equal(changed.predict_folds()[0], original.predict_folds()[0])
    assert not np.allclose(changed.predict_folds()[1], original.predict_folds()[1])
    assert not np.allclose(changed.predict_folds()[1], original.proba)


def test_token_tfidf_char_ngrams_equal_scikit_learn():
    tokens = WhitespaceTokenCounts.from_texts(TEXTS)
    reference = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    actual, expected = (
        normalize(TokenTfidfVectorizer(tokens, "char_wb").transform(tokens)),
        reference.fit_transform(TEXTS),
    )
    assert_allclose((actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


def test_predict_ridge_fit_and_query_rows_equal_leave_one_out_kernel_ridge():
    rng = np.random.default_rng(0)
    rows, targets = normalize(rng.normal(size=(31, 5))).astype("f"), rng.random((30, 2), "f")
    kernel = CosineKernel(rows[:30], rows[:2]).with_query_rows(rows[30:])
    centered = normalize(rows - rows[:30].mean(axis=0))
    for row in (0, 17, 30):
        others = np.setdiff1d(range(30), row)
        expected = KernelRidge(3).fit(centered[others], targets[others]).predict(centered[[row]])
        assert_allclose(kernel.predict_ridge(targets)[row], expected[0], atol=1e-5)


def test_static_scores_changed_label_barely_affects_its_own_row(views):
    def compute_scores(class_indices):
        return (
            TextTask(views, KnownLabels(np.arange(40), class_indices, 3))
            .compute_meta_features(0, None)
            .scores
        )

    changed = np.append((CLASS_INDICES[0] + 1) % 3, CLASS_INDICES[1:40])
    # Only the class priors change, by one label in forty.
    changes = abs(compute_scores(changed) - compute_scores(CLASS_INDICES[:40])).max(axis=(0, 1, 3))
    assert changes[0] < 0.2 < 0.5 < changes.max()


@pytest.mark.parametrize("name", ["neural", "forest", "rule"])
def test_ranker_permuted_rows_classes_and_views_permutes_the_logits(name, views):
    score, rng = load_ranker(name, "text").create_score_function(1), np.random.default_rng(0)
    *_, (features, _) = iterate_rounds(
        TextTask(views, KnownLabels(np.arange(20), CLASS_INDICES[:20], 3)), score, 1
    )
    rows, classes, order = rng.permutation(90), np.array([2, 0, 1]), np.array([1, 0])

    def permute(array):
        return np.ascontiguousarray(array[..., rows, :][..., classes])

    permuted = replace(
        features,
        view_kinds=features.view_kinds[order],
        view_features=features.view_features[order],
        scores=permute(features.scores[order]),
        prior_features=permute(features.prior_features),
        previous_proba=permute(features.previous_proba),
    )
    assert_allclose(score(permuted), permute(score(features)), atol=1e-4)


@given(st.lists(st.lists(st.floats(-9, 9, width=32), max_size=5), min_size=1, max_size=8))
def test_compute_segment_maxima_any_segments_equal_a_loop(rows):
    values = np.array([value for row in rows for value in row], np.float32)[:, None]
    actual = compute_segment_maxima(values, np.cumsum([0, *map(len, rows)]))
    assert_array_equal(actual[:, 0], [max([0, *row]) for row in rows])


@given(st.lists(st.builds(CodebookEntry, st.text(), st.text(), st.tuples(st.text(), st.text()))))
def test_encode_codebook_any_entries_round_trip(entries):
    assert decode_codebook(encode_codebook(Codebook(tuple(entries)))) == Codebook(tuple(entries))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            ["card_lost", "GetWeather", "Sci/Tech", "iPhone"],
            ["card lost", "get weather", "sci tech", "iphone"],
        ),
        (["class_1", "class_2"], ["", ""]),
        ([1, "B", "c17", "other"], ["", "", "", "other"]),
        (["好", "差"], ["好", "差"]),
        (["TRUE", "False"], ["", ""]),
    ],
)
def test_humanize_class_names_gives_words_and_empties_codes(names, expected):
    assert humanize_class_names(names) == expected
