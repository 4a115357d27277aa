"""Decide whether each random sample still represents the table, and which rows are still queried.

`expire_samples` is the one rule for a labeling run, the review page and `Labeler`.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from comet_torch.annotations.file_annotations import FileAnnotations
from comet_torch.annotations.history import (
    DRAWN_PROVENANCES,
    NO_LABEL,
    SAMPLE_PROVENANCES,
    UNASSISTED_PROVENANCES,
    History,
    LabelProvenance,
    QueryStatus,
    apply_class_renames,
    get_current_annotations,
    get_first_annotation,
    get_first_provenance,
    has_unassisted_label,
    is_unsolicited,
    replace_first_class,
    replace_first_provenance,
)
from comet_torch.annotations.journal import JournalContents, JournalEntry, SampleBaseline
from comet_torch.annotations.merge import MergeResult
from comet_torch.annotations.row_hashes import NOT_FOUND
from comet_torch.annotations.snapshots import (
    MAX_DRIFT,
    PredictionSummary,
    SampleValidity,
    compute_changed_fraction,
)

# Selecting this fraction of one class's unlabeled rows moves its recall by about the half-width of
# the widest interval that is reported. That interval rests on 10 labels, so fewer rows never count.
_MAX_SELECTED_CLASS_FRACTION, _MIN_SELECTED_CLASS_ROWS = 0.25, 10
# If more of the unassisted annotations than this were changed, the classes have been redefined.
_MAX_CHANGED_FRACTION, _MIN_CHANGED_COUNT = 1 / 3, 10
_FULL_DRIFT = SampleValidity(drift=1.0)


@dataclass(frozen=True)
class SampleDraw:
    """What is known about the table since some unassisted annotations were made.

    Attributes
    ----------
    table_change : the rows added and removed since, plus all changes that earlier runs recorded
    n_unsolicited : the number of unsolicited labels at that time
    """

    table_change: SampleValidity = field(default_factory=SampleValidity)
    n_unsolicited: int = 0

    @classmethod
    def from_page(cls, baseline: SampleBaseline | None, n_rows: int) -> Self:
        """Return the draw of a sample from the review page, for a table that now has `n_rows`.

        The page stores no predictions, so every row that was added or removed counts.
        """
        if baseline is None:
            return cls()
        n_removed = max(baseline.removed_fraction * baseline.n_rows, baseline.n_rows - n_rows)
        n_added = n_rows - (baseline.n_rows - n_removed)
        drift = compute_changed_fraction(n_removed + n_added, n_rows)
        return cls(SampleValidity(drift), baseline.n_unsolicited)

    @classmethod
    def from_output(
        cls, output: FileAnnotations, unlabeled_mask: np.ndarray, histories: Mapping[int, History]
    ) -> Self:
        """Return the draw of the samples in `output`.

        `unlabeled_mask` and `histories` describe the primary file.
        """
        metadata, rows = output.file.metadata, output.primary_row_indices
        kept_mask = metadata.present_mask & (rows != NOT_FOUND) & output.file.canonical_mask
        earlier_rows = set(rows[kept_mask & output.labeled_mask].tolist())
        earlier_rows |= {row for row, _ in output.iter_histories()}
        n_unsolicited = sum(is_unsolicited(histories.get(row, ())) for row in earlier_rows)
        predicted_mask = np.zeros(len(unlabeled_mask), bool)
        predicted_mask[rows[kept_mask & metadata.predicted_mask]] = True
        # A user who edits the input may have this output's predictions open beside it.
        provenances = [get_first_provenance(h) for r, h in histories.items() if predicted_mask[r]]
        n_unsolicited -= provenances.count(LabelProvenance.USER_SELECTED)
        return cls(_measure_table_change(output, kept_mask, unlabeled_mask), n_unsolicited)


def _measure_table_change(
    output: FileAnnotations, kept_mask: np.ndarray, unlabeled_mask: np.ndarray
) -> SampleValidity:
    """Return how the primary file differs from the table that `output` was written with.

    `kept_mask` has the rows of `output` that are in both. `unlabeled_mask` is of the primary file.
    """
    metadata, new_mask = output.file.metadata, unlabeled_mask.copy()
    new_mask[output.primary_row_indices[kept_mask]] = False
    added_fraction = compute_changed_fraction(new_mask.sum(), int(unlabeled_mask.sum()))
    remaining_mask, summary = kept_mask & ~output.labeled_mask, metadata.prediction_summary
    predictions = metadata.confidence[remaining_mask], metadata.class_hashes[remaining_mask]
    if not (snapshot := metadata.snapshot):
        if metadata.has_row_ids:  # All rows that stored the snapshot were deleted.
            return _FULL_DRIFT
        # The original number of rows is unknown.
        summary = summary or PredictionSummary.from_predictions(*predictions)
        shift = summary.measure_drift(*predictions) if metadata.predicted_mask.any() else 0.0
        return SampleValidity(added_fraction + float(np.nan_to_num(shift)))
    kept_states = (state for file_row, state in metadata.states.items() if kept_mask[file_row])
    n_unassisted = sum(has_unassisted_label(state.history) for state in kept_states)
    if snapshot.has_selective_removal(int(kept_mask.sum()), n_unassisted):
        return _FULL_DRIFT
    n_removed = snapshot.n_unlabeled - remaining_mask.sum()
    removed_fraction = compute_changed_fraction(n_removed, snapshot.n_unlabeled)
    # Removed rows count as far as they shift the predictions on the rest. If comet_confidence was
    # deleted, the shift is NaN, and they all count.
    shift = summary.measure_drift(*predictions) if summary else 0.0
    drift = snapshot.validity.drift + added_fraction + float(np.fmin(shift, removed_fraction))
    return SampleValidity(drift, snapshot.validity.has_removed_rows or removed_fraction > MAX_DRIFT)


class DriftMeter:
    """Measures how far the unlabeled rows have drifted from those that a sample was drawn from.

    `n_rows` is the number of distinct rows in the table.
    """

    def __init__(self, histories: Mapping[int, History], n_rows: int) -> None:
        self._n_unlabeled = n_rows
        self._unsolicited_counts, self._unassisted_counts = Counter[str](), Counter[str]()
        for history, row_count in Counter(histories.values()).items():
            if not (first := get_first_annotation(history)):
                continue
            if current := get_current_annotations(history):
                self._n_unlabeled -= row_count
            class_hash = (current[0] if current else first).class_hash
            if is_unsolicited(history):
                self._unsolicited_counts[class_hash] += row_count
            elif first.provenance in {*UNASSISTED_PROVENANCES, LabelProvenance.OUTDATED}:
                self._unassisted_counts[class_hash] += row_count

    def measure_drift(self, draw: SampleDraw) -> SampleValidity:
        """Return the `table_change` of `draw`, plus the rows that the user has selected since."""
        n_selected = max(0, self._unsolicited_counts.total() - draw.n_unsolicited)
        population_size = self._n_unlabeled + n_selected
        drifts = [compute_changed_fraction(n_selected, population_size)]
        counts = self._unassisted_counts
        for class_hash, class_count in self._unsolicited_counts.items():
            # Laplace's rule of succession, so that a class with no sampled row has a size too.
            prior = (counts[class_hash] + 1) / (counts.total() + 2)
            limit = _MAX_SELECTED_CLASS_FRACTION * prior * population_size
            limit = round(max(_MIN_SELECTED_CLASS_ROWS, limit))
            drifts.append(MAX_DRIFT * compute_changed_fraction(min(n_selected, class_count), limit))
        return replace(draw.table_change, drift=draw.table_change.drift + max(drifts))


def expire_samples(
    histories: Mapping[int, History],
    draws: Mapping[int, Sequence[SampleDraw]],
    n_rows: int,
    codebook_hashes: Container[str],
) -> tuple[dict[int, History], SampleValidity]:
    """Mark the unassisted annotations that no longer represent the table as outdated.

    An annotation stays valid while any of its row's `draws` does. Returns the new histories, and
    the largest change among the annotations that stay valid.
    """
    histories = apply_class_renames(histories, codebook_hashes)
    meter, is_redefined = DriftMeter(histories, n_rows), _has_redefined_classes(histories)
    distinct_draws = {SampleDraw(), *(*row_draws for row_draws in draws.values())}
    validity_by_draw = {draw: meter.measure_drift(draw) for draw in distinct_draws}
    valid = {SampleValidity()}
    for row, history in histories.items():
        first = get_first_annotation(history)
        if not first or first.provenance not in UNASSISTED_PROVENANCES:
            continue
        validities = [validity_by_draw[draw] for draw in draws.get(row) or [SampleDraw()]]
        validity = min(validities, key=lambda candidate: candidate.drift)
        if validity.is_valid and not is_redefined:
            valid.add(validity)
            continue
        histories[row] = replace_first_provenance(history, LabelProvenance.OUTDATED)
        if is_redefined and history[-1].class_hash not in (first.class_hash, NO_LABEL):
            histories[row] = replace_first_class(histories[row], history[-1].class_hash)
    has_removed_rows = any(validity.has_removed_rows for validity in valid)
    return histories, SampleValidity(max(validity.drift for validity in valid), has_removed_rows)


def _has_redefined_classes(histories: Mapping[int, History]) -> bool:
    """Return whether so many unassisted annotations were changed that the classes are new."""
    unassisted = filter(has_unassisted_label, histories.values())
    pairs = ((get_first_annotation(h), get_current_annotations(h)[0]) for h in unassisted)
    changes = [first.class_hash != current.class_hash for first, current in pairs if first]
    return sum(changes) > max(_MIN_CHANGED_COUNT, _MAX_CHANGED_FRACTION * len(changes))


@dataclass(frozen=True)
class SampleState:
    """The result of `resolve_samples`. `AnnotationStore` describes the fields."""

    histories: dict[int, History]
    query_statuses: dict[int, QueryStatus]
    validity: SampleValidity
    draws: dict[int, list[SampleDraw]]


def resolve_samples(
    merged: MergeResult,
    files: Sequence[FileAnnotations],
    journals: Sequence[JournalContents],
    declared_random: bool,
    codebook_hashes: Container[str],
) -> SampleState:
    """Find the draw of each stored sample, expire the invalid ones, and collect the open queries.

    `declared_random` is the user's statement that the labels in the input are a random sample.
    """
    histories, n_rows = dict(merged.histories), len(files[0].file.distinct_row_indices)
    unlabeled_mask = files[0].file.canonical_mask
    unlabeled_mask[[row for row, h in histories.items() if get_current_annotations(h)]] = False
    output_draws = [
        SampleDraw.from_output(f, unlabeled_mask, histories) if f.file.metadata.is_output else None
        for f in files
    ]
    entries = [entry for journal in journals for entry in journal.entries]
    draws = _get_draws_by_row(merged, output_draws, entries, n_rows)
    dropped_rows = _find_dropped_rows(files)
    for row, history in histories.items():
        if not (first := get_first_annotation(history)):
            continue
        is_dropped = row in dropped_rows and not first.is_from_page
        if declared_random and first.provenance == LabelProvenance.USER_SELECTED:
            histories[row] = replace_first_provenance(history, LabelProvenance.DECLARED_RANDOM)
        elif is_dropped and first.provenance in DRAWN_PROVENANCES:
            histories[row] = replace_first_provenance(history, LabelProvenance.INCOMPLETE)
    histories, validity = expire_samples(histories, draws, n_rows, codebook_hashes)
    meter = DriftMeter(histories, n_rows)
    are_valid = [bool(draw and meter.measure_drift(draw).is_valid) for draw in output_draws]
    statuses = _get_query_statuses(histories, files, are_valid, entries, dropped_rows)
    return SampleState(histories, statuses, validity, draws)


def _get_draws_by_row(
    merged: MergeResult,
    output_draws: Sequence[SampleDraw | None],
    entries: Sequence[JournalEntry],
    n_rows: int,
) -> dict[int, list[SampleDraw]]:
    """Return, by row, a draw for each file that annotates it, or only that of the primary file."""
    draws = defaultdict[int, list[SampleDraw]](list)
    for entry in entries:
        if entry.annotation and entry.annotation.provenance in SAMPLE_PROVENANCES:
            draws[entry.row_index].append(SampleDraw.from_page(entry.baseline, n_rows))
    for draw, rows in zip(output_draws, merged.annotated_rows_by_file, strict=True):
        if draw:
            for row in rows:
                draws[row].append(draw)
    if primary_draw := output_draws[0]:
        return draws | {row: [primary_draw] for row in merged.annotated_rows_by_file[0]}
    # The labels in an input represent that input as it is now, whatever an output has stored.
    provenances = {row: get_first_provenance(merged.histories.get(row, ())) for row in draws}
    return {row: draws[row] for row in draws if provenances[row] != LabelProvenance.USER_SELECTED}


def _find_dropped_rows(files: Sequence[FileAnnotations]) -> set[int]:
    """Return the rows of a sample that the user dropped, unless a later run queried them again."""
    statuses: dict[int, QueryStatus] = {}
    for source in sorted(files, key=lambda source: source.file.run_name.number, reverse=True):
        statuses = source.query_statuses | statuses
    return {row for row, status in statuses.items() if status == QueryStatus.DROPPED}


def _get_query_statuses(
    histories: Mapping[int, History],
    files: Sequence[FileAnnotations],
    are_valid: Sequence[bool],
    entries: Sequence[JournalEntry],
    dropped_rows: set[int],
) -> dict[int, QueryStatus]:
    """Return the primary file's queries, those of a sample begun in another file, and the skips."""
    statuses = {row: s for row, s in files[0].query_statuses.items() if not s.is_random}
    for source, is_valid in reversed(list(zip(files, are_valid, strict=True))):
        drawn = {row: status for row, status in source.query_statuses.items() if status.is_random}
        if is_valid and (source is files[0] or any(row in histories for row in drawn)):
            statuses = statuses | drawn if source is files[0] else drawn | statuses
    statuses |= {entry.row_index: entry.query_status for entry in entries if entry.query_status}
    for row, history in histories.items():
        if get_first_provenance(history) in SAMPLE_PROVENANCES:
            statuses[row] = QueryStatus.SAMPLE_SKIPPED
    statuses |= dict.fromkeys(dropped_rows, QueryStatus.DROPPED)
    return {r: s for r, s in statuses.items() if not get_current_annotations(histories.get(r, ()))}
