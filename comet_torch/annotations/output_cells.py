"""The values that the comet_ columns hold, and readers that tolerate a spreadsheet's changes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.annotations.history import LabelProvenance, QueryStatus, hash_class_name
from comet_torch.io import comet_columns
from comet_torch.io.raw_table import RawTable, get_user_column_indices
from comet_torch.io.sheet import NESTED
from comet_torch.preprocessing.cells import match_pattern, match_value, trim_cells

SOURCE_VALUES = ("given", "co-training", "predicted")
SOURCE_PATTERN = f"(?i)^(?:{'|'.join(SOURCE_VALUES)})$"
#: The comet_source of a program's label. The word is too common to identify a renamed column.
PROGRAM_SOURCE = "program"
ANY_SOURCE_PATTERN = f"{SOURCE_PATTERN}|^{PROGRAM_SOURCE}$"
#: The comet_review cell for each provenance and query status: usually its value, or None for blank.
REVIEW_MARKS = frozendict(
    {member: member.value for member in (*LabelProvenance, *QueryStatus)}
    | {
        LabelProvenance.USER_SELECTED: None,
        LabelProvenance.INCOMPLETE: None,
        LabelProvenance.DECLARED_RANDOM: "sampled",
        LabelProvenance.PARTLY_SAMPLED: "sampled",
        LabelProvenance.PROGRAM_UNSOLICITED: "program",
        QueryStatus.SAMPLE_SKIPPED: "sample",
        QueryStatus.DROPPED: None,
    }
)
REVIEW_PATTERN = f"(?i)^(?:{'|'.join(filter(None, REVIEW_MARKS.values()))})$"
#: The values of comet_doubt.
LABEL_ISSUE_MARK, CONFIRMED_MARK = "looks wrong", "confirmed"
CONFIRMED_PATTERN = f"(?i)^(?:{CONFIRMED_MARK}|ok)$"
DOUBT_PATTERN = f"{CONFIRMED_PATTERN}|^{LABEL_ISSUE_MARK}$"
#: The values of comet_ columns that are ordinary words, which a user's column may have too.
COMMON_WORD_PATTERN = f"{REVIEW_PATTERN}|{SOURCE_PATTERN}|^{LABEL_ISSUE_MARK}$|^{CONFIRMED_MARK}$"
_ROW_ID_CHECK_PATTERN = r"(?i)^ck\d+\."  # a comet_check cell that `predict` did not write
_MIN_MATCH_FRACTION, _INSPECTED_ROW_COUNT = 0.8, 100


def hash_label_cells(raw: RawTable, column: pa.Array) -> tuple[np.ndarray, dict[str, str]]:
    """Return the class hash of each cell in `column`, and each hash's most frequent spelling."""
    text_indices, texts = pd.factorize(trim_cells(column).to_pandas())
    keys = raw.get_class_keys(pa.array(texts, pa.string())).to_pylist()
    case_sensitive = raw.options.case_sensitive
    hashes = np.array([hash_class_name(key or "", case_sensitive) for key in keys], object)
    order = np.bincount(text_indices, minlength=len(texts)).argsort(kind="stable")
    return hashes[text_indices], {hashes[index]: texts[index] for index in order if hashes[index]}


def read_comet_column(raw: RawTable, name: str) -> pa.Array:
    """Return the comet_ column `name` as lowercase text, or blanks if it is missing."""
    blanks = pa.nulls(len(raw.row_indices))
    return pc.utf8_lower(trim_cells(raw.get_comet_columns().get(name, blanks)))


def find_comet_column(raw: RawTable, name: str, pattern: str) -> pa.Array | None:
    """Return the comet_ column `name` or, if it was renamed, the last that matches `pattern`."""
    if name in (columns := raw.get_comet_columns()):
        return trim_cells(columns[name])
    row_indices = raw.row_indices[:: len(raw.row_indices) // _INSPECTED_ROW_COUNT + 1]
    for index in reversed(get_user_column_indices(raw.sheet)):
        column = raw.sheet.columns[index]
        is_text = index != raw.target_index and str(column.type).endswith("string")
        if is_text and is_mostly_matching(trim_cells(column.take(row_indices)), pattern):
            return trim_cells(raw.get_column(index))
    return None


def is_mostly_matching(text: pa.Array, pattern: str) -> bool:
    """Return whether most of the first non-empty cells of `text` match `pattern`."""
    filled = text.filter(pc.not_equal(text, ""))[:_INSPECTED_ROW_COUNT]
    return bool(len(filled) and match_pattern(filled, pattern).mean() >= _MIN_MATCH_FRACTION)


def parse_fractions(column: pa.Array) -> np.ndarray:
    """Parse cells such as 0.5, 0,5 and 50% as numbers, and any other cell as NaN."""
    encoded = trim_cells(column).dictionary_encode()
    text = encoded.dictionary.to_pandas().str.replace(",", ".")
    numbers = pd.to_numeric(text.str.rstrip(" %"), errors="coerce")
    numbers = numbers / np.where(text.str.endswith("%"), 100, 1)
    return numbers.to_numpy(np.float64, na_value=np.nan)[encoded.indices.to_numpy()]


def is_prediction_output(raw: RawTable) -> bool:
    """Return whether `predict` wrote the file. Any other comet_ columns are then blank."""
    columns = raw.get_comet_columns()
    if not {comet_columns.LABEL_COLUMN, comet_columns.CONFIDENCE_COLUMN} <= columns.keys():
        return False
    other_names = columns.keys() - comet_columns.PREDICTION_COLUMNS
    if not all(match_value(trim_cells(columns[name]), "").all() for name in other_names):
        return False
    names = comet_columns.SOURCE_COLUMN, comet_columns.CHECK_COLUMN
    for name, pattern in zip(names, [SOURCE_PATTERN, _ROW_ID_CHECK_PATTERN], strict=True):
        column = find_comet_column(raw, name, pattern)
        if column is not None and match_pattern(column, pattern).any():
            return False
    # A labeling run gives the user's labels a confidence of 1. Rounding does so on other rows too.
    certain_mask = parse_fractions(columns[comet_columns.CONFIDENCE_COLUMN]) == 1
    if not certain_mask.any():
        return True
    return bool(match_value(trim_cells(raw.target_column), "")[certain_mask].any())


def get_data_column_indices(raw: RawTable) -> list[int]:
    """Return the sheet's columns that describe the rows: not the target, nested or comet_ ones."""
    indices, excluded = get_user_column_indices(raw.sheet), raw.sheet.excluded_columns
    return [i for i in indices if i != raw.target_index and excluded.get(i) != NESTED]
