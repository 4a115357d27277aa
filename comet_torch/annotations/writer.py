"""Save and undo edits from the review page, keeping the store and its journal consistent."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from comet_torch.annotations import history
from comet_torch.annotations.class_lists import ClassList, hash_codebook
from comet_torch.annotations.file_names import get_journal_path
from comet_torch.annotations.history import LabelProvenance, QueryStatus
from comet_torch.annotations.journal import JournalEntry, JournalWriter, SampleBaseline
from comet_torch.annotations.store import AnnotationStore
from comet_torch.io.output_files import FileLockedError, lock_file
from comet_torch.preprocessing.codebook import Codebook


@dataclass(frozen=True)
class AnnotationEdit:
    """The changes that one action on the review page makes.

    Attributes
    ----------
    labels : by row, its new label or None to remove it, and the provenance
    skipped : by row, its new query status
    baseline : the table when these rows were drawn, if they are a sample
    codebook, renamed_class : the classes from now on, and the new name of one of them
    implicit_names : those of `codebook`, as in `ClassList`
    is_class_move : the rows only follow their class to a new name, and nobody has checked them
    """

    labels: Mapping[int, tuple[str | None, LabelProvenance]] = field(default_factory=dict)
    skipped: Mapping[int, QueryStatus] = field(default_factory=dict)
    baseline: SampleBaseline | None = None
    codebook: Codebook | None = None
    renamed_class: str | None = None
    implicit_names: frozenset[str] = frozenset()
    is_class_move: bool = False


@dataclass(frozen=True)
class SavedEdit:
    """An `AnnotationEdit` in the journal, which is undone as a whole.

    Attributes
    ----------
    description : of the edit, for the user
    class_list, previous_store : if it changed the classes, the new list and the store before that
    """

    id: int
    entries: list[JournalEntry]
    description: str | None = None
    class_list: ClassList | None = None
    previous_store: AnnotationStore | None = None


def lock_journal(table_path: Path) -> AbstractContextManager[None]:
    """Lock the journal of `table_path`, or raise FileLockedError if another process has it."""
    message = f"{table_path} is being reviewed by another command; use its page, or stop it"
    return lock_file(get_journal_path(table_path), message)


class AnnotationWriter:
    """Writes each edit to the journal before `store` shows it. The caller holds `lock_journal`.

    `previous` is the session's writer from before it reloaded its files. Its edits stay undoable.
    """

    def __init__(self, store: AnnotationStore, previous: AnnotationWriter | None = None) -> None:
        # Samples do not expire in `_saved`, so that an undo can make them valid again.
        self._saved = self.store = store
        self._journal = JournalWriter(store.file, store.journal, store.n_unsolicited)
        self._entries = list(store.journal.entries)
        # In the current format, upgraded entries follow their rows as well as new ones do.
        self._journal.append_entries(e for e in self._entries if e.id in store.journal.upgraded_ids)
        self._edits: list[SavedEdit] = []
        if previous:  # The files may be partly written, so their labels stay out of the journal.
            self._adopt_edits(previous._edits)
            return
        self._write_entries(self._create_file_entries({e.row_index for e in self._entries}))
        for entry in self.page_entries:
            # Of earlier sessions, only single annotations since the last bulk edit can be undone.
            self._edits.append(SavedEdit(entry.id, [entry]))
            if entry.is_bulk:
                self._edits.clear()

    def _adopt_edits(self, edits: list[SavedEdit]) -> None:
        """Keep `edits` undoable, with the current index of each row."""
        entries_by_id = {entry.id: entry for entry in self._entries}
        for edit in edits:
            entries = [entries_by_id[e.id] for e in edit.entries if e.id in entries_by_id]
            is_single = len(edit.entries) == 1 and not edit.entries[0].is_bulk
            if len(entries) < len(edit.entries):
                if edit.class_list or not is_single:  # Earlier edits may depend on it.
                    self._edits.clear()
                continue
            if store := edit.previous_store:
                store = replace(store, class_names=self._saved.class_names | store.class_names)
            if is_single and entries[0].row_index != edit.entries[0].row_index:
                edit = replace(edit, description=None)  # It has the old line number.
            self._edits.append(replace(edit, entries=entries, previous_store=store))

    @property
    def page_entries(self) -> list[JournalEntry]:
        """The journal entries that were made on the review page, oldest first."""
        page_id = self._saved.page_source_id
        return [e for e in self._entries if not e.annotation or e.annotation.source_id == page_id]

    @property
    def last_undoable_edit(self) -> SavedEdit | None:
        """The last edit whose rows have no later annotation."""
        edits = reversed(self._edits)
        return next((edit for edit in edits if all(map(self._is_current, edit.entries))), None)

    @property
    def last_edit_id(self) -> int:
        """The id of the last edit that was not undone, or 0."""
        return self._edits[-1].id if self._edits else 0

    def _is_current(self, entry: JournalEntry) -> bool:
        """Return whether `entry` alone determines the state of its row."""
        if not (annotation := entry.annotation):
            return entry.row_index not in self._saved.labels
        annotations = self._saved.histories.get(entry.row_index, ())
        current = history.get_current_annotations(annotations) or annotations[-1:]
        expected = [(annotation.logical_time, annotation.source_id)]
        return [(a.logical_time, a.source_id) for a in current] == expected

    def save(self, edit: AnnotationEdit, description: str | None) -> None:
        """Write `edit` and update `store`. Without a `description`, it cannot be undone."""
        previous, next_id = self._saved, self._journal.allocate_id
        file_entries = self._create_file_entries(set(edit.labels))
        is_bulk = len(edit.labels) > 1 or edit.is_class_move
        entries = [JournalEntry(next_id(), r, query_status=s) for r, s in edit.skipped.items()]
        for row, (label, provenance) in edit.labels.items():
            new = previous.create_page_annotation(row, label, provenance)
            if edit.is_class_move:
                [old] = history.get_current_annotations(previous.histories[row])
                if old.provenance in history.UNCHECKED_PROVENANCES:
                    provenance = old.provenance
                new = replace(new, provenance=provenance, is_confirmed=old.is_confirmed)
            entries.append(JournalEntry(next_id(), row, new, label, None, edit.baseline, is_bulk))
        class_list, store = None, previous.apply_entries(entries)
        if edit.codebook:
            class_list = ClassList(
                id=next_id(),
                logical_time=previous.codebook_time + 1,
                codebook=edit.codebook,
                initial_codebook_hash=hash_codebook(previous.file.raw.options.codebook),
                renamed_class=edit.renamed_class,
                implicit_names=edit.implicit_names,
            )
            store = replace(store, codebook=edit.codebook, codebook_time=class_list.logical_time)
            store = replace(store, class_history=store.class_history.add_list(class_list))
        if name := edit.renamed_class:
            class_hash = store.file.hash_label(name)
            store = replace(store, class_names=store.class_names | {class_hash: name})
        self._write_entries([*file_entries, *entries], *filter(None, [class_list]))
        if description:
            old_store = previous if class_list else None
            self._edits.append(SavedEdit(next_id(), entries, description, class_list, old_store))
        self._publish_store(store)

    def undo(self, edit: SavedEdit) -> None:
        """Mark `edit` as undone in the journal, and revert it in `store`."""
        ids = {record.id for record in (*edit.entries, edit.class_list) if record}
        self._journal.undo_entries(sorted(ids))
        self._edits = [other for other in self._edits if other.id != edit.id]
        self._entries = [entry for entry in self._entries if entry.id not in ids]
        store = self._saved.revert_entries(edit.entries)
        if old := edit.previous_store:
            codebook, classes, names = old.codebook, old.class_history, old.class_names
            store = replace(store, codebook=codebook, class_history=classes, class_names=names)
        unlabeled_rows = {entry.row_index for entry in edit.entries} - store.labels.keys()
        skips = (e for e in self._entries if e.query_status and e.row_index in unlabeled_rows)
        self._publish_store(store.apply_entries(skips))

    def withdraw(self, edit: SavedEdit) -> None:
        """Remove the labels of the rows of `edit`, but unlike `undo` keep them in the histories."""
        labels = {entry.row_index: (None, LabelProvenance.CHECKED) for entry in edit.entries}
        self.save(AnnotationEdit(labels), None)
        self._edits = [other for other in self._edits if other.id != edit.id]

    def restore_journal(self) -> None:
        """Write the journal again if it was deleted or truncated."""
        self._journal.restore_file()

    def _publish_store(self, saved: AnnotationStore) -> None:
        """Make `saved` the current store."""
        self._saved, self.store = saved, saved.expire_samples()

    def _create_file_entries(self, rows: set[int]) -> list[JournalEntry]:
        """Return entries for the annotations of `rows` from files that the journal lacks."""
        names, next_id = self._saved.class_names, self._journal.allocate_id
        pairs = self._saved.find_unjournaled(sorted(rows), self._entries)
        return [JournalEntry(next_id(), row, a, names.get(a.class_hash)) for row, a in pairs]

    def _write_entries(self, entries: list[JournalEntry], *class_lists: ClassList) -> None:
        """Append `entries` and `class_lists` to the journal."""
        self._journal.append_entries(entries, *class_lists)
        self._entries += entries


def journal_file_annotations(store: AnnotationStore) -> None:
    """Add to the journal the labels that were entered in files for rows that it has entries for.

    Nothing is written if a review page holds the journal's lock, or if the journal is read-only.
    """
    journal = store.journal
    if store.find_unjournaled({entry.row_index for entry in journal.entries}, journal.entries):
        with suppress(FileLockedError, OSError), lock_journal(store.file.path):
            if journal.path.read_bytes() == journal.content:
                AnnotationWriter(store)  # The constructor writes them.
