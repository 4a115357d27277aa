"""Test whether a table's texts and its class names are related to its labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.utils.extmath import safe_sparse_dot

from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.models.text.features import TextFeatures
from comet_torch.models.text.vectorizer import ClassDescription, TextVectorizer

MAX_TESTED_LABELS = 1000
_N_PERMUTATIONS, _ALPHA = 199, 0.05
_MIN_NAME_TEST_LABELS = 30
_MIN_ADJUSTED_RECALL = 0.1  # On a scale on which chance is 0 and perfect recall is 1.


def is_text_informative(
    columns: Sequence[list[str]],
    class_indices: np.ndarray,
    classes: Sequence[ClassDescription],
    embedder: Embedder | None,
) -> bool:
    """Return whether texts are significantly similar to others of their class, or to its name.

    `columns` have the texts of the labeled rows. This is a permutation test, whose statistic is the
    largest z-score over the columns, their representations and those two similarities.
    """
    rng = np.random.default_rng(0)
    labelings = [class_indices, *(rng.permutation(class_indices) for _ in range(_N_PERMUTATIONS))]
    statistics, rows = [], np.arange(len(class_indices))
    for texts in columns:
        vectorizer = TextVectorizer(texts, classes, embedder)
        cells, names = vectorizer.transform(texts), vectorizer.class_features
        for X, name_vectors in [(cells.tfidf, names.tfidf), (cells.embeddings, names.embeddings)]:
            if X is None or name_vectors is None:
                continue
            gram = safe_sparse_dot(X, X.T, dense_output=True)
            name_gram = safe_sparse_dot(X, name_vectors.T, dense_output=True)
            np.fill_diagonal(gram, 0)
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
            statistics.append([gram.sum(where=y == y[:, None]) for y in labelings])
            statistics.append([name_gram[rows, y].sum() for y in labelings])
    values = np.array(statistics, np.float64)
    values -= values.mean(axis=1, keepdims=True)
    max_z_scores = (values / (values.std(axis=1, keepdims=True) + 1e-4)).max(axis=0)
    return bool((max_z_scores >= max_z_scores[0]).mean() <= _ALPHA)


def are_class_names_misleading(
    features: TextFeatures, class_features: TextFeatures, class_indices: np.ndarray
) -> bool:
    """Return whether the embeddings of the class names predict the labels barely above chance.

    The first rows of `features` have the labels `class_indices`. The ranker learns to discount such
    names too, but with many classes it still loses several points of accuracy to them.
    """
    embeddings, name_embeddings = features.embeddings, class_features.embeddings
    if embeddings is None or name_embeddings is None:
        return False
    named_mask = name_embeddings.any(axis=1)
    rows = np.flatnonzero(named_mask[class_indices])
    if len(rows) < _MIN_NAME_TEST_LABELS or len(np.unique(y_true := class_indices[rows])) < 2:
        return False
    cosines = embeddings @ name_embeddings[named_mask].T
    z_scores = (cosines[rows] - cosines.mean(axis=0)) / (cosines.std(axis=0) + 1e-6)
    correct_mask = np.flatnonzero(named_mask)[z_scores.argmax(axis=1)] == y_true
    recall, chance = pd.Series(correct_mask).groupby(y_true).mean().mean(), 1 / named_mask.sum()
    return bool(recall < chance + _MIN_ADJUSTED_RECALL * (1 - chance))
