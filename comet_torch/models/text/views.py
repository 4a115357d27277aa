"""The views of the text model: embeddings, TF-IDF, keywords, the other columns and weak labels.

Each view has a few learners, which score every row for every class. *Static* scores come from the
class descriptions and the known labels. *Iterative* scores come from the previous round's
probabilities. Each is (n_rows, n_classes) and has a scale of about 1.

No score of a row uses that row's own label, so no label can confirm itself. All statistics are
computed on the fit rows, so that query rows affect nothing.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from comet_torch.models.text.features import RowFeatures, TextFeatures, compute_segment_maxima
from comet_torch.models.text.kernels import CosineKernel, GaussianKernel, Matrix
from comet_torch.utils.parallel import parallel_map

N_STATIC_SCORES, N_ITERATIVE_SCORES = 6, 4  # The most that a view may have.
#: Checkpoints store these strings, and are rejected if they differ. Do not reword them.
STORED_SCORE_NAMES = (
    "kernels: name, name among rows, ridge, ridge from the name, nearest label, typical label",
    "kernels, moving: class mean, ridge, neighbours, ridge on the mistakes",
    "keywords: mention, mention among rows, best odds, best gain, naive Bayes",
    "keywords, moving: best odds, best gain, naive Bayes",
    "opinion: log odds, bounded log odds",
)
_LABEL_RIDGE_PENALTY = 0.5
_PRIOR_ROW_COUNT = 2  # Smooths a word's class distribution toward the class priors.


class ViewKind(IntEnum):
    """The kinds of view. The shapes of a ranker's weights depend on these values."""

    EMBEDDING = 0
    TFIDF = 1
    KEYWORDS = 2
    TABULAR = 3
    WEAK_LABELS = 4


@dataclass(frozen=True)
class KnownLabels:
    """The labels that the rounds may use: `class_indices` of the fit rows at `row_indices`."""

    row_indices: np.ndarray
    class_indices: np.ndarray
    n_classes: int

    def __len__(self) -> int:
        return len(self.row_indices)

    @cached_property
    def Y(self) -> np.ndarray:
        """The (n_labels, n_classes) one-hot labels."""
        return np.eye(self.n_classes, dtype=np.float32)[self.class_indices]

    def clamp(self, proba: np.ndarray) -> np.ndarray:
        """Return a copy of the (n_rows, n_classes) `proba` that is one-hot in the labeled rows."""
        proba = proba.copy()
        proba[self.row_indices] = self.Y
        return proba

    def count_other_labels(self, n_rows: int) -> np.ndarray:
        """Return the (n_rows, n_classes) label counts, without each row's own label."""
        return self.Y.sum(axis=0) - self.clamp(np.zeros((n_rows, self.n_classes), np.float32))


class ViewScorer(NamedTuple):
    """A view's learners, fitted to the known labels.

    `compute_iterative_scores` takes the (n_fit_rows, n_classes) probabilities of the fit rows.
    """

    static_scores: list[np.ndarray]
    compute_iterative_scores: Callable[[np.ndarray], list[np.ndarray]]


class View(Protocol):
    """One representation of the rows, with all that can be computed from it without a label."""

    @property
    def kind(self) -> ViewKind:
        """What the ranker is told of the view."""

    def with_query_rows(self, rows: RowFeatures) -> View:
        """Return a copy with `rows` appended. They are scored, and affect no other row."""

    def fit(self, labels: KnownLabels) -> ViewScorer:
        """Fit the view's learners to `labels`. The view itself does not change."""


