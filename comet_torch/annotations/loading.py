"""Load the annotation store from a file and its related files, and report which labels it uses.

The related files are the input, its other outputs, and the journals of their review pages.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from comet_torch.annotations import annotated_file, history
from comet_torch.annotations.annotated_file import AnnotatedFile, UnmatchedLabel
from comet_torch.annotations.class_lists import build_class_history, choose_codebook
from comet_torch.annotations.file_annotations import FileAnnotations
from comet_torch.annotations.file_names import (
    RunName,
    find_related_files,
    get_journal_path,
    hash_file_name,
)
from comet_torch.annotations.journal import JournalContents, read_journal
from comet_torch.annotations.merge import MergeResult, merge_annotations
from comet_torch.annotations.misplaced_values import check_comet_columns_unedited
from comet_torch.annotations.sampling import resolve_samples
from comet_torch.annotations.snapshots import Lineage
from comet_torch.annotations.store import AnnotationStore, index_codebook_names
from comet_torch.io.codebook_reader import load_codebook
from comet_torch.io.column_names import NoSuchColumnError, find_columns, make_unique_names
from comet_torch.io.comet_columns import CHECK_COLUMN
from comet_torch.io.formats import split_suffix
from comet_torch.io.options import ReadOptions
from comet_torch.io.output_files import FileSignature, get_file_signature
from comet_torch.io.raw_table import prefix_errors_with_path
from comet_torch.utils.messages import format_list

#: A smaller file takes at most a second to read, even as a workbook, and so is always read.
MIN_SKIPPED_FILE_BYTES = 500_000
_MAX_LISTED_ROWS = 20


def load_annotations(
    path: Path,
    target: str,
    options: ReadOptions,
    allow_new_target: bool = False,
    declared_random: bool = False,
    output_path: Path | None = None,
    is_auxiliary: bool = False,
) -> AnnotationStore:
    """Return the annotations of the column `target` in the file `path` and its related files.

    Rows whose annotations disagree are left in `conflicts`; see `check_no_conflicts`.

    Parameters
    ----------
    allow_new_target : a `target` that the file lacks is a blank column
    declared_random : the user declares that the labels in the input are a random sample
    output_path : an output of this file, which may have another name than the default ones
    is_auxiliary : its labels train the model of another file
    """
    options = replace(options, codebook=load_codebook(options.codebook, options.encoding))
    with prefix_errors_with_path(path):
        signature = get_file_signature(path)
        raw = annotated_file.read_annotated_cells(path, target, options, allow_new_target)
        file = AnnotatedFile(path, raw, is_auxiliary)
        check_comet_columns_unedited(raw)
        _ = file.table  # Parsing rejects bad input before any other file is read.
        related = _read_related_files(file, signature, output_path)
        files = [FileAnnotations(file, file.canonical_row_indices), *related.files]
        journal_paths = dict.fromkeys([get_journal_path(path), *related.journal_paths])
        journals = [read_journal(journal_path, file) for journal_path in journal_paths]
        merged = merge_annotations(files, journals)
    class_lists = sorted((*j.class_lists for j in journals), key=lambda c: c.logical_time)
    undone_lists = [*journal.undone_class_lists for journal in journals]
    used_lists = [] if options.forget_options else class_lists
    codebook, codebook_notes = choose_codebook(raw.options.codebook, used_lists, undone_lists)
    with prefix_errors_with_path(path):
        codebook_names = index_codebook_names(codebook, file)
        samples = resolve_samples(merged, files, journals, declared_random, codebook_names)
    # The spelling of a rename takes precedence, and then that of the primary file.
    entries = (*journal.entries for journal in journals)
    names = {e.annotation.class_hash: e.label for e in entries if e.annotation and e.label}
    for source in reversed(files):
        names |= source.file.class_names
    names |= {file.hash_label(name): name for c in class_lists if (name := c.renamed_class)}
    outputs = [source.file for source in related.files if source.file.metadata.is_output]
    return AnnotationStore(
        file=file,
        histories=samples.histories,
        query_statuses=samples.query_statuses,
        class_names=names,
        codebook=codebook,
        codebook_time=max((c.logical_time for c in [*class_lists, *undone_lists]), default=0),
        class_history=build_class_history(used_lists, options.codebook),
        sample_validity=samples.validity,
        draws=samples.draws,
        last_logical_times=merged.last_logical_times,
        journal=journals[0],
        merged_outputs={output.path.resolve(): output for output in outputs},
        lineage=related.lineage,
        signatures={path: signature} | related.signatures,
        notes=[*_describe_used_labels(files, merged), *codebook_notes],
        warnings=[*related.warnings, *_describe_unused_labels(files, journals, merged, names)],
    )


# Related files


@dataclass
class _RelatedFiles:
    """The files that share labels with the primary file.

    Attributes
    ----------
    signatures : of all related tables, even those that are merged already or cannot be read
    files : the outputs, newest first, and then the input
    lineage : for the next output
    """

    journal_paths: list[Path]
    signatures: dict[Path, FileSignature]
    files: list[FileAnnotations] = field(default_factory=list)
    lineage: Lineage = field(default_factory=Lineage)
    warnings: list[str] = field(default_factory=list)


def _read_related_files(
    primary: AnnotatedFile, signature: FileSignature, output_path: Path | None
) -> _RelatedFiles:
    """Read the input, its other outputs and `output_path`. `signature` is that of `primary`."""
    lineage = primary.metadata.lineage
    paths, journal_paths = find_related_files(primary.path)
    outputs = [path for path in paths if RunName.from_path(path).number]
    # NAME.EXT is the base of NAME.labeled.EXT. It may be an output too, of `predict` or of -o.
    bases, suffix = (path for path in paths if path not in outputs), split_suffix(primary.path)[1]
    base_path = max(bases, key=lambda path: split_suffix(path)[1] == suffix, default=None)
    input_path = _find_recorded_input(primary) or base_path
    inputs = [path for path in dict.fromkeys([base_path, input_path]) if path]
    if output_path and output_path.is_file():
        outputs.append(output_path)
    outputs.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    distinct_paths = {path.resolve(): path for path in [*outputs, *inputs]}.values()
    signatures = {p: get_file_signature(p) for p in distinct_paths if not p.samefile(primary.path)}
    related = _RelatedFiles([*journal_paths, *map(get_journal_path, inputs)], signatures)
    merged_hashes = {_hash_file_version(primary.path, signature)}
    for path, file_signature in signatures.items():
        version_hash = _hash_file_version(path, file_signature)
        is_overwritten = output_path and output_path.resolve() == path.resolve()
        is_merged = version_hash in lineage.merged_file_hashes and not is_overwritten
        if is_merged or _add_related_file(path, path == input_path, primary, related):
            merged_hashes.add(version_hash)
    if primary.source_id == history.INPUT_SOURCE_ID:
        input_path = primary.path
    input_name_hash = hash_file_name(input_path) if input_path else lineage.input_name_hash
    related.lineage = Lineage(input_name_hash, frozenset(filter(None, merged_hashes)))
    return related


def _find_recorded_input(primary: AnnotatedFile) -> Path | None:
    """Return the file in the directory of `primary` that its lineage names as the input."""
    name_hash = primary.metadata.lineage.input_name_hash
    paths = primary.path.parent.glob("*") if name_hash else ()
    return next((p for p in paths if hash_file_name(p) == name_hash and p.is_file()), None)


def _hash_file_version(path: Path, signature: FileSignature) -> str | None:
    """Return a hash that changes whenever the file is saved, or None for a small file."""
    if not signature or signature[0] < MIN_SKIPPED_FILE_BYTES:
        return None
    return f"{zlib.crc32(ascii((path.name, signature)).encode()):08x}"


def _add_related_file(
    path: Path, is_input: bool, primary: AnnotatedFile, related: _RelatedFiles
) -> bool:
    """Add the file to `related`, and return whether the next output will have all its labels."""
    if not path.stat().st_size:
        return True
    try:
        file = _open_related_file(path, is_input, primary)
        if not file.metadata.is_output and not (is_input and file.target_hashes.any()):
            return True
        is_earlier = file.run_name.number < primary.run_name.number
        is_superseded = is_earlier and file.metadata.has_inferred_states
        related.files.append(FileAnnotations(file, primary.match_file_rows(file), is_superseded))
        check_comet_columns_unedited(file.raw)
    except NoSuchColumnError:
        if is_input and not primary.has_annotations_from(history.INPUT_SOURCE_ID):
            return True  # A run has added the target column.
        target = primary.raw.target_name
        related.warnings.append(f"{path.name} has no column {target!r}, and is not read.")
        return False
    except (ValueError, OSError) as error:
        related.warnings.append(f"Labels in {path.name} may be missing here: {error}.")
        return False
    return not related.files[-1].find_unmatched_labels()


def _open_related_file(path: Path, is_input: bool, primary: AnnotatedFile) -> AnnotatedFile:
    """Read the file at `path` with those options of `primary` that apply to it."""
    options, encoding = primary.raw.options, primary.raw.sheet.encoding
    file_options = replace(
        options.select_shared_options(),
        sheet=options.sheet,
        encoding=None if encoding.startswith("utf") else encoding,
        literal_quotes=is_input and options.literal_quotes,
    )
    raw = annotated_file.read_annotated_cells(path, primary.raw.target_name, file_options)
    # Class hashes are compared across files, whatever option an output has stored.
    file_options = replace(raw.options, case_sensitive=options.case_sensitive)
    if is_input:  # An input does not store --ignore and --kind.
        names = [*raw.sheet.header, *make_unique_names(raw.sheet.header)]
        ignore = [name for name in options.ignore if find_columns(names, name)]
        kinds = {name: kind for name, kind in options.kinds.items() if find_columns(names, name)}
        file_options = replace(file_options, ignore=ignore, kinds=kinds)
    file = AnnotatedFile(path, replace(raw, options=file_options))
    # With inferred states, whatever file an output was made from counts as the input.
    is_ambiguous = is_input and file.metadata.has_inferred_states
    if is_ambiguous and not primary.has_annotations_from(file.source_id):
        return AnnotatedFile(path, file.raw, is_read_as_input=True)
    return file


# Messages


def _describe_used_labels(files: Sequence[FileAnnotations], merged: MergeResult) -> Iterator[str]:
    """Yield notes on how the primary file was read, and on the labels from other sources."""
    file, target = files[0].file, files[0].file.raw.target_name
    if file.derived_columns:
        yield (
            f"Left out, because this tool wrote it: {', '.join(map(repr, file.derived_columns))}. "
            "If such a column is your own, pass --kind. "
            f"Labels and corrections belong in {target!r}."
        )
    if file.metadata.is_prediction and CHECK_COLUMN not in file.raw.get_comet_columns():
        yield (
            f"Only the labels in {target!r} are taken as yours. Without a "
            "comet_check column, edits of comet_label cannot be told from predictions."
        )
    if n_copies := len(file) - len(file.distinct_row_indices):
        yield f"Rows that repeat another row of the file: {n_copies:,}. Each row counts once."
    added = [
        annotation
        for row, annotations in merged.histories.items()
        for annotation in history.get_current_annotations(annotations)
        if annotation.class_hash != file.target_hashes[row]
        if annotation.source_id != file.source_id
        and annotation.provenance not in history.PROGRAM_PROVENANCES
    ]
    if n_from_page := sum(annotation.is_from_page for annotation in added):
        yield f"Labels from the review page: {n_from_page:,}."
    if n_from_files := len(added) - n_from_page:
        source_ids = {annotation.source_id for annotation in added}
        names = ", ".join(f.file.path.name for f in files if f.file.source_id in source_ids)
        yield f"Labels typed into {names or 'another file'}: {n_from_files:,}."


def _describe_unused_labels(
    files: Sequence[FileAnnotations],
    journals: Sequence[JournalContents],
    merged: MergeResult,
    class_names: dict[str, str],
) -> Iterator[str]:
    """Yield warnings about the labels that were read, but are not the labels of their rows."""
    file, name, locate = files[0].file, files[0].file.path.name, files[0].file.describe_location
    unmatched = [(source.file.path, source.find_unmatched_labels()) for source in files[1:]]
    for path, labels in [*unmatched, *((j.path, j.unmatched_labels) for j in journals)]:
        if labels:
            # Only the listed labels need an excerpt, and the others are only counted.
            rows = [_describe_unmatched_label(label, file) for label in labels[:_MAX_LISTED_ROWS]]
            rows += [""] * (len(labels) - len(rows))
            yield (
                f"Not used: {len(labels):,} of the labels in {path.name}, from "
                f"{_format_rows(rows)}. The rows are not in {name}, or have changed too much. "
                f"{path.name} keeps the labels."
            )
    if overwritten := merged.overwritten_annotations.items():
        rows = [f"{locate(row)} ({class_names.get(a.class_hash, '?')})" for row, a in overwritten]
        yield (
            f"{name} was edited after these labels were given elsewhere, so the edit "
            f"replaces them: {_format_rows(rows)}."
        )
    for path, undated_rows in merged.undated_rows_by_file.items():
        yield (
            f"{path.name} has other labels for these rows of {name}: "
            f"{_format_rows(map(locate, undated_rows))}. They are not used, since "
            "they may be from before a correction. If they are right, type them into the output."
        )
    if rows := list(map(locate, merged.retained_rows)):
        yield (
            f"These labels were taken back elsewhere, but are kept because {name} has "
            f"them: {_format_rows(rows)}. Clear them there too."
        )


def _describe_unmatched_label(unmatched: UnmatchedLabel, file: AnnotatedFile) -> str:
    """Return text such as "line 7 (yes) [ref '1005', plan 'basic']", without ignored columns."""
    excerpt, ignore = unmatched.get_excerpt(), file.raw.options.ignore
    cells = [f"{name} {excerpt[name]!r}" for name in excerpt if not find_columns(ignore, name)]
    description = f"{unmatched.location} ({unmatched.label})"
    return f"{description} [{', '.join(cells)}]" if cells else description


def _format_rows(descriptions: Iterable[str]) -> str:
    """Join the first `_MAX_LISTED_ROWS` of the `descriptions`, and count the others."""
    return format_list(list(descriptions), _MAX_LISTED_ROWS)


def describe_conflict(store: AnnotationStore, row: int) -> str:
    """Return text such as "'yes' on the review page, 'no' in may.labeled.csv"."""
    locations = {RunName.from_path(p).get_source_id(True): f"in {p.name}" for p in store.signatures}
    locations[history.INPUT_SOURCE_ID] = "in the input"
    locations[store.file.source_id] = f"in {store.file.path.name}"
    descriptions = []
    for annotation in store.conflicts[row]:
        location = locations.get(annotation.source_id, "in another copy")
        if annotation.provenance in history.PROGRAM_PROVENANCES:
            location = "from a program"
        elif annotation.is_from_page:
            location = "on the review page"
        descriptions.append(f"{store.class_names.get(annotation.class_hash, '?')!r} {location}")
    return ", ".join(descriptions)


def check_no_conflicts(store: AnnotationStore) -> None:
    """Raise ValueError if a row of `store` has two current annotations that disagree."""
    file, rows = store.file, sorted(store.conflicts)
    if conflicts := [f"{file.describe_location(r)} ({describe_conflict(store, r)})" for r in rows]:
        raise ValueError(
            f"{file.path}: two labels disagree on {_format_rows(conflicts)}; enter the correct "
            "one in place of the other, or choose on the page of 'comet-torch review'"
        )
