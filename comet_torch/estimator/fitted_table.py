"""The result of a fit: the model, its table, and the label that it gives each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from comet_torch.cotraining.model import CoTrainer, CoTrainingResult
from comet_torch.metrics.inputs import PredictedLabels
from comet_torch.models.base import Explainer, Model, ProbaModel, RoundHistory, cached_method
from comet_torch.models.dataset import TrainingTable
from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.models.predictor import Predictor
from comet_torch.models.tabular.model import TabularModel
from comet_torch.preprocessing.labels import Labels
from comet_torch.utils.parallel import limit_threads

_SOURCES = ("predicted", "given", "co-training")  # Indexed by the sign of a row's round, plus 1.


class PredictedRows(NamedTuple):
    """The (n_rows, n_classes) probabilities of the rows at `row_indices` in the user's table."""

    row_indices: np.ndarray
    proba: np.ndarray


@dataclass(frozen=True)
class AuxiliaryModels:
    """Trains, on first use, the models that the estimator exposes but may not predict with.

    They back `teacher_`, `committee_`, `cotrained_` and, for a model with no rounds, `history_`.
    """

    tabular_model: TabularModel
    trainer: CoTrainer
    n_jobs: int | None
    verbose: bool

    def fit_component(self, fit: Callable[[TabularModel], ProbaModel]) -> ProbaModel:
        """Return the component of the tabular model that its method `fit` trains."""
        if not self.trainer.view_config.preset.uses_ensemble:
            raise AttributeError("teacher_ and committee_ exist only with preset='default'.")
        return self._train(fit)

    @cached_method
    def run_cotraining(self) -> CoTrainingResult:
        """Return the result of the paper's co-training loop, which runs on the first call."""
        return self._train(partial(self.trainer.run, verbose=self.verbose))

    def _train[Result](self, fit: Callable[[TabularModel], Result]) -> Result:
        if self.tabular_model.table.n_classes < 2:
            raise AttributeError("This attribute needs labels of at least two classes in y.")
        with limit_threads(self.n_jobs):
            return fit(self.tabular_model)


@dataclass(frozen=True, kw_only=True)
class FittedTable:
    """A fitted model with the table that it labels. Classes are in the order of `labels.classes`.

    The pool is predicted on first use of `proba`, `transduction` or `label_frame`. Assessment,
    query selection and explanation take this object, and are in modules of their own.

    Attributes
    ----------
    predictor : applies `model`, or a distilled model of it, to raw tables
    frame : the user's cells of the rows of `table`, with NaN in the unused columns
    index, labels : of all rows of the user's table
    initial_class_indices : (n_labeled,) the first unassisted label of each labeled row, or -1
    predicted_rows : the rows that the fit predicted: those outside the pool, or all that a
        distilled model predicts
    columns : each column's `kind`, whether it is `used`, and whether it is `embedded`
    notes : warnings for the user about the labels and the columns
    """

    model: Model
    predictor: Predictor
    explainer: Explainer
    auxiliary: AuxiliaryModels
    embedder: Embedder | None
    frame: pd.DataFrame
    index: pd.Index
    labels: Labels
    initial_class_indices: np.ndarray
    predicted_rows: PredictedRows
    columns: pd.DataFrame
    notes: list[str]

    @property
    def table(self) -> TrainingTable:
        """The labeled rows and the pool."""
        return self.model.table

    @property
    def has_text(self) -> bool:
        """Whether any column holds text, used or not."""
        return bool((self.columns["kind"] == "text").any())

    @property
    def class_weights(self) -> np.ndarray:
        """The (n_classes,) prior shift factors that the fit estimated."""
        return self.predictor.reorder_classes(self.model.compute_class_weights(), fill_value=1.0)

    @cached_property
    def proba(self) -> np.ndarray:
        """All rows' probabilities, without the decision weights. They are one-hot if labeled."""
        proba = np.eye(len(self.labels.classes))[self.labels.class_indices]
        with limit_threads(self.predictor.n_jobs):
            pool_proba = self.model.predict_pool()
        proba[self.table.pool_indices] = self.predictor.reorder_classes(pool_proba)
        proba[self.predicted_rows.row_indices] = self.predicted_rows.proba
        return proba

    @cached_property
    def transduction(self) -> np.ndarray:
        """Each row's given or predicted label."""
        return self.labels.classes[self.predict_classes(self.proba).class_indices]

    @cached_property
    def label_frame(self) -> pd.DataFrame:
        """Each row's `label`, `confidence` and `source`, and the `round` that made the label."""
        class_indices, confidence = self.predict_classes(self.proba)
        rounds = self.expand_rounds(self.get_labeling_history())
        columns = {"label": self.labels.classes[class_indices], "confidence": confidence}
        sources = pd.Index(_SOURCES)[np.sign(rounds) + 1]
        return pd.DataFrame(columns | {"source": sources, "round": rounds}, index=self.index)

    def get_labeling_history(self) -> RoundHistory | None:
        """Return the record of the rounds that made the pool's labels, or None if none did."""
        return self.model.get_history() if self.model.has_predicting_rounds else None

    def expand_rounds(self, history: RoundHistory | None) -> np.ndarray:
        """Return for every row the round of `history` that labeled it, 0 if given, or else -1."""
        rounds = np.where(self.labels.labeled_mask, 0, -1)
        if history:
            rounds[self.table.pool_indices] = history.pool_rounds
        return rounds

    def predict_classes(self, proba: np.ndarray) -> PredictedLabels:
        """Return the classes that the decision weights select from `proba`, with confidences."""
        weights = self.predictor.decision_weights
        return PredictedLabels(*self.labels.target_type.predict_classes(proba, weights))

    @cached_method
    def predict_held_out(self) -> np.ndarray:
        """Return the out-of-fold probabilities of `table.labeled_indices`, without any weights."""
        with limit_threads(self.predictor.n_jobs):
            return self.predictor.reorder_classes(self.model.predict_held_out())

    def build_held_out_frame(self) -> pd.DataFrame:
        """Return `predict_held_out` in table order, on the rows' index and by class name."""
        order = self.table.labeled_indices.argsort()
        index = self.index[self.table.labeled_indices[order]]
        return pd.DataFrame(self.predict_held_out()[order], index, self.labels.classes)

    def predict_proba_distilled(self, frame: pd.DataFrame) -> np.ndarray:
        """Return probabilities for `frame` from the fastest model, without decision weights."""
        table = self.predictor.parse_table(frame)
        if self.predictor.distilled_model:
            return self.predictor.predict_unweighted(table)
        with limit_threads(self.predictor.n_jobs):
            features = self.model.featurizer.transform(table.parsed_frame, table.frame)
            return self.predictor.reorder_classes(self.model.predict_proba_distilled(features))

    def create_predictor(self, model: ProbaModel) -> Predictor:
        """Return a predictor for one of the auxiliary models, with no decision weights."""
        predictor = replace(self.predictor, featurizer=self.table.featurizer, model=model)
        weights = np.ones(len(self.labels.classes))
        return replace(predictor, decision_weights=weights, distilled_model=None)
