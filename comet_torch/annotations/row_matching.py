"""Match rows between two versions of a table that was sorted, edited or saved by another program.

A row is identified by the values of its cells, and among equal rows by its rank. A counter column
that was renumbered is ignored. Rows that differ are matched only after all equal rows are.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from comet_torch.annotations.counter_columns import (
    RowContents,
    has_moved_rows,
    has_moved_values,
    interpolate_indices,
)
from comet_torch.annotations.row_hashes import (
    NOT_FOUND,
    UNKNOWN_COUNT,
    HashedRows,
    combine_keys,
    compute_key_term,
    compute_row_keys,
    is_nearly_unique,
    look_up_keys,
    rank_duplicates,
)

_MAJORITY_FRACTION, _SMALL_FRACTION = 0.5, 0.2
_MIN_COLUMN_AGREEMENT = 0.8
_MAX_MODE_FRACTION = 0.7  # If one value is more frequent, different rows often agree by chance.

#: An integer for each old row and for each new row. Equal rows with equal tags are matched first.
type RowTags = tuple[np.ndarray, np.ndarray]


def match_rows(
    old: HashedRows, new: HashedRows, tags: RowTags | None = None, excluded: Iterable[int] = ()
) -> np.ndarray:
    """Return the index in `new` of each `old` row, or NOT_FOUND.

    No new row is matched twice, and those whose index is in `excluded` are not matched at all.
    """
    pairs = _pair_columns(old, new)
    if not pairs or not len(old):
        return np.full(len(old), NOT_FOUND)
    columns, has_all_columns = _PairedColumns(old, new, pairs), len(pairs) == len(old.column_names)
    matches = _RowMatches(len(old), len(new), excluded)
    _match_equal_rows(matches, columns, old.ranks if has_all_columns else None, tags)
    if matches.is_complete:
        return matches.indices
    if renumbered := [c for c in columns.counter_columns if _is_renumbered(columns, c)]:
        matches = _RowMatches(len(old), len(new), excluded)
        kept_pairs = [pair for index, pair in enumerate(pairs.items()) if index not in renumbered]
        original, columns = columns, _PairedColumns(old, new, dict(kept_pairs))
        if not columns.counter_columns:
            matches.add(interpolate_indices(original.contents, original.look_up(renumbered[0])))
        _match_equal_rows(matches, columns, old.content_ranks if has_all_columns else None, tags)
    for column in columns.id_columns:
        if not matches.is_complete:
            matches.add(_match_by_id(columns, column))
    _match_by_other_cells(matches, columns)
    for column in columns.counter_columns:
        if not matches.is_complete:
            matches.add(_match_by_counter(columns, column))
    return matches.indices


def _pair_columns(old: HashedRows, new: HashedRows) -> dict[int, int]:
    """Map old to new column indices by name, and a renamed column by its values."""
    new_indices = {name: index for index, name in enumerate(new.column_names)}
    pairs = {i: new_indices[name] for i, name in enumerate(old.column_names) if name in new_indices}
    free_indices = sorted(set(new_indices.values()) - set(pairs.values()))
    for index in sorted(set(range(len(old.column_names))) - set(pairs)):
        overlaps = [np.isin(old.hashes[:, index], new.hashes[:, i]).mean() for i in free_indices]
        if max(overlaps, default=0) >= _MAJORITY_FRACTION:
            pairs[index] = free_indices.pop(int(np.argmax(overlaps)))
    return pairs


class _PairedColumns:
    """The columns that both versions have. A `column` is an index among the `pairs`."""

    def __init__(self, old: HashedRows, new: HashedRows, pairs: dict[int, int]) -> None:
        self.old, self.new, self.pairs = old, new, pairs
        self.old_hashes = old.hashes[:, list(pairs)]
        self.new_hashes = new.hashes[:, list(pairs.values())]
        self.keys = compute_row_keys(self.old_hashes), compute_row_keys(self.new_hashes)
        self.counter_columns = self._select_columns(new.counter_columns)
        all_columns = self._select_columns(range(len(new.column_names)))
        self.content_columns = [c for c in all_columns if c not in self.counter_columns]

    def _select_columns(self, new_indices: Sequence[int]) -> list[int]:
        """Return the columns that are paired with `new_indices`, by descending number of words.

        So a label follows a sentence if a short code contradicts it.
        """
        columns = {new_index: column for column, new_index in enumerate(self.pairs.values())}
        ordered_indices = self.new.column_order or columns
        return [columns[i] for i in ordered_indices if i in columns and i in new_indices]

    @cached_property
    def id_columns(self) -> list[int]:
        """The `content_columns` whose values are nearly unique."""
        return [c for c in self._select_columns(self.new.id_columns) if c in self.content_columns]

    @cached_property
    def informative_columns(self) -> list[int]:
        """The columns that no single value dominates."""
        max_count = _MAX_MODE_FRACTION * len(self.new)
        counts = (np.unique_counts(hashes).counts.max() for hashes in self.new_hashes.T)
        return [column for column, count in enumerate(counts) if count <= max_count]

    @cached_property
    def contents(self) -> RowContents:
        """The keys of both versions over the `content_columns`."""
        old, has_all_columns = self.old, len(self.pairs) == len(self.old.column_names)
        return RowContents(
            old_keys=compute_row_keys(self.old_hashes[:, self.content_columns]),
            old_ranks=old.content_ranks,
            old_counts=old.content_counts if has_all_columns else np.full(len(old), UNKNOWN_COUNT),
            new_keys=compute_row_keys(self.new_hashes[:, self.content_columns]),
            new_order=self.new.order,
        )

    def look_up(self, column: int) -> np.ndarray:
        """Return the new row that has each old row's value in `column`, or NOT_FOUND."""
        return look_up_keys(self.old_hashes[:, column], self.new_hashes[:, column])

    def count_changed_cells(self, indices: np.ndarray, columns: list[int]) -> np.ndarray:
        """Return in how many `columns` each old row differs from the new row at `indices`."""
        return (self.old_hashes[:, columns] != self.new_hashes[indices][:, columns]).sum(axis=1)

    def find_stable_columns(self, column: int, indices: np.ndarray) -> list[int] | None:
        """Return the other columns that agree between the old rows and the new rows at `indices`.

        Return None if too few agree for `column` to be an id. A new file may count from 1 again.
        """
        if not (linked_mask := indices != NOT_FOUND).any():
            return None
        agreement = (self.old_hashes[linked_mask] == self.new_hashes[indices[linked_mask]]).mean(0)
        min_agreement = np.full(len(self.pairs), _MIN_COLUMN_AGREEMENT)
        others = [other for other in range(len(self.pairs)) if other != column]
        if column in self.counter_columns:
            others = self.content_columns  # Two counters agree however they were renumbered.
            min_agreement[self.id_columns] = _SMALL_FRACTION  # These never agree by chance.
        stable = [other for other in others if agreement[other] >= min_agreement[other]]
        informative = set(others) & set(self.informative_columns)
        is_id = len(informative & set(stable)) >= _MAJORITY_FRACTION * len(informative)
        return stable if is_id else None


