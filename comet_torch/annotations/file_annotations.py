"""The annotations in one file: those that it stores, those entered since, and their provenance.

The *primary file* is the one that the user named. A `row` is a row of the primary file, and a
`file_row` is one of the file that is being read.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import pdtr

from comet_torch.annotations import annotated_file
from comet_torch.annotations.annotated_file import AnnotatedFile, UnmatchedLabel
from comet_torch.annotations.file_names import get_prediction_source
from comet_torch.annotations.history import (
    NO_LABEL,
    History,
    LabelProvenance,
    QueryStatus,
    RowState,
    get_current_annotations,
    get_last_time,
)
from comet_torch.annotations.legacy import has_inferred_time
from comet_torch.annotations.output_cells import CONFIRMED_PATTERN, read_comet_column
from comet_torch.annotations.output_metadata import OutputMetadata
from comet_torch.annotations.row_hashes import NOT_FOUND
from comet_torch.annotations.snapshots import is_sample_finished
from comet_torch.io.comet_columns import DOUBT_COLUMN, REVIEW_COLUMN
from comet_torch.metrics.intervals import MIN_SAMPLE_SIZE
from comet_torch.preprocessing.cells import match_pattern, match_value

_MIN_PASTED_ROWS = 20  # Fewer labels could all agree with any good model.
_MAX_MANUAL_ROWS = 250  # Nobody enters more labels without disagreeing with the model once.
_MIN_AGREEMENT, _SIGNIFICANCE_LEVEL = 0.95, 0.01
# A model may be underconfident, so only this fraction of its expected errors is assumed.
_ERROR_RATE_DISCOUNT = 0.5
_DEFAULT_CONFIDENCE = 0.8  # where comet_confidence was deleted
_MIN_CONFIDENCE_Z_SCORE = 3  # from which the rows are taken to be selected by their confidence


@dataclass(frozen=True)
class FileAnnotations:
    """The annotations of `file`, mapped to the rows of the primary file.

    Attributes
    ----------
    primary_row_indices : (n_file_rows,) each row's index in the primary file, or NOT_FOUND
    is_superseded : `file` has inferred states, and the primary file is from a later run
    """

    file: AnnotatedFile
    primary_row_indices: np.ndarray
    is_superseded: bool = False

    @cached_property
    def _written_hashes(self) -> np.ndarray:
        """(n_file_rows,) the class hashes of the target column when the file was written."""
        hashes = np.full(len(self.file), NO_LABEL, object)
        for file_row, state in self.file.metadata.states.items():
            if current := get_current_annotations(state.history):
                hashes[file_row] = current[0].class_hash
        return hashes

    @cached_property
    def labeled_mask(self) -> np.ndarray:
        """(n_file_rows,) True for the rows that had a label when the file was written."""
        return self._written_hashes != NO_LABEL

    @cached_property
    def verified_mask(self) -> np.ndarray:
        """(n_file_rows,) True where the user marked a label as checked, or it is inherited."""
        marks = read_comet_column(self.file.raw, REVIEW_COLUMN)
        checked_mask = match_value(marks, LabelProvenance.CHECKED.value)
        return checked_mask | self.inherited_provenances.astype(bool)

    @cached_property
    def inherited_provenances(self) -> np.ndarray:
        """(n_file_rows,) the provenance of each label that predates a run of `predict`, or None.

        A model agrees with the labels that it was trained on, so these would look pasted.
        """
        file, provenances = self.file, np.full(len(self.file), None)
        path = get_prediction_source(file.path)
        if not (path and file.metadata.is_prediction and file.target_hashes.any()):
            return provenances
        with suppress(ValueError, OSError):  # The labels are then tested like any others.
            target, options = file.raw.target_name, file.raw.options.select_shared_options()
            source = AnnotatedFile(path, annotated_file.read_annotated_cells(path, target, options))
            indices = file.match_file_rows(source)
            marks = read_comet_column(source.raw, REVIEW_COLUMN)
            mask = (indices != NOT_FOUND) & (source.target_hashes == file.target_hashes[indices])
            provenances[indices[mask]] = LabelProvenance.CHECKED
            for provenance in (LabelProvenance.COPIED, LabelProvenance.PROGRAM):
                provenances[indices[mask & match_value(marks, provenance.value)]] = provenance
        return provenances

    @cached_property
    def query_statuses(self) -> dict[int, QueryStatus]:
        """The stored query statuses, by row."""
        return {row: s.query_status for _, row, s in self._iter_states() if s.query_status}

    def _iter_states(self) -> Iterator[tuple[int, int, RowState]]:
        """Yield the file row, the row and the stored state of each row that has a match."""
        for file_row, state in self.file.metadata.states.items():
            if (row := int(self.primary_row_indices[file_row])) != NOT_FOUND:
                yield file_row, row, state

    def iter_histories(self) -> Iterator[tuple[int, History]]:
        """Yield each row's stored history, updated by edits of comet_doubt and comet_review."""
        if not self.file.metadata.states:
            return
        doubt_cells = read_comet_column(self.file.raw, DOUBT_COLUMN)
        confirmed_mask = match_pattern(doubt_cells, CONFIRMED_PATTERN)
        for file_row, row, state in self._iter_states():
            if state.history:
                *earlier, last = state.history
                is_unchanged = self.file.target_hashes[file_row] == last.class_hash
                if is_unchanged and confirmed_mask[file_row]:
                    last = replace(last, is_confirmed=True)
                if last.provenance == LabelProvenance.COPIED and self.verified_mask[file_row]:
                    last = replace(last, provenance=LabelProvenance.CHECKED)
                yield row, (*earlier, last)

    def find_edits(self, histories: Mapping[int, History]) -> dict[int, set[str]]:
        """Return, by row, the class hashes in the target column that `histories` do not record."""
        hashes, source_id = self.file.target_hashes, self.file.source_id
        edited_mask = hashes != self._written_hashes
        rows = {row for row, h in histories.items() if any(a.source_id == source_id for a in h)}
        rows |= set(self.primary_row_indices[edited_mask].tolist()) - {NOT_FOUND}
        edits = {}
        for row in sorted(rows):
            file_rows = self._find_copies(row)
            seen = self.get_last_seen_hashes(row, histories.get(row, ()))
            if entered := {hashes[file_row] for file_row in file_rows if edited_mask[file_row]}:
                # A label in one copy of a row takes precedence over a blank in another.
                edits[row] = (entered - {NO_LABEL} or entered) - seen
            # An annotation with an inferred time may have come from this file's review page.
            elif not all(has_inferred_time(a) for a in histories[row] if a.source_id == source_id):
                current = set(hashes[file_rows])  # It may have been changed, read and reverted.
                edits[row] = set() if current & seen else current
        return {row: new_hashes for row, new_hashes in edits.items() if new_hashes}

    @cached_property
    def _sorted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The permutation that sorts `primary_row_indices`, and the sorted indices."""
        order = self.primary_row_indices.argsort(kind="stable")
        return order, self.primary_row_indices[order]

    def _find_copies(self, row: int) -> list[int]:
        """Return the file rows that match `row`."""
        order, sorted_indices = self._sorted_rows
        return order[slice(*sorted_indices.searchsorted([row, row + 1]))].tolist()

    def get_last_seen_hashes(self, row: int, history: History) -> set[str]:
        """Return the class hashes that this file's target was last known to show for `row`."""
        states, file_rows = self.file.metadata.states, self._find_copies(row)
        written_time = get_last_time(a for i in file_rows if i in states for a in states[i].history)
        from_file = [a for a in history if a.source_id == self.file.source_id]
        if (last_time := get_last_time(from_file)) > written_time:
            return {a.class_hash for a in from_file if a.logical_time == last_time}
        return set(self._written_hashes[file_rows])

    def find_unmatched_labels(self) -> list[UnmatchedLabel]:
        """Return the file's labels on rows that the primary file lacks."""
        mask = (self.primary_row_indices == NOT_FOUND) & (self.file.target_hashes != NO_LABEL)
        return [self.file.describe_unmatched_label(i) for i in np.flatnonzero(mask).tolist()]


