"""Lock the files that a labeling run writes, and back up an old one whose content would be lost."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from comet_torch.annotations.misplaced_values import check_comet_columns_unedited
from comet_torch.annotations.store import AnnotationStore
from comet_torch.io.column_names import make_unique_names
from comet_torch.io.formats import get_output_suffixes
from comet_torch.io.output_files import OutputFile, get_file_signature, lock_output_path
from comet_torch.io.raw_table import RawTable, get_user_column_indices, read_raw_table
from comet_torch.preprocessing.cells import get_filled_mask, match_value, trim_cells
lazy from comet_torch.models.distilled.serialization import check_model_path

_REPORT_TITLE = b"<title>Labels for "


@contextmanager
def lock_labeled_output(
    store: AnnotationStore, path: Path, inputs: list[Path], force: bool, back_up_unreadable: bool
) -> Iterator[OutputFile]:
    """Lock the labeled table at `path`, and schedule a backup unless it is safe to overwrite.

    An old file that cannot be read may hold labels. It raises ValueError, unless
    `back_up_unreadable` is True. See `lock_output_path` for the other parameters.
    """
    suffixes = get_output_suffixes(store.file.path)
    with lock_output_path(path, inputs, "output", suffixes, force) as output:
        try:
            needs_backup = output.initial_signature and not is_safe_to_overwrite(path, store)
        except ValueError:
            if not (needs_backup := back_up_unreadable):
                raise
        if needs_backup:
            output.schedule_backup()
        yield output


@contextmanager
def lock_report_output(path: Path, inputs: Sequence[Path], force: bool) -> Iterator[OutputFile]:
    """Lock the HTML report at `path`, and schedule a backup of an old file that is not a report."""
    with lock_output_path(path, inputs, "report", [".html", ".htm"], force) as report:
        if report.initial_signature and _REPORT_TITLE not in path.read_bytes():
            report.schedule_backup()
        yield report


def lock_model_output(
    path: Path, inputs: Sequence[Path], force: bool
) -> AbstractContextManager[OutputFile]:
    """Lock the saved model at `path`. An old file that is not a saved model raises ValueError."""
    check_model_path(path)
    return lock_output_path(path, inputs, "model", [""], force)


def is_safe_to_overwrite(path: Path, store: AnnotationStore) -> bool:
    """Return whether the output of `store` will contain everything in the old output at `path`.

    Raises ValueError if the old output cannot be checked.
    """
    if not path.stat().st_size:
        return True
    new, merged = store.table.raw, store.merged_outputs.get(path.resolve())
    if merged and store.signatures[merged.path] != get_file_signature(path):
        merged = None  # It was saved after its labels were merged.
    try:
        old = merged.raw if merged else read_raw_table(path, new.target_name, new.options)
        check_comet_columns_unedited(old)
    except ValueError as error:
        raise ValueError(
            f"--force does not replace {path}, as it may hold typed labels and cannot be checked "
            f"({error}); repair it, delete it, or name another output"
        ) from error
    return _is_subtable(old, new, is_merged=merged is not None)


def _is_subtable(old: RawTable, new: RawTable, is_merged: bool) -> bool:
    """Return whether `new` has every cell of `old` in the same row, apart from comet_ columns.

    If the labels of `old` were merged, a label that differs in `new` is a later annotation.
    """
    n_rows = len(old.sheet.row_numbers)
    has_same_context = old.sheet.non_table_content == new.sheet.non_table_content
    if not has_same_context or n_rows > len(new.sheet.row_numbers):
        return False
    old_names = make_unique_names(old.sheet.header)
    new_columns = dict(zip(make_unique_names(new.sheet.header), new.sheet.columns, strict=True))
    for index in get_user_column_indices(old.sheet):
        if old_names[index] not in new_columns:
            return False
        before, after = old.sheet.columns[index], new_columns[old_names[index]][:n_rows]
        if index == old.target_index:
            before, after = old.get_class_keys(before), new.get_class_keys(after)
            kept_mask = get_filled_mask(after) if is_merged else match_value(before, after)
            is_same = bool((kept_mask | ~get_filled_mask(before)).all())
        elif before.type == after.type:  # In pandas, unlike Arrow, NaN equals NaN.
            is_same = before.equals(after) or before.to_pandas().equals(after.to_pandas())
        else:  # An ARFF input has declared types, and its CSV output has text.
            if index in old.sheet.excluded_columns or index in new.sheet.excluded_columns:
                return False
            is_same = bool(match_value(trim_cells(before), trim_cells(after)).all())
        if not is_same:
            return False
    return True
