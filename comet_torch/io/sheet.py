"""`Sheet`, the grid of cells that every file format is read into, and the limits on its size."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from comet_torch.io.column_names import create_missing_column_error, find_columns, make_unique_names
from comet_torch.io.nested_fields import FieldPath, get_parents
from comet_torch.io.options import ReadOptions
from comet_torch.preprocessing.value_parsers import AMBIGUOUS_NUMBER_PATTERN

#: The reasons why a column is not a feature.
IGNORED, NESTED = "ignored", "nested"
# A sheet is held in memory, and these limits keep it to some gigabytes.
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 20_000, 200_000_000
MAX_TEXT_BYTES = 2_000_000_000  # The capacity of one Arrow string array.
_MAX_COMPRESSION_RATIO = 150  # Real tables compress by a factor of 3 to 30.
_ALWAYS_ALLOWED_BYTES = 100_000_000  # Up to this decompressed size, any ratio is accepted.
_CELLS_PER_CHUNK = 1_000_000
_MIN_CHUNK_ROWS = 300

#: A row's number in its file, and its cells.
type NumberedRow = tuple[int, list[str]]
#: A sheet's columns, and its row numbers.
type Grid = tuple[list[pa.ChunkedArray], np.ndarray]
#: Writes a copy of a sheet's file, with an update applied, to a stream.
type SheetWriter = Callable[[BinaryIO, SheetUpdate], None]


@dataclass(frozen=True)
class SheetUpdate:
    """What a labeled copy of a file adds to the original.

    Attributes
    ----------
    columns : one value per row. Each replaces any column of its name. In the user's target column,
        only the cells that differ are written.
    decimal : the table's decimal mark, if any cell shows it
    target, classes : the name of the target column or "", and its class names
    last_row_number : the number of the last data row
    """

    columns: dict[str, pa.Array]
    decimal: str | None
    target: str
    classes: list[str]
    last_row_number: int


@dataclass
class Sheet:
    """A file's header and the cells below it, unparsed."""

    header: list[str]
    columns: list[pa.ChunkedArray]
    #: Each row's position in the file, counted from 1 in `row_unit`s.
    row_numbers: np.ndarray
    write: SheetWriter
    #: What messages call a row: "row", "line" or "data row".
    row_unit: str = "row"
    #: The decimal mark to assume where the cells do not show it, if the format suggests one.
    decimal: str | None = "."
    #: False for formats that only programs write, which have no rows of totals or units.
    is_free_form: bool = True
    #: By column index, the reason why the format excludes a column from the features.
    excluded_columns: dict[int, str] = field(default_factory=dict)
    #: By column index, the paths of the fields of nested records. They follow the other columns.
    field_paths: dict[int, FieldPath] = field(default_factory=dict)
    #: By column index, the numbers of the rows whose formulas have no saved result and are blank.
    uncomputed_rows: dict[int, list[int]] = field(default_factory=dict)
    #: The rest of the file, such as title rows and other sheets. It serves only to compare files.
    non_table_content: object = None
    #: The options that the file was read with, if it stores some that affect decoding.
    options: ReadOptions | None = None
    #: The encoding of a labeled copy.
    encoding: str = "utf-8"
    #: If true, `encoding` is a guess, so only the file's own bytes can safely be written back.
    is_encoding_uncertain: bool = False
    notes: list[str] = field(default_factory=list)
    #: False if the file has no header, so that the names in `header` are generated.
    has_header: bool = True
    #: False for a chunk of a file, if more chunks follow.
    is_last: bool = True

    def format_row_location(self, row_index: int) -> str:
        """Return how a message names the row, such as "line 7"."""
        return f"{self.row_unit} {self.row_numbers[row_index]}"

    def find_named_columns(self, name: str) -> list[int]:
        """Return the indices of the columns called `name`, or by a unique name such as `x.1`."""
        return find_columns(self.header, name) or find_columns(make_unique_names(self.header), name)

    def find_fields(self, name: str) -> list[int]:
        """Return the indices of the fields, at any depth, of the record called `name`."""
        return [i for i, path in self.field_paths.items() if find_columns(get_parents(path), name)]

    def require_option_columns(self, name: str) -> list[int]:
        """Return the indices that an option for `name` applies to, or raise NoSuchColumnError."""
        if indices := [*self.find_named_columns(name), *self.find_fields(name)]:
            return indices
        raise create_missing_column_error(name, self.header)


