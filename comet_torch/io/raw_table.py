"""`RawTable`: a sheet with its target column, data rows and stored options identified."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.io import column_names, comet_columns
from comet_torch.io.charset import create_uncertain_encoding_error
from comet_torch.io.column_names import NoSuchColumnError, find_columns, is_comet_column
from comet_torch.io.formats import read_sheet
from comet_torch.io.label_lists import unwrap_label_lists
from comet_torch.io.options import OPTIONS_CELL_PATTERN, ReadOptions
from comet_torch.io.row_detection import find_data_rows
from comet_torch.io.sheet import Sheet, replace_cells
from comet_torch.preprocessing.cells import MISSING_WORDS, describe_row, match_pattern, trim_cells
from comet_torch.preprocessing.column_rules import AmbiguityError
from comet_torch.preprocessing.labels import LabelRules

# A new target is taken for a typo if its name is this similar to that of any column, or to that of
# a mostly blank column.
_TYPO_SIMILARITY, _BLANK_TYPO_SIMILARITY = 0.8, 0.6


@dataclass
class RawTable:
    """The data rows of a sheet, before their cells are parsed.

    Attributes
    ----------
    row_indices : the data rows' indices in `sheet`
    options : the user's, merged with those that the run which wrote the file stored
    is_target_in_file : false if the target column is new, or has labels that the file lacks
    """

    sheet: Sheet
    row_indices: np.ndarray
    target_index: int
    options: ReadOptions
    is_target_in_file: bool = True

    def get_column(self, index: int) -> pa.ChunkedArray:
        """Return the cells of the data rows in the sheet's column `index`."""
        column = self.sheet.columns[index]
        return column if len(column) == len(self.row_indices) else column.take(self.row_indices)

    @property
    def target_column(self) -> pa.ChunkedArray:
        """The target cell of each data row."""
        return self.get_column(self.target_index)

    @property
    def target_name(self) -> str:
        """The target's name as the header has it, without surrounding spaces."""
        return self.sheet.header[self.target_index].strip()

    @cached_property
    def index(self) -> pd.Index:
        """The data rows' numbers in the file, named with their unit, such as "line"."""
        return pd.Index(self.sheet.row_numbers[self.row_indices], name=self.sheet.row_unit)

    @cached_property
    def label_rules(self) -> LabelRules:
        """How to read target cells. NA and the like mean no label, as in `pandas.read_csv`."""
        defaults, classes = LabelRules(), {value.strip().lower() for value in self.options.classes}
        return LabelRules(
            tuple(self.options.unlabeled),
            tuple(word for word in defaults.blank_values + MISSING_WORDS if word not in classes),
            tuple(word for word in defaults.placeholders if word not in classes),
            self.options.case_sensitive,
            self.options.codebook,
        )

    @property
    def ignored_indices(self) -> set[int]:
        """The columns that --ignore names, and their fields unless those have their own --kind."""
        sheet, ignored = self.sheet, self.options.ignore
        with_kind = {i for name in self.options.kinds for i in sheet.find_named_columns(name)}
        fields = {i for name in ignored for i in sheet.find_fields(name)} - with_kind
        return {i for name in ignored for i in sheet.find_named_columns(name)} | fields

    def get_class_keys(self, cells: pa.ChunkedArray | pa.Array) -> pa.Array:
        """Return the normalized class name in each of `cells`, or null if it has no label."""
        keys, indices = self.label_rules.factorize_keys(trim_cells(cells).to_pandas())
        return pa.array(keys, pa.string()).take(indices)

    def get_comet_columns(self) -> dict[str, pa.ChunkedArray]:
        """Return the columns that a previous run added, by name."""
        header = self.sheet.header
        proba_names = (name for name in header if name.startswith(comet_columns.PROBA_PREFIX))
        matches = {n: find_columns(header, n) for n in (*comet_columns.COMET_COLUMNS, *proba_names)}
        return {name: self.get_column(indices[0]) for name, indices in matches.items() if indices}

    def cast_to_target_type(self, classes: list[str]) -> pa.Array:
        """Return `classes` in the target's type if that can hold them, or else as text.

        If the target has no labels yet, integers are tried in place of its type.
        """
        self.check_can_encode(classes)
        target, names = self.target_column.combine_chunks(), pa.array(classes, pa.string())
        target = trim_cells(target) if self.sheet.is_free_form else target
        if (indices := pc.index_in(names, trim_cells(target))).null_count == 0:
            return target.take(indices)
        value_type = _get_value_type(target.type) if self._has_labels() else pa.int64()
        with suppress(pa.ArrowException):
            if trim_cells(values := names.cast(value_type)).equals(names):
                return values
        return names

    def _has_labels(self) -> bool:
        """Return whether any data row has a label."""
        return self.get_class_keys(self.target_column).null_count < len(self.row_indices)

    def check_encoding_is_certain(self, column_indices: Iterable[int] | None = None) -> None:
        """Raise ValueError if the encoding is a guess and these columns have non-ASCII text.

        By default, the header and the cells that would be compared with another file's are checked:
        those of the user's columns that are not ignored.
        """
        header, encoding = self.sheet.header, self.sheet.encoding
        if not self.sheet.is_encoding_uncertain:
            return
        if column_indices is None:
            column_indices = sorted(set(get_user_column_indices(self.sheet)) - self.ignored_indices)
            if names := [header[index] for index in column_indices if not header[index].isascii()]:
                raise create_uncertain_encoding_error(encoding, names[0], "the header")
        for column in map(self.get_column, column_indices):
            if (row_index := pc.index(pc.string_is_ascii(column), False).as_py()) >= 0:
                location = describe_row(self.index, row_index)
                raise create_uncertain_encoding_error(encoding, column[row_index].as_py(), location)

    def check_formulas(self, required_indices: Iterable[int]) -> None:
        """Raise ValueError for a formula with no saved result in the columns `required_indices`.

        Such a formula in another column that is not ignored gets a note.
        """
        sheet, required = self.sheet, set(required_indices)
        for index in sorted(set(sheet.uncomputed_rows) & set(get_user_column_indices(sheet))):
            name = sheet.header[index].strip()
            row_numbers = np.intersect1d(sheet.uncomputed_rows[index], self.index)
            if not name or not len(row_numbers):
                continue
            cause = f"column {name!r} has a formula with no saved result in row {row_numbers[0]}"
            advice = "open the workbook in a spreadsheet program and save it"
            if index in required:
                raise ValueError(f"the {cause}; {advice}")
            if index not in self.ignored_indices:
                sheet.notes.append(f"The {cause}, which is read as blank. To use it, {advice}.")

    def check_can_encode(self, texts: Iterable[str]) -> None:
        """Raise ValueError if the file's encoding cannot, or might not, represent `texts`."""
        for text in texts:
            if self.sheet.is_encoding_uncertain and not text.isascii():
                self.check_encoding_is_certain()
                raise ValueError(
                    f"its encoding is uncertain, so {text!r} might be written wrongly; name it "
                    "with --encoding, or save the file as UTF-8"
                )
            try:
                text.encode(self.sheet.encoding)
            except UnicodeError as error:
                raise ValueError(
                    f"The file's encoding, {self.sheet.encoding}, cannot hold {text!r}. Choose "
                    "another name, or save the file as UTF-8."
                ) from error

    def check_can_store_label(self, label: str) -> None:
        """Raise ValueError if the new class `label` would not be read back unchanged."""
        label_type, target_type = self.cast_to_target_type([label]).type, self.target_column.type
        if self._has_labels() and not _can_store(target_type, label_type):
            problem = f"The column {self.target_name!r} is of type {target_type}"
            raise ValueError(f"{problem}, and {label!r} is not.")

    def with_labels(self, labels: Mapping[int, str]) -> RawTable:
        """Return a copy with `labels`, which are keyed by data row index, in the target column."""
        if not labels:
            return self
        columns = list(self.sheet.columns)
        old = columns[self.target_index].combine_chunks()
        new = self.cast_to_target_type(list(labels.values()))
        if not _can_store(old.type, new.type):
            old = old.cast(pa.string())
        value_type = new.type if pa.types.is_null(old.type) else _get_value_type(old.type)
        indices = self.row_indices[list(labels)]
        merged = replace_cells(old.cast(value_type), indices, new.cast(value_type))
        if pa.types.is_dictionary(old.type):
            # The declared categories keep their order, and new ones follow them.
            categories = pa.concat_arrays([old.dictionary, merged.drop_null()]).unique()
            codes = pc.index_in(merged, categories)
            merged = pa.DictionaryArray.from_arrays(codes, categories, ordered=old.type.ordered)
        columns[self.target_index] = pa.chunked_array([merged])
        return replace(self, sheet=replace(self.sheet, columns=columns), is_target_in_file=False)


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type of the categories if `data_type` is a dictionary type, or else itself."""
    return getattr(data_type, "value_type", data_type)


def _can_store(column_type: pa.DataType, value_type: pa.DataType) -> bool:
    """Return False if the values are text and the column is not."""
    return value_type != pa.string() or "string" in str(column_type)


def get_user_column_indices(sheet: Sheet) -> list[int]:
    """Return the indices of the columns that are not comet_ columns."""
    return [index for index, name in enumerate(sheet.header) if not is_comet_column(name)]


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Start the message of a ValueError with `path`, and name options as command-line flags."""
    try:
        yield
    except ValueError as error:
        cause = error.format_cli_message() if isinstance(error, AmbiguityError) else str(error)
        raise ValueError(f"{path}: {cause}") from error


