"""Text baselines: logistic regression on sentence embeddings, or on TF-IDF features."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union

from comet_torch.models.embeddings.embedder import Embedder

# scikit-learn's default is ten times stronger and less accurate, so this favors the baselines.
L2_PENALTY = 0.1


def _normalize_class_name(name: str) -> str:
    return re.sub(r"[_/]", " ", name).lower()


def extract_features(
    frame: pd.DataFrame, class_names: Sequence[str], model_name: str | None
) -> Any:
    """Return the features of the first column's cells, followed by those of `class_names`.

    They are embeddings from `model_name`, or TF-IDF if it is None.
    """
    cells = frame.iloc[:, 0].fillna("").astype(str).tolist()
    texts = [*cells, *map(_normalize_class_name, class_names)]
    if model_name:
        return Embedder(model_name).embed_texts(texts)
    char_ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    return make_union(TfidfVectorizer(sublinear_tf=True), char_ngrams).fit(cells).transform(texts)


def fit_and_predict(
    X: Any, y_true: np.ndarray, labeled_indices: np.ndarray, class_names: Sequence[str]
) -> np.ndarray:
    """Return every row's predicted label. Each of `class_names` is one more training row."""
    training_indices = np.concatenate([labeled_indices, len(y_true) + np.arange(len(class_names))])
    model = LogisticRegression(alpha=L2_PENALTY, max_iter=1000)
    with warnings.catch_warnings(action="ignore"):  # It warns if most rows have distinct classes.
        model.fit(X[training_indices], [*y_true[labeled_indices], *class_names])
    return model.predict(X[: len(y_true)])
