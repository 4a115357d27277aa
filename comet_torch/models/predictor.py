"""Apply a fitted model to raw tables of any length, with classes in the user's order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from comet_torch.models.base import ProbaModel
from comet_torch.models.distilled.model import SavedModel
from comet_torch.preprocessing.target_types import MULTICLASS, TargetType
from comet_torch.preprocessing.type_inference import TypedTable
from comet_torch.preprocessing.validation import align_columns, describe_empty_columns
from comet_torch.utils.messages import emit_warnings
from comet_torch.utils.parallel import limit_threads, parallel_map

_CHUNK_SIZE = 3840  # In rows. It bounds the model's memory.


@dataclass(frozen=True, repr=False, kw_only=True)
class Predictor:
    """A fitted model that takes the same tables as the `CoMetClassifier` that made it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    class_order : ndarray of shape (n_classes,)
        The model's own index of each of `classes_`.
    required_indices : ndarray of shape (n_required,)
        The indices of the columns that the model uses.
    decision_weights : ndarray of shape (n_classes,)
        The factors on the probabilities of `classes_`, from `class_weight`.
    distilled_model : SavedModel or None
        On a large table, it predicts in place of `model`, with the chunks of rows in parallel.
    """

    featurizer: Any
    model: ProbaModel
    classes_: np.ndarray
    class_order: np.ndarray
    required_indices: np.ndarray
    decision_weights: np.ndarray
    n_jobs: int | None = None
    distilled_model: SavedModel | None = None
    target_type: TargetType = MULTICLASS

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return (n_rows, n_classes) class probabilities, in the order of `classes_`."""
        proba = self.predict_unweighted(self.parse_and_warn(X))
        return self.target_type.reweight_proba(proba, self.decision_weights)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        proba = self.predict_unweighted(self.parse_and_warn(X))
        return self.classes_[self.target_type.predict_classes(proba, self.decision_weights)[0]]

    def reorder_classes(self, values: np.ndarray, fill_value: float = 0.0) -> np.ndarray:
        """Return the model's (..., n_classes) `values` in the order of `classes_`.

        Classes that the model omits, because only the codebook has them, get `fill_value`.
        """
        padding = [*[(0, 0)] * (values.ndim - 1), (0, len(self.class_order) - values.shape[-1])]
        return np.pad(values, padding, constant_values=fill_value)[..., self.class_order]

    def parse_table(self, X: Any) -> TypedTable:
        """Align the columns of `X` with those of `fit`, and parse them with its schema."""
        schema = self.featurizer.schema
        frame = align_columns(X, schema.columns, self.required_indices)
        with limit_threads():
            parsed_frame = schema.transform(frame)
            notes = describe_empty_columns(parsed_frame, self.featurizer.missing_fractions)
        return TypedTable(frame, parsed_frame, schema, notes)

    def parse_and_warn(self, X: Any) -> TypedTable:
        """Call `parse_table`, and emit its notes as warnings."""
        table = self.parse_table(X)
        emit_warnings(table.notes)
        return table

    def predict_unweighted(
        self,
        table: TypedTable,
        row_indices: np.ndarray | None = None,
        on_chunk: Callable[[int], object] | None = None,
    ) -> np.ndarray:
        """Return probabilities without `decision_weights`, for `row_indices` or for all rows.

        `on_chunk` receives the number of rows in each finished chunk.
        """
        row_indices = np.arange(len(table.frame)) if row_indices is None else row_indices
        proba, distilled = np.empty((len(row_indices), len(self.class_order))), self.distilled_model
        chunk_size = distilled.chunk_size if distilled else _CHUNK_SIZE

        def predict_chunk(start: int) -> None:
            rows = row_indices[chunk := slice(start, start + chunk_size)]
            if distilled:
                chunk_proba = distilled.predict_unweighted(table.parsed_frame.iloc[rows])
            else:
                frames = table.parsed_frame.iloc[rows], table.frame.iloc[rows]
                chunk_proba = self.model.predict_proba(self.featurizer.transform(*frames))
            proba[chunk] = self.reorder_classes(chunk_proba)
            if on_chunk:
                on_chunk(len(rows))

        starts = range(0, len(row_indices), chunk_size)
        with limit_threads(self.n_jobs):
            list((parallel_map if distilled else map)(predict_chunk, starts))
        return proba
