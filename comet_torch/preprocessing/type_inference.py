"""Infer the kind of each column (number, date, nominal, text or id), for files and DataFrames.

In this module, `class_indices` holds each row's class index, or -1 for an unlabeled row.
"""

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from comet_torch.preprocessing import cells, leakage, parsing
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.tokenization import append_emoji_names, count_unspaced_words

# Users see these values in `CoMetClassifier.columns_` and in summaries.
LEAK_KIND = "filled when labelled"
UNINFORMATIVE_TEXT_KIND = "text that tells nothing of the labels"
UNUSED_KINDS = ("id", "constant", "empty", "not in a view", LEAK_KIND, UNINFORMATIVE_TEXT_KIND)

_POSTCODE_NAME = re.compile(r"(?i)(^|[\W_])(zip|plz|post(al)?(?=[\W_]?code))[\W_]?(code)?$")
_MIN_POSTCODE = 501  # The lowest ZIP code of the United States.
_PRICE_LAST_DIGITS, _MAX_PRICE_FRACTION = (0, 5, 9), 0.6  # Random last digits give 0.3.
_MAX_CATEGORIES = 50  # A column with more phrases, or with more rarely repeated names, is text.
_MIN_PHRASE_WORDS = 2.5
_MIN_ROWS_PER_CATEGORY = 15  # With fewer, hardly any category occurs twice in 100 labeled rows.
_MAX_INSPECTED_ROWS = 3000


