"""Tests that text is tokenized and encoded in every script."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.text import TfidfSvdEncoder
from comet_torch.preprocessing.tokenization import normalize_text, split_terms
from comet_torch.preprocessing.type_inference import build_typed_table


def make_syllables(letters, marks):
    return [letter + mark for letter in letters for mark in marks]


#: For each script, its syllables and its word separator.
SCRIPTS = {
    "Devanagari": (make_syllables("कगचजत", "ािीुे"), " "),
    "Tamil": (make_syllables("கசடதப", "ாிீுெ"), " "),
    "Arabic": (make_syllables("بتجدر", "\u064e\u064f\u0650\u0652"), " "),
    "Hebrew": (make_syllables("בגדכל", "\u05b4\u05b5\u05b7\u05b8"), " "),
    "decomposed": (make_syllables("aeiou", "\u0300\u0301\u0302\u0308"), " "),
    "Thai": (make_syllables("กขคงจชดต", "\u0e34\u0e35\u0e38\u0e39"), ""),
    "Chinese": ([chr(0x4E00 + i) for i in range(60)], ""),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_tfidf_svd_encoder_long_texts_separate_classes(script):
    rng, (syllables, separator) = np.random.default_rng(0), SCRIPTS[script]
    words = np.array(["".join(rng.choice(syllables, 3)) for _ in range(120)])
    y_true = np.arange(240) % 3

    def make_text(class_index):
        class_words = rng.choice(words[10 * class_index :][:10], 12)
        shuffled = rng.permutation([*class_words, *rng.choice(words[30:], 54)])
        return " ".join(map(separator.join, shuffled.reshape(-1, 3)))

    column = pd.Series(list(map(make_text, y_true)))
    values = TfidfSvdEncoder(column)(column)
    assert LogisticRegression().fit(values[:60], y_true[:60]).score(values, y_true) > 0.97


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("Résilié", unicodedata.normalize("NFD", "résilié")),
        ("می\u200cروم", "میروم"),
        ("Kündi\xadgung", "kündigung"),
        ("كَتَبَ", "كتب"),
        ("שָׁלוֹם", "שלום"),
        ("我的iPhone坏了", "iphone"),
        ("我要退款了", "退款"),
    ],
)
def test_split_terms_variant_spelling_contains_word(text, word):
    assert normalize_text(word) in split_terms(normalize_text(text))


@pytest.mark.parametrize("n_distinct", [70, 1500])
def test_build_typed_table_unspaced_sentences_are_text(n_distinct):
    rng = np.random.default_rng(0)
    texts = ["".join(map(chr, 0x4E00 + rng.integers(3000, size=12))) for _ in range(n_distinct)]
    frame = pd.DataFrame({"text": np.resize(texts, 1500)})
    assert build_typed_table(frame, np.full(1500, -1), ColumnRules()).schema.kinds == ["text"]