def read_raw_table(
    path: Path, target: str, options: ReadOptions, allow_new_target: bool = False
) -> RawTable:
    """Read a file of any format, and find its column `target` and its data rows.

    With `allow_new_target`, a missing target is added as a blank column, unless it may be a typo.
    """
    if is_comet_column(target):
        raise ValueError(f"{target} is written by this tool; --target is your own label column")
    if not target.strip():
        raise ValueError("--target needs the name of a column")
    sheet = read_sheet(path, target, options)
    user_column_indices = get_user_column_indices(sheet)
    if is_new := allow_new_target and not find_columns(sheet.header, target):
        sheet = _append_target_column(sheet, target.strip())
    target_index = _require_target_index(sheet, target)
    options = _merge_stored_options(sheet, options)
    sheet = unwrap_label_lists(sheet, target_index, options.classes)
    if not len(row_indices := find_data_rows(sheet, user_column_indices, target_index)):
        raise ValueError("it has a header but no rows")
    table = RawTable(sheet, row_indices, target_index, options, is_target_in_file=not is_new)
    table.check_formulas([] if is_new else [target_index])
    # With these two columns, the caller can verify the encoding against the labels' hashes.
    output_names = comet_columns.LABEL_COLUMN, comet_columns.CHECK_COLUMN
    if not all(find_columns(sheet.header, name) for name in output_names):
        table.check_encoding_is_certain([target_index])
    table.check_can_encode([target] if is_new else [])
    return table


