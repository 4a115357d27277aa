"""Filter and search the rows of a labeling session, for the lists of the review page."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.annotations.history import SKIPPED_STATUSES
from comet_torch.io.input_table import InputTable
from comet_torch.labeling.fit import LabelIssue
from comet_torch.labeling.predictions import TablePredictions
from comet_torch.labeling.queries import find_rows_with_status
from comet_torch.labeling.session import LabelingSession

# Within a search term, these separators are equal to each other and to a space.
_INNER_SEPARATORS = r"(?<=[^\W_])[-_/\u2010-\u2015]+(?=[^\W_])"
_SEPARATORS_RE2, _WORD_START_RE2 = r"[\s\p{Pd}_/]+", r"(?:^|[^\pL\pN])"


class RowFilter(StrEnum):
    """Which rows a list shows. The page sends these values."""

    ALL = "all"
    MOST_CONFIDENT = "guessed"  # Predicted rows, by descending confidence.
    LEAST_CONFIDENT = "unsure"  # The same rows, by ascending confidence.
    LABELED = "labelled"  # Labeled by a person, newest first.
    PROGRAM = "program"  # Labeled by a program, newest first.
    SKIPPED = "skipped"
    LABEL_ISSUES = "doubtful"


class ListedRow(NamedTuple):
    """A row of a list. `prediction` and `confidence` are None unless they may be shown."""

    row: int
    label: str | None
    prediction: str | None
    confidence: float | None
    is_skipped: bool
    is_by_program: bool


@dataclass(frozen=True)
class SessionSnapshot:
    """The labels and predictions of a session at one moment.

    Attributes
    ----------
    visible_mask : the rows whose prediction may be shown
    labels : by row, as in `LabelingSession.labels`
    skipped_rows : newest first
    """

    predictions: TablePredictions
    visible_mask: np.ndarray
    labels: dict[int, str]
    program_mask: np.ndarray
    skipped_rows: list[int]
    label_issues: dict[int, LabelIssue]

    def describe_row(self, row: int) -> ListedRow:
        """Return what a list shows of `row`. For a label issue, that is the held-out prediction."""
        prediction = confidence = None
        if self.visible_mask[row]:
            prediction = self.predictions.class_names[self.predictions.class_indices[row]]
            confidence = float(self.predictions.confidence[row])
        elif issue := self.label_issues.get(row):
            prediction, confidence = issue.predicted_name, issue.confidence
        label, is_skipped = self.labels.get(row), row in self.skipped_rows
        is_by_program = bool(self.program_mask[row])
        return ListedRow(row, label, prediction, confidence, is_skipped, is_by_program)


class RowFinder:
    """Lists the rows of a session by filter, class and search query."""

    def __init__(self, session: LabelingSession) -> None:
        self._session, self.search = session, TextSearch(session.inputs.table)

    def take_snapshot(self, predict_all: bool) -> SessionSnapshot:
        """Return the session's state. With `predict_all`, it goes on to predict the other rows."""
        session = self._session
        return SessionSnapshot(
            *session.get_table_predictions(predict_all),
            labels=session.labels,
            program_mask=session.store.program_mask,
            skipped_rows=find_rows_with_status(session.store, *SKIPPED_STATUSES)[::-1],
            label_issues={issue.row: issue for issue in session.reveal_label_issues()},
        )

    def find_rows(
        self, snapshot: SessionSnapshot, row_filter: RowFilter, name: str | None, query: str = ""
    ) -> np.ndarray:
        """Return the rows that pass `row_filter`, have the class `name` if any, and match `query`.

        A row whose number is `query` comes first.
        """
        rows = np.asarray(self._filter_rows(snapshot, row_filter, name), int)
        if not query.strip():
            return rows
        rows = rows[self.search.match_rows(query)[rows]]
        if row_filter == RowFilter.ALL:  # The other filters define their own order.
            rows = rows[np.argsort(~self.search.match_word_starts(query, rows), kind="stable")]
        return rows[np.argsort(~self.search.match_row_number(query)[rows], kind="stable")]

    def _filter_rows(
        self, snapshot: SessionSnapshot, row_filter: RowFilter, class_name: str | None
    ) -> list[int] | np.ndarray:
        """Return the rows of `row_filter` in its order, limited to `class_name` if it is given."""
        get_key, labels = self._session.classes.get_key, snapshot.labels
        names = {*labels.values(), *snapshot.predictions.class_names}
        names = {name for name in names if not class_name or get_key(name) == get_key(class_name)}
        labeled_rows = [row for row in reversed(labels) if labels[row] in names]
        match row_filter:
            case RowFilter.ALL if not class_name:
                return self._session.store.file.distinct_row_indices
            case RowFilter.LABELED:
                return [row for row in labeled_rows if not snapshot.program_mask[row]]
            case RowFilter.PROGRAM:
                return [row for row in labeled_rows if snapshot.program_mask[row]]
            case RowFilter.SKIPPED:
                return snapshot.skipped_rows
            case RowFilter.LABEL_ISSUES:
                return [row for row in snapshot.label_issues if labels.get(row) in names]
        predicted_rows = snapshot.predictions.rank_by_confidence(names, snapshot.visible_mask)
        if row_filter == RowFilter.ALL:
            return [*labeled_rows, *predicted_rows.tolist()]
        return predicted_rows[::-1] if row_filter == RowFilter.LEAST_CONFIDENT else predicted_rows


class TextSearch:
    """Case-insensitive search in the feature columns of a table, so not in ignored ones."""

    def __init__(self, table: InputTable) -> None:
        self._raw, self._column_indices = table.raw, table.column_indices.values()

    @cached_property
    def _row_texts(self) -> pa.Array:
        """Each row's cells, joined by spaces and normalized."""
        columns = map(self._raw.get_column, self._column_indices)
        texts = [column.cast(pa.large_string()).fill_null("") for column in columns]
        space = pa.scalar(" ", pa.large_string())
        return _normalize_text(pc.binary_join_element_wise(*texts, space)).combine_chunks()

    def match_rows(self, query: str) -> np.ndarray:
        """Return a mask of the rows that contain every term of `query`, or whose number it is."""
        return _match_terms(self._row_texts, query) | self.match_row_number(query)

    def match_word_starts(self, query: str, rows: np.ndarray) -> np.ndarray:
        """Return a mask over `rows` of those in which every term of `query` begins a word."""
        return _match_terms(self._row_texts.take(rows), query, prefix=_WORD_START_RE2)

    def match_row_number(self, query: str) -> np.ndarray:
        """Return a mask of the row whose number in the file is `query`."""
        return self._raw.index == (int(query) if query.strip().isdecimal() else -1)


def split_words(query: str) -> list[str]:
    """Return the parts of `query` between spaces and other separators."""
    return re.sub(_INNER_SEPARATORS, " ", query).split()


def _match_terms(texts: pa.Array, query: str, prefix: str = "") -> np.ndarray:
    """Return a mask of the `texts` that have every term of `query`, after the RE2 `prefix`."""
    mask = np.ones(len(texts), bool)
    for term in _normalize_text(pa.scalar(query)).as_py().split():
        pattern = prefix + _SEPARATORS_RE2.join(map(re.escape, split_words(term)))
        mask &= pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return mask


def _normalize_text[Text](text: Text) -> Text:
    """Return an Arrow string scalar or array in lowercase and in Unicode form NFC."""
    return pc.utf8_lower(pc.utf8_normalize(text, "NFC"))
