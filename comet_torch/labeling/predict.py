"""Label a file with a saved model, chunk by chunk, in constant memory.

An existing output is backed up if the user has edited it. Two checks detect that: its comet_
columns must be as `predict` wrote them, and a digest of its other columns must match the input's.
"""

import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.annotations.misplaced_values import hash_labels
from comet_torch.annotations.output_metadata import extract_class_hashes
from comet_torch.io import column_names
from comet_torch.io.column_names import find_columns, is_comet_column, make_unique_names
from comet_torch.io.comet_columns import CHECK_COLUMN, CONFIDENCE_COLUMN, LABEL_COLUMN
from comet_torch.io.formats import get_output_suffixes, read_chunks, split_suffix
from comet_torch.io.options import ReadOptions
from comet_torch.io.output_files import OutputFile, lock_output_path
from comet_torch.io.raw_table import RawTable, get_user_column_indices, prefix_errors_with_path
from comet_torch.io.row_detection import find_data_rows
from comet_torch.io.sheet import NESTED, Sheet, SheetUpdate
from comet_torch.metrics.drift import rank_drifted_columns
from comet_torch.models.distilled.columns import ColumnParser
from comet_torch.models.distilled.model import SavedModel, compute_histograms
from comet_torch.models.distilled.serialization import load_model
from comet_torch.models.distilled.value_parsing import FileConventions
from comet_torch.preprocessing.cells import match_pattern, match_value, trim_cells
from comet_torch.utils.atomic_files import write_files
from comet_torch.utils.serialization import SAVED_MODEL_KIND, FormatError, read_file_kind

_CHECK_PREFIX = "ck"  # The short form of comet_check in `annotations/output_metadata.py`.
_CONFIDENCE_PATTERN = r"^(?:0(?:[.,]\d+)?)?$"
_MAX_READER_NOTES = 20
_MAX_LISTED_COLUMNS = 10

ACCURACY_NOTE = (
    "The accuracy on this file is not known. To measure it, label a sample: run 'comet-torch "
    "review' on this file, with --learn-from and the labelled file that the model came from."
)


@dataclass(frozen=True, kw_only=True)
class PredictSummary:
    """The result of `predict_file`.

    Attributes
    ----------
    class_counts : the number of predictions written for each class
    unknown_categories : by column, the number of cells whose category the model does not know
    """

    input_path: Path
    output_path: Path
    model_path: Path
    model: SavedModel
    row_count: int
    class_counts: dict[str, int]
    drifted_columns: list[str]
    unknown_categories: dict[str, int]
    notes: list[str]

    @property
    def blank_count(self) -> int:
        """The number of rows whose confidence is below the model's threshold."""
        return self.row_count - sum(self.class_counts.values())

    @property
    def threshold_note(self) -> str | None:
        """A description of the model's confidence threshold, if it has one."""
        return self.model.describe_threshold() if self.model.min_confidence else None

    def to_dict(self) -> dict[str, object]:
        """Return the output of `predict --json`. "accuracy" is None, since it is not measured."""
        return {
            "input": str(self.input_path),
            "output": str(self.output_path),
            "model": str(self.model_path),
            "n_rows": self.row_count,
            "added": self.class_counts,
            "n_blank": self.blank_count,
            "min_confidence": self.model.min_confidence,
            "min_accuracy": self.model.min_accuracy,
            "threshold_note": self.threshold_note,
            "columns_drifted": self.drifted_columns,
            "unknown_categories": self.unknown_categories,
            "notes": self.notes,
            "accuracy": None,
            "accuracy_note": ACCURACY_NOTE,
        }


class _RestartError(Exception):
    """Later cells contradict the number or date format that earlier chunks were parsed with."""


