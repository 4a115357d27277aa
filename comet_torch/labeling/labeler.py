"""`Labeler`, the Python interface to the labeling session that the review page also uses."""

import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from comet_torch.io.codebook_reader import load_codebook
from comet_torch.io.column_names import find_columns, make_unique_names
from comet_torch.io.comet_columns import LABEL_COLUMN, OPTIONS_COLUMN, PROGRESS_COLUMN
from comet_torch.io.input_table import InputTable
from comet_torch.io.raw_table import get_user_column_indices
from comet_torch.labeling.api import write_run
from comet_torch.labeling.batch import LabelingRun
from comet_torch.labeling.inputs import LabelingInputs
from comet_torch.labeling.options import LabelOptions
from comet_torch.labeling.report.instructions import Interface
from comet_torch.labeling.report.summary import Summary
from comet_torch.labeling.report.summary_builder import summarize_run
from comet_torch.labeling.result import NO_MODEL_MESSAGE, LabelingResult
from comet_torch.labeling.session import LabelingSession, open_session
from comet_torch.metrics.assessment import Assessment
from comet_torch.models.distilled.serialization import write_model
from comet_torch.preprocessing.cells import unescape_formula
from comet_torch.preprocessing.codebook import normalize_class_name
from comet_torch.preprocessing.validation import to_frame
from comet_torch.utils.messages import emit_warnings
lazy from comet_torch.labeling.web.server import BackgroundServer

type Annotator = Literal["person", "program"]

# The model may lack this many annotations when it selects a row. It selects 16 at a time.
_MAX_MODEL_LAG = 8
# Rerunning a notebook cell creates a new `Labeler` for the same file, which closes the old one.
_labelers_by_path = weakref.WeakValueDictionary[Path, "Labeler"]()


@dataclass(frozen=True)
class Question:
    """A row to label, as `Labeler.next` returns it.

    Attributes
    ----------
    row : int
        The row's index in the table when the `Labeler` was created. It stays the row's ID if the
        file is sorted or edited later. Rows that are added get the next IDs.
    cells : dict
        The row's features, by column name.
    is_sample : bool
        Whether the row was drawn at random to estimate the accuracy. It then has no `guess`.
    guess : class label or None
        The predicted class.
    confidence : float or None
        The probability of `guess`.
    reason : str or None
        A short explanation of `guess`.
    conflict : str or None
        The row's two labels and the source of each, if they disagree.
    """

    row: int
    cells: dict[Any, Any]
    is_sample: bool
    guess: Any = None
    confidence: float | None = None
    reason: str | None = None
    conflict: str | None = None


