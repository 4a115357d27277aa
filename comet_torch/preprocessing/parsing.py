"""Detect and convert the numeric and date columns of a table, including those stored as text.

A *convention* is a decimal mark or an order of day and month. A table normally uses one of each,
so a column with unambiguous cells determines the convention of the ambiguous columns.
"""

from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from comet_torch.preprocessing import cells, column_rules, value_parsers
from comet_torch.preprocessing.column_rules import DATE_ORDERS, DECIMAL_MARKS, ColumnRules

_NUMERIC_OBJECT_TYPES = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
# A few words among many numbers are data entry errors, but 0, 1, 2 and "3+" are categories.
_MIN_VALUES, _MAX_UNPARSED_FRACTION, _MIN_VALUES_PER_WORD = 10, 0.2, 10
_MAX_SAMPLED_ROWS, _MIN_PARSED_FRACTION = 2000, 0.5
_CODE_PATTERN = r"^0\d\d+$"  # Two digits, as in 01 to 12, are more often a zero-padded number.
_CONVENTIONS = frozendict(decimal=DECIMAL_MARKS, dates=DATE_ORDERS)
_DATE_PATTERNS = frozendict({"date": value_parsers.DATE_PATTERN, "any date": r"\d"})


@dataclass(frozen=True)
class ValueFormat:
    """The format in which a column writes numbers or dates. Calling it parses such a column.

    Saved models store the values of these fields.

    Attributes
    ----------
    syntax : "number", "date", "any date" (for a declared date column), "duration", or "truth"
        (for booleans)
    units : the accepted units of a number, each with its conversion factor
    convention : the decimal mark or the date order. With None, the mark is "." and the order is the
        one that the cells require, or else month-first
    """

    syntax: str
    units: Mapping[str, float] = field(default_factory=dict)
    convention: str | None = None

    @property
    def kind(self) -> str:
        """The column kind of the parsed values: "date" or "number"."""
        return "date" if self.syntax in _DATE_PATTERNS else "number"

    @property
    def option_name(self) -> str | None:
        """The field of `ColumnRules` that sets `convention`, or None if the syntax has none."""
        return "dates" if self.kind == "date" else "decimal" if self.syntax == "number" else None

    def detect_conventions(self, text: pa.Array) -> set[str]:
        """Return each convention that some cell of `text` requires."""
        if self.kind == "date":
            return value_parsers.detect_date_orders(text)
        return value_parsers.detect_decimal_marks(text) if self.option_name else set()

    def __call__(self, text: pa.Array, utc: bool = False) -> np.ndarray:
        """Return `text` as float64 or datetime64[us], with NaN or NaT for invalid cells."""
        if self.syntax == "number":
            return value_parsers.parse_numbers(text, self.convention or ".", self.units)
        if self.kind == "date":
            order = self.convention or get_only(self.detect_conventions(text)) or DATE_ORDERS[0]
            return value_parsers.parse_dates(text, order, _DATE_PATTERNS[self.syntax], utc)
        if self.syntax == "duration":
            return value_parsers.parse_durations(text)
        return value_parsers.parse_booleans(text)


@dataclass
class ParsedTable:
    """A table in which every numeric or date column has a matching dtype.

    Attributes
    ----------
    frame : numbers as NumPy numbers, dates as datetime64[us], the rest as strings or categories
    formats : by column name, the format of each column that was converted from text
    decimal : the table's decimal mark, or None if it is unknown
    notes : messages for the user about cells that could not be parsed
    """

    frame: pd.DataFrame
    formats: dict[Hashable, ValueFormat] = field(default_factory=dict)
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)


