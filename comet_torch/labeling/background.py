"""The thread that refits a session's model after each edit, on a subset of the table."""

import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from comet_torch.annotations.history import QueryStatus
from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.annotations.store import AnnotationStore
from comet_torch.estimator.explanation import select_top_columns
from comet_torch.io.input_table import InputTable
from comet_torch.labeling.fit import FitResult, explain_rows, fit_model
from comet_torch.labeling.inputs import LabelingInputs, find_numeric_id_kinds
from comet_torch.labeling.options import LabelOptions
from comet_torch.labeling.predictions import Prediction, PredictionCache
from comet_torch.labeling.progress_curve import ProgressCurve
from comet_torch.labeling.queries import find_rows_with_status, get_queried_rows
from comet_torch.preprocessing.codebook import Codebook, CodebookEntry

# The pool is redrawn for each fit, or queries would deplete its hard rows and inflate the accuracy.
_POOL_SIZE = 960
_QUEUE_SIZE = 16
_IMPORTANT_COLUMN_COUNT = 8
_NICENESS = 10
_PREDICTION_TIMEOUT_SECONDS = 20  # The whole table is predicted only this long after a request.
_START_DELAY_SECONDS = 0.03  # Lets the request for the next row run first: both need the GIL.


@dataclass(frozen=True)
class BackgroundFit:
    """A fit on `store`, which held the session's annotations at `version`.

    Attributes
    ----------
    query_queue : the rows to query next, best first
    predictions : by row, for the rows of `query_queue`
    important_columns : the columns with the highest importance
    error : the cause, if the fit failed and `fit` is None
    """

    version: int = -1
    store: AnnotationStore | None = None
    fit: FitResult | None = None
    query_queue: list[int] = field(default_factory=list)
    predictions: dict[int, Prediction] = field(default_factory=dict)
    important_columns: list[str] = field(default_factory=list)
    error: str | None = None


def predict_rows(
    fit: FitResult, table: InputTable, rows: np.ndarray, version: int
) -> dict[int, Prediction]:
    """Return the explained prediction of each of `rows`. `version` is that of `fit`."""
    return {
        int(row): Prediction(
            version=version,
            label=explanation["label"],
            confidence=explanation["confidence"],
            runner_up=explanation["runner_up"],
            evidence_text=explanation["evidence"],
            similar_rows=explanation["similar"],
            words=explanation.get("words", {}),
            top_classes=explanation["likeliest"],
        )
        for row, explanation in explain_rows(fit, table, rows).iterrows()
    }


