"""An interactive labeling session, which the review page and `Labeler` share.

The session applies and saves each edit. It delegates its files to `SessionFiles`, the choice of
rows to `QuestionSelector`, class edits to `SessionClasses`, and fitting to `BackgroundTrainer`.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from comet_torch.annotations import history
from comet_torch.annotations.history import LabelProvenance, QueryStatus
from comet_torch.annotations.journal import JournalEntry
from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.annotations.row_hashes import NOT_FOUND
from comet_torch.annotations.store import AnnotationStore
from comet_torch.annotations.writer import AnnotationEdit, AnnotationWriter, SavedEdit, lock_journal
from comet_torch.io.output_files import get_file_signature
from comet_torch.labeling.background import BackgroundFit, BackgroundTrainer, predict_rows
from comet_torch.labeling.batch import LabelingRun
from comet_torch.labeling.classes import SessionClasses
from comet_torch.labeling.fit import LabelIssue
from comet_torch.labeling.inputs import LabelingInputs
from comet_torch.labeling.options import LabelOptions
from comet_torch.labeling.predictions import ClassTranslator, Prediction, TablePredictions
from comet_torch.labeling.questions import QuestionSelector, SessionQuestion
from comet_torch.labeling.session_files import RowIds, SessionFiles
from comet_torch.preprocessing.cells import unescape_formula
from comet_torch.preprocessing.codebook import Codebook, CodebookEntry
from comet_torch.utils.messages import format_count, format_list

_INVALID_ROW_MESSAGE = "That row cannot be labelled: reload the page."


class ConcurrentModificationError(ValueError):
    """Another tab or a file changed the data since it was shown. Nothing was saved."""


@contextmanager
def open_session(path: Path, target: str, options: LabelOptions) -> Iterator[LabelingSession]:
    """Yield a session on the table at `path`.

    It raises ValueError if another session has that file, or if the output could not be written.
    """
    with lock_journal(path), closing(LabelingSession(path, target, options)) as session:
        yield session


class LabelingSession:
    """The annotations of one table, with a model that is refitted in the background.

    It is thread-safe. Every edit is on disk when its method returns, and is undone as a whole.
    Methods take row indices, which change when the file is reloaded. A client therefore stores
    `row_ids`, and converts them with `find_row` inside `lock_rows`.

    Attributes
    ----------
    inputs : the files as they were last read
    abstentions : the answers of a program that were not a known class
    emptied_class : a declared class whose last label the last edit has replaced
    version : the number of edits and reloads. `latest_fit` is current if it has this version
    """

    def __init__(self, path: Path, target: str, options: LabelOptions) -> None:
        self.options, self.files = options, SessionFiles(path, target, options)
        self.inputs = self.files.read_initial_inputs()
        self._writer, self._lock = AnnotationWriter(self.inputs.store), threading.Condition()
        self.row_ids = RowIds.from_file(self.store.file)
        self.classes = SessionClasses(self.store, self.inputs.auxiliary_files)
        self.abstentions: list[str] = []
        self.emptied_class: str | None = None
        self.version = self._row_lock_count = self._last_edit_id_at_reload = 0
        self._translator = ClassTranslator(self.classes)
        self._questions = QuestionSelector(self.store, options.seed, options.min_accuracy)
        self._revealed_issue_rows = set[int]()
        self._trainer = BackgroundTrainer(self.inputs, options)

    def close(self) -> None:
        """Stop the background thread."""
        self._trainer.stop()

    @property
    def store(self) -> AnnotationStore:
        """The current annotations."""
        return self._writer.store

    @property
    def warnings(self) -> list[str]:
        """The warnings about unreadable files and unused labels."""
        return [*self.files.warnings, *self.store.warnings]

    @property
    def labels(self) -> dict[int, str]:
        """Each labeled row's label. Those from the journal come last, oldest first."""
        with self._lock:
            labels = {row: label.name for row, label in sorted(self.store.labels.items())}
            for entry in self._writer.page_entries:
                if entry.row_index in labels:
                    labels[entry.row_index] = labels.pop(entry.row_index)
        return labels

    @property
    def min_accuracy(self) -> float | None:
        """The last value that was passed to `open_run`, or else that of `options`."""
        return self._questions.min_accuracy

    # Files and row indices

    @contextmanager
    def lock_rows(self) -> Iterator[None]:
        """Reload changed files, and keep all row indices valid until the block ends.

        Several threads may be in such a block at once. It must not be nested, or call `open_run`.
        """
        with self._lock:
            self.reload_changed_files()
            self._row_lock_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._row_lock_count -= 1
                self._lock.notify_all()

    def find_row(self, row_id: int) -> int:
        """Return the current index of the row with `row_id`."""
        indices = self.row_ids.indices
        if not 0 <= row_id < len(indices):
            raise ValueError(_INVALID_ROW_MESSAGE)
        if indices[row_id] == NOT_FOUND:
            raise ConcurrentModificationError(
                f"{self.inputs.path.name} was saved again, and that row is no longer in it or has "
                "changed too much. Nothing was saved."
            )
        return int(indices[row_id])

    def reload_changed_files(self) -> None:
        """Read the files again if any was saved, created or deleted since they were last read.

        If they cannot be read, the session keeps its state, and `warnings` has the cause.
        """
        with self._lock:
            while self.files.has_changes():
                if not self._row_lock_count:
                    self._writer.restore_journal()
                    self.files.reload(self._load_inputs)
                    return
                self._lock.wait()

    def _load_inputs(self, inputs: LabelingInputs) -> None:
        """Switch to reloaded `inputs`, and map every stored row index to the new file."""
        row_ids = self.row_ids.match_file(inputs.store.file)
        new_indices = row_ids.indices[self.row_ids.ids]
        has_same_rows = np.array_equal(new_indices, self.row_ids.file.canonical_row_indices)
        has_same_table = has_same_rows and inputs.table.features.equals(self.inputs.table.features)
        self._writer = AnnotationWriter(inputs.store, self._writer)
        self._last_edit_id_at_reload = self._writer.last_edit_id
        self.inputs, self.row_ids = inputs, row_ids
        self._questions.remap_rows(self.store, new_indices)
        self._revealed_issue_rows = {int(new_indices[row]) for row in self._revealed_issue_rows}
        if not has_same_table:
            self._trainer.set_table(inputs)
        self._increment_version()

    @contextmanager
    def open_run(self, min_accuracy: float | None) -> Iterator[LabelingRun]:
        """Yield the run that the `label` command would make on the files as they are now.

        Labeling can continue during and after it. While nothing changes, its fit is reused.
        """
        with self._lock:
            self.reload_changed_files()
            self._writer.restore_journal()
            if min_accuracy != self.min_accuracy:
                self._questions.min_accuracy = min_accuracy
                self._questions.discard_current()
            version = self.version
        with self._trainer.fit_lock, self.files.open_run(version, min_accuracy) as run:
            result = replace(run.result, session_steps=self.steps)
            yield replace(run, result=result, abstentions=tuple(self.abstentions))

    # The model and its predictions

    @property
    def latest_fit(self) -> BackgroundFit:
        """The last completed fit, which may be a few versions behind."""
        return self._trainer.latest_fit

    @property
    def steps(self) -> list[ProgressStep]:
        """The progress curve since the population of unlabeled rows last changed."""
        return self._trainer.get_progress_steps(self.store)

    @property
    def has_stale_classes(self) -> bool:
        """Whether a class of the latest fit has been renamed, merged or removed since."""
        with self._lock:
            latest, translate = self.latest_fit, self._translator.translate_name
            names = latest.fit.model.labels.classes if latest.fit and latest.fit.model else ()
            return any(translate(name, latest.version) != name for name in names)

    def wait_for_model(self, max_lag: int) -> None:
        """Block until there is a fit that is at most `max_lag` versions behind."""
        self._trainer.wait_for_version(max(0, self.version - max_lag))

    def reveal_label_issues(self) -> list[LabelIssue]:
        """Return the latest fit's unresolved label issues, and record that the user saw them."""
        with self._lock:
            latest, translate = self.latest_fit, self._translator.translate_issue
            issues = [
                current_issue
                for issue in (latest.fit.label_issues if latest.fit else ())
                if (label := self.store.labels.get(issue.row)) and not label.is_confirmed
                if (current_issue := translate(issue, label.name, latest.version))
            ]
            self._revealed_issue_rows |= {issue.row for issue in issues}
        return issues

    def get_table_predictions(
        self, predict_all: bool = True
    ) -> tuple[TablePredictions, np.ndarray]:
        """Return the predictions so far, and a mask of the rows whose prediction may be shown.

        With `predict_all`, the background thread continues with the remaining rows.
        """
        if predict_all:
            self._trainer.request_predictions()
        table = self._trainer.cache.get_predictions()
        with self._lock:
            table = self._translator.translate_table(table)
            store, visible_mask = self.store, table.class_indices >= 0
            visible_mask[[*store.labels, *self._questions.get_reserved_rows(store)]] = False
        return table, visible_mask

    def predict_row(self, row: int) -> Prediction | None:
        """Return the explained prediction of `row`, unless it is labeled or is to be sampled."""
        with self._lock:
            self._check_row(row)
            latest = self.latest_fit
            if row in self.store.labels or row in self._questions.get_reserved_rows(self.store):
                return None
        if not latest.fit or not latest.fit.model:
            return None
        # The explanation is slow, so it is computed without the lock.
        explained = predict_rows(latest.fit, self.inputs.table, np.array([row]), latest.version)
        with self._lock:
            return self._translator.translate_prediction(explained[row])

    # Questions

    @property
    def is_sample_next(self) -> bool:
        """Whether a person's next question is a random row."""
        with self._lock:
            return self._questions.needs_sample_row(self.store, self.latest_fit)

    def get_question(self, row: int | None = None) -> SessionQuestion | None:
        """Return a question on `row`, or else the next one, which stays until it is answered."""
        with self._lock:
            if row is None:
                return self._translate(self._questions.get_next(self.store, self.latest_fit))
            self._check_row(row)
            return self._questions.open_row(self.store, row)

    def get_program_question(self) -> SessionQuestion | None:
        """Return the next question for a program, which is never a row of the sample."""
        with self._lock:
            return self._translate(self._questions.get_for_program(self.store, self.latest_fit))

    def _translate(self, question: SessionQuestion | None) -> SessionQuestion | None:
        """Return `question` with current class names.

        If its predicted class was removed, it gets the prediction of the latest fit, if any.
        """
        if not question or not question.prediction:
            return question
        translate, latest = self._translator.translate_prediction, self.latest_fit.predictions
        prediction = translate(question.prediction) or translate(latest.get(question.row))
        return replace(question, prediction=prediction)

    # Annotations

    def annotate_row(self, row: int, label: str | None, previous_label: str | None = None) -> None:
        """Label, relabel or confirm `row`, or skip it if `label` is None.

        `previous_label` is the label that the user saw. It must still be the row's label.
        """
        with self._lock:
            self._check_label_unchanged(row, previous_label)
            store, provenance = self.store, self._questions.get_provenance(self.store, row)
            is_sample = provenance == LabelProvenance.SAMPLED
            has_lost_label = row in store.histories and row not in store.pending_sample_indices
            is_skippable = provenance != LabelProvenance.CHECKED or has_lost_label
            if label is not None:
                edit = self.classes.plan_labels({row: label}, provenance)
                edit = replace(edit, baseline=self._questions.baseline if is_sample else None)
                self._save_labels(edit, self._describe(row, edit.labels[row][0], previous_label))
            elif row in store.conflicts:
                raise ValueError("This row has two labels. Choose one, so that neither is lost.")
            elif previous_label is None and is_skippable:
                self._save_skip(row, is_sample)
            self._questions.discard_current(row)

    def annotate_rows(self, labels: Mapping[int, str], previous_labels: Mapping[int, str]) -> None:
        """Label rows that the user selected. They are used for training, and never as a sample."""
        with self._lock:
            if not labels:
                raise ValueError("Select some rows first.")
            for row in labels:
                self._check_label_unchanged(row, previous_labels.get(row))
            edit = self.classes.plan_labels(labels, LabelProvenance.CHECKED)
            names = {unescape_formula(name or "") for name, _ in edit.labels.values()}
            suffix = f" {names.pop()}" if len(names) == 1 else ""
            self._save_labels(edit, f"{format_count(len(labels), 'row')} labelled{suffix}")

    def annotate_row_by_program(self, row: int, label: str | None) -> None:
        """Save a program's label, which is used for training and never replaces a person's.

        None skips the row. So does a `label` that is not a known class, which is an abstention.
        """
        with self._lock:
            self._check_row(row)
            self.check_has_classes()
            store, annotations = self.store, self.store.histories.get(row, ())
            if any(item.provenance not in history.UNCHECKED_PROVENANCES for item in annotations):
                location = store.file.describe_location(row)
                raise ValueError(f"A person has answered {location}, so a program may not.")
            if label is not None and not self.classes.find_entry(label):
                self.abstentions.append(label)
                label = None
            if label is not None:
                provenance = LabelProvenance.PROGRAM
                if self._questions.get_provenance(store, row) == LabelProvenance.CHECKED:
                    provenance = LabelProvenance.PROGRAM_UNSOLICITED
                edit = self.classes.plan_labels({row: label}, provenance)
                self._save(edit, f"{self._describe(row, label)} by a program")
            elif row not in store.labels and row not in store.query_statuses:
                self._save_skip(row, is_sample=False)
            self._questions.discard_current(row)

    def check_has_classes(self) -> None:
        """Raise ValueError unless there are two or more classes for a program to choose from."""
        if len(self.classes.entries) < 2:
            raise ValueError(
                "A program can only answer with known classes, and there are fewer than two. Pass "
                "codebook=, or label rows of two classes first."
            )

    def _check_row(self, row: int) -> None:
        """Raise ValueError unless `row` is in range, and is the first of its duplicates."""
        file = self.store.file
        if not 0 <= row < len(file) or file.canonical_row_indices[row] != row:
            raise ValueError(_INVALID_ROW_MESSAGE)

    def _check_label_unchanged(self, row: int, previous_label: str | None) -> None:
        """Raise ConcurrentModificationError unless `row` still has `previous_label`."""
        self._check_row(row)
        name = label.name if (label := self.store.labels.get(row)) else None
        if self.classes.get_key(name) != self.classes.get_key(previous_label):
            location = self.store.file.describe_location(row).capitalize()
            change = f"was labelled {name!r}" if name else "lost its label"
            raise ConcurrentModificationError(
                f"{location} {change} in the meantime, in another tab or in a file, so this answer "
                "was not saved."
            )

    def _describe(self, row: int, label: str | None, previous_label: str | None = None) -> str:
        """Return the description of one annotation, such as "line 7 labelled yes"."""
        location, name = self.store.file.describe_location(row), unescape_formula(label or "")
        if label is None or previous_label is None:
            return f"{location} labelled {name}" if label else f"{location} skipped"
        if self.classes.get_key(previous_label) == self.classes.get_key(label):
            return f"{location} confirmed as {name}"
        return f"{location} changed from {unescape_formula(previous_label)} to {name}"

    # Classes

    def add_classes(self, entries: Sequence[CodebookEntry]) -> None:
        """Declare the classes in `entries`. An existing one gains its description and keywords."""
        with self._lock:
            if not (names := [entry.name for entry in entries]):
                raise ValueError("Type the name of a class first.")
            subject = f"{len(names)} classes" if len(names) > 1 else f"class {names[0]}"
            edit = AnnotationEdit(codebook=self.classes.build_extended_codebook(entries))
            self._save(edit, f"{subject} added", declared=names)

    def edit_class(self, name: str, new_entry: CodebookEntry) -> None:
        """Give the class `name` the name, description and keywords of `new_entry`."""
        with self._lock:
            edit = self.classes.plan_edit(name, new_entry)
            new_name = edit.renamed_class
            action = f"renamed to {new_name}" if new_name else "described"
            self._save(edit, f"class {unescape_formula(name)} {action}", [new_name or name])
            if new_name:
                self._translator.add_rename(name, new_name, self.version, self._writer.last_edit_id)

    def merge_class(self, name: str, into: str) -> None:
        """Move the labels of the class `name` to the class `into`, and remove the former."""
        with self._lock:
            description = f"class {unescape_formula(name)} merged into {unescape_formula(into)}"
            self._save(self.classes.plan_merge(name, into), description)
            edit_id = self._writer.last_edit_id
            self._translator.add_rename(name, into, self.version, edit_id, is_merge=True)

    def remove_class(self, name: str) -> None:
        """Remove the class `name`, and the labels of its rows."""
        with self._lock:
            self._save(self.classes.plan_removal(name), f"class {unescape_formula(name)} removed")

    # Saving and undoing

    def _save_skip(self, row: int, is_sample: bool) -> None:
        """Save that `row` was skipped."""
        status = QueryStatus.SAMPLE_SKIPPED if is_sample else QueryStatus.REVIEW_SKIPPED
        self._save(AnnotationEdit(skipped={row: status}), self._describe(row, None))

    def _save_labels(self, edit: AnnotationEdit, description: str) -> None:
        """Save a person's labels, and handle any class that loses its last label.

        An implicit class is removed. A declared one becomes `emptied_class`.
        """
        emptied = self.classes.find_emptied_classes(edit)
        if implicit_names := self.classes.get_implicit_names(emptied):
            names = format_list(sorted(map(unescape_formula, implicit_names)))
            description += f", which removed the class {names}"
        self._save(edit, description)
        declared_names = (entry.name for entry in emptied if entry.name not in implicit_names)
        self.emptied_class = next(declared_names, None)

    def _save(self, edit: AnnotationEdit, description: str, declared: Sequence[str] = ()) -> None:
        """Write `edit` to the journal. `declared` names the classes that it lists explicitly."""
        # Shortcuts that were only displayed so far are stored with the first edit.
        displayed = Codebook(self.classes.entries)
        if displayed.entries and displayed != self.store.active_codebook:
            names = self.classes.get_implicit_names(displayed.entries)
            self._writer.save(AnnotationEdit(codebook=displayed, implicit_names=names), None)
        if edit.codebook:
            names = self.classes.get_implicit_names(edit.codebook.entries, declared)
            edit = replace(edit, implicit_names=names)
        self._writer.save(edit, description)
        self._increment_version()

    def _increment_version(self) -> None:
        """Rebuild the classes and request a fit, after `store` has changed."""
        self.version, self.emptied_class = self.version + 1, None
        self.classes = SessionClasses(self.store, self.inputs.auxiliary_files)
        self._translator.classes = self.classes
        self._trainer.request_fit(self.version, replace(self.inputs, store=self.store))

    @property
    def last_change(self) -> SavedEdit | None:
        """The edit that `undo` would revert, always with a description."""
        with self._lock:
            edit = self._writer.last_undoable_edit
            if not edit or edit.description:
                return edit
            [entry] = edit.entries
            description = self._describe(entry.row_index, entry.label)
            if entry.annotation and entry.annotation.provenance in history.PROGRAM_PROVENANCES:
                description += " by a program"
            return replace(edit, description=description)

    def undo(self, edit_id: int) -> str:
        """Revert the last edit, which must have `edit_id`, and return its description.

        A row that loses its label becomes the next question.
        """
        with self._lock:
            if not (edit := self.last_change) or edit.id != edit_id:
                message = "Another step was taken in the meantime. Nothing was undone."
                raise ConcurrentModificationError(message)
            entries = [entry for entry in edit.entries if not entry.is_bulk]
            sample_rows = {entry.row_index for entry in entries if _is_sample_entry(entry)}
            # After a label issue was shown, the unassisted annotation must stay in the evaluation.
            has_seen_issue = sample_rows & self._revealed_issue_rows
            (self._writer.withdraw if has_seen_issue else self._writer.undo)(edit)
            if edit.id <= self._last_edit_id_at_reload:
                self._reread_store()
            self._increment_version()
            self._translator.undo_rename(edit.id, self.version)
            for row in {entry.row_index for entry in entries} - self.store.labels.keys():
                self._questions.repeat_question(self.store, row, was_sampled=row in sample_rows)
            return edit.description or ""

    def _reread_store(self) -> None:
        """Rebuild `store` from disk, after undoing an edit from before the last reload.

        A reloaded store otherwise keeps the effects of that edit, such as an expired sample.
        """
        path = self.inputs.path
        with suppress(ValueError, OSError):  # The next reload reports the error.
            store = self.files.read_inputs().store
            if store.signatures[path] == self.store.signatures[path] == get_file_signature(path):
                self._writer = AnnotationWriter(store, self._writer)


def _is_sample_entry(entry: JournalEntry) -> bool:
    """Return whether `entry` labels or skips a row of the random sample."""
    if entry.annotation:
        return entry.annotation.provenance in history.SAMPLE_PROVENANCES
    return entry.query_status == QueryStatus.SAMPLE_SKIPPED
