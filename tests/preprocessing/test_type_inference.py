"""Tests of column type inference and encoding, through the estimator."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from comet_torch import CoMetClassifier
from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.setup import Setup
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table()
Y = hide_labels(Y_TRUE)
RNG = np.random.default_rng(0)
NOISE = pd.DataFrame({"noise": RNG.normal(size=400)})
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(
    RNG.integers(300, size=400) + 330 * Y_TRUE, "D"
)
WORDS = np.array([["refund", "broken", "late", "angry"], ["thanks", "great", "love", "perfect"]])
TEXTS = [f"order {RNG.integers(99)} was {' and '.join(RNG.choice(WORDS[t], 3))}" for t in Y_TRUE]


def assert_probabilities(proba):
    assert np.isfinite(proba).all()
    assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("date", DATES),
        ("date", DATES.tz_localize("Asia/Tokyo")),
        ("date", DATES.strftime("%Y-%m-%d")),
        ("date", DATES.date),
        ("date", DATES.strftime("%m/%d/%Y")),
        ("date", DATES.strftime("%d/%m/%Y 09:30")),
        ("date", DATES.to_period("D")),
        ("nominal", [["tag", int(t)] for t in Y_TRUE]),
        ("number", DATES - DATES.min()),
        ("number", Y_TRUE == 1),
        ("number", pd.array(np.where(X.index % 9, Y_TRUE == 1, None), dtype="boolean")),
        ("number", [str(t + RNG.random() / 2) if i % 50 else "?" for i, t in enumerate(Y_TRUE)]),
        ("number", np.where(Y_TRUE, np.nan, 1.0)),
        ("nominal", pd.array(np.where(Y_TRUE, "a", None), dtype="string")),
        ("nominal", pd.Categorical(Y_TRUE * 5)),
        ("nominal", [1 if t else "one" for t in Y_TRUE]),
        ("text", TEXTS),
        (
            "text",
            [
                f"{RNG.choice(WORDS[t])}{RNG.choice(WORDS[:, 0])}{i:o}s"
                for i, t in enumerate(Y_TRUE)
            ],
        ),
        ("text", [f"{'AB'[t]}-{RNG.integers(16**8):08x}" for t in Y_TRUE]),
        (
            "text",
            [
                "".join(RNG.choice(list("饭的卖米送得快店包今"), 8)) + ["太难吃", "很好吃"][t]
                for t in Y_TRUE
            ],
        ),
        ("nominal", [f"0{RNG.integers(3) * 2 + t}134" for t in Y_TRUE]),
        (
            "nominal",
            np.array([2134, 36347, 61738, 6511, 94112, 73301])[
                RNG.integers(3, size=400) * 2 + Y_TRUE
            ],
        ),
        ("number", [f"{(t + RNG.random() / 2) * 9000:,.2f}" for t in Y_TRUE]),
        ("number", pd.array(pa.array(DATES - DATES.min()), dtype=pd.ArrowDtype(pa.duration("us")))),
        ("nominal", pd.arrays.ArrowExtensionArray(pa.array([["tag", str(t)] for t in Y_TRUE]))),
        ("date", pd.arrays.ArrowExtensionArray(pa.array(DATES.date))),
        ("date", DATES.strftime("%b %d, %Y %I:%M %p")),
        ("date", np.where(X.index % 20, DATES.strftime("%Y-%m-%d"), "9999-12-31")),
    ],
)
def test_fit_any_column_kind_is_inferred_and_predictive(kind, column):
    frame = NOISE.assign(signal=column)
    model = CoMetClassifier().fit(frame, Y)
    assert model.columns_.loc["signal", "kind"] == kind
    assert model.score(frame, Y_TRUE) > 0.85


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("n", range(400)),
        ("customer_id", RNG.permutation(400) * 977),
        ("ref", [f"C{i:x}" for i in range(400)]),
        ("invoice", [f"INV-2024-{i:05}" for i in Y_TRUE.argsort().argsort()]),
        ("token", [RNG.bytes(16).hex() for _ in range(400)]),
        ("order_id", [str(12345678901234567 + i) for i in range(400)]),
    ],
)
def test_fit_row_id_column_is_excluded_with_warning(name, column):
    frame = X.assign(**{name: column})
    with pytest.warns(UserWarning, match=f"row ids: '{name}'"):
        model = CoMetClassifier().fit(frame, Y)
    assert_array_equal(model.predict_proba(frame), CoMetClassifier().fit(X, Y).predict_proba(X))


def test_fit_thousands_of_levels_stay_nominal():
    frame, y_true = make_table(6000)
    shops = np.where(RNG.random(6000) < 0.5, y_true, RNG.integers(2, 4000, 6000))
    frame = frame.assign(shop=[f"shop-{shop}" for shop in shops])
    model = CoMetClassifier("paper").fit(frame, hide_labels(y_true))
    assert model.columns_.loc["shop", "kind"] == "nominal"
    assert model.score(frame, y_true) > 0.9


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_labeled"), [(400, 8, 10), (300, 400, 60), (1000, 8, 600)]
)
def test_fit_extreme_table_shapes_are_accurate(preset, n_rows, n_columns, n_labeled):
    frame, y_true = make_table(n_rows, n_columns=n_columns, separation=2.5, seed=1)
    assert (
        CoMetClassifier(preset).fit(frame, hide_labels(y_true, n_labeled)).score(frame, y_true)
        > 0.7
    )


@pytest.mark.parametrize(
    ("n_rows", "condition"), [(60, "no_unlabeled"), (63, "pool_exhausted"), (100, "pool_exhausted")]
)
def test_fit_small_pool_sets_termination_condition(preset, n_rows, condition):
    model = CoMetClassifier(preset, "random").fit(X[:n_rows], Y[:n_rows])
    assert model.termination_condition_ == condition
    assert model.score(X, Y_TRUE) > 0.9


def test_fit_constant_and_empty_columns_are_unused(preset):
    frame = pd.DataFrame({"x": Y_TRUE + NOISE["noise"] / 4, "same": "a", "zero": 0, "none": None})
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = CoMetClassifier(preset).fit(pd.concat([frame, frame]), np.tile(Y, 2))
    assert any("no second view" in str(w.message) for w in caught) == (preset == "paper")
    assert model.columns_["kind"].tolist() == ["number", "constant", "constant", "empty"]
    assert model.score(frame.assign(none="text"), Y_TRUE) > 0.9


@settings(max_examples=4)
@given(st.sampled_from(X.columns.tolist()), st.sampled_from([1e-6, 1000, 1e9]))
def test_fit_scaled_column_gives_same_probabilities(preset, name, factor):
    scaled = X.assign(**{name: X[name] * factor})
    assert_allclose(
        *(CoMetClassifier(preset).fit(f, Y).predict_proba(f) for f in (X, scaled)), atol=1e-5
    )


def test_fit_reordered_columns_give_same_probabilities(preset):
    frame = X.assign(when=DATES, tone=np.where(X["x0"] > 0, "a", "b"))
    forward, backward = (CoMetClassifier(preset).fit(f, Y) for f in (frame, frame.iloc[:, ::-1]))
    assert_array_equal(forward.predict_proba(frame), backward.predict_proba(frame))


def test_predict_outliers_and_unseen_category_give_valid_probabilities(preset):
    frame = X.assign(color=np.where(X["x0"] > 0, "red", "blue"))
    frame.loc[[5, 300], "x1"] = 1e300, -1e12
    model = CoMetClassifier(preset).fit(frame, Y)
    assert model.score(frame, Y_TRUE) > 0.9
    with pytest.warns(UserWarning, match="Empty in every row.*'x3'"):
        assert_probabilities(model.predict_proba(frame.assign(color="green", x2=1e30, x3=None)))


def test_fit_user_pipeline_receives_view_with_names_and_dtypes():
    frame = X.assign(color=pd.Categorical(np.where(Y_TRUE, "red", "blue")))
    nominal = (OneHotEncoder(), make_column_selector(dtype_include="category"))
    pipeline = make_pipeline(
        make_column_transformer(nominal, remainder="passthrough"), LogisticRegression()
    )
    model = CoMetClassifier(
        "paper", n_rounds=2, views=[["color", "x0"], ["x1"]], estimator=pipeline
    )
    [(first, second)] = model.fit(frame, Y).cotrained_.model.custom_estimators
    assert set(first.feature_names_in_) == {"color", "x0"}
    assert set(second.feature_names_in_) == {"x1"}
    assert model.score(frame, Y_TRUE) > 0.95


def test_fit_plain_estimator_receives_encoded_strings():
    frame = NOISE.assign(color=np.where(Y_TRUE, "red", "blue"))
    model = CoMetClassifier(n_rounds=2, estimator=LogisticRegression()).fit(frame, Y)
    assert (model.cotrained_.predict(frame) == Y_TRUE).mean() > 0.95


def test_fit_large_table_has_bounded_peak_memory():
    frame, y_true = make_table(100_000)
    tracemalloc.start()
    model = CoMetClassifier("paper", n_rounds=2).fit(frame, hide_labels(y_true))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6
    assert (model.transduction_ == y_true).mean() > 0.9


def test_fit_and_predict_invalid_tables_raise_with_cause():
    with pytest.raises(ValueError, match=r"No column can tell.*'x0' \(constant\)"):
        CoMetClassifier().fit(X * 0, Y)
    with pytest.raises(ValueError, match="two columns named 'x0'"):
        CoMetClassifier().fit(X[["x0", "x0"]], Y)
    model = CoMetClassifier("paper").fit(X, Y)
    with pytest.raises(ValueError, match=r"missing \['x1'\].*not seen in fit \['z'\]"):
        model.predict(X.rename(columns={"x1": "z"}))
    with pytest.raises(ValueError, match=r"'x1' held numbers in fit.*'high'"):
        model.predict(X.assign(x1="high"))


def test_date_encoder_sentinel_date_keeps_variance_of_others():
    dates = pd.Series(DATES).dt.as_unit("us").mask(X.index % 3 == 0, pd.Timestamp("9999-12-31"))
    setup = Setup(pd.DataFrame({"until": dates}), Y_TRUE, PRESETS["paper"], 0)
    regular_rows = pd.DataFrame(setup.table.features.values, setup.rows).sort_index()[
        X.index % 3 > 0
    ]
    timestamp_feature = regular_rows[regular_rows.corrwith(dates.rank()).idxmax()]
    assert timestamp_feature.std() > 0.2 and timestamp_feature.corr(dates.rank()) > 0.95


def test_fit_infinity_is_treated_as_missing():
    probas = [
        CoMetClassifier("paper").fit(X.mask(X > 3, value), Y).predict_proba(X)
        for value in (np.inf, np.nan)
    ]
    assert_allclose(*probas, atol=0.05)


def test_fit_declared_kinds_override_inference():
    frame = X.assign(n=range(400), floor=Y_TRUE, day=DATES.strftime("%Y%m%d").astype(int))
    kinds = {"n": "number", "floor": "nominal", "day": "date", "x0": "id", "x1": "text"}
    model = CoMetClassifier("paper", kinds=kinds).fit(frame, Y)
    assert model.columns_["kind"][list(kinds)].to_dict() == kinds
    assert model.score(frame, Y_TRUE) > 0.95


def test_fit_ambiguous_dates_require_order_that_predict_reuses():
    frame = NOISE.assign(day=[f"0{1 + t}/0{RNG.integers(1, 9)}/2024" for t in Y_TRUE])
    with pytest.raises(ValueError, match=r"on row 0 .* dates='month-first' or dates='day-first'"):
        CoMetClassifier().fit(frame, Y)
    model = CoMetClassifier("paper", dates="month-first").fit(frame, Y)
    parsed = frame.assign(day=pd.to_datetime(frame["day"], format="%m/%d/%Y"))
    assert_array_equal(model.predict_proba(parsed), model.predict_proba(frame))


def test_predict_without_unused_columns_succeeds():
    with pytest.warns(UserWarning, match="row ids"):
        model = CoMetClassifier("paper").fit(X.assign(row=range(400), same="a", zero=0), Y)
    assert_array_equal(model.predict(X.assign(extra="b"))[60:], model.transduction_[60:])


def test_fit_sparse_matrix_equals_dense():
    dense = X.to_numpy().clip(0)
    probas = [
        CoMetClassifier("paper").fit(matrix, Y).predict_proba(matrix)
        for matrix in (dense, sparse.csr_array(dense))
    ]
    assert_array_equal(*probas)


def test_table_encoder_many_levels_limit_indicator_count():
    frame = pd.DataFrame(RNG.integers(100, size=(1000, 200))).astype("category")
    frame[0] = pd.Categorical(np.arange(1000) % 4)
    encoder = Setup(frame, np.arange(1000) % 2, PRESETS["paper"], 0).table.featurizer.encoder
    assert len(encoder.source_indices) <= 1400
    assert (encoder.source_indices == 0).sum() == 4


def test_predict_new_date_format_detects_order():
    days = pd.Series(pd.date_range("2024-01-01", periods=len(Y)))
    model = CoMetClassifier().fit(days.dt.strftime("%Y-%m-%d").to_frame("day"), Y)
    parsed_frame = model._fitted.predictor.parse_table(
        pd.DataFrame({"day": ["13/04/2024", "03/04/2024"]})
    ).parsed_frame
    assert parsed_frame["day"].dt.month.tolist() == [4, 4]
