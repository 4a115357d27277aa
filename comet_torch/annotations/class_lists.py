"""The class lists that the review page saves in the journal, and which codebook applies."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

from comet_torch.preprocessing.codebook import Codebook


@dataclass(frozen=True, kw_only=True)
class ClassList:
    """All classes, after one change to them.

    Attributes
    ----------
    id : that of its journal record
    logical_time : one more than that of the last list in any journal
    initial_codebook_hash : the `hash_codebook` of the codebook that the page was started with
    renamed_class : the new name of a class, which replaces every other spelling of it
    implicit_names : the classes that the user never declared, and that exist only while in use
    """

    id: int
    logical_time: int
    codebook: Codebook
    initial_codebook_hash: str
    renamed_class: str | None = None
    implicit_names: frozenset[str] = frozenset()

    def to_dict(self) -> dict[str, Any]:
        """Return the journal record of this list."""
        return {
            "id": self.id,
            "time": self.logical_time,
            "origin": self.initial_codebook_hash,
            "renamed": self.renamed_class,
            "implicit": sorted(self.implicit_names),
            "classes": self.codebook.to_rows(),
        }

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Self:
        """Parse a journal record that `to_dict` returned."""
        return cls(
            id=record["id"],
            logical_time=int(record["time"]),
            codebook=Codebook.from_rows(record["classes"]),
            initial_codebook_hash=record["origin"],
            renamed_class=record["renamed"],
            implicit_names=frozenset(record.get("implicit", ())),
        )

    def has_seen(self, codebook: Codebook) -> bool:
        """Return whether `codebook` is the initial one, or this list as an output stores it.

        An output omits the implicit classes that no row has.
        """
        omitted_names = self.implicit_names.difference(map(str, codebook.names))
        stored = Codebook(tuple(e for e in self.codebook.entries if e.name not in omitted_names))
        return hash_codebook(codebook) in (self.initial_codebook_hash, hash_codebook(stored))


@dataclass(frozen=True)
class ClassHistory:
    """What the saved class lists record beyond the current codebook.

    Attributes
    ----------
    implicit_names : as in `ClassList`
    names_by_shortcut : the last class of every shortcut that was ever assigned
    """

    implicit_names: frozenset[str] = frozenset()
    names_by_shortcut: Mapping[str, str] = frozendict()

    def add_list(self, class_list: ClassList) -> ClassHistory:
        """Return the history with `class_list` as its last list."""
        names = {e.shortcut: e.name for e in class_list.codebook.entries if e.shortcut}
        return ClassHistory(class_list.implicit_names, {**self.names_by_shortcut, **names})


def build_class_history(lists: Sequence[ClassList], declared: Codebook | None) -> ClassHistory:
    """Return the history of `lists`, oldest first. No class of `declared` is implicit in it."""
    history = reduce(ClassHistory.add_list, lists, ClassHistory())
    declared_names = map(str, declared.names if declared else ())
    return replace(history, implicit_names=history.implicit_names.difference(declared_names))


def hash_codebook(codebook: Codebook | None) -> str:
    """Return a hash of `codebook` that does not depend on its shortcuts."""
    rows = [[name, *rest] for name, _, *rest in codebook.to_rows()] if codebook else []
    return f"{zlib.crc32(json.dumps(rows).encode()):08x}"


def choose_codebook(
    declared: Codebook | None, lists: Sequence[ClassList], undone_lists: Sequence[ClassList]
) -> tuple[Codebook | None, list[str]]:
    """Return the codebook that applies, and notes for the user.

    It is the last of the page's `lists`, unless the page has never seen the `declared` codebook.
    """
    if not lists:
        return declared, []
    last = lists[-1]
    if not declared or any(other.has_seen(declared) for other in [*lists, *undone_lists]):
        return last.codebook, []
    shortcuts = {entry.name: entry.shortcut for entry in last.codebook.entries}
    entries = (replace(e, shortcut=shortcuts.get(str(e.name), "")) for e in declared.entries)
    note = "The codebook has changed, so it replaces the list of classes from the review page."
    was_edited = hash_codebook(last.codebook) != last.initial_codebook_hash
    return Codebook(tuple(entries)), [note] if was_edited else []
