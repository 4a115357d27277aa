"""Promotion of nominal columns with repeated answers to text, given a codebook."""

import numpy as np
import pandas as pd
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from comet_torch import CoMetClassifier, LabelOptions, label_file, load_model
from comet_torch.models.embeddings import loading
from tests.texts import keep_first_labels, make_messages

ANSWERS = {
    "price": ["too expensive", "high fees", "costly", "overpriced"],
    "staff": ["rude employees", "impolite manager", "unfriendly", "slow waiter"],
    "location": ["far away", "distance", "moved house", "no parking"],
}
EMOJI = {"price": ["💰", "💵"], "staff": ["👮", "👷"], "location": ["🏠", "🏡"]}
SYNONYMS = {
    "price": "price expensive fees costly overpriced money dollar",
    "staff": "staff employees manager unfriendly waiter officer worker",
    "location": "location far distance house parking north south east",
}
ROW_COUNT = 120


class SynonymEncoder:
    """Embeds the words in `SYNONYMS` near their class's name, and other words at random."""

    def __init__(self):
        vocabulary = {word: name for name, words in SYNONYMS.items() for word in words.split()}
        indices = {word: index for index, word in enumerate([*vocabulary, "?"])}
        self.tokenizer = Tokenizer(models.WordLevel(indices, "?"))
        self.tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        vectors = (self.draw_vector(name) for name in [*vocabulary.values(), "?"])
        self.token_vectors = np.stack(list(vectors))
        self.token_vectors[-1] = 0

    def draw_vector(self, text):
        return np.random.default_rng(list(text.encode())).standard_normal(128, np.float32)

    def encode(self, texts, on_progress):
        sums = [self.token_vectors[self.tokenizer.encode(text).ids].sum(axis=0) for text in texts]
        return np.stack(sums) + 0.3 * np.stack(list(map(self.draw_vector, texts)))


@pytest.fixture(autouse=True)
def fake_encoder(monkeypatch):
    model = SynonymEncoder()
    monkeypatch.setattr(loading, "load_encoder", lambda name: model)


def make_survey(answers):
    rng = np.random.default_rng(0)
    y_true = rng.choice(list(answers), ROW_COUNT).astype(object)
    columns = {
        "reason": [rng.choice(answers[name]) for name in y_true],
        "region": rng.choice(["north", "south", "east"], ROW_COUNT),
        "plan": rng.choice(["free", "basic", "premium"], ROW_COUNT),
        "amount": rng.random(ROW_COUNT),
    }
    return pd.DataFrame(columns), y_true


def fit_model(frame, y=None, **options):
    defaults = {"codebook": list(ANSWERS), "embeddings": "fake"}
    return CoMetClassifier(**defaults | options).fit(frame, y)


@pytest.mark.parametrize("answers", [ANSWERS, EMOJI])
@pytest.mark.parametrize("label_count", [0, 4])
def test_fit_repeated_answers_with_codebook_are_embedded_as_text(answers, label_count, tmp_path):
    frame, y_true = make_survey(answers)
    model = fit_model(frame, keep_first_labels(y_true, label_count))
    assert model.columns_["kind"].tolist() == ["text", "nominal", "nominal", "number"]
    assert (model.transduction_ == y_true).mean() > 0.9
    model.save(tmp_path / "model.comet")
    assert (load_model(tmp_path / "model.comet").predict(frame) == y_true).mean() > 0.9


def test_label_file_repeated_answers_with_codebook_labels_all_rows(tmp_path):
    frame, y_true = make_survey(ANSWERS)
    frame.to_csv(tmp_path / "table.csv", index=False)
    summary = label_file(
        tmp_path / "table.csv", "y", LabelOptions(codebook=list(ANSWERS), embeddings="fake")
    )
    assert (pd.read_csv(summary.output)["comet_label"] == y_true).mean() > 0.9


def test_fit_repeated_phrases_without_encoder_are_text():
    model = fit_model(make_survey(ANSWERS)[0], embeddings=None)
    assert model.columns_["kind"].tolist() == ["text", "nominal", "nominal", "number"]


@pytest.mark.parametrize("options", [{"codebook": None}, {"kinds": {"reason": "nominal"}}])
def test_fit_repeated_answers_without_codebook_or_declared_stay_nominal(options):
    frame, y_true = make_survey(ANSWERS)
    model = fit_model(frame, keep_first_labels(y_true, 12), **options)
    assert model.columns_["kind"]["reason"] == "nominal"


def test_fit_incidental_columns_with_codebook_stay_nominal():
    frame = make_survey(ANSWERS)[0].drop(columns="reason")
    with pytest.raises(ValueError, match="Fewer than two classes have a label"):
        fit_model(frame)
    model = fit_model(frame.join(make_messages(ROW_COUNT, list(ANSWERS))[0]))
    assert model.columns_["kind"].tolist() == ["nominal", "nominal", "number", "text"]
