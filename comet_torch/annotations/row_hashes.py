"""Hashes of cells and rows, which identify a row across versions of a table and within one."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.preprocessing.cells import normalize_value, to_text

NOT_FOUND = -1
UNKNOWN_COUNT = 0
_SIGNIFICANT_DIGITS = 6  # A spreadsheet saves the digits that it displays, at least this many.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / golden ratio, as in Fibonacci hashing
_MIN_UNIQUE_FRACTION = 0.99  # Columns identify rows if this fraction of their values is unique.
# A table that was concatenated with copies of itself has nearly every id a few times.
_MIN_REPEATED_IDS, _MAX_COPIES, _MIN_REPEATED_FRACTION = 20, 5, 0.9
_HEAD_ROW_COUNT = 1000


def hash_cells(column: pd.Series) -> np.ndarray:
    """Return the (n_rows,) uint32 hashes of a parsed `column`.

    Journals store the hashes, so they must never change.
    """
    if column.dtype.kind == "M":  # Spreadsheets drop the seconds.
        minutes = (column.to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "m")
        return _hash_numbers(np.floor(minutes))
    if column.dtype.kind in "fiub":
        return _hash_numbers(column.to_numpy(np.float64))
    encoded = to_text(column).dictionary_encode()
    keys = (normalize_value(text, False) for text in encoded.dictionary.to_pylist())
    hashes = np.array([*(zlib.crc32(key.encode()) for key in keys), 0], np.uint32)
    return hashes[encoded.indices.fill_null(-1).to_numpy()]


def _hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """Hash integers exactly, and other numbers by their first `_SIGNIFICANT_DIGITS`."""
    numbers = np.where(np.isfinite(numbers), numbers, np.inf)
    integer_mask = numbers == np.round(numbers)
    exponents = np.floor(np.log10(np.abs(np.where(integer_mask, 1, numbers)))).clip(-100)
    decimals = np.where(integer_mask, 0, _SIGNIFICANT_DIGITS - 1 - exponents)
    digits = np.round(numbers * 10**decimals) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    bits = _mix_bits(digits.view(np.uint64)) + decimals.astype(np.int64).view(np.uint64)
    hashes = ~bits * _HASH_MULTIPLIER  # The complement makes zero differ from a blank.
    return np.where(np.isinf(numbers), 0, hashes >> np.uint64(32)).astype(np.uint32)


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply an xorshift-multiply finalizer to uint64 `bits`."""
    bits = (bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER
    return bits ^ (bits >> np.uint64(29))


def compute_key_term(hashes: np.ndarray, column_index: int) -> np.ndarray:
    """Return the summand of `compute_row_keys` for the `hashes` of the column `column_index`."""
    offset = np.uint64((column_index + 1) << 32)
    return _mix_bits((hashes.astype(np.uint64) + offset) * _HASH_MULTIPLIER)


def compute_row_keys(hashes: np.ndarray) -> np.ndarray:
    """Return one uint64 key for each row of the (n_rows, n_columns) cell `hashes`."""
    keys = np.zeros(len(hashes), np.uint64)
    for column_index, column in enumerate(hashes.T):
        keys += compute_key_term(column, column_index)
    return keys


def combine_keys(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return one key for each pair of a row key and an integer, such as a rank."""
    return _mix_bits(keys) + compute_key_term(numbers, -1)


def rank_duplicates(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return, for each of the `keys`, the number of equal keys that precede it in `order`."""
    ranks = np.zeros(len(keys), int)
    if len(indices := np.flatnonzero(pd.Index(keys).duplicated(keep=False))):
        indices = indices[order[indices].argsort(kind="stable")]
        ranks[indices] = pd.Series(keys[indices]).groupby(keys[indices]).cumcount()
    return ranks


def is_nearly_unique(keys: np.ndarray) -> bool:
    """Return whether nearly all `keys` occur exactly once."""
    return bool((~pd.Index(keys).duplicated(keep=False)).mean() >= _MIN_UNIQUE_FRACTION)


def look_up_keys(old_keys: np.ndarray, new_keys: np.ndarray) -> np.ndarray:
    """Return each old key's index in `new_keys`, or NOT_FOUND unless it occurs exactly once."""
    indices = np.flatnonzero(~pd.Index(new_keys).duplicated(keep=False))
    return np.append(indices, NOT_FOUND)[pd.Index(new_keys[indices]).get_indexer(old_keys)]


@dataclass(frozen=True, kw_only=True)
class HashedRows:
    """Rows of a table, as hashes. The *content* of a row is its cells outside counter columns.

    Attributes
    ----------
    column_names : as `normalize_column_name` returns them
    hashes : (n_rows, n_columns)
    ranks : (n_rows,) the number of equal rows that precede each row in its table
    content_ranks : (n_rows,) the same for rows of equal content
    content_counts : (n_rows,) how many rows of its table have each row's content, or UNKNOWN_COUNT
    table_row_count : the number of rows in that table
    order : (n_rows,) the sort key by which ranks are counted
    counter_columns : the indices of the columns that count rows
    column_order : column indices by descending number of words, or empty if unknown
    """

    column_names: tuple[str, ...]
    hashes: np.ndarray
    ranks: np.ndarray
    content_ranks: np.ndarray
    content_counts: np.ndarray
    table_row_count: int
    order: np.ndarray
    counter_columns: tuple[int, ...] = ()
    column_order: tuple[int, ...] = ()

    @classmethod
    def from_table(
        cls,
        column_names: tuple[str, ...],
        hashes: np.ndarray,
        order: np.ndarray,
        counter_columns: tuple[int, ...] = (),
        column_order: tuple[int, ...] = (),
    ) -> Self:
        """Rank and count all rows of a table. Sorting the table should not change `order`."""
        keys = compute_row_keys(hashes)
        content_keys = keys - sum(compute_key_term(hashes[:, i], i) for i in counter_columns)
        groups, ranks = pd.factorize(content_keys)[0], rank_duplicates(keys, order)
        return cls(
            column_names=column_names,
            hashes=hashes,
            ranks=ranks,
            content_ranks=rank_duplicates(content_keys, order) if counter_columns else ranks,
            content_counts=np.bincount(groups)[groups],
            table_row_count=len(hashes),
            order=order,
            counter_columns=counter_columns,
            column_order=column_order,
        )

    def __len__(self) -> int:
        return len(self.ranks)

    @cached_property
    def id_columns(self) -> list[int]:
        """The indices of the columns whose values are nearly unique."""
        return [index for index, column in enumerate(self.hashes.T) if is_nearly_unique(column)]


def find_first_copies(
    row_ids: np.ndarray,
    columns: Sequence[pa.ChunkedArray],
    get_hashes: Callable[[], np.ndarray],
    find_counter_columns: Callable[[np.ndarray], Sequence[int]],
) -> np.ndarray:
    """Return the index of the first copy of each row, which is usually the row itself.

    Copies arise when two people's files are concatenated. Distinct records are often equal too, so
    equal rows are copies only if they share one of the `row_ids` (-1 for none), or if the whole
    table is repeated. The two functions are called only if there may be copies.
    """
    indices, id_mask = np.arange(len(row_ids)), row_ids >= 0
    if not id_mask.any():
        if not _has_repeated_id_column(columns):
            return indices
        canonical = _find_first_equal_rows(get_hashes(), row_ids)
        repeated_fraction = (np.bincount(canonical)[canonical] > 1).mean()
        return canonical if repeated_fraction >= _MIN_REPEATED_FRACTION else indices
    if not pd.Index(row_ids[id_mask]).has_duplicates:
        return indices
    row_ids = np.where(id_mask, row_ids, -1 - indices)
    # Concatenated copies may have been renumbered. Two different tables share row ids too.
    duplicate_mask = pd.Index(row_ids).duplicated()
    counter_columns = find_counter_columns(np.flatnonzero(~duplicate_mask))
    canonical = _find_first_equal_rows(np.delete(get_hashes(), counter_columns, axis=1), row_ids)
    has_copies = (canonical != indices).sum() >= _MIN_REPEATED_FRACTION * duplicate_mask.sum()
    return canonical if has_copies else _find_first_equal_rows(get_hashes(), row_ids)


def _find_first_equal_rows(hashes: np.ndarray, row_ids: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first row with the same `hashes` and row id."""
    groups = pd.MultiIndex.from_arrays([compute_row_keys(hashes), row_ids]).factorize()[0]
    return np.unique(groups, return_index=True)[1][groups]


def _has_repeated_id_column(columns: Sequence[pa.ChunkedArray]) -> bool:
    """Return whether a column has nearly every value the same few times, and none is unique."""
    has_repeated_id = False
    for column in columns:
        head = column[:_HEAD_ROW_COUNT]
        if pa.types.is_null(column.type) or len(head.unique()) * _MAX_COPIES < len(head):
            continue
        counts = pc.value_counts(column).field("counts").to_numpy()
        mode = np.bincount(counts).argmax()
        if mode == 1 and len(counts) > len(column) * _MIN_REPEATED_FRACTION:
            return False
        if 1 < mode <= _MAX_COPIES and len(counts) >= _MIN_REPEATED_IDS:
            has_repeated_id |= bool((counts == mode).mean() >= _MIN_REPEATED_FRACTION)
    return has_repeated_id
