"""A binary co-training problem, and the learners' state after each round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from comet_torch.learners.logistic import LogisticFit, fit_logistic

# Fits the custom learners to (rows, labels), and returns their (2, n_rows) logits.
type LogitFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class EnsemblePredictions:
    """The supervised ensemble's predictions of one class.

    Attributes
    ----------
    proba : (n_rows,) the calibrated probability
    blended_proba : (n_rows,) `proba` blended with the teacher's
    member_scores : (n_members, n_rows) each base estimator's standardized score
    member_weights : (n_members,)
    member_aucs : (n_members,) out of fold, on the labeled rows
    """

    proba: np.ndarray
    blended_proba: np.ndarray
    member_scores: np.ndarray
    member_weights: np.ndarray
    member_aucs: np.ndarray


@dataclass(frozen=True)
class Problem:
    """All inputs of co-training one binary target. They include no hidden label and no test row.

    Attributes
    ----------
    views : two (n_rows, n_features) matrices, each with its intercept column
    values : (n_rows, n_encoded) the encoded table, for distances
    initial_labels : (n_labeled,) 0 or 1. The labeled rows come first in the table.
    pool : (n_pool,) indices of the rows that may be pseudo-labeled, in random order
    dataset_features : the dataset meta-features that need no labels
    teacher : returns the teacher's (n_rows,) probabilities. The first call is slow.
    ensemble : likewise returns the ensemble's predictions, if the preset has one
    custom_logits : fits custom learners. The logistic ones then serve only the look-ahead.
    """

    views: tuple[np.ndarray, ...]
    values: np.ndarray
    initial_labels: np.ndarray
    pool: np.ndarray
    dataset_features: dict[str, float]
    teacher: Callable[[], np.ndarray]
    ensemble: Callable[[], EnsemblePredictions] | None = None
    custom_logits: LogitFunction | None = None

    @property
    def n_labeled(self) -> int:
        return len(self.initial_labels)

    @cached_property
    def prior(self) -> float:
        """The fraction of class 1 among the labeled rows."""
        return float(self.initial_labels.mean())


@dataclass(frozen=True)
class State:
    """The labeled set and the fitted learners after `round` rounds.

    Attributes
    ----------
    rows, labels : (n_labeled,) the labeled rows, followed by the pseudo-labeled ones
    pool : (n_pool,) the rows that are still unlabeled
    logits : (2, n_rows) each view's score for every row of the table
    linear_logits : the logistic learners' `logits`, which differ only with custom learners
    earlier_states : the states of round 0 and of the previous round. It is empty in round 0.
    """

    problem: Problem
    round: int
    rows: np.ndarray
    labels: np.ndarray
    pool: np.ndarray
    learners: tuple[LogisticFit, ...]
    logits: np.ndarray
    linear_logits: np.ndarray
    earlier_states: tuple[State, ...] = ()

    @property
    def first(self) -> State:
        return self.earlier_states[0] if self.earlier_states else self

    @property
    def previous(self) -> State:
        return self.earlier_states[-1] if self.earlier_states else self

    @classmethod
    def from_problem(cls, problem: Problem) -> State:
        """Return the state of round 0, fitted to the labeled rows alone."""
        rows, labels = np.arange(problem.n_labeled), problem.initial_labels
        fitted = _fit_learners(problem, rows, labels, None)
        return cls(problem, 0, rows, labels, problem.pool, *fitted)

    def add_pseudo_labels(self, new_rows: np.ndarray, new_labels: np.ndarray) -> State:
        """Return the next round's state, with both learners refitted exactly."""
        earlier = (self.first, replace(self, earlier_states=()))
        if not len(new_rows):
            return replace(self, round=self.round + 1, earlier_states=earlier)
        rows, labels = np.append(self.rows, new_rows), np.append(self.labels, new_labels)
        unlabeled_mask = np.ones(self.logits.shape[1], bool)
        unlabeled_mask[new_rows] = False
        pool = self.pool[unlabeled_mask[self.pool]]
        fitted = _fit_learners(self.problem, rows, labels, self.learners)
        return State(self.problem, self.round + 1, rows, labels, pool, *fitted, earlier)


def _fit_learners(
    problem: Problem, rows: np.ndarray, labels: np.ndarray, previous: tuple[LogisticFit, ...] | None
) -> tuple[tuple[LogisticFit, ...], np.ndarray, np.ndarray]:
    """Return the fitted logistic learners, and the `logits` and `linear_logits` of a state."""
    learners, view_logits = [], []
    for index, view in enumerate(problem.views):
        initial_weights = previous[index].weights if previous else None
        learners.append(fit_logistic(view[rows], labels, initial_weights))
        view_logits.append(view @ learners[-1].weights.astype(np.float32))
    linear_logits = np.stack(view_logits)
    logits = problem.custom_logits(rows, labels) if problem.custom_logits else linear_logits
    return tuple(learners), logits, linear_logits