class _RowMatches:
    """A partial matching: `indices` has each old row's match, `free_mask` the other new rows."""

    def __init__(self, old_count: int, new_count: int, excluded: Iterable[int]) -> None:
        self.indices, self.free_mask = np.full(old_count, NOT_FOUND), np.ones(new_count, bool)
        self.free_mask[list(excluded)] = False

    @property
    def unmatched_mask(self) -> np.ndarray:
        """True for the old rows that have no match yet."""
        return self.indices == NOT_FOUND

    @property
    def is_complete(self) -> bool:
        """Whether every old row has a match."""
        return not self.unmatched_mask.any()

    def add(self, indices: np.ndarray) -> None:
        """Accept the candidate `indices` that pair an unmatched row with a free one."""
        mask = self.unmatched_mask & (indices != NOT_FOUND) & self.free_mask[indices]
        mask[mask] = ~pd.Index(indices[mask]).duplicated()
        self.indices[mask], self.free_mask[indices[mask]] = indices[mask], False

    def add_in_order(self, old_keys: np.ndarray, new_keys: np.ndarray) -> None:
        """Pair the unmatched rows of each key with the free rows of that key, in their order."""
        old_indices, new_indices = self.unmatched_mask.nonzero()[0], self.free_mask.nonzero()[0]
        new_indices = new_indices[np.isin(new_keys[new_indices], old_keys[old_indices])]
        subsets = (old_keys[old_indices], old_indices), (new_keys[new_indices], new_indices)
        ranked_keys = (combine_keys(keys, rank_duplicates(keys, order)) for keys, order in subsets)
        indices = np.full(len(self.indices), NOT_FOUND)
        indices[old_indices] = np.append(new_indices, NOT_FOUND)[look_up_keys(*ranked_keys)]
        self.add(indices)


