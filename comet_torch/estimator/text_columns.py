"""Decide which columns a fit treats as text, and select the embedder for them.

Type inference sees only the cells. The labels can show that a text column is uninformative, and a
codebook can show that a nominal column's repeated values are about the classes ("too expensive")
and not incidental (a region, a plan).
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.preprocessing import normalize

from comet_torch.models.dataset import build_training_table
from comet_torch.models.embeddings.embedder import Embedder, select_embedder
from comet_torch.models.tabular.model import TeacherSource
from comet_torch.models.text.relevance import MAX_TESTED_LABELS, is_text_informative
from comet_torch.models.text.vectorizer import ClassDescription, humanize_class_names
from comet_torch.models.text.weak_labels import has_enough_labels, is_tabular_sufficient
from comet_torch.preprocessing import tokenization
from comet_torch.preprocessing.codebook import CodebookEntry
from comet_torch.preprocessing.encoders import NoUsableColumnError
from comet_torch.preprocessing.text import get_cell_texts
from comet_torch.preprocessing.type_inference import Schema, TypedTable

_N_LANGUAGE_ROWS = 1000  # The rows that are sampled to detect the language.
_MAX_VALUES = 200  # The most frequent values of a column that are inspected.
_MIN_WORD_LETTERS = 3  # Shorter ASCII values are codes, such as "x" or "EU".
_MIN_VARIED_VALUES = 8  # A plan, a channel or a status has fewer values.
_MIN_PHRASE_WORDS = 1.5  # The mean over rows.
_MIN_LABELED_FRACTION = 0.95  # If this many rows share a labeled value, categories suffice.
_MAX_CLASS_FRACTION = 0.9  # Regions are all nearest to "location", so they separate no classes.
# In standard deviations. On small synthetic tables, answers scored 1.5 to 6.4 with the English
# model. Incidental columns scored below 1.6, unless all their values were nearest to one class.
_STRICT_RELEVANCE, _LENIENT_RELEVANCE = 2.0, 0.5
# Cosines differ in scale between encoders, so they are standardized against arbitrary topics.
_REFERENCE_TOPICS = (
    *("animal", "body", "building", "clothing", "color", "family", "furniture", "game"),
    *("government", "history", "journey", "language", "machine", "metal", "music", "number"),
    *("paper", "person", "picture", "place", "plant", "religion", "river", "school"),
    *("science", "season", "thing", "time", "water", "weather"),
)


def build_class_descriptions(entries: list[CodebookEntry]) -> list[ClassDescription]:
    """Return each class's readable name, with its description and keywords from the codebook."""
    pairs = zip(humanize_class_names([entry.name for entry in entries]), entries, strict=True)
    return [ClassDescription(name, entry.description, entry.keywords) for name, entry in pairs]


