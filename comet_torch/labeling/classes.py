"""The classes of a labeling session, their keyboard shortcuts, and the edits that change them."""

import string
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from comet_torch.annotations.history import LabelProvenance
from comet_torch.annotations.store import AnnotationStore
from comet_torch.annotations.writer import AnnotationEdit
from comet_torch.io.options import encode_codebook
from comet_torch.labeling.inputs import AuxiliaryFile
from comet_torch.preprocessing.cells import get_natural_sort_key, unescape_formula
from comet_torch.preprocessing.codebook import MAX_CLASSES, Codebook, CodebookEntry

_DIGITS = "1234567890"
# After the digits, a shortcut is one of these letters and a digit, which no typed word contains.
# The other letters are the page's commands, which only a class with that exact name overrides.
_PREFIXES = "jklzxvbmqwtyiopadh"
_SINGLE_KEYS = frozenset(_DIGITS + string.ascii_lowercase)

_MAX_NAME_LENGTH = 200
_UNWRITABLE_CATEGORIES = ("Cc", "Cs")  # Unicode control characters and surrogates.


class SessionClasses:
    """An immutable view of the classes: those of the codebook, then any other that a label has.

    A class is *declared* if a codebook or the user listed it, and *implicit* if only a label
    introduced it. The `plan_` methods validate an edit and return it, without saving it.
    """

    def __init__(self, store: AnnotationStore, auxiliary_files: Sequence[AuxiliaryFile]) -> None:
        self._store, self._auxiliary_files = store, auxiliary_files
        self._names_by_shortcut = store.class_history.names_by_shortcut

    def get_key(self, name: str | None) -> Hashable:
        """Return a key that is equal for all spellings of a class, and None for "no label"."""
        return self._store.file.raw.label_rules.get_key(unescape_formula(name or ""))

    @cached_property
    def _codebook_entries(self) -> list[CodebookEntry]:
        """The entries of the table's codebook, or else of the first auxiliary file with one."""
        auxiliary_codebooks = (file.codebook for file in self._auxiliary_files if file.codebook)
        codebook = self._store.active_codebook or next(auxiliary_codebooks, Codebook(()))
        return [replace(entry, name=str(entry.name)) for entry in codebook.entries]

    @cached_property
    def _auxiliary_names(self) -> set[str]:
        """The classes that have a label in an auxiliary file."""
        return {name for file in self._auxiliary_files for name in file.y.unique()}

    @cached_property
    def entries(self) -> tuple[CodebookEntry, ...]:
        """Every class in display order, with its shortcut."""
        store = self._store
        conflict_hashes = {annotation.class_hash for annotation in chain(*store.conflicts.values())}
        names = {label.name for label in store.labels.values()} | self._auxiliary_names
        names |= {name for key, name in store.class_names.items() if key in conflict_hashes}
        label_entries = map(CodebookEntry, sorted(names, key=get_natural_sort_key))
        unique_entries: dict[Hashable, CodebookEntry] = {}
        for entry in [*self._codebook_entries, *label_entries]:
            unique_entries.setdefault(self.get_key(entry.name), entry)
        return tuple(assign_shortcuts(list(unique_entries.values()), self._names_by_shortcut))

    @cached_property
    def _entries_by_key(self) -> dict[Hashable, CodebookEntry]:
        return {self.get_key(entry.name): entry for entry in self.entries}

    def find_entry(self, name: str | None) -> CodebookEntry | None:
        """Return the class that `name` is a spelling of, if there is one."""
        return self._entries_by_key.get(self.get_key(name))

    def get_implicit_names(
        self, entries: Iterable[CodebookEntry], declared_names: Iterable[str] = ()
    ) -> frozenset[str]:
        """Return the names of the implicit classes in `entries`, apart from `declared_names`."""
        codebook_names = {entry.name for entry in self._codebook_entries}
        codebook_names -= self._store.class_history.implicit_names
        declared_keys = set(map(self.get_key, [*codebook_names, *declared_names]))
        names = (entry.name for entry in entries)
        return frozenset(name for name in names if self.get_key(name) not in declared_keys)

    def find_emptied_classes(self, edit: AnnotationEdit) -> list[CodebookEntry]:
        """Return the classes that lose their last label through `edit`."""
        labels = self._store.labels
        old_keys = {self.get_key(labels[row].name) for row in edit.labels if row in labels}
        if not old_keys:
            return []
        names = {name for name, _ in edit.labels.values()} | self._auxiliary_names
        names |= {label.name for row, label in labels.items() if row not in edit.labels}
        emptied_keys = old_keys - set(map(self.get_key, names))
        return [entry for entry in self.entries if self.get_key(entry.name) in emptied_keys]

    def build_extended_codebook(self, new_entries: Iterable[CodebookEntry]) -> Codebook:
        """Return the classes with `new_entries`, which may add details to existing ones."""
        entries = dict(self._entries_by_key)
        for entry in new_entries:
            if old := entries.get(self.get_key(entry.name)):
                old = replace(old, description=entry.description or old.description)
                entry = replace(old, keywords=entry.keywords or old.keywords)
            else:
                entry = replace(entry, name=self._validate_name(entry.name))
            entries[self.get_key(entry.name)] = entry
        if len(entries) > MAX_CLASSES:
            raise ValueError(f"There can be up to {MAX_CLASSES} classes.")
        return self._build_codebook(entries.values())

    def plan_labels(self, labels: Mapping[int, str], provenance: LabelProvenance) -> AnnotationEdit:
        """Return the edit that gives rows these `labels`. An unknown name adds a class."""
        unknown = [name for name in dict.fromkeys(labels.values()) if not self.find_entry(name)]
        codebook = self.build_extended_codebook(map(CodebookEntry, unknown)) if unknown else None
        names = {self.get_key(entry.name): entry.name for entry in (codebook or self).entries}
        annotations = {row: (names[self.get_key(name)], provenance) for row, name in labels.items()}
        return AnnotationEdit(annotations, codebook=codebook)

    def plan_edit(self, name: str, new: CodebookEntry) -> AnnotationEdit:
        """Return the edit that replaces the class `name` with `new`, keeping its shortcut."""
        old = self._require_entry(name)
        if (other := self.find_entry(new.name)) and other is not old:
            raise ValueError(f"There is a class {other.name!r} already. Merge the two instead.")
        is_renamed = new.name != unescape_formula(old.name)
        name = self._validate_name(new.name) if is_renamed else old.name
        new = replace(new, name=name, shortcut=old.shortcut)
        codebook = self._build_codebook(new if entry is old else entry for entry in self.entries)
        if not is_renamed:
            return AnnotationEdit(codebook=codebook)
        return replace(self._plan_relabeling(old, name), codebook=codebook, renamed_class=name)

    def plan_merge(self, name: str, into: str) -> AnnotationEdit:
        """Return the edit that moves the labels of the class `name` to `into`, and removes it."""
        old, new = self._require_entry(name), self._require_entry(into)
        if old is new:
            raise ValueError("Choose another class to merge it into.")
        edit = self._plan_relabeling(old, new.name)
        return replace(edit, codebook=self._build_codebook(self.entries, excluded=old))

    def plan_removal(self, name: str) -> AnnotationEdit:
        """Return the edit that removes the class `name`, and the labels of its rows."""
        old, file = self._require_entry(name), self._store.file
        edit = self._plan_relabeling(old, None)
        class_hash = file.hash_label(old.name)
        if any(file.target_hashes[row] == class_hash for row in edit.labels):
            raise ValueError(
                f"{file.path.name} itself has labels of {old.name!r}, and no cell of yours is ever "
                "emptied. Merge the class into another, or delete those labels in the file."
            )
        return replace(edit, codebook=self._build_codebook(self.entries, excluded=old))

    def _plan_relabeling(self, old: CodebookEntry, new_name: str | None) -> AnnotationEdit:
        """Return the edit that gives every row of the class `old` the label `new_name`."""
        if self._store.conflicts:
            raise ValueError("First choose a label for each row that has two.")
        for file in self._auxiliary_files:
            if any(self.find_entry(name) is old for name in file.y.unique()):
                raise ValueError(f"{file.path.name} has labels of {old.name!r}: change it there.")
        names = {row: label.name for row, label in self._store.labels.items()}
        spellings = {name for name in set(names.values()) if self.find_entry(name) is old}
        rows = [row for row, name in names.items() if name in spellings]
        labels = dict.fromkeys(rows, (new_name, LabelProvenance.CHECKED))
        return AnnotationEdit(labels, is_class_move=True)

    def _require_entry(self, name: str) -> CodebookEntry:
        """Return the class `name`, or raise ValueError if there is none."""
        if not (entry := self.find_entry(name)):
            raise ValueError(f"There is no class {name!r} any more.")
        return entry

    def _validate_name(self, name: str) -> str:
        """Return `name` with normalized whitespace, or raise if the file cannot store it."""
        if not (name := " ".join(name.split())):
            raise ValueError("A class needs a name.")
        if self.get_key(name) is None:
            raise ValueError(f"{name!r} means 'no label' in this file; choose another name.")
        categories = set(map(unicodedata.category, name))
        if len(name) > _MAX_NAME_LENGTH or categories.intersection(_UNWRITABLE_CATEGORIES):
            raise ValueError(f"A class name must be 1 to {_MAX_NAME_LENGTH} printable characters.")
        self._store.file.raw.check_can_store_label(name)
        return name

    def _build_codebook(
        self, entries: Iterable[CodebookEntry], excluded: CodebookEntry | None = None
    ) -> Codebook:
        """Return a codebook of `entries` without `excluded`, with a shortcut for each class."""
        kept_entries = [entry for entry in entries if entry is not excluded]
        codebook = Codebook(tuple(assign_shortcuts(kept_entries, self._names_by_shortcut)))
        encode_codebook(codebook)  # This raises now if no output could store the codebook.
        return codebook


