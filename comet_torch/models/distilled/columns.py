"""The columns that a distilled model reads, and the parser that turns their cells into arrays."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from comet_torch.models.distilled.privacy import HashedTerms
from comet_torch.models.distilled.value_parsing import FileConventions, ValueParser
from comet_torch.preprocessing.cells import LITERAL_WORDS, describe_row, normalize_value, to_text
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.parsing import ValueFormat, is_numpy_number, to_numpy_dtype
from comet_torch.preprocessing.value_parsers import extract_date_parts

N_DATE_PARTS = 4
MISSING_LEVEL, UNKNOWN_LEVEL, N_SPECIAL_LEVELS = 0, 1, 2  # The known levels come after these.
_MAX_TEXT_LENGTH = 20_000  # In characters.
_PARSED_DTYPES = frozendict(number=np.dtype(np.float64), date=np.dtype("datetime64[us]"))


@dataclass(frozen=True)
class SavedColumn:
    """A column that a distilled model reads.

    Attributes
    ----------
    position : its index among the columns of the fit, for a table without column names
    kind : "number", "date", "nominal" or "text"
    value_format : the format of its numbers or dates, if they were text
    levels : the known categories, as `normalize_value` spells them
    """

    name: Any
    position: int
    kind: str
    value_format: ValueFormat | None = None
    levels: HashedTerms = field(default_factory=HashedTerms.from_terms)

    def encode_level(self, text: str | None, rules: ColumnRules) -> int:
        """Return the level code of the category `text`: the index of its indicator."""
        if not text:
            return MISSING_LEVEL
        index = self.levels.get_index(level := normalize_value(text, rules.case_sensitive))
        if index is None:
            return MISSING_LEVEL if level.lower() in LITERAL_WORDS else UNKNOWN_LEVEL
        return N_SPECIAL_LEVELS + index


class ColumnArrays(NamedTuple):
    """The parsed cells of some rows, by kind. Each kind has its columns in the model's order.

    Attributes
    ----------
    numbers : (n_rows, n_numbers) NaN where missing. The dates come last, as N_DATE_PARTS each
    levels : (n_rows, n_nominal) level codes
    texts : the cells of each text column
    """

    numbers: np.ndarray
    levels: np.ndarray
    texts: list[list[str]]

    def join_texts(self, indices: list[int]) -> list[str]:
        """Return each row's cells in the text columns at `indices`, joined by spaces."""
        return list(map(" ".join, zip(*(self.texts[index] for index in indices), strict=True)))