def infer_provenances(
    new_hashes: Mapping[int, str],
    output: FileAnnotations,
    unsolicited: LabelProvenance,
    histories: Mapping[int, History],
) -> dict[int, LabelProvenance]:
    """Return the provenance of each row's first label in `new_hashes`, from what `output` showed.

    `unsolicited` is the provenance for a row that has a prediction in `output` and was not queried.
    """
    metadata, statuses = output.file.metadata, output.query_statuses
    if not metadata.is_output:
        return dict.fromkeys(new_hashes, LabelProvenance.USER_SELECTED)
    rows = np.array(list(new_hashes), int)
    file_rows = _find_output_rows(output, rows)
    predicted_mask = (file_rows != NOT_FOUND) & metadata.predicted_mask[file_rows]
    queried_mask = np.isin(rows, [row for row, s in statuses.items() if s != QueryStatus.DROPPED])
    drawn_rows = [row for row, status in statuses.items() if status.is_random]
    blank_rows = (row for row in drawn_rows if not get_current_annotations(histories.get(row, ())))
    is_finished = is_sample_finished(len(set(blank_rows).difference(new_hashes)), len(drawn_rows))
    provenances = np.full(len(rows), LabelProvenance.USER_SELECTED, object)
    provenances[predicted_mask], provenances[queried_mask] = unsolicited, LabelProvenance.REVIEWED
    sampled = LabelProvenance.SAMPLED if is_finished else LabelProvenance.PARTLY_SAMPLED
    provenances[np.isin(rows, drawn_rows)] = sampled

    predictions, confidence = metadata.class_hashes[file_rows], metadata.confidence[file_rows]
    visible_mask = predicted_mask & (predictions != NO_LABEL) & ~output.verified_mask[file_rows]
    agreement_mask = visible_mask & (predictions == np.array(list(new_hashes.values()), object))
    marked_mask, unmarked_mask = visible_mask & queried_mask, visible_mask & ~queried_mask
    is_calibrated = output.labeled_mask.sum() >= MIN_SAMPLE_SIZE
    # A paste includes the queried rows, unless the user has disagreed on one of those.
    paste_mask = visible_mask if agreement_mask[marked_mask].all() else unmarked_mask
    if unmarked_mask.sum() >= _MIN_PASTED_ROWS and agreement_mask[unmarked_mask].all():
        # These may be pasted. Training on them is harmless if they are correct, but they are
        # excluded from evaluation.
        provenances[paste_mask] = LabelProvenance.CHECKED
    tests = [(marked_mask, marked_mask), (unmarked_mask, paste_mask), (paste_mask, paste_mask)]
    for tested_mask, affected_mask in tests:
        if _is_pasted(agreement_mask[tested_mask], confidence[tested_mask], metadata):
            # A model with few labels is underconfident, so agreement on the rows that it queried
            # does not prove a paste. Those labels are used for training, but not for evaluation.
            is_mostly_unmarked = unmarked_mask[tested_mask].sum() > marked_mask[tested_mask].sum()
            is_proven = is_mostly_unmarked or is_calibrated
            provenance = LabelProvenance.COPIED if is_proven else LabelProvenance.CHECKED
            provenances[affected_mask & agreement_mask] = provenance
    inherited = output.inherited_provenances[file_rows]
    inherited_mask = (file_rows != NOT_FOUND) & inherited.astype(bool)
    return dict(zip(new_hashes, np.where(inherited_mask, inherited, provenances), strict=True))