def assign_shortcuts(
    entries: Sequence[CodebookEntry], previous_names: Mapping[str, str] = frozendict()
) -> list[CodebookEntry]:
    """Return `entries` with a keyboard shortcut for each. Existing shortcuts never change.

    A class such as 0, N or M has its name as its shortcut, unless another class has that already.
    `previous_names` has the last class of each shortcut so far. No other class gets that shortcut.
    """
    shortcuts = [entry.shortcut for entry in entries]
    retired = {name: keys for keys, name in previous_names.items() if keys not in shortcuts}
    shortcuts = [entry.shortcut or retired.get(entry.name, "") for entry in entries]
    used = {*shortcuts, *previous_names}
    names = [str(entry.name).lower() for entry in entries]
    for index, name in enumerate(names):
        is_free_key = name in _SINGLE_KEYS and not any(keys.startswith(name) for keys in used)
        if is_free_key and not shortcuts[index]:
            shortcuts[index] = name
            used.add(name)
    pairs = [letter + digit for letter in _PREFIXES if letter not in used for digit in _DIGITS]
    for index, name in enumerate(names):
        # A class named 3 must not get the shortcut 4.
        candidates = pairs if name.isdigit() else [*_DIGITS, *pairs]
        free_keys = (keys for keys in candidates if keys not in used)
        shortcuts[index] = shortcuts[index] or next(free_keys, "")
        used.add(shortcuts[index])
    return [replace(entry, shortcut=keys) for entry, keys in zip(entries, shortcuts, strict=True)]
