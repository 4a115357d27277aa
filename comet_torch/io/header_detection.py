"""Finding the header row in a grid of cells, for text files and worksheets alike.

The structure of the rows decides, so a table is the same with and without its target column. A
known column name only selects among the rows that the structure allows.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from statistics import fmean

from comet_torch.io import column_names
from comet_torch.io.column_names import get_row_width, is_comet_column
from comet_torch.preprocessing import headers
from comet_torch.preprocessing.cells import MISSING_VALUES
from comet_torch.preprocessing.headers import is_number_like, mask_digits
from comet_torch.preprocessing.labels import PLACEHOLDERS
from comet_torch.preprocessing.tokenization import count_words

_MAX_HEADER_ROWS = 100  # The header is among this many first rows.
_COMPARED_ROW_COUNT, _COMPARED_COLUMN_COUNT = 30, 60  # These two only bound the search's cost.
#: The number of a file's first rows that `detect_header` needs.
N_HEAD_ROWS = _MAX_HEADER_ROWS + _COMPARED_ROW_COUNT
MAX_NAME_WORDS = 3
_MAJORITY, _LARGE_MAJORITY = 0.5, 0.8
_MAX_SUMMARY_ROWS = 2  # Rows of values in a preamble, such as an opening and a closing balance.
# A number or a repeated category is far more reliable evidence than the length of a text.
_STRONG_SCORE, _WEAK_SCORE = 10, 1
_NUMBER = re.compile(r"[-+]?[\d.,]+")
#: The last word of the usual names for a column of text, and identifiers such as job_title.
_TEXT_COLUMN_NAME = re.compile(
    r"(?:\w+ ){0,2}(?:text|texte|texto|comment|commentaire|comentario|kommentar|message|title|name"
    r"|description|review|response|answer|question|sentence|feedback|content|body|subject|tweet"
    r"|note|abstract|summary|query|input|prompt|utterance|headline)s?|[a-z0-9]+(?:_[a-z0-9]+)+"
)
_is_number_like = lru_cache(_COMPARED_ROW_COUNT * _COMPARED_COLUMN_COUNT)(is_number_like)


@dataclass(frozen=True, kw_only=True)
class TableStart:
    """The first row of a table: its header or, if `has_header` is false, its first data row.

    Attributes
    ----------
    matches_hint : the row contains the requested column name or an output column's name
    has_name_evidence : a cell contrasts with its column, as `Amount` does above numbers
    """

    index: int
    has_header: bool
    matches_hint: bool
    has_name_evidence: bool

    def describe(self, location: str, names: Sequence[str]) -> list[str]:
        """Return a note if the result is not obvious. `location` names the row, as "line 4"."""
        if not self.has_header:
            columns = f"columns {names[0]!r} to" if names[1:] else "column"
            return [
                f"The file has no header: {location} is read as data, and the output names its "
                f"{columns} {names[-1]!r}. To choose the names, insert a header."
            ]
        if self.matches_hint or (self.has_name_evidence and len(names) > 1 and not self.index):
            return []
        first_name = next(name.strip() for name in names if name.strip())
        return [f"The header is {location}, which starts with {first_name[:40]!r}."]


def detect_header(
    head: Sequence[list[str]], name_hint: str, is_plain_text: bool = False
) -> TableStart | None:
    """Return where the table starts in `head`, a file's first rows, or None if all are empty.

    `name_hint` is a column that the header may contain. With `is_plain_text`, the file is a list
    of lines, which has a header only if the first line is a typical column name.
    """
    rows = _build_rows(head, name_hint)
    if not (candidates := [row for row in rows if row.index < _MAX_HEADER_ROWS]):
        return None
    best = next((r for r in candidates if r.matches_hint or r.coverage > _MAJORITY), rows[0])
    if best.position and not best.can_be_header and rows[best.position - 1].is_sparse_header:
        best = rows[best.position - 1]
    for row in candidates[best.position + 1 :]:
        if _is_better_header(row, best, rows):
            best = row
    has_header = not (best.is_certainly_data if best.matches_hint else best.name_score < 0)
    if not best.matches_hint and len(best.cells) == 1 and best.coverage > _LARGE_MAJORITY:
        is_typical = bool(_TEXT_COLUMN_NAME.fullmatch(best.cells[0].casefold()))
        has_header = is_typical or (has_header and not is_plain_text)
    return TableStart(
        index=best.index,
        has_header=has_header,
        matches_hint=has_header and best.matches_hint,
        has_name_evidence=has_header and best.name_score > 0,
    )


@dataclass(kw_only=True)
class _CandidateRow:
    """A row that is not empty. `index` counts all rows of the head, and `position` only these."""

    index: int
    position: int
    cells: list[str]
    rows_below: list[list[str]]
    follows_gap: bool
    matches_hint: bool

    @cached_property
    def filled_indices(self) -> set[int]:
        """The indices of the cells that are not blank."""
        return {index for index, cell in enumerate(self.cells) if cell}

    @property
    def name_count(self) -> int:
        """The number of filled cells after the first, which a title fills and an index does not."""
        return len(self.filled_indices - {0})

    @cached_property
    def coverage(self) -> float:
        """The fraction of the filled cells below that are in a column which this row fills."""
        indices = [index for row in self.rows_below for index, cell in enumerate(row) if cell]
        return fmean(index in self.filled_indices for index in indices) if indices else 1.0

    def get_column(self, index: int) -> list[str]:
        """Return the filled cells below this row in the column `index`."""
        return [row[index] for row in self.rows_below if index < len(row) and row[index]]

    @cached_property
    def _scores(self) -> dict[int, int]:
        """The result of `_score_cell`, by column index."""
        are_numbers_names = _is_arithmetic_sequence(self.cells)
        return {
            index: _score_cell(self.cells[index], self.get_column(index))
            for index in self.filled_indices
            if not (are_numbers_names and self.cells[index].isdecimal())
        }

    @property
    def name_score(self) -> int:
        """Positive if the cells contrast with their columns, and negative if they fit them."""
        return sum(self._scores.values())

    @property
    def data_cells(self) -> list[str]:
        """The cells that clearly resemble the cells below them."""
        return [self.cells[i] for i, score in self._scores.items() if score == -_STRONG_SCORE]

    @property
    def is_certainly_data(self) -> bool:
        """Whether several cells fit their columns, and not only numbers, which may be names."""
        if any(map(is_comet_column, self.cells)) or _STRONG_SCORE in self._scores.values():
            return False
        return len(self.data_cells) > 2 and not all(map(_NUMBER.fullmatch, self.data_cells))

    @property
    def is_key_value_pair(self) -> bool:
        """Whether it has a number above a column of text, as `Closing balance,120.50` may."""
        is_pair = len(self.cells) == 2 and list(map(is_number_like, self.cells)) == [False, True]
        return is_pair and not any(map(is_number_like, self.get_column(1)[-_MAX_SUMMARY_ROWS:]))

    @property
    def can_be_header(self) -> bool:
        """Whether it looks neither like data nor like a survey's row of question types."""
        return self.name_score >= 0 and not any(map(headers.is_question_type, self.cells))

    @property
    def is_sparse_header(self) -> bool:
        """Whether it is a header with few names, such as a survey's above a grid of options."""
        return self.name_count > 0 and self.can_be_header and not self.data_cells


