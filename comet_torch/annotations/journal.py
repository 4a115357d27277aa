"""Read and append to the journal FILE.answers, in which the review page saves each annotation.

It is an append-only JSON Lines file. Each session that writes begins with a header, which describes
the table. A later record is an entry, a class list, or the undo of an earlier record.
"""

import json
import os
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from comet_torch.annotations import history, legacy
from comet_torch.annotations.annotated_file import AnnotatedFile, UnmatchedLabel
from comet_torch.annotations.class_lists import ClassList
from comet_torch.annotations.file_names import RunName, get_journal_path, get_journal_table_path
from comet_torch.annotations.history import Annotation, LabelProvenance, QueryStatus
from comet_torch.annotations.legacy import JournalRecord
from comet_torch.annotations.row_hashes import NOT_FOUND, HashedRows
from comet_torch.annotations.snapshots import compute_changed_fraction
from comet_torch.io.column_names import normalize_column_name
from comet_torch.io.raw_table import RawTable
from comet_torch.preprocessing.labels import LabelRules

_HASH_DTYPE = np.dtype("<u4")
_SENTINEL_ROW_COUNT = 60  # random rows in a header; two must be missing to count as a deletion


@dataclass(frozen=True)
class SampleBaseline:
    """The state of the table when the review page drew its sample.

    Attributes
    ----------
    n_rows : the number of distinct rows then
    n_unsolicited : the number of unsolicited labels then
    removed_fraction : of those rows, estimated from the header's sentinel rows
    """

    n_rows: int
    n_unsolicited: int
    removed_fraction: float


@dataclass(frozen=True)
class JournalEntry:
    """An `annotation` with its `label`, or the `query_status` of a row that was skipped.

    Attributes
    ----------
    baseline : None if the table is taken to be unchanged
    is_bulk : the entry was one of several that one edit made
    """

    id: int
    row_index: int
    annotation: Annotation | None = None
    label: str | None = None
    query_status: QueryStatus | None = None
    baseline: SampleBaseline | None = None
    is_bulk: bool = False


@dataclass
class JournalContents:
    """The records of a journal about one target column, matched to the current table's rows.

    Attributes
    ----------
    content : the bytes that were read
    last_id : the highest id or row key in use
    entries, undone_entries : those in effect, oldest first, and those that were undone
    class_lists, undone_class_lists : the same for class lists
    unmatched_labels : the labels of the rows that are not in the table
    row_keys : by row index, the number by which the journal identifies that row
    upgraded_ids : of the entries that `legacy` converted, whose sources and times are inferred
    """

    path: Path
    content: bytes
    last_id: int
    entries: list[JournalEntry] = field(default_factory=list)
    undone_entries: list[JournalEntry] = field(default_factory=list)
    class_lists: list[ClassList] = field(default_factory=list)
    undone_class_lists: list[ClassList] = field(default_factory=list)
    unmatched_labels: list[UnmatchedLabel] = field(default_factory=list)
    row_keys: dict[int, int] = field(default_factory=dict)
    upgraded_ids: set[int] = field(default_factory=set)


def read_journal(path: Path, file: AnnotatedFile) -> JournalContents:
    """Return the records in `path` about the target of `file`. A missing journal is empty."""
    content = path.read_bytes() if path.exists() else b""
    records = list(legacy.attach_headers(_parse_records(content), path.name))
    ids = (record.get(key) for record in records for key in ("id", "row"))
    journal = JournalContents(path, content, max((i for i in ids if isinstance(i, int)), default=0))
    records = _select_target_records(records, file.raw)
    undone_ids = {record["undo"] for record in records if "undo" in record}
    # A record replaces an earlier one with the same id.
    records = [r for _, r in sorted({r["id"]: r for r in records if "id" in r}.items())]
    name = RunName.from_path(get_journal_table_path(path))
    source_id = file.source_id if path == get_journal_path(file.path) else name.get_source_id(False)
    try:
        for class_list in (ClassList.from_dict(r) for r in records if "classes" in r):
            is_undone = class_list.id in undone_ids
            (journal.undone_class_lists if is_undone else journal.class_lists).append(class_list)
        records = [record for record in records if "classes" not in record]
        upgraded, current = legacy.upgrade_journal_records(
            records, undone_ids, file.raw, name.number, source_id, journal.last_id
        )
        for record in upgraded:
            if record["row_index"] != NOT_FOUND:
                record["row_index"] = int(file.canonical_row_indices[record["row_index"]])
            journal.upgraded_ids.add(record["id"])
            journal.last_id = max(journal.last_id, record["id"])
        journal.row_keys = _match_records(current, file)
        _collect_entries(journal, [*upgraded, *current], undone_ids, file.raw.label_rules)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path.name} was altered ({error!r}); repair or move it") from error
    return journal


def _parse_records(content: bytes) -> Iterator[JournalRecord]:
    """Yield the JSON objects in `content`. A truncated one was never acknowledged to the user."""
    for line in content.replace(b"\0", b"\n").splitlines():  # A power loss leaves zero bytes.
        with suppress(ValueError, TypeError):
            yield dict(json.loads(line))