class ColumnParser:
    """Parses one table, which may come in chunks. `conventions` are as for `ValueParser`.

    Attributes
    ----------
    unknown_counts : by column name, the number of cells whose category the model does not know
    """

    def __init__(
        self,
        columns: Sequence[SavedColumn],
        rules: ColumnRules,
        conventions: FileConventions | None = None,
    ) -> None:
        self.columns, self.rules = columns, rules
        formats = {c.name: (c.kind, c.value_format) for c in columns if c.kind in _PARSED_DTYPES}
        self.value_parser = ValueParser(formats, rules, conventions)
        self.unknown_counts = Counter[Hashable]()
        self._examples: dict[Hashable, str] = {}

    @property
    def notes(self) -> list[str]:
        """Messages about the cells that were unparsed or had an unknown category."""
        return self.value_parser.notes + [
            f"In column {name!r}, cells of a category that the model does not know: {count:,}, "
            f"such as {self._examples[name]}."
            for name, count in self.unknown_counts.items()
        ]

    def restart(self) -> bool:
        """After the last chunk, return whether the table must be parsed again; see `ValueParser`.

        If it need not be, ambiguous or mostly unparsed columns raise ValueError.
        """
        if must_restart := self.value_parser.restart():
            self.unknown_counts.clear()
        else:
            self.value_parser.check_values()
        return must_restart

    def parse(self, frame: pd.DataFrame) -> ColumnArrays:
        """Parse a chunk of rows. `frame` has the model's columns, in the model's order."""
        kinds = np.array([column.kind for column in self.columns])
        numbers, dates, nominal, texts = (
            np.flatnonzero(kinds == kind) for kind in ("number", "date", "nominal", "text")
        )
        values = self._parse_numbers(frame, numbers, dates)
        levels = self._parse_levels(frame, nominal.tolist())
        return ColumnArrays(values, levels, [_parse_text(frame.iloc[:, index]) for index in texts])

    def _parse_numbers(
        self, frame: pd.DataFrame, number_indices: np.ndarray, date_indices: np.ndarray
    ) -> np.ndarray:
        """Return `ColumnArrays.numbers`. Columns that already have the right dtype are copied."""
        dtypes = frame.dtypes.to_numpy()[number_indices]
        numeric_mask = np.array(list(map(is_numpy_number, dtypes)), bool)
        numbers = np.empty((len(frame), len(number_indices)), order="F")
        numbers[:, numeric_mask] = frame.take(number_indices[numeric_mask], axis=1).to_numpy(float)
        values, unparsed = {}, {}
        for index in [*number_indices[~numeric_mask], *date_indices]:
            column = self.columns[index]
            cells = to_numpy_dtype(frame.iloc[:, index], self.rules.utc)
            if cells.dtype == _PARSED_DTYPES[column.kind]:
                values[column.name] = cells.to_numpy()
            else:
                unparsed[column.name] = cells
        values |= self.value_parser.parse(unparsed)
        for index in np.flatnonzero(~numeric_mask):
            numbers[:, index] = values[self.columns[number_indices[index]].name]
        numbers[np.isinf(numbers)] = np.nan
        dates = (values[self.columns[index].name] for index in date_indices)
        return np.hstack([numbers, *map(extract_date_parts, dates)])

    def _parse_levels(self, frame: pd.DataFrame, column_indices: list[int]) -> np.ndarray:
        """Return `ColumnArrays.levels`. All distinct cells are converted to text in one call."""
        levels = np.empty((len(frame), len(column_indices)), np.int32)
        if not column_indices:
            return levels
        factorized = [pd.factorize(frame.iloc[:, index].array) for index in column_indices]
        distinct_cells = pd.Series([*cells.tolist() for _, cells in factorized], dtype=object)
        texts = iter(to_text(distinct_cells, keep_literal_words=True).to_pylist())
        for level_index, (codes, cells) in enumerate(factorized):
            column = self.columns[index := column_indices[level_index]]
            level_codes = [column.encode_level(next(texts), self.rules) for _ in range(len(cells))]
            levels[:, level_index] = np.array([*level_codes, MISSING_LEVEL])[codes]
            self._count_unknown(frame, index, levels[:, level_index])
        return levels

    def _count_unknown(self, frame: pd.DataFrame, index: int, level_codes: np.ndarray) -> None:
        """Record the cells of the column at `index` whose `level_codes` are UNKNOWN_LEVEL."""
        if rows := np.flatnonzero(level_codes == UNKNOWN_LEVEL).tolist():
            name, cell = self.columns[index].name, str(frame.iloc[rows[0], index])[:40]
            self.unknown_counts[name] += len(rows)
            self._examples.setdefault(name, f"{cell!r} on {describe_row(frame.index, rows[0])}")


def _parse_text(cells: pd.Series) -> list[str]:
    """Return the truncated text of each cell, or "" where it is missing."""
    if isinstance(cells.dtype, pd.CategoricalDtype):  # A chunk has its whole table's categories.
        cells = cells.cat.remove_unused_categories()
    return [(text or "")[:_MAX_TEXT_LENGTH] for text in to_text(cells).to_pylist()]


def parse_columns(
    frame: pd.DataFrame, columns: Sequence[SavedColumn], rules: ColumnRules
) -> ColumnArrays:
    """Parse `columns` of a `frame` that has all columns of the fit, in one chunk."""
    positions = [column.position for column in columns]
    return ColumnParser(columns, rules).parse(frame.iloc[:, positions])