def predict_file(
    model_path: Path, path: Path, output: Path | None, options: ReadOptions, force: bool = False
) -> PredictSummary:
    """Write a copy of the table at `path` with the predictions of the model at `model_path`.

    `output` is NAME.predicted.EXT beside the table by default. `force` allows an existing one.
    """
    model, suffixes = _load_model_argument(model_path, path), get_output_suffixes(path)
    output = output or path.with_name(f"{split_suffix(path)[0]}.predicted{suffixes[0]}")
    with (
        _open_chunks(path, model, options) as (first_chunk, chunks),
        lock_output_path(output, [path, model_path], "output", suffixes, force) as output_file,
    ):
        old_digest = None
        if output_file.initial_signature and output.stat().st_size:
            with suppress(ValueError, OSError), _open_chunks(output, model, options) as (_, old):
                old_digest = _digest_unedited_output(old, model.rules.case_sensitive)
            if not old_digest:
                output_file.schedule_backup()
        conventions = FileConventions(
            decimal=options.decimal, dates=options.dates, format_decimal=first_chunk.decimal
        )
        parser = ColumnParser(model.columns, model.rules, conventions)
        predictor = _ChunkPredictor(model, options, parser)
        try:
            predictor.write_output(chunks, output_file, old_digest)
        except _RestartError:
            predictor = _ChunkPredictor(model, options, parser)
            with _open_chunks(path, model, options) as (_, chunks):
                predictor.write_output(chunks, output_file, old_digest)
    histograms = np.stack([model.histograms, predictor.histograms], axis=1)
    return PredictSummary(
        input_path=path,
        output_path=output,
        model_path=model_path,
        model=model,
        row_count=predictor.row_count,
        class_counts=dict(zip(predictor.classes, predictor.class_counts.tolist(), strict=True)),
        drifted_columns=rank_drifted_columns(dict(zip(predictor.columns, histograms, strict=True))),
        unknown_categories={str(name): count for name, count in parser.unknown_counts.items()},
        notes=[*predictor.get_notes(), *filter(None, [output_file.note])],
    )


def _load_model_argument(model_path: Path, path: Path) -> SavedModel:
    """Load `model_path`. The error says if it is a table, or was swapped with `path`."""
    try:
        return load_model(model_path)
    except ValueError as error:
        with suppress(OSError):
            if read_file_kind(path) == SAVED_MODEL_KIND:
                raise ValueError(
                    f"the arguments are swapped: {path} is the saved model, and it comes first. "
                    f"Run: comet-torch predict {shlex.join([str(path), str(model_path)])}"
                ) from error
        if isinstance(error, FormatError) and split_suffix(model_path)[1]:
            raise ValueError(
                f"{model_path} is a table, not a saved model. MODEL is the file that --save-model "
                "wrote, and it comes before FILE"
            ) from error
        raise


@contextmanager
def _open_chunks(
    path: Path, model: SavedModel, options: ReadOptions
) -> Iterator[tuple[Sheet, Iterator[Sheet]]]:
    """Yield the first chunk and an iterator over all chunks. An unreadable file raises on entry."""
    with prefix_errors_with_path(path):
        chunks = read_chunks(path, str(model.columns[0].name), options, model.chunk_size)
        if not (first_chunk := next(chunks, None)):
            raise ValueError("it has no rows")
    with closing(chunks):
        yield first_chunk, chain([first_chunk], chunks)


