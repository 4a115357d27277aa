"""Tests that the caller's global settings are restored, and do not change any result."""

import csv
import json
import pickle
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comet_torch import CoMetClassifier
from comet_torch.io.input_table import read_table
from comet_torch.io.options import ReadOptions
from comet_torch.models.distilled.distillation import FAST_BUDGET
from comet_torch.models.tabular.teacher import network
from comet_torch.utils.parallel import SharedContext
from tests.samples import hide_labels, make_table

X, Y_TRUE = make_table(130)
X["note"] = [f"case {i} went {['well', 'badly'][label]} today" for i, label in enumerate(Y_TRUE)]
Y = hide_labels(Y_TRUE, 30)


@pytest.mark.slow
@pytest.mark.parametrize("torch_import_time", ["before", "by the fit"])
def test_fit_concurrent_threads_restore_process_state(torch_import_time):
    script = Path(__file__).with_name("concurrent_fits.py")
    output = subprocess.check_output([sys.executable, script, torch_import_time], text=True)
    before, after = map(json.loads, output.splitlines())
    assert after == before
    assert after["torch"] == [3, 3]


@contextmanager
def use_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
        assert torch.get_default_dtype() == dtype
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def enter_all(*contexts):
    with contexts[0], enter_all(*contexts[1:]) if contexts[1:] else nullcontext():
        yield


def compute_probabilities(monkeypatch):
    """Fit with a reloaded teacher, a ranker and distillation, and return the probabilities."""
    monkeypatch.setattr("comet_torch.models.dataset.MAX_POOL_ROWS", 40)
    monkeypatch.setattr("comet_torch.models.tabular.model.MAX_UNDISTILLED_ROWS", 10)
    monkeypatch.setattr(
        "comet_torch.models.tabular.model.FAST_BUDGET", replace(FAST_BUDGET, n_mlp_steps=402)
    )
    network._load_cached.cache_clear()
    model = CoMetClassifier(n_rounds=1).fit(X, Y)
    predictors = [model, model.teacher_, model.cotrained_, pickle.loads(pickle.dumps(model))]
    return [predictor.predict_proba(X[:20]) for predictor in predictors]


@pytest.fixture(scope="module")
def default_probabilities():
    with pytest.MonkeyPatch.context() as monkeypatch:
        return compute_probabilities(monkeypatch)


@pytest.mark.parametrize(
    "settings",
    [
        lambda: enter_all(
            sklearn.config_context(transform_output="pandas", sparse_interface="sparray"),
            np.errstate(all="raise"),
        ),
        lambda: enter_all(use_default_dtype(torch.float64), torch.inference_mode()),
        lambda: enter_all(torch.device("meta"), torch.autocast("cpu"), torch.no_grad()),
    ],
    ids=["scikit-learn and NumPy", "dtype and inference", "device and autocast"],
)
def test_fit_caller_settings_change_no_probability(settings, default_probabilities, monkeypatch):
    with settings():
        assert_array_equal(compute_probabilities(monkeypatch), default_probabilities)


def test_fit_user_estimator_gets_caller_sklearn_config():
    select_by_name = make_column_transformer(("passthrough", lambda frame: list(frame.columns)))
    pipeline = make_pipeline(StandardScaler(), select_by_name, LogisticRegression())
    with sklearn.config_context(transform_output="pandas"):
        model = CoMetClassifier("paper", "confidence", 1, estimator=pipeline)
        assert model.fit(X.drop(columns="note"), Y).score(X, Y_TRUE) > 0.8


def test_read_table_huge_cell_keeps_csv_field_size_limit(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "t.csv").write_text(f"x,y\n{'long ' * 50_000},a\nshort,b\n")
    assert len(read_table(tmp_path / "t.csv", "y", ReadOptions()).features) == 2
    assert csv.field_size_limit() == limit < 250_000


def test_shared_context_two_threads_last_exit_restores():
    events, has_entered, may_exit = [], threading.Event(), threading.Event()

    @contextmanager
    def apply_setting():
        events.append("set")
        yield
        events.append("undone")

    def enter_and_wait():
        with shared:
            has_entered.set()
            may_exit.wait()

    with (shared := SharedContext(apply_setting)):
        (thread := threading.Thread(target=enter_and_wait)).start()
        has_entered.wait()
    assert events == ["set"]
    may_exit.set()
    thread.join()
    assert events == ["set", "undone"]
