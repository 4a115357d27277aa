"""Build the comet_review, comet_doubt and comet_check columns of an output from the store."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from comet_torch.annotations import history
from comet_torch.annotations.annotated_file import AnnotatedFile
from comet_torch.annotations.history import History, LabelProvenance, QueryStatus, RowState
from comet_torch.annotations.misplaced_values import hash_labels
from comet_torch.annotations.output_cells import CONFIRMED_MARK, LABEL_ISSUE_MARK, REVIEW_MARKS
from comet_torch.annotations.output_metadata import (
    compute_column_tag,
    format_row_metadata,
    hash_column_name,
)
from comet_torch.annotations.snapshots import PredictionSummary, TableSnapshot
from comet_torch.annotations.store import AnnotationStore

# The number of rows that store the snapshot, so that it survives any filter that a sample does.
_METADATA_ROW_COUNT = 300
_MAX_TAGGED_COLUMNS = 100


def build_review_column(store: AnnotationStore, statuses: dict[int, QueryStatus]) -> pa.Array:
    """Return comet_review, which shows the queried rows and each label's provenance to the user."""
    states = statuses | {row: label.provenance for row, label in store.labels.items()}
    return _build_text_column(store, {row: REVIEW_MARKS[state] for row, state in states.items()})


def build_doubt_column(store: AnnotationStore, issue_rows: list[int]) -> pa.Array:
    """Return comet_doubt, which marks the `issue_rows` and the confirmed labels."""
    marks = {row: CONFIRMED_MARK for row, label in store.labels.items() if label.is_confirmed}
    return _build_text_column(store, marks | dict.fromkeys(issue_rows, LABEL_ISSUE_MARK))


def _build_text_column(store: AnnotationStore, texts: Mapping[int, str | None]) -> pa.Array:
    """Return a column with `texts` in every copy of their rows, and nulls elsewhere."""
    cells = np.full(len(store.file), None)
    cells[list(texts)] = list(texts.values())
    return pa.array(cells[store.file.canonical_row_indices], pa.string())


def build_check_column(
    store: AnnotationStore,
    statuses: dict[int, QueryStatus],
    labels: pa.Array,
    confidence: np.ndarray,
) -> pa.Array:
    """Return comet_check for an output with these `labels` and `confidence`, NaN where blank."""
    file, canonical_indices = store.file, store.file.canonical_row_indices
    hashes = hash_labels(labels, file.raw.options.case_sensitive)
    histories = {row: _prepare_history(store, row) for row in store.histories}
    indices = np.flatnonzero(np.isin(canonical_indices, [*histories, *statuses])).tolist()
    pairs = zip(indices, canonical_indices[indices].tolist(), strict=True)
    states = {index: RowState(histories.get(row, ()), statuses.get(row)) for index, row in pairs}
    if not states:  # The snapshot needs rows to be stored in.
        step = len(file) // _METADATA_ROW_COUNT + 1
        states = dict.fromkeys(range(0, len(file), step), RowState())
    unlabeled_indices, summary = np.flatnonzero(store.unlabeled_mask), None
    if not np.isnan(confidence[unlabeled_indices]).all():
        predicted = np.asarray(hashes.take(unlabeled_indices).fill_null(history.NO_LABEL))
        summary = PredictionSummary.from_predictions(confidence[unlabeled_indices], predicted)
    names = [*file.table.column_indices]
    names += [name for name in file.table.excluded_columns if name not in file.derived_columns]
    tags = frozenset(map(compute_column_tag, names)) if len(names) <= _MAX_TAGGED_COLUMNS else None
    snapshot = TableSnapshot(
        n_rows=len(file.distinct_row_indices),
        n_unlabeled=len(unlabeled_indices),
        n_unassisted=sum(map(history.has_unassisted_label, histories.values())),
        prediction_summary=summary,
        validity=store.sample_validity,
        column_tags=tags,
        target_hash=hash_column_name(file.raw.target_name),
        lineage=store.lineage,
    )
    candidate_rows = [*statuses, *store.find_rows(*history.SAMPLE_PROVENANCES), *states]
    snapshot_rows = list(dict.fromkeys(candidate_rows))[:_METADATA_ROW_COUNT]
    return format_row_metadata(hashes, _assign_row_ids(file), states, snapshot, snapshot_rows)


def _prepare_history(store: AnnotationStore, row: int) -> History:
    """Return the history to store for `row`. A finished sample is stored as finished."""
    label, annotations = store.labels.get(row), history.compact_history(store.histories[row])
    if not label or label.provenance != LabelProvenance.SAMPLED:
        return annotations
    return tuple(
        replace(a, provenance=label.provenance) if a.provenance in history.DRAWN_PROVENANCES else a
        for a in annotations
    )


def _assign_row_ids(file: AnnotatedFile) -> np.ndarray:
    """Return each row's id: its old one, or a new one if it has none or shares another row's."""
    row_ids = file.metadata.row_ids[file.distinct_row_indices]
    new_mask = pd.Index(row_ids).duplicated() | (row_ids < 0)
    row_ids[new_mask] = row_ids.max() + 1 + np.arange(new_mask.sum())
    return row_ids[np.searchsorted(file.distinct_row_indices, file.canonical_row_indices)]
