"""Explain a text's label: the words that support it, and the labeled rows that are most similar."""

import re

import numpy as np

from comet_torch.models.text.features import TextInput, take_rows
from comet_torch.models.text.model import TextModel
from comet_torch.preprocessing.tokenization import WhitespaceTokenCounts, count_letters

_N_RESULTS = 3
_MIN_RELATIVE_CONTRIBUTION = 0.3  # Relative to the largest contribution in the row.
_MAX_COMPARED_ROWS = 2000
_OUTER_PUNCTUATION = re.compile(r"""^[(\["'\u201c\u2018]+|[)\]"'\u201d\u2019.,;:!?]+$""")


def compute_word_attributions(
    model: TextModel, rows: TextInput, class_pairs: np.ndarray
) -> list[list[tuple[int, str]]]:
    """Return each row's most supportive words, strongest first, with the index of their text.

    A word must raise the distilled model's logit of the first of the row's (n_rows, 2)
    `class_pairs`, and by more than that of the second.
    """
    candidates: list[list[tuple[float, int, str]]] = [[] for _ in class_pairs]
    for text_index, texts in enumerate(rows.texts):
        tokens = WhitespaceTokenCounts.from_texts(texts.tolist())
        words = [_OUTER_PUNCTUATION.sub("", token) for token in tokens.tokens]
        # Within a text, a rare word weighs more than a common one. Numbers are never reported.
        idf = model.vectorizers[text_index].compute_relative_idf(words)
        weights = np.where([count_letters(word) > 0 for word in words], idf, 0)
        contributions = model.distill().texts[text_index].compute_logits(words) * weights[:, None]
        row_words = np.split(tokens.counts.indices, tokens.counts.indptr[1:-1])
        for row, indices, pair in zip(candidates, row_words, class_pairs, strict=True):
            for_label, for_runner_up = contributions[indices][:, pair].T
            scores = np.minimum(for_label, for_label - for_runner_up)
            best = np.argsort(-scores, kind="stable")[: 3 * _N_RESULTS]
            row += [(scores[i], text_index, words[indices[i]]) for i in best if scores[i] > 0]
    return [_select_strongest(sorted(row, reverse=True)) for row in candidates]


def _select_strongest(candidates: list[tuple[float, int, str]]) -> list[tuple[int, str]]:
    """Return the first distinct words of the sorted (score, text index, word) `candidates`."""
    threshold = _MIN_RELATIVE_CONTRIBUTION * candidates[0][0] if candidates else 0
    strong = ((text_index, word) for score, text_index, word in candidates if score >= threshold)
    return list(dict.fromkeys(strong))[:_N_RESULTS]


def find_similar_texts(model: TextModel, rows: TextInput, class_indices: np.ndarray) -> np.ndarray:
    """Return the (n_rows, up to 3) most similar labeled rows. Those of its class come first."""
    y_true = model.table.targets.class_indices[:_MAX_COMPARED_ROWS]
    labeled_texts = take_rows(model.features.texts, slice(len(y_true)))
    texts = model.vectorize(rows, include_sentences=False).texts
    similarities = np.zeros((len(rows), len(y_true)))
    for text, labeled in zip(texts, labeled_texts, strict=True):
        similarities += (text.tfidf @ labeled.tfidf.T).toarray()
        if text.word_embeddings is not None and labeled.word_embeddings is not None:
            similarities += 2 * text.word_embeddings @ labeled.word_embeddings.T
    return np.lexsort([-similarities, y_true != class_indices[:, None]])[:, :_N_RESULTS]