def _find_output_rows(output: FileAnnotations, rows: np.ndarray) -> np.ndarray:
    """Return a file row of `output` for each of the `rows`, or NOT_FOUND."""
    indices = output.primary_row_indices
    # The last element absorbs the assignments to NOT_FOUND.
    file_rows = np.full(max(indices.max(), rows.max(initial=0)) + 2, NOT_FOUND)
    file_rows[indices] = np.arange(len(indices))
    return file_rows[rows]


def _is_pasted(agreement_mask: np.ndarray, confidence: np.ndarray, output: OutputMetadata) -> bool:
    """Return whether new labels agree with the predictions more often than a person's would.

    `confidence` is the model's on the same rows, and is compared with that on all rows of `output`.
    """
    n_rows, n_disagreements = len(agreement_mask), int((~agreement_mask).sum())
    if n_rows < _MIN_PASTED_ROWS or agreement_mask.mean() < _MIN_AGREEMENT:
        return False
    confidence = np.nan_to_num(confidence, nan=_DEFAULT_CONFIDENCE)
    if pdtr(n_disagreements, _ERROR_RATE_DISCOUNT * (1 - confidence).sum()) < _SIGNIFICANCE_LEVEL:
        return True
    visible_mask = output.predicted_mask & (output.class_hashes != NO_LABEL)
    population = np.nan_to_num(output.confidence[visible_mask], nan=_DEFAULT_CONFIDENCE)
    standard_error = population.std() * np.sqrt(max(0, 1 / n_rows - 1 / len(population))) + 1e-6
    is_selected = confidence.mean() - population.mean() > _MIN_CONFIDENCE_Z_SCORE * standard_error
    is_bulk = n_rows == len(population) or n_rows > _MAX_MANUAL_ROWS
    return not n_disagreements and bool(is_selected or is_bulk)
