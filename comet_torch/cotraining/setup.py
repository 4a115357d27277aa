"""Preparation of a table for co-training with any ranker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import pandas as pd

from comet_torch.cotraining.loop import CoTrainingRound, run_cotraining
from comet_torch.cotraining.metafeatures.statistics import standardize
from comet_torch.cotraining.presets import Preset
from comet_torch.cotraining.strategies import Strategy
from comet_torch.cotraining.views import CoTrainedLearners, ViewConfiguration
from comet_torch.learners.state import EnsemblePredictions, Problem, State
from comet_torch.models.dataset import build_training_table
from comet_torch.models.tabular.model import TabularModel
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table
from comet_torch.utils.parallel import limit_threads

#: It receives the index of the one-vs-rest target, and the finished round.
type RoundCallback = Callable[[int, CoTrainingRound], object]


@dataclass(frozen=True)
class AuxiliaryPredictions:
    """The default model's predictions of the pool, computed lazily for the meta-features.

    `uses_ensemble` is false in the paper's preset, where only the teacher is available.
    """

    model: TabularModel
    uses_ensemble: bool

    @cached_property
    def _teacher_pool_proba(self) -> np.ndarray:
        if self.uses_ensemble:
            return self.model.pool_predictions.predict_teacher()
        return self.model.fit_teacher().predict_proba(self.model.table.pool_features)

    def get_teacher_proba(self, target: int) -> np.ndarray:
        """Return the teacher's (n_rows,) probabilities of the binary problem `target`."""
        return self._prepend_labels(self._teacher_pool_proba, target)

    def get_ensemble_predictions(self, target: int) -> EnsemblePredictions:
        """Return the ensemble's predictions of the binary problem `target`."""
        pool, ensemble = self.model.pool_predictions, self.model.fit_ensemble()
        scores = standardize(pool.predict_base_scores()[:, :, target])
        return EnsemblePredictions(
            self._prepend_labels(pool.predict_ensemble(), target),
            self._prepend_labels(pool.predict_blend(), target),
            np.pad(scores, [(0, 0), (len(self.model.table.targets), 0)]).astype(np.float32),
            ensemble.weights.astype(np.float32),
            ensemble.aucs[:, target],
        )

    def _prepend_labels(self, pool_proba: np.ndarray, target: int) -> np.ndarray:
        """Return the 0/1 labels of the labeled rows, followed by the pool's probabilities."""
        # With two classes, the only target is the last column. Otherwise each column is a target.
        Y = self.model.table.targets.Y
        return np.append(Y[:, target], pool_proba[:, target - Y.shape[1]]).astype(np.float32)


class CoTraining:
    """Co-training on the table of `model`, whose predictions feed the meta-features.

    A *target* is the index of a binary problem: class 1 of two, or one class against the rest.
    """

    def __init__(self, model: TabularModel, view_config: ViewConfiguration) -> None:
        self.model, self.table, self.view_config = model, model.table, view_config
        self.auxiliary_predictions = AuxiliaryPredictions(model, view_config.preset.uses_ensemble)
        features = self.table.features.take(slice(None))
        self._matrices = tuple(view(features) for view in view_config.views)
        self._custom_learners = view_config.make_custom_learners(self.table)

    @property
    def rows(self) -> np.ndarray:
        """Indices into the input table of the labeled rows, followed by those of the pool."""
        return self.table.row_indices

    def make_problem(self, target: int, pool: np.ndarray | None = None) -> Problem:
        """Return the binary problem `target`. By default `pool` is the whole pool."""
        table, auxiliary = self.table, self.auxiliary_predictions
        get_ensemble = cache(partial(auxiliary.get_ensemble_predictions, target))
        custom = self._custom_learners
        return Problem(
            views=self._matrices,
            values=table.features.values,
            initial_labels=table.targets.Y[:, target],
            pool=np.arange(len(table.targets), len(self.rows)) if pool is None else pool,
            dataset_features=self.view_config.dataset_features,
            teacher=cache(partial(auxiliary.get_teacher_proba, target)),
            ensemble=get_ensemble if self.view_config.preset.uses_ensemble else None,
            custom_logits=partial(custom.fit_predict, table.features, target) if custom else None,
        )

    @limit_threads()
    def run(
        self, strategy: Strategy, n_rounds: int, on_round: RoundCallback | None = None
    ) -> list[State]:
        """Co-train each target in turn, and return the final states."""
        pool = np.arange(len(self.table.targets), len(self.rows))
        proposer, states = strategy.proposer or self.view_config.preset.proposer, []
        for target in range(self.table.targets.Y.shape[1]):
            problem = self.make_problem(target, pool)
            rng = np.random.default_rng([self.table.seed, 1 + target])
            callback = partial(on_round, target) if on_round else None
            state = run_cotraining(problem, proposer, strategy.scorer, n_rounds, rng, callback)
            # A row that is pseudo-labeled as this class is not offered to the next.
            pool = pool[~np.isin(pool, state.rows[state.labels == 1])]
            states.append(state)
        return states

    def collect_learners(self, states: Sequence[State]) -> CoTrainedLearners:
        """Return the learners of `states`, one state per target, as a predictor."""
        weights = [
            np.column_stack([state.learners[view].weights for state in states]).astype(np.float32)
            for view in (0, 1)
        ]
        if not (custom := self._custom_learners):
            return CoTrainedLearners(self.view_config.views, weights)
        fit = partial(custom.fit, self.table.features)
        estimators = [fit(target, state.rows, state.labels) for target, state in enumerate(states)]
        return CoTrainedLearners(self.view_config.views, weights, custom, estimators)


class Setup(CoTraining):
    """Co-training of a DataFrame, with random views, logistic learners and the shipped teacher.

    `class_indices` has each row's class index from 0, or -1 for an unlabeled row.
    """

    @limit_threads()
    def __init__(
        self,
        frame: pd.DataFrame,
        class_indices: np.ndarray,
        preset: Preset,
        seed: int,
        rules: ColumnRules | None = None,
    ) -> None:
        typed_table = build_typed_table(frame, class_indices, rules or ColumnRules())
        table = build_training_table(typed_table, class_indices, seed)
        super().__init__(TabularModel(table), ViewConfiguration(table, preset))
