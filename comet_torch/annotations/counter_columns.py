"""Detect counter columns, such as 1, 2, 3 or R001, R002, and whether one was renumbered.

A counter may be a real id, or a row number that is filled down again after each insertion, deletion
or sort. Only the content of the rows can tell which. Throughout, `number_indices` has the new row
that now has the counter value of each old row, or NOT_FOUND.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.annotations.row_hashes import (
    NOT_FOUND,
    UNKNOWN_COUNT,
    combine_keys,
    look_up_keys,
    rank_duplicates,
)
from comet_torch.preprocessing.cells import to_text

_COUNTER_PATTERN = r"^(?P<prefix>\S{0,20}? ?)(?P<number>\d{1,15})(?P<suffix>\D{0,3})$"
_HEAD_ROW_COUNT = 200
_MIN_DISTINCT_FRACTION = 0.8  # New rows may have a blank or a repeated number.
_MAX_GAP_STEPS = 10  # the median gap that a counter has after nine rows in ten were deleted
# A row's content may occur in another row by chance, about as often as the table's contents
# repeat. Moved rows must be this many times as frequent, within these bounds.
_CHANCE_FACTOR, _MIN_MOVED_FRACTION, _MAX_MOVED_FRACTION = 3, 0.05, 0.5
_MAX_DUPLICATE_FRACTION = 0.2  # up to which a content of unknown count is assumed to be unique
_MIN_MOVED_ROWS = 3  # One or two may be edits.


def is_counter(column: pd.Series) -> bool:
    """Return whether the parsed `column` holds closely spaced integers, perhaps with an affix."""
    for cells in (column.iloc[:_HEAD_ROW_COUNT], column):
        numbers = np.unique(_extract_numbers(cells))
        if len(numbers) < max(2, _MIN_DISTINCT_FRACTION * len(cells)):
            return False
    gaps = np.diff(numbers)
    return bool(np.median(gaps) <= _MAX_GAP_STEPS * np.gcd.reduce(gaps))


def _extract_numbers(column: pd.Series) -> np.ndarray:
    """Return the integers of the cells that have one, and the column's most frequent prefix."""
    if column.dtype.kind in "fiu":
        numbers = column.to_numpy(np.float64)
        return numbers[(numbers == numbers.round()) & (np.abs(numbers) < 2**53)].astype(np.int64)
    if column.dtype.kind in "Mmb":
        return np.empty(0, np.int64)
    parts = pc.extract_regex(to_text(column), _COUNTER_PATTERN).drop_null()
    prefixes = pc.struct_field(parts, "prefix").dictionary_encode().indices.to_numpy()
    numbers = pc.struct_field(parts, "number").cast(pa.int64()).to_numpy()
    return numbers[prefixes == np.bincount(prefixes, minlength=1).argmax()]


@dataclass(frozen=True, kw_only=True)
class RowContents:
    """The content of the old rows and of the new table's rows, as row keys.

    Attributes
    ----------
    old_keys, old_ranks, old_counts : (n_old,) see `content_ranks` and `content_counts` in
        `HashedRows`
    new_keys, new_order : (n_new,) see `order` in `HashedRows`
    """

    old_keys: np.ndarray
    old_ranks: np.ndarray
    old_counts: np.ndarray
    new_keys: np.ndarray
    new_order: np.ndarray

    @cached_property
    def new_counts(self) -> np.ndarray:
        """(n_old,) the number of new rows that have each old row's content."""
        counts = pd.Series(self.new_keys).value_counts(sort=False)
        return counts.reindex(self.old_keys, fill_value=0).to_numpy()

    @cached_property
    def duplicate_fraction(self) -> float:
        """The fraction of new rows whose content is not unique."""
        return float(pd.Index(self.new_keys).duplicated(keep=False).mean())

    @cached_property
    def unique_mask(self) -> np.ndarray:
        """(n_old,) True where the content was unique, and is unique in the new table."""
        was_unique_mask = self.old_counts == 1
        if self.duplicate_fraction <= _MAX_DUPLICATE_FRACTION:
            was_unique_mask |= self.old_counts == UNKNOWN_COUNT
        return was_unique_mask & (self.new_counts == 1)

    @cached_property
    def indices(self) -> np.ndarray:
        """(n_old,) the new row of the same content and rank, or NOT_FOUND."""
        new_keys = combine_keys(self.new_keys, rank_duplicates(self.new_keys, self.new_order))
        return look_up_keys(combine_keys(self.old_keys, self.old_ranks), new_keys)


def has_moved_rows(contents: RowContents, number_indices: np.ndarray) -> bool:
    """Return whether row contents have moved to other numbers of a counter."""
    linked_mask = number_indices != NOT_FOUND
    changed_mask = ~linked_mask | (contents.old_keys != contents.new_keys[number_indices])
    # An edit or a deletion leaves one row fewer with that content. A move does not.
    same_count_mask = (contents.new_counts > 0) & (contents.new_counts == contents.old_counts)
    moved_mask = changed_mask & (contents.unique_mask | (linked_mask & same_count_mask))
    chance_fraction = _CHANCE_FACTOR * contents.duplicate_fraction
    min_fraction = np.clip(chance_fraction, _MIN_MOVED_FRACTION, _MAX_MOVED_FRACTION)
    is_frequent = moved_mask.sum() > min_fraction * changed_mask.sum()
    if is_frequent and (linked_mask[moved_mask].any() or moved_mask.sum() >= _MIN_MOVED_ROWS):
        return True
    # An insertion or a deletion shifts the following rows by one offset.
    shifted_indices = np.flatnonzero(linked_mask & changed_mask & (contents.indices != NOT_FOUND))
    shifted_indices = shifted_indices[number_indices[shifted_indices].argsort()]
    offsets = pd.Series((contents.indices - number_indices)[shifted_indices])
    return bool((offsets.diff().abs().rolling(_MIN_MOVED_ROWS - 1).sum() == 0).any())


def has_moved_values(old: np.ndarray, new: np.ndarray, number_indices: np.ndarray) -> bool:
    """Return whether most changes of a unique column are moves to other numbers of a counter.

    `old` and `new` are the column's hashes in both tables. This detects a renumbering even if
    another column was recomputed in every row.
    """
    changed_mask = (number_indices != NOT_FOUND) & (old != new[number_indices])
    moved_count = np.isin(old[changed_mask], new).sum()
    return bool(moved_count >= max(_MIN_MOVED_ROWS, _MAX_MOVED_FRACTION * changed_mask.sum()))


def interpolate_indices(contents: RowContents, number_indices: np.ndarray) -> np.ndarray:
    """Return each old row's index in a renumbered table, where its neighbors determine it.

    A row of repeated content has moved as far as the rows of unique content on both sides of it.
    """
    linked_indices = np.flatnonzero(number_indices != NOT_FOUND)
    linked_indices = linked_indices[number_indices[linked_indices].argsort()]
    anchor_mask = (contents.unique_mask & (contents.indices != NOT_FOUND))[linked_indices]
    offsets = pd.Series((contents.indices - number_indices)[linked_indices]).where(anchor_mask)
    offsets = offsets.ffill().where(offsets.ffill() == offsets.bfill())
    old_indices = linked_indices[offsets.notna()]
    indices = np.full(len(number_indices), NOT_FOUND)
    indices[old_indices] = number_indices[old_indices] + offsets.dropna().to_numpy(int)
    return np.where(contents.old_keys == contents.new_keys[indices], indices, NOT_FOUND)