def is_numpy_number(dtype: object) -> bool:
    """Return whether `dtype` is a NumPy float, integer or boolean dtype."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def to_numpy_dtype(column: pd.Series, utc: bool = False) -> pd.Series:
    """Convert a column of numbers or dates to float64 or datetime64[us]. Return others unchanged.

    Zoned timestamps keep their local time, or with `utc` are converted to UTC.
    """
    if isinstance(column.dtype, pd.ArrowDtype) and not types.is_string_dtype(column.dtype):
        values = pa.array(column).to_pandas(date_as_object=False)
        column = values.set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if types.is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=utc).dt.tz_localize(None).dt.as_unit("us")
    if types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    has_numbers = column.dtype == object and types.infer_dtype(column) in _NUMERIC_OBJECT_TYPES
    if has_numbers or types.is_numeric_dtype(column):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
    return column


def has_time_zone(column: pd.Series) -> bool:
    """Return whether `column` has zoned timestamps, by its Arrow dtype or in its text."""
    if column.dtype.kind == "M":
        return getattr(column.dtype.pyarrow_dtype, "tz", None) is not None
    text = cells.trim_cells(pa.array(column))
    return bool(cells.match_pattern(text, value_parsers.ZONED_TIME_PATTERN).any())


def parse_table(
    frame: pd.DataFrame, rules: ColumnRules, default_decimal: str | None = "."
) -> ParsedTable:
    """Convert each column of `frame` that holds numbers or dates.

    `default_decimal` applies if no cell requires a decimal mark. If it is None, a cell such as
    1.234 then raises AmbiguityError.
    """
    table = ParsedTable(frame.copy(deep=False))
    detections: list[tuple[int, ValueFormat, set[str]]] = []
    for column_index, (name, dtype) in enumerate(frame.dtypes.items()):
        kind = rules.kinds.get(name)
        if is_numpy_number(dtype) and kind != "date":
            continue
        column = to_numpy_dtype(frame.iloc[:, column_index], rules.utc)
        table.frame.isetitem(column_index, column)
        if value_format := _infer_format(column, kind, rules.utc):
            detect, conventions = value_format.detect_conventions, set()
            if value_format.option_name:
                conventions = detect(_sample_column(column)) or detect(cells.to_text(column))
            detections.append((column_index, value_format, conventions))

    requested = {"decimal": rules.decimal, "dates": rules.dates}
    all_conventions = {convention for *_, conventions in detections for convention in conventions}
    table_defaults = {}
    for option, default in [("decimal", default_decimal), ("dates", None)]:
        detected = all_conventions.intersection(_CONVENTIONS[option])
        table_defaults[option] = requested[option] or (get_only(detected) if detected else default)
    table.decimal = table_defaults["decimal"]

    for column_index, value_format, conventions in detections:
        # The order of precedence is the column's cells, the user's option, and the other columns.
        fallbacks = requested if conventions else table_defaults
        convention = get_only(conventions) or fallbacks.get(value_format.option_name or "")
        _convert_column(table, column_index, replace(value_format, convention=convention), rules)
    return table


def get_only(items: Set[str | None]) -> str | None:
    """Return the single element of `items`, or None if there is not exactly one."""
    return next(iter(items)) if len(items) == 1 else None


def _sample_column(column: pd.Series) -> pa.Array:
    """Return evenly spaced non-missing cells as text. Only a sparse column is converted in full."""
    for rows in (column.iloc[:: len(column) // _MAX_SAMPLED_ROWS + 1], column):
        text = cells.nullify_words(cells.to_text(rows), value_parsers.MISSING_NUMBERS)
        if len(sample := cells.sample_cells(text)) >= _MIN_VALUES:
            break
    return sample


def _infer_format(column: pd.Series, kind: str | None, utc: bool) -> ValueFormat | None:
    """Return the format that parses most cells, or None if `column` needs no conversion.

    `kind` is the kind that the user declared, if any.
    """
    dtype_kind = {"M": "date", **dict.fromkeys("fiub", "number")}.get(column.dtype.kind)
    has_dtype = isinstance(column.dtype, pd.CategoricalDtype) or dtype_kind
    if kind not in (None, "number", "date") or (has_dtype and kind in (None, dtype_kind)):
        return None
    if not len(sample := _sample_column(column)):
        return None
    best_format, best_fraction = None, 0.0 if kind else _MIN_PARSED_FRACTION
    for value_format in _iterate_candidate_formats(sample, kind):
        if (fraction := pd.notna(value_format(sample, utc)).mean()) > best_fraction:
            best_format, best_fraction = value_format, fraction
        if best_fraction == 1:
            break
    if kind and best_format is None:
        raise ValueError(
            f"column {column.name!r} was declared a {kind}, but holds values such as "
            f"{sample[0].as_py()[:40]!r}; declare another kind"
        )
    return best_format if kind or not cells.match_pattern(sample, _CODE_PATTERN).any() else None


def _iterate_candidate_formats(sample: pa.Array, kind: str | None) -> Iterator[ValueFormat]:
    """Yield the formats whose pattern matches a cell. Matching is much faster than parsing."""
    date_syntax = "any date" if kind else "date"
    if kind != "date" and cells.match_pattern(sample, value_parsers.NUMBER_PATTERN).any():
        yield ValueFormat("number", dict(value_parsers.infer_unit_factors(sample)))
    if kind != "number" and cells.match_pattern(sample, _DATE_PATTERNS[date_syntax]).any():
        yield ValueFormat(date_syntax)
    if kind != "date":
        if cells.match_pattern(sample, value_parsers.DURATION_PATTERN).any():
            yield ValueFormat("duration")
        yield ValueFormat("truth")


def _convert_column(
    table: ParsedTable, column_index: int, value_format: ValueFormat, rules: ColumnRules
) -> None:
    """Replace a column of `table` by its parsed values, unless too many cells fail to parse."""
    column = table.frame.iloc[:, column_index]
    name, kind, text = column.name, value_format.kind, cells.to_text(column)
    values = value_format(text, rules.utc)
    unparsed_mask = get_unparsed_mask(text, values)
    if unparsed_mask.any() and name not in rules.kinds and not _are_typos(text, unparsed_mask):
        return
    if (option := value_format.option_name) and value_format.convention is None:
        other_values = replace(value_format, convention=_CONVENTIONS[option][1])(text, rules.utc)
        if (ambiguous_mask := (values != other_values) & pd.notna(values)).any():
            example = cells.describe_first_cell(text, ambiguous_mask, column.index)
            raise column_rules.AmbiguityError(
                f"in column {name!r}, the {kind} {example} can be read in two ways",
                [(option, convention) for convention in _CONVENTIONS[option]],
            )
    if unparsed_mask.any():
        table.notes.append(
            f"In column {name!r}, cells that are not a {kind} count as missing: "
            f"{unparsed_mask.sum():,}, such as "
            f"{cells.describe_first_cell(text, unparsed_mask, column.index)}."
        )
    table.frame.isetitem(column_index, values)
    table.formats[name] = value_format


def get_unparsed_mask(text: pa.Array, values: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that are not missing in `text`, but are in its parsed `values`."""
    mask = cells.get_filled_mask(text) & pd.isna(values)
    unparsed_text = cells.nullify_words(text.filter(mask), value_parsers.MISSING_NUMBERS)
    mask[mask] = cells.get_filled_mask(unparsed_text)
    return mask


def _are_typos(text: pa.Array, unparsed_mask: np.ndarray) -> bool:
    """Return whether the unparsed cells are rare enough to be errors and not categories."""
    n_words = len(text.filter(unparsed_mask).unique())
    n_values = len(text.drop_null().unique()) - n_words
    are_rare = unparsed_mask.sum() <= _MAX_UNPARSED_FRACTION * (len(text) - text.null_count)
    return n_values >= _MIN_VALUES and (are_rare or n_values > _MIN_VALUES_PER_WORD * n_words)
