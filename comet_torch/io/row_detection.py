"""Separating a table's data rows from the empty rows, units, totals and notes around them.

A row that could be either is treated as data.
"""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.io.sheet import Sheet
from comet_torch.preprocessing import headers
from comet_torch.preprocessing.cells import match_value, trim_cells
from comet_torch.preprocessing.column_rules import DATE_ORDERS, ColumnRules
from comet_torch.preprocessing.headers import is_number_like, mask_digits
from comet_torch.preprocessing.parsing import parse_table
from comet_torch.preprocessing.tokenization import count_letters, count_unspaced_words, count_words

_FOOTER_ROW_LIMIT = 20  # A footer has fewer rows than this.
_TOTAL_WORD = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|gesamt\w*|итого|合计|合計):?", re.I
)
_NOTE_PREFIX = re.compile(
    r"(?:(?:data )?sources?|notes?|quelle|hinweis|stand|fuente|fonte|nota|bron) ?:"
    r"|(?:generated|exported|printed|created|downloaded|last updated)(?::| on | by | at | from )"
    r"|copyright |end of (?:report|file|data)|[*†©]|# |\(?\d+ (?:rows?|records?)\b",
    re.I,
)
_HORIZONTAL_RULE = re.compile("[-=_`]{3,}")
_MIN_WORD_LETTERS = 3  # Fewer may be a unit or a currency.
_MIN_SENTENCE_WORDS = 3
_MAX_LENGTH_RATIO = 4  # "Rio de Janeiro" may still follow "Oslo" and "Lyon".
_LARGE_MAJORITY = 0.8


def find_data_rows(
    sheet: Sheet,
    user_column_indices: list[int],
    target_index: int,
    is_first: bool = True,
    is_last: bool = True,
) -> np.ndarray:
    """Return the indices of the data rows, and describe the skipped rows in `sheet.notes`.

    Only the columns in `user_column_indices` are inspected. Among the chunks of a file, only the
    first can start with a row of units, and only the last can end in a footer.
    """
    row_count = len(sheet.row_numbers)
    if not sheet.is_free_form:
        return np.arange(row_count)
    empty_mask, header_mask = np.ones(row_count, bool), np.ones(row_count, bool)
    for index in user_column_indices:
        for mask, text in [(empty_mask, ""), (header_mask, sheet.header[index].strip())]:
            if mask.any():
                mask[mask] = match_value(trim_cells(sheet.columns[index].filter(mask)), text)
    indices = np.flatnonzero(~empty_mask & ~header_mask).tolist()
    features = [sheet.columns[index] for index in user_column_indices if index != target_index]
    skipped = dict.fromkeys(np.flatnonzero(header_mask)[:1].tolist(), "a repeated header")
    if indices and features and is_first:
        head = (column.take(indices[: headers.N_INSPECTED_ROWS]).to_pandas() for column in features)
        labels = sheet.columns[target_index].take(indices).to_pandas()
        for _ in range(headers.count_header_rows(pd.DataFrame(dict(enumerate(head))), labels)):
            skipped[indices.pop(0)] = "a row of units or a further header"
    column_indices = sorted({*user_column_indices, target_index})
    if indices and is_last and len(column_indices) > 1:
        tail_indices = indices[-headers.N_INSPECTED_ROWS - _FOOTER_ROW_LIMIT :]
        skipped |= _find_footer(sheet, column_indices, target_index, tail_indices)
    for index, kind in skipped.items():
        location = sheet.format_row_location(index).capitalize()
        sheet.notes.append(f"{location} is {kind}, and gets no label.")
    indices[-_FOOTER_ROW_LIMIT:] = [i for i in indices[-_FOOTER_ROW_LIMIT:] if i not in skipped]
    return np.array(indices, dtype=np.int64)


