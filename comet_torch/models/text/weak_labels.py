"""Weak labels from a text table's other columns: the predictions of the tabular model."""

import numpy as np
import pandas as pd

from comet_torch.models.base import cached_method
from comet_torch.models.dataset import N_FOLDS, TrainingTable
from comet_torch.models.distilled.distillation import MLPTeacher
from comet_torch.models.tabular.model import ComponentPredictions, TabularModel, TeacherSource
from comet_torch.preprocessing.target_types import MULTICLASS
from comet_torch.preprocessing.transforms import Features

MIN_TABULAR_LABELS = 12
_MIN_LABELS_WITHOUT_MARGIN = 60
_MIN_GAIN = 0.005  # In mean held-out log-likelihood, over predicting the class priors.
_SIGNIFICANT_Z = 1.5  # In standard errors of that gain.
_MIN_PROBABILITY = 1e-3


def has_enough_labels(class_indices: np.ndarray) -> bool:
    """Return whether these labels suffice to learn from columns other than text."""
    return len(class_indices) >= MIN_TABULAR_LABELS and len(np.unique(class_indices)) > 1


def is_tabular_sufficient(table: TrainingTable, teacher: TeacherSource) -> bool:
    """Return whether the columns of `table` can replace a text that seems unrelated to the labels.

    With few labels such a relation is easily missed, so the columns' gain must then be significant.
    """
    model, y_true = TabularModel(table, teacher), table.targets.class_indices
    min_z = _SIGNIFICANT_Z if len(y_true) < _MIN_LABELS_WITHOUT_MARGIN else 0
    if _beats_priors(model.fit_ensemble().held_out_proba, y_true, min_z):
        return True
    # The teacher is slower than the ensemble, but finds relations that the ensemble misses.
    return _beats_priors(model.predict_held_out(), y_true, min_z)


def _beats_priors(held_out_proba: np.ndarray, y_true: np.ndarray, min_z: float) -> bool:
    """Return whether the log-likelihood beats that of the priors by `min_z` standard errors."""
    likelihoods = held_out_proba[np.arange(len(y_true)), y_true]
    gains = np.log(likelihoods * len(y_true) / np.bincount(y_true)[y_true] + 1e-12)
    return bool(gains.mean() > max(_MIN_GAIN, min_z * gains.std() / np.sqrt(len(gains))))


def compute_log_ratios(proba: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """Return the log of `proba` over the priors in `class_counts`; 0 for a class without labels."""
    priors = class_counts / class_counts.sum()
    log_ratios = np.log((proba + _MIN_PROBABILITY) / (priors + _MIN_PROBABILITY))
    return np.where(class_counts > 0, log_ratios, 0).astype(np.float32)


class TabularWeakLabeler:
    """Turns the predictions of a tabular `model` into (n_rows, n_classes) log ratios."""

    def __init__(self, model: TabularModel, n_classes: int) -> None:
        self.model = model
        self._class_counts = np.bincount(model.table.targets.class_indices, minlength=n_classes)

    def predict(self, features: Features) -> np.ndarray:
        """Return the weak labels of new rows."""
        return self._to_log_ratios(ComponentPredictions(self.model, features).predict_blend())

    def predict_out_of_fold(self, features: Features, fold_indices: np.ndarray) -> np.ndarray:
        """Return each row's weak labels from a model that saw no label of the row's fold."""
        return self._to_log_ratios(self.model.predict_out_of_fold(features, fold_indices))

    def predict_table(self, hidden_fold: int | None) -> np.ndarray:
        """Return the out-of-fold weak labels of the labeled rows, and then those of the pool.

        The pool must not leak the labels of `hidden_fold`, so there only the ensemble predicts it.
        """
        if hidden_fold is None or not len(self.model.table.pool_indices):
            pool_proba = self.model.pool_predictions.predict_blend()
        else:
            pool_proba = self._predict_pool_by_fold()[hidden_fold]
        return self._to_log_ratios(np.vstack([self._predict_held_out(), pool_proba]))

    def to_mlp_teacher(self) -> MLPTeacher:
        """Return the weak labels as probabilities under uniform priors, for distillation."""
        table = self.model.table

        def predict_proba(parsed_frame: pd.DataFrame) -> np.ndarray:
            return MULTICLASS.compute_proba(self.predict(table.featurizer.transform(parsed_frame)))

        return MLPTeacher(table.features.rescaled, predict_proba)

    @cached_method
    def _predict_held_out(self) -> np.ndarray:
        return self.model.predict_held_out()

    @cached_method
    def _predict_pool_by_fold(self) -> list[np.ndarray]:
        ensemble, pool = self.model.fit_ensemble(), self.model.table.pool_features
        scores = np.stack([estimator(pool) for estimator in ensemble.base_estimators])
        return [ensemble.combine_scores(scores[:, fold]) for fold in range(N_FOLDS)]

    def _to_log_ratios(self, proba: np.ndarray) -> np.ndarray:
        n_omitted = len(self._class_counts) - proba.shape[1]  # Classes without labels come last.
        return compute_log_ratios(np.pad(proba, [(0, 0), (0, n_omitted)]), self._class_counts)


def fit_weak_labeler(
    table: TrainingTable | None, n_classes: int, teacher: TeacherSource
) -> TabularWeakLabeler | None:
    """Return a weak labeler, or None unless the columns of `table` predict its labels."""
    if not (table and has_enough_labels(y_true := table.targets.class_indices)):
        return None
    model = TabularModel(table, teacher)
    held_out_proba = model.fit_ensemble().held_out_proba
    if not _beats_priors(held_out_proba, y_true, _SIGNIFICANT_Z):
        model.teacher_weight = 0  # The teacher would take longer than all the rounds.
    is_informative = _beats_priors(held_out_proba, y_true, 0)
    return TabularWeakLabeler(model, n_classes) if is_informative else None