@dataclass(frozen=True)
class KernelView:
    """Class means, ridge regressions and nearest neighbors, on the matrix that `select` returns."""

    kind: ViewKind
    select: Callable[[RowFeatures], Matrix]
    kernel: CosineKernel

    def with_query_rows(self, rows: RowFeatures) -> Self:
        return replace(self, kernel=self.kernel.with_query_rows(self.select(rows)))

    def fit(self, labels: KnownLabels) -> ViewScorer:
        kernel, rows, Y = self.kernel, labels.row_indices, labels.Y
        name_scores, similarities = kernel.class_similarities, kernel.fit_similarities[:, rows]
        # The hat matrix gives each row a ridge prediction from the other labeled rows.
        identity = np.eye(len(labels), dtype=np.float32)
        inverse = np.linalg.inv(similarities[rows] + (1 + _LABEL_RIDGE_PENALTY) * identity)
        hat = similarities @ inverse
        hat[rows] = identity - inverse / inverse.diagonal()[:, None]

        ridge = hat @ (Y - Y.sum(axis=0) / max(len(Y), 1))
        ridge_with_name_prior = name_scores + ridge - hat @ name_scores[rows]
        offsets = np.append(0, np.bincount(labels.class_indices, minlength=Y.shape[1]).cumsum())
        nearest = compute_segment_maxima(similarities.T[labels.class_indices.argsort()], offsets).T
        average = (similarities @ Y + name_scores) / (labels.count_other_labels(len(hat)) + 1)
        static_scores = [
            3 * name_scores,
            _standardize(name_scores, kernel.n_fit_rows, axis=0),
            5 * ridge,
            _standardize(ridge_with_name_prior, kernel.n_fit_rows, axis=None),
            3 * nearest,
            4 * average,
        ]
        return ViewScorer(static_scores, partial(self._compute_scores, labels, hat))

    def _compute_scores(
        self, labels: KnownLabels, hat: np.ndarray, proba: np.ndarray
    ) -> list[np.ndarray]:
        """Score by the class means, a ridge, the neighbors, and a ridge on the label residuals."""
        kernel, class_priors = self.kernel, proba.mean(axis=0)
        sums = kernel.fit_similarities @ proba
        squared_norms = ((sums[: len(proba)] + proba) * proba).sum(axis=0)
        ridge = kernel.predict_ridge(proba - class_priors)
        votes = np.einsum("nj,njk->nk", kernel.neighbor_weights, proba[kernel.neighbor_indices])
        residuals = hat @ (labels.Y - class_priors - ridge[labels.row_indices])
        mean_cosines = sums / np.sqrt(squared_norms.clip(1e-2))
        return [3 * mean_cosines, 3 * ridge, np.log(votes + 0.02) / 2 + 1, 5 * residuals]


@dataclass(frozen=True)
class KeywordView:
    """Two decision lists and naive Bayes, on the rarest words of the text at `text_index`."""

    text_index: int
    keywords: sparse.csr_array
    class_mentions: np.ndarray
    n_fit_rows: int
    kind = ViewKind.KEYWORDS

    def with_query_rows(self, rows: RowFeatures) -> Self:
        text = rows.texts[self.text_index]
        mentions = np.vstack([self.class_mentions, text.class_mentions])
        keywords = sparse.vstack([self.keywords, text.keywords])
        return replace(self, keywords=keywords, class_mentions=mentions)

    def fit(self, labels: KnownLabels) -> ViewScorer:
        # An *occurrence* is one keyword of one row. `offsets` has each row's first occurrence.
        mentions, ones, offsets = self.class_mentions, self.keywords.data, self.keywords.indptr
        vocabulary, word_indices = np.unique(self.keywords.indices, return_inverse=True)
        n_rows, n_fit_rows = len(mentions), self.n_fit_rows
        row_words = sparse.csr_array((ones, word_indices, offsets), (n_rows, len(vocabulary)))
        word_rows = row_words[:n_fit_rows].T
        row_sums = sparse.csr_array((ones, np.arange(len(ones)), offsets), (n_rows, len(ones)))
        occurrence_rows = np.repeat(np.arange(n_fit_rows), np.diff(offsets[: n_fit_rows + 1]))

        def compute_scores(proba: np.ndarray) -> list[np.ndarray]:
            priors = (proba.sum(axis=0) + 1) / (proba.sum() + proba.shape[1])
            # For each occurrence, the class distribution of the other rows that have its word.
            word_proba = (word_rows @ proba + _PRIOR_ROW_COUNT * priors)[word_indices]
            word_proba[: len(occurrence_rows)] -= proba[occurrence_rows]
            word_proba /= word_proba @ np.ones((len(priors), 1), np.float32)
            best = np.maximum(compute_segment_maxima(word_proba, offsets), priors)
            log_ratios = row_sums @ np.log(np.divide(word_proba, priors, out=word_proba).clip(1e-6))
            return [np.log(best / priors), 4 * (best - priors), np.arcsinh(log_ratios) / 2]

        mention_scores = [3 * mentions, _standardize(mentions, n_fit_rows, axis=0)]
        label_scores = compute_scores(labels.clamp(np.zeros_like(mentions[:n_fit_rows])))
        return ViewScorer(mention_scores + label_scores, compute_scores)


