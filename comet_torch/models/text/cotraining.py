"""Co-training on one table with text: the pool's probabilities, new rows' and held-out ones."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.models.base import cached_method
from comet_torch.models.dataset import N_FOLDS, FoldTargets
from comet_torch.models.text import rounds
from comet_torch.models.text.features import RowFeatures, TextFeatures, take_rows
from comet_torch.models.text.ranker import TextRanker
from comet_torch.models.text.views import KnownLabels, ViewSet, WeakLabelView
from comet_torch.models.text.weak_labels import TabularWeakLabeler
from comet_torch.utils.parallel import parallel_map

MAX_ROUND_LABELS = 2000  # Time is cubic in the rows. A distilled model learns from any more.
_HISTORY_COLUMNS = ["n_changed", "view_agreement", "mean_confidence", "score"]


@dataclass
class TextHistory:
    """Statistics of each round on the pool, whose rows are `pool_rows` among the fit rows."""

    pool_rows: slice
    _predictions: list[np.ndarray] = field(default_factory=list)
    _records: list[tuple[float, ...]] = field(default_factory=list)

    def record_round(self, features: rounds.TextMetaFeatures, proba: np.ndarray) -> None:
        """Append the round in which the ranker saw `features` and returned `proba`."""
        predictions, confidence = proba[self.pool_rows].argmax(1), proba[self.pool_rows].max(1)
        if features.round_index and len(predictions):
            votes = features.scores[:, :, self.pool_rows].sum(axis=1).argmax(axis=2)
            n_changed = (predictions != self._predictions[-1]).sum()
            means = float(confidence.mean()), float(np.log(confidence).mean())
            self._records.append((n_changed, (votes == predictions).mean(), *means))
        self._predictions.append(predictions)

    @property
    def settling_rounds(self) -> np.ndarray:
        """(n_pool,) the round after which each row's label did not change; -1 without rounds."""
        if not self._records:
            return np.full(len(self._predictions[0]), -1)
        is_final = np.array(self._predictions[1:]) == self._predictions[-1]
        return len(is_final) + 1 - is_final[::-1].cumprod(axis=0).sum(axis=0)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each round after round 0, as in `CoMetClassifier.history_`."""
        numbers, settled = np.arange(1, len(self._records) + 1), self.settling_rounds[:, None]
        counts = {"n_added": (settled == numbers).sum(0), "n_pool": (settled > numbers).sum(0)}
        statistics = pd.DataFrame(self._records, columns=_HISTORY_COLUMNS)
        return pd.DataFrame({"round": numbers} | counts).join(statistics)


class TextCoTraining:
    """The rounds on one table. The constructor runs them.

    Parameters
    ----------
    features : of the labeled rows and then the pool, without weak labels
    class_features : for each text, the features of the class descriptions

    Attributes
    ----------
    labeled_indices : the labeled rows that the rounds use. Duplicates would confirm each other
    proba : (len(labeled_indices) + n_pool, n_classes) the last round's probabilities
    """

    def __init__(
        self,
        features: RowFeatures,
        class_features: list[TextFeatures],
        targets: FoldTargets,
        weak_labeler: TabularWeakLabeler | None,
        ranker: TextRanker,
        n_rounds: int,
    ) -> None:
        self.labeled_indices = labeled = np.flatnonzero(targets.distinct_mask)[:MAX_ROUND_LABELS]
        self._fit_indices = np.append(labeled, np.arange(len(targets), len(features)))
        self._features, self._class_features = features, class_features
        self._weak_labeler, self._ranker, self._n_rounds = weak_labeler, ranker, n_rounds
        self._fold_indices = targets.fold_indices[labeled]
        self._class_indices = targets.class_indices[labeled]
        self.history = TextHistory(slice(len(labeled), None))
        task = self._create_task(self._view_set)
        for meta_features, proba in rounds.iterate_rounds(task, self._score_function, n_rounds):
            self.history.record_round(meta_features, proba)
        self.proba = proba

    @cached_property
    def _view_set(self) -> ViewSet:
        return ViewSet(take_rows(self.get_features(None), self._fit_indices), self._class_features)

    @cached_property
    def _score_function(self) -> rounds.ScoreFunction:
        return self._ranker.create_score_function(self._n_rounds)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached views, which are most of the memory, and the torch network."""
        omitted = ("_view_set", "_score_function")
        return {name: value for name, value in vars(self).items() if name not in omitted}

    def get_features(self, hidden_fold: int | None) -> RowFeatures:
        """Return all rows' features, with weak labels that leak no label of `hidden_fold`."""
        weak_labels = self._weak_labeler.predict_table(hidden_fold) if self._weak_labeler else None
        return replace(self._features, weak_labels=weak_labels)

    def _create_task(self, view_set: ViewSet, hidden_fold: int | None = None) -> rounds.TextTask:
        """Fit `view_set` to the labels outside `hidden_fold`."""
        rows = np.flatnonzero(self._fold_indices != hidden_fold)
        n_classes = len(self._class_features[0].class_mentions)
        return rounds.TextTask(view_set, KnownLabels(rows, self._class_indices[rows], n_classes))

    def predict_proba(self, features: RowFeatures) -> np.ndarray:
        """Rerun the rounds with `features` as query rows, so that none depends on another."""
        task = self._create_task(self._view_set.with_query_rows(features))
        proba = rounds.compute_final_proba(task, self._score_function, self._n_rounds)
        return proba[len(self._fit_indices) :]

    @cached_method
    def predict_folds(self) -> list[np.ndarray]:
        """Return the equivalent of `proba` for each fold, from a run without that fold's labels.

        Leaving one label out of the last round would leak: by then it has propagated to its
        neighbors, which propagate it back.
        """
        score, view_sets = self._score_function, [self._view_set] * N_FOLDS
        if self._weak_labeler:
            weak_labels = map(self._weak_labeler.predict_table, range(N_FOLDS))
            views = (WeakLabelView(log_ratios[self._fit_indices]) for log_ratios in weak_labels)
            view_sets = list(map(self._view_set.with_view, views))

        def run_fold(fold: int) -> np.ndarray:
            task = self._create_task(view_sets[fold], fold)
            return rounds.compute_final_proba(task, score, self._n_rounds)

        return parallel_map(run_fold, range(N_FOLDS))
