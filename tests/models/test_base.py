"""The contract of the `Model` and `Explainer` protocols, run over every implementation."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from comet_torch import CoMetClassifier
from comet_torch.cotraining.model import PaperModel
from comet_torch.models.base import cached_method
from comet_torch.models.tabular.model import TabularModel
from comet_torch.models.text.model import TextModel
from tests.samples import make_table
from tests.texts import keep_first_labels, make_messages

N_LABELED, N_POOL, N_ROUNDS = 45, 75, 2


@pytest.fixture(scope="module", params=[TabularModel, TextModel, PaperModel])
def fitted(request):
    if request.param is TextModel:
        frame, y_true = make_messages(N_LABELED + N_POOL)
    else:
        frame, y_true = make_table(N_LABELED + N_POOL, n_classes=3, separation=2.5)
    preset = "paper" if request.param is PaperModel else "default"
    estimator = CoMetClassifier(preset, "rule", N_ROUNDS, embeddings=None)
    fitted = estimator.fit(frame, keep_first_labels(y_true, N_LABELED))._fitted
    assert type(fitted.model) is request.param
    return fitted


@pytest.fixture(scope="module")
def model(fitted):
    return fitted.model


@pytest.fixture(scope="module")
def features(fitted):
    """The features of the labeled rows, followed by those of the pool."""
    table = fitted.predictor.parse_table(fitted.frame)
    return fitted.model.featurizer.transform(table.parsed_frame, table.frame)


def assert_is_proba(proba, n_rows, model):
    assert proba.shape == (n_rows, model.table.n_classes)
    assert (proba >= 0).all()
    assert_allclose(proba.sum(axis=1), 1, atol=1e-5)


def test_predict_proba_on_labeled_rows_recovers_their_classes(model, features):
    proba = model.predict_proba(features)
    assert_is_proba(proba, N_LABELED + N_POOL, model)
    assert (proba[:N_LABELED].argmax(axis=1) == model.table.targets.class_indices).mean() > 0.8


def test_predict_proba_on_a_subset_equals_the_full_batch(model, features):
    rows = np.array([70, 3, 50])
    expected = model.predict_proba(features)[rows]
    assert_allclose(model.predict_proba(features.take(rows)), expected, atol=1e-5)


def test_predict_pool_equals_predict_proba_on_the_pool(model, features):
    assert_allclose(model.predict_pool(), model.predict_proba(features)[N_LABELED:], atol=1e-5)


def test_out_of_fold_methods_on_labeled_rows_beat_chance(model, features):
    targets = model.table.targets
    out_of_fold = model.predict_out_of_fold(features.take(slice(N_LABELED)), targets.fold_indices)
    for proba in (model.predict_held_out(), out_of_fold):
        assert_is_proba(proba, N_LABELED, model)
        assert (proba.argmax(axis=1) == targets.class_indices).mean() > 1.5 / proba.shape[1]


def test_predict_proba_distilled_agrees_with_the_full_model(model, features):
    proba = model.predict_proba_distilled(features)
    assert_is_proba(proba, N_LABELED + N_POOL, model)
    assert (proba.argmax(axis=1) == model.predict_proba(features).argmax(axis=1)).mean() > 0.8


def test_distill_if_large_on_a_small_table_returns_none(fitted):
    assert fitted.model.distill_if_large(fitted.predictor.parse_table(fitted.frame)) is None


def test_compute_class_weights_returns_one_positive_factor_per_class(model):
    weights = model.compute_class_weights()
    assert weights.shape == (model.table.n_classes,)
    assert (weights > 0).all()


def test_get_history_exists_if_rounds_predict_and_covers_the_pool(model):
    history = model.get_history()
    assert (history is not None) == model.has_predicting_rounds
    if history:
        assert history.frame["round"].max() == N_ROUNDS
        assert history.pool_rounds.shape == (N_POOL,)
        assert history.pool_rounds.max() <= N_ROUNDS
        assert history.termination_condition == "n_rounds"


def test_get_row_vectors_puts_pool_and_labeled_rows_in_one_space(model):
    vectors = model.get_row_vectors()
    assert vectors.pool.shape == (N_POOL, vectors.labeled.shape[1])
    assert vectors.labeled.shape[0] >= N_LABELED


def test_model_after_pickling_predicts_the_same(model, features):
    restored = pickle.loads(pickle.dumps(model))
    assert_array_equal(restored.predict_proba(features), model.predict_proba(features))


def test_explainer_returns_valid_column_and_row_indices(fitted, features):
    n_columns, rows = len(fitted.columns), features.take(slice(4))
    assert fitted.explainer.compute_importances().shape == (n_columns,)
    assert set(fitted.explainer.select_top_columns(2)) <= set(range(n_columns))
    proba = fitted.model.predict_proba(rows)
    class_pairs = np.argsort(-proba, axis=1)[:, :2]
    explanations = fitted.explainer.explain_rows(rows, proba, class_pairs, None)
    assert len(explanations) == 4
    for explanation in explanations:
        assert set(explanation.column_indices) <= set(range(n_columns))
        assert set(explanation.similar_indices) <= set(range(N_LABELED))


def test_cached_method_runs_once_per_instance():
    class Counter:
        call_count = 0

        @cached_method
        def increment(self):
            self.call_count += 1
            return self.call_count

    first, second = Counter(), Counter()
    assert [first.increment(), first.increment(), second.increment()] == [1, 1, 1]
    assert second.call_count == 1