@dataclass(frozen=True)
class WeakLabelView:
    """Another model's (n_rows, n_classes) `log_ratios`. That model has used the labels already."""

    log_ratios: np.ndarray
    kind = ViewKind.WEAK_LABELS

    def with_query_rows(self, rows: RowFeatures) -> WeakLabelView:
        assert rows.weak_labels is not None
        return WeakLabelView(np.vstack([self.log_ratios, rows.weak_labels]))

    def fit(self, labels: KnownLabels) -> ViewScorer:
        return ViewScorer([self.log_ratios / 2, np.tanh(self.log_ratios)], lambda _: [])


class ViewSet:
    """All `views` of the fit rows `rows`. Any number of runs with different labels can share it.

    Parameters
    ----------
    class_features : for each text, the features of the class descriptions
    """

    def __init__(self, rows: RowFeatures, class_features: Sequence[TextFeatures]) -> None:
        self.n_rows = self.n_fit_rows = len(rows)
        classes = RowFeatures(tuple(class_features))
        matrices = [text.tfidf for text in classes.texts] + [t.embeddings for t in classes.texts]
        self.has_class_names = any(x is not None and abs(x).sum() for x in matrices)

        def build_kernel_view(source: tuple[ViewKind, int]) -> View:
            kind, select = source[0], partial(_select_matrix, *source)
            if kind == ViewKind.TABULAR:
                return KernelView(kind, select, GaussianKernel(select(rows), len(classes)))
            return KernelView(kind, select, CosineKernel(select(rows), select(classes)))

        text_kinds = ViewKind.TFIDF, ViewKind.EMBEDDING
        sources = [(kind, index) for index in range(len(rows.texts)) for kind in text_kinds]
        sources.append((ViewKind.TABULAR, 0))
        sources = [source for source in sources if _select_matrix(*source, rows) is not None]
        self.views = parallel_map(build_kernel_view, sources)
        for index, text in enumerate(rows.texts):
            self.views.append(KeywordView(index, text.keywords, text.class_mentions, len(rows)))
        if rows.weak_labels is not None:
            self.views.append(WeakLabelView(rows.weak_labels))

    def with_query_rows(self, rows: RowFeatures) -> Self:
        """Return a copy with `rows` appended. They are scored, and affect no other row."""
        view_set = copy(self)
        view_set.views = parallel_map(lambda view: view.with_query_rows(rows), self.views)
        view_set.n_rows += len(rows)
        return view_set

    def with_view(self, new_view: View) -> Self:
        """Return a copy in which `new_view` replaces the view of its kind."""
        view_set = copy(self)
        view_set.views = [new_view if view.kind == new_view.kind else view for view in self.views]
        return view_set


def _select_matrix(kind: ViewKind, text_index: int, rows: RowFeatures) -> Matrix:
    """Return the matrix of `rows` for a kernel view of this `kind`, or None if there is none."""
    if kind == ViewKind.TABULAR:
        return rows.tabular
    text = rows.texts[text_index]
    return text.tfidf if kind == ViewKind.TFIDF else text.embeddings


def _standardize(scores: np.ndarray, n_fit_rows: int, axis: int | None) -> np.ndarray:
    """Return half the z-scores of `scores`, by the mean and variance of the fit rows."""
    fit_scores = scores[:n_fit_rows]
    return (scores - fit_scores.mean(axis=axis)) / (2 * np.sqrt(fit_scores.var(axis=axis) + 1e-6))
