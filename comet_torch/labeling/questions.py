"""Select the row that a session shows next, and decide the provenance of its annotation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from comet_torch.annotations.history import SKIPPED_STATUSES, LabelProvenance, QueryStatus
from comet_torch.annotations.journal import SampleBaseline
from comet_torch.annotations.loading import describe_conflict
from comet_torch.annotations.row_hashes import NOT_FOUND
from comet_torch.annotations.store import AnnotationStore
from comet_torch.labeling import queries
from comet_torch.labeling.background import BackgroundFit
from comet_torch.labeling.predictions import Prediction

# The predictions for the next rows of the sample are hidden: at most this many, or this fraction.
_MAX_RESERVED_COUNT, _MAX_RESERVED_FRACTION = 60, 0.2


@dataclass(frozen=True)
class SessionQuestion:
    """A row to show for annotation.

    Attributes
    ----------
    is_sample : the row was drawn at random. It then has no `prediction`
    label : the row's current label
    conflict : a description of the row's labels and their sources, if they disagree
    is_opened : the user requested this row
    """

    row: int
    is_sample: bool = False
    label: str | None = None
    prediction: Prediction | None = None
    conflict: str | None = None
    is_opened: bool = False


class QuestionSelector:
    """Interleaves random rows with active learning queries. It is not thread-safe.

    Attributes
    ----------
    baseline : the state of the table when the random order was drawn
    min_accuracy : random rows come first while a larger sample would keep more rows at this value
    """

    def __init__(self, store: AnnotationStore, seed: int, min_accuracy: float | None) -> None:
        self._seed, self.min_accuracy = seed, min_accuracy
        self._current: SessionQuestion | None = None
        self._shown_sample_rows, self._shown_query_rows = set[int](), set[int]()
        self._pending_sample_rows = queries.find_rows_with_status(store, QueryStatus.SAMPLE)
        self._draw_random_order(store)

    def _draw_random_order(self, store: AnnotationStore) -> None:
        """Shuffle the unlabeled rows, and record the table that they represent in `baseline`."""
        self._random_order = queries.shuffle_unlabeled_rows(store.unlabeled_mask, self._seed)
        row_count = len(store.file.distinct_row_indices)
        self.baseline = SampleBaseline(row_count, store.n_unsolicited, 0.0)

    def remap_rows(self, store: AnnotationStore, new_indices: np.ndarray) -> None:
        """Switch to a reloaded `store`. `new_indices` has each old row's index in it.

        The random order is kept, so the reserved rows stay the same. New rows are inserted at
        random, so that it stays a uniform permutation.
        """

        def map_rows(rows: Iterable[int]) -> list[int]:
            indices = new_indices[np.fromiter(rows, int)]
            return indices[indices != NOT_FOUND].tolist()

        self._shown_sample_rows = set(map_rows(self._shown_sample_rows))
        self._shown_query_rows = set(map_rows(self._shown_query_rows))
        self._pending_sample_rows = queries.find_rows_with_status(store, QueryStatus.SAMPLE)
        order = np.array(map_rows(self._random_order), int)
        added_rows = np.setdiff1d(np.flatnonzero(store.unlabeled_mask), order)
        rng = np.random.default_rng([self._seed, len(added_rows)])
        insertion_indices = rng.integers(len(order) + 1, size=len(added_rows))
        self._random_order = np.insert(order, insertion_indices, rng.permutation(added_rows))
        self.baseline = replace(self.baseline, n_rows=len(store.file.distinct_row_indices))
        current, self._current = self._current, None
        if current and not current.conflict and not store.conflicts:
            if prediction := current.prediction:
                prediction = replace(prediction, similar_rows=map_rows(prediction.similar_rows))
            for row in map_rows([current.row]):
                self._current = replace(current, row=row, prediction=prediction)

    def _iter_random_rows(self, store: AnnotationStore) -> Iterator[int]:
        """Return the rows in sampling order, redrawn if it no longer represents the table.

        That happens once the user has selected many rows, or has undone such a selection.
        """
        is_undone = store.n_unsolicited < self.baseline.n_unsolicited
        if is_undone or not store.is_draw_valid(self.baseline):
            self._pending_sample_rows, self._current = [], None
            self._draw_random_order(store)
        return chain(self._pending_sample_rows, map(int, self._random_order))

    def get_reserved_rows(self, store: AnnotationStore) -> set[int]:
        """Return the unlabeled rows that are or will soon be sampled. They show no prediction."""
        count = min(_MAX_RESERVED_COUNT, int(_MAX_RESERVED_FRACTION * len(self._random_order)))
        upcoming = (row for row in self._iter_random_rows(store) if row not in store.labels)
        rows = {*islice(upcoming, count), *store.pending_sample_indices, *self._shown_sample_rows}
        return rows - store.labels.keys()

    def needs_sample_row(self, store: AnnotationStore, latest: BackgroundFit) -> bool:
        """Return whether the next question must be a random row."""
        assessment = latest.fit.assessment if latest.fit else None
        return queries.needs_sample_row(store, latest.store or store, assessment, self.min_accuracy)

    def get_next(self, store: AnnotationStore, latest: BackgroundFit) -> SessionQuestion | None:
        """Return the next question, which stays the same until it is answered."""
        random_rows = self._iter_random_rows(store)
        if not self._current or self._current.row in store.labels:
            self._current = self._select_next(store, latest, random_rows)
        if question := self._current:
            shown_rows = self._shown_sample_rows if question.is_sample else self._shown_query_rows
            shown_rows.add(question.row)
        return question

    def _select_next(
        self, store: AnnotationStore, latest: BackgroundFit, random_rows: Iterator[int]
    ) -> SessionQuestion | None:
        """Return a conflict if there is one, or else the first row neither labeled nor skipped."""
        for row in store.conflicts:
            return SessionQuestion(row, conflict=describe_conflict(store, row))
        questions: Iterator[SessionQuestion] = (SessionQuestion(row, True) for row in random_rows)
        if not self.needs_sample_row(store, latest):
            get_prediction, pending_count = latest.predictions.get, len(self._pending_sample_rows)
            queued = (SessionQuestion(r, prediction=get_prediction(r)) for r in latest.query_queue)
            questions = chain(islice(questions, pending_count), queued, questions)
        for question in questions:
            is_skipped = store.query_statuses.get(question.row) in SKIPPED_STATUSES
            if question.row not in store.labels and not is_skipped:
                return question
        return None

    def get_for_program(
        self, store: AnnotationStore, latest: BackgroundFit
    ) -> SessionQuestion | None:
        """Return a program's next question. It is never a row reserved for the sample."""
        reserved_rows = self.get_reserved_rows(store)
        excluded_rows = {*store.histories, *queries.get_queried_rows(store), *reserved_rows}
        for row in chain(latest.query_queue, map(int, self._random_order[::-1])):
            if row not in excluded_rows:
                self._shown_query_rows.add(row)
                return SessionQuestion(row, prediction=latest.predictions.get(row))
        return None

    def open_row(self, store: AnnotationStore, row: int) -> SessionQuestion:
        """Return a question on any `row`. A random row stays a sample whenever it is opened."""
        label, status = store.labels.get(row), store.query_statuses.get(row)
        if status and status.is_random:
            self._shown_sample_rows.add(row)
        conflict = describe_conflict(store, row) if row in store.conflicts else None
        is_sample = self.get_provenance(store, row) == LabelProvenance.SAMPLED
        name = label.name if label else None
        return SessionQuestion(row, is_sample, name, conflict=conflict, is_opened=True)

    def get_provenance(self, store: AnnotationStore, row: int) -> LabelProvenance:
        """Return the provenance that a person's annotation of `row` alone would have."""
        if row in store.histories:
            return LabelProvenance.CHECKED
        if row in self._shown_sample_rows:
            return LabelProvenance.SAMPLED
        is_queried = row in self._shown_query_rows or row in queries.get_queried_rows(store)
        return LabelProvenance.REVIEWED if is_queried else LabelProvenance.CHECKED

    def discard_current(self, row: int | None = None) -> None:
        """Discard the current question. If `row` is given, do so only if it is about that row."""
        if self._current and row in (None, self._current.row):
            self._current = None

    def repeat_question(self, store: AnnotationStore, row: int, was_sampled: bool) -> None:
        """Make `row` the current question, unless a conflict comes first."""
        is_sample = was_sampled and row not in store.histories
        self._current = None if store.conflicts else SessionQuestion(row, is_sample)