class _ChunkPredictor:
    """Labels the chunks of one file, and accumulates the statistics for its summary."""

    def __init__(self, model: SavedModel, options: ReadOptions, parser: ColumnParser) -> None:
        self._model, self._options, self._parser = model, options, parser
        self.columns = [str(column.name) for column in model.columns]
        self.classes = list(map(str, model.classes_.tolist()))
        self.class_counts = np.zeros(len(self.classes), int)
        self.histograms = np.zeros_like(model.histograms)
        self.row_count = self._edited_label_count = 0
        # These dictionaries are ordered sets.
        self._reader_notes, self._seen_header = dict[str, None](), dict[str, None]()
        self._missing_columns = self.columns
        self._output_decimal: str | None = None

    def get_notes(self) -> list[str]:
        """Return the notes of the reader and the parser, and one on labels the user entered."""
        notes = [*self._reader_notes, *self._parser.notes]
        if self._edited_label_count:
            notes.append(
                f"Labels typed into the input's comet_label: {self._edited_label_count:,}. "
                "They stay in the input; the output has the model's label on those rows too."
            )
        return notes

    def write_output(
        self, chunks: Iterable[Sheet], output_file: OutputFile, old_digest: _TableDigest | None
    ) -> None:
        """Write all `chunks` with their predictions, atomically.

        The old output is backed up if `old_digest` shows cells that the input does not have.
        """

        def write_chunks(stream: BinaryIO) -> None:
            digest = _TableDigest(old_digest.row_count if old_digest else 0)
            with prefix_errors_with_path(output_file.source):
                for chunk_index, chunk in enumerate(chunks):
                    if old_digest:
                        digest.update(chunk)
                    self._write_chunk(chunk, stream, is_first=chunk_index == 0)
                if not self.row_count:
                    raise ValueError("it has no rows")
                self._check_no_missing_columns()
                if self._parser.restart():
                    raise _RestartError
            if old_digest and not digest.contains(old_digest):
                output_file.schedule_backup()

        write_files([output_file.prepare_write(write_chunks)])

    def _write_chunk(self, chunk: Sheet, stream: BinaryIO, is_first: bool) -> None:
        """Predict the data rows of `chunk`, and write it with the three prediction columns."""
        table, column_indices = self._to_raw_table(chunk, is_first), self._match_columns(chunk)
        rows, chunk_size = table.row_indices, len(chunk.row_numbers)
        if is_first:
            table.check_can_encode(self.classes)
        table.check_formulas(column_indices.values())
        table.check_encoding_is_certain(list(column_indices.values()))
        class_indices, confidence = np.zeros(chunk_size, int), np.full(chunk_size, np.nan)
        if len(rows):
            class_indices[rows], confidence[rows] = self._predict_rows(table, column_indices)
        if is_first:  # All confidences are written with the same decimal mark.
            proven_decimal = self._parser.value_parser.proven_decimal
            self._output_decimal = self._options.decimal or proven_decimal or chunk.decimal
        kept_mask = confidence >= self._model.min_confidence
        self.row_count += len(rows)
        self.class_counts += np.bincount(class_indices[kept_mask], minlength=len(self.classes))
        self._edited_label_count += _count_edited_labels(chunk)
        classes = pa.array(self.classes if chunk.is_free_form else self._model.classes_)
        checks = _build_check_cells(classes, self._model.rules.case_sensitive)
        kept_indices = pa.array(class_indices, mask=~kept_mask)
        columns = {
            LABEL_COLUMN: classes.take(kept_indices),
            CONFIDENCE_COLUMN: pa.array(confidence, from_pandas=True),
            CHECK_COLUMN: checks.take(kept_indices),
        }
        # The other comet_ columns of an earlier run would contradict these labels.
        written_names = list(columns)
        for name in filter(is_comet_column, chunk.header):
            if not find_columns(written_names, name):
                columns[name] = pa.nulls(chunk_size, pa.string())
        last_row = int(chunk.row_numbers[rows[-1]]) if len(rows) else 0
        chunk.write(stream, SheetUpdate(columns, self._output_decimal, "", self.classes, last_row))
        free_note_count = max(0, _MAX_READER_NOTES - len(self._reader_notes))
        self._reader_notes |= dict.fromkeys(chunk.notes[:free_note_count])

    def _to_raw_table(self, chunk: Sheet, is_first: bool) -> RawTable:
        """Return the data rows of `chunk`, with the blank target that row detection expects."""
        user_indices, target_index = get_user_column_indices(chunk), len(chunk.header)
        blank_target = pa.chunked_array([pa.repeat("", len(chunk.row_numbers))])
        chunk = replace(chunk, header=[*chunk.header, ""], columns=[*chunk.columns, blank_target])
        rows = find_data_rows(chunk, user_indices, target_index, is_first, chunk.is_last)
        return RawTable(chunk, rows, target_index, self._options)

    def _match_columns(self, chunk: Sheet) -> dict[str, int]:
        """Return the index in `chunk` of each model column that it has.

        Only in JSON Lines may a chunk lack a column that a later chunk has.
        """
        header, indices = make_unique_names(chunk.header), dict[str, int]()
        for name in self.columns:
            for index in find_columns(header, name):
                if chunk.excluded_columns.get(index) != NESTED:
                    indices.setdefault(name, index)
        self._missing_columns = [name for name in self._missing_columns if name not in indices]
        self._seen_header |= dict.fromkeys(header)
        if not chunk.has_header and any(name not in indices for name in self.columns):
            raise ValueError(
                "its header is missing; insert a first line of column names. The model reads "
                + ", ".join(map(repr, self.columns))
            )
        if chunk.is_free_form or chunk.row_unit != "line":
            self._check_no_missing_columns()
        return indices

    def _predict_rows(
        self, table: RawTable, column_indices: dict[str, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each data row's class index and confidence, and add the rows to `histograms`."""
        model, blank = self._model, pa.nulls(len(table.row_indices), pa.string())
        cells = {name: table.get_column(index) for name, index in column_indices.items()}
        arrays = (pd.arrays.ArrowExtensionArray(cells.get(name, blank)) for name in self.columns)
        frame = pd.DataFrame(dict(enumerate(arrays)), table.index, copy=False)
        names = [column.name for column in model.columns]
        parsed = self._parser.parse(frame.set_axis(names, axis=1))
        self.histograms += compute_histograms(parsed, model.columns, model.network.encoder)
        return model.predict_classes(model.compute_proba(parsed))

    def _check_no_missing_columns(self) -> None:
        """Raise ValueError if the model needs a column that no chunk so far has had."""
        if missing := ", ".join(map(repr, self._missing_columns)):
            unused = [name for name in self._seen_header if not find_columns(self.columns, name)]
            candidates = ", ".join(map(repr, unused[:_MAX_LISTED_COLUMNS]))
            hint = f" If they were renamed, it has {candidates}" if unused else ""
            raise ValueError(f"it lacks columns that the model reads: {missing}.{hint}")


class _TableDigest:
    """A hash of each of the user's columns, which does not depend on the chunk boundaries.

    Only the first `max_row_count` rows are hashed.
    """

    def __init__(self, max_row_count: int = sys.maxsize) -> None:
        self.row_count, self._max_row_count = 0, max_row_count
        self._non_table_content: object = None
        self._hashers = defaultdict[str, tuple[Any, Any]](lambda: (sha256(), sha256()))

    def update(self, chunk: Sheet) -> None:
        """Add the cells of the next `chunk` to the hashes."""
        row_count = min(len(chunk.row_numbers), self._max_row_count - self.row_count)
        names = make_unique_names(chunk.header)
        for index in get_user_column_indices(chunk):
            # A chunk of JSON Lines omits columns that it has no value for, so blanks are skipped.
            cells = _to_binary_array(chunk.columns[index][:row_count])
            lengths = pc.binary_length(cells).fill_null(0).to_numpy()
            rows = np.flatnonzero(lengths)
            layout_hasher, content_hasher = self._hashers[names[index]]
            layout_hasher.update(np.column_stack([self.row_count + rows, lengths[rows]]))
            content = cells.take(rows).buffers()[2]
            content_hasher.update(memoryview(content or b"")[: lengths.sum()])
        self.row_count += row_count
        self._non_table_content = chunk.non_table_content

    def contains(self, other: _TableDigest) -> bool:
        """Return whether this table has every column of `other`, with the same cells."""
        if self.row_count != other.row_count or self._non_table_content != other._non_table_content:
            return False
        return other._get_hashes() <= self._get_hashes()

    def _get_hashes(self) -> set[tuple[str, bytes, bytes]]:
        """Return each column's name, and the hashes of its cells' layout and content."""
        items = self._hashers.items()
        return {(name, layout.digest(), content.digest()) for name, (layout, content) in items}


def _to_binary_array(column: pa.ChunkedArray) -> pa.Array:
    """Return the text of each cell as bytes, in one contiguous array."""
    try:
        return column.cast(pa.large_string()).cast(pa.large_binary()).combine_chunks()
    except pa.ArrowException:  # Lists, structs and binary data have no text form in Arrow.
        cells = (None if cell is None else repr(cell).encode() for cell in column.to_pylist())
        return pa.array(cells, pa.large_binary())


def _build_check_cells(labels: pa.Array | pa.ChunkedArray, case_sensitive: bool) -> pa.Array:
    """Return the comet_check cell of each label, or null where there is no label."""
    return pc.binary_join_element_wise(_CHECK_PREFIX, hash_labels(labels, case_sensitive), "")


def _digest_unedited_output(chunks: Iterable[Sheet], case_sensitive: bool) -> _TableDigest | None:
    """Return the digest of an old output, or None if its comet_ columns were edited."""
    digest = _TableDigest()
    for chunk in chunks:
        if not _has_only_predictions(chunk, case_sensitive):
            return None
        digest.update(chunk)
    return digest


def _has_only_predictions(chunk: Sheet, case_sensitive: bool) -> bool:
    """Return whether the comet_ columns of `chunk` contain only what `predict` writes."""
    columns = {
        column_names.normalize_column_name(name): trim_cells(column)
        for name, column in zip(chunk.header, chunk.columns, strict=True)
        if is_comet_column(name)
    }
    if len(columns) + len(get_user_column_indices(chunk)) < len(chunk.header):
        return False  # A comet_ column is duplicated.
    blank = pa.repeat("", len(chunk.row_numbers))
    names = map(column_names.normalize_column_name, (LABEL_COLUMN, CONFIDENCE_COLUMN, CHECK_COLUMN))
    labels, confidence, checks = (columns.pop(name, blank) for name in names)
    return bool(
        match_value(_build_check_cells(labels, case_sensitive).fill_null(""), checks).all()
        and match_pattern(confidence, _CONFIDENCE_PATTERN).all()
        and all(match_value(column, "").all() for column in columns.values())
    )


def _count_edited_labels(chunk: Sheet) -> int:
    """Return how many comet_label cells of an earlier output do not match their comet_check."""
    label_indices = find_columns(chunk.header, LABEL_COLUMN)
    check_indices = find_columns(chunk.header, CHECK_COLUMN)
    if not (label_indices and check_indices):
        return 0
    labels = chunk.columns[label_indices[0]]
    stored_hashes = extract_class_hashes(chunk.columns[check_indices[0]])
    edited_mask = ~match_value(trim_cells(labels), "")
    for case_sensitive in (False, True):
        edited_mask &= ~match_value(hash_labels(labels, case_sensitive), stored_hashes)
    return int(edited_mask.sum())
