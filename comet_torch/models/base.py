"""The protocols through which the estimator uses a model, whatever its kind.

A model numbers the classes by first appearance among the labels, and all probabilities here are in
that order. Classes that only the codebook names come last, and a model may omit them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from comet_torch.models.dataset import TrainingTable
from comet_torch.preprocessing.type_inference import TypedTable
lazy from comet_torch.models.distilled.distillation import TextSpec
lazy from comet_torch.models.distilled.model import SavedModel


def cached_method[Instance, Result](
    method: Callable[[Instance], Result],
) -> Callable[[Instance], Result]:
    """Memoize a method, or any function of one object, in that object's `__dict__`.

    Use it in place of `cached_property` for anything that trains, so that the cost shows as a call.
    Unlike with `functools.cache`, the result is pickled and freed with the object.
    """

    @wraps(method)
    def wrapper(instance: Instance) -> Result:
        if (key := f"_{wrapper.__name__}_result") not in vars(instance):
            vars(instance)[key] = method(instance)
        return vars(instance)[key]

    return wrapper


class RoundHistory(NamedTuple):
    """The record of a model's co-training rounds.

    Attributes
    ----------
    frame : one row per round, as in `CoMetClassifier.history_`
    pool_rounds : (n_pool,) the round that pseudo-labeled each pool row, or -1
    termination_condition : "n_rounds", "pool_exhausted" or "no_unlabeled"
    """

    frame: pd.DataFrame
    pool_rounds: np.ndarray
    termination_condition: str


class RowVectors(NamedTuple):
    """Dense or sparse vectors of rows, whose Euclidean distance measures dissimilarity.

    Attributes
    ----------
    pool : (n_pool, n_dimensions)
    labeled : (n_points, n_dimensions) the labeled rows and, on text, the class names
    word_presence : (n_pool, n_words) on text, 1 where the row contains the word
    words : (n_words,) on text, the vocabulary
    """

    pool: Any
    labeled: Any
    word_presence: Any = None
    words: Any = None


class ProbaModel(Protocol):
    """Anything that predicts class probabilities from featurized rows."""

    def predict_proba(self, features: Any) -> np.ndarray:
        """Return (n_rows, n_classes) probabilities for the output of a featurizer."""


class Model(ProbaModel, Protocol):
    """A classifier of one partly labeled table: `TabularModel`, `TextModel` or `PaperModel`.

    An implementation that subclasses the protocol inherits the defaults below.

    Attributes
    ----------
    table : the labeled rows and the pool of unlabeled rows
    featurizer : its `transform` turns parsed rows into the `features` that the methods take
    has_predicting_rounds : whether co-training rounds produce the pool's labels
    """

    table: TrainingTable
    featurizer: Any
    has_predicting_rounds: bool = False

    def fit(self) -> None:
        """Train whatever `predict_proba` still needs, so that threads can share the model."""
        return

    def predict_pool(self) -> np.ndarray:
        """Return the pool's (n_pool, n_classes) probabilities."""

    def predict_out_of_fold(self, features: Any, fold_indices: np.ndarray) -> np.ndarray:
        """Return each row's probabilities from a model that saw no label of the row's fold.

        The class weights are not applied, so these suit rows selected as the labeled ones were.
        """

    def predict_held_out(self) -> np.ndarray:
        """Return the labeled rows' (n_labeled, n_classes) out-of-fold probabilities."""
        features = self.table.features.take_with_frame(np.arange(len(self.table.targets)))
        return self.predict_out_of_fold(features, self.table.targets.fold_indices)

    def predict_proba_distilled(self, features: Any) -> np.ndarray:
        """Return probabilities from the fastest approximation that the model has."""
        return self.predict_proba(features)

    def distill_if_large(self, typed_table: TypedTable) -> SavedModel | None:
        """Return a distilled model to predict instead, if the table `typed_table` is large."""
        return None

    def describe_text(self) -> TextSpec | None:
        """Return what distillation needs to know of the model's texts, if it reads any."""
        return None

    def compute_class_weights(self) -> np.ndarray:
        """Return the (n_classes,) prior shift factors that the predictions include."""
        return np.ones(self.table.n_classes)

    def get_history(self) -> RoundHistory | None:
        """Return the record of the model's rounds, or None if it runs none."""
        return None

    def get_row_vectors(self) -> RowVectors:
        """Return vectors of the pool and of the labeled rows, for clustering."""
        labeled, pool = np.split(self.table.features.rescaled, [len(self.table.targets)])
        return RowVectors(pool, labeled)


class Explanation(NamedTuple):
    """The reasons for one row's prediction.

    Attributes
    ----------
    column_indices : the columns that most support the predicted class
    similar_indices : the most similar rows, as indices among the labeled rows
    words : on text, the words that most support the predicted class, by column index
    """

    column_indices: list[int]
    similar_indices: np.ndarray
    words: dict[int, list[str]] | None = None


#: From column indices to the (n_rows, n_columns, n_classes) fall in the logits of some rows when
#: each of those columns is set to its mean.
type EffectFunction = Callable[[np.ndarray], np.ndarray]


class Explainer(Protocol):
    """Attributes the predictions of one `Model` to columns, `batch_size` rows at a time."""

    batch_size: int

    def select_top_columns(self, n_columns: int) -> np.ndarray:
        """Return the indices of the text columns and of the `n_columns` most relevant others."""

    def compute_importances(self) -> np.ndarray:
        """Return each column's permutation importance: the increase in held-out Brier score."""

    def explain_rows(
        self,
        features: Any,
        proba: np.ndarray,
        class_pairs: np.ndarray,
        effects: EffectFunction | None,
    ) -> list[Explanation]:
        """Explain why each row has the first of its (n_rows, 2) `class_pairs` and not the second.

        `proba` is the prediction for `features`. If a distilled model made it, `effects` is that
        model's.
        """
