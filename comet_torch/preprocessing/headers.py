"""Detect the leading rows that continue a table's header, such as units or survey questions.

An unusual data row, such as `unrated` above a numeric column, resembles a header row. Dropping a
data row is worse than keeping a header row, so a row is a header only with positive evidence.

In this module, `columns` holds each column's cells from the row under test downward, and `label`
is that row's target cell.
"""

import re

import pandas as pd

from comet_torch.preprocessing.cells import DASHES, to_text
from comet_torch.preprocessing.labels import PLACEHOLDERS
from comet_torch.preprocessing.parsing import is_numpy_number
from comet_torch.preprocessing.tokenization import count_words
from comet_torch.preprocessing.value_parsers import UNITS

N_INSPECTED_ROWS = 60
_MAX_HEADER_ROWS = 3
_MIN_NUMERIC_FRACTION = 0.8
_MIN_ROWS_PER_CATEGORY = 4
# Above a numeric or nominal column, a new word scores 1, and a unit or a question scores more. So
# one unit needs additional evidence, and plain words need four columns.
_HEADING_SCORE, _MIN_HEADER_SCORE = 3, 4
_QUESTION = re.compile("[?:\uff1f\u061f]$|^{.*}$")  # The braces match a Qualtrics import code.
# What SurveyMonkey writes below a question, and the common names of question types.
_QUESTION_TYPE = re.compile(
    r"(?i)(?:open[- ]ended )?response|other \(please specify\)|checkbox(?:es)?|drop-?down"
    r"|(?:open|free|short|long)[- ](?:text|answer|ended)|text entry|(?:rating|likert|linear) scale"
    r"|(?:single|multiple)[- ](?:choice|select)"
)
_QUALTRICS_CODE = re.compile(r"""\{\s*["']ImportId["']""")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°$€£¥²³µ#].*|\w{1,5}/\w{1,5}|(?:in|per) \w+|[dmy]+([-./])[dmy]+\1[dmy]+"
    r"|eur|usd|gbp|chf|jpy|s|sec|seconds|min|minutes|h|hours|count|pcs|units?|percent"
    r"|number|numeric|int|integer|float|text|string|date"
)


def count_header_rows(frame: pd.DataFrame, target: pd.Series) -> int:
    """Return the number of leading rows that hold headings, and no value that data rows have."""
    head = frame.iloc[:N_INSPECTED_ROWS]
    if head.iloc[0, [is_numpy_number(dtype) for dtype in head.dtypes]].notna().any():
        return 0
    head_columns = [to_text(column).to_pylist() for _, column in head.items()]
    labels = to_text(target).to_pandas()
    min_row_count = _count_qualtrics_rows(head_columns)
    max_row_count = max(min_row_count, min(_MAX_HEADER_ROWS, len(head) - _MAX_HEADER_ROWS))
    for row in range(min_row_count, max_row_count):
        label_count = (labels == labels[row]).sum()
        label = labels[row] if label_count else None
        columns = [cells[row:] for cells in head_columns]
        if label_count > 1:
            return row
        if not _has_question_types(columns, label) and not _is_header(columns, label):
            return row
    return max_row_count


def is_question(cell: str) -> bool:
    """Return whether `cell` ends with a question mark or a colon, or is enclosed in braces."""
    return bool(_QUESTION.search(cell))


def is_question_type(cell: str) -> bool:
    """Return whether `cell` is a type or an import code that survey tools put below a question."""
    return bool(_QUESTION_TYPE.fullmatch(cell) or _QUALTRICS_CODE.match(cell))


def is_number_like(cell: str) -> bool:
    """Return whether `cell` starts like a number or a date, and is not a numbered question."""
    return bool(re.match(r"[\W_]*\d", cell)) and count_words(cell) < 2 and not is_question(cell)


def mask_digits(cell: str) -> str:
    """Replace each sequence of digits by 0, so that INV-17 and INV-204 become equal."""
    return re.sub(r"\d+", "0", cell)


def _count_qualtrics_rows(columns: list[list[str | None]]) -> int:
    """Return the number of rows up to the import codes that end a Qualtrics header, or 0."""
    for cells in columns:
        code_rows = [row for row, cell in enumerate(cells) if _QUALTRICS_CODE.match(cell or "")]
        if len(code_rows) == 1 and code_rows[0] < _MAX_HEADER_ROWS:
            return code_rows[0] + 1
    return 0


def _has_question_types(columns: list[list[str | None]], label: str | None) -> bool:
    """Return whether the first row of `columns` is a survey's row of question types.

    That row also holds option names, which repeat in their columns. So it also qualifies if it has
    no respondent id. In that case, a new word in several columns is a type, in any language.
    """
    label_cells = [label] if label else []
    cells = [first for first, *_ in columns if first] + label_cells
    new_cells = [first for first, *below in columns if first and first not in below] + label_cells
    type_count = sum(map(is_question_type, new_cells))
    first_id, *ids = columns[0] if columns else [None]
    if first_id is None and ids and all(ids) and len(set(ids)) == len(ids):
        words = [c for c in new_cells if not is_number_like(c) and c.lower() not in PLACEHOLDERS]
        return type_count > 0 or len(set(words)) < len(words)
    return type_count > 0 and 2 * type_count >= len(cells) and not any(map(is_number_like, cells))


def _is_header(columns: list[list[str | None]], label: str | None) -> bool:
    """Return whether the first row of `columns` differs from the rows below as a header does."""
    n_filled = n_headings = n_free_text = 0
    new_words = set()
    for first, *cells in columns:
        if first is None or first in DASHES:
            continue
        below, word = [cell for cell in cells if cell is not None], first.lower()
        normalize = str if is_question(first) else mask_digits
        if is_number_like(first) or normalize(first) in map(normalize, below):
            return False
        n_filled += 1
        is_numeric = sum(map(is_number_like, below)) > _MIN_NUMERIC_FRACTION * len(below)
        if not is_numeric and not 0 < _MIN_ROWS_PER_CATEGORY * len(set(below)) <= len(below):
            n_free_text += bool(below)  # Above names or sentences, any text may be data.
        elif word in PLACEHOLDERS:
            continue
        elif is_question(first) or (is_numeric and (word in UNITS or _UNIT.fullmatch(word))):
            n_headings += 1
        else:
            new_words.add(word)
    if n_headings == n_filled:
        return n_filled > 0
    label_score = 0 if label is None else _HEADING_SCORE if is_question(label) else 1
    score = _HEADING_SCORE * n_headings + len(new_words) + label_score - n_free_text
    return score >= _MIN_HEADER_SCORE
