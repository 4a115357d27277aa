"""The two views of a table, and the co-trained learners that predict from them."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.cotraining.metafeatures.round_features import compute_table_features
from comet_torch.cotraining.presets import Preset
from comet_torch.learners.custom import CustomLearners
from comet_torch.learners.views import NonlinearView, PlainView, draw_random_views
from comet_torch.models.calibration import ConfidenceCalibrator
from comet_torch.models.dataset import RandomStream, TrainingTable, combine_one_vs_rest_logits
from comet_torch.preprocessing.transforms import Features


@dataclass(frozen=True)
class CoTrainedLearners:
    """Two learners per target, whose probabilities are multiplied (Blum and Mitchell, 1998).

    Attributes
    ----------
    weights : per view, (n_features, n_targets)
    custom_estimators : per target, two fitted estimators. With `custom`, they replace `weights`.
    """

    views: Sequence[Callable[[Features], np.ndarray]]
    weights: Sequence[np.ndarray]
    custom: CustomLearners | None = None
    custom_estimators: Sequence[list[Any]] = ()
    calibrator: ConfidenceCalibrator | None = None

    def predict_logits(self, features: Features) -> np.ndarray:
        """Return each view's logits, as (2, n_rows, n_targets)."""
        if self.custom:
            pairs = enumerate(self.custom_estimators)
            logits = [self.custom.predict_logits(pair, features, target) for target, pair in pairs]
            return np.stack(logits, axis=2)
        return np.stack([self.views[view](features) @ self.weights[view] for view in (0, 1)])

    def predict_proba(self, features: Features) -> np.ndarray:
        """Return the combined (n_rows, n_classes) probabilities of the two views."""
        logits = self.predict_logits(features).sum(axis=0, dtype=np.float64)
        proba = combine_one_vs_rest_logits(logits)
        return self.calibrator(proba) if self.calibrator else proba


class ViewConfiguration:
    """A table's split into two views. Validation is immediate, and transforms are fitted lazily.

    Parameters
    ----------
    columns : per view, column indices into the input table. By default, random halves.
    estimator : a custom learner, for which `table` must have its raw frame attached
    classes : the class labels by class index, which `estimator` is fitted to
    """

    def __init__(
        self,
        table: TrainingTable,
        preset: Preset,
        columns: list[np.ndarray] | None = None,
        estimator: Any = None,
        classes: np.ndarray | None = None,
    ) -> None:
        self.preset, self._table, self._estimator = preset, table, estimator
        self._rng = RandomStream.VIEWS.create_rng(table.seed)
        self._classes = np.arange(table.n_classes) if classes is None else classes
        sources, names = table.featurizer.encoder.source_indices, table.featurizer.schema.columns
        self.columns = columns or draw_random_views(pd.unique(sources), self._rng)
        self._encoded_columns = [np.flatnonzero(np.isin(sources, view)) for view in self.columns]
        for view, encoded in zip(self.columns, self._encoded_columns, strict=True):
            if not len(encoded):
                raise ValueError(
                    f"The view {names[view].tolist()} has only ids, constant or empty columns. "
                    "Give it a column that varies."
                )
        if custom := self.make_custom_learners(table):
            self._estimator = custom.estimator  # A clone, so later changes have no effect.

    @cached_property
    def views(self) -> list[PlainView | NonlinearView]:
        """The fitted transform of each view."""
        features, rng = self._table.features.take(slice(None)), deepcopy(self._rng)
        return [self.preset.view_type(features, columns, rng) for columns in self._encoded_columns]

    @cached_property
    def dataset_features(self) -> dict[str, float]:
        """The dataset meta-features that need no labels."""
        featurizer = self._table.featurizer
        kinds = np.array(featurizer.encoder.kinds)[featurizer.used_indices]
        return compute_table_features(
            self._table.features.values,
            [len(view) for view in self.columns],
            nominal_fraction=float(np.mean(kinds == "nominal")),
            missing_fraction=featurizer.missing_fractions.mean(),
        )

    def make_custom_learners(self, table: TrainingTable) -> CustomLearners | None:
        """Return the custom learners, if any, for `table`, which may hide some labels."""
        if self._estimator is None:
            return None
        columns = self.columns, self._encoded_columns
        return CustomLearners(self._estimator, table, self._classes, *columns)
