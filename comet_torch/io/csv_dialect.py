"""Detecting a text file's separator, quoting and header, by trying each dialect on its head."""

import _csv
import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import module_from_spec
from itertools import islice, zip_longest
from statistics import fmean, median
from typing import Any, TextIO

from comet_torch.io.column_names import get_row_width
from comet_torch.io.header_detection import MAX_NAME_WORDS, N_HEAD_ROWS, TableStart, detect_header
from comet_torch.io.sheet import MAX_TEXT_BYTES, NumberedRow
from comet_torch.preprocessing.headers import is_number_like
from comet_torch.preprocessing.tokenization import count_words

#: In order of preference: the earlier a separator, the rarer it is inside cells.
_SEPARATORS = "\t;|,"
NO_SEPARATOR = "\x1f"  # ASCII's unit separator, which no text contains, gives one cell per row.
QUOTED_CELL_PATTERN = r'"[^"]*+(?:""[^"]*+)*+"'
_MIN_REGULAR_FRACTION = 0.9
_MIN_PADDED_NAMES = 3  # Two short phrases around a comma and a space may be a sentence.


@dataclass(frozen=True, kw_only=True)
class CsvDialect:
    """How lines are split into cells. With `is_padded`, spaces may follow each separator."""

    separator: str = ","
    has_literal_quotes: bool = False
    is_padded: bool = False

    def parse_rows(
        self, lines: Iterable[str], skipped_line_count: int = 0, strict: bool = True
    ) -> Iterator[NumberedRow]:
        """Yield each row with the number of its first line. Raise ValueError for bad quoting."""
        reader = _load_csv_parser().reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.has_literal_quotes else csv.QUOTE_MINIMAL,
            skipinitialspace=self.is_padded,
            strict=strict,
        )
        line_number = first_line_number = skipped_line_count + 1
        try:
            for row in reader:
                yield line_number, row
                line_number = reader.line_num + first_line_number
        except _load_csv_parser().Error as error:
            raise _QuotingError(
                f"line {line_number} has a quotation mark that is not closed at the end of its "
                "cell; correct it, or pass --literal-quotes if quotation marks are plain text in "
                "this file"
            ) from error


class _QuotingError(ValueError):
    """A quoted cell is not closed."""


@cache
def _load_csv_parser() -> Any:
    """Return a private copy of `_csv`, whose limit on a cell's length is otherwise process-wide."""
    spec = _csv.__spec__
    assert spec and spec.loader
    spec.loader.exec_module(parser := module_from_spec(spec))
    parser.field_size_limit(MAX_TEXT_BYTES)
    return parser


class _ParsedHead:
    """The first rows of a file in one dialect."""

    def __init__(self, dialect: CsvDialect, rows: list[list[str]], start: TableStart) -> None:
        self.dialect, self.start = dialect, start
        self._first_row = first_row = rows[start.index]
        self._body = [row for row in rows[start.index + 1 :] if get_row_width(row)]
        self._filled_row_count = sum(map(bool, map(get_row_width, rows)))
        #: The body rows that have as many cells as the first row, or only blanks beyond those.
        self._regular_count = sum(get_row_width(r) <= len(first_row) <= len(r) for r in self._body)

    def is_table(self) -> bool:
        """Return False if the separator is only punctuation, as in `Hello, my parcel is late`."""
        if len(self._first_row) < 2:
            return False
        if self.start.matches_hint:
            return True
        word_counts = list(map(count_words, self._first_row))
        is_regular = self._regular_count >= _MIN_REGULAR_FRACTION * len(self._body)
        if self.dialect.separator == "\t" or not self.dialect.is_padded:
            if is_regular:
                return True
            # Below short names, a short row is filled and a long one is reported.
            has_names = self.start.has_header and median(word_counts) <= MAX_NAME_WORDS
            return median(map(len, self._body)) > 1 and (has_names or self._has_number_column())
        # Sentences also have a separator followed by a space, so this needs more evidence.
        if self.start.has_header and max(word_counts) <= MAX_NAME_WORDS:
            has_names = self.start.has_name_evidence or len(word_counts) >= _MIN_PADDED_NAMES
            if has_names and self._regular_count >= len(self._body) / 2:
                return True
        return is_regular and self._has_number_column()

    def _has_number_column(self) -> bool:
        """Return whether some column holds almost only numbers or dates."""
        columns = zip_longest(*self._body, fillvalue="")
        return any(fmean(map(is_number_like, cells)) >= _MIN_REGULAR_FRACTION for cells in columns)

    def compute_score(self) -> tuple[bool, int, bool]:
        """Return a sort key that is highest for the most plausible dialect.

        The fraction of regular rows is rounded to thirds, so that one damaged line does not decide.
        """
        if get_row_width(self._first_row) <= 1:
            return False, 0, self.start.has_header
        regular_fraction = (1 + self._regular_count) / self._filled_row_count
        return self.start.matches_hint, round(3 * regular_fraction), self.start.has_header


