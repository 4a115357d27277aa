"""Histories merge in any order, and are stored in comet_check without loss."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from comet_torch.annotations.history import (
    Annotation,
    LabelProvenance,
    QueryStatus,
    RowState,
    compact_history,
    get_current_annotations,
    get_first_annotation,
    sort_annotations,
)
from comet_torch.annotations.misplaced_values import hash_labels
from comet_torch.annotations.output_metadata import format_row_metadata, parse_row_metadata
from comet_torch.annotations.snapshots import PredictionSummary, SampleValidity, TableSnapshot

annotations = st.builds(
    Annotation,
    st.integers(0, 4),
    st.sampled_from(["input", "f1", "pageinput"]),
    st.sampled_from(["", "67aa281f", "75e735a9"]),
    st.sampled_from(LabelProvenance),
    st.booleans(),
)


def test_enums_keep_their_stored_values_and_precedence():
    assert " ".join(LabelProvenance) == (
        "own vouched reviewed partly sampled incomplete program unasked copied checked outdated"
    )
    assert " ".join(QueryStatus) == "sample passed review skipped dropped"


@given(st.lists(annotations, max_size=6), st.lists(annotations, max_size=6))
def test_sort_annotations_any_order_gives_same_history_and_labels(left, right):
    merged = sort_annotations([*left, *right])
    assert merged == sort_annotations([*sort_annotations(right), *sort_annotations(left), *left])
    compacted = compact_history(merged)
    assert get_first_annotation(compacted) == get_first_annotation(merged)
    assert get_current_annotations(compacted) == get_current_annotations(merged)


@given(st.lists(annotations, max_size=4), st.none() | st.sampled_from(QueryStatus), st.booleans())
def test_row_metadata_round_trip_preserves_state_and_snapshot(history, query_status, has_model):
    state = RowState(tuple(history), query_status or (None if history else QueryStatus.SAMPLE))
    summary = PredictionSummary(0.75, (("67aa281f", 0.5), ("", 0.25))) if has_model else None
    snapshot = TableSnapshot(
        n_rows=9,
        n_unlabeled=5,
        n_unassisted=3,
        prediction_summary=summary,
        validity=SampleValidity(0.012, True),
        column_tags=frozenset(["0a1", "ff2"]),
        target_hash="0123abcd",
    )
    class_hashes = hash_labels(pa.array(["no", None]), False)
    column = format_row_metadata(class_hashes, np.array([7, 8]), {0: state}, snapshot, [0])
    parsed = parse_row_metadata(pc.ascii_upper(column))
    assert (parsed.states, parsed.snapshot) == ({0: state}, snapshot)
    assert (parsed.class_hashes.tolist(), parsed.row_ids.tolist()) == (["67aa281f", ""], [7, 8])
