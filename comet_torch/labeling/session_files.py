"""The files of a labeling session: detect their changes, and track rows across their versions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from comet_torch.annotations.annotated_file import AnnotatedFile
from comet_torch.annotations.file_names import find_related_files, get_journal_path
from comet_torch.annotations.row_hashes import NOT_FOUND
from comet_torch.io.output_files import get_file_signature
from comet_torch.labeling.batch import LabelingRun, check_can_write, lock_output_files, open_run
from comet_torch.labeling.fit import FitResult
from comet_torch.labeling.inputs import LabelingInputs, read_inputs
from comet_torch.labeling.options import LabelOptions

#: Each file's size and modification time, by its resolved path.
type FileSignatures = dict[Path, tuple[int, int] | None]


class SessionFiles:
    """Reads the table at `path` with its related files, and locks the files that a run writes.

    Attributes
    ----------
    reload_count : the number of reloads, successful or not
    warnings : the cause, if the last reload failed
    """

    def __init__(self, path: Path, target: str, options: LabelOptions) -> None:
        self._path, self._target, self._options = path, target, options
        self.reload_count = 0
        self.warnings: list[str] = []
        self._read_signatures: FileSignatures = {}
        self._written_signatures: FileSignatures = {}
        # The session version, inputs and fit of the last run, if it wrote nothing.
        self._cached_run: tuple[int, LabelingInputs, FitResult] | None = None

    def read_inputs(self) -> LabelingInputs:
        """Read the files as they are now."""
        return read_inputs(self._path, self._target, self._options, allow_new_target=True)

    def read_initial_inputs(self) -> LabelingInputs:
        """Read the files, and raise ValueError now if the output could not be written later."""
        signatures, inputs = self._get_signatures(), self.read_inputs()
        self._mark_read(signatures, inputs)
        options = replace(self._options, force=True)
        with lock_output_files(inputs, options, back_up_unreadable=True) as (output, *_):
            if output.backup_path:
                inputs.store.notes.append(
                    f"{output.path.name} holds more than labels for this file, so finishing here "
                    "will keep it under another name."
                )
        check_can_write(inputs)
        return inputs

    def has_changes(self) -> bool:
        """Return whether a file was saved, created or deleted since the last read."""
        return self._get_signatures() != self._read_signatures

    def reload(self, load_inputs: Callable[[LabelingInputs], None]) -> None:
        """Read the files, and pass them to `load_inputs` unless they are unreadable."""
        signatures = self._get_signatures()
        try:
            inputs = self.read_inputs()
            if self._get_signatures() != signatures:
                return  # A write is in progress. The next call reads its result.
            load_inputs(inputs)
            self._mark_read(signatures, inputs)
            self.warnings = []
        except (ValueError, OSError) as error:
            self._read_signatures = signatures
            warning = f"A file has changed and cannot be read, so its last version is used: {error}"
            self.warnings = [warning]
        self.reload_count += 1

    def _get_signatures(self) -> FileSignatures:
        """Return the signature of each file that may hold labels, except the session's journal."""
        options = self._options
        paths = {*self._read_signatures, *([Path(options.output)] if options.output else [])}
        for table_path in [self._path, *map(Path, options.learn_from)]:
            paths.update([table_path], *find_related_files(table_path))
        paths.discard(get_journal_path(self._path))
        return {path.resolve(): get_file_signature(path) for path in paths if path.exists()}

    def _mark_read(self, signatures: FileSignatures, inputs: LabelingInputs) -> None:
        """Record `signatures` from before `inputs` was read, and those of any further files."""
        loaded = {path.resolve(): value for path, value in inputs.store.signatures.items()}
        self._read_signatures = loaded | signatures

    def mark_written(self, path: Path) -> None:
        """Let `open_run` replace the model or report that this session has just written."""
        self._written_signatures[path.resolve()] = get_file_signature(path)

    @contextmanager
    def open_run(self, version: int, min_accuracy: float | None) -> Iterator[LabelingRun]:
        """Yield a run on the current files. It refits only if they or `version` have changed.

        A model or report that this session did not write is backed up, unless `force` is set.
        """
        cached_version, inputs, fit = self._cached_run or (None, None, None)
        if not inputs or cached_version != version or inputs.store.find_changed_files():
            inputs, fit = self.read_inputs(), None
        self._cached_run = None
        if inputs.store.conflicts:  # Force a reload, so that the session asks about them.
            self._read_signatures = {}
        options = replace(self._options, min_accuracy=min_accuracy, force=True)
        with open_run(inputs, options, back_up_unreadable=True, fit=fit) as run:
            side_files = [file for file in (run.report_file, run.model_file) if file]
            for file in side_files:
                last_written = self._written_signatures.get(file.path.resolve())
                if file.initial_signature not in (None, last_written) and not self._options.force:
                    file.schedule_backup()
            yield run
            output_path = run.output_file.path.resolve()
            if (signature := get_file_signature(output_path)) == run.output_file.initial_signature:
                self._cached_run = version, inputs, run.result.fit
                return
            for file in side_files:
                self.mark_written(file.path)
            # The output has no label that the session lacks, so it needs no reload.
            self._read_signatures = self._read_signatures | {output_path: signature}


@dataclass(frozen=True)
class RowIds:
    """Row identifiers that stay valid when the file is sorted, or gains or loses rows.

    A row's ID is its index at the start of the session. Rows that are added get the next IDs.

    Attributes
    ----------
    ids : (n_rows,) the ID of each row of `file`
    indices : (n_ids,) the index in `file` of each ID, or `NOT_FOUND`
    earlier : a version with rows that `file` lacks. They may return, as after a partial write
    """

    file: AnnotatedFile
    ids: np.ndarray
    indices: np.ndarray
    earlier: RowIds | None = None

    @staticmethod
    def from_file(file: AnnotatedFile) -> RowIds:
        """Return the IDs at the start of a session."""
        return RowIds(file, np.arange(len(file)), file.canonical_row_indices)

    def match_file(self, file: AnnotatedFile) -> RowIds:
        """Return the IDs for `file`, which is a later version of the same table."""
        versions = [self, self.earlier] if self.earlier else [self]
        indices = np.full(len(self.indices), NOT_FOUND)
        for version in versions:
            matches = np.append(file.match_file_rows(version.file), NOT_FOUND)[version.indices]
            old_indices = indices[: len(matches)]
            free_mask = (old_indices == NOT_FOUND) & ~np.isin(matches, old_indices)
            indices[np.flatnonzero(free_mask)] = matches[free_mask]
        indices = np.append(indices, np.setdiff1d(file.distinct_row_indices, indices))
        present_ids = np.flatnonzero(indices != NOT_FOUND)
        # Duplicates give a row several IDs, of which the lowest is used.
        lowest_ids = present_ids[np.unique(indices[present_ids], return_index=True)[1]]
        earlier = None
        if len(present_ids) < len(indices):  # Only the largest version is kept, to bound memory.
            earlier = replace(max(versions, key=lambda version: len(version.ids)), earlier=None)
        ids = lowest_ids[file.distinct_row_indices.searchsorted(file.canonical_row_indices)]
        return RowIds(file, ids, indices, earlier)
