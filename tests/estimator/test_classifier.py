"""The parameters, attributes and scikit-learn compatibility of `CoMetClassifier`."""

import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from comet_torch import CoMetClassifier
from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from comet_torch.models.distilled.model import SavedModel
from comet_torch.models.tabular.teacher.network import SHIPPED_TEACHER_PATH
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table()
Y = hide_labels(Y_TRUE)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [CoMetClassifier(n_rounds=2), CoMetClassifier(preset="paper", n_rounds=2)],
    expected_failed_checks=lambda _: {"check_classifiers_classes": "-1 marks an unlabeled row"},
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def default_model():
    return CoMetClassifier().fit(X, Y)


@pytest.mark.parametrize("ranker", ["neural", "forest", "confidence", "random", "rule"])
def test_fit_with_each_ranker_labels_the_table_and_records_rounds(preset, ranker):
    model = CoMetClassifier(preset, ranker, n_rounds=5).fit(X.set_axis(X.index[::-1] * 2), Y)
    labels, history, labeled_iter = model.labels_, model.history_, model.labeled_iter_
    assert (model.transduction_ == Y_TRUE).mean() > 0.9
    assert (model.transduction_[:60] == Y_TRUE[:60]).all()
    assert labels.index.equals(X.index[::-1] * 2)
    assert labels.columns.tolist() == ["label", "confidence", "source", "round"]
    assert (labels["source"] == "given").tolist() == (~np.isnan(Y)).tolist()
    assert history["round"].tolist() == [1, 2, 3, 4, 5]
    assert set(history["n_added"]) <= ({8} if preset == "paper" else {0, 8})
    assert (
        np.bincount(labeled_iter.clip(0), minlength=6)[1:].tolist() == history["n_added"].tolist()
    )
    # Rounds produce the labels only in the paper preset.
    assert_array_equal(
        labels["round"],
        labeled_iter if preset == "paper" else labeled_iter.clip(max=0) - (labeled_iter > 0),
    )
    assert_array_equal(labels["source"] == "co-training", labels["round"] > 0)
    assert model.termination_condition_ == "n_rounds"
    assert (model.cotrained_.predict(X) == Y_TRUE).mean() > 0.85
    assert hasattr(model, "committee_") == hasattr(model, "teacher_") == (preset == "default")


class CountingRanker:
    call_count = 0

    def score(self, features):
        CountingRanker.call_count += 1
        return features.column("batch.own_score_mean")


@pytest.mark.parametrize(
    "name", ["cotrained_", "history_", "labeled_iter_", "termination_condition_"]
)
def test_default_preset_runs_rounds_once_on_first_attribute_access(name, monkeypatch):
    monkeypatch.setattr(CountingRanker, "call_count", 0)
    frame = X[:120].copy()
    model = CoMetClassifier(ranker=CountingRanker(), n_rounds=3).fit(frame, Y[:120])
    restored = pickle.loads(pickle.dumps(model))
    model.predict(X[:130]), model.suggest_review(5), model.labels_, model._repr_html_()
    assert CountingRanker.call_count == 0
    # The rounds use the data and parameters of that fit, whatever has changed since.
    frame.iloc[:] = 0
    getattr(model.set_params(n_rounds=9, ranker="random"), name)
    assert CountingRanker.call_count == 3 == len(model.history_) == CountingRanker.call_count
    assert_frame_equal(model.history_, restored.history_)


def test_history_after_checkpoint_files_are_deleted_still_runs(tmp_path):
    ranker = shutil.copy(get_shipped_ranker_path("neural", "default"), tmp_path)
    teacher = shutil.copy(SHIPPED_TEACHER_PATH, tmp_path)
    model = CoMetClassifier(ranker=ranker, teacher=teacher, n_rounds=1).fit(X[:90], Y[:90])
    shutil.rmtree(tmp_path)
    assert len(model.history_) == 1


def test_warnings_point_to_the_calling_file():
    with pytest.warns(UserWarning, match="Left out as row ids") as fit_warnings:
        model = CoMetClassifier("paper", n_rounds=0).fit(X.assign(row_id=range(400)), Y)
    with pytest.warns(UserWarning, match="Empty in every row") as predict_warnings:
        model.predict(X.assign(x0=np.nan))
    assert [warning.filename for warning in [*fit_warnings, *predict_warnings]] == [__file__] * 2


def test_refit_clone_and_pickle_give_identical_probabilities(preset):
    frame, y = X.copy(), Y.copy()
    model = CoMetClassifier(preset, n_rounds=3)
    parameters, expected = model.get_params(), model.fit(frame, y).predict_proba(X)
    for other in (
        clone(model).fit(frame, y),
        pickle.loads(pickle.dumps(model)),
        model.fit(frame, y),
    ):
        assert_array_equal(other.predict_proba(X), expected)
    assert model.get_params() == parameters
    assert_frame_equal(frame, X)
    assert_array_equal(y, Y)
    assert not np.array_equal(
        CoMetClassifier(preset, n_rounds=3, random_state=1).fit(X, Y).predict_proba(X), expected
    )


def test_fit_with_zero_rounds_adds_no_pseudo_labels(preset):
    model = CoMetClassifier(preset, n_rounds=0).fit(X, Y)
    assert model.history_.empty
    assert model.labeled_iter_.max() == 0


