"""Vectorize a text column and the descriptions of the classes: TF-IDF, keywords and embeddings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.models.text.features import TextFeatures, compute_segment_maxima, take_rows
from comet_torch.preprocessing.text import TokenTfidfVectorizer
from comet_torch.preprocessing.tokenization import (
    WhitespaceTokenCounts,
    count_letters,
    normalize_text,
)

_WORD_BREAK = re.compile(r"[_/]|(?<=[a-z]{2})(?=[A-Z][a-z])")  # card_lost, Sci/Tech, GetWeather
_BOOLEANS = ("true", "false")  # Codes, whether they arrive as text or as bool.
_LETTER_RUN = re.compile(r"[^\W\d_]+")
# A sentence model embeds a bare name less well than a sentence, so both are embedded and averaged.
_NAME_TEMPLATE = "this is about {}"
_MAX_KEYWORDS = 24  # Of each text.
# The weight of the word embeddings in a cosine similarity; the sentence embeddings have the rest.
# On the text suite, 0.25 to 0.5 perform alike.
_WORD_WEIGHT = 0.35


@dataclass(frozen=True)
class ClassDescription:
    """What the codebook says of one class. `name` is empty if the class's name is only a code."""

    name: str
    description: str = ""
    keywords: tuple[str, ...] = ()

    @property
    def phrases(self) -> list[str]:
        """The name, the description and the keywords, where present. They have equal weight."""
        return list(filter(None, [self.name, self.description, ", ".join(self.keywords)]))

    @property
    def sentences(self) -> list[str]:
        """The `phrases`, and the name within a sentence."""
        return [*self.phrases, _NAME_TEMPLATE.format(self.name)] if self.name else self.phrases

    @property
    def cue_text(self) -> str:
        """The words whose mention indicates the class. A description has too many others."""
        return " ".join([self.name, *self.keywords]).strip() or self.description


def humanize_class_names(classes: Sequence[object]) -> list[str]:
    """Return each name as lower-case words, or "" for a code: 7, B, or class_3 beside class_1."""
    texts = (name if isinstance(name, str) else "" for name in classes)
    names = [normalize_text(_WORD_BREAK.sub(" ", text)).strip() for text in texts]
    name_words = [tuple(filter(_is_word, _LETTER_RUN.findall(name))) for name in names]
    if len(set(name_words)) < 2:
        return [""] * len(names)
    return [name if words else "" for name, words in zip(names, name_words, strict=True)]


def _is_word(letters: str) -> bool:
    return letters not in _BOOLEANS and (count_letters(letters) > 1 or not letters.isascii())


