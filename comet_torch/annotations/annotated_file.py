"""One table file that may contain labels, an input or an output, and the identity of its rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.arrays import ArrowExtensionArray

from comet_torch.annotations import output_metadata
from comet_torch.annotations.counter_columns import is_counter
from comet_torch.annotations.file_names import RunName
from comet_torch.annotations.history import NO_LABEL, get_current_annotations, hash_class_name
from comet_torch.annotations.misplaced_values import find_derived_columns, move_edited_predictions
from comet_torch.annotations.output_cells import get_data_column_indices, hash_label_cells
from comet_torch.annotations.output_metadata import OutputMetadata
from comet_torch.annotations.row_hashes import NOT_FOUND, HashedRows, find_first_copies, hash_cells
from comet_torch.annotations.row_matching import RowTags, match_rows
from comet_torch.io.charset import select_encoding
from comet_torch.io.column_names import (
    NoSuchColumnError,
    is_comet_column,
    make_unique_names,
    normalize_column_name,
)
from comet_torch.io.comet_columns import CHECK_COLUMN, LABEL_COLUMN, PREDICTION_COLUMNS
from comet_torch.io.input_table import InputTable, build_table
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import RawTable, read_raw_table
from comet_torch.preprocessing.cells import trim_cells
from comet_torch.preprocessing.parsing import has_time_zone, parse_table

_MIN_UNCHANGED_FRACTION, _MIN_CONSISTENT_FRACTION = 0.5, 0.9
_HEAD_ROW_COUNT = 100
# Enough of a row to recognize it in one line of a message.
_EXCERPT_CELL_COUNT, _EXCERPT_CELL_LENGTH = 3, 40


@dataclass(frozen=True)
class UnmatchedLabel:
    """A label whose row is not in the table. `get_excerpt` returns some of that row's cells."""

    location: str
    label: str
    get_excerpt: Callable[[], dict[str, str]]


def read_annotated_cells(
    path: Path, target: str, options: ReadOptions, allow_new_target: bool = False
) -> RawTable:
    """Read the file at `path`, with all the user's labels in the column `target`.

    An output of `predict` may lack that column, whatever the value of `allow_new_target`.
    """
    try:
        raw = read_raw_table(path, target, options, allow_new_target)
    except NoSuchColumnError as error:
        comet_names = set(map(normalize_column_name, filter(is_comet_column, error.header)))
        if allow_new_target or comet_names != set(map(normalize_column_name, PREDICTION_COLUMNS)):
            raise
        allow_new_target = True
        raw = read_raw_table(path, target, options, allow_new_target)
    if encoding := _infer_output_encoding(raw):
        raw = read_raw_table(path, target, replace(options, encoding=encoding), allow_new_target)
    return move_edited_predictions(raw)


def _infer_output_encoding(raw: RawTable) -> str | None:
    """Return the encoding under which comet_label matches the stored hashes, if it is uncertain."""
    columns = raw.get_comet_columns()
    if not raw.sheet.is_encoding_uncertain or not {LABEL_COLUMN, CHECK_COLUMN} <= set(columns):
        return None
    labels = trim_cells(columns[LABEL_COLUMN]).unique().to_pylist()
    if not (labels := [label for label in labels if not label.isascii()]):
        raw.check_encoding_is_certain([raw.target_index])
        return None
    hashes = set(output_metadata.extract_class_hashes(columns[CHECK_COLUMN]).unique().to_pylist())

    def is_stored(label: str) -> bool:
        return hash_class_name(label, raw.options.case_sensitive) in hashes

    return select_encoding(labels, raw.sheet.encoding, is_stored)


