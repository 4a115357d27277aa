"""Ablations: measure what each component adds to the default preset's prediction."""

from dataclasses import replace

import numpy as np

from comet_torch.cotraining.presets import PRESETS
from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import Trial
from comet_torch.learners.state import State
from comet_torch.metrics.classification import compute_metrics
from comet_torch.models.tabular.model import ComponentPredictions, blend_proba
from comet_torch.preprocessing.target_types import MULTICLASS

LEARNER_WEIGHT = 0.1  # The two learners' weight when they are added to the blend.

type MetricsByMethod = dict[str, dict[str, float]]


class AblationEvaluator:
    """Evaluates variants of the default model on a trial's test rows.

    Each component predicts once, and the variants mix those predictions. `teacher_metrics`,
    `ensemble_metrics` and `blend_metrics` are those of the two components and of the full model.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial, self._model = trial, trial.setup.model
        self._predictions = predictions = ComponentPredictions(self._model, trial.test_features)
        self._blend_proba = MULTICLASS.reweight_proba(
            predictions.predict_blend(), self._model.compute_class_weights()
        )
        self.teacher_metrics, self.ensemble_metrics, self.blend_metrics = map(
            self._compute_metrics,
            (predictions.predict_teacher(), predictions.predict_ensemble(), self._blend_proba),
        )

    def _compute_metrics(self, proba: np.ndarray) -> dict[str, float]:
        return compute_metrics(self._trial.split.y_test, proba)

    def evaluate_without_base_estimators(self) -> MetricsByMethod:
        """Return the blend's metrics without each base estimator, whose weight goes to the rest."""
        ensemble, results = self._model.fit_ensemble(), {}
        for index, name in enumerate(ensemble.names):
            weights = np.where(np.arange(len(ensemble.names)) == index, 0, ensemble.weights)
            scores = np.tensordot(
                weights / weights.sum(), self._predictions.predict_base_scores(), 1
            )
            blend = blend_proba(
                self._predictions.predict_teacher(),
                ensemble.calibrator(scores),
                self._model.teacher_weight,
            )
            results[f"without {name}"] = self._compute_metrics(
                MULTICLASS.reweight_proba(blend, self._model.compute_class_weights())
            )
        return results

    def evaluate_with_learners(self, states: list[State]) -> dict[str, float]:
        """Return the blend's metrics if the two learners in `states` were part of it."""
        learner_proba = self._trial.setup.collect_learners(states).predict_proba(
            self._trial.test_features
        )
        return self._compute_metrics(blend_proba(learner_proba, self._blend_proba, LEARNER_WEIGHT))


def evaluate_without_pool(split: Split) -> dict[str, float]:
    """Return the blend's metrics when even its preprocessing sees only the labeled rows."""
    labeled_rows = slice(split.n_labeled)
    labeled_split = replace(
        split,
        X_train=split.X_train[labeled_rows],
        y_train=split.y_train[labeled_rows],
        y_train_true=split.y_train_true[labeled_rows],
    )
    trial = Trial(labeled_split, PRESETS["default"])
    return trial.evaluate_model(trial.setup.model)