def _require_target_index(sheet: Sheet, target: str) -> int:
    """Return the index of the one column called `target`, or raise ValueError."""
    if len(indices := find_columns(sheet.header, target)) > 1:
        raise ValueError(f"{len(indices)} columns are called {target!r}; rename the others")
    if indices:
        return indices[0]
    if sheet.has_header:
        raise column_names.create_missing_column_error(target, sheet.header)
    raise NoSuchColumnError(
        f"no column is called {target!r}, as the header is missing; insert a first line of "
        f"column names, or use the generated ones ({', '.join(sheet.header[:10])})",
        sheet.header,
    )


def _append_target_column(sheet: Sheet, target: str) -> Sheet:
    """Return `sheet` with a blank column `target`. Raise ValueError if it may be a typo."""
    for name, column in zip(sheet.header, sheet.columns, strict=True):
        if find_columns(comet_columns.PREDICTION_COLUMNS, name):  # `predict` needs no target.
            continue
        if is_comet_column(name):  # A previous run had a target.
            raise column_names.create_missing_column_error(target, sheet.header)
        key, target_key = map(column_names.normalize_column_name, (name, target))
        ratio = difflib.SequenceMatcher(None, key, target_key).ratio()
        if ratio >= _TYPO_SIMILARITY or (ratio >= _BLANK_TYPO_SIMILARITY and _is_sparse(column)):
            raise ValueError(
                f"no column is called {target!r}; did you mean {name.strip()!r}? To start a new "
                "column, give it a less similar name, or add it to the file"
            )
    blank = pa.scalar("" if sheet.is_free_form else None, pa.string())
    blank_column = pa.chunked_array([pa.repeat(blank, len(sheet.row_numbers))])
    sheet.notes.append(f"The file has no column {target!r}, so the output starts one.")
    return replace(sheet, header=[*sheet.header, target], columns=[*sheet.columns, blank_column])


def _is_sparse(column: pa.ChunkedArray) -> bool:
    """Return whether most cells of `column` are blank or a question mark."""
    is_nested = pa.types.is_nested(column.type)
    return not is_nested and match_pattern(trim_cells(column), r"^\??$").mean() > 0.5


def _merge_stored_options(sheet: Sheet, requested: ReadOptions) -> ReadOptions:
    """Return `requested` merged with the options in comet_options, and list those in a note."""
    options = sheet.options or requested
    indices = find_columns(sheet.header, comet_columns.OPTIONS_COLUMN)
    for index in [] if requested.forget_options else indices:
        cells, stored = trim_cells(sheet.columns[index]).unique(), ReadOptions()
        for cell in cells.filter(match_pattern(cells, f"^{OPTIONS_CELL_PATTERN}$")).to_pylist():
            stored = ReadOptions.from_cell(cell).merge_previous(stored)
        options = options.merge_previous(_drop_missing_columns(stored, sheet))
    stored_flags = [flag for flag in options.to_flags() if flag not in requested.to_flags()]
    if options.codebook and not requested.codebook:
        stored_flags.append(("codebook", ""))
    if flags := " ".join(f"--{name} {value}".strip() for name, value in stored_flags):
        sheet.notes.append(f"Kept from the last run: {flags}. To drop them, pass --forget-options.")
    return options


def _drop_missing_columns(options: ReadOptions, sheet: Sheet) -> ReadOptions:
    """Return `options` without those for columns that `sheet` lacks, and list those in a note."""
    names = (*options.ignore, *options.kinds)
    missing = [n for n in names if not sheet.find_named_columns(n) + sheet.find_fields(n)]
    if missing:
        sheet.notes.append(
            f"The last run had options for {', '.join(map(repr, missing))}, which is no column "
            "now. If it was renamed, give them again."
        )
    kinds = {name: kind for name, kind in options.kinds.items() if name not in missing}
    return replace(options, ignore=[n for n in options.ignore if n not in missing], kinds=kinds)
