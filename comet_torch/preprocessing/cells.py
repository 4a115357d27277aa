"""String operations on table cells: missing values, normalization and formula escaping.

A `text` parameter of type `pa.Array` is a column of strings, in which null is a missing value.
"""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

BLANK_VALUES = ("", "?")
SPREADSHEET_ERRORS = ("#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!", "#nv")
#: Written for a missing value by R, pandas and databases, but sometimes meant literally.
MISSING_WORDS = ("na", "n/a", "nan", "nat", "null", "<na>", "\\n")
#: The remaining strings that `pandas.read_csv` treats as missing.
_PANDAS_MISSING = ("none", "-nan", "#na", "#n/a n/a", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan")
#: Every lowercase string that is a missing value in a feature column.
MISSING_VALUES = (*BLANK_VALUES, *SPREADSHEET_ERRORS, *MISSING_WORDS, *_PANDAS_MISSING)
#: In a nominal column that writes missing values as blanks, these are categories: North America,
#: "not applicable", "none of these". The other `MISSING_VALUES` are only written by software.
LITERAL_WORDS = ("na", "n/a", "none")
_MISSING_CATEGORIES = tuple(word for word in MISSING_VALUES if word not in LITERAL_WORDS)
DASHES = ("-", "--", "\u2013", "\u2014")
WHITESPACE = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"
#: Text that a spreadsheet would evaluate. Numbers such as -1 or -5% and lone signs do not match.
FORMULA_PATTERN = r"^\s*(?:[=@].|[+-].*[^\d\s.,%+-]|[+-].*\d\s*[+-])"

_MAX_SAMPLED_CELLS = 200
_INNER_WHITESPACE = re.compile("[\t\n\f\r \xa0]+")
_INTEGER_PATTERN = re.compile(r"(-?)0*([0-9]+)(?:[.,]0{1,2})?")


def trim_cells(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Return a column of any type as strings without surrounding whitespace. Null becomes ""."""
    text = column.cast(pa.string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    return pc.utf8_trim(text.fill_null(""), WHITESPACE)


def to_text(column: pd.Series, keep_literal_words: bool = False) -> pa.Array:
    """Return a feature column as trimmed strings, with null for each of `MISSING_VALUES`."""
    missing_values = _MISSING_CATEGORIES if keep_literal_words else MISSING_VALUES
    return nullify_words(_to_trimmed_text(column), missing_values)


def has_literal_words(column: pd.Series) -> bool:
    """Return whether `column` contains both blank cells and one of `LITERAL_WORDS`."""
    values = set(pc.ascii_lower(_to_trimmed_text(column).unique()).to_pylist())
    return not values.isdisjoint(BLANK_VALUES) and not values.isdisjoint(LITERAL_WORDS)


def _to_trimmed_text(column: pd.Series) -> pa.Array:
    """Apply `trim_cells` to a pandas column of any dtype."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        categories = _to_trimmed_text(column.cat.categories.to_series())
        return categories.take(pa.array(codes, mask=codes < 0)).fill_null("")
    if column.dtype == object or not pd.api.types.is_string_dtype(column.dtype):
        column = column.astype(object).map(_format_value, na_action="ignore").astype(object)
    return trim_cells(pa.array(column, from_pandas=True))


def _format_value(value: object) -> str:
    """Return `value` as a string, with 1.0 as "1": pandas stores integers beside NaN as floats."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def nullify_words(text: pa.Array, words: tuple[str, ...]) -> pa.Array:
    """Return `text` with null for each cell that is in the lowercase `words`, ignoring case."""
    return keep_where(pc.invert(pc.is_in(pc.ascii_lower(text), pa.array(words, pa.string()))), text)


def match_pattern(text: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that contain a match of the regular expression `pattern`."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def match_value(text: pa.Array, other: pa.Array | str) -> np.ndarray:
    """Return a mask of the cells that equal `other`, which is a string or a column."""
    return pc.equal(text, other).fill_null(False).to_numpy(zero_copy_only=False)


def get_filled_mask(text: pa.Array) -> np.ndarray:
    """Return a mask of the cells that are not null."""
    return text.is_valid().to_numpy(zero_copy_only=False)


def keep_where(mask: np.ndarray | pa.Array, text: pa.Array) -> pa.Array:
    """Return `text` with null where `mask` is False."""
    return pc.if_else(mask, text, pa.scalar(None, pa.string()))


def replace_patterns(text: pa.Array, replacements: list[tuple[str, str]]) -> pa.Array:
    """Apply each (regular expression, replacement) pair to every cell, in order."""
    for pattern, replacement in replacements:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def sample_cells(text: pa.Array) -> pa.Array:
    """Return up to 200 evenly spaced non-null cells, which rule out a format cheaply."""
    filled = text.drop_null()
    return filled.take(np.arange(0, len(filled), len(filled) // _MAX_SAMPLED_CELLS + 1))


def normalize_value(text: str, case_sensitive: bool) -> str:
    """Return a key that is equal for `Yes` and `YES`, `1`, `01` and `1.0`, and both forms of `é`.

    The hashes in the `comet_check` column of stored outputs are computed from these keys, so the
    keys must never change.
    """
    key = _INNER_WHITESPACE.sub(" ", unicodedata.normalize("NFC", text.strip(WHITESPACE)))
    if integer := _INTEGER_PATTERN.fullmatch(key):
        return integer[1] + integer[2]
    # Map each character independently: `lower` treats a final sigma and the dotted I by context.
    return key if case_sensitive else key.replace("Σ", "σ").replace("İ", "i").lower()  # noqa: RUF001


def get_natural_sort_key(name: object) -> list[tuple[str, int]]:
    """Return a case-insensitive sort key that orders embedded numbers by value: 2 before 10."""
    segments = re.findall(r"([^0-9]*)([0-9]{0,18})", str(name).casefold())
    return [(letters, int(digits or -1)) for letters, digits in segments]


def describe_row(index: pd.Index, row_index: int) -> str:
    """Return a row's name for a message: "line 7" for a file, else "row" and its index label."""
    return f"{index.name if isinstance(index.name, str) else 'row'} {index[row_index]}"


def describe_first_cell(text: pa.Array, mask: np.ndarray, index: pd.Index) -> str:
    """Return the value and the row of the first cell in `mask`, such as "'n.a.' on line 7"."""
    row_index = int(mask.argmax())
    return f"{text[row_index].as_py()[:40]!r} on {describe_row(index, row_index)}"


def is_formula_like(text: str) -> bool:
    """Return whether a spreadsheet would evaluate `text` as a formula."""
    return bool(re.match(FORMULA_PATTERN, text, re.DOTALL))


def unescape_formula(text: str) -> str:
    """Remove the leading apostrophe that stops a spreadsheet from evaluating `text`, if any."""
    return text[1:] if text[:1] == "'" and is_formula_like(text[1:]) else text
