"""Select the rows to label next: a random sample for evaluation, and active learning queries."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from comet_torch.annotations.history import LabelProvenance, QueryStatus
from comet_torch.annotations.store import AnnotationStore
from comet_torch.metrics.intervals import MIN_SAMPLE_SIZE, SAMPLE_BASIS
lazy from comet_torch.metrics.assessment import Assessment

#: The size of a sample that replaces biased labels. Its interval is about 20 points wide.
REPLACEMENT_SAMPLE_SIZE = 40
# Queries are random until this fraction of all labels is in the evaluation set.
_EVALUATION_FRACTION = 1 / 3
_SAMPLE_STREAM = 1729  # Makes the sample independent of every other use of the seed.

#: Takes `row_count` and `excluded_mask`, and returns the indices of the rows to query.
type QueryStrategy = Callable[[int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class QueryBatch:
    """The rows to label next: those drawn at random, and those of the query strategy."""

    sample_indices: np.ndarray
    review_indices: np.ndarray


def find_rows_with_status(store: AnnotationStore, *statuses: QueryStatus) -> list[int]:
    """Return the unlabeled rows whose query status is one of `statuses`, in the store's order."""
    return [row for row, status in store.query_statuses.items() if status in statuses]


def get_queried_rows(store: AnnotationStore) -> set[int]:
    """Return the unlabeled rows that were queried, except those of an abandoned sample."""
    return {row for row, status in store.query_statuses.items() if status != QueryStatus.DROPPED}


def count_random_queries(query_count: int, labeled_count: int, evaluation_count: int) -> int:
    """Return how many of `query_count` queries must be random to keep the evaluation set large."""
    required_count = round(_EVALUATION_FRACTION * (labeled_count + query_count))
    return int(np.clip(max(MIN_SAMPLE_SIZE, required_count) - evaluation_count, 0, query_count))


def count_missing_sample_rows(assessment: Assessment | None) -> int:
    """Return how many more rows to sample, to confirm the user-selected labels or replace them."""
    if not assessment or assessment.n_sampled >= MIN_SAMPLE_SIZE:
        return 0
    sample_size = MIN_SAMPLE_SIZE if assessment.accuracy else REPLACEMENT_SAMPLE_SIZE
    return sample_size - assessment.n_sampled


def get_min_sample_size(assessment: Assessment | None) -> int:
    """Return the required sample size, which is larger if the user-selected labels are biased."""
    return REPLACEMENT_SAMPLE_SIZE if assessment and assessment.bias else MIN_SAMPLE_SIZE


def count_unfinished_labels(store: AnnotationStore) -> int:
    """Return the number of labels in an unfinished sample, which are treated as user-selected.

    The user may have skipped its hard rows. Fewer than `MIN_SAMPLE_SIZE` random labels are no
    sample in any case, and too few for a test of randomness, so the result is 0 for those.
    """
    has_sample = store.n_sampled >= MIN_SAMPLE_SIZE
    return store.count_labels(LabelProvenance.PARTLY_SAMPLED) if has_sample else 0


def count_valid_sample(
    store: AnnotationStore, fit_store: AnnotationStore, assessment: Assessment | None
) -> int:
    """Return the number of random labels in `store`, less those rejected after rows were removed.

    `assessment` comes from a fit on `fit_store`, which may be a few annotations behind `store`.
    """
    if not assessment:
        return store.n_sampled
    tested_count = fit_store.n_sampled - count_unfinished_labels(fit_store)
    return max(0, store.n_sampled - (tested_count - assessment.n_sampled))


def needs_sample_row(
    store: AnnotationStore,
    fit_store: AnnotationStore,
    assessment: Assessment | None,
    min_accuracy: float | None,
) -> bool:
    """Return whether a session's next query must be random.

    `assessment` comes from a fit on `fit_store`, which may be a few annotations behind `store`.
    """
    evaluation_count = count_valid_sample(store, fit_store, assessment)
    if evaluation_count < get_min_sample_size(assessment):
        return True
    if assessment:
        has_sample = assessment.evidence.basis == SAMPLE_BASIS
        if min_accuracy and has_sample and assessment.evidence.promise(min_accuracy).n_more_labels:
            return True
        user_selected_count = assessment.n_counted - assessment.n_sampled
        evaluation_count += max(0, user_selected_count - count_unfinished_labels(fit_store))
    return bool(count_random_queries(1, len(store.labels), evaluation_count))


def shuffle_unlabeled_rows(unlabeled_mask: np.ndarray, seed: int) -> np.ndarray:
    """Return the indices of the unlabeled rows in random order, so that a prefix is a sample."""
    rng = np.random.default_rng([seed, _SAMPLE_STREAM, int((~unlabeled_mask).sum())])
    return rng.permutation(np.flatnonzero(unlabeled_mask))


def select_queries(
    unlabeled_mask: np.ndarray,
    pending_mask: np.ndarray,
    sample_count: int,
    review_count: int,
    labeled_count: int,
    evaluation_count: int,
    query_strategy: QueryStrategy | None,
    seed: int,
    may_extend_sample: bool = True,
) -> QueryBatch:
    """Return `sample_count` random rows, and `review_count` rows from `query_strategy`.

    Some of the latter are random too if `evaluation_count` is too small a part of `labeled_count`
    and `may_extend_sample` is true. All are random without a `query_strategy`. The rows of an
    earlier sample, in `pending_mask`, are drawn first, or its hard rows would never be labeled.
    """
    random_count = 0 if query_strategy else review_count
    if query_strategy and sample_count < MIN_SAMPLE_SIZE and may_extend_sample:
        counts = (labeled_count + sample_count, evaluation_count + sample_count)
        random_count = count_random_queries(review_count, *counts)
    shuffled = shuffle_unlabeled_rows(unlabeled_mask, seed)
    shuffled = shuffled[np.argsort(~pending_mask[shuffled], kind="stable")]
    sample_indices = shuffled[: sample_count + random_count]
    if query_strategy is None or random_count == review_count:
        return QueryBatch(sample_indices, sample_indices[:0])
    excluded_mask = ~unlabeled_mask
    excluded_mask[sample_indices] = True
    return QueryBatch(sample_indices, query_strategy(review_count - random_count, excluded_mask))