def _select_target_records(records: list[JournalRecord], raw: RawTable) -> list[JournalRecord]:
    """Return the records about the target of `raw`, under its current name or an earlier one."""
    target = normalize_column_name(raw.target_name)
    column_names = set(map(normalize_column_name, raw.sheet.header))
    same, renamed = [], []
    for record in records:
        header = record["header"]
        stored_target = normalize_column_name(header.get("target", target))
        is_missing = header.get("had_target") and stored_target not in column_names
        if stored_target == target:
            same.append(record)
        elif is_missing and raw.is_target_in_file and target not in header["columns"]:
            renamed.append(record)
    return same + renamed


def _match_records(records: list[JournalRecord], file: AnnotatedFile) -> dict[int, int]:
    """Set the "row_index" of each record and the "baseline" of each header, and return `row_keys`.

    Each version of the table is matched separately, since one row has other cells in each.
    """
    newest = {record["row"]: record for record in records}.values()
    headers = {id(record["header"]): record["header"] for record in records}
    headers_by_version = defaultdict[str, dict[int, JournalRecord]](dict)
    for header_id, header in reversed(headers.items()):
        version = [header.get(key) for key in ("columns", "n_rows", "witnesses", "last_row")]
        headers_by_version[json.dumps(version)][header_id] = header
    rows_by_key: dict[int, int] = {}
    for version_headers in headers_by_version.values():
        header = next(iter(version_headers.values()))
        matching = [record for record in newest if id(record["header"]) in version_headers]
        described = [*matching, *header["witnesses"], *filter(None, [header.get("last_row")])]
        matches = _match_descriptors(described, header, file)
        # A row that has annotations from a later version is not also another row of this one.
        used_rows = set(rows_by_key.values()) - {NOT_FOUND}
        clashes = [record for record in matching if matches[_get_descriptor(record)] in used_rows]
        if any(record["rank"] or record["content_count"] > 1 for record in clashes):
            alternatives = _match_descriptors(described, header, file, sorted(used_rows))
            for record in matching:
                if (row := alternatives[_get_descriptor(record)]) != NOT_FOUND:
                    rows_by_key[record["row"]] = row
        rows_by_key = {r["row"]: matches[_get_descriptor(r)] for r in matching} | rows_by_key
        sentinel_rows = [matches[_get_descriptor(sentinel)] for sentinel in header["witnesses"]]
        fraction = compute_changed_fraction(sentinel_rows.count(NOT_FOUND), len(sentinel_rows))
        for header in version_headers.values():
            header["baseline"] = SampleBaseline(header["n_rows"], header["n_unasked"], fraction)
    for record in records:
        record["row_index"] = rows_by_key[record["row"]]
    return {row: key for key, row in rows_by_key.items() if row != NOT_FOUND}


def _get_descriptor(record: JournalRecord) -> tuple[str, int]:
    """Return what identifies the row of `record` in its table: its cell hashes and its rank."""
    return record["cells"], record["rank"]


def _match_descriptors(
    records: list[JournalRecord],
    header: JournalRecord,
    file: AnnotatedFile,
    excluded_rows: Sequence[int] = (),
) -> dict[tuple[str, int], int]:
    """Return the row of `file` for each distinct descriptor among `records`, or NOT_FOUND."""
    distinct = {_get_descriptor(record): record for record in records}
    stored = HashedRows(
        column_names=tuple(header["columns"]),
        hashes=np.array([np.frombuffer(b64decode(cells), _HASH_DTYPE) for cells, _ in distinct]),
        ranks=np.array([rank for _, rank in distinct]),
        content_ranks=np.array([record["content_rank"] for record in distinct.values()]),
        content_counts=np.array([record["content_count"] for record in distinct.values()]),
        table_row_count=header["n_rows"],
        order=np.arange(len(distinct)),
    )
    stored = legacy.decode_stored_hashes(stored, file.raw)
    rows = file.match_hashed_rows(stored, excluded_rows=excluded_rows)
    return dict(zip(distinct, rows.tolist(), strict=True))


def _collect_entries(
    journal: JournalContents, records: list[JournalRecord], undone_ids: set[int], rules: LabelRules
) -> None:
    """Add each of the matched `records` to `journal`, as an entry or as an unmatched label."""
    unmatched = {}
    for record in records:
        is_undone = record["id"] in undone_ids
        if record["row_index"] != NOT_FOUND:
            entries = journal.undone_entries if is_undone else journal.entries
            entries.append(_parse_entry(record, rules))
        elif "time" in record and not is_undone:
            unmatched[record["row"]] = record
    journal.unmatched_labels = [
        UnmatchedLabel(record["where"], record["label"], dict(record.get("excerpt", {})).copy)
        for record in unmatched.values()
        if record.get("label")
    ]


