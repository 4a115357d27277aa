"""The inputs of the text model: a table's texts and other columns, and their feature matrices."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from comet_torch.models.dataset import TrainingTable
from comet_torch.models.tabular.model import hash_row
from comet_torch.preprocessing.encoders import Featurizer, fit_featurizer
from comet_torch.preprocessing.text import get_cell_texts
from comet_torch.preprocessing.transforms import Features
from comet_torch.preprocessing.type_inference import Schema

_MAX_TEXTS = 3  # Each has its own views. With more text columns, the shortest are joined.


@dataclass(frozen=True)
class TextInput:
    """Some rows of a table with text, before the texts are vectorized.

    Attributes
    ----------
    texts : an array of strings for each text
    tabular : the encoded other columns, or None if all columns are text
    """

    parsed_frame: pd.DataFrame
    texts: tuple[np.ndarray, ...]
    tabular: Features | None

    def __len__(self) -> int:
        return len(self.parsed_frame)

    def take(self, rows: np.ndarray | slice) -> TextInput:
        """Return the rows at these indices, or in this mask or slice."""
        texts, tabular = take_rows(self.texts, rows), self.tabular and self.tabular.take(rows)
        return TextInput(self.parsed_frame.iloc[rows], texts, tabular)

    def hash_rows(self) -> list[bytes]:
        """Return a hash for each row, which is equal for rows that the model cannot tell apart."""
        tabular = self.tabular.values if self.tabular else np.zeros((len(self), 0))
        rows = zip(tabular, *self.texts, strict=True)
        return [hash_row(repr(texts).encode() + values.tobytes()) for values, *texts in rows]


@dataclass(frozen=True)
class TextFeaturizer:
    """Splits parsed rows into a `TextInput`. Each of `column_groups` is joined into one text."""

    schema: Schema
    missing_fractions: pd.Series
    column_groups: list[np.ndarray]
    tabular_featurizer: Featurizer | None

    def transform(self, parsed_frame: pd.DataFrame, frame: pd.DataFrame | None = None) -> TextInput:
        """Return the model's input for `parsed_frame`. The raw `frame` is not needed."""
        texts, featurizer = [], self.tabular_featurizer
        for group in self.column_groups:
            columns = [get_cell_texts(parsed_frame.iloc[:, index]) for index in group]
            texts.append(np.array(list(map(" ".join, zip(*columns, strict=True))), object))
        tabular = featurizer.transform(parsed_frame) if featurizer else None
        return TextInput(parsed_frame, tuple(texts), tabular)


def split_text_columns(
    table: TrainingTable, parsed_frame: pd.DataFrame
) -> tuple[TextFeaturizer, TrainingTable | None]:
    """Return the text featurizer, and `table` without its text if any column remains.

    `parsed_frame` has the rows of `table`.
    """
    schema, tabular_featurizer, tabular_table = table.featurizer.schema, None, None
    indices = np.array(schema.text_indices)
    lengths = [sum(map(len, get_cell_texts(parsed_frame.iloc[:, index]))) for index in indices]
    longest_first = indices[np.argsort(lengths, kind="stable")[::-1]]
    groups = np.split(longest_first, range(1, min(len(indices), _MAX_TEXTS)))
    if len(table.featurizer.used_indices) != len(indices):
        tabular_featurizer, features = fit_featurizer(parsed_frame, schema.exclude_text())
        tabular_table = replace(table, featurizer=tabular_featurizer, features=features)
    missing_fractions = table.featurizer.missing_fractions
    return TextFeaturizer(schema, missing_fractions, groups, tabular_featurizer), tabular_table


@dataclass(frozen=True)
class TextFeatures:
    """The feature matrices of some texts. The embeddings are None without a pretrained model.

    Attributes
    ----------
    tfidf : (n_texts, n_terms) rows of unit norm; the words come before the character n-grams
    keywords : (n_texts, n_words) 1 for each of a text's rarest words that other texts have too
    class_mentions : (n_texts, n_classes) the highest similarity of a word to each class's name
    word_embeddings : (n_texts, n_dimensions) the mean of the static word vectors
    sentence_embeddings : (n_texts, n_dimensions) the pretrained model's output for the whole text
    """

    tfidf: sparse.csr_array
    keywords: sparse.csr_array
    class_mentions: np.ndarray
    word_embeddings: np.ndarray | None
    sentence_embeddings: np.ndarray | None

    @property
    def embeddings(self) -> np.ndarray | None:
        """The word and sentence embeddings, concatenated."""
        parts = [x for x in (self.word_embeddings, self.sentence_embeddings) if x is not None]
        return np.hstack(parts) if parts else None


@dataclass(frozen=True)
class RowFeatures:
    """The feature matrices of some rows of a table with text.

    Attributes
    ----------
    texts : the features of each text
    tabular : (n_rows, n_encoded) the other columns, if there are any
    weak_labels : (n_rows, n_classes) the tabular model's log probability ratios from those columns,
        computed without the row's own label. None if the columns are uninformative
    """

    texts: tuple[TextFeatures, ...]
    tabular: np.ndarray | None = None
    weak_labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.texts[0].class_mentions)


def take_rows[Part](features: Part, rows: np.ndarray | slice) -> Part:
    """Index the rows of every array in `features`, which is `RowFeatures` or any part of one."""
    return _map_arrays(features, lambda array: array[rows])


def zero_rows[Part](features: Part) -> Part:
    """Return a copy of `features` in which every array is zero."""
    return _map_arrays(features, lambda array: array * np.float32(0))


def _map_arrays(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to every array in nested tuples and dataclasses."""
    if isinstance(tree, tuple):
        return tuple(_map_arrays(item, function) for item in tree)
    if is_dataclass(tree) and not isinstance(tree, type):
        return type(tree)(*_map_arrays(tuple(vars(tree).values()), function))
    return None if tree is None else function(tree)


def compute_segment_maxima(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the column maxima of each `values[offsets[i] : offsets[i + 1]]`, at least 0."""
    maxima, lengths = np.zeros((len(offsets) - 1, values.shape[1]), np.float32), np.diff(offsets)
    longest_first = np.argsort(-lengths, kind="stable")
    starts = offsets[longest_first]
    # Each step handles one position in all segments that are long enough to have it.
    for position, count in enumerate(np.bincount(lengths)[:0:-1].cumsum()[::-1]):
        np.maximum(maxima[:count], values[starts[:count] + position], out=maxima[:count])
    return maxima[longest_first.argsort()]