class BackgroundTrainer:
    """Fits a model on a daemon thread, and fills `cache` between fits.

    Attributes
    ----------
    latest_fit : the last completed fit on the current table. It is replaced, never modified
    cache : the predictions for the whole table
    fit_lock : held during a fit, since two fits at once would only slow each other
    """

    def __init__(self, inputs: LabelingInputs, options: LabelOptions) -> None:
        self._options = replace(options, verbose=False, by=None)
        self._progress_curve = ProgressCurve(inputs.store)
        self.fit_lock, self._condition = threading.Lock(), threading.Condition()
        self._has_work, self._needs_fit = threading.Event(), threading.Event()
        self._is_stopped, self._prediction_deadline = False, 0.0
        self.set_table(inputs)
        self.request_fit(0, inputs)
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def set_table(self, inputs: LabelingInputs) -> None:
        """Switch to a new table, discarding all predictions and any fit in progress."""
        distinct_indices = inputs.store.file.distinct_row_indices
        self._column_kinds = find_numeric_id_kinds(inputs.table)
        with self._condition:
            self.latest_fit = BackgroundFit()
            self.cache = PredictionCache(inputs.table.features, distinct_indices)

    def request_fit(self, version: int, inputs: LabelingInputs) -> None:
        """Schedule a fit on `inputs`, in place of any requested fit that has not started."""
        self._request = version, replace(inputs, column_kinds=self._column_kinds), self.cache
        self._needs_fit.set()
        self._has_work.set()

    def request_predictions(self) -> None:
        """Keep filling `cache` for the next `_PREDICTION_TIMEOUT_SECONDS`."""
        self._prediction_deadline = time.monotonic() + _PREDICTION_TIMEOUT_SECONDS
        self._has_work.set()

    def wait_for_version(self, version: int) -> None:
        """Block until `latest_fit` is on `version` or a later one."""
        with self._condition:
            self._condition.wait_for(lambda: self.latest_fit.version >= version)

    def get_progress_steps(self, store: AnnotationStore) -> list[ProgressStep]:
        """Return the progress curve of the fits so far, if it is still valid for `store`."""
        with self._condition:
            return self._progress_curve.get_steps(store)

    def stop(self) -> None:
        """End the thread, after any fit in progress."""
        self._is_stopped = True
        self._has_work.set()
        # Garbage collection can close a `Labeler` on this very thread, which cannot join itself.
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run_loop(self) -> None:
        """Run one task at a time until stopped: a fit, else the warm-up, else a batch of rows."""
        if sys.platform == "linux":  # There it applies to this thread only, so requests go first.
            os.nice(_NICENESS)
        has_warmed_up = False
        while self._has_work.wait():
            self._has_work.clear()
            time.sleep(_START_DELAY_SECONDS)
            if self._is_stopped:
                return
            with self.fit_lock:
                if self._needs_fit.is_set():
                    self._needs_fit.clear()
                    self._fit_and_publish()
                elif not has_warmed_up:
                    has_warmed_up = True
                    self._warm_up()
                elif self.cache.is_complete or time.monotonic() > self._prediction_deadline:
                    continue
                else:
                    self._predict_next_batch()
            self._has_work.set()

    def _fit_and_publish(self) -> None:
        """Run the requested fit. If it fails, labeling continues without a model."""
        version, inputs, cache = self._request
        try:
            result = self._fit_subset(version, inputs)
        except Exception as error:
            result = BackgroundFit(version, error=str(error) or type(error).__name__)
        self._publish(result, cache)

    def _predict_next_batch(self) -> None:
        """Add one batch to the cache. If that fails, labeling continues without a model."""
        version, _, cache = self._request
        try:
            cache.predict_next_batch()
        except Exception as error:
            self._publish(BackgroundFit(version, error=str(error) or type(error).__name__), cache)

    def _publish(self, result: BackgroundFit, cache: PredictionCache) -> None:
        """Make `result` the latest fit, unless its `cache` belongs to a table that was replaced."""
        cache.set_model(result.fit, result.version)
        with self._condition:
            if cache is self.cache:
                self.latest_fit = result
                self._condition.notify_all()
                if result.store and result.fit:
                    self._progress_curve.add_fit(result.store, result.fit)

    def _warm_up(self) -> None:
        """Load the models and encode the text while the user enters the first classes."""
        version, inputs, _ = self._request
        if not inputs.store.codebook and not inputs.store.labels:
            codebook = Codebook((CodebookEntry("this"), CodebookEntry("that")))
            store = replace(inputs.store, codebook=codebook)
            with suppress(Exception):  # The first real fit raises it again, and reports it.
                self._fit_subset(version, replace(inputs, store=store))

    def _fit_subset(self, version: int, inputs: LabelingInputs) -> BackgroundFit:
        """Fit on the labeled rows and a random pool of unlabeled ones, and select the queries."""
        store, distinct_indices = inputs.store, inputs.store.file.distinct_row_indices
        labeled_indices = distinct_indices[store.labeled_mask[distinct_indices]]
        unlabeled_indices = np.flatnonzero(store.unlabeled_mask)
        rng = np.random.default_rng([self._options.seed, len(labeled_indices)])
        pool = rng.choice(unlabeled_indices, min(_POOL_SIZE, len(unlabeled_indices)), replace=False)
        fit = fit_model(inputs, self._options, np.union1d(labeled_indices, pool))
        if fit.model and fit.model.has_text:  # Resolve embeddings="auto" only once per session.
            embedder = fit.model.embedder
            self._options = replace(self._options, embeddings=embedder.name if embedder else None)
        if not fit.query_strategy:
            return BackgroundFit(version, store, fit)
        queue = find_rows_with_status(store, QueryStatus.REVIEW)[:_QUEUE_SIZE]
        queried_mask = np.isin(np.arange(len(store.file)), list(get_queried_rows(store)))
        queue += map(int, fit.query_strategy(_QUEUE_SIZE - len(queue), queried_mask))
        if not fit.model or not queue:
            return BackgroundFit(version, store, fit, queue)
        predictions = predict_rows(fit, inputs.table, np.array(queue), version)
        important_columns = select_top_columns(fit.model, _IMPORTANT_COLUMN_COUNT)
        return BackgroundFit(version, store, fit, queue, predictions, important_columns)