def detect_dialect(
    stream: TextIO, name_hint: str, literal_quotes: bool, is_plain_text: bool
) -> tuple[CsvDialect, TableStart]:
    """Return the dialect that gives the most regular table, or else one cell per row.

    `name_hint` and `is_plain_text` are as for `detect_header`, whose result is also returned.
    """
    dialect = CsvDialect(separator=NO_SEPARATOR, has_literal_quotes=literal_quotes)
    heads = [_parse_head(stream, replace(dialect, separator=s), name_hint) for s in _SEPARATORS]
    tables = [head for head in heads if head and head.is_table()]
    if (best := max(tables, key=_ParsedHead.compute_score, default=None)) is None:
        if is_plain_text or not _is_parsable(stream, dialect):
            dialect = _detect_literal_quotes(stream, dialect)
        best = _parse_head(stream, dialect, name_hint, is_plain_text)
    if best is None:
        raise ValueError("it is empty")
    return best.dialect, best.start


def _parse_head(
    stream: TextIO, dialect: CsvDialect, name_hint: str, is_plain_text: bool = False
) -> _ParsedHead | None:
    """Parse the first rows in `dialect`. Return None if they lack its separator or are empty."""
    stream.seek(0)
    has_columns, lines = dialect.separator != NO_SEPARATOR, islice(stream, N_HEAD_ROWS)
    if has_columns and not any(dialect.separator in line for line in lines):
        return None
    if dialect.separator == "\t":
        dialect = _detect_literal_quotes(stream, dialect)
    rows = _read_head(stream, replace(dialect, is_padded=has_columns))
    if (start := detect_header(rows, name_hint, is_plain_text)) is None:
        return None
    first_row = next(iter(_read_head(stream, dialect)[start.index :]), [])
    is_padded = any(cell.startswith(" ") and cell.strip() for cell in first_row[1:])
    return _ParsedHead(replace(dialect, is_padded=is_padded), rows, start)


def _read_head(stream: TextIO, dialect: CsvDialect) -> list[list[str]]:
    """Return the first rows of `stream`, as far as they can be parsed."""
    stream.seek(0)
    rows: list[list[str]] = []
    with suppress(_QuotingError):  # A wrong separator can leave a quote open.
        rows.extend(r for _, r in islice(dialect.parse_rows(stream, strict=False), N_HEAD_ROWS))
    return rows


def _is_parsable(stream: TextIO, dialect: CsvDialect) -> bool:
    """Return whether all of `stream` is correctly quoted in `dialect`."""
    stream.seek(0)
    with suppress(_QuotingError):
        deque(dialect.parse_rows(stream), maxlen=0)
        return True
    return False


def _detect_literal_quotes(stream: TextIO, dialect: CsvDialect) -> CsvDialect:
    """Return `dialect` with literal quotes if each line is a whole row and a quote is unbalanced.

    Tab-separated exports, such as Web of Science's, and lists of lines do not quote their cells.
    """
    separator = dialect.separator
    cell_pattern = rf'(?:{QUOTED_CELL_PATTERN}|(?!")[^{separator}]*+)'
    well_formed_line = re.compile(rf"{cell_pattern}(?:{separator}{cell_pattern})*+[\r\n]*")
    stream.seek(0)
    first_line = next((line for line in stream if separator in line), "")
    is_quoted = first_line.startswith('"') and well_formed_line.fullmatch(first_line)
    stream.seek(0)
    if is_quoted or all(well_formed_line.fullmatch(line) for line in stream if '"' in line):
        return dialect
    stream.seek(0)
    max_separator_count = 0
    for line in filter(lambda line: line.strip("\r\n"), stream):
        # The continuation of a quoted cell is shorter than the rows before it. Trailing
        # separators are optional.
        if line.count(separator) < max_separator_count:
            return dialect
        max_separator_count = max(max_separator_count, line.rstrip().count(separator))
    return replace(dialect, has_literal_quotes=True)
