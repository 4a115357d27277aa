"""`InputTable`: a file of any format parsed into features and labels, as every command reads it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.arrays import ArrowExtensionArray

from comet_torch.io import raw_table
from comet_torch.io.column_names import make_unique_names
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import RawTable, get_user_column_indices
from comet_torch.io.sheet import IGNORED, Sheet, SheetUpdate
from comet_torch.preprocessing.cells import MISSING_WORDS, describe_row, trim_cells
from comet_torch.preprocessing.column_rules import AmbiguityError, ColumnRules
from comet_torch.preprocessing.labels import (
    LabelRules,
    Labels,
    describe_joined_labels,
    encode_labels,
    parse_labels,
)
from comet_torch.preprocessing.parsing import ValueFormat, parse_table
from comet_torch.utils.messages import format_list

type LabelParser = Callable[[pd.Series, LabelRules], Labels]


@dataclass(kw_only=True)
class InputTable:
    """The features and labels of a file's data rows.

    Attributes
    ----------
    features : on a RangeIndex, with numbers and dates parsed
    rules : the column options, to pass to the estimator with `features`
    column_indices : by feature name, the column's index in the sheet
    excluded_columns : by name, the reason why another of the user's columns is not a feature
    decimal : the table's decimal mark, if any cell shows it
    value_formats : for the features that the file holds as text, the format they were parsed with
    """

    features: pd.DataFrame
    rules: ColumnRules
    labels: Labels
    raw: RawTable
    column_indices: dict[str, int]
    excluded_columns: dict[str, str]
    decimal: str | None
    notes: list[str]
    value_formats: dict[Hashable, ValueFormat]

    @property
    def y(self) -> pd.Series:
        """Each row's class in its most frequent spelling, or NaN."""
        names = pd.Categorical.from_codes(self.labels.class_indices, self.labels.classes)
        return pd.Series(names, name=self.raw.target_name).astype(object)

    def with_labels(self, labels: Mapping[int, str]) -> InputTable:
        """Return a copy with `labels`, which are keyed by row index, in the target column."""
        raw = self.raw.with_labels(labels)
        return replace(self, raw=raw, labels=_parse_target(raw, encode_labels))

    def write(
        self, stream: BinaryIO, added_columns: dict[str, pa.Array], classes: Sequence[str] = ()
    ) -> None:
        """Write a copy of the whole file with `added_columns`, which have a value per data row."""
        raw, sheet = self.raw, self.raw.sheet
        raw.check_can_encode(classes)
        data_indices = np.full(len(sheet.row_numbers), -1)
        data_indices[raw.row_indices] = np.arange(len(raw.row_indices))
        take_indices = pa.array(data_indices, mask=data_indices < 0)
        columns = {name: column.take(take_indices) for name, column in added_columns.items()}
        if not raw.is_target_in_file:
            columns = {raw.target_name: sheet.columns[raw.target_index].combine_chunks()} | columns
        update = SheetUpdate(columns, self.decimal, raw.target_name, [*classes], int(raw.index[-1]))
        sheet.write(stream, update)


def read_table(path: Path, target: str, options: ReadOptions) -> InputTable:
    """Read a file whose column `target` has labels of at least two classes."""
    with raw_table.prefix_errors_with_path(path):
        return build_table(raw_table.read_raw_table(path, target, options), parse_labels)


def build_table(
    raw: RawTable, label_parser: LabelParser = encode_labels, *, is_for_another_file: bool = False
) -> InputTable:
    """Parse the cells of `raw` into features and labels.

    With `is_for_another_file`, the labels will be written into a different file, so an uncertain
    encoding or an ambiguous NA is an error.
    """
    sheet, options = raw.sheet, raw.options
    if is_for_another_file:
        raw.check_encoding_is_certain()
    labels = _parse_target(raw, label_parser, is_for_another_file)
    column_indices, excluded_columns = _select_feature_columns(raw)
    kinds = {name: kind for name, kind in _resolve_kinds(raw).items() if name in column_indices}
    rules = ColumnRules(kinds, options.decimal, options.dates, options.case_sensitive)
    arrays = {name: ArrowExtensionArray(raw.get_column(i)) for name, i in column_indices.items()}
    parsed = parse_table(pd.DataFrame(arrays, raw.index, copy=False), rules, sheet.decimal)
    codebook_notes = options.codebook.notes if options.codebook and not is_for_another_file else ()
    return InputTable(
        features=parsed.frame.reset_index(drop=True),
        rules=rules,
        labels=labels,
        raw=raw,
        column_indices=column_indices,
        excluded_columns=excluded_columns,
        decimal=parsed.decimal,
        notes=[*sheet.notes, *labels.notes, *parsed.notes, *codebook_notes],
        value_formats=parsed.formats,
    )


