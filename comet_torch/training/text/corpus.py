"""A labeled table of text, vectorized once for all the training tasks that are sampled from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from comet_torch.models.embeddings.embedder import Embedder, select_embedder
from comet_torch.models.text import vectorizer
from comet_torch.models.text.features import TextFeatures
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.text import get_cell_texts
from comet_torch.preprocessing.type_inference import build_typed_table
from comet_torch.training.datasets import Dataset, DatasetSource

_MIN_ROWS, _MAX_ROWS = 80, 5000

#: The features of a corpus's rows, and those of its class names.
type CorpusFeatures = tuple[TextFeatures, TextFeatures]


@dataclass(frozen=True)
class Corpus:
    """The labels and the text features of one table.

    Attributes
    ----------
    tfidf_features : the features without a pretrained model
    features : the features with embeddings, or `tfidf_features` if there is no pretrained model
    """

    name: str
    family: str
    class_indices: np.ndarray
    tfidf_features: CorpusFeatures
    features: CorpusFeatures

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self.class_indices.max() + 1

    @cached_property
    def margin_percentiles(self) -> np.ndarray:
        """(n_rows,) from 0 to 1: the rank of each row's margin within its class.

        The margin is a row's similarity to its class's centroid and name, minus the highest such
        similarity to another class.
        """
        rows, names = (f.tfidf if f.embeddings is None else f.embeddings for f in self.features)
        one_hot = (self.class_indices == np.arange(self.n_classes)[:, None]).T
        similarity = rows @ (normalize(one_hot.T @ rows) + names).T
        margins = similarity[one_hot] - np.where(one_hot, -np.inf, similarity).max(axis=1)
        return pd.Series(margins).groupby(self.class_indices).rank(pct=True).to_numpy()


def read_corpus(source: DatasetSource, dataset: Dataset, embeddings: str, verbose: bool) -> Corpus:
    """Read and vectorize the first text column of up to 5,000 labeled rows of `dataset`.

    `embeddings` is as for the estimator, and `verbose` shows the progress of a model's download.
    """
    frame, labels = source(dataset)
    row_indices = np.random.default_rng(0).permutation(np.flatnonzero(labels.notna()))
    row_indices = np.sort(row_indices[:_MAX_ROWS])
    y, class_names = pd.factorize(labels.iloc[row_indices], sort=True)
    table = build_typed_table(frame.iloc[row_indices], y, ColumnRules())
    if not table.schema.text_indices or len(y) < _MIN_ROWS:
        raise ValueError(f"{dataset.name} needs a column of text and {_MIN_ROWS} labelled rows.")
    texts = get_cell_texts(table.parsed_frame.iloc[:, table.schema.text_indices[0]])
    embedder, notes = select_embedder(embeddings, texts, verbose)
    if notes:
        raise OSError(
            "The pretrained models could not be downloaded. Pass --embeddings none, or a directory."
        )
    names = vectorizer.humanize_class_names(class_names.tolist())
    descriptions = list(map(vectorizer.ClassDescription, names))

    def vectorize(embedder: Embedder | None) -> CorpusFeatures:
        fitted = vectorizer.TextVectorizer(texts, descriptions, embedder)
        return fitted.transform(texts), fitted.class_features

    tfidf_features = vectorize(None)
    features = vectorize(embedder) if embedder else tfidf_features
    return Corpus(dataset.name, dataset.family, y, tfidf_features, features)
