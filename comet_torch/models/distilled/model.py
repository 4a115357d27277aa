"""The distilled model, which `load_model` returns. It predicts with NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.metrics.drift import compute_histogram
from comet_torch.models.distilled.columns import (
    N_DATE_PARTS,
    ColumnArrays,
    ColumnParser,
    SavedColumn,
    parse_columns,
)
from comet_torch.models.distilled.network import N_NUMBER_INPUTS, DistilledNetwork, InputEncoder
from comet_torch.models.distilled.terms import TextWeights
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.target_types import MULTICLASS
from comet_torch.preprocessing.validation import has_column_names, to_frame
from comet_torch.utils.messages import emit_warnings

#: No model's confidence reaches this threshold after `round_confidence`.
UNREACHABLE_CONFIDENCE = 1.0
CHUNK_CELLS, _CELLS_PER_TEXT = 400_000, 16  # These bound the memory of a chunk of rows.
_MAX_HISTOGRAM_ROWS = 3000  # Of each chunk.
_KNOTS_PER_BIN = 3


def round_confidence(confidence: np.ndarray) -> np.ndarray:
    """Round a model's `confidence` down to 3 decimals, at most 0.999, as output files store it."""
    return np.minimum(np.floor(confidence * 1000), 999) / 1000


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SavedModel:
    """A distilled model, which labels new rows without torch. It can be pickled for workers.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    columns : list of SavedColumn
        The columns that the model reads.
    n_features_in_ : int
        The number of columns in the fit, including those that the model does not read.
    decision_weights : ndarray of shape (n_classes,)
        The factors of `class_weight`.
    histograms : ndarray of shape (n_columns, n_bins)
        The distribution of each column in the training rows, to detect drift.
    min_confidence : float
        `predict` gives no label to a row with a lower confidence. It is 0 without a threshold, and
        1 if no threshold could be certified for `min_accuracy`.
    min_accuracy : float or None
        The accuracy for which `min_confidence` was certified.
    input_means, auxiliary_weights : ndarray or None
        For `compute_column_effects` and `predict_unweighted`. A file stores neither.

    Examples
    --------
    >>> from comet_torch import load_model
    >>> load_model("tickets.comet").predict(new_tickets)  # doctest: +SKIP
    """

    classes_: np.ndarray
    columns: list[SavedColumn]
    n_features_in_: int
    rules: ColumnRules
    network: DistilledNetwork
    texts: list[TextWeights]
    decision_weights: np.ndarray
    histograms: np.ndarray
    min_confidence: float = 0.0
    min_accuracy: float | None = None
    input_means: np.ndarray | None = None
    auxiliary_weights: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<SavedModel of {len(self.classes_)} classes, from {len(self.columns)} columns>"

    @property
    def chunk_size(self) -> int:
        """The number of rows to predict at once."""
        n_cells = sum(_CELLS_PER_TEXT if column.kind == "text" else 1 for column in self.columns)
        return max(1, CHUNK_CELLS // max(n_cells, _CELLS_PER_TEXT))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (n_rows, n_classes) class probabilities, in the order of `classes_`.

        Columns are matched by name. If `X` has no names, they must be in the order of the fit.
        """
        return MULTICLASS.reweight_proba(self._predict_chunks(X), self.decision_weights)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row.

        A model with a threshold returns an object array, with None below `min_confidence`.
        """
        class_indices, confidence = self.predict_classes(self._predict_chunks(X))
        labels = self.classes_[class_indices]
        if self.min_confidence == UNREACHABLE_CONFIDENCE:
            emit_warnings([self.describe_threshold()])
        if self.min_confidence:
            labels = labels.astype(object)
            labels[confidence < self.min_confidence] = None
        return labels

    def predict_classes(self, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class index, and its confidence as it is written to a file."""
        class_indices, confidence = MULTICLASS.predict_classes(proba, self.decision_weights)
        return class_indices, round_confidence(confidence)

    def describe_threshold(self) -> str:
        """Return a sentence that says which rows get no label, and why."""
        rule = f"The saved model labels only rows of confidence {self.min_confidence:g} or higher"
        if not self.min_accuracy:
            return f"{rule}, the minimum that it was saved with."
        accuracy = f"the minimum accuracy of {100 * self.min_accuracy:g}%"
        if self.min_confidence < UNREACHABLE_CONFIDENCE:
            return f"{rule}, to reach {accuracy} on rows like its training rows."
        return (
            f"The saved model labels no row: it was not shown to reach {accuracy} at any "
            "confidence. Save it again with a larger random sample, or with a lower minimum."
        )

    def compute_proba(self, arrays: ColumnArrays, extra_logits: Any = 0.0) -> np.ndarray:
        """Return the (n_rows, n_classes) probabilities of `arrays`, without `decision_weights`."""
        logits = self.network.compute_logits(arrays).astype(np.float64) + extra_logits
        for text in self.texts:
            logits += text.compute_logits(arrays.join_texts(text.column_indices))
        return MULTICLASS.compute_proba(logits)

    def predict_unweighted(
        self, frame: pd.DataFrame, auxiliary: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `compute_proba` of a `frame` with all columns of the fit, without validation.

        `auxiliary` has the rows' auxiliary inputs, if the model was distilled with them.
        """
        extra_logits = 0.0 if auxiliary is None else auxiliary @ np.asarray(self.auxiliary_weights)
        return self.compute_proba(parse_columns(frame, self.columns, self.rules), extra_logits)

    def compute_column_effects(self, frame: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
        """Return how much each logit falls when each column at `positions` is set to its mean.

        `frame` has all columns of the fit. The result is (n_rows, n_positions, n_classes).
        """
        network, (weights, bias) = self.network, self.network.layers[0]
        inputs = network.encoder.transform_dense(parse_columns(frame, self.columns, self.rules))
        level_counts = np.diff(network.encoder.level_offsets)
        sources = _get_number_positions(self.columns) * N_NUMBER_INPUTS
        sources += np.repeat(_get_positions(self.columns, "nominal"), level_counts).tolist()
        first_outputs, deviations = inputs @ weights + bias, inputs - self.input_means
        ablated_logits = [
            network.apply_later_layers(first_outputs - deviations[:, mask] @ weights[mask])
            for mask in positions[:, None] == sources
        ]
        return (network.apply_later_layers(first_outputs) - ablated_logits).swapaxes(0, 1)

    def _predict_chunks(self, X: Any) -> np.ndarray:
        """Validate and parse `X`, and return its probabilities without `decision_weights`."""
        if isinstance(X, pd.DataFrame) and not len(X):  # A partition of a table may be empty.
            return np.zeros((0, len(self.classes_)))
        frame, parser = self._select_columns(to_frame(X)), ColumnParser(self.columns, self.rules)
        size = self.chunk_size
        while True:
            chunks = (frame.iloc[start : start + size] for start in range(0, len(frame), size))
            proba = np.vstack([self.compute_proba(parser.parse(chunk)) for chunk in chunks])
            if not parser.restart():
                emit_warnings(parser.notes)
                return proba

    def _select_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the model's columns of `frame`, by name if both have names, else by position."""
        names = [column.name for column in self.columns]
        positions = [column.position for column in self.columns]
        if names != positions and has_column_names(frame.columns):
            if missing_names := [name for name in names if name not in frame.columns]:
                raise ValueError(f"X lacks columns that the model reads: {missing_names}.")
            return frame[names]
        if frame.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {frame.shape[1]} columns, and the model was fitted on "
                f"{self.n_features_in_}. Pass the same columns, in the same order."
            )
        return frame.take(positions, axis=1).set_axis(names, axis=1)


def _get_positions(columns: Sequence[SavedColumn], kind: str) -> list[int]:
    return [column.position for column in columns if column.kind == kind]


def _get_number_positions(columns: Sequence[SavedColumn]) -> list[int]:
    """Return the position of the column that each of `ColumnArrays.numbers` comes from."""
    date_positions = np.repeat(_get_positions(columns, "date"), N_DATE_PARTS).tolist()
    return _get_positions(columns, "number") + date_positions


def compute_histograms(
    arrays: ColumnArrays, columns: Sequence[SavedColumn], encoder: InputEncoder
) -> np.ndarray:
    """Return the (n_columns, n_bins) histograms of `arrays`, with bins at the encoder's knots."""
    rows = slice(None, None, len(arrays.numbers) // _MAX_HISTOGRAM_ROWS + 1)
    levels, texts = iter(arrays.levels[rows].T), iter(arrays.texts)
    number_positions, histograms = _get_number_positions(columns), []
    for column in columns:
        edges = None
        if column.kind == "nominal":
            values = next(levels)
        elif column.kind == "text":
            values = np.array(list(map(len, next(texts)[rows])))
        else:
            index = number_positions.index(column.position)
            values, edges = arrays.numbers[rows, index], encoder.knots[index, 1::_KNOTS_PER_BIN]
        histograms.append(compute_histogram(column.kind, values, edges))
    return np.array(histograms)