def _select_feature_columns(raw: RawTable) -> tuple[dict[str, int], dict[str, str]]:
    """Return each feature's column index, and why each other column is excluded, both by name."""
    sheet, names = raw.sheet, make_unique_names(raw.sheet.header)
    for name in raw.options.ignore:
        sheet.require_option_columns(name)
    reasons = sheet.excluded_columns | dict.fromkeys(raw.ignored_indices, IGNORED)
    indices = [i for i in get_user_column_indices(sheet) if not _is_margin(sheet, i)]
    columns = {names[index]: index for index in indices if index != raw.target_index}
    features = {name: index for name, index in columns.items() if index not in reasons}
    parents = {path[0] for path in sheet.field_paths.values()}  # These are read through fields.
    excluded = {n: reasons[i] for n, i in columns.items() if i in reasons and n not in parents}
    if not features:
        listing = format_list(f"{name!r} ({reason})" for name, reason in excluded.items())
        problem = f"there is no column to learn from besides {raw.target_name!r}"
        raise ValueError(f"{problem}; left out are {listing}" if excluded else problem)
    return features, excluded


def _is_margin(sheet: Sheet, column_index: int) -> bool:
    """Return whether a column has neither a name nor a value."""
    is_unnamed = sheet.is_free_form and not sheet.header[column_index].strip()
    return is_unnamed and trim_cells(sheet.columns[column_index]).unique().to_pylist() == [""]


def _resolve_kinds(raw: RawTable) -> dict[str, str]:
    """Return --kind by unique column name. A field's own kind overrides that of its record."""
    names, kinds = make_unique_names(raw.sheet.header), dict[str, str]()
    for name in sorted(raw.options.kinds, key=len):
        indices = set(raw.sheet.require_option_columns(name))
        if raw.sheet.find_fields(name):
            indices.discard(raw.target_index)
        kinds |= {names[index]: raw.options.kinds[name] for index in sorted(indices)}
    if raw.target_name in kinds:
        raise ValueError(f"--kind is for the other columns; {raw.target_name!r} holds classes")
    return kinds


def _parse_target(raw: RawTable, parser: LabelParser, is_for_another_file: bool = False) -> Labels:
    """Return the labels in the target column, with all notes about them."""
    cells = trim_cells(raw.target_column).to_pandas().set_axis(raw.index)
    notes = _check_missing_value_markers(cells.drop_duplicates(), raw, is_for_another_file)
    labels = parser(cells, raw.label_rules)
    return replace(labels, notes=[*notes, *labels.notes, *describe_joined_labels(labels.classes)])


def _check_missing_value_markers(values: pd.Series, raw: RawTable, is_strict: bool) -> list[str]:
    """Return a note if the distinct target `values` include NA or the like, read as no label.

    NA may also be North America or "not applicable". So AmbiguityError is raised if `is_strict`, or
    if another value marks the unlabeled rows. "nan" is exempt: it is the text of a missing number.
    """
    blank_values, lowered = raw.label_rules.blank_values, values.str.lower()
    declared = {value.strip().lower() for value in raw.options.unlabeled}
    ambiguous = values[lowered.isin(set(MISSING_WORDS) & set(blank_values) - declared - {"nan"})]
    if ambiguous.empty:
        return []
    word = ambiguous.iloc[0]
    cell = f"{word!r} ({describe_row(ambiguous.index, 0)})"
    other_blanks = values[lowered.isin(blank_values) & (lowered != word.lower())]
    if other_markers := [*other_blanks, *raw.options.unlabeled]:
        cell = f"both {repr(other_markers[0]) if other_markers[0] else 'blank cells'} and {cell}"
    elif not is_strict:
        advice = f"If it is a class, pass --class {word}."
        return [f"In the target, {cell} is read as no label. {advice}"]
    problem = f"the target has {cell}, which may mean no label or be a class"
    raise AmbiguityError(problem, [("unlabeled", word), ("class", word)])