class AnnotatedFile:
    """A table file with its labels and metadata. A `row` is an index among its data rows.

    Parameters
    ----------
    is_auxiliary : its labels train the model of another file, as with --learn-from
    is_read_as_input : ignore any metadata that a run has stored in it

    Attributes
    ----------
    raw : the unparsed table, with the `derived_columns` ignored in this run and later ones
    target_hashes : (n_rows,) the class hash of each cell in the target column
    class_names : the spelling of each of those hashes
    metadata : what the run that wrote the file has stored in it
    derived_columns : the names of the user's columns that are derived from comet_ columns
    source_id : that of the annotations which are entered in this file
    """

    def __init__(
        self, path: Path, raw: RawTable, is_auxiliary: bool = False, is_read_as_input: bool = False
    ) -> None:
        self.path, self.run_name, self._is_auxiliary = path, RunName.from_path(path), is_auxiliary
        self.target_hashes, self.class_names = hash_label_cells(raw, raw.target_column)
        self.metadata = output_metadata.read_output_metadata(raw, self.run_name)
        self.derived_columns = find_derived_columns(raw, self.target_hashes, self.metadata)
        if is_read_as_input or not _describes_target(self.metadata, raw, self.target_hashes):
            self.metadata = OutputMetadata.create_empty(len(self))
        ignore = [*raw.options.ignore, *self.derived_columns]
        self.raw = replace(raw, options=replace(raw.options, ignore=ignore))
        self.source_id = self.run_name.get_source_id(self.metadata.is_output)

    def __len__(self) -> int:
        return len(self.target_hashes)

    def describe_location(self, row: int) -> str:
        """Return the position of `row` in the file, such as "line 7"."""
        return self.raw.sheet.format_row_location(self.raw.row_indices[row])

    def hash_label(self, label: str) -> str:
        """Return the class hash of `label` under this file's options."""
        return hash_class_name(label, self.raw.options.case_sensitive)

    @cached_property
    def table(self) -> InputTable:
        """The parsed features and labels."""
        return build_table(self.raw, is_for_another_file=self._is_auxiliary)

    @cached_property
    def _data_columns(self) -> dict[str, int]:
        """The sheet's index of each column that describes the rows, even an ignored one."""
        names = make_unique_names(self.raw.sheet.header)
        indices = get_data_column_indices(self.raw)
        return {names[i]: i for i in indices if names[i] not in self.derived_columns}

    @cached_property
    def _parsed_columns(self) -> list[pd.Series]:
        """The values of each of the `_data_columns`."""
        table, columns = self.table, []
        for name, index in self._data_columns.items():
            column, rules = table.features.get(name), replace(table.rules, utc=True)
            if column is None or column.dtype.kind == "M":
                text = pd.Series(ArrowExtensionArray(self.raw.get_column(index)), name=name)
                if value_format := table.value_formats.get(name):
                    rules = replace(rules, dates=value_format.convention)
                if column is None or has_time_zone(text):  # Stored hashes are of UTC times.
                    column = text
                    with suppress(ValueError):  # An ignored column need not be parsable.
                        column = parse_table(text.to_frame(), rules, table.decimal).frame[name]
            columns.append(column)
        return columns

    @cached_property
    def _hashes(self) -> np.ndarray:
        """(n_rows, n_data_columns) the hash of each cell."""
        hashes = np.empty((len(self), len(self._data_columns)), np.uint32, order="F")
        for index, column in enumerate(self._parsed_columns):
            hashes[:, index] = hash_cells(column)
        return hashes

    def _find_counter_columns(self, rows: np.ndarray | slice) -> tuple[int, ...]:
        """Return the counters among `_data_columns`. At least one column is left as content."""
        counters = [i for i in self._column_order if is_counter(self._parsed_columns[i].iloc[rows])]
        return tuple(counters[1:] if len(counters) == len(self._data_columns) else counters)

    @cached_property
    def _column_order(self) -> tuple[int, ...]:
        """Indices among `_data_columns`, by descending number of words and then of characters."""
        row_indices, columns = self.raw.row_indices[:_HEAD_ROW_COUNT], self.raw.sheet.columns
        heads = (trim_cells(columns[i].take(row_indices)) for i in self._data_columns.values())
        texts = ("".join(head.to_pylist()) for head in heads)
        sizes = [(len(re.findall(r"[^\W\d]\s", text)), len(text)) for text in texts]
        return tuple(sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True))

    @cached_property
    def _excerpt_columns(self) -> dict[str, int]:
        """The `_data_columns` that are not ignored: the first one, then in `_column_order`."""
        items, ignored_indices = list(self._data_columns.items()), self.raw.ignored_indices
        ordered = [*items[:1], *(items[index] for index in self._column_order)]
        return {name: index for name, index in ordered if index not in ignored_indices}

    def get_excerpt(self, row: int) -> dict[str, str]:
        """Return the start of the first few non-empty cells of `row`, by column name."""
        excerpt, sheet_row = {}, int(self.raw.row_indices[row])
        for name, index in self._excerpt_columns.items():
            [text] = trim_cells(self.raw.sheet.columns[index].slice(sheet_row, 1)).to_pylist()
            if text := " ".join(text.split()):
                is_truncated = len(text) > _EXCERPT_CELL_LENGTH
                excerpt[name] = f"{text[:_EXCERPT_CELL_LENGTH]}..." if is_truncated else text
            if len(excerpt) == _EXCERPT_CELL_COUNT:
                break
        return excerpt

    def describe_unmatched_label(self, row: int) -> UnmatchedLabel:
        """Return the label of `row`, for a warning that another file lacks this row."""
        label = self.class_names[self.target_hashes[row]]
        return UnmatchedLabel(self.describe_location(row), label, partial(self.get_excerpt, row))

    @cached_property
    def canonical_row_indices(self) -> np.ndarray:
        """(n_rows,) the index of the first copy of each row."""
        columns = [self.raw.get_column(index) for index in self._data_columns.values()]
        row_ids, find_counters = self.metadata.row_ids, self._find_counter_columns
        return find_first_copies(row_ids, columns, lambda: self._hashes, find_counters)

    @property
    def canonical_mask(self) -> np.ndarray:
        """(n_rows,) True for the first copy of each row."""
        return self.canonical_row_indices == np.arange(len(self))

    @cached_property
    def distinct_row_indices(self) -> np.ndarray:
        """The indices of `canonical_mask`."""
        return np.flatnonzero(self.canonical_mask)

    @cached_property
    def hashed_rows(self) -> HashedRows:
        """The rows at `distinct_row_indices`, in the form that `match_rows` takes."""
        indices = self.distinct_row_indices
        row_ids = self.metadata.row_ids[indices]
        order = np.where(row_ids >= 0, row_ids, row_ids.max() + 1 + indices)
        rows = slice(None) if len(indices) == len(self) else indices  # A slice avoids a copy.
        names = tuple(map(normalize_column_name, self._data_columns))
        counters = self._find_counter_columns(rows)
        return HashedRows.from_table(names, self._hashes[rows], order, counters, self._column_order)

    def match_hashed_rows(
        self, old: HashedRows, tags: RowTags | None = None, excluded_rows: Sequence[int] = ()
    ) -> np.ndarray:
        """Return this file's row for each `old` row, or NOT_FOUND. See `match_rows`."""
        excluded_indices = np.searchsorted(self.distinct_row_indices, excluded_rows)
        indices = match_rows(old, self.hashed_rows, tags, excluded_indices)
        return np.append(self.distinct_row_indices, NOT_FOUND)[indices]

    def match_file_rows(self, other: AnnotatedFile) -> np.ndarray:
        """Return this file's row for each row of `other`, or NOT_FOUND."""
        if self._has_identical_rows(other):
            return self.canonical_row_indices
        tags = other._compute_tags(self), self._compute_tags(other)
        indices = np.searchsorted(other.distinct_row_indices, other.canonical_row_indices)
        return self.match_hashed_rows(other.hashed_rows, tags)[indices]

    def _compute_tags(self, other: AnnotatedFile) -> np.ndarray:
        """Return, for each distinct row, a tag that distinguishes equal rows in both files.

        Two outputs share row ids. An output stores the labels that its input had.
        """
        if self.metadata.is_output and other.metadata.is_output:
            return self.metadata.row_ids[self.distinct_row_indices]
        hashes = self.target_hashes
        if self.metadata.is_output:
            hashes = np.full(len(self), NO_LABEL, object)
            for row, state in self.metadata.states.items():
                last_hashes = {a.source_id: a.class_hash for a in state.history}
                hashes[row] = last_hashes.get(other.source_id, NO_LABEL)
        return pd.util.hash_array(hashes[self.distinct_row_indices])

    def _has_identical_rows(self, other: AnnotatedFile) -> bool:
        """Return whether `other` has the same cells in the same order, which avoids parsing it."""
        if len(self) != len(other) or self._data_columns.keys() != other._data_columns.keys():
            return False
        orders = [np.argsort(file.metadata.row_ids, kind="stable") for file in (self, other)]
        return np.array_equal(orders[0], orders[1]) and all(
            self.raw.get_column(index).equals(other.raw.get_column(other._data_columns[name]))
            for name, index in self._data_columns.items()
        )

    def has_annotations_from(self, source_id: str) -> bool:
        """Return whether the file stores an annotation with this `source_id`."""
        states = self.metadata.states.values()
        return any(a.source_id == source_id for state in states for a in state.history)


