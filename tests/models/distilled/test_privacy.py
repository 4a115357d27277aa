"""A saved model's file reveals no cell."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from comet_torch import CoMetClassifier, load_model
from comet_torch.models.distilled.columns import ColumnArrays
from comet_torch.models.distilled.network import InputEncoder
from comet_torch.models.distilled.privacy import has_identifier, remove_identifiers
from tests.texts import keep_first_labels, make_messages

SALARIES = np.random.default_rng(0).lognormal(11, 0.5, 400).round(2)


def fit_statistics(values):
    """Return all statistics that an anonymized encoder stores of `values`, and their encoding."""
    arrays = ColumnArrays(np.array(values, float)[:, None], np.zeros((len(values), 0), int), [])
    encoder = InputEncoder.fit(arrays, [], anonymize=True)
    return np.r_[encoder.center, encoder.scale, encoder.knots[0]], encoder.transform(arrays)[0]


@pytest.mark.parametrize("filler", [np.nan, 0])
@pytest.mark.parametrize("filled_count", [1, 5, 9])
def test_fit_encoder_few_filled_cells_do_not_affect_the_statistics(filled_count, filler):
    padding = [filler] * (400 - filled_count)
    statistics, inputs = fit_statistics([*SALARIES[:filled_count], *padding])
    assert_array_equal(statistics, fit_statistics([*SALARIES[-filled_count:], *padding])[0])
    assert (inputs[0] != inputs[-1]).any()  # The network can still tell the filled rows.


@pytest.mark.parametrize("repeat_count", [1, 12])
@pytest.mark.parametrize("filled_count", [10, 33, 65, 400])
def test_fit_encoder_no_statistic_equals_a_cell(filled_count, repeat_count):
    values = SALARIES[:filled_count].repeat(repeat_count)
    assert np.abs(fit_statistics(values)[0][:, None] - values).min() > 0.005


def test_fit_encoder_extreme_cells_do_not_affect_the_statistics():
    assert_array_equal(
        fit_statistics([1, *SALARIES[:40], 1e9])[0], fit_statistics([2, *SALARIES[:40], 1e7])[0]
    )


@pytest.mark.parametrize(
    "identifier",
    [
        "<ann.lee+x@example.org>",
        "https://example.org/u/ann",
        "www.example.org",
        "10.0.0.1",
        "2001:db8::8a2e:370:7334",
        "07700 900123",
        "4111 1111 1111 1111",
        "555-123-4567",
        "DE89370400440532013000",
    ],
)
def test_remove_identifiers_keeps_only_the_other_words(identifier):
    assert remove_identifiers(f"call {identifier} in 2024").split() == ["call", "in", "2024"]
    assert has_identifier(identifier)


@pytest.mark.parametrize("category", ["541511", "2019/2020", "$100,000 - $149,999", "100,000+"])
def test_has_identifier_code_or_range_is_false(category):
    assert not has_identifier(category)


def test_save_stores_no_address_and_only_salted_hashes(tmp_path):
    frame, y_true = make_messages(150)
    frame.loc[:1, "message"] += " Quixote jqzwx@jqzwx.example 9081726354"
    frame["sender"] = np.resize(["ann@example.org", "Ann Quixote", "shop"], len(frame))
    frame["house"] = (
        pd.Series([f"{number} Quixote" for number in range(len(frame))])
        .sample(frac=1, random_state=0)
        .array
    )
    kinds = {"sender": "nominal", "house": "number"}
    fitted = CoMetClassifier(embeddings=None, kinds=kinds).fit(frame, keep_first_labels(y_true, 45))
    paths = [tmp_path / "first.comet", tmp_path / "second.comet"]
    for path in paths:
        fitted.save(path)
        for text in (b"quixote", b"example", b"jqzwx", b"9081726354"):
            assert text not in path.read_bytes().lower()
    models = [load_model(path) for path in paths]
    words, other_words = (model.texts[0].parts[0].vocabulary.terms for model in models)
    assert words.get_index("quixote") is not None
    assert words.get_index("jqzwx") is words.get_index("9081726354") is None
    assert not set(words.hashes) & set(other_words.hashes)
    senders = models[0].columns[1].levels
    assert len(senders) == 2 and senders.get_index("ann@example.org") is None
    assert_array_equal(*(model.predict_proba(frame[1:3]) for model in models))
    models[0].predict(frame)
    assert b"quixote" not in pickle.dumps(models[0])
