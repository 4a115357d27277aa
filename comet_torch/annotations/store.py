"""The annotation store, from which all other packages read labels and their provenance."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from comet_torch.annotations.annotated_file import AnnotatedFile
from comet_torch.annotations.class_lists import ClassHistory
from comet_torch.annotations.history import (
    DRAWN_PROVENANCES,
    PROGRAM_PROVENANCES,
    SAMPLE_PROVENANCES,
    UNASSISTED_PROVENANCES,
    UNCHECKED_PROVENANCES,
    Annotation,
    History,
    LabelProvenance,
    QueryStatus,
    get_current_annotations,
    get_first_annotation,
    get_first_provenance,
    get_last_time,
    get_page_source_id,
    is_unsolicited,
    replace_first_provenance,
)
from comet_torch.annotations.journal import JournalContents, JournalEntry, SampleBaseline
from comet_torch.annotations.sampling import DriftMeter, SampleDraw, expire_samples
from comet_torch.annotations.snapshots import Lineage, SampleValidity, is_sample_finished
from comet_torch.io.input_table import InputTable
from comet_torch.io.output_files import FileSignature, get_file_signature
from comet_torch.preprocessing.codebook import Codebook


def index_codebook_names(codebook: Codebook | None, file: AnnotatedFile) -> dict[str, str]:
    """Return the class names of `codebook`, by their hash under the options of `file`."""
    return {file.hash_label(name): name for name in map(str, codebook.names if codebook else ())}


@dataclass(frozen=True)
class RowLabel:
    """The label of one row.

    Attributes
    ----------
    name : the current class, which is used for training unless it was copied from a prediction
    first_name : the first class, which is used for evaluation if `provenance` allows that
    """

    name: str
    first_name: str
    provenance: LabelProvenance
    is_confirmed: bool


@dataclass(frozen=True, kw_only=True)
class AnnotationStore:
    """All annotations of one table. It is immutable: each update returns a new store.

    A row is an index among the data rows of `file`. A row that occurs several times is identified
    by its first copy.

    Attributes
    ----------
    file : the primary file, which the user named
    histories : of the rows that have annotations
    query_statuses : of the unlabeled rows that are or were queried
    class_names : the spelling of each class hash
    codebook : the classes as the user last listed them, in a file or on the page; perhaps only one
    codebook_time : the `logical_time` of the last `ClassList`
    sample_validity : how the table has changed since the valid samples were drawn
    draws : by row, as `expire_samples` takes them
    last_logical_times : as in `MergeResult`
    journal : that of `file`
    merged_outputs : the other outputs whose labels the store has, by their resolved paths
    lineage : for the next output
    signatures : of every file that was read
    notes, warnings : for the user; the warnings are about labels that are not used
    """

    file: AnnotatedFile
    histories: dict[int, History]
    query_statuses: dict[int, QueryStatus]
    class_names: dict[str, str]
    codebook: Codebook | None
    codebook_time: int
    class_history: ClassHistory
    sample_validity: SampleValidity
    draws: dict[int, list[SampleDraw]]
    last_logical_times: dict[int, int]
    journal: JournalContents
    merged_outputs: dict[Path, AnnotatedFile]
    lineage: Lineage
    signatures: dict[Path, FileSignature]
    notes: list[str]
    warnings: list[str]

    @cached_property
    def labels(self) -> dict[int, RowLabel]:
        """The label of each row that has one. A row in `conflicts` has none."""
        names = self.codebook_names | self.class_names  # No row may have a first class any more.
        by_history = {}
        for history in set(self.histories.values()):
            current, first = get_current_annotations(history), get_first_annotation(history)
            if first and len(current) == 1 and (last := current[0]).class_hash in self.class_names:
                name, provenance = names[last.class_hash], self._resolve_provenance(first, last)
                first_name = names.get(first.class_hash, name)
                by_history[history] = RowLabel(name, first_name, provenance, last.is_confirmed)
        labels = ((row, by_history.get(history)) for row, history in self.histories.items())
        return {row: label for row, label in labels if label}

    def _resolve_provenance(self, first: Annotation, last: Annotation) -> LabelProvenance:
        """Return the provenance of a row's label, given the current state of its sample."""
        if last.provenance in UNCHECKED_PROVENANCES:
            return last.provenance
        if first.provenance in UNCHECKED_PROVENANCES:
            return LabelProvenance.CHECKED
        if first.provenance not in DRAWN_PROVENANCES:
            return first.provenance
        is_finished = first.provenance == LabelProvenance.SAMPLED or self._is_file_sample_finished
        if is_finished and (not first.is_from_page or self._is_page_sample_finished):
            return LabelProvenance.SAMPLED
        return LabelProvenance.PARTLY_SAMPLED

    @cached_property
    def _is_file_sample_finished(self) -> bool:
        """Whether a sample that was only partly labeled in a file has been finished since."""
        counts = Counter(map(get_first_provenance, self.histories.values()))
        n_blank = len(self.pending_sample_indices)
        return is_sample_finished(n_blank, n_blank + counts[LabelProvenance.PARTLY_SAMPLED])

    @cached_property
    def _is_page_sample_finished(self) -> bool:
        """Whether few enough random rows were skipped on the review page."""
        n_skipped = list(self.query_statuses.values()).count(QueryStatus.SAMPLE_SKIPPED)
        firsts = filter(None, map(get_first_annotation, self.histories.values()))
        n_labeled = sum(a.provenance == LabelProvenance.SAMPLED and a.is_from_page for a in firsts)
        return is_sample_finished(n_skipped, n_skipped + n_labeled)

    @property
    def page_source_id(self) -> str:
        """The `source_id` of annotations from the review page of `file`."""
        return get_page_source_id(self.file.source_id)

    @cached_property
    def conflicts(self) -> dict[int, History]:
        """By row, the current annotations where they disagree and none is later than the others."""
        pairs = ((r, get_current_annotations(h)) for r, h in self.histories.items() if len(h) > 1)
        return {row: current for row, current in pairs if len(current) > 1}

    @property
    def training_row_indices(self) -> list[int]:
        """The labeled rows, except those whose label was copied from a prediction."""
        return self.find_rows(*set(LabelProvenance) - {LabelProvenance.COPIED})

    @property
    def pending_sample_indices(self) -> list[int]:
        """The rows that were drawn at random and have no label yet."""
        return [row for row, status in self.query_statuses.items() if status.is_random]

    @cached_property
    def n_unsolicited(self) -> int:
        """The number of rows that were labeled without a query, while a model existed."""
        return sum(map(is_unsolicited, self.histories.values()))

    def find_rows(self, *provenances: LabelProvenance) -> list[int]:
        """Return the rows whose label has one of the `provenances`."""
        return [row for row, label in self.labels.items() if label.provenance in provenances]

    def count_labels(self, *provenances: LabelProvenance) -> int:
        """Return the number of labels that have one of the `provenances`."""
        return len(self.find_rows(*provenances))

    @property
    def n_sampled(self) -> int:
        """The number of labels that belong to a valid random sample."""
        return self.count_labels(*SAMPLE_PROVENANCES)

    @cached_property
    def active_codebook(self) -> Codebook | None:
        """`codebook` without the classes that were never declared and that no row has any more."""
        if not self.codebook or not (implicit_names := self.class_history.implicit_names):
            return self.codebook
        current = (*get_current_annotations(history) for history in set(self.histories.values()))
        unused_names = implicit_names - {self.codebook_names.get(a.class_hash) for a in current}
        return Codebook(tuple(e for e in self.codebook.entries if e.name not in unused_names))

    @cached_property
    def codebook_names(self) -> dict[str, str]:
        """The class names of `codebook`, by their hash."""
        return index_codebook_names(self.codebook, self.file)

    @property
    def unlabeled_mask(self) -> np.ndarray:
        """(n_rows,) True for the first copy of each row that has no label."""
        return self.file.canonical_mask & ~self.labeled_mask

    @cached_property
    def labeled_mask(self) -> np.ndarray:
        """(n_rows,) True for every copy of each row that has a label."""
        return np.isin(self.file.canonical_row_indices, list(self.labels))

    @cached_property
    def program_mask(self) -> np.ndarray:
        """The part of `labeled_mask` whose labels are a program's, and still unchecked."""
        return np.isin(self.file.canonical_row_indices, self.find_rows(*PROGRAM_PROVENANCES))

    @cached_property
    def table(self) -> InputTable:
        """The parsed `file`, with every label in its target column."""
        file, indices = self.file, np.flatnonzero(self.labeled_mask)
        rows = file.canonical_row_indices[indices].tolist()
        hashes = [get_current_annotations(self.histories[row])[0].class_hash for row in rows]
        renamed = [key for key, name in file.class_names.items() if self.class_names[key] != name]
        new_mask = (file.target_hashes[indices] != hashes) | np.isin(hashes, renamed)
        labels = {int(indices[i]): self.labels[rows[i]].name for i in np.flatnonzero(new_mask)}
        return file.table.with_labels(labels) if labels else file.table

    def get_evaluation_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class index in `table`, and a mask of the model-assisted labels.

        The index is -1 unless a person labeled the row. A label is assisted if a model selected
        the row, or if it was entered or changed with a prediction visible.
        """
        class_indices, assisted_mask = np.full(len(self.file), -1), np.zeros(len(self.file), bool)
        for row, label in self.labels.items():
            if label.provenance not in UNCHECKED_PROVENANCES:
                class_indices[row] = self.table.labels.class_indices[row]
                is_changed = label.name != label.first_name
                assisted_mask[row] = is_changed or label.provenance not in UNASSISTED_PROVENANCES
        return class_indices, assisted_mask

    def expire_samples(self) -> Self:
        """Return the store with the samples that its last annotations have invalidated outdated."""
        n_rows, codebook_names = len(self.file.distinct_row_indices), self.codebook_names
        histories, validity = expire_samples(self.histories, self.draws, n_rows, codebook_names)
        if histories == self.histories:
            return self
        return replace(self, histories=histories, sample_validity=validity)

    def is_draw_valid(self, baseline: SampleBaseline) -> bool:
        """Return whether rows that the page drew at `baseline` are still a sample of the table."""
        draw = SampleDraw.from_page(baseline, baseline.n_rows)
        return self._drift_meter.measure_drift(draw).is_valid

    @cached_property
    def _drift_meter(self) -> DriftMeter:
        return DriftMeter(self.histories, len(self.file.distinct_row_indices))

    def drop_unfinished_sample(self) -> Self:
        """Return the store without pending rows. An unfinished sample counts as user-selected."""
        histories = dict(self.histories)
        for row in self.find_rows(LabelProvenance.PARTLY_SAMPLED):
            histories[row] = replace_first_provenance(histories[row], LabelProvenance.INCOMPLETE)
        dropped = dict.fromkeys(self.pending_sample_indices, QueryStatus.DROPPED)
        return replace(self, histories=histories, query_statuses=self.query_statuses | dropped)

    def find_changed_files(self) -> list[Path]:
        """Return the files that were saved since they were read."""
        return [path for path, old in self.signatures.items() if get_file_signature(path) != old]

    def create_page_annotation(
        self, row: int, label: str | None, provenance: LabelProvenance
    ) -> Annotation:
        """Return the next annotation of `row`. Assigning the label that it has confirms that."""
        history, class_hash = self.histories.get(row, ()), self.file.hash_label(label or "")
        time = 1 + max(get_last_time(history), self.last_logical_times.get(row, 0))
        current_hashes = [annotation.class_hash for annotation in get_current_annotations(history)]
        is_same = row in self.labels and current_hashes == [class_hash]
        return Annotation(time, self.page_source_id, class_hash, provenance, is_same)

    def apply_entries(self, entries: Iterable[JournalEntry]) -> Self:
        """Return the store with the journal `entries` added."""
        histories, statuses = dict(self.histories), dict(self.query_statuses)
        names, draws = dict(self.class_names), dict(self.draws)
        n_rows = len(self.file.distinct_row_indices)
        for entry in entries:
            statuses.pop(row := entry.row_index, None)
            if entry.baseline and row not in histories:
                draws[row] = [SampleDraw.from_page(entry.baseline, n_rows)]
            if entry.query_status:
                statuses[row] = entry.query_status
            elif entry.annotation:
                histories[row] = (*histories.get(row, ()), entry.annotation)
                if entry.label:
                    names.setdefault(entry.annotation.class_hash, entry.label)
                elif get_first_provenance(histories[row]) in SAMPLE_PROVENANCES:
                    statuses[row] = QueryStatus.SAMPLE_SKIPPED
        return replace(
            self, histories=histories, query_statuses=statuses, class_names=names, draws=draws
        )

    def revert_entries(self, entries: Iterable[JournalEntry]) -> Self:
        """Return the store without these `entries` from the review page."""
        histories, statuses = dict(self.histories), dict(self.query_statuses)
        times = dict(self.last_logical_times)
        for entry in entries:
            statuses.pop(row := entry.row_index, None)
            if entry.annotation:
                times[row] = max(times.get(row, 0), entry.annotation.logical_time)
                undone = entry.annotation.logical_time, self.page_source_id
                history = histories.pop(row)
                if history := tuple(a for a in history if (a.logical_time, a.source_id) != undone):
                    histories[row] = history
        return replace(self, histories=histories, query_statuses=statuses, last_logical_times=times)

    def find_unjournaled(
        self, rows: Iterable[int], entries: Iterable[JournalEntry]
    ) -> list[tuple[int, Annotation]]:
        """Return the annotations of `rows` from other sources that the journal's `entries` lack.

        Once the journal has them, their order is fixed, whatever is entered in a file later.
        """
        journaled = {(e.row_index, e.annotation.key) for e in entries if e.annotation}
        pairs = ((row, annotation) for row in rows for annotation in self.histories.get(row, ()))
        page_id = self.page_source_id
        return [(r, a) for r, a in pairs if a.source_id != page_id and (r, a.key) not in journaled]