class TextVectorizer:
    """Turns texts into `TextFeatures`. It learns its vocabulary and mean embedding from `texts`.

    Attributes
    ----------
    class_features : the features of the `classes`, as if each were a text; zero if undescribed
    """

    def __init__(
        self, texts: list[str], classes: Sequence[ClassDescription], embedder: Embedder | None
    ) -> None:
        self.embedder, tokens = embedder, WhitespaceTokenCounts.from_texts(texts)
        self.word_tfidf = TokenTfidfVectorizer(tokens, "word")
        self._char_tfidf = TokenTfidfVectorizer(tokens, "char_wb")
        self._has_letter = np.array([count_letters(term) > 0 for term in self.word_tfidf.terms])
        if embedder:
            self._word_mean = _embed_words(embedder, tokens).mean(axis=0)
            self._sentence_mean = embedder.embed_texts(texts).mean(axis=0)
        self._word_similarities = self._compute_word_similarities(classes)
        self.class_features = self._transform_classes(classes)

    def transform(self, texts: list[str], include_sentences: bool = True) -> TextFeatures:
        """Return the features of `texts`. Only `include_sentences` runs the pretrained model."""
        codes, distinct_texts = pd.factorize(np.array(texts, object))
        tokens = WhitespaceTokenCounts.from_texts(texts := distinct_texts.tolist())
        word_tfidf, words, sentences = self.word_tfidf.transform(tokens), None, None
        if self.embedder:
            words = _center(_embed_words(self.embedder, tokens), self._word_mean, _WORD_WEIGHT)
        if self.embedder and include_sentences:
            vectors = self.embedder.embed_texts(texts)
            sentences = _center(vectors, self._sentence_mean, 1 - _WORD_WEIGHT)
        tfidf, keywords = self._join_tfidf(word_tfidf, tokens), self._select_keywords(word_tfidf)
        similarities = self._word_similarities[word_tfidf.indices]
        mentions = compute_segment_maxima(similarities, word_tfidf.indptr)
        return take_rows(TextFeatures(tfidf, keywords, mentions, words, sentences), codes)

    def compute_relative_idf(self, words: list[str]) -> np.ndarray:
        """Return the (n_words,) IDF of `words` as a fraction of the highest; 1 for a new word."""
        idf = self._transform_words(words).max(axis=1).toarray().ravel()
        return np.where(idf > 0, idf / self.word_tfidf.idf.max(), 1).clip(max=1)

    def _transform_words(self, texts: list[str]) -> sparse.csr_array:
        return self.word_tfidf.transform(WhitespaceTokenCounts.from_texts(texts))

    def _join_tfidf(
        self, word_tfidf: sparse.csr_array, tokens: WhitespaceTokenCounts
    ) -> sparse.csr_array:
        """Return `word_tfidf` and the TF-IDF of the character n-grams, with equal weight."""
        parts = [normalize(word_tfidf), normalize(self._char_tfidf.transform(tokens))]
        return normalize(sparse.hstack(parts, format="csr"))

    def _select_keywords(self, word_tfidf: sparse.csr_array) -> sparse.csr_array:
        """Return `TextFeatures.keywords`: each text's rarest words that occur in several texts."""
        rows, words = word_tfidf.nonzero()
        frequencies = self.word_tfidf.document_frequencies[words]
        kept = np.flatnonzero(self._has_letter[words] & (frequencies > 1))
        kept = kept[np.lexsort([words[kept], frequencies[kept], rows[kept]])]
        kept = kept[np.arange(len(kept)) - np.searchsorted(rows[kept], rows[kept]) < _MAX_KEYWORDS]
        ones = np.ones(len(kept), np.float32)
        return sparse.csr_array((ones, (rows[kept], words[kept])), word_tfidf.shape)

    def _compute_word_similarities(self, classes: Sequence[ClassDescription]) -> np.ndarray:
        """Return (n_words, n_classes): 1 for a class's keyword, else the cosine with its cues.

        Without a pretrained model, it is 1 for each word of the class's `cue_text`, and else 0.
        """
        cues = WhitespaceTokenCounts.from_texts([entry.cue_text for entry in classes])
        similarities = (self.word_tfidf.transform(cues).T.toarray() > 0).astype(np.float32)
        if self.embedder:
            vectors = normalize(self.embedder.embed_words(self.word_tfidf.terms.tolist()))
            mean, cue_vectors = vectors.mean(axis=0), _embed_words(self.embedder, cues)
            cosines = normalize(vectors - mean) @ normalize(cue_vectors - mean).T
            cosines[:, [not entry.cue_text for entry in classes]] = 0
            keywords = self._transform_words([" ".join(entry.keywords) for entry in classes])
            similarities = np.where(keywords.T.toarray() > 0, similarities, cosines)
        return np.where(self._has_letter[:, None], similarities, 0).astype(np.float32)

    def _transform_classes(self, classes: Sequence[ClassDescription]) -> TextFeatures:
        """Return the normalized sum of the features of each class's phrases."""
        phrases, membership = _flatten_phrases([entry.phrases for entry in classes])
        tokens, words, sentences = WhitespaceTokenCounts.from_texts(phrases), None, None
        tfidf = normalize(membership @ self._join_tfidf(self.word_tfidf.transform(tokens), tokens))
        if self.embedder:
            vectors = normalize(membership @ _embed_words(self.embedder, tokens))
            words = _center(vectors, self._word_mean, _WORD_WEIGHT)
            phrases, membership = _flatten_phrases([entry.sentences for entry in classes])
            vectors = normalize(membership @ self.embedder.embed_texts(phrases))
            sentences = _center(vectors, self._sentence_mean, 1 - _WORD_WEIGHT)
            undescribed_mask = [not entry.phrases for entry in classes]
            words[undescribed_mask] = sentences[undescribed_mask] = 0
        empty = np.zeros((len(classes), 0), np.float32)
        return TextFeatures(tfidf, sparse.csr_array(empty), empty, words, sentences)


def _embed_words(embedder: Embedder, texts: WhitespaceTokenCounts) -> np.ndarray:
    """Return the normalized sum of each text's static word vectors."""
    return normalize(texts.counts @ embedder.embed_words(texts.tokens))


def _flatten_phrases(class_phrases: list[list[str]]) -> tuple[list[str], sparse.csr_array]:
    """Return all phrases, and the (n_classes, n_phrases) matrix that sums those of each class."""
    phrases = [*[*phrases for phrases in class_phrases], "."]  # The list must not be empty.
    offsets = np.cumsum([0, *map(len, class_phrases)])
    arrays = np.ones(offsets[-1], np.float32), np.arange(offsets[-1]), offsets
    return phrases, sparse.csr_array(arrays, (len(class_phrases), len(phrases)))


def _center(vectors: np.ndarray, mean: np.ndarray, squared_norm: float) -> np.ndarray:
    """Subtract `mean` from `vectors`, and rescale each to `squared_norm`."""
    return normalize(vectors - mean) * np.float32(squared_norm**0.5)