def _find_footer(
    sheet: Sheet, column_indices: list[int], target_index: int, row_indices: list[int]
) -> dict[int, str]:
    """Return a description of each row of totals and each note at the end of `row_indices`."""
    columns = [trim_cells(sheet.columns[index].take(row_indices)) for index in column_indices]
    tail = np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])
    # Blank columns to the left of the table are a margin.
    margin = min(int((tail != "").any(axis=0).argmax()), column_indices.index(target_index))
    rows, tail_target_index = tail[:, margin:].tolist(), column_indices.index(target_index) - margin
    has_one_feature = len(rows[0]) == 2 and tail_target_index == 1
    body_count = len(rows)
    while _may_be_footer(rows[body_count - 1], has_one_feature):
        if _has_repeated_value(sheet.columns[target_index], row_indices[body_count - 1]):
            break
        body_count -= 1
        if not body_count or len(rows) - body_count == _FOOTER_ROW_LIMIT:
            return {}  # So many rows look like this that they are data.
    # A CSV sheet includes its empty rows, and a cell may span lines. A workbook's omits them.
    positions = row_indices if sheet.row_unit == "line" else sheet.row_numbers[row_indices]
    body, footer, is_detached = rows[:body_count], {}, False
    for index, cells in enumerate(rows[body_count:], body_count):
        is_detached |= positions[index] > positions[index - 1] + 1
        if (total_index := _find_total_cell(cells)) is None:
            if _is_note(cells[0], [row[0] for row in body if row[0]], is_detached):
                footer[row_indices[index]] = "a note"
        elif is_detached or total_index == tail_target_index or _is_sum(body, cells, total_index):
            footer[row_indices[index]], is_detached = "a row of totals", True
    return footer


def _may_be_footer(cells: list[str], has_one_feature: bool) -> bool:
    """Return whether `cells` say "Total", or only the first is filled.

    With `has_one_feature`, an unlabeled data row has only its first cell too, so the cell must also
    be marked as a note.
    """
    is_marked = bool(_NOTE_PREFIX.match(cells[0]) or _HORIZONTAL_RULE.fullmatch(cells[0]))
    is_sparse = not any(cells[1:]) and (is_marked or not has_one_feature)
    return is_sparse or _find_total_cell(cells) is not None


def _has_repeated_value(column: pa.ChunkedArray, row_index: int) -> bool:
    """Return whether the cell at `row_index` is filled with a value that other rows have too."""
    cell = column[row_index]
    return bool(cell.as_py().strip()) and pc.sum(pc.equal(column, cell)).as_py() > 1


def _find_total_cell(cells: list[str]) -> int | None:
    """Return the index of the cell that says "Total", if it is the only one with a word."""
    has_words = (count_letters(c) >= _MIN_WORD_LETTERS or count_unspaced_words(c) for c in cells)
    indices = [index for index, has_word in enumerate(has_words) if has_word]
    return indices[0] if len(indices) == 1 and _TOTAL_WORD.fullmatch(cells[indices[0]]) else None


def _is_sum(body: list[list[str]], cells: list[str], total_index: int) -> bool:
    """Return whether `cells`, which say "Total" at `total_index`, summarize the rows in `body`.

    In a column of names, Total may be a company. Then its numbers are no larger than the others.
    """
    if np.mean([bool(re.search(r"\d|^$", row[total_index])) for row in body]) > _LARGE_MAJORITY:
        return True
    frame = parse_table(pd.DataFrame([*body, cells]), ColumnRules(dates=DATE_ORDERS[0])).frame
    numbers = frame.select_dtypes("number").abs()
    totals = numbers.iloc[-1].dropna()
    return totals.empty or bool((totals > numbers.iloc[:-1].max()[totals.index]).any())


def _is_note(cell: str, column: list[str], is_detached: bool) -> bool:
    """Return whether `cell`, alone in its row, is a note and not another value of `column`.

    `is_detached` is true if an empty row or the totals come before it.
    """
    if _HORIZONTAL_RULE.fullmatch(cell):
        return True
    has_prefix = bool(_NOTE_PREFIX.match(cell))
    if (is_number_like(cell) and not has_prefix) or mask_digits(cell) in map(mask_digits, column):
        return False
    max_word_count = max(map(count_words, column), default=0)
    if max_word_count >= _MIN_SENTENCE_WORDS:  # In a column of sentences, any sentence may be data.
        return is_detached and has_prefix
    has_digits = sum(mask_digits(text) != text for text in column) > _LARGE_MAJORITY * len(column)
    is_long = len(cell) > _MAX_LENGTH_RATIO * max(map(len, column), default=0)
    min_extra_words = 1 if has_digits or is_detached or is_long else _MIN_SENTENCE_WORDS
    return has_prefix or count_words(cell) >= max(max_word_count, 1) + min_extra_words
