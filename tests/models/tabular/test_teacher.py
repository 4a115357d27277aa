"""The teacher's logits, and its accuracy on tables beyond the sizes that it was trained on."""

import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from comet_torch import CoMetClassifier
from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from comet_torch.models.tabular.teacher import inference
from comet_torch.models.tabular.teacher.network import (
    SHIPPED_TEACHER_PATH,
    TEACHER_KIND,
    load_teacher,
)
from comet_torch.utils.serialization import load_arrays
from tests.samples import hide_labels, make_table

# The prototype's arguments and logits. In float32, its own logits move by 0.02 with the processor
# and the number of threads, so the exact comparison is in float64.
EXPECTED = dict(np.load(Path(__file__).parents[2] / "stored" / "teacher-expected.npz"))
X, Y_TRUE = make_table(separation=0.8)
Y = hide_labels(Y_TRUE)


def compute_logits(dtype, given, y, pool, queries, **_):
    network = deepcopy(load_teacher()).to(dtype)
    context, y, queries = (
        torch.tensor(array[None], dtype=dtype) for array in (np.vstack([given, pool]), y, queries)
    )
    return network.predict_logits(network.encode_context(context, y)[0], queries)[0].numpy()


def test_network_reproduces_the_stored_logits():
    assert_allclose(
        compute_logits(torch.float64, **EXPECTED), EXPECTED["logits_float64"], atol=1e-6
    )
    assert_allclose(compute_logits(torch.float32, **EXPECTED), EXPECTED["logits"], atol=0.05)


def test_network_is_invariant_to_row_and_column_order():
    reversed_inputs = {
        name: EXPECTED[name][::-1, ::-1].copy() for name in ("given", "pool", "queries")
    }
    actual = compute_logits(torch.float64, y=EXPECTED["y"][::-1].copy(), **reversed_inputs)
    assert_allclose(actual[::-1], EXPECTED["logits_float64"], atol=1e-5)


def test_teacher_with_unlabeled_clusters_has_lower_error():
    rng = np.random.default_rng(0)
    y_true = np.arange(600) % 2
    rows = rng.normal(size=(600, 20)) + 0.9 * y_true[:, None]
    y = np.where(np.arange(600) < 6, y_true, -1)
    with_pool, without_pool = (
        CoMetClassifier(n_rounds=0).fit(rows[:size], y[:size]).teacher_ for size in (600, 6)
    )
    errors = [(teacher.predict(rows) != y_true).mean() for teacher in (with_pool, without_pool)]
    assert errors[0] < 0.7 * errors[1]


def test_pickle_omits_shipped_weights_and_keeps_custom_ones():
    model = CoMetClassifier(n_rounds=0).fit(X, Y)
    custom = CoMetClassifier(n_rounds=0, teacher=SHIPPED_TEACHER_PATH).fit(X, Y)
    assert len(pickle.dumps(custom)) - len(pickle.dumps(model)) > 15e6
    assert_array_equal(pickle.loads(pickle.dumps(custom)).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="holds a neural, not a teacher"):
        CoMetClassifier(teacher=get_shipped_ranker_path("neural", "paper")).fit(X, Y)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_labeled"), [(4, 1, 4), (2, 2, 2), (200, 1, 4), (200, 3000, 60)]
)
def test_teacher_on_tiny_and_very_wide_tables_is_accurate(n_rows, n_columns, n_labeled):
    y_true = np.arange(n_rows) % 2
    rows = np.random.default_rng(0).normal(size=(n_rows, n_columns))
    rows[:, -1] += 8 * y_true
    model = CoMetClassifier(n_rounds=1).fit(rows, hide_labels(y_true, n_labeled))
    assert (model.teacher_.predict(rows) == y_true).mean() > 0.9
    assert np.isfinite(model.held_out_proba_).all(axis=None)


def test_teacher_with_subsampled_labels_keeps_the_rare_class_prior(monkeypatch):
    monkeypatch.setattr(inference, "MAX_CONTEXT_LABELS", 200)
    frame, y_true = make_table(1500, weights=[0.93], separation=0.5)
    model = CoMetClassifier(n_rounds=0).fit(frame, y_true)
    assert model.teacher_.predict_proba(frame)[:, 1].mean() == pytest.approx(
        y_true.mean(), abs=0.03
    )
    assert model.score(frame, y_true) > 0.95


def test_published_method_never_calls_the_teacher(monkeypatch):
    monkeypatch.delattr(inference.EncodedContext, "predict_logits")
    assert CoMetClassifier("paper", "forest", n_rounds=2).fit(X, Y).score(X, Y_TRUE) > 0.7
    with pytest.raises(AttributeError):
        CoMetClassifier("paper", "neural", n_rounds=1).fit(X, Y)


def test_teacher_with_many_classes_scores_only_the_top_ones(monkeypatch):
    frame, y_true = make_table(200, n_classes=12, separation=2)
    monkeypatch.setattr(inference, "_MANY_CLASSES", 4)
    monkeypatch.setattr(inference, "_N_SCORED_CLASSES", 4)
    fitted = CoMetClassifier(n_rounds=0).fit(frame, hide_labels(y_true, 100))._fitted
    model = fitted.auxiliary.tabular_model
    features, teacher = model.table.features, model.fit_teacher()
    prior_proba = model.fit_ensemble().predict_proba(features)
    pruned, full = teacher.predict_proba(features, prior_proba), teacher.predict_proba(features)
    assert (pruned.argmax(axis=1) == full.argmax(axis=1)).mean() > 0.97
    assert not np.allclose(pruned, full)
    assert_allclose(teacher.predict_proba(features.take([150]), prior_proba[[150]]), pruned[[150]])


def test_state_dict_has_the_keys_of_the_shipped_checkpoint():
    stored_arrays = load_arrays(SHIPPED_TEACHER_PATH, (TEACHER_KIND,))[1]
    assert set(load_teacher().state_dict()) == set(stored_arrays)
