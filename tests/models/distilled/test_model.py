"""`save` and `load_model`: the saved model's predictions, and its file."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from comet_torch import CoMetClassifier, load_model
from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from tests.sample_files import make_customers
from tests.samples import hide_labels, make_table
from tests.texts import keep_first_labels, make_messages

X_NEW = make_customers(700, 0)[0].drop(columns="churn")[300:]
X_NEW["joined"] = np.resize(make_customers(300)[0]["joined"], len(X_NEW))
STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


def test_predict_new_rows_agrees_with_the_fitted_model(fitted, model_path):
    model = load_model(model_path)
    assert_array_equal(model.classes_, fitted.classes_)
    assert (model.predict(X_NEW) == fitted.predict(X_NEW)).mean() > 0.95
    levels = next(column.levels for column in model.columns if column.name == "city")
    assert levels.get_index("onlyville") is None and levels.get_index("köln") is not None


@given(st.permutations(list(X_NEW)), st.integers(0, 390), st.integers(0, 9))
def test_predict_proba_any_rows_and_column_order_gives_equal_values(
    model_path, columns, start, n_rows
):
    model, rows = load_model(model_path), slice(start, start + n_rows)
    actual = model.predict_proba(X_NEW[columns].assign(extra=1)[rows])
    assert_allclose(actual, model.predict_proba(X_NEW)[rows], atol=1e-5)


def test_predict_proba_cells_as_text_or_upper_case_gives_equal_values(model_path):
    model, text_frame = (
        load_model(model_path),
        X_NEW.astype(str).assign(city=" " + X_NEW["city"].str.upper()),
    )
    assert_allclose(model.predict_proba(text_frame), model.predict_proba(X_NEW), atol=1e-5)
    assert np.isfinite(model.predict_proba(X_NEW.map(lambda _: None))).all()
    with pytest.raises(ValueError, match=r"lacks columns .*\['amount', 'city'\]"):
        model.predict(X_NEW.drop(columns=["city", "amount"]))
    with pytest.raises(ValueError, match="'amount' was learnt as a number, but holds"):
        model.predict(X_NEW.assign(amount=X_NEW["city"]))


def test_save_model_fitted_on_array_keeps_classes_and_class_weight(tmp_path):
    X, y_true = make_table(n_classes=3, separation=2)
    X = np.asarray(X)
    fitted = CoMetClassifier(class_weight={2: 30}).fit(X, hide_labels(y_true))
    fitted.save(tmp_path / "m")
    actual = load_model(tmp_path / "m").predict(X)
    assert actual.dtype == fitted.classes_.dtype and (actual == 2).mean() > (y_true == 2).mean()
    assert (actual == fitted.predict(X)).mean() > 0.9


def test_save_text_and_number_keeps_accuracy_and_omits_unique_words(tmp_path):
    X, y_true = make_messages(500, n_class_words=1)
    X["size"] = np.random.default_rng(0).normal(3 * (y_true == "login"))
    X.loc[3, "message"] += " zwyxqzwyx"
    fitted = CoMetClassifier(embeddings=None).fit(X[:300], keep_first_labels(y_true, 60)[:300])
    fitted.save(tmp_path / "m")
    saved_labels, fitted_labels = (
        model.predict(X[300:]) for model in (load_model(tmp_path / "m"), fitted)
    )
    assert (
        (saved_labels == y_true[300:]).mean() > (fitted_labels == y_true[300:]).mean() - 0.04 > 0.7
    )
    for part in load_model(tmp_path / "m").texts[0].parts:
        assert {part.vocabulary.terms.get_index(term) for term in ("zwy", "zwyxqzwyx")} == {None}


def test_load_model_damaged_newer_or_foreign_file_raises(fitted, model_path, tmp_path):
    content, path = model_path.read_bytes(), tmp_path / "m"
    for invalid_content, message in [
        (content[:-9], "truncated"),
        (content[:-1] + bytes([content[-1] ^ 1]), "altered"),
        (get_shipped_ranker_path("neural", "paper").read_bytes(), "not a saved model"),
        (pickle.dumps(load_model(model_path)), "foreign"),
    ]:
        path.write_bytes(invalid_content)
        with pytest.raises(ValueError, match=message):
            load_model(path)
    with pytest.raises(ValueError, match="is no saved model, so it is kept"):
        fitted.save(path)
    with safe_open(model_path, "numpy") as stream:
        info = json.loads(stream.metadata()["comet_torch"]) | {"format_version": 99}
    save_file(load_file(model_path), path, {"comet_torch": json.dumps(info)})
    with pytest.raises(ValueError, match="newer format"):
        load_model(path)


@pytest.mark.parametrize("name", ["v2-model", "v2-text-model", "v3-text-model"])
def test_load_model_stored_file_reproduces_its_probabilities(name):
    rows = pd.read_csv(STORED_DIRECTORY / f"{name}-rows.csv")
    actual = load_model(STORED_DIRECTORY / f"{name}.comet").predict_proba(rows)
    assert_allclose(actual, rows.filter(like="proba"), atol=1e-5)


@pytest.mark.parametrize("name", ["v2-text-model", "v3-text-model"])
def test_load_model_stored_file_keeps_its_threshold(name):
    rows = pd.read_csv(STORED_DIRECTORY / f"{name}-rows.csv", keep_default_na=False)
    labels = load_model(STORED_DIRECTORY / f"{name}.comet").predict(rows)
    assert [label or "" for label in labels] == rows["label"].tolist()


def test_predict_command_imports_neither_torch_nor_scikit_learn(tmp_path):
    paths = [
        STORED_DIRECTORY / "v2-model.comet",
        STORED_DIRECTORY / "v2-model-rows.csv",
        "-o",
        tmp_path / "out.csv",
    ]
    code = (
        "import sys; from comet_torch.cli.main import main; assert not main(sys.argv[1:]); "
        "assert not {'torch', 'sklearn', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, "predict", *paths], check=True)