@dataclass(frozen=True)
class Schema:
    """The inferred kinds and formats of a table's columns, with which new rows are parsed too.

    Attributes
    ----------
    columns : the column names
    kinds : for each column, one of `COLUMN_KINDS` or `UNUSED_KINDS`
    formats : by name, the format of each column that held numbers or dates as text
    literal_indices : the nominal columns in which `cells.LITERAL_WORDS` are categories
    emoji_indices : the text columns in which each emoji is followed by its name
    """

    columns: pd.Index
    kinds: list[str]
    formats: dict[Hashable, parsing.ValueFormat]
    rules: ColumnRules
    literal_indices: frozenset[int] = frozenset()
    emoji_indices: frozenset[int] = frozenset()

    @property
    def used_indices(self) -> np.ndarray:
        """The indices of the columns whose kind is not in `UNUSED_KINDS`."""
        return np.flatnonzero([kind not in UNUSED_KINDS for kind in self.kinds])

    @property
    def text_indices(self) -> list[int]:
        """The indices of the text columns."""
        return [index for index, kind in enumerate(self.kinds) if kind == "text"]

    def mark_as_text(self, column_indices: Collection[int]) -> Schema:
        """Return a copy in which the columns at `column_indices` are text."""
        kinds = ["text" if i in column_indices else kind for i, kind in enumerate(self.kinds)]
        return replace(self, kinds=kinds)

    def exclude_text(self) -> Schema:
        """Return a copy in which every text column is unused."""
        kinds = [UNINFORMATIVE_TEXT_KIND if kind == "text" else kind for kind in self.kinds]
        return replace(self, kinds=kinds)

    def transform(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return `frame` with its used columns as numbers, datetime64[us] or categoricals."""
        parsed_frame, dtypes = frame.copy(deep=False), frame.dtypes.tolist()
        for index in self.used_indices.tolist():
            kind = self.kinds[index]
            if kind == "number" and parsing.is_numpy_number(dtypes[index]):
                continue
            column = parsing.to_numpy_dtype(frame.iloc[:, index])
            if kind in ("nominal", "text"):
                parsed_frame.isetitem(index, self._to_categorical(column, index))
            else:
                parsed_frame.isetitem(index, self._parse_values(column, kind))
        return parsed_frame

    def _to_categorical(self, column: pd.Series, column_index: int) -> pd.Categorical:
        """Return the cells as categories. Equivalent spellings of a nominal value are merged."""
        encoded = cells.to_text(column, column_index in self.literal_indices).dictionary_encode()
        codes, values = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pandas()
        if self.kinds[column_index] == "nominal":
            values = values.map(lambda cell: cells.normalize_value(cell, self.rules.case_sensitive))
        elif column_index in self.emoji_indices:
            values = values.map(append_emoji_names)
        merged_codes, categories = pd.factorize(values)
        return pd.Categorical.from_codes(np.append(merged_codes, -1)[codes], categories)

    def _parse_values(self, column: pd.Series, kind: str) -> np.ndarray:
        """Return the cells as float64 or datetime64[us], or raise ValueError for other values."""
        dtype = np.dtype("datetime64[us]" if kind == "date" else np.float64)
        if column.dtype == dtype:
            return column.to_numpy()
        text = cells.to_text(column)
        if column.name in self.formats:
            return self.formats[column.name](text)
        table = parsing.parse_table(column.to_frame(), replace(self.rules, kinds={}))
        parsed = table.frame.iloc[:, 0]
        values = parsed.to_numpy() if parsed.dtype == dtype else np.full(len(text), None, dtype)
        if (unparsed_mask := parsing.get_unparsed_mask(text, values)).any():
            row = int(unparsed_mask.argmax())
            raise ValueError(
                f"Column {column.name!r} held {kind}s in fit, but now holds {text[row].as_py()!r} "
                f"in {cells.describe_row(column.index, row)}. Make it a {kind} or missing."
            )
        return values


@dataclass(frozen=True)
class TypedTable:
    """A table in its original and its parsed form, so that it is parsed only once.

    Attributes
    ----------
    frame : every row, as the user passed it
    parsed_frame : the result of `schema.transform(frame)`
    notes : messages for the user about the parsing
    n_header_rows : the number of leading rows that continue the header, and must not be fitted on
    """

    frame: pd.DataFrame
    parsed_frame: pd.DataFrame
    schema: Schema
    notes: list[str]
    n_header_rows: int = 0


def build_typed_table(
    frame: pd.DataFrame,
    class_indices: np.ndarray,
    rules: ColumnRules,
    column_indices: Collection[int] | None = None,
    n_header_rows: int = 0,
) -> TypedTable:
    """Infer the schema of `frame`, and return the table with its parsed form.

    The first `n_header_rows` rows are parsed, but do not affect the schema. If `column_indices` is
    given, all other columns are unused.
    """
    if unknown_names := [name for name in rules.kinds if name not in frame.columns]:
        raise ValueError(
            f"kinds names {unknown_names[0]!r}, which is no column of X. The first are "
            f"{frame.columns[:5].tolist()}."
        )
    selected = set(range(frame.shape[1]) if column_indices is None else column_indices)
    # Declaring the other columns as ids skips their parsing.
    skipped = {name: "id" for index, name in enumerate(frame.columns) if index not in selected}
    body, class_indices = frame.iloc[n_header_rows:], class_indices[n_header_rows:]
    table = parsing.parse_table(body, replace(rules, kinds={**rules.kinds, **skipped}))
    declared = {**rules.kinds, **dict.fromkeys(skipped, "not in a view")}
    kinds, literal_indices = [], set()
    for index, (name, column) in enumerate(table.frame.items()):
        kinds.append(declared.get(name) or _infer_kind(column, class_indices))
        if kinds[index] == "nominal" and cells.has_literal_words(column):
            literal_indices.add(index)
    schema = Schema(frame.columns, kinds, table.formats, rules, frozenset(literal_indices))
    parsed_frame = schema.transform(table.frame)
    for index in schema.used_indices.tolist():
        column = parsed_frame.iloc[:, index]
        if column.name not in declared and leakage.is_filled_when_labeled(column, class_indices):
            kinds[index] = LEAK_KIND
    schema = replace(schema, kinds=kinds)
    if n_header_rows:
        parsed_frame = schema.transform(frame)
    return TypedTable(frame, parsed_frame, schema, table.notes, n_header_rows)


def _infer_kind(column: pd.Series, class_indices: np.ndarray) -> str:
    """Return the kind of a column of a `ParsedTable`."""
    if column.dtype.kind not in "fiubM":
        return _infer_string_kind(column, class_indices)
    values = column.dropna() if column.hasnans else column
    if values.empty:
        return "empty"
    if column.dtype.kind == "M":
        return "date"
    if _are_postcodes(values):
        return _infer_string_kind(column.astype(object), class_indices)
    return "id" if leakage.is_numeric_id(values) else "number"


def _are_postcodes(numbers: pd.Series) -> bool:
    """Return whether a numeric column holds postal codes, by its name or its values.

    `pandas.read_csv` drops the leading zeros that identify a code. What remains is a few frequently
    repeated integers, most with five digits and some shorter, that do not end like prices.
    """
    if _POSTCODE_NAME.search(str(numbers.name)):
        return True
    values = numbers.to_numpy(np.float64)[:_MAX_INSPECTED_ROWS]
    if not _MIN_POSTCODE <= values.min() < 10_000 <= np.median(values) or values.max() > 99_999:
        return False
    unique_values = np.unique(values)
    are_few = len(unique_values) <= min(_MAX_CATEGORIES, len(values) / _MIN_ROWS_PER_CATEGORY)
    are_prices = np.isin(unique_values % 10, _PRICE_LAST_DIGITS).mean() > _MAX_PRICE_FRACTION
    return bool(are_few and not are_prices and (unique_values % 1 == 0).all())


def _infer_string_kind(column: pd.Series, class_indices: np.ndarray) -> str:
    """Return "empty", "nominal", "id" or "text" for a column of strings."""
    text = cells.to_text(column).to_pandas()
    class_indices, text = class_indices[text.notna().to_numpy()], text.dropna()
    if len(text) < 2:  # A single cell is usually a comment beside the table.
        return "empty"
    sample = text.iloc[:: len(text) // _MAX_INSPECTED_ROWS + 1].str.lower()
    n_unique = sample.nunique()
    if n_unique <= min(_MAX_CATEGORIES, len(sample) / 2):
        return "nominal"
    if len(text) >= leakage.MIN_ID_ROWS and n_unique >= leakage.MIN_UNIQUE_FRACTION * len(sample):
        return "id" if leakage.is_text_id(text, class_indices) else "text"
    n_words = 1 + sample.str.count("[ \xa0\u200b\u3000]+").mean()
    are_phrases = max(n_words, sample.map(count_unspaced_words).mean()) >= _MIN_PHRASE_WORDS
    rarely_repeat = n_unique > max(_MAX_CATEGORIES, len(sample) / _MIN_ROWS_PER_CATEGORY)
    # Codes such as 02134 or shop-17 differ only in digits, so their n-grams carry little signal.
    are_names = rarely_repeat and not leakage.differ_only_in_digits(sample)
    return "text" if are_phrases or are_names else "nominal"