class Labeler:
    """Label a table by active learning: answer the rows it selects, and it predicts the others.

    A model is refitted in the background after each answer. Some of the rows are drawn at random,
    so that the accuracy can be estimated. Use it as a context manager, or call `close`.

    Parameters
    ----------
    table : DataFrame, str or path
        With a path, every answer is saved beside the file, and a new `Labeler` resumes from there.
        The answers for a DataFrame last only as long as this object. Neither is modified.
    target : column name
        The column of labels, which need not exist yet.
    **options
        Those of `LabelOptions`, such as `codebook`, `ignore`, `by` and `min_accuracy`.

    Examples
    --------
    >>> labeler = Labeler(tickets, "topic", codebook=["billing", "delivery"])  # doctest: +SKIP
    >>> question = labeler.next()  # doctest: +SKIP
    >>> labeler.answer(question.row, "billing")  # doctest: +SKIP
    >>> labeled = labeler.finish()  # doctest: +SKIP
    """

    def __init__(self, table: Any, target: Any, **options: Any) -> None:
        self._options, self._target = LabelOptions(**options), target
        self._is_file = isinstance(table, str | os.PathLike)
        # A session stores labels as text. This maps their keys back to the user's own values.
        self._class_values: dict[str, Any] = {}
        with ExitStack() as stack:
            self._session = (self._open_file if self._is_file else self._open_frame)(table, stack)
            codebook = load_codebook(self._options.codebook, self._options.encoding)
            y = pd.Series() if self._is_file else self._frame.get(self._target, pd.Series())
            for value in [*(codebook.names if codebook else ()), *y.dropna().unique()]:
                self._register_class(value)
            self._stack = stack.pop_all()
        self._servers: list[BackgroundServer] = []
        self._loaded_inputs: LabelingInputs | None = None
        self._reported_warnings: list[str] = []
        self._pending_row_id: int | None = None  # That of the last question, until it is answered.
        self._finalizer = weakref.finalize(self, self._stack.close)
        _labelers_by_path[self._session.inputs.path.resolve()] = self
        self._sync_with_session()

    def next(self, by: Annotator = "person") -> Question | None:
        """Return the next row to label. This may wait briefly for the model.

        Parameters
        ----------
        by : {"person", "program"}, default="person"
            Who will answer. A program is never given a row of the random sample.

        Returns
        -------
        Question or None
            None if no row is left. A person gets the same row until it is answered.
        """
        with self._lock_rows() as session:
            if _is_program(by) or not session.is_sample_next:
                session.wait_for_model(_MAX_MODEL_LAG)
            query = session.get_program_question() if _is_program(by) else session.get_question()
            if not query:
                return None
            self._pending_row_id = int(session.row_ids.ids[query.row])
            cells = _get_feature_cells(self._frame, session.inputs.table, query.row)
        question = Question(self._pending_row_id, cells, query.is_sample, conflict=query.conflict)
        if not (prediction := query.prediction):
            return question
        label, confidence = self._to_class_value(prediction.label), prediction.confidence
        return replace(question, guess=label, confidence=confidence, reason=prediction.reason)

    def answer(self, row: int, label: Any, by: Annotator = "person") -> None:
        """Label, relabel or skip a row.

        Parameters
        ----------
        row : int
            The row's ID, as in `Question.row`. It need not be that of the last question.
        label : class label or None
            None skips the row. A new name from a person adds a class.
        by : {"person", "program"}, default="person"
            Pass "program" for the answer of a language model or a rule. It is marked as such and
            used for training, but never counts as a sample. If it is not a known class, it is an
            abstention: the row is skipped, and the summary counts it.
        """
        with self._lock_rows() as session:
            last_id = len(session.row_ids.indices) - 1
            if not isinstance(row, int | np.integer) or not 0 <= row <= last_id:
                raise ValueError(f"row must be an integer from 0 to {last_id}, got {row!r}.")
            is_pending, row_index = row == self._pending_row_id, session.find_row(int(row))
            if is_pending:
                self._pending_row_id = None
            if _is_program(by) and pd.api.types.is_list_like(label):
                label = str(label)
            name = None if pd.isna(label) else self._register_class(label)
            if _is_program(by):
                session.annotate_row_by_program(row_index, name)
                return
            current, get_key = session.store.labels.get(row_index), session.classes.get_key
            previous_label = current.name if current else None
            # The question showed no label, so one that was given since must not be overwritten.
            if is_pending and name and get_key(name) != get_key(previous_label):
                previous_label = None
            session.annotate_row(row_index, name, previous_label)

    def ask(self, program: Callable[[Question], Any], n: int) -> None:
        """Have a program answer the next rows, as with ``by="program"``.

        Parameters
        ----------
        program : callable
            Takes a `Question`, and returns a known class, or None to skip the row.
        n : int
            The maximum number of rows.
        """
        with self._lock_rows() as session:
            session.check_has_classes()
        for _ in range(n):
            if not (question := self.next("program")):
                return
            self.answer(question.row, program(question), "program")

    def undo(self) -> None:
        """Revert the last edit, whether it was made here or on the review page."""
        with self._lock_rows() as session:
            if not (edit := session.last_change):
                raise ValueError("There is nothing to undo.")
            session.undo(edit.id)
        self._pending_row_id = None

    def show(self, port: int = 0) -> BackgroundServer:
        """Serve the review page, which a notebook displays in the cell.

        Parameters
        ----------
        port : int, default=0
            0 means any free port. An open page is reused if it is on `port`, or if `port` is 0.
            Earlier pages stay open.

        Returns
        -------
        BackgroundServer
            Outside a notebook, open its `address` in a browser.
        """
        for server in reversed(self._servers):
            if server.is_open and port in (0, server.port):
                return server
        server = BackgroundServer(self._get_session(), port)
        self._servers.append(server)
        self._stack.callback(server.close)
        return server

    def summary(self) -> Summary:
        """Return the summary of what `finish` would produce. It prints as sentences."""
        with self._open_run() as run:
            summary = summarize_run(run, Interface.LABELER)
        return replace(summary, output=None, report=None, saved_model=None)

    def assess(self) -> Assessment:
        """Return the estimated accuracy, and each class's precision, recall and prevalence."""
        if not (assessment := self._compute_result().fit.assessment):
            raise ValueError(NO_MODEL_MESSAGE)
        return assessment

    def save(self, path: str | os.PathLike) -> None:
        """Write the distilled model to `path`, as `CoMetClassifier.save` does."""
        session, path, to_value = self._get_session(), Path(path), self._to_class_value
        source = session.inputs.path if self._is_file else None
        write_model(path, lambda: self._compute_result().distill_model(to_value), source)
        session.files.mark_written(path)

    def finish(self) -> pd.DataFrame:
        """Fit on the whole table, and return it with every row labeled. Labeling can continue.

        With a path, this also writes the output that ``comet-torch label`` would.

        Returns
        -------
        DataFrame
            The table with the answers in its target column, and the ``comet_`` columns, which
            include the predictions. With a path, the index is each row's ID, as in `Question.row`.
        """
        options = self._options
        with self._open_run() as run:
            if self._is_file or options.output or options.report or options.save_model:
                write_run(run, Interface.LABELER)
                emit_warnings(run.backup_notes)
        self._sync_with_session()
        result, table, file = run.result, run.result.inputs.table, run.result.inputs.store.file
        frame = _table_to_frame(table) if self._is_file else self._frame.copy()
        frame[self._target] = self._to_class_array(table.y)
        for name, column in result.build_output_columns().items():
            if name == LABEL_COLUMN:
                labels = result.label_frame["label"].where(result.kept_mask)
                frame[name] = self._to_class_array(labels)
            elif name not in (OPTIONS_COLUMN, PROGRESS_COLUMN):  # Only files need these.
                frame[name] = column.to_pandas().array
        row_ids = self._session.row_ids.match_file(file).ids
        if not np.array_equal(row_ids, file.canonical_row_indices):
            frame.index = pd.Index(row_ids)
        return frame

    def close(self) -> None:
        """Stop the background fit and the review page. Garbage collection does so too."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_file(self, table: Any, stack: ExitStack) -> LabelingSession:
        """Open a session in `stack` on the path `table`, and close any `Labeler` that has it."""
        if previous := _labelers_by_path.get((path := Path(table)).resolve()):
            previous.close()
        session = stack.enter_context(open_session(path, str(self._target), self._options))
        self._target = session.store.file.raw.target_name
        return session

    def _open_frame(self, table: Any, stack: ExitStack) -> LabelingSession:
        """Open a session in `stack` on a temporary Parquet copy of `table`."""
        self._frame = to_frame(table).copy(deep=False)
        if indices := find_columns(list(map(str, self._frame)), str(self._target)):
            self._target = self._frame.columns[indices[0]]
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="comet-torch-"))
        _write_parquet(self._frame, self._target, path := Path(directory, "table.parquet"))
        try:
            return stack.enter_context(open_session(path, str(self._target), self._options))
        except ValueError as error:
            raise ValueError(str(error).replace(str(path), "The DataFrame")) from error

    def _get_session(self) -> LabelingSession:
        """Return the session, or raise ValueError if it is closed."""
        if not self._finalizer.alive:
            raise ValueError("This Labeler is closed, or a newer one has its file.")
        return self._session

    @contextmanager
    def _lock_rows(self) -> Iterator[LabelingSession]:
        """Reload changed files, and yield the session while its row indices stay valid."""
        with self._get_session().lock_rows():
            self._sync_with_session()
            yield self._session

    def _sync_with_session(self) -> None:
        """Adopt the table that the session last read, and emit its new warnings."""
        inputs, warnings = self._session.inputs, self._session.warnings
        if self._is_file and inputs is not self._loaded_inputs:
            self._loaded_inputs, self._frame = inputs, _table_to_frame(inputs.table)
            # If all classes are integers, return them as pandas would read them.
            if all(re.fullmatch("0|-?[1-9][0-9]*", name) for name in inputs.classes):
                for name in inputs.classes:
                    self._register_class(int(name))
        reported, self._reported_warnings = self._reported_warnings, warnings
        emit_warnings(warning for warning in warnings if warning not in reported)

    def _open_run(self) -> AbstractContextManager[LabelingRun]:
        """Return the context of a run on the whole table."""
        return self._get_session().open_run(self._options.min_accuracy)

    def _compute_result(self) -> LabelingResult:
        """Fit on the whole table, unless nothing has changed, and write no file."""
        with self._open_run() as run:
            return run.result

    def _register_class(self, value: Any) -> str:
        """Return the class name for `value`, and store `value` for `_to_class_value`."""
        value = value.item() if isinstance(value, np.generic) else value
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if not isinstance(value, str):
            self._class_values[normalize_class_name(value, False)] = value
        return str(value)

    def _to_class_value(self, name: str) -> Any:
        """Return the class `name` in the type that the user gave it."""
        return self._class_values.get(normalize_class_name(name, False), unescape_formula(name))

    def _to_class_array(self, names: pd.Series) -> Any:
        """Return a nullable array of `names`, in the type that the user gave them."""
        values = {name: self._to_class_value(name) for name in names.dropna().unique()}
        return names.astype(object).map(values).convert_dtypes().array


def _is_program(by: str) -> bool:
    """Return whether `by` is "program", or raise ValueError if it is no `Annotator`."""
    if by not in ("person", "program"):
        raise ValueError(f"by must be 'person' or 'program', got {by!r}.")
    return by == "program"


def _write_parquet(frame: pd.DataFrame, target: object, path: Path) -> None:
    """Write `frame` without its index. The target and any column of mixed types become text."""
    columns = {}
    for name, column in frame.items():
        if name != target:
            with suppress(pa.ArrowException, OverflowError):
                columns[str(name)] = pa.array(column, from_pandas=True)
                continue
        elif column.dtype.kind == "f":  # Missing values turned its integers into floats.
            column = column.convert_dtypes()
        texts = column.astype(object).map(str, na_action="ignore").astype(object)
        columns[str(name)] = pa.array(texts, pa.string(), from_pandas=True)
    if len(columns) < frame.shape[1]:
        raise ValueError("Two of the table's columns have the same name. Rename or drop one.")
    pq.write_table(pa.table(columns), path)


def _table_to_frame(table: InputTable) -> pd.DataFrame:
    """Return the user's columns of a file, with the numbers and dates of its features parsed."""
    raw, names, columns = table.raw, make_unique_names(table.raw.sheet.header), {}
    for index in get_user_column_indices(raw.sheet):
        if index in raw.sheet.field_paths and index != raw.target_index:
            continue
        column = table.features.get(names[index])
        if column is None or isinstance(column.dtype, pd.ArrowDtype):
            column = raw.get_column(index).to_pandas()
            column = column.mask(column == "") if raw.sheet.is_free_form else column
        columns[names[index]] = column
    return pd.DataFrame(columns)


def _get_feature_cells(frame: pd.DataFrame, table: InputTable, row: int) -> dict[Any, Any]:
    """Return the features of `row` from `frame`, and from `table` those that are nested fields."""
    cells = frame.iloc[[row]].to_dict("records")[0]
    for name, index in table.column_indices.items():
        if index in table.raw.sheet.field_paths:
            cells[name] = table.raw.get_column(index)[row].as_py()
    return {name: cell for name, cell in cells.items() if str(name).strip() in table.column_indices}