def test_ranker_object_that_always_declines_adds_no_rows():
    class DecliningRanker:
        def score(self, features):
            return -features.adds_mask.astype(float)

    declined = CoMetClassifier(ranker=DecliningRanker()).fit(X, Y)
    assert declined.history_["n_added"].tolist() == [0] * 20
    without_rounds = CoMetClassifier(n_rounds=0).fit(X, Y)
    assert_allclose(
        declined.cotrained_.predict_proba(X), without_rounds.cotrained_.predict_proba(X)
    )


def test_rounds_in_default_preset_change_cotrained_but_not_predictions(default_model):
    with_rounds, without_rounds = default_model, CoMetClassifier(n_rounds=0).fit(X, Y)
    assert_array_equal(with_rounds.predict_proba(X), without_rounds.predict_proba(X))
    assert not np.allclose(
        with_rounds.cotrained_.predict_proba(X), without_rounds.cotrained_.predict_proba(X)
    )


def test_predict_with_named_views_ignores_other_columns(preset):
    model = CoMetClassifier(preset, views=[["x0", "x1"], [2, 3]]).fit(X, Y)
    assert model.views_ == [["x0", "x1"], ["x2", "x3"]]
    assert_array_equal(model.predict_proba(X.assign(x7=0.0)), model.predict_proba(X))


def test_views_with_equal_seed_are_equal_in_both_presets(default_model):
    assert default_model.views_ == CoMetClassifier("paper", n_rounds=0).fit(X, Y).views_


def test_custom_estimator_in_paper_preset_makes_the_predictions():
    model = CoMetClassifier("paper", estimator=DecisionTreeClassifier(max_depth=1)).fit(X, Y)
    assert len(np.unique(model.predict_proba(X)[:, 1])) <= 4
    assert model.score(X, Y_TRUE) > 0.8


def test_frozen_model_can_be_calibrated_on_unseen_labels():
    model = CoMetClassifier("paper", "confidence", n_rounds=0).fit(X, np.nan_to_num(Y, nan=-1))
    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X[60:120], Y_TRUE[60:120])
    assert calibrated.score(X, Y_TRUE) > 0.9


@pytest.mark.parametrize("names", [[0, 1], [1, 0], ["stay", "go"], ["c", "a", "b"]])
def test_frozen_estimator_receives_the_original_class_names(names):
    frame, y_true = make_table(n_classes=len(names), separation=2.5)
    duplicated, classes = np.hstack([frame, frame]), np.array(names)[y_true]
    frozen = FrozenEstimator(LogisticRegression().fit(frame.to_numpy(), classes))
    model = CoMetClassifier("paper", n_rounds=2, views=[range(8), range(8, 16)], estimator=frozen)
    model.fit(duplicated, np.where(np.arange(400) < 60, classes, None))
    assert (model.predict(duplicated) == frozen.predict(frame.to_numpy())).all()


def test_estimator_that_gains_predict_proba_in_fit_is_accepted():
    stack = StackingClassifier([("linear", LogisticRegression())], cv=2)
    assert CoMetClassifier("paper", n_rounds=1, estimator=stack).fit(X, Y).score(X, Y_TRUE) > 0.9


def test_fit_shows_progress_only_if_verbose(capsys):
    CoMetClassifier("paper").fit(X, Y)
    assert capsys.readouterr() == ("", "")
    CoMetClassifier("paper", verbose=True).fit(X, Y)
    stderr = capsys.readouterr().err
    assert "co-training" in stderr
    assert "labelling" in stderr


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"preset": "best"}, "'default' or 'paper', (not|got) 'best'"),
        ({"ranker": "nueral"}, "No ranker 'nueral'"),
        ({"ranker": 3}, "score"),
        ({"kinds": {"x0": "word"}}, "kind of 'x0' must be 'number' or"),
        ({"kinds": {"height": "id"}}, "'height', which is no column"),
        ({"dates": "european"}, "dates must be"),
        ({"n_rounds": -1}, "n_rounds"),
        ({"estimator": SVC()}, "predict_proba"),
        ({"views": [["x0", "x1"], ["x1"]]}, "'x1' is in both views"),
        ({"views": [["x0"], ["height"]]}, "'height', which is not a column"),
        ({"views": ["x0", "x1"]}, "two lists"),
    ],
)
def test_fit_with_invalid_parameter_names_it_in_the_error(params, message):
    with pytest.raises(ValueError, match=message):
        CoMetClassifier(**params).fit(X, Y)


def test_n_jobs_does_not_change_probabilities():
    serial, parallel = (CoMetClassifier(n_rounds=0, n_jobs=n_jobs).fit(X, Y) for n_jobs in (1, 3))
    assert_array_equal(serial.predict_proba(X), parallel.predict_proba(X))
    assert_frame_equal(serial.held_out_proba_, parallel.held_out_proba_, check_exact=True)


def test_large_table_is_labeled_by_a_student_that_agrees_with_the_teacher(monkeypatch):
    frame, y_true = make_table(3500, n_classes=3)
    y = np.array(["z", "x", "y", None])[np.where(frame.index < 60, y_true, -1)]
    monkeypatch.setattr("comet_torch.models.dataset.MAX_POOL_ROWS", 200)
    monkeypatch.setattr("comet_torch.models.tabular.model.MAX_UNDISTILLED_ROWS", 1000)
    model = CoMetClassifier(n_rounds=0).fit(frame, y)
    assert isinstance(model._fitted.predictor.distilled_model, SavedModel)
    assert (model.predict(frame[:500]) == model.teacher_.predict(frame[:500])).mean() > 0.97
    assert_array_equal(model.predict(frame[60:]), model.transduction_[60:])
    assert_allclose(model.predict_proba(frame[70:71]), model.label_distributions_[70:71], atol=1e-5)
