"""The inputs of a fit: the table with its annotations, and the labels of auxiliary files."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from comet_torch.annotations.loading import check_no_conflicts, load_annotations
from comet_torch.annotations.store import AnnotationStore
from comet_torch.io.column_names import find_columns, is_comet_column, require_columns
from comet_torch.io.input_table import InputTable
from comet_torch.io.raw_table import prefix_errors_with_path
from comet_torch.labeling.options import LabelOptions
from comet_torch.metrics.prevalence import assign_groups
from comet_torch.preprocessing.codebook import Codebook
from comet_torch.preprocessing.labels import LabelRules
from comet_torch.preprocessing.parsing import parse_table
lazy from comet_torch.preprocessing.leakage import is_numeric_id

_MAX_REFERENCE_ROWS = 3000


@dataclass(frozen=True, kw_only=True)
class AuxiliaryFile:
    """The labeled rows of a `learn_from` file, under the column names of the table to label.

    Attributes
    ----------
    features, y : the training rows and their labels
    program_label_count : how many of those labels came from a program
    reference_rows : evenly spaced rows of the whole file, for drift detection
    column_kinds : the kinds that were declared for this file, and its row ID columns
    unmatched_columns : its columns that the table lacks
    warnings : those of its `AnnotationStore`
    codebook : the table's, or else the one that this file stores
    """

    path: Path
    features: pd.DataFrame
    y: pd.Series
    program_label_count: int
    reference_rows: pd.DataFrame
    column_kinds: dict[str, str]
    unmatched_columns: list[str]
    warnings: list[str]
    codebook: Codebook | None


@dataclass(frozen=True)
class LabelingInputs:
    """The annotated table to label, and the auxiliary files that add training rows.

    `column_kinds` fixes the kinds that type inference would get wrong on a subset of the rows.
    """

    store: AnnotationStore
    auxiliary_files: list[AuxiliaryFile]
    column_kinds: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """The path of the table to label."""
        return self.store.file.path

    @cached_property
    def table(self) -> InputTable:
        """The table with every current label, and only the columns that all files have."""
        rules = self.store.table.rules
        rules = replace(rules, kinds={**self.column_kinds, **rules.kinds})
        table = replace(self.store.table, rules=rules)
        with prefix_errors_with_path(self.path):
            return _intersect_columns(table, self.auxiliary_files)

    @cached_property
    def codebook(self) -> Codebook | None:
        """The first codebook with two or more classes. Its names are strings, as labels are."""
        codebooks = [self.store.active_codebook, *(file.codebook for file in self.auxiliary_files)]
        for codebook in codebooks:
            if codebook and len(codebook.entries) > 1:
                entries = codebook.index_entries(self.table.rules.case_sensitive).values()
                return Codebook(tuple(replace(entry, name=str(entry.name)) for entry in entries))
        return None

    @cached_property
    def _label_rules(self) -> LabelRules:
        return replace(self.table.raw.label_rules, codebook=self.codebook)

    @cached_property
    def classes(self) -> list[str]:
        """The sorted classes of the codebook and of all files, in the table's spelling if any."""
        codebook_names = self.codebook.names if self.codebook else ()
        auxiliary_names = (name for file in self.auxiliary_files for name in file.y)
        names = [*codebook_names, *auxiliary_names, *self.table.labels.classes]
        names_by_key = {self._label_rules.get_key(name): name for name in names}
        if None in names_by_key:
            raise ValueError(f"{names_by_key[None]!r} is both a class and a marker for no label")
        return sorted(names_by_key.values())

    @property
    def normalized_codebook(self) -> Codebook | None:
        """`codebook`, with its names spelled as in `classes`."""
        if not self.codebook:
            return None
        names = self.normalize_class_names(pd.Series(self.codebook.names))
        pairs = zip(self.codebook.entries, names, strict=True)
        return Codebook(tuple(replace(entry, name=name) for entry, name in pairs))

    def normalize_class_names(self, y: pd.Series) -> pd.Series:
        """Return `y` spelled as in `classes`, and missing where a value is not a class."""
        get_key = self._label_rules.get_key
        names_by_key = {get_key(name): name for name in self.classes}
        spellings = {name: names_by_key.get(get_key(name)) for name in y.dropna().unique()}
        return y.map(spellings).astype(object)

    def read_groups(self, by: str) -> pd.Categorical:
        """Return each row's group in the column `by`, which may be an ignored column."""
        table = self.store.table
        index = require_columns(table.raw.sheet.header, by)[0]
        if index == table.raw.target_index or is_comet_column(by):
            raise ValueError(f"--by needs a column that describes the rows, and not {by!r}")
        cells = pd.DataFrame({by: pd.arrays.ArrowExtensionArray(table.raw.get_column(index))})
        parsed = parse_table(cells, replace(table.rules, kinds={}), table.decimal).frame[by]
        values = parsed if parsed.dtype.kind == "M" else cells[by]
        return assign_groups(values, table.rules.case_sensitive, parsed.dtype.kind == "f")


