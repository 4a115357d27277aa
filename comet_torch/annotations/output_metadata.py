"""The metadata that a labeling run stores in its output, mainly in the comet_check column.

A cell of that column is ``ck4.ROW_ID.CLASS_HASH``, followed by the `RowState` if the row has one,
and on some rows by the `TableSnapshot`. CLASS_HASH is that of comet_label, and so is empty on the
rows of a sample. `predict` writes only ``ck`` and the class hash. The column contains none of the
user's cells, and nothing that a spreadsheet would reformat or split.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import batched
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.annotations import history, legacy, output_cells, snapshots
from comet_torch.annotations.file_names import PREDICTED_SUFFIX, RunName
from comet_torch.annotations.history import Annotation, LabelProvenance, QueryStatus, RowState
from comet_torch.io.column_names import normalize_column_name
from comet_torch.io.comet_columns import CHECK_COLUMN, CONFIDENCE_COLUMN, LABEL_COLUMN
from comet_torch.io.raw_table import RawTable
from comet_torch.preprocessing.cells import match_pattern, trim_cells

_CELL_FIELDS_PATTERN = (
    rf"^ck(?:(?P<bare_hash>[0-9a-f]{{8}})|{legacy.NUMBERED_VERSIONS_PATTERN}\.(?P<row_id>\d{{1,12}})"
    r"\.(?P<class_hash>[0-9a-f]{8})?(?:\.(?P<state>[\w-]*))?(?:\.(?P<snapshot>[\w-]+))?)$"
)
CHECK_PATTERN = f"(?i){_CELL_FIELDS_PATTERN}"
_SAME_CLASS_TOKEN = "s"  # replaces an annotation's class hash where it equals CLASS_HASH
_CONFIRMED_TOKEN = "ok"
_PER_MILLE = 1000
_TAG_LENGTH = 3  # A new column then collides with one of 20 old ones once in 200 times.


@dataclass(frozen=True)
class RowMetadata:
    """A parsed comet_check column.

    Attributes
    ----------
    class_hashes : (n_rows,) the hash of the label that was written, the user's or the model's
    row_ids : (n_rows,) the id that each row keeps from run to run, or -1
    states : by row index, for the rows that have annotations or a query status
    snapshot : the most frequent one in the column
    """

    class_hashes: np.ndarray
    row_ids: np.ndarray
    states: dict[int, RowState]
    snapshot: snapshots.TableSnapshot | None

    @property
    def has_row_ids(self) -> bool:
        """Whether any row has an id, which implies that the file also stores a `TableSnapshot`."""
        return bool((self.row_ids >= 0).any())


@dataclass(frozen=True, kw_only=True)
class OutputMetadata(RowMetadata):
    """All that the run which wrote a file has stored in it. It is empty for an input file.

    Attributes
    ----------
    present_mask : (n_rows,) the rows that were in the file when it was written
    predicted_mask : (n_rows,) the rows that were unlabeled then, and that a model has scored
    confidence : (n_rows,) the model's; NaN outside `predicted_mask`, or if the column was deleted
    prediction_summary : of the rows of `predicted_mask`, before any was removed
    is_prediction : `predict` wrote the file, and so stored no annotations
    has_inferred_states : the sources and times in `states` are inferred, and were not stored
    """

    present_mask: np.ndarray
    predicted_mask: np.ndarray
    confidence: np.ndarray
    prediction_summary: snapshots.PredictionSummary | None = None
    is_prediction: bool = False
    has_inferred_states: bool = False

    @classmethod
    def create_empty(cls, n_rows: int) -> Self:
        """Return the metadata of a file of `n_rows` rows that no run wrote."""
        blanks, ids = np.full(n_rows, history.NO_LABEL, object), np.full(n_rows, -1)
        mask, nans = np.zeros(n_rows, bool), np.full(n_rows, np.nan)
        return cls(blanks, ids, {}, None, present_mask=mask, predicted_mask=mask, confidence=nans)

    @property
    def is_output(self) -> bool:
        """Whether a labeling run or `predict` wrote the file."""
        return bool(self.present_mask.any())

    @property
    def column_tags(self) -> frozenset[str]:
        """The column tags in the `snapshot`, or an empty set if they are unknown."""
        return (self.snapshot and self.snapshot.column_tags) or frozenset()

    @property
    def lineage(self) -> snapshots.Lineage:
        """The lineage in the `snapshot`, or an empty one."""
        return self.snapshot.lineage if self.snapshot else snapshots.Lineage()


def find_check_column(raw: RawTable) -> pa.Array | None:
    """Return the comet_check column of `raw`, even if it was renamed."""
    return output_cells.find_comet_column(raw, CHECK_COLUMN, CHECK_PATTERN)


def read_output_metadata(raw: RawTable, name: RunName) -> OutputMetadata:
    """Read the metadata from the comet_ columns of the file `name`."""
    n_rows, columns = len(raw.row_indices), raw.get_comet_columns()
    check_cells = find_check_column(raw)
    if check_cells is None and not columns:
        return OutputMetadata.create_empty(n_rows)
    parsed = parse_row_metadata(pa.nulls(n_rows) if check_cells is None else check_cells)
    hashes, states, snapshot = parsed.class_hashes, parsed.states, parsed.snapshot
    confidence = output_cells.parse_fractions(columns.get(CONFIDENCE_COLUMN, pa.nulls(n_rows)))
    summary, is_prediction = snapshot.prediction_summary if snapshot else None, False
    has_predict_name = not name.number and name.stem.endswith(PREDICTED_SUFFIX)
    if parsed.has_row_ids:
        present_mask = parsed.row_ids >= 0
        predicted_mask = present_mask & bool(summary if snapshot else hashes.any())
        labeled_rows = [r for r, s in states.items() if history.get_current_annotations(s.history)]
        predicted_mask[labeled_rows] = False
    elif output_cells.is_prediction_output(raw) or (has_predict_name and LABEL_COLUMN in columns):
        present_mask = predicted_mask = np.ones(n_rows, bool)
        is_prediction = True
        if not hashes.any():  # Without comet_check, comet_label is taken to be unedited.
            hashes = output_cells.hash_label_cells(raw, columns[LABEL_COLUMN])[0]
    else:
        summary = legacy.infer_prediction_summary(raw)
        present_mask, predicted_mask, states = legacy.infer_states(raw, name, hashes, confidence)
    metadata = OutputMetadata(
        class_hashes=hashes,
        row_ids=parsed.row_ids,
        states=states,
        snapshot=snapshot,
        present_mask=present_mask,
        predicted_mask=predicted_mask,
        confidence=np.where(predicted_mask, confidence, np.nan),
        prediction_summary=summary,
        is_prediction=is_prediction,
        has_inferred_states=not (parsed.has_row_ids or is_prediction),
    )
    return _update_class_hashes(raw, metadata, name) if LABEL_COLUMN in columns else metadata


def _update_class_hashes(raw: RawTable, metadata: OutputMetadata, name: RunName) -> OutputMetadata:
    """Return `metadata` with the hashes that its classes have now.

    A hash changes with --case-sensitive, and if the class was renamed throughout comet_label.
    """
    stored = metadata.class_hashes
    current, names = output_cells.hash_label_cells(raw, raw.get_comet_columns()[LABEL_COLUMN])
    mask = (current != history.NO_LABEL) & (stored != history.NO_LABEL)
    if (current[mask] == stored[mask]).all():
        return metadata
    counts = pd.DataFrame({"old": stored[mask], "new": current[mask]}).value_counts()
    modal_pairs = counts.reset_index().drop_duplicates("old").to_numpy()
    new_hashes = {old: new for old, new, _ in modal_pairs if not (current == old).any()}
    # Other files have the same spelling, and so the same new hash, unless the class was renamed.
    other_case_rule = not raw.options.case_sensitive
    recased = {new: history.hash_class_name(text, other_case_rule) for new, text in names.items()}
    renamed = {old: new for old, new in new_hashes.items() if recased[new] != old}
    rehashed = {old: new for old, new in new_hashes.items() if old not in renamed}

    def update_state(state: RowState) -> RowState:
        old = state.history
        new = tuple(replace(a, class_hash=rehashed.get(a.class_hash, a.class_hash)) for a in old)
        source_id = name.get_source_id(True)
        return replace(state, history=history.append_renames(new, renamed, source_id))

    if summary := metadata.prediction_summary:
        fractions = tuple((new_hashes.get(old, old), f) for old, f in summary.class_fractions)
        summary = replace(summary, class_fractions=fractions)
    states = {row: update_state(state) for row, state in metadata.states.items()}
    hashes = np.array([new_hashes.get(old, old) for old in stored], object)
    return replace(metadata, class_hashes=hashes, states=states, prediction_summary=summary)


def hash_column_name(name: str) -> str:
    """Return a hash that all spellings of the column `name` share."""
    return f"{zlib.crc32(normalize_column_name(name).encode(errors='replace')):08x}"


def compute_column_tag(name: str) -> str:
    """Return a short hash of `name`. A collision only exempts a new column from some tests."""
    return hash_column_name(name)[:_TAG_LENGTH]


def extract_class_hashes(column: pa.Array) -> pa.Array:
    """Return the class hash in each cell of the comet_check `column`, or an empty string."""
    return _split_fields(pc.ascii_lower(trim_cells(column)))["class_hash"]


def _split_fields(text: pa.Array) -> dict[str, pa.Array]:
    """Return the groups of `_CELL_FIELDS_PATTERN` in lowercase `text`, empty where they lack."""
    groups = pc.extract_regex(text, _CELL_FIELDS_PATTERN)
    fields = {f.name: pc.struct_field(groups, f.name).fill_null("") for f in groups.type}
    class_hashes = pc.binary_join_element_wise(fields["bare_hash"], fields["class_hash"], "")
    return fields | {"class_hash": class_hashes}


def parse_row_metadata(column: pa.Array) -> RowMetadata:
    """Parse the comet_check `column`. A cell that does not match `CHECK_PATTERN` is ignored."""
    text = pc.ascii_lower(trim_cells(column))
    legacy.check_output_version(text)
    fields = _split_fields(text)
    encoded = fields["class_hash"].dictionary_encode()
    hashes = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()]
    row_ids = pc.if_else(pc.equal(fields["row_id"], ""), "-1", fields["row_id"]).cast(pa.int64())
    indices = np.flatnonzero(match_pattern(fields["state"], "."))
    keys = list(zip(fields["state"].take(indices).to_pylist(), hashes[indices], strict=True))
    snapshot_texts = fields["snapshot"].filter(match_pattern(fields["snapshot"], "."))
    snapshot_counts = snapshot_texts.value_counts()
    try:
        states_by_key = {key: _parse_state(*key) for key in set(keys)}
        mode = max(snapshot_counts.to_pylist(), key=lambda item: item["counts"], default=None)
        snapshot = mode and _parse_snapshot(mode["values"])
    except (ValueError, IndexError) as error:
        raise ValueError("a comet_check cell was altered; restore the file from a copy") from error
    states = dict(zip(indices.tolist(), map(states_by_key.__getitem__, keys), strict=True))
    return RowMetadata(hashes, row_ids.to_numpy(), states, snapshot)


def format_row_metadata(
    class_hashes: pa.Array,
    row_ids: np.ndarray,
    states: Mapping[int, RowState],
    snapshot: snapshots.TableSnapshot,
    snapshot_rows: list[int],
) -> pa.Array:
    """Return the comet_check column. Only rows with `states` can be `snapshot_rows`.

    `class_hashes` is null where no label is written.
    """
    state_hashes = class_hashes.take(pa.array(list(states), pa.int64())).to_pylist()
    keys = list(zip(states.values(), state_hashes, strict=True))
    texts_by_key = {key: f".{_format_state(*key)}" for key in set(keys)}
    tails = np.full(len(row_ids), "", object)
    tails[list(states)] = [texts_by_key[key] for key in keys]
    tails[snapshot_rows] += f".{_format_snapshot(snapshot)}"
    heads = [f"ck{legacy.OUTPUT_VERSION}.", pa.array(row_ids).cast(pa.string()), "."]
    fields = [*heads, class_hashes.fill_null(""), pa.array(tails, pa.string())]
    return pc.binary_join_element_wise(*fields, "")


def _format_state(state: RowState, written_hash: str | None) -> str:
    """Return text such as ``1-input-s-own_2-f1--checked_review``."""
    parts = []
    for a in state.history:
        token = _SAME_CLASS_TOKEN if a.class_hash == written_hash else a.class_hash
        part = f"{a.logical_time}-{a.source_id}-{token}-{a.provenance}"
        parts.append(f"{part}-{_CONFIRMED_TOKEN}" if a.is_confirmed else part)
    return "_".join(filter(None, [*parts, state.query_status]))


def _parse_state(text: str, written_hash: str) -> RowState:
    """Parse the result of `_format_state`."""
    annotations, query_status = [], None
    for part in text.split("_"):
        if "-" not in part:
            query_status = QueryStatus(part)
            continue
        time, source_id, token, value, *flags = part.split("-")
        class_hash = written_hash if token == _SAME_CLASS_TOKEN else token
        provenance, is_confirmed = LabelProvenance(value), _CONFIRMED_TOKEN in flags
        annotations.append(Annotation(int(time), source_id, class_hash, provenance, is_confirmed))
    return RowState(tuple(annotations), query_status)


def _format_snapshot(snapshot: snapshots.TableSnapshot) -> str:
    """Return ``NUMBERS_HASHES_TAGS``, followed by the prediction summary if there is one."""
    validity, lineage = snapshot.validity, snapshot.lineage
    numbers = [snapshot.n_rows, snapshot.n_unlabeled, snapshot.n_unassisted]
    numbers += [round(validity.drift * _PER_MILLE), int(validity.has_removed_rows)]
    hashes = [snapshot.target_hash, lineage.input_name_hash, *sorted(lineage.merged_file_hashes)]
    tags = "".join(sorted(snapshot.column_tags or ()))
    parts = ["-".join(map(str, numbers)), "-".join(hashes), tags]
    if summary := snapshot.prediction_summary:
        parts.append(str(round(summary.mean_confidence * _PER_MILLE)))
        parts += [f"{key}-{round(value * _PER_MILLE)}" for key, value in summary.class_fractions]
    return "_".join(parts)


def _parse_snapshot(text: str) -> snapshots.TableSnapshot:
    """Parse the result of `_format_snapshot`."""
    numbers, hashes, tags, *summary = text.split("_")
    target_hash, *file_hashes = hashes.split("-")
    n_rows, n_unlabeled, n_unassisted, drift, has_removed_rows = map(int, numbers.split("-"))
    pairs = (part.split("-") for part in summary[1:])
    fractions = tuple((class_hash, int(value) / _PER_MILLE) for class_hash, value in pairs)
    predictions, lineage = None, snapshots.Lineage()
    if summary:
        predictions = snapshots.PredictionSummary(int(summary[0]) / _PER_MILLE, fractions)
    if file_hashes:
        lineage = snapshots.Lineage(file_hashes[0], frozenset(file_hashes[1:]))
    return snapshots.TableSnapshot(
        n_rows=max(1, n_rows),
        n_unlabeled=n_unlabeled,
        n_unassisted=n_unassisted,
        prediction_summary=predictions,
        validity=snapshots.SampleValidity(drift / _PER_MILLE, bool(has_removed_rows)),
        column_tags=frozenset(map("".join, batched(tags, _TAG_LENGTH, strict=True))) or None,
        target_hash=target_hash,
        lineage=lineage,
    )
