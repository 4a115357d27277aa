"""The rounds on text, and the meta-features that the ranker sees in each.

In a round the views score every *candidate*, which is a row with a class. The ranker turns those
scores into probabilities, and the views learn from them in the next round. The meta-features
describe only agreement, and never contain a word of the text.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from comet_torch.models.text import views
from comet_torch.preprocessing.target_types import MULTICLASS

N_TEXT_ROUNDS = 4  # The rankers are trained with this many.
#: The stored names of the network, and of the two baselines that are trained on the same tasks.
NETWORK, FIXED_WEIGHTS, NO_ROUNDS = "network", "fixed_weights", "no_rounds"

_PRIOR_NAMES = ("share of the labels", "has no label", "share of the last round")
_MARGIN_NAMES = ("lead of the given class", "lead over the last round", "lead of the last round")
_SIZE_NAMES = ("labels", "classes", "labels a class", "rows a class")
_TASK_NAMES = (*_SIZE_NAMES, "is named", "views", "round 0", "round")
#: Checkpoints store these strings, and are rejected if they differ. Do not reword them.
STORED_FEATURE_NAMES = (*views.STORED_SCORE_NAMES, *_PRIOR_NAMES, *_MARGIN_NAMES, *_TASK_NAMES)
N_SCORES = views.N_STATIC_SCORES + views.N_ITERATIVE_SCORES
N_PRIOR_FEATURES, N_AGREEMENT_FEATURES = len(_PRIOR_NAMES), len(_MARGIN_NAMES) * N_SCORES
N_VIEW_FEATURES = N_AGREEMENT_FEATURES + len(views.ViewKind) + len(_TASK_NAMES)

_SHRINKAGE_ROW_COUNT = 10  # Agreement is shrunk as if this many more rows had shown none.
_MIN_PROBABILITY = 1e-12  # Smaller ones change nothing, and become slow denormal numbers.


@dataclass(frozen=True, kw_only=True)
class TextMetaFeatures:
    """The ranker's input in one round.

    Attributes
    ----------
    round_index : round 0 has only the class descriptions and the known labels
    view_kinds : (n_views,) each view's `ViewKind`
    scores : (n_views, N_SCORES, n_rows, n_classes) each learner's score of each candidate
    view_features : (n_views, N_VIEW_FEATURES) each learner's agreement with the known labels and
        with the previous round, the view's kind, and the task's size
    prior_features : (N_PRIOR_FEATURES, n_rows, n_classes) the frequency of the class, in the known
        labels and in the previous round
    previous_proba : (n_rows, n_classes) the previous round's probabilities
    n_fit_rows : the first rows, which learn from each other. Any others are query rows
    """

    round_index: int
    view_kinds: np.ndarray
    scores: np.ndarray
    view_features: np.ndarray
    prior_features: np.ndarray
    previous_proba: np.ndarray
    n_fit_rows: int


#: A ranker as a function, which returns the (n_rows, n_classes) logits of the candidates.
type ScoreFunction = Callable[[TextMetaFeatures], np.ndarray]


class TextTask:
    """The views of `view_set`, fitted to one set of `labels`."""

    def __init__(self, view_set: views.ViewSet, labels: views.KnownLabels) -> None:
        n_classes, n_labels = labels.n_classes, len(labels)
        self.labels, self.n_fit_rows = labels, view_set.n_fit_rows
        self._shape = view_set.n_rows, n_classes
        self._scorers = [view.fit(labels) for view in view_set.views]
        self._view_kinds = np.array([view.kind for view in view_set.views])
        counts = labels.count_other_labels(view_set.n_rows)
        smoothed_priors = (counts + 0.5) / (n_labels + n_classes / 2)
        self._label_priors = [np.log(smoothed_priors * n_classes), counts == 0]
        self._task_features = [
            np.log1p(n_labels) / 3,
            np.log(n_classes) / 2,
            np.log1p(n_labels / n_classes) / 2,
            np.log(self.n_fit_rows / n_classes) / 3,
            view_set.has_class_names,
            len(self._scorers) / 3,
        ]

    def compute_meta_features(self, round_index: int, proba: np.ndarray | None) -> TextMetaFeatures:
        """Return a round's meta-features, given the previous round's `proba`, if there was one."""
        n_classes, n_views = self.labels.n_classes, len(self._scorers)
        scores = np.zeros((n_views, N_SCORES, *self._shape), np.float32)
        round_priors = np.zeros(self._shape)
        for view_scores, scorer in zip(scores, self._scorers, strict=True):
            view_scores[: len(scorer.static_scores)] = scorer.static_scores
        if proba is None:
            proba = np.full(self._shape, 1 / n_classes, np.float32)
        else:
            fit_proba = self.labels.clamp(proba[: self.n_fit_rows])
            round_priors[:] = np.log(fit_proba.mean(axis=0) * n_classes + 0.02)
            for view_scores, scorer in zip(scores, self._scorers, strict=True):
                for index, score in enumerate(scorer.compute_iterative_scores(fit_proba)):
                    view_scores[views.N_STATIC_SCORES + index] = score
        round_features = [round_index == 0, min(round_index, N_TEXT_ROUNDS) / 2]
        task_features = np.tile([*self._task_features, *round_features], (n_views, 1))
        kinds = np.eye(len(views.ViewKind))[self._view_kinds]
        margins = self._compute_margins(scores, proba)
        return TextMetaFeatures(
            round_index=round_index,
            view_kinds=self._view_kinds,
            scores=scores,
            view_features=np.hstack([*margins, kinds, task_features], dtype=np.float32),
            prior_features=np.stack([*self._label_priors, round_priors], dtype=np.float32),
            previous_proba=proba,
            n_fit_rows=self.n_fit_rows,
        )

    def _compute_margins(self, scores: np.ndarray, proba: np.ndarray) -> list[np.ndarray]:
        """Return three (n_views, N_SCORES) mean margins, which measure each learner's agreement.

        They are of the known label over the average class, of the known label over the previous
        round's prediction `proba`, and of that prediction over the average class.
        """
        rows, Y, fit_proba = self.labels.row_indices, self.labels.Y, proba[: self.n_fit_rows]

        def compute_margin(rows: np.ndarray | slice, weights: np.ndarray) -> np.ndarray:
            flat_scores = scores[:, :, rows].reshape(*scores.shape[:2], -1)
            return np.arcsinh(flat_scores @ weights.ravel() / (len(weights) + _SHRINKAGE_ROW_COUNT))

        return [
            compute_margin(rows, Y - Y.sum(axis=0) / max(len(Y), 1)),
            compute_margin(rows, 3 * (Y - proba[rows])),
            compute_margin(slice(self.n_fit_rows), fit_proba - fit_proba.mean(axis=0)),
        ]


def iterate_rounds(
    task: TextTask, score: ScoreFunction, n_rounds: int
) -> Iterator[tuple[TextMetaFeatures, np.ndarray]]:
    """Yield the meta-features and (n_rows, n_classes) probabilities of rounds 0 to `n_rounds`."""
    proba = None
    for round_index in range(1 + n_rounds):
        features = task.compute_meta_features(round_index, proba)
        proba = MULTICLASS.compute_proba(score(features)).clip(_MIN_PROBABILITY)
        yield features, proba


def compute_final_proba(task: TextTask, score: ScoreFunction, n_rounds: int) -> np.ndarray:
    """Run the rounds, and return the probabilities of the last."""
    return deque(iterate_rounds(task, score, n_rounds), maxlen=1)[0][1]
