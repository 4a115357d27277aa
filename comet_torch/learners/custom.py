"""A user-supplied scikit-learn classifier as each view's learner."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from comet_torch.models.dataset import TrainingTable
from comet_torch.preprocessing.transforms import Features
from comet_torch.utils.parallel import use_caller_sklearn_config

_MAX_PROBA = 0.999  # Otherwise one view's certainty would overrule the other view.


class CustomLearners:
    """Fits a clone of `estimator` to each view, always with the original class labels.

    A Pipeline does its own preprocessing, so it receives the raw columns. So does any estimator if
    they are finite numbers. Otherwise it receives the encoded columns.

    Parameters
    ----------
    table : the training table, with its raw frame attached
    classes : the class labels, by class index
    raw_columns, encoded_columns : per view, column indices into the table and into its encoding
    """

    def __init__(
        self,
        estimator: Any,
        table: TrainingTable,
        classes: np.ndarray,
        raw_columns: list[np.ndarray],
        encoded_columns: list[np.ndarray],
    ) -> None:
        features, class_indices = table.features, table.targets.class_indices
        assert features.frame is not None
        self.estimator = clone(estimator)
        unset_names = [name for name, value in self.estimator.get_params().items() if value is None]
        seeds = {name: table.seed for name in unset_names if name.endswith("random_state")}
        self.estimator.set_params(**seeds)
        self.class_indices, self.classes = class_indices, classes
        self.raw_columns, self.encoded_columns = raw_columns, encoded_columns
        used = features.frame.iloc[:, np.concatenate(raw_columns)]
        is_numeric = all(dtype.kind in "fiub" for dtype in used.dtypes)
        self.uses_raw_columns = isinstance(estimator, Pipeline) or (
            is_numeric and np.isfinite(used.to_numpy(float, na_value=np.nan)).all()
        )
        initial_estimators = self._fit(features, np.arange(len(class_indices)), class_indices)
        # Some estimators, such as StackingClassifier, expose the method only after fitting.
        if not hasattr(initial_estimators[0], "predict_proba"):
            raise ValueError(
                f"estimator must have predict_proba, and {estimator!r} does not. Wrap it in "
                "sklearn.calibration.CalibratedClassifierCV."
            )
        self._initial_proba = self._predict_proba(initial_estimators, features).mean(axis=0)

    def _select_inputs(self, features: Features, rows: np.ndarray | slice) -> list[Any]:
        if self.uses_raw_columns and features.frame is not None:
            return [features.frame.iloc[rows, columns] for columns in self.raw_columns]
        return [features.values[rows][:, columns] for columns in self.encoded_columns]

    def _fit(self, features: Features, rows: np.ndarray, class_indices: np.ndarray) -> list[Any]:
        y = self.classes[class_indices]
        with use_caller_sklearn_config():
            return [clone(self.estimator).fit(X, y) for X in self._select_inputs(features, rows)]

    def _predict_proba(self, fitted: list[Any], features: Features) -> np.ndarray:
        """Return each view's probabilities as (2, n_rows, n_classes), in the order of `classes`."""
        probas = []
        for model, X in zip(fitted, self._select_inputs(features, slice(None)), strict=True):
            columns = pd.Index(model.classes_).get_indexer(self.classes)
            if (columns < 0).any():
                raise ValueError(
                    f"estimator knows the classes {model.classes_.tolist()}, but y has "
                    f"{self.classes[columns < 0].tolist()} too. Fit it to the same classes."
                )
            with use_caller_sklearn_config():
                probas.append(model.predict_proba(X)[:, columns])
        return np.stack(probas)

    def _get_class_index(self, target: int) -> int:
        return 1 if len(self.classes) == 2 else target

    def fit(
        self, features: Features, target: int, rows: np.ndarray, labels: np.ndarray
    ) -> list[Any]:
        """Fit both views. A negative pseudo-label becomes the most probable other class."""
        positive_class, n_labeled = self._get_class_index(target), len(self.class_indices)
        proba = self._initial_proba[rows[n_labeled:]]
        proba[:, positive_class] = -1
        pseudo_labels = np.where(labels[n_labeled:] == 1, positive_class, proba.argmax(axis=1))
        return self._fit(features, rows, np.append(self.class_indices, pseudo_labels))

    def fit_predict(
        self, features: Features, target: int, rows: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Fit both views to `rows`, and return their (2, n_rows) logits for the whole table."""
        return self.predict_logits(self.fit(features, target, rows, labels), features, target)

    def predict_logits(self, fitted: list[Any], features: Features, target: int) -> np.ndarray:
        """Return each view's logit of the class of `target`, as (2, n_rows)."""
        proba = self._predict_proba(fitted, features)[:, :, self._get_class_index(target)]
        return logit(0.5 + (2 * _MAX_PROBA - 1) * (proba - 0.5)).astype(np.float32)
