"""Convert older stored formats into the current data structures. No other module tests a version.

Outputs:

1, 2. comet_check has only the class hash. Provenance is in plain columns, and there are no times.
3. As version 4, without the `Lineage` and some enum values, so it needs no conversion.

Journals:

1. A row is identified by its index and one digest of its cells as text. There are no times: each
   record has the label that the file `was` showing.
2. As version 3, without content ranks and counts. Release 0.3.0 hashed the escape sequences in a
   workbook's cells without decoding them.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.annotations.file_names import RunName
from comet_torch.annotations.history import (
    NO_LABEL,
    Annotation,
    LabelProvenance,
    QueryStatus,
    RowState,
    get_page_source_id,
)
from comet_torch.annotations.learning_curve import read_progress
from comet_torch.annotations.output_cells import (
    PROGRAM_SOURCE,
    REVIEW_MARKS,
    SOURCE_PATTERN,
    find_comet_column,
    get_data_column_indices,
    hash_label_cells,
    read_comet_column,
)
from comet_torch.annotations.row_hashes import NOT_FOUND, UNKNOWN_COUNT, HashedRows, hash_cells
from comet_torch.annotations.snapshots import PredictionSummary
from comet_torch.io.column_names import make_unique_names
from comet_torch.io.comet_columns import REVIEW_COLUMN, SOURCE_COLUMN
from comet_torch.io.raw_table import RawTable, get_user_column_indices
from comet_torch.preprocessing.cells import match_pattern, match_value, trim_cells

#: The versions that this release writes.
OUTPUT_VERSION, JOURNAL_VERSION = 4, 3
#: The versions of comet_check that start with their number, as a regular expression.
NUMBERED_VERSIONS_PATTERN = "[34]"
_FUTURE_VERSION_PATTERN = r"^ck(?:[5-9]|\d\d)\."
# Where no times are stored, each run is taken to be this much later than the previous one, which
# leaves room for the annotations from the review page in between.
_TIME_PER_RUN = 50
# A label that was entered beside a query mark has the provenance of that query.
_ANSWERED_MARKS = frozendict(sample="sampled", review="reviewed", skipped="reviewed")
# The control characters that Excel saves as escapes: all but the tab and the line feed.
_ESCAPED_CHARACTER = r"[\x00-\x08\x0b-\x1f]"

#: One line of a journal. While it is read, it also has the keys "header" and "row_index".
type JournalRecord = dict[str, Any]


def has_inferred_time(annotation: Annotation) -> bool:
    """Return whether `annotation` was read from a second or later output of version 1 or 2."""
    return annotation.logical_time > 1 and annotation.logical_time % _TIME_PER_RUN == 1


def _parse_provenance(mark: str) -> LabelProvenance:
    """Return the provenance of a label whose comet_review cell was `mark`."""
    if mark and mark in REVIEW_MARKS.values():
        return LabelProvenance(_ANSWERED_MARKS.get(mark, mark))
    return LabelProvenance.USER_SELECTED


# Outputs


def check_output_version(check_cells: pa.Array) -> None:
    """Raise ValueError if any of the lowercase `check_cells` is newer than `OUTPUT_VERSION`."""
    if match_pattern(check_cells, _FUTURE_VERSION_PATTERN).any():
        raise ValueError("a later release of comet-torch wrote its comet_check column; upgrade")


def infer_prediction_summary(raw: RawTable) -> PredictionSummary | None:
    """Return the summary of an output of version 1 or 2, which has only the mean confidence."""
    steps = read_progress(raw)
    return PredictionSummary(steps[-1].mean_confidence) if steps else None


def infer_states(
    raw: RawTable, name: RunName, class_hashes: np.ndarray, confidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[int, RowState]]:
    """Return `present_mask`, `predicted_mask` and `states` for an output of version 1 or 2.

    `OutputMetadata` describes the three. Each label is attributed to the previous run's file.
    """
    target_hashes = hash_label_cells(raw, raw.target_column)[0]
    if (sources := find_comet_column(raw, SOURCE_COLUMN, SOURCE_PATTERN)) is not None:
        labeled_mask = match_value(pc.utf8_lower(sources), "given")
    else:
        labeled_mask = target_hashes != NO_LABEL if np.isnan(confidence).all() else confidence == 1
    marks = read_comet_column(raw, REVIEW_COLUMN).to_numpy(zero_copy_only=False)
    program_mask = match_value(read_comet_column(raw, SOURCE_COLUMN), PROGRAM_SOURCE)
    marks = np.where(program_mask, LabelProvenance.PROGRAM, marks)
    labeled_mask = labeled_mask | (marks == LabelProvenance.PROGRAM)
    predicted_mask = ~labeled_mask & ((class_hashes != NO_LABEL) | ~np.isnan(confidence))
    # Without a model, the rows that were added since cannot be told from the unlabeled ones.
    present_mask = labeled_mask | predicted_mask | ~predicted_mask.any()

    previous = RunName(name.stem, max(0, name.number - 1))
    file_id, time = previous.get_source_id(not name.number), 1 + _TIME_PER_RUN * previous.number
    states = {}
    for row in np.flatnonzero(labeled_mask | (marks != "")).tolist():
        mark = marks[row]
        if labeled_mask[row] and (class_hash := class_hashes[row] or target_hashes[row]):
            # An input has no marks, so a marked label in the first output came from the page.
            source_id = get_page_source_id(file_id) if mark and name.number == 1 else file_id
            annotation = Annotation(time, source_id, class_hash, _parse_provenance(mark))
            states[row] = RowState((annotation,))
        elif mark in _ANSWERED_MARKS:
            states[row] = RowState(query_status=QueryStatus(mark))
    return present_mask, predicted_mask, states


# Journals


def attach_headers(records: Iterable[JournalRecord], file_name: str) -> Iterator[JournalRecord]:
    """Yield each record with the last preceding "header", whose version must be supported."""
    header = {"format": 1}  # Version 1 wrote no new header if the file was deleted.
    for record in records:
        if "format" in record:
            header = record
        if header["format"] not in range(1, JOURNAL_VERSION + 1):
            raise ValueError(
                f"{file_name} has the format {header['format']!r}, and this release reads 1 to "
                f"{JOURNAL_VERSION}; upgrade, or move it away"
            )
        yield record | {"header": header}


def upgrade_journal_records(
    records: Sequence[JournalRecord],
    undone_ids: Container[int],
    raw: RawTable,
    run_number: int,
    source_id: str,
    last_id: int,
) -> tuple[list[JournalRecord], list[JournalRecord]]:
    """Return the converted records of version 1, and the other `records` with all current keys.

    The first have their "row_index" in `raw`, and take any new ids after `last_id`. `run_number`
    and `source_id` are those of the file that the journal belongs to.
    """
    current = [record for record in records if record["header"]["format"] != 1]
    headers = {id(record["header"]): record["header"] for record in current}.values()
    for row in [*current, *(*header["witnesses"] for header in headers)]:
        row.setdefault("content_rank", row["rank"])
        row.setdefault("content_count", UNKNOWN_COUNT)

    old = [r for r in records if r["header"]["format"] == 1 and r["id"] not in undone_ids]
    upgraded, new_ids = list[JournalRecord](), count(last_id + 1)
    clocks: dict[Any, count] = defaultdict(lambda: count(1 + _TIME_PER_RUN * run_number))
    file_labels: dict[Any, str | None] = {}  # by row, what the file showed at its last annotation
    for record, row_index in zip(old, _match_digests(old, raw), strict=True):
        key = record["digest"] if row_index == NOT_FOUND else row_index
        base = {"header": record["header"], "id": record["id"], "row": key, "row_index": row_index}
        base["where"] = f"the {_format_ordinal(record['row'] + 1)} row"
        if record["label"] is None:
            is_sample = record["mark"] == "sample"
            status = QueryStatus.SAMPLE_SKIPPED if is_sample else QueryStatus.REVIEW_SKIPPED
            upgraded.append(base | {"asked": status})
            continue
        base |= {"how": _parse_provenance(record["mark"]), "time": next(clocks[key])}
        if record["was"] != file_labels.get(key):
            from_file = {"label": record["was"], "place": source_id, "is_confirmed": False}
            upgraded.append(base | from_file | {"id": next(new_ids)})
        if key in file_labels or record["was"]:
            base["how"] = LabelProvenance.CHECKED
        base |= {"label": record["label"], "is_confirmed": record["is_confirmed"]}
        upgraded.append(base | {"time": next(clocks[key]), "place": get_page_source_id(source_id)})
        file_labels[key] = record["was"]
    return upgraded, current


def _format_ordinal(number: int) -> str:
    """Return text such as "1st" or "12th"."""
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{'th' if number % 100 in (11, 12, 13) else suffix}"


def _match_digests(records: list[JournalRecord], raw: RawTable) -> list[int]:
    """Return each record's row in `raw`: the stored index if unchanged, or else an equal row."""
    names = make_unique_names(raw.sheet.header)
    columns = {names[i]: i for i in get_data_column_indices(raw) if i not in raw.sheet.field_paths}
    keys_by_columns = defaultdict[tuple[str, ...], set[tuple[int, str]]](set)
    for record in records:
        digest_columns = tuple(record["header"].get("columns", columns))
        keys_by_columns[digest_columns].add((record["row"], record["digest"]))
    matches: dict[tuple[int, str], int] = {}
    for digest_columns, keys in keys_by_columns.items():
        rows_by_digest = defaultdict(list)
        if set(digest_columns) <= set(columns):
            texts = [trim_cells(raw.get_column(columns[name])) for name in digest_columns]
            joined = pc.binary_join_element_wise(*texts, "\x1f").cast(pa.binary()).to_pylist()
            for row, text in enumerate(joined):
                rows_by_digest[hashlib.blake2b(text, digest_size=12).hexdigest()].append(row)
        for row, digest in sorted(keys, key=lambda k: (k[0] not in rows_by_digest[k[1]], k)):
            equal_rows, used_rows = rows_by_digest[digest], set(matches.values())
            choices = [*(r for r in equal_rows if r not in used_rows), *equal_rows, NOT_FOUND]
            matches[row, digest] = row if row in equal_rows else choices[0]
    return [matches[record["row"], record["digest"]] for record in records]


def decode_stored_hashes(stored: HashedRows, raw: RawTable) -> HashedRows:
    """Return `stored` with each hash of a text such as `a_x000D_b` replaced by its decoded one."""
    if not (raw.sheet.is_free_form and raw.sheet.row_unit == "row"):  # It is not a workbook.
        return stored
    decoded_hashes: dict[int, int] = {}
    for index in get_user_column_indices(raw.sheet):
        column = raw.get_column(index).combine_chunks()
        if len(texts := column.filter(match_pattern(column, _ESCAPED_CHARACTER))):
            escaped = [re.sub(_ESCAPED_CHARACTER, _escape_character, t) for t in texts.to_pylist()]
            old, new = hash_cells(pd.Series(escaped)), hash_cells(trim_cells(texts).to_pandas())
            decoded_hashes.update(zip(old.tolist(), new.tolist(), strict=True))
    if not decoded_hashes:
        return stored
    decode = np.vectorize(lambda value: decoded_hashes.get(value, value), [stored.hashes.dtype])
    return replace(stored, hashes=decode(stored.hashes))


def _escape_character(match: re.Match[str]) -> str:
    """Return Excel's escape sequence for the matched character."""
    return f"_x{ord(match[0]):04X}_"