def check_size(row_count: int = 0, column_count: int = 0, text_byte_count: int = 0) -> None:
    """Raise ValueError if a table of this size exceeds a limit."""
    for count, limit, unit in [
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
        (text_byte_count, MAX_TEXT_BYTES, "bytes of text"),
    ]:
        if count > limit:
            raise ValueError(
                f"the table has more than {limit:,} {unit}, which is the limit; split it, or leave "
                "out what is not needed"
            )


def get_max_decompressed_size(compressed_size: int) -> int:
    """Return the number of bytes that a file of `compressed_size` bytes may decompress to."""
    return min(max(_MAX_COMPRESSION_RATIO * compressed_size, _ALWAYS_ALLOWED_BYTES), MAX_TEXT_BYTES)


def check_decompressed_size(compressed_size: int, decompressed_size: int) -> None:
    """Raise ValueError if `decompressed_size` is too large for `compressed_size`, both in bytes."""
    if decompressed_size > (limit := get_max_decompressed_size(compressed_size)):
        raise ValueError(
            f"it decompresses to more than {limit / 1e6:,.0f} MB, which is too large for a file of "
            f"{compressed_size / 1e6:,.1f} MB; save only the table, as plain CSV or Parquet"
        )


def format_stored_value(value: object) -> str:
    """Return the text of a cell from a format that stores typed values."""
    text = "" if value is None else str(value)
    is_ambiguous = isinstance(value, float | Decimal) and re.search(AMBIGUOUS_NUMBER_PATTERN, text)
    return f"{text}0" if is_ambiguous else text  # A stored 1.234 must not be parsed as 1234.


def replace_cells(column: pa.Array, row_indices: np.ndarray, values: pa.Array) -> pa.Array:
    """Return `column` with `values`, of the same type, at `row_indices`."""
    source_indices = np.arange(len(column))
    source_indices[row_indices] = len(column) + np.arange(len(values))
    return pa.concat_arrays([column, values]).take(source_indices)


def iterate_chunks[Row](rows: Iterator[Row], row_count: int) -> Iterator[tuple[list[Row], bool]]:
    """Yield `rows` in chunks of `row_count`, each with whether it is the last.

    A short remainder joins the last chunk, so that a footer is never split.
    """
    chunk = list(islice(rows, row_count))
    while len(lookahead := list(islice(rows, _MIN_CHUNK_ROWS))) == _MIN_CHUNK_ROWS:
        yield chunk, False
        chunk = [*lookahead, *islice(rows, max(0, row_count - _MIN_CHUNK_ROWS))]
    yield chunk + lookahead, True


def build_columns(rows: Iterable[NumberedRow], min_column_count: int) -> Grid:
    """Return ragged `rows` as text columns and row numbers, holding few Python strings at once."""
    row_numbers: list[int] = []
    cells: list[str] = []  # One flat list, since a list per row would slow the garbage collector.
    column_chunks: list[list[pa.Array]] = [[] for _ in range(min_column_count)]
    text_sizes: list[int] = []

    def flush_cells() -> None:
        text_sizes.append(sum(map(len, cells)))  # A small workbook can repeat one long string.
        check_size(len(row_numbers), len(column_chunks), sum(text_sizes))
        order = np.arange(len(cells)).reshape(-1, len(column_chunks)).T
        transposed, row_count = pa.array(cells, pa.string()).take(order.ravel()), order.shape[1]
        for index, chunks in enumerate(column_chunks):
            chunks.append(transposed.slice(index * row_count, row_count))
        cells.clear()

    for row_number, row in rows:
        if len(cells) >= _CELLS_PER_CHUNK or len(row) > len(column_chunks):
            flush_cells()
            column_chunks += [[pa.repeat("", len(row_numbers))] for _ in row[len(column_chunks) :]]
        row_numbers.append(row_number)
        cells += row
        if len(row) < len(column_chunks):
            cells += [""] * (len(column_chunks) - len(row))
    flush_cells()
    return list(map(pa.chunked_array, column_chunks)), np.array(row_numbers, dtype=np.int64)
