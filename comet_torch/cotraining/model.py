"""The paper's co-training loop as a `Model`, and the trainer that runs and records its rounds."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from comet_torch.cotraining.loop import CoTrainingRound
from comet_torch.cotraining.setup import CoTraining
from comet_torch.cotraining.strategies import strategy_for
from comet_torch.cotraining.views import CoTrainedLearners, ViewConfiguration
from comet_torch.learners.lookahead import sigmoid
from comet_torch.models.base import Model, RoundHistory, cached_method
from comet_torch.models.calibration import ConfidenceCalibrator
from comet_torch.models.tabular.model import TabularModel
from comet_torch.preprocessing.transforms import Features
from comet_torch.utils.messages import create_progress_bar

_HISTORY_COLUMNS = ["round", "n_added", "n_pool", "view_agreement", "mean_confidence", "score"]


class CoTrainingResult(NamedTuple):
    """The two learners after the last round, and the record of the rounds."""

    learners: CoTrainedLearners
    history: RoundHistory


@dataclass(frozen=True)
class CoTrainer:
    """Runs the co-training loop with fixed views and a fixed ranker.

    Attributes
    ----------
    ranker : a name, a checkpoint's path, or an object with `score`
    classes : the user's name for each class index
    """

    view_config: ViewConfiguration
    ranker: Any
    n_rounds: int
    classes: np.ndarray

    def run(self, model: TabularModel, verbose: bool = False) -> CoTrainingResult:
        """Co-train on the table of `model`, whose predictions the ranker may use as features."""
        table, cotraining = model.table, CoTraining(model, self.view_config)
        strategy = strategy_for(self.ranker, self.view_config.preset.name)
        n_targets, row_rounds = table.targets.Y.shape[1], np.full(len(table.row_indices), -1)
        records, record_targets = list[tuple](), list[int]()

        with create_progress_bar("co-training", n_targets * self.n_rounds, "round", verbose) as bar:

            def record_round(target: int, finished: CoTrainingRound) -> None:
                state, n_before = finished.state, len(finished.proposal.state.rows)
                added_indices = state.rows[n_before:]
                if n_targets > 1:  # In one-vs-rest, "any other class" is not a label.
                    added_indices = added_indices[state.labels[n_before:] == 1]
                row_rounds[added_indices] = state.round
                records.append((state.round, len(added_indices), *_summarize_round(finished)))
                record_targets.append(target)
                bar.update()

            states = cotraining.run(strategy, self.n_rounds, record_round)
        frame = pd.DataFrame(records, columns=_HISTORY_COLUMNS)
        if n_targets > 1:
            frame.insert(0, "class", self.classes[record_targets])
        termination_condition = "n_rounds"
        if not len(table.pool_indices):
            termination_condition = "no_unlabeled"
        elif any(state.round != self.n_rounds for state in states):
            termination_condition = "pool_exhausted"
        history = RoundHistory(frame, row_rounds[len(table.targets) :], termination_condition)
        return CoTrainingResult(cotraining.collect_learners(states), history)


def _summarize_round(finished: CoTrainingRound) -> tuple[int, float, float, float]:
    """Return the pool's size, view agreement and mean confidence, and the winning score."""
    logits = finished.state.logits[:, finished.state.pool]
    agreement = ((logits[0] > 0) == (logits[1] > 0)).mean()
    confidence = float(sigmoid(np.abs(logits.sum(axis=0))).mean())
    return logits.shape[1], agreement, confidence, float(finished.scores[finished.chosen_index])


class PaperModel(Model):
    """Predicts with the two co-trained learners of `result`, which `trainer` ran on `baseline`.

    The ensemble of `baseline` calibrates the learners' confidence, and changes no label.
    """

    has_predicting_rounds = True

    def __init__(
        self, baseline: TabularModel, trainer: CoTrainer, result: CoTrainingResult
    ) -> None:
        self.table, self.featurizer = baseline.table, baseline.featurizer
        self._baseline, self._trainer = baseline, trainer
        self._learners, self._history = result

    def fit(self) -> None:
        """Calibrate the learners' confidence on the pool."""
        proba = self._learners.predict_proba(self.table.features)[len(self.table.targets) :]
        calibrator = ConfidenceCalibrator(proba, self._baseline.pool_predictions.predict_ensemble())
        self._learners = replace(self._learners, calibrator=calibrator)
        self._pool_proba = calibrator(proba)

    def predict_proba(self, features: Features) -> np.ndarray:
        """Return the calibrated product of the two learners' probabilities."""
        return self._learners.predict_proba(features)

    def predict_pool(self) -> np.ndarray:
        """Return the pool's (n_pool, n_classes) probabilities."""
        return self._pool_proba

    def get_history(self) -> RoundHistory:
        """Return the record of the rounds."""
        return self._history

    def predict_out_of_fold(self, features: Features, fold_indices: np.ndarray) -> np.ndarray:
        """Return each row's probabilities from learners co-trained without its fold's labels."""
        proba = np.empty((len(fold_indices), self.table.n_classes))
        for fold in np.unique(fold_indices):
            learners, class_mask = self._fit_folds()[fold]
            rows = np.flatnonzero(fold_indices == fold)
            fold_proba = learners.predict_proba(features.take_with_frame(rows))
            proba[rows] = np.where(class_mask, fold_proba, 0) + 1e-12
        return proba / proba.sum(axis=1, keepdims=True)

    @cached_method
    def _fit_folds(self) -> list[tuple[CoTrainedLearners, np.ndarray]]:
        """Co-train once per fold. Each has a mask of the classes that are labeled outside it."""
        y, results = self.table.targets.class_indices, []
        for train_mask in self.table.targets.train_masks:
            # The learners need every class, so one that is labeled only in the fold stays visible.
            class_mask = np.isin(np.arange(self.table.n_classes), y[train_mask])
            fold_table = self.table.hide_labels(~train_mask & class_mask[y])
            baseline = TabularModel(fold_table, self._baseline.custom_teacher)
            learners = self._trainer.run(baseline).learners
            results.append((replace(learners, calibrator=self._learners.calibrator), class_mask))
        return results