def _match_equal_rows(
    matches: _RowMatches, columns: _PairedColumns, ranks: np.ndarray | None, tags: RowTags | None
) -> None:
    """Match equal rows: first those of the same tag, then of the same rank, then any free one.

    The old rows' `ranks` are None if a column was deleted, in which equal rows may have differed.
    """
    old_keys, new_keys = columns.keys
    if ranks is None:
        matches.add(look_up_keys(old_keys, new_keys))
        return
    new_ranks, variants = rank_duplicates(new_keys, columns.new.order), [columns.keys]
    if tags and (ranks.any() or new_ranks.any()):
        variants.insert(0, (combine_keys(old_keys, tags[0]), combine_keys(new_keys, tags[1])))
    for old, new in variants:
        matches.add(look_up_keys(combine_keys(old, ranks), combine_keys(new, new_ranks)))
        if not matches.is_complete:
            matches.add_in_order(old, new)


def _is_renumbered(columns: _PairedColumns, counter: int) -> bool:
    """Return whether the column `counter` now gives its numbers to other rows."""
    if not columns.content_columns:
        return False
    indices, old, new = columns.look_up(counter), columns.old_hashes, columns.new_hashes
    is_same_table = (columns.contents.new_counts > 0).mean() >= _MAJORITY_FRACTION
    return (
        has_moved_rows(columns.contents, indices)
        or (is_same_table and columns.find_stable_columns(counter, indices) is None)
        or any(has_moved_values(old[:, c], new[:, c], indices) for c in columns.id_columns)
    )


def _match_by_id(columns: _PairedColumns, column: int) -> np.ndarray:
    """Return the new rows with the same id in `column`, where the other cells confirm the match."""
    indices = columns.look_up(column)
    if (stable := columns.find_stable_columns(column, indices)) is None:
        return np.full(len(indices), NOT_FOUND)
    stable = [other for other in stable if other in columns.informative_columns]
    if not stable and (indices != NOT_FOUND).mean() < _SMALL_FRACTION:
        return np.full(len(indices), NOT_FOUND)  # So few values may recur by chance.
    changed_counts = columns.count_changed_cells(indices, stable)
    return np.where(changed_counts <= max(1, _MAJORITY_FRACTION * len(stable)), indices, NOT_FOUND)


def _match_by_counter(columns: _PairedColumns, column: int) -> np.ndarray:
    """Return the new rows with the same number in `column`, unless a shift explains their edits."""
    indices = columns.look_up(column)
    if not columns.content_columns:
        return indices
    if not (stable := columns.find_stable_columns(column, indices)):
        return np.full(len(indices), NOT_FOUND)
    changed_counts = columns.count_changed_cells(indices, stable)
    intact_mask = (indices != NOT_FOUND) & (changed_counts == 0)
    # A shift would have moved the later rows too, or changed the number of rows.
    unshifted_mask = indices < indices[intact_mask].max(initial=NOT_FOUND)
    if len(columns.new) == columns.old.table_row_count:
        unshifted_mask |= indices == len(columns.new) - 1
    # A number alone does not outweigh another row that has the old content.
    min_limits = np.where(columns.contents.new_counts > 0, 0, 1)
    edited_mask = changed_counts <= np.maximum(min_limits, _MAJORITY_FRACTION * len(stable))
    return np.where(intact_mask | (edited_mask & unshifted_mask), indices, NOT_FOUND)


def _match_by_other_cells(matches: _RowMatches, columns: _PairedColumns) -> None:
    """Match rows that differ in one column, if the remaining content identifies rows."""
    old, new = columns.old_hashes, columns.new_hashes
    for column in [*columns.counter_columns, *reversed(columns.content_columns)]:
        if not (n_unmatched := int(matches.unmatched_mask.sum())):
            return
        old_keys = columns.keys[0] - compute_key_term(old[:, column], column)
        indices = look_up_keys(old_keys, columns.keys[1] - compute_key_term(new[:, column], column))
        n_hits = int((indices[matches.unmatched_mask] != NOT_FOUND).sum())
        # Among many deleted rows, a few would resemble another row by chance.
        is_mostly_matched = n_unmatched <= _SMALL_FRACTION * len(old)
        is_plausible = is_mostly_matched or n_hits >= _MAJORITY_FRACTION * n_unmatched
        others = [other for other in columns.content_columns if other != column]
        if n_hits and is_plausible and is_nearly_unique(compute_row_keys(new[:, others])):
            matches.add(indices)
