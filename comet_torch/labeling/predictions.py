"""The predictions that a labeling session shows, under the classes' current names."""

import threading
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from comet_torch.labeling.classes import SessionClasses
from comet_torch.labeling.fit import FitResult, LabelIssue, format_reason

_BATCH_SIZE = 2000  # A fit waits for at most one batch.
_NO_CLASS = -1


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One row's predicted class, with its explanation.

    Attributes
    ----------
    version : the session version that the model was fitted on
    evidence_text : the cells that support `label`, such as "plan is basic"
    similar_rows : the indices of the most similar labeled rows
    words : by text column, the words that support `label`
    top_classes : the most probable classes, in descending order
    """

    version: int
    label: str
    confidence: float
    runner_up: str | None
    evidence_text: str
    similar_rows: list[int]
    words: dict[str, list[str]]
    top_classes: list[str]

    @property
    def reason(self) -> str:
        """The explanation, such as "rather than no, because plan is basic"."""
        return format_reason(self.runner_up, self.evidence_text)


@dataclass(frozen=True, kw_only=True)
class TablePredictions:
    """The predicted class of every row, as far as it has been computed.

    Attributes
    ----------
    class_indices : (n_rows,) indices into `class_names`, or -1 for no prediction
    confidence : (n_rows,) the probability of that class
    completed_fraction : the fraction of distinct rows that have a prediction or a label
    version : the session version of the fit whose classes are `class_names`
    """

    class_names: list[str]
    class_indices: np.ndarray
    confidence: np.ndarray
    completed_fraction: float
    version: int

    def rank_by_confidence(self, names: Container[str | None], row_mask: np.ndarray) -> np.ndarray:
        """Return the rows of `row_mask` predicted as one of `names`, most confident first."""
        class_mask = np.array([*(name in names for name in self.class_names), False])
        rows = np.flatnonzero(class_mask[self.class_indices] & row_mask)
        return rows[np.argsort(-self.confidence[rows], kind="stable")]


class PredictionCache:
    """Predictions for a whole table, filled in batch by batch.

    While the classes stay the same, a row keeps its prediction until the latest model replaces it.
    Any thread may read it, but only one may call `set_model` and `predict_next_batch`.
    """

    def __init__(self, features: pd.DataFrame, distinct_indices: np.ndarray) -> None:
        self._features, self._lock = features, threading.Lock()
        # The distinct rows, ordered from the oldest prediction to the newest.
        self._order = np.random.default_rng(0).permutation(distinct_indices)
        self._class_names: list[str] = []
        self._class_indices = np.full(len(features), _NO_CLASS, np.int16)
        self._confidence = np.zeros(len(features), np.float32)
        self.set_model(None, version=0)

    @property
    def is_complete(self) -> bool:
        """Whether the latest model has predicted every row."""
        return not len(self._pending_rows)

    def get_predictions(self) -> TablePredictions:
        """Return a copy of the predictions so far."""
        with self._lock:
            missing_count = int((self._class_indices[self._pending_rows] == _NO_CLASS).sum())
            return TablePredictions(
                class_names=self._class_names,
                class_indices=self._class_indices.copy(),
                confidence=self._confidence.copy(),
                completed_fraction=1 - missing_count / len(self._order) if self._model else 0.0,
                version=self._version,
            )

    def set_model(self, fit: FitResult | None, version: int) -> None:
        """Store the predictions of `fit` for its own rows, and mark the other rows as pending."""
        model = fit.model if fit else None
        class_names = model.labels.classes.tolist() if model else []
        with self._lock:
            if class_names != self._class_names:
                self._class_names, self._class_indices[:] = class_names, _NO_CLASS
            self._model, self._pending_rows, self._version = model, self._order[:0], version
            if fit and model:
                indices = np.flatnonzero(model.labels.class_indices[: len(fit.row_indices)] < 0)
                rows, proba = fit.row_indices[indices], model.proba[indices]
                self._class_indices[rows], self._confidence[rows] = model.predict_classes(proba)
                self._pending_rows = self._order[~np.isin(self._order, fit.row_indices)]

    def predict_next_batch(self) -> None:
        """Predict the next batch of pending rows with the distilled model."""
        if not self._model or not len(rows := self._pending_rows[:_BATCH_SIZE]):
            return
        proba = self._model.predict_proba_distilled(self._features.iloc[rows])
        with self._lock:
            self._class_indices[rows], self._confidence[rows] = self._model.predict_classes(proba)
            self._pending_rows = self._pending_rows[_BATCH_SIZE:]
            self._order = np.append(self._order[~np.isin(self._order, rows)], rows)


@dataclass(frozen=True)
class _ClassRename:
    """`old_name` became `new_name` in the session's `version`, by the edit with `edit_id`."""

    version: int
    edit_id: int
    old_name: str
    new_name: str
    is_merge: bool


class ClassTranslator:
    """Maps the class names of a fit on an earlier session version to the current `classes`."""

    def __init__(self, classes: SessionClasses) -> None:
        self.classes = classes
        self._renames: list[_ClassRename] = []

    def add_rename(
        self, old_name: str, new_name: str, version: int, edit_id: int, is_merge: bool = False
    ) -> None:
        """Record that the edit with `edit_id` renamed or merged a class, as of `version`."""
        self._renames.append(_ClassRename(version, edit_id, old_name, new_name, is_merge))

    def undo_rename(self, edit_id: int, version: int) -> None:
        """Reverse the rename of the edit with `edit_id`, if it had one, as of `version`."""
        if not (rename := next((item for item in self._renames if item.edit_id == edit_id), None)):
            return
        if rename.is_merge:  # Only a fit from before the merge can separate the classes.
            self._renames.remove(rename)
        else:
            self.add_rename(rename.new_name, rename.old_name, version, edit_id)

    def translate_name(self, name: str, version: int) -> str | None:
        """Return the current name of a class of `version`, or None if it has been removed."""
        get_key = self.classes.get_key
        for rename in self._renames:
            if rename.version > version and get_key(name) == get_key(rename.old_name):
                name = rename.new_name
        return name if self.classes.find_entry(name) else None

    def translate_prediction(self, prediction: Prediction | None) -> Prediction | None:
        """Return `prediction` with current class names, or None if its class has been removed."""
        if not prediction:
            return None
        names = [prediction.label, prediction.runner_up or "", *prediction.top_classes]
        label, runner_up, *top = (self.translate_name(name, prediction.version) for name in names)
        if not label:
            return None
        runner_up = None if runner_up == label else runner_up
        top_classes = list(dict.fromkeys(filter(None, top)))
        return replace(prediction, label=label, runner_up=runner_up, top_classes=top_classes)

    def translate_table(self, table: TablePredictions) -> TablePredictions:
        """Return `table` with current class names. Rows of a removed class have no prediction."""
        translated = [self.translate_name(name, table.version) for name in table.class_names]
        if translated == table.class_names:
            return table
        names = list(dict.fromkeys(filter(None, translated)))
        # None maps to _NO_CLASS, so the extra last entry maps that index to itself.
        mapping = pd.Index(names, object).get_indexer([*translated, None])
        return replace(table, class_names=names, class_indices=mapping[table.class_indices])

    def translate_issue(self, issue: LabelIssue, label: str, version: int) -> LabelIssue | None:
        """Return `issue` with current class names, or None if it does not apply to `label`."""
        get_key = self.classes.get_key
        label_key = get_key(self.translate_name(issue.label_name, version))
        predicted_name = self.translate_name(issue.predicted_name, version)
        if predicted_name and get_key(label) == label_key != get_key(predicted_name):
            return replace(issue, label_name=label, predicted_name=predicted_name)
        return None
