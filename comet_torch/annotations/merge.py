"""Merge the histories that files and journals store with the labels entered in files since.

All rows are those of the primary file.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from comet_torch.annotations.annotated_file import AnnotatedFile
from comet_torch.annotations.file_annotations import FileAnnotations, infer_provenances
from comet_torch.annotations.history import (
    INPUT_SOURCE_ID,
    NO_LABEL,
    Annotation,
    History,
    LabelProvenance,
    get_current_annotations,
    get_first_provenance,
    get_last_time,
    sort_annotations,
)
from comet_torch.annotations.journal import JournalContents
from comet_torch.annotations.legacy import has_inferred_time

#: By row, the class hashes that were entered in one file since it was last read.
type _Edits = dict[int, set[str]]


@dataclass
class MergeResult:
    """The merged histories, and what the user should be told about them.

    Attributes
    ----------
    last_logical_times : the time of a row's last undone annotation, which no later one may reuse
    annotated_rows_by_file : for each file, the rows that it has annotations for
    overwritten_annotations : those from other sources that an edit of the primary file replaced
    retained_rows : those whose label was removed elsewhere, but is still in the primary file
    undated_rows_by_file : the rows whose label in that file is not used, as it may be the older one
    """

    histories: dict[int, History] = field(default_factory=dict)
    last_logical_times: dict[int, int] = field(default_factory=dict)
    annotated_rows_by_file: list[set[int]] = field(default_factory=list)
    overwritten_annotations: dict[int, Annotation] = field(default_factory=dict)
    retained_rows: list[int] = field(default_factory=list)
    undated_rows_by_file: dict[Path, list[int]] = field(default_factory=dict)

    def get_next_time(self, row: int) -> int:
        """Return the logical time for a new annotation of `row`."""
        last_time = get_last_time(self.histories.get(row, ()))
        return 1 + max(last_time, self.last_logical_times.get(row, 0))


def merge_annotations(
    files: Sequence[FileAnnotations], journals: Sequence[JournalContents]
) -> MergeResult:
    """Merge all annotations. `files` has the primary file, and then the others, newest first."""
    merged = _join_stored_histories(files, journals)
    edits = [source.find_edits(merged.histories) for source in files]
    undated = [_find_undated_edits(index, files, edits, merged) for index in range(len(files))]
    for file_edits, undated_edits in zip(edits, undated, strict=True):
        for row in undated_edits:
            del file_edits[row]
    _add_edits(files, edits, merged)
    for source, undated_edits in zip(files, undated, strict=True):
        _add_undated_edits(source.file, undated_edits, merged)
    _retain_primary_labels(files[0], merged)
    return merged


# Stored histories


@dataclass
class _Replica:
    """The history of one row, as one file or journal stores it.

    Attributes
    ----------
    is_exact : False if its sources and times are inferred
    is_duplicate_row : the file has several copies of the row, so one source may have two writers
    """

    history: History
    is_exact: bool = True
    is_duplicate_row: bool = False

    def has_seen(self, annotation: Annotation) -> bool:
        """Return whether this replica has `annotation`, or a later one from the same source."""
        from_source = [a for a in self.history if a.source_id == annotation.source_id]
        has_later = get_last_time(from_source) > annotation.logical_time
        has_same = any(other.key == annotation.key for other in from_source)
        return has_same or (has_later and not self.is_duplicate_row)


def _join_stored_histories(
    files: Sequence[FileAnnotations], journals: Sequence[JournalContents]
) -> MergeResult:
    """Return the union of the stored histories, without the annotations that were undone."""
    merged, replicas = MergeResult(), defaultdict[int, list[_Replica]](list)
    annotated_rows = merged.annotated_rows_by_file
    for source in files:
        annotated_rows.append(set())
        is_exact = not source.file.metadata.has_inferred_states
        copy_counts = np.bincount(source.primary_row_indices + 1)[1:]  # without NOT_FOUND
        for row, history in source.iter_histories():
            is_superseded = source.is_superseded and row in annotated_rows[0]
            if is_superseded and (provenance := get_first_provenance(replicas[row][0].history)):
                # The later run has the current information on whether the row is evaluated.
                history = tuple(replace(a, provenance=provenance) for a in history)
            replicas[row].append(_Replica(history, is_exact, bool(copy_counts[row] > 1)))
            annotated_rows[-1].add(row)
    undone = defaultdict[int, list[Annotation]](list)
    for journal in journals:
        annotations = defaultdict[int, list[Annotation]](list)
        for entry in journal.entries:
            annotations[entry.row_index] += filter(None, [entry.annotation])
        for row, unsorted in annotations.items():
            replicas[row].append(_Replica(sort_annotations(unsorted), not journal.upgraded_ids))
        for entry in journal.undone_entries:
            undone[entry.row_index] += filter(None, [entry.annotation])
    for row in filter(undone.get, undone):
        merged.last_logical_times[row] = get_last_time(undone[row])
        keys = {annotation.key for annotation in undone[row]}
        for replica in replicas[row]:
            replica.history = tuple(a for a in replica.history if a.key not in keys)
    is_input = files[0].file.source_id == INPUT_SOURCE_ID
    for row, row_replicas in replicas.items():
        if history := _join_replicas(row_replicas):
            merged.histories[row] = tuple(map(_reset_provenance, history)) if is_input else history
    return merged


def _join_replicas(replicas: list[_Replica]) -> History:
    """Return the union of one row's `replicas`.

    A label that no later replica has seen is concurrent with the last one. It is given the same
    time, and so becomes a conflict.
    """
    if len(replicas) == 1:
        return replicas[0].history
    history = sort_annotations(a for replica in replicas for a in replica.history)
    time = get_last_time(history)
    if not all(r.is_exact for r in replicas if get_last_time(r.history) == time):
        return history
    current_hashes = {annotation.class_hash for annotation in get_current_annotations(history)}
    concurrent = [
        replace(a, logical_time=time)
        for replica in replicas
        if replica.is_exact and get_last_time(replica.history) < time
        for a in get_current_annotations(replica.history)
        if a.class_hash not in current_hashes
        and not any(r.has_seen(a) for r in replicas if get_last_time(r.history) > a.logical_time)
    ]
    return sort_annotations([*history, *concurrent])


def _reset_provenance(annotation: Annotation) -> Annotation:
    """Return an annotation from the input as user-selected, whatever an output has stored.

    A run on the input declares anew whether its labels are random, and they are tested anew.
    """
    derived = LabelProvenance.DECLARED_RANDOM, LabelProvenance.OUTDATED
    if annotation.source_id == INPUT_SOURCE_ID and annotation.provenance in derived:
        return replace(annotation, provenance=LabelProvenance.USER_SELECTED)
    return annotation


# Labels that were entered since


def _add_edits(files: Sequence[FileAnnotations], edits: list[_Edits], merged: MergeResult) -> None:
    """Add the `edits` of each of the `files` to `merged`, as concurrent new annotations."""
    output_indices = [index for index, source in enumerate(files) if source.file.metadata.is_output]
    histories, added = merged.histories, defaultdict[int, list[Annotation]](list)
    for index, (source, file_edits) in enumerate(zip(files, edits, strict=True)):
        # A user who edits an input may have its last output open beside it.
        visible_index, unsolicited = index, LabelProvenance.CHECKED
        if output_indices and index not in output_indices:
            visible_index, unsolicited = output_indices[0], LabelProvenance.USER_SELECTED
        firsts = {row: max(h) for row, h in file_edits.items() if any(h) and row not in histories}
        provenances = infer_provenances(firsts, files[visible_index], unsolicited, histories)
        merged.annotated_rows_by_file[visible_index] |= set(provenances)
        for row, hashes in file_edits.items():
            time = merged.get_next_time(row)
            if unseen := _find_unseen_annotation(source, row, hashes, histories.get(row, ())):
                if index == 0:
                    merged.overwritten_annotations[row] = unseen
                elif row not in edits[0]:  # Neither label was entered with the other visible.
                    hashes, time = hashes - {NO_LABEL}, unseen.logical_time
            provenance = provenances.get(row, LabelProvenance.CHECKED)
            added[row] += [Annotation(time, source.file.source_id, h, provenance) for h in hashes]
    for row, annotations in added.items():
        histories[row] = sort_annotations([*histories.get(row, ()), *annotations])


def _find_unseen_annotation(
    source: FileAnnotations, row: int, hashes: set[str], history: History
) -> Annotation | None:
    """Return a current annotation that the new `hashes` contradict and `source` did not show."""
    if not (current := get_current_annotations(history)):
        return None
    seen_hashes = hashes | source.get_last_seen_hashes(row, history)
    return None if any(a.class_hash in seen_hashes for a in current) else current[0]


def _find_undated_edits(
    index: int, files: Sequence[FileAnnotations], edits: Sequence[_Edits], merged: MergeResult
) -> _Edits:
    """Return those edits of an input or a superseded output that may predate the row's label.

    An output without a lineage does not always record what those files showed.
    """
    file, primary = files[index].file, files[0].file.metadata
    if file.metadata.is_output and not files[index].is_superseded:
        return {}
    has_lineage = index == 0 or bool(primary.lineage.input_name_hash)
    save_times = (other.file.path.stat().st_mtime_ns for other in files if other.file is not file)
    is_oldest = not has_lineage and file.path.stat().st_mtime_ns < min(save_times)

    def is_undated(row: int) -> bool:
        if not (history := merged.histories.get(row)):
            # An output whose comet_ columns were deleted stores no history at all.
            return index > 0 and not primary.is_output and row in edits[0]
        is_inferred = primary.has_inferred_states or any(map(has_inferred_time, history))
        return is_oldest or (is_inferred and all(a.source_id != file.source_id for a in history))

    return {row: hashes for row, hashes in edits[index].items() if is_undated(row)}


def _add_undated_edits(source: AnnotatedFile, edits: _Edits, merged: MergeResult) -> None:
    """Record what `source` shows, and repeat the last annotations so that they still apply."""
    for row, hashes in edits.items():
        history, time = merged.histories[row], merged.get_next_time(row)
        if hashes - {NO_LABEL, *(annotation.class_hash for annotation in history)}:
            merged.undated_rows_by_file.setdefault(source.path, []).append(row)
        source_id, last_time = source.source_id, get_last_time(history)
        shown = [Annotation(time, source_id, h, LabelProvenance.CHECKED) for h in sorted(hashes)]
        last = (annotation for annotation in history if annotation.logical_time == last_time)
        repeated = [replace(annotation, logical_time=time + 1) for annotation in last]
        merged.histories[row] = (*history, *shown, *repeated)


def _retain_primary_labels(primary: FileAnnotations, merged: MergeResult) -> None:
    """Restore each label in the primary file that was removed elsewhere, so no cell is emptied."""
    hashes, source_id = primary.file.target_hashes, primary.file.source_id
    for file_row in np.flatnonzero(hashes != NO_LABEL).tolist():
        row = int(primary.primary_row_indices[file_row])
        if not get_current_annotations(history := merged.histories.get(row, ())):
            time = merged.get_next_time(row)
            restored = Annotation(time, source_id, hashes[file_row], LabelProvenance.CHECKED)
            merged.histories[row] = (*history, restored)
            merged.retained_rows.append(row)