def _describes_target(metadata: OutputMetadata, raw: RawTable, target_hashes: np.ndarray) -> bool:
    """Return False if the run that stored `metadata` labeled another column than the target.

    Its labels then do not predict `target_hashes`, whereas a renamed or merged class still has one
    new name. If no other column has the stored target's name, the target may have been renamed.
    """
    other_names = (name for i, name in enumerate(raw.sheet.header) if i != raw.target_index)
    if metadata.snapshot and metadata.snapshot.target_hash in map(
        output_metadata.hash_column_name, other_names
    ):
        return False
    counts = defaultdict[str, Counter[str]](Counter)  # by stored class, its rows' classes now
    for row, state in metadata.states.items():
        for annotation in get_current_annotations(state.history):
            counts[annotation.class_hash].update(filter(None, [target_hashes[row]]))
    n_labeled = sum(counter.total() for counter in counts.values())
    if all(old_hash in counter or not counter for old_hash, counter in counts.items()):
        return n_labeled > 0 or not (counts and target_hashes.any())
    n_unchanged = sum(counter[old_hash] for old_hash, counter in counts.items())
    n_consistent = sum(max(counter.values(), default=0) for counter in counts.values())
    is_mostly_unchanged = n_unchanged > _MIN_UNCHANGED_FRACTION * n_labeled
    return is_mostly_unchanged or n_consistent >= _MIN_CONSISTENT_FRACTION * n_labeled