def read_inputs(
    path: Path, target: str, options: LabelOptions, allow_new_target: bool
) -> LabelingInputs:
    """Read and validate the table at `path` and the files in `options.learn_from`.

    With `allow_new_target`, or with auxiliary files, the table need not have the `target` column.
    """
    allow_new_target = allow_new_target or bool(options.learn_from)
    output_path = Path(options.output) if options.output else None
    store = load_annotations(path, target, options, allow_new_target, options.sampled, output_path)
    if options.sample == 0:
        store = store.drop_unfinished_sample()
    auxiliary_paths = {Path(name).resolve(): Path(name) for name in options.learn_from}
    auxiliary_paths.pop(path.resolve(), None)
    files = [_read_auxiliary_file(name, target, store) for name in auxiliary_paths.values()]
    inputs = LabelingInputs(store, files)
    classes = inputs.classes  # This raises if the files have no column in common.
    with prefix_errors_with_path(path):
        if files:
            store.file.raw.check_encoding_is_certain()
        store.file.raw.check_can_encode(classes)
        if options.by:  # Reject an invalid column before the user labels any row.
            inputs.read_groups(options.by)
    return inputs


def _read_auxiliary_file(path: Path, target: str, primary: AnnotationStore) -> AuxiliaryFile:
    """Read `path` with the label and value options of `primary`, and match their columns."""
    options = primary.file.raw.options.select_shared_options()
    store = load_annotations(path, target, options, is_auxiliary=True)
    check_no_conflicts(store)
    table, row_indices = store.table, sorted(store.training_row_indices)
    if not row_indices:
        raise ValueError(f"{path}: no row has a label of yours in {target!r} to learn from")
    primary_names = list(primary.file.table.features)
    matches = {name: find_columns(primary_names, name) for name in table.features}
    new_names = {name: primary_names[indices[0]] for name, indices in matches.items() if indices}
    features = table.features[list(new_names)].rename(columns=new_names)
    features = features.loc[:, ~features.columns.duplicated()]
    kinds = find_numeric_id_kinds(table) | dict(table.rules.kinds)
    return AuxiliaryFile(
        path=path,
        features=features.iloc[row_indices],
        y=table.y.iloc[row_indices],
        program_label_count=int(store.program_mask[row_indices].sum()),
        reference_rows=features.iloc[:: len(features) // _MAX_REFERENCE_ROWS + 1],
        column_kinds={new_names[name]: kind for name, kind in kinds.items() if name in new_names},
        unmatched_columns=[name for name in matches if name not in new_names],
        warnings=store.warnings,
        codebook=table.raw.options.codebook,
    )


def find_numeric_id_kinds(table: InputTable) -> dict[str, str]:
    """Return the kind "id" for each numeric column of `table` that is a row counter.

    A counter is detectable only in its whole file: not in a subset, nor joined to another file's.
    """
    numbers = table.features.select_dtypes("number")
    return {str(name): "id" for name, column in numbers.items() if is_numeric_id(column.dropna())}


def _intersect_columns(table: InputTable, files: list[AuxiliaryFile]) -> InputTable:
    """Return `table` without the columns that one of `files` lacks, and with notes on theirs."""
    if not files:
        return table
    dropped: dict[str, str] = {}  # The reason, by column.
    kinds: dict[str, str] = {}
    notes, excluded = list(table.notes), list(table.excluded_columns)
    for file in files:
        reason = f"not in {file.path.name}, or ignored there"
        dropped |= {name: reason for name in table.features if name not in file.features}
        kinds |= file.column_kinds
        missing = (name for name in file.unmatched_columns if not find_columns(excluded, name))
        if names := ", ".join(map(repr, missing)):
            notes.append(f"This file lacks {names} of {file.path.name}, so the model does without.")
    if len(dropped) == table.features.shape[1]:
        names = " and ".join(file.path.name for file in files)
        raise ValueError(f"none of its columns, such as {next(iter(dropped))!r}, is in {names}")
    kinds |= find_numeric_id_kinds(table) | dict(table.rules.kinds)
    kinds = {name: kind for name, kind in kinds.items() if name not in dropped}
    features, rules = table.features.drop(columns=list(dropped)), replace(table.rules, kinds=kinds)
    reasons = table.excluded_columns | dropped
    return replace(table, features=features, rules=rules, excluded_columns=reasons, notes=notes)