def select_table_embedder(
    parsed_frame: pd.DataFrame, schema: Schema, embeddings: str, verbose: bool
) -> tuple[Embedder | None, list[str]]:
    """Return the embedder for the table's text, or None if it has none, and notes for the user."""
    if not schema.text_indices:
        return None, []
    sample = parsed_frame.iloc[:: len(parsed_frame) // _N_LANGUAGE_ROWS + 1]
    columns = (get_cell_texts(sample.iloc[:, index]) for index in schema.text_indices)
    return select_embedder(embeddings, chain.from_iterable(columns), verbose)


def drop_uninformative_text(
    table: TypedTable,
    y: np.ndarray,
    classes: list[ClassDescription],
    embedder: Embedder | None,
    seed: int,
    teacher: TeacherSource,
) -> TypedTable:
    """Return `table` without its text if that is unrelated to `y` while other columns predict it.

    Co-training also learns to discount such text, but loses several points on some tables.
    """
    rows, text_indices = np.flatnonzero(y >= 0), table.schema.text_indices
    rows = rows[:: len(rows) // MAX_TESTED_LABELS + 1]
    without_text = replace(table, schema=table.schema.exclude_text())
    if not (text_indices and len(without_text.schema.used_indices) and has_enough_labels(y[rows])):
        return table
    columns = [get_cell_texts(table.parsed_frame.iloc[rows, index]) for index in text_indices]
    if is_text_informative(columns, y[rows], classes, embedder):
        return table
    try:
        training_table = build_training_table(without_text, y, seed)
    except NoUsableColumnError:
        return table
    return without_text if is_tabular_sufficient(training_table, teacher) else table


class _ValueCounts:
    """A column's most frequent distinct `texts`, with `weights` by row count that sum to 1.

    Attributes
    ----------
    is_emoji, is_words : whether most rows hold emoji, or words as opposed to codes
    is_varied : whether there are more distinct values than a typical category has
    is_varied_phrases : whether, in addition, many values have several words
    """

    def __init__(self, column: pd.Series) -> None:
        counts = column.value_counts().head(_MAX_VALUES)
        counts = counts[counts > 0]
        self.texts: list[str] = counts.index.tolist()
        self.weights = counts.to_numpy() / max(counts.sum(), 1)
        self.is_varied = len(self.texts) >= _MIN_VARIED_VALUES
        self.is_emoji = self._compute_mean(tokenization.is_emoji_text) > 0.5
        self.is_words = self._compute_mean(_is_word_text) > 0.5
        word_count = self._compute_mean(tokenization.count_words)
        self.is_varied_phrases = self.is_varied and word_count >= _MIN_PHRASE_WORDS

    def _compute_mean(self, function: Callable[[str], float]) -> float:
        return float(self.weights @ list(map(function, self.texts)))


def promote_repeated_text(
    table: TypedTable, y: np.ndarray, classes: list[ClassDescription], embeddings: str
) -> TypedTable:
    """Return `table` with the undeclared nominal columns that are about `classes` typed as text.

    `y` has the rows' class indices, or -1 for unlabeled rows.
    """
    schema, frame = table.schema, table.parsed_frame
    classes = [description for description in classes if description.phrases]
    if not classes:
        return table
    indices = [index for index, kind in enumerate(schema.kinds) if kind in ("nominal", "text")]
    values = {index: _ValueCounts(frame.iloc[:, index]) for index in indices}
    emoji_indices = frozenset(index for index in values if values[index].is_emoji)
    constant_count = sum(len(column.texts) < 2 for column in values.values())
    is_only_column = len(schema.used_indices) - constant_count == 1

    def is_candidate(index: int, column: _ValueCounts) -> bool:
        if schema.kinds[index] != "nominal" or schema.columns[index] in schema.rules.kinds:
            return False
        has_words = len(column.texts) > 1 and (column.is_words or column.is_emoji)
        if not has_words or (schema.text_indices and not column.is_varied):
            return False
        ignores_coverage = is_only_column or column.is_varied_phrases
        return ignores_coverage or not _is_covered_by_labels(frame.iloc[:, index], y)

    candidate_indices = [index for index, column in values.items() if is_candidate(index, column)]
    promoted_indices = [i for i in candidate_indices if is_only_column or i in emoji_indices]
    if tested_indices := [i for i in candidate_indices if i not in promoted_indices]:
        language_schema = schema if schema.text_indices else schema.mark_as_text(tested_indices)
        embedder, _ = select_table_embedder(frame, language_schema, embeddings, verbose=False)
        for index in tested_indices:
            if _is_about_classes(values[index], classes, embedder, bool(schema.text_indices)):
                promoted_indices.append(index)
    schema = schema.mark_as_text(promoted_indices)
    emoji_indices &= frozenset(schema.text_indices)
    if not promoted_indices and not emoji_indices:
        return table
    schema = replace(schema, emoji_indices=emoji_indices)
    return replace(table, schema=schema, parsed_frame=schema.transform(table.frame))


def _is_word_text(text: str) -> bool:
    """Return whether `text` is a word or phrase, as opposed to a code."""
    letter_count = tokenization.count_letters(text)
    is_long_enough = letter_count >= (_MIN_WORD_LETTERS if text.isascii() else 1)
    return is_long_enough and (" " in text or not any(map(str.isdigit, text)))


def _is_covered_by_labels(column: pd.Series, y: np.ndarray) -> bool:
    """Return whether two classes are labeled, and nearly every row's value occurs with a label."""
    covered_mask = np.isin(column.array.codes, column.array.codes[y >= 0])
    return len(np.unique(y[y >= 0])) > 1 and bool(covered_mask.mean() >= _MIN_LABELED_FRACTION)


def _is_about_classes(
    values: _ValueCounts, classes: list[ClassDescription], embedder: Embedder | None, has_text: bool
) -> bool:
    """Return whether `values` resemble the descriptions of more than one of `classes`."""
    if embedder is None:
        mentions = _find_mentions(values.texts, classes)
        is_mentioning = values.weights @ mentions.any(axis=1) > 0.5
        mentions_classes = bool(is_mentioning and mentions.any(axis=0).sum() > 1)
        return mentions_classes or (values.is_varied_phrases and not has_text)
    scores = _compute_similarity_scores(values.texts, classes, embedder)
    if np.bincount(scores.argmax(axis=1), values.weights).max() > _MAX_CLASS_FRACTION:
        return False
    # The expected maximum of as many standard normal values, by Blom's approximation.
    chance_score = ndtri((len(classes) - 0.375) / (len(classes) + 0.25))
    threshold = _LENIENT_RELEVANCE if values.is_varied and not has_text else _STRICT_RELEVANCE
    return bool(values.weights @ scores.max(axis=1) - chance_score >= threshold)


def _find_mentions(texts: list[str], classes: list[ClassDescription]) -> np.ndarray:
    """Return an (n_texts, n_classes) mask of the texts that contain a class's name or keyword."""

    def split_terms(text: str) -> list[str]:
        return tokenization.split_terms(tokenization.normalize_text(text))

    class_terms = [set(filter(_is_word_text, split_terms(entry.cue_text))) for entry in classes]
    text_terms = list(map(split_terms, texts))
    return np.array([[not terms.isdisjoint(row) for terms in class_terms] for row in text_terms])


def _compute_similarity_scores(
    texts: list[str], classes: list[ClassDescription], embedder: Embedder
) -> np.ndarray:
    """Return (n_texts, n_classes) cosines, standardized per text by `_REFERENCE_TOPICS`."""
    topics = [*classes, *map(ClassDescription, _REFERENCE_TOPICS)]
    # One batched call fills the embedder's cache for the calls below.
    embedder.embed_texts([sentence for topic in topics for sentence in topic.sentences])
    prototypes = normalize([embedder.embed_texts(topic.sentences).mean(axis=0) for topic in topics])
    cosines, reference = np.hsplit(embedder.embed_texts(texts) @ prototypes.T, [len(classes)])
    reference_mean = reference.mean(axis=1, keepdims=True)
    return (cosines - reference_mean) / (reference.std(axis=1, keepdims=True) + 1e-6)
