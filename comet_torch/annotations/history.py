"""Annotations, their provenance, and their order within the history of one row.

Files are edited independently and merged later, with no common clock. So each annotation has a
`logical_time`, one more than that of the last annotation known when it was first read
(Lamport, 1978).
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby

from comet_torch.preprocessing.cells import normalize_value, unescape_formula

#: The `source_id` of annotations that were entered in the input file.
INPUT_SOURCE_ID = "input"
#: The `class_hash` of a blank cell, or of an annotation that removes the label.
NO_LABEL = ""
_PAGE_PREFIX = "page"
_MIN_RENAMED_FRACTION = 0.8


class LabelProvenance(StrEnum):
    """How a label was obtained.

    Files store the values. The order is a precedence: if two files disagree on the provenance of
    one annotation, the later member applies.
    """

    USER_SELECTED = "own"  # before there was a model, on a row that the user selected
    DECLARED_RANDOM = "vouched"  # the same, and the user declared those rows a random sample
    REVIEWED = "reviewed"  # on a row that the model queried
    PARTLY_SAMPLED = "partly"  # on a random row, while other rows of that sample were blank
    SAMPLED = "sampled"  # on a random row
    INCOMPLETE = "incomplete"  # the same, but the user dropped that sample, so it is not random
    PROGRAM = "program"  # by a program, such as a language model, on a queried row
    PROGRAM_UNSOLICITED = "unasked"  # the same, on a row that the program selected
    COPIED = "copied"  # the model's prediction, pasted into the target column
    CHECKED = "checked"  # unsolicited or changed, with the model's prediction visible
    OUTDATED = "outdated"  # unassisted, but the rows that it represented have changed


#: On rows that the tool drew at random.
DRAWN_PROVENANCES = frozenset([LabelProvenance.SAMPLED, LabelProvenance.PARTLY_SAMPLED])
SAMPLE_PROVENANCES = DRAWN_PROVENANCES | {LabelProvenance.DECLARED_RANDOM}
_USER_SELECTED_PROVENANCES = {LabelProvenance.USER_SELECTED, LabelProvenance.INCOMPLETE}
#: Neither the row nor the label was influenced by a model.
UNASSISTED_PROVENANCES = SAMPLE_PROVENANCES | _USER_SELECTED_PROVENANCES
PROGRAM_PROVENANCES = frozenset([LabelProvenance.PROGRAM, LabelProvenance.PROGRAM_UNSOLICITED])
#: No person has checked the label.
UNCHECKED_PROVENANCES = PROGRAM_PROVENANCES | {LabelProvenance.COPIED}
_UNSOLICITED_PROVENANCES = frozenset(
    [LabelProvenance.CHECKED, LabelProvenance.COPIED, LabelProvenance.PROGRAM_UNSOLICITED]
)


class QueryStatus(StrEnum):
    """Why a label is, or was, requested for an unlabeled row. Files store the values."""

    SAMPLE = "sample"  # drawn at random
    SAMPLE_SKIPPED = "passed"
    REVIEW = "review"  # queried by the model
    REVIEW_SKIPPED = "skipped"
    DROPPED = "dropped"  # drawn at random, in a sample that the user dropped

    @property
    def is_random(self) -> bool:
        """Whether the row belongs to a sample that still needs its label."""
        return self in (QueryStatus.SAMPLE, QueryStatus.SAMPLE_SKIPPED)


SKIPPED_STATUSES = frozenset([QueryStatus.SAMPLE_SKIPPED, QueryStatus.REVIEW_SKIPPED])


@dataclass(frozen=True, slots=True)
class Annotation:
    """One assignment of a label to a row.

    Attributes
    ----------
    source_id : the file, or the review page of a file, in which it was entered
    class_hash : the `hash_class_name` of the label, or `NO_LABEL` if the label was removed
    is_confirmed : the user has confirmed the label, so it is never reported as a label issue
    """

    logical_time: int
    source_id: str
    class_hash: str
    provenance: LabelProvenance
    is_confirmed: bool = False

    @property
    def is_from_page(self) -> bool:
        """Whether the annotation was entered on a review page."""
        return self.source_id.startswith(_PAGE_PREFIX)

    @property
    def key(self) -> tuple[int, bool, str, str]:
        """The sort key within a history. Copies of one annotation in several files share it."""
        return self.logical_time, self.source_id != INPUT_SOURCE_ID, self.source_id, self.class_hash


#: The annotations of one row, oldest first.
type History = tuple[Annotation, ...]


@dataclass(frozen=True)
class RowState:
    """What an output stores about the label of one row."""

    history: History = ()
    query_status: QueryStatus | None = None


def get_page_source_id(file_source_id: str) -> str:
    """Return the `source_id` of annotations from the review page of a file."""
    return _PAGE_PREFIX + file_source_id


def hash_class_name(label: str, case_sensitive: bool) -> str:
    """Return a hash that all spellings of the class `label` share, or `NO_LABEL` for a blank.

    Outputs store the hash, so it must never change.
    """
    key = normalize_value(unescape_formula(label), case_sensitive)
    return f"{zlib.crc32(key.encode(errors='replace')):08x}" if key else NO_LABEL


def sort_annotations(annotations: Iterable[Annotation]) -> History:
    """Return `annotations` in logical order, with the copies of each one merged."""
    if len(annotations := tuple(annotations)) < 2:
        return annotations
    merged = []
    for _, group in groupby(sorted(annotations, key=lambda a: a.key), lambda a: a.key):
        copies = list(group)
        prevailing = max(copies, key=lambda a: list(LabelProvenance).index(a.provenance))
        merged.append(replace(prevailing, is_confirmed=any(a.is_confirmed for a in copies)))
    return tuple(merged)


def get_last_time(annotations: Iterable[Annotation]) -> int:
    """Return the highest `logical_time` among `annotations`, or 0 if there are none."""
    return max((annotation.logical_time for annotation in annotations), default=0)


def get_current_annotations(history: History) -> History:
    """Return the last annotations that assign a label, one per class. Several are a conflict."""
    if len(history) == 1:
        return history if history[0].class_hash else ()
    last_time = get_last_time(history)
    current = (a for a in reversed(history) if a.logical_time == last_time and a.class_hash)
    return tuple({annotation.class_hash: annotation for annotation in current}.values())


def get_first_annotation(history: History) -> Annotation | None:
    """Return the first annotation that assigns a label.

    If it is unassisted, the model is evaluated against it, whatever the label became later.
    """
    return next((annotation for annotation in history if annotation.class_hash), None)


def get_first_provenance(history: History) -> LabelProvenance | None:
    """Return the provenance of the first annotation that assigns a label, if there is one."""
    return next((annotation.provenance for annotation in history if annotation.class_hash), None)


def has_unassisted_label(history: History) -> bool:
    """Return whether the row has a label, and its first annotation was unassisted."""
    is_labeled = bool(get_current_annotations(history))
    return is_labeled and get_first_provenance(history) in UNASSISTED_PROVENANCES


def is_unsolicited(history: History) -> bool:
    """Return whether the row was first labeled without a query, while a model existed."""
    return get_first_provenance(history) in _UNSOLICITED_PROVENANCES


def compact_history(history: History) -> History:
    """Return what an output must store: the first annotation, and the last ones of each source."""
    if len(history) < 2:
        return history
    first = get_first_annotation(history)
    last_times = {annotation.source_id: annotation.logical_time for annotation in history}
    return tuple(a for a in history if a.logical_time == last_times[a.source_id] or a is first)


def replace_first_provenance(history: History, provenance: LabelProvenance) -> History:
    """Return `history` with `provenance` on its first annotation."""
    first = get_first_annotation(history)
    return tuple(replace(a, provenance=provenance) if a is first else a for a in history)


def replace_first_class(history: History, class_hash: str) -> History:
    """Return `history` as if its first annotation had assigned `class_hash`.

    The stored annotation stays, after a new one at time 0, since it records what its file showed.
    """
    first = get_first_annotation(history) or history[0]
    later = (annotation for annotation in history if annotation.logical_time)
    return (replace(first, logical_time=0, class_hash=class_hash), *later)


def append_renames(history: History, new_hashes: Mapping[str, str], source_id: str) -> History:
    """Return `history` after a find-and-replace of class names in the output `source_id`.

    The stored annotations keep their hashes, since other files still show the old names.
    """
    time = get_last_time(history) + 1
    renames = [
        replace(a, logical_time=time, source_id=source_id, class_hash=new_hashes[a.class_hash])
        for a in get_current_annotations(history)
        if a.class_hash in new_hashes
    ]
    if (first := get_first_annotation(history)) and first.class_hash in new_hashes:
        history = replace_first_class(history, new_hashes[first.class_hash])
    return (*history, *renames)


def apply_class_renames(
    histories: Mapping[int, History], codebook_hashes: Container[str]
) -> dict[int, History]:
    """Return `histories` with each renamed class replaced in the first annotations.

    A class was renamed, and its labels not corrected, if no row has it any more and most of its
    rows have the same new class. A rename on the review page removes the old class from
    `codebook_hashes`, so a change on the page from a class that is still there is a correction.
    """
    current = {row: get_current_annotations(history) for row, history in histories.items()}
    used_hashes = {a.class_hash for annotations in current.values() for a in annotations}
    rows_by_old_hash = defaultdict[str, list[int]](list)
    for row, history in histories.items():
        if len(history) > 1 and current[row] and (first := get_first_annotation(history)):
            is_correction = current[row][0].is_from_page and first.class_hash in codebook_hashes
            if not is_correction and first.class_hash not in used_hashes:
                rows_by_old_hash[first.class_hash].append(row)
    renamed = dict(histories)
    for rows in rows_by_old_hash.values():
        [(new_hash, count)] = Counter(current[row][0].class_hash for row in rows).most_common(1)
        if count >= _MIN_RENAMED_FRACTION * len(rows):
            renamed |= {row: replace_first_class(histories[row], new_hash) for row in rows}
    return renamed