def _build_rows(head: Sequence[list[str]], name_hint: str) -> list[_CandidateRow]:
    """Return the rows of `head` that are not empty, trimmed and without their common margin."""
    rows = {index: row for index, row in enumerate(head) if get_row_width(row)}
    blank_counts = (next(i for i, cell in enumerate(row) if cell.strip()) for row in rows.values())
    margin = min(blank_counts, default=0)
    window = slice(margin, margin + _COMPARED_COLUMN_COUNT)
    grid = [list(map(str.strip, row[: get_row_width(row)][window])) for row in rows.values()]
    gaps = [False, *(index > previous + 1 for previous, index in pairwise(rows))]
    is_double_spaced = sum(gaps) > _LARGE_MAJORITY * (len(gaps) - 1)
    return [
        _CandidateRow(
            index=index,
            position=position,
            cells=cells,
            rows_below=[row for row in grid[position + 1 :][:_COMPARED_ROW_COUNT] if row != cells],
            follows_gap=gaps[position] and not is_double_spaced,
            matches_hint=_contains_hint(rows[index], name_hint),
        )
        for position, (index, cells) in enumerate(zip(rows, grid, strict=True))
    ]


def _contains_hint(row: list[str], name_hint: str) -> bool:
    """Return whether a cell of `row` is `name_hint` or the name of an output column."""
    first_word = column_names.normalize_column_name(name_hint).partition(" ")[0]
    # One search of the joined row spares most rows a test of each cell.
    text = column_names.normalize_column_name("\0".join(row))
    has_name = first_word and first_word in text and column_names.find_columns(row, name_hint)
    return bool(has_name) or ("comet" in text and any(map(is_comet_column, row)))


