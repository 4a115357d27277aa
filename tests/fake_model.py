"""A `Model` that fits in a millisecond, for tests of the code around the estimator.

Assessment, query selection and the decision rule are the real ones.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from comet_torch.estimator.fitted_table import FittedTable, PredictedRows
from comet_torch.labeling import background, result
from comet_torch.labeling.fit import override_fit
from comet_torch.models.base import Model
from comet_torch.models.dataset import FoldTargets, SamplingMethod, TrainingTable
from comet_torch.models.predictor import Predictor
from comet_torch.preprocessing.labels import Labels
from comet_torch.preprocessing.transforms import Features, FeatureTransforms


def extract_feature(frame):
    """Return the column `x`, or else the second column, as the only feature."""
    values = frame.get("x", frame.iloc[:, min(1, frame.shape[1] - 1)]).to_numpy(float)[:, None]
    return Features(None, values, FeatureTransforms(values, 0))


class FakeModel(Model):
    """Predicts the class whose mean feature is nearest.

    Its pool is empty unless it lacks labels, so the slow tests of selection bias find nothing.
    """

    def __init__(self, frame, labels, sampling_methods):
        y, rows = labels.class_indices, np.flatnonzero(labels.labeled_mask)
        targets = FoldTargets.assign_folds(y[rows], sampling_methods=sampling_methods[rows])
        if len(rows) < 2:
            rows = np.append(rows, np.flatnonzero(labels.unlabeled_mask)[:5])
        features, self.featurizer = extract_feature(frame), extract_feature
        self.table = TrainingTable(rows, extract_feature, features.take(rows), targets, seed=0)
        classes = range(len(labels.classes))
        self._means = [
            features.values[y == index].mean() if index in y else 99 for index in classes
        ]

    def predict_proba(self, features):
        return softmax(-((features.values - self._means) ** 2) / 2, axis=1).clip(1e-6, 1 - 1e-6)

    def predict_pool(self):
        return self.predict_proba(self.table.pool_features)

    def predict_out_of_fold(self, features, fold_indices):
        return self.predict_proba(features)


@dataclass
class FakeExplainer:
    """Finds all columns equally important."""

    n_columns: int

    def select_top_columns(self, n_columns):
        return np.arange(self.n_columns)[:n_columns]

    def compute_importances(self):
        return np.ones(self.n_columns)


@dataclass
class FitCall:
    """The arguments of one fit, each with one entry per row of `X`."""

    X: pd.DataFrame
    labels: Labels
    sampling_methods: np.ndarray
    initial_class_indices: np.ndarray

    @property
    def training_labels(self):
        """The label of each labeled row, by row index."""
        rows = np.flatnonzero(self.labels.labeled_mask).tolist()
        return dict(zip(rows, self.labels.classes[self.labels.class_indices[rows]], strict=True))

    @property
    def sampled_mask(self):
        """The labeled rows that were drawn at random."""
        methods = [SamplingMethod.RANDOM, SamplingMethod.PARTIAL_SAMPLE]
        return self.labels.labeled_mask & np.isin(self.sampling_methods, methods)


@dataclass
class FakeFitter:
    """Replaces `fit_table` by a fit of `FakeModel`, and records its `calls`."""

    calls: list[FitCall] = field(default_factory=list)

    @property
    def last(self):
        """The most recent call."""
        return self.calls[-1]

    @contextmanager
    def install(self):
        """Fit only fake models, explain no rows, and refit a session only in `run_refit`."""
        with override_fit(self), pytest.MonkeyPatch.context() as patches:
            patches.setattr(background.BackgroundTrainer, "_run_loop", lambda self: None)
            patches.setattr(background, "explain_rows", lambda *_: pd.DataFrame())
            patches.setattr(result, "explain_rows", lambda *_: {"reason": None})
            yield self

    def __call__(self, params, frame, target, sampling_methods, initial_class_indices):
        labels, n_classes = target.labels, len(target.labels.classes)
        self.calls.append(FitCall(frame, labels, sampling_methods, initial_class_indices))
        model = FakeModel(frame, labels, sampling_methods)
        rows = np.flatnonzero(labels.unlabeled_mask)
        predictor = Predictor(
            featurizer=model.featurizer,
            model=model,
            classes_=labels.classes,
            class_order=np.arange(n_classes),
            required_indices=np.arange(frame.shape[1]),
            decision_weights=np.ones(n_classes),
        )
        return FittedTable(
            model=model,
            predictor=predictor,
            explainer=FakeExplainer(frame.shape[1]),
            auxiliary=None,
            embedder=None,
            frame=frame.iloc[model.table.row_indices],
            index=frame.index,
            labels=labels,
            initial_class_indices=initial_class_indices[model.table.labeled_indices],
            predicted_rows=PredictedRows(rows, model.predict_proba(extract_feature(frame))[rows]),
            columns=pd.DataFrame(
                {"kind": "nominal", "used": True, "embedded": False}, frame.columns
            ),
            notes=[],
        )


def run_refit(labeling):
    """Run one fit of the session's background trainer, in this thread."""
    labeling._trainer._fit_and_publish()
    assert labeling.latest_fit.error is None
