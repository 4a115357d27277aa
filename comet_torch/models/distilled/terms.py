"""The linear text model of a distilled model: its vocabularies, and a weight per term and class.

A *token* is a run of characters between spaces. A *term* is a word, a character n-gram or a
subword of the pretrained model. A term that only one row has is never fitted a weight.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse
lazy from tokenizers import Tokenizer

from comet_torch.models.distilled.privacy import HashedTerms
from comet_torch.preprocessing.tokenization import WhitespaceTokenCounts, split_terms
lazy from comet_torch.models.embeddings.embedder import Embedder

type Matrix = np.ndarray | sparse.csr_array

_NGRAM_SIZES = (2, 3, 4)
_MIN_DOCUMENT_FREQUENCY = 2
_MIN_REPEATED_TEXT_ROWS = 3  # Two equal texts may be one row that was entered twice.
_MAX_WEIGHTS = 1_000_000  # Of each hashed vocabulary, which keeps its most frequent terms.
# The L2 norm of each splitter's features, relative to the embeddings. Chosen on the text suite.
_FEATURE_NORMS = frozendict(words=0.5, letters=0.7)


def split_char_ngrams(token: str) -> list[str]:
    """Return the character 2-4-grams of `token`, with a space at either end."""
    padded = f" {token} "
    return [padded[i : i + size] for size in _NGRAM_SIZES for i in range(len(padded) - size + 1)]


#: The functions from a token to its terms. Saved models store these keys.
SPLITTERS: frozendict[str, Callable[[str], list[str]]] = frozendict(
    words=split_terms, letters=split_char_ngrams
)


@dataclass(frozen=True)
class HashedVocabulary:
    """A subset of the terms that `SPLITTERS[splitter]` produces."""

    splitter: str
    terms: HashedTerms

    def count_terms(self, tokens: list[str]) -> sparse.csr_array:
        """Return the (n_tokens, n_terms) counts of the terms in each token."""
        split, look_up = SPLITTERS[self.splitter], self.terms.look_up
        # With 1-based indices, `filter` drops the absent terms without a loop in Python.
        indices = (list(filter(None, map(look_up, split(token)))) for token in tokens)
        return _build_count_matrix(indices, len(self.terms) + 1)[:, 1:]


@dataclass(frozen=True)
class PretrainedVocabulary:
    """All subwords of a pretrained model's public `tokenizer`."""

    tokenizer: Tokenizer
    n_terms: int

    def count_terms(self, tokens: list[str]) -> sparse.csr_array:
        """Return the (n_tokens, n_terms) counts of the subwords in each token."""
        encodings = (self.tokenizer.encode(token, add_special_tokens=False) for token in tokens)
        return _build_count_matrix((encoding.ids for encoding in encodings), self.n_terms)


type Vocabulary = HashedVocabulary | PretrainedVocabulary


def _build_count_matrix(term_indices: Iterable[list[int]], n_terms: int) -> sparse.csr_array:
    """Return a matrix with one row for each list in `term_indices`."""
    rows = list(term_indices)
    indices = np.fromiter(chain.from_iterable(rows), np.int32)
    arrays = np.ones(len(indices), np.float32), indices, np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(arrays, (len(rows), n_terms))


