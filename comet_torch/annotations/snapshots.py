"""Snapshots of a table, from which a later run measures how much the table has changed.

A sample represents the rows that it was drawn from, and is valid only while those remain.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtr

#: Changes to this fraction of the rows can move the accuracy by as much, a third of its interval.
MAX_DRIFT = 0.03
# The shifts that count as MAX_DRIFT: two points of mean confidence, or an eighth of the rows moving
# to another class. Removing half of a thousand rows at random gives a quarter of either.
_MAX_CONFIDENCE_SHIFT, _MAX_CLASS_SHIFT = 0.02, 0.12
_MAX_BLANK_FRACTION = 0.1
_MAX_SUMMARY_CLASSES = 6
_SIGNIFICANCE_LEVEL = 0.05


def is_sample_finished(n_blank: int, sample_size: int) -> bool:
    """Return whether so few rows of a sample are blank that the labeled ones count as random."""
    return n_blank <= _MAX_BLANK_FRACTION * sample_size


def compute_changed_fraction(n_changed: float, n_rows: int) -> float:
    """Return `n_changed` as a fraction of `n_rows`. One row never counts, even in a small table."""
    return max(0.0, n_changed - 1) / max(1, n_rows)


@dataclass(frozen=True)
class PredictionSummary:
    """A model's mean confidence on some rows, and the fractions of its most frequent classes."""

    mean_confidence: float
    class_fractions: tuple[tuple[str, float], ...] = ()

    @classmethod
    def from_predictions(cls, confidence: np.ndarray, class_hashes: np.ndarray) -> Self:
        """Summarize predictions, one per row. An unknown `confidence` is NaN."""
        confidence = confidence[~np.isnan(confidence)]
        counts = Counter(class_hashes.tolist()).most_common(_MAX_SUMMARY_CLASSES)
        fractions = tuple((class_hash, count / len(class_hashes)) for class_hash, count in counts)
        return cls(float(confidence.mean()) if len(confidence) else np.nan, fractions)

    def measure_drift(self, confidence: np.ndarray, class_hashes: np.ndarray) -> float:
        """Return how far these predictions are from the summary, or NaN without `confidence`."""
        if not len(class_hashes):
            return 0.0
        shifts = (abs(old - (class_hashes == key).mean()) for key, old in self.class_fractions)
        class_shift = max(shifts, default=0) / _MAX_CLASS_SHIFT
        mean_confidence = self.from_predictions(confidence, class_hashes[:0]).mean_confidence
        confidence_shift = abs(mean_confidence - self.mean_confidence) / _MAX_CONFIDENCE_SHIFT
        return float(np.max([confidence_shift, class_shift]) * MAX_DRIFT)


@dataclass(frozen=True)
class SampleValidity:
    """How a table has changed since a sample was drawn from it.

    Attributes
    ----------
    drift : the change, as a fraction of the unlabeled rows
    has_removed_rows : unlabeled rows were removed, in a way that the predictions do not explain
    """

    drift: float = 0.0
    has_removed_rows: bool = False

    @property
    def is_valid(self) -> bool:
        """Whether the sample still represents the unlabeled rows."""
        return self.drift <= MAX_DRIFT


@dataclass(frozen=True)
class Lineage:
    """The files whose labels an output contains. Older outputs leave both fields empty.

    Attributes
    ----------
    input_name_hash : the `hash_file_name` of the input
    merged_file_hashes : one per large file that was fully merged, which is skipped until it changes
    """

    input_name_hash: str = ""
    merged_file_hashes: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class TableSnapshot:
    """A description of the table at the time when a labeling run wrote it.

    Attributes
    ----------
    n_rows, n_unlabeled, n_unassisted : its rows, those with no label, and those with an
        unassisted label
    prediction_summary : of the unlabeled rows, if there was a model
    validity : the changes before that run, since small changes accumulate
    column_tags : the `compute_column_tag` of each of the user's columns, unless there are too many
    target_hash : the `hash_column_name` of the target column
    """

    n_rows: int
    n_unlabeled: int
    n_unassisted: int
    prediction_summary: PredictionSummary | None
    validity: SampleValidity
    column_tags: frozenset[str] | None
    target_hash: str
    lineage: Lineage = Lineage()

    def has_selective_removal(self, n_rows_left: int, n_unassisted_left: int) -> bool:
        """Return whether rows with unassisted labels were removed more often than other rows.

        That happens when the user deletes the rows that the model got wrong.
        """
        if self.n_unassisted - n_unassisted_left <= max(1, MAX_DRIFT * self.n_unassisted):
            return False
        kept_fraction = min(1.0, n_rows_left / self.n_rows)
        return bool(bdtr(n_unassisted_left, self.n_unassisted, kept_fraction) < _SIGNIFICANCE_LEVEL)