def _parse_entry(record: JournalRecord, rules: LabelRules) -> JournalEntry:
    """Parse a matched record that `JournalWriter` wrote for an entry."""
    annotation, label = None, record.get("label")
    if not (status := QueryStatus(record["asked"]) if "asked" in record else None):
        class_hash = record.get("code", history.NO_LABEL)
        if label and rules.get_key(label):  # It may since have been declared to mean no label.
            class_hash = history.hash_class_name(label, rules.case_sensitive)
        time, source_id, is_confirmed = int(record["time"]), record["place"], record["is_confirmed"]
        provenance = LabelProvenance(record["how"])
        annotation = Annotation(time, source_id, class_hash, provenance, is_confirmed)
    if (baseline := record["header"].get("baseline")) and "n_unasked" in record:
        baseline = replace(baseline, n_unsolicited=int(record["n_unasked"]))
    row, is_bulk = record["row_index"], "in_bulk" in record
    return JournalEntry(record["id"], row, annotation, label, status, baseline, is_bulk)


class JournalWriter:
    """Appends to the `journal` of a `file`. The caller must hold the lock on the journal."""

    def __init__(self, file: AnnotatedFile, journal: JournalContents, n_unsolicited: int) -> None:
        self._file, self._path, self._content = file, journal.path, journal.content
        self._row_keys, self._last_id = dict(journal.row_keys), journal.last_id
        self._mode = file.path.stat().st_mode & 0o666 | 0o600
        rows = file.distinct_row_indices
        rng = np.random.default_rng(len(rows))
        sentinel_rows = rng.choice(rows, min(_SENTINEL_ROW_COUNT, len(rows)), replace=False)
        self._pending_header: JournalRecord | None = {
            "format": legacy.JOURNAL_VERSION,
            "target": file.raw.target_name,
            "had_target": file.raw.is_target_in_file,
            "columns": file.hashed_rows.column_names,
            "n_rows": len(rows),
            "n_unasked": n_unsolicited,
            "witnesses": [self._describe_row(row) for row in sentinel_rows],
            "last_row": self._describe_row(rows[-1]),
        }

    def allocate_id(self) -> int:
        """Return a number that the journal does not use yet."""
        self._last_id += 1
        return self._last_id

    def append_entries(self, entries: Iterable[JournalEntry], *class_lists: ClassList) -> None:
        """Write the arguments durably. An entry replaces an earlier one with the same id."""
        if records := [*map(self._format_entry, entries), *map(ClassList.to_dict, class_lists)]:
            self._append_records(records)

    def undo_entries(self, ids: Iterable[int]) -> None:
        """Mark the entries and class lists with these `ids` as undone."""
        self._append_records([{"undo": record_id} for record_id in ids])

    def restore_file(self) -> None:
        """Write the journal again if it was deleted or truncated."""
        if (self._path.stat().st_size if self._path.exists() else 0) < len(self._content):
            self._append_records([])

    def _describe_row(self, row: int) -> JournalRecord:
        """Return the keys by which a later version of the table is searched for `row`."""
        rows, index = self._file.hashed_rows, np.searchsorted(self._file.distinct_row_indices, row)
        return {
            "cells": b64encode(rows.hashes[index].astype(_HASH_DTYPE).tobytes()).decode(),
            "rank": int(rows.ranks[index]),
            "content_rank": int(rows.content_ranks[index]),
            "content_count": int(rows.content_counts[index]),
        }

    def _format_entry(self, entry: JournalEntry) -> JournalRecord:
        """Return the record of `entry`, and allocate a key for its row if it has none."""
        if (row := entry.row_index) not in self._row_keys:
            self._row_keys[row] = self.allocate_id()
        location = self._file.describe_location(row)
        record: JournalRecord = {"id": entry.id, "row": self._row_keys[row], "where": location}
        if annotation := entry.annotation:
            if entry.label:
                record |= {"label": entry.label, "excerpt": self._file.get_excerpt(row)}
            else:
                record["code"] = annotation.class_hash
            record |= {"time": annotation.logical_time, "place": annotation.source_id}
            record |= {"how": annotation.provenance, "is_confirmed": annotation.is_confirmed}
        else:
            record["asked"] = entry.query_status
        if entry.baseline:
            record["n_unasked"] = entry.baseline.n_unsolicited
        if entry.is_bulk:
            record["in_bulk"] = True
        return record | self._describe_row(row)

    def _append_records(self, records: list[JournalRecord]) -> None:
        """Append and fsync `records`, after any earlier content that the file has lost."""
        lines = (json.dumps(record) for record in [self._pending_header, *records] if record)
        # With a line break on both sides, a line that a crash truncates corrupts no other.
        content = "".join(f"\n{line}\n" for line in lines).encode()
        with open(self._path, "ab", opener=partial(os.open, mode=self._mode)) as stream:
            is_intact = stream.tell() >= len(self._content)
            stream.write(content if is_intact else b"\n" + self._content + content)
            stream.flush()
            os.fsync(stream.fileno())
        self._content, self._pending_header = self._content + content, None