def _is_better_header(row: _CandidateRow, best: _CandidateRow, rows: list[_CandidateRow]) -> bool:
    """Return whether `best` and the rows up to `row` are a preamble above the header `row`."""
    is_wider = row.name_count > best.name_count
    gains_name = row.matches_hint and not best.matches_hint
    follows_pair = row.name_count == 1 and rows[row.position - 1].is_key_value_pair
    starts_block = (row.follows_gap or follows_pair) and row.coverage >= best.coverage
    if not (is_wider or gains_name or starts_block):
        return False
    # Above the header, a known name is a title or part of a key-value pair.
    if best.matches_hint and not (is_wider and len(best.filled_indices) <= 2):
        return False
    if not row.can_be_header:
        return False
    if not row.matches_hint and (row.data_cells or row.coverage <= _MAJORITY):
        return False
    above = rows[best.position : row.position]
    has_evidence = row.matches_hint or row.name_score > 0
    if (has_evidence or row.follows_gap) and _starts_new_column(row, above):
        return True
    data_count = sum(other.name_score < 0 for other in above if other.name_count or not is_wider)
    if (row.follows_gap or follows_pair) and has_evidence and not best.matches_hint:
        allowed_count = _MAX_SUMMARY_ROWS if row.name_count else 0
        return data_count <= allowed_count and len(above) <= len(rows) - row.position
    # A second header row, of a survey's options, leaves out the first column.
    if best.name_count and 0 in best.filled_indices - row.filled_indices and not gains_name:
        return False
    if data_count or (best.matches_hint and len(above) > 1 and not row.matches_hint):
        return False
    is_below_title = is_wider and not any(other.name_count for other in above)
    return is_below_title or (has_evidence and (is_wider or gains_name))


def _starts_new_column(row: _CandidateRow, above: list[_CandidateRow]) -> bool:
    """Return whether `row` names a column that is empty `above` it and mostly filled below."""
    new_indices = row.filled_indices.difference({0}, *(other.filled_indices for other in above))
    return any(len(row.get_column(i)) > _MAJORITY * len(row.rows_below) for i in new_indices)


def _score_cell(cell: str, column: list[str]) -> int:
    """Return a positive score if `cell` contrasts with `column`, and a negative one if it fits."""
    distinct = set(column)
    if not distinct - {cell}:  # A checkbox column repeats its own name.
        return 0
    if cell in distinct or mask_digits(cell) in map(mask_digits, distinct):
        return -_STRONG_SCORE
    if fmean(map(_is_number_like, column)) > _LARGE_MAJORITY:
        is_missing = cell.lower() in MISSING_VALUES + PLACEHOLDERS
        return 0 if is_missing else -_WEAK_SCORE if _is_number_like(cell) else _STRONG_SCORE
    if fmean(map(_is_sentence, column)) > _MAJORITY:
        is_survey_question = headers.is_question(cell) and not any(map(headers.is_question, column))
        return -_WEAK_SCORE if _is_sentence(cell) and not is_survey_question else _WEAK_SCORE
    if _TEXT_COLUMN_NAME.fullmatch(cell.casefold()) and "_" not in cell:
        return 2 * _WEAK_SCORE
    return _WEAK_SCORE if 2 * len(distinct) <= len(column) else 0


def _is_sentence(cell: str) -> bool:
    """Return whether `cell` has more words than a column name usually has."""
    return count_words(cell[:100]) > MAX_NAME_WORDS


def _is_arithmetic_sequence(cells: list[str]) -> bool:
    """Return whether the integers in `cells` are column names such as 0, 1, 2 or 2023, 2024."""
    numbers = [int(cell) for cell in cells if re.fullmatch("[0-9]{1,6}", cell)]
    steps = {second - first for first, second in pairwise(numbers)}
    are_years = all(1900 <= number < 2100 for number in numbers)
    return len(steps) == 1 and steps != {0} and (len(numbers) > 2 or are_years or numbers == [0, 1])
