"""TF-IDF, and the encoders that reduce a text column to a dense matrix.

The text model does not use the dense encoders. They serve whatever needs a plain feature matrix:
the paper's loop, the selection of rows to label, and the tests for selection bias.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from comet_torch.preprocessing.tokenization import WhitespaceTokenCounts, split_terms

_ANALYZER_OPTIONS = frozendict[str, dict](
    word={"tokenizer": split_terms, "token_pattern": None}, char_wb={"ngram_range": (2, 4)}
)
# Later SVD components are noisier, so their weight decays, to one half at this rank. That measured
# better than any truncation.
_N_SVD_COMPONENTS, _HALF_WEIGHT_RANK = 112, 48
_N_POWER_ITERATIONS = 3
_N_PCA_COMPONENTS = 64
_MAX_TERMS = 30_000  # For each analyzer.
_COLUMN_VARIANCE = 8.0  # In distances, a text column weighs as much as this many numeric columns.
_MIN_VARIANCE = 0.25  # Of unit-length rows. This limits the scaling of a mostly blank column.
_MAX_CELL_CHARACTERS = 20_000  # About ten pages.
# In cells with more words on average, words repeat often enough to omit the character n-grams.
_MAX_SHORT_TEXT_WORDS = 20
_BLANK_TEXT = "?"

#: A function from texts to their (n_texts, n_dimensions) embeddings.
type EmbedFunction = Callable[[list[str]], np.ndarray]


class TokenTfidfVectorizer:
    """TF-IDF with sublinear term frequency and smoothed IDF, fitted on `texts` by the constructor.

    It analyzes each unique token only once, unlike scikit-learn's `TfidfVectorizer`.

    Parameters
    ----------
    analyzer : "word", or "char_wb" for the character 2-4-grams of each token
    dtype : the dtype of the weights

    Attributes
    ----------
    terms : (n_terms,) the vocabulary, sorted. It always has the terms of "."
    term_counts : (n_terms,) the number of occurrences in all texts
    document_frequencies : (n_terms,) the number of texts that contain each term
    idf : (n_terms,) the inverse document frequencies
    """

    def __init__(self, texts: WhitespaceTokenCounts, analyzer: str, dtype: str = "float32") -> None:
        options = _ANALYZER_OPTIONS[analyzer]
        self._counter = CountVectorizer(analyzer=analyzer, lowercase=False, dtype=dtype, **options)
        # The extra token keeps the vocabulary and the input from being empty.
        counts = texts.counts @ self._counter.fit_transform([*texts.tokens, "."])[:-1]
        self.terms = pd.Index(self._counter.get_feature_names_out(), dtype=object)
        self.term_counts = np.bincount(counts.indices, counts.data, len(self.terms))
        self.document_frequencies = np.bincount(counts.indices, minlength=len(self.terms))
        smoothed_ratios = (1 + counts.shape[0]) / (1 + self.document_frequencies)
        self.idf: np.ndarray = (1 + np.log(smoothed_ratios)).astype(dtype)

    def transform(self, texts: WhitespaceTokenCounts) -> sparse.csr_array:
        """Return the (n_texts, n_terms) TF-IDF weights. The rows are not normalized."""
        weights = texts.counts @ self._counter.transform([*texts.tokens, "."])[:-1]
        weights.data = (1 + np.log(weights.data)) * self.idf[weights.indices]
        return weights


class TfidfSvdEncoder:
    """Encodes a text column by a truncated SVD of its TF-IDF matrix (latent semantic analysis)."""

    def __init__(self, column: pd.Series) -> None:
        codes, texts = _factorize_texts(column)
        tokens = WhitespaceTokenCounts.from_texts(texts)
        is_short = np.mean([len(text.split()) for text in texts]) <= _MAX_SHORT_TEXT_WORDS
        analyzers = ["word", "char_wb"] if is_short else ["word"]
        vectorizers = [TokenTfidfVectorizer(tokens, name, "float64") for name in analyzers]
        self._vocabularies = [(tfidf, _select_terms(tfidf.term_counts)) for tfidf in vectorizers]
        weights = self._compute_tfidf(tokens)
        # A term in a single row, such as a reference number, relates that row to no other.
        shared_mask = (weights[codes] > 0).sum(axis=0) >= min(2, len(codes))
        self._term_indices = np.flatnonzero(shared_mask if shared_mask.any() else ~shared_mask)
        weights = normalize(weights[:, self._term_indices])[codes]
        rank = min(_N_SVD_COMPONENTS, len(texts), weights.shape[1])
        axes = randomized_svd(weights, rank, n_iter=_N_POWER_ITERATIONS, random_state=0)[2].T
        self._axes = (axes / (1 + np.arange(rank) / _HALF_WEIGHT_RANK)).astype(np.float32)
        scores = normalize(weights @ self._axes)
        self._mean = scores.mean(axis=0)
        self._scale = np.sqrt(_COLUMN_VARIANCE / max(scores.var(axis=0).sum(), _MIN_VARIANCE))

    def _compute_tfidf(self, tokens: WhitespaceTokenCounts) -> sparse.csr_array:
        """Return the unit-length TF-IDF rows of each analyzer, concatenated."""
        blocks = [tfidf.transform(tokens)[:, indices] for tfidf, indices in self._vocabularies]
        return sparse.hstack(list(map(normalize, blocks)), format="csr")

    def __call__(self, column: pd.Series) -> np.ndarray:
        """Return the (n_rows, n_components) encoding of `column`."""
        codes, texts = _factorize_texts(column)
        weights = self._compute_tfidf(WhitespaceTokenCounts.from_texts(texts))
        scores = normalize(weights[:, self._term_indices] @ self._axes)
        return ((scores - self._mean) * self._scale)[codes]


def _select_terms(term_counts: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the `_MAX_TERMS` most frequent terms that occur at all."""
    indices = np.flatnonzero(term_counts)
    return np.sort(indices[(-term_counts[indices]).argsort()[:_MAX_TERMS]])


class EmbeddingPcaEncoder:
    """Encodes a text column by the leading principal components of its cells' embeddings."""

    def __init__(self, column: pd.Series, embed: EmbedFunction) -> None:
        self._embed, vectors = embed, embed(get_cell_texts(column))
        self._mean = vectors.mean(axis=0)
        centered = vectors - self._mean
        axes = np.linalg.eigh(centered.T @ centered)[1][:, ::-1][:, :_N_PCA_COMPONENTS]
        # The sign of an eigenvector is arbitrary, so each one's largest entry is made positive.
        self._axes = axes * np.sign(axes[abs(axes).argmax(axis=0), range(axes.shape[1])])

    def __call__(self, column: pd.Series) -> np.ndarray:
        """Return the (n_rows, n_components) encoding of `column`."""
        codes, texts = _factorize_texts(column)
        scores = normalize((self._embed(texts) - self._mean) @ self._axes)
        return scores[codes] * _COLUMN_VARIANCE**0.5


def get_cell_texts(column: pd.Series) -> list[str]:
    """Return each cell's text, truncated to 20,000 characters. A missing cell becomes "?"."""
    codes, texts = _factorize_texts(column)
    return [texts[code] for code in codes.tolist()]


def _factorize_texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the unique texts, and those texts as in `get_cell_texts`."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [_BLANK_TEXT if pd.isna(v) else v[:_MAX_CELL_CHARACTERS] for v in values.tolist()]
