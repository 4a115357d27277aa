"""The progress curve: the steps that describe the current population of unlabeled rows.

A step is the model's mean confidence on the unlabeled rows. It changes without any learning when
rows are added or removed, when the user selects rows to label, or when queries deplete a rare
class. The curve restarts then.
"""

from collections import Counter
from collections.abc import Container

import numpy as np

from comet_torch.annotations import history, learning_curve
from comet_torch.annotations.history import History, LabelProvenance
from comet_torch.annotations.snapshots import MAX_DRIFT, compute_changed_fraction
from comet_torch.annotations.store import AnnotationStore
from comet_torch.labeling.fit import FitResult

# A few user-selected rows are tolerated. More can be a large fraction of a rare class.
_MAX_SELECTED_COUNT = 5
# A class is depleted if new labels took this many of its unlabeled rows and this fraction of them,
# at this multiple of the rate over all classes.
_MIN_DEPLETED_COUNT, _MIN_DEPLETED_FRACTION, _MIN_DEPLETION_RATIO = 10, 0.25, 3
_USER_SELECTED_PROVENANCES = frozenset(
    {LabelProvenance.USER_SELECTED, LabelProvenance.DECLARED_RANDOM, LabelProvenance.OUTDATED}
)


class ProgressCurve:
    """The steps of a labeling session. It is not thread-safe."""

    def __init__(self, store: AnnotationStore) -> None:
        self._restart(store, read_current_steps(store))
        if self._steps:  # The first fit then also checks the labels entered into the output.
            self._label_counts -= _count_labels(store, _find_previously_labeled_rows(store))

    def _restart(self, store: AnnotationStore, steps: list[learning_curve.ProgressStep]) -> None:
        """Continue from `steps`, and measure later changes relative to `store`."""
        self._steps, self._row_count = steps, len(store.file.distinct_row_indices)
        self._selected_count = len(_find_selected_rows(store))
        self._label_counts = _count_labels(store)
        self._class_count = len(self._label_counts)

    def _has_population_changed(self, store: AnnotationStore) -> bool:
        """Return whether the rows have changed since the restart, or a class has disappeared."""
        row_count = len(store.file.distinct_row_indices)
        return (
            compute_changed_fraction(abs(row_count - self._row_count), row_count) > MAX_DRIFT
            or abs(len(_find_selected_rows(store)) - self._selected_count) > _MAX_SELECTED_COUNT
            or len(_count_labels(store)) < self._class_count
        )

    def get_steps(self, store: AnnotationStore) -> list[learning_curve.ProgressStep]:
        """Return the steps that are valid for `store`, which may be newer than the last fit."""
        return [] if self._has_population_changed(store) else self._steps

    def add_fit(self, store: AnnotationStore, fit: FitResult) -> None:
        """Append the step of `fit`, which is a fit on `store`, after a restart if one is due."""
        label_counts = _count_labels(store)
        new_counts = label_counts - self._label_counts
        if not self.get_steps(store) or _has_depleted_class(new_counts, store, fit):
            self._restart(store, [])
        self._class_count = len(label_counts)
        if (step := fit.progress_step) and step.n_labels >= learning_curve.MIN_STEP_LABELS:
            self._steps = learning_curve.append_progress_step(self._steps, step)


def read_current_steps(
    store: AnnotationStore, fit: FitResult | None = None
) -> list[learning_curve.ProgressStep]:
    """Return the steps in comet_progress, or none if the population has changed since.

    `fit` is a fit on `store`. Without it, a depleted class is not detected.
    """
    file, metadata = store.file, store.file.metadata
    if not (steps := learning_curve.read_progress(file.raw)):
        return []
    retained_count = int(np.count_nonzero(metadata.present_mask[file.distinct_row_indices]))
    previous_count = metadata.snapshot.n_rows if metadata.snapshot else retained_count
    added_count = len(file.distinct_row_indices) - retained_count
    changed_count = added_count + abs(previous_count - retained_count)
    rows = [row for row, state in metadata.states.items() if _is_user_selected(state.history)]
    previously_selected = set(file.canonical_row_indices[rows].tolist())
    new_counts = _count_labels(store, _find_previously_labeled_rows(store))
    has_changed = (
        compute_changed_fraction(changed_count, int(store.unlabeled_mask.sum())) > MAX_DRIFT
        or len(_find_selected_rows(store) - previously_selected) > _MAX_SELECTED_COUNT
        or _has_depleted_class(new_counts, store, fit)
    )
    return [] if has_changed else steps


def _is_user_selected(annotations: History) -> bool:
    """Return whether a row is labeled, but neither from a valid sample nor from a query."""
    first = history.get_first_annotation(annotations)
    is_selected = first is not None and first.provenance in _USER_SELECTED_PROVENANCES
    return is_selected or history.is_unsolicited(annotations)


def _find_selected_rows(store: AnnotationStore) -> set[int]:
    """Return the labeled rows that come neither from a valid sample nor from a query."""
    return {row for row, annotations in store.histories.items() if _is_user_selected(annotations)}


def _find_previously_labeled_rows(store: AnnotationStore) -> set[int]:
    """Return the rows that had a label when the file was written as an output."""
    states = store.file.metadata.states
    rows = [row for row, state in states.items() if history.get_current_annotations(state.history)]
    return set(store.file.canonical_row_indices[rows].tolist())


def _count_labels(store: AnnotationStore, excluded_rows: Container[int] = ()) -> Counter[str]:
    """Return the number of labels of each class, outside `excluded_rows`."""
    return Counter(label.name for row, label in store.labels.items() if row not in excluded_rows)


def _has_depleted_class(
    new_counts: Counter[str], store: AnnotationStore, fit: FitResult | None
) -> bool:
    """Return whether `new_counts`, the new labels by class, took much of one class's rows."""
    if not fit or not (assessment := fit.assessment):
        return False
    unlabeled_count = len(store.file.distinct_row_indices) - len(store.labels)
    # A session predicts only a subset of the unlabeled rows.
    scale = unlabeled_count / max(1, len(assessment.evidence.confidence))
    overall_fraction = new_counts.total() / max(1, new_counts.total() + unlabeled_count)
    min_fraction = max(_MIN_DEPLETED_FRACTION, _MIN_DEPLETION_RATIO * overall_fraction)
    return any(
        count >= _MIN_DEPLETED_COUNT
        and count > min_fraction * (count + scale * metrics.n_predicted)
        for name, metrics in assessment.per_class.items()
        if (count := new_counts[name])
    )