def _weight_tokens(
    texts: WhitespaceTokenCounts, term_counts: sparse.csr_array, squared_norms: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the (n_texts, n_tokens) sublinear token counts, and each text's (n_texts, 1) norm.

    The norm treats the terms' vectors as orthogonal, so it needs only one sum for each token.
    """
    weights = texts.counts.copy()
    weights.sum_duplicates()
    weights.data = 1 + np.log(weights.data)
    squares = weights.power(2) @ (term_counts @ squared_norms)
    return weights, np.sqrt(squares + np.float32(1e-12))[:, None]


@dataclass(frozen=True)
class TermWeights:
    """The (n_terms,) `squared_norms` and (n_terms, n_classes) `weights` of one vocabulary."""

    vocabulary: Vocabulary
    squared_norms: np.ndarray
    weights: np.ndarray

    def compute_logits(self, texts: WhitespaceTokenCounts) -> np.ndarray:
        """Return the (n_texts, n_classes) sum of each text's term weights, divided by its norm."""
        term_counts = self.vocabulary.count_terms(texts.tokens)
        token_weights, norms = _weight_tokens(texts, term_counts, self.squared_norms)
        return token_weights @ (term_counts @ self.weights) / norms


@dataclass(frozen=True)
class TextWeights:
    """The weights of one text, which joins the text columns at `column_indices` among those."""

    column_indices: list[int]
    parts: list[TermWeights]

    def compute_logits(self, texts: list[str]) -> np.ndarray:
        """Return the (n_texts, n_classes) logits of `texts`, summed over the vocabularies."""
        token_counts = WhitespaceTokenCounts.from_texts(texts)
        return np.sum([part.compute_logits(token_counts) for part in self.parts], axis=0)


@dataclass(frozen=True)
class TermVectors:
    """A vocabulary with a feature vector for each term, on which weights are fitted.

    Attributes
    ----------
    vectors : (n_terms, n_features) scaled one-hot vectors, or the pretrained embeddings
    squared_norms : (n_terms,) what each term adds to the squared norm of a text
    frequent_mask : (n_terms,) the terms that enough rows have to take part in the fit
    """

    vocabulary: Vocabulary
    vectors: Matrix
    squared_norms: np.ndarray
    frequent_mask: np.ndarray

    def transform(self, texts: WhitespaceTokenCounts) -> Matrix:
        """Return the (n_texts, n_features) normalized sum of each text's term vectors."""
        term_counts = self.vocabulary.count_terms(texts.tokens)
        term_counts = term_counts.multiply(self.frequent_mask[None]).tocsr()
        token_weights, norms = _weight_tokens(texts, term_counts, self.squared_norms)
        return sparse.csr_array(token_weights / norms) @ (term_counts @ self.vectors)

    def to_term_weights(self, feature_weights: np.ndarray) -> TermWeights:
        """Convert (n_features, n_classes) weights of the features into weights of the terms."""
        return TermWeights(self.vocabulary, self.squared_norms, self.vectors @ feature_weights)


def build_term_vectors(
    texts: list[str], class_phrases: list[str], n_classes: int, embedder: Embedder | None
) -> list[TermVectors]:
    """Select the vocabularies from a table's `texts` and the codebook's `class_phrases`."""
    corpus = WhitespaceTokenCounts.from_texts([*_remove_duplicates(texts), *class_phrases])
    tfidf_vectors = [_build_tfidf_vectors(corpus, splitter, n_classes) for splitter in SPLITTERS]
    return [*tfidf_vectors, _build_embeddings(corpus, embedder)] if embedder else tfidf_vectors


def _remove_duplicates(texts: list[str]) -> list[str]:
    """Keep each text once. If most rows are repeats, keep enough copies of the frequent texts."""
    counts = Counter(texts)
    if 2 * len(counts) > len(texts):
        return list(counts)
    repeated = [text for text, count in counts.items() if count >= _MIN_REPEATED_TEXT_ROWS]
    return [*counts, *repeated * (_MIN_DOCUMENT_FREQUENCY - 1)]


def _count_documents(corpus: WhitespaceTokenCounts, term_counts: sparse.csr_array) -> np.ndarray:
    """Return the (n_terms,) number of texts in `corpus` that contain each term."""
    return ((corpus.counts @ term_counts) > 0).sum(axis=0)


def _build_tfidf_vectors(
    corpus: WhitespaceTokenCounts, splitter: str, n_classes: int
) -> TermVectors:
    """Return one-hot vectors, scaled by IDF, for the most frequent terms of `splitter`."""
    token_terms = list(map(SPLITTERS[splitter], corpus.tokens))
    terms = sorted({*terms for terms in token_terms})
    get_index = {term: index for index, term in enumerate(terms)}.__getitem__
    term_counts = _build_count_matrix((list(map(get_index, x)) for x in token_terms), len(terms))
    frequencies = _count_documents(corpus, term_counts)
    top_indices = np.argsort(-frequencies, kind="stable")[: _MAX_WEIGHTS // n_classes]
    indices = np.sort(top_indices[frequencies[top_indices] >= _MIN_DOCUMENT_FREQUENCY])
    idf = (1 + np.log(corpus.counts.shape[0] / frequencies[indices])).astype(np.float32)
    vectors = sparse.diags_array(np.float32(_FEATURE_NORMS[splitter]) * idf, format="csr")
    vocabulary = HashedVocabulary(splitter, HashedTerms.from_terms(terms[i] for i in indices))
    return TermVectors(vocabulary, vectors, idf**2, np.ones(len(indices), bool))


def _build_embeddings(corpus: WhitespaceTokenCounts, embedder: Embedder) -> TermVectors:
    """Return the centered embedding of every subword, so that those absent here get weights too."""
    encoder = embedder.load_static_encoder()
    vectors = encoder.token_vectors - encoder.token_vectors.mean(axis=0)
    vocabulary = PretrainedVocabulary(encoder.tokenizer, len(vectors))
    frequencies = _count_documents(corpus, vocabulary.count_terms(corpus.tokens))
    frequent_mask = frequencies >= _MIN_DOCUMENT_FREQUENCY
    return TermVectors(vocabulary, vectors, np.einsum("ij,ij->i", vectors, vectors), frequent_mask)
