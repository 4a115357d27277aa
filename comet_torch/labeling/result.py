"""The result of a labeling run for each row, and the comet_ columns that store it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from comet_torch.annotations import learning_curve, output_columns
from comet_torch.annotations.history import LabelProvenance, QueryStatus
from comet_torch.annotations.output_cells import PROGRAM_SOURCE
from comet_torch.io import comet_columns as names
from comet_torch.io.column_names import assign_column_indices
from comet_torch.labeling import queries
from comet_torch.labeling.fit import FitResult, explain_rows
from comet_torch.labeling.inputs import LabelingInputs
from comet_torch.labeling.options import LabelOptions
from comet_torch.labeling.progress_curve import read_current_steps
from comet_torch.metrics.accuracy import SelectiveThreshold
from comet_torch.metrics.intervals import AccuracyEstimate
from comet_torch.models.distilled.model import SavedModel, round_confidence
from comet_torch.preprocessing.cells import unescape_formula
lazy from comet_torch.estimator.export import export_model

_CODEBOOK_ROW_COUNT = 20

NO_MODEL_MESSAGE = "There is no model yet. Name two classes, or label rows of two."


@dataclass
class LabelingResult:
    """The label of each row of the file, which predictions are kept, and which rows are queried.

    Every per-row attribute has one value for each row of the file, duplicates included.

    Attributes
    ----------
    fit : a fit on all distinct rows of the file
    session_steps : the progress curve of the session that makes this run, if one does
    """

    inputs: LabelingInputs
    fit: FitResult
    options: LabelOptions
    session_steps: list[learning_curve.ProgressStep] | None = None

    @property
    def labeled_mask(self) -> np.ndarray:
        """The rows that a person or a program has labeled."""
        return self.inputs.store.labeled_mask

    @cached_property
    def _fit_indices(self) -> np.ndarray:
        """Each row's index in the table that the model was fitted on."""
        return self.fit.row_indices.searchsorted(self.inputs.store.file.canonical_row_indices)

    @cached_property
    def label_frame(self) -> pd.DataFrame:
        """Each row's `label`, `confidence` and `source`. Without a model, none is predicted."""
        y, program_mask = self.inputs.table.y, self.inputs.store.program_mask
        if self.fit.model:
            frame = self.fit.model.label_frame.iloc[self._fit_indices, :3].reset_index(drop=True)
        else:
            frame = pd.DataFrame({"label": y, "confidence": np.nan, "source": None})
        frame.loc[self.labeled_mask, ["confidence", "source"]] = 1.0, "given"
        frame.loc[program_mask, ["confidence", "source"]] = np.nan, PROGRAM_SOURCE
        return frame.assign(label=frame["label"].mask(self.labeled_mask, y))

    @cached_property
    def confidence(self) -> np.ndarray:
        """Each row's confidence, rounded as in the output."""
        confidence = self.label_frame["confidence"].to_numpy(float)
        return np.where(self.labeled_mask, confidence, round_confidence(confidence))

    @cached_property
    def selective_threshold(self) -> SelectiveThreshold | None:
        """The confidence threshold that reaches `options.min_accuracy`, if that is set."""
        min_accuracy, assessment = self.options.min_accuracy, self.fit.assessment
        return assessment.evidence.promise(min_accuracy) if min_accuracy and assessment else None

    @cached_property
    def kept_mask(self) -> np.ndarray:
        """The rows whose comet_label is written: labeled ones, and confident predictions."""
        confident_mask = self.confidence >= self.options.min_confidence
        if threshold := self.selective_threshold:
            confident_mask &= self.label_frame["confidence"].to_numpy() >= threshold.min_confidence
        return self.labeled_mask | (confident_mask & ~self.unassisted_mask)

    @cached_property
    def unassisted_mask(self) -> np.ndarray:
        """The rows marked `sample`, with their duplicates. No prediction is written for them."""
        canonical_indices = self.inputs.store.file.canonical_row_indices
        return np.isin(canonical_indices, self.query_batch.sample_indices)

    def count_kept_predictions(self, min_accuracy: float) -> int:
        """Return how many predictions would be written with this `min_accuracy`."""
        result = replace(self, options=replace(self.options, min_accuracy=min_accuracy))
        result.label_frame = self.label_frame
        return int((result.kept_mask & ~self.labeled_mask).sum())

    @property
    def accuracy_kept(self) -> AccuracyEstimate | None:
        """The accuracy of the predictions that are written, if a threshold can omit some."""
        min_confidence, assessment = self.options.min_confidence, self.fit.assessment
        if self.selective_threshold and self.selective_threshold.min_confidence >= min_confidence:
            return self.selective_threshold.accuracy
        if not (assessment and min_confidence):
            return None
        estimate = assessment.evidence.estimate_selective_accuracy(min_confidence)
        # These rows are the most confident of those that the selective threshold keeps.
        return estimate and estimate.raise_lower_bound(self.options.min_accuracy or 0)

    @cached_property
    def query_batch(self) -> queries.QueryBatch:
        """The rows to mark: those still pending, and the new ones that the options request."""
        store, options = self.inputs.store, self.options
        batch = queries.select_queries(
            unlabeled_mask=store.unlabeled_mask,
            pending_mask=np.isin(np.arange(len(store.file)), store.pending_sample_indices),
            sample_count=self._get_sample_size(),
            review_count=options.review,
            labeled_count=len(store.labels),
            evaluation_count=self.fit.evaluation_count,
            query_strategy=self.fit.query_strategy,
            seed=options.seed,
            may_extend_sample=options.sample != 0,
        )
        if options.review:
            return batch
        pending_indices = np.array(queries.find_rows_with_status(store, QueryStatus.REVIEW), int)
        return replace(batch, review_indices=np.setdiff1d(pending_indices, batch.sample_indices))

    def _get_sample_size(self) -> int:
        """Return the number of rows to mark `sample`, apart from those that `review` draws."""
        store, options = self.inputs.store, self.options
        pending_count = len(store.pending_sample_indices)
        if options.sample is not None:
            # Shrinking a sample that was begun would drop the rows that the user found hard.
            is_begun = store.count_labels(LabelProvenance.PARTLY_SAMPLED) > 0
            return max(options.sample, pending_count) if is_begun else options.sample
        # A session queries its random rows itself.
        if self.session_steps is not None or queries.count_unfinished_labels(store):
            return pending_count
        if options.review or options.min_accuracy or options.by:
            return max(pending_count, queries.count_missing_sample_rows(self.fit.assessment))
        return pending_count

    @cached_property
    def query_statuses(self) -> dict[int, QueryStatus]:
        """The status to store for each queried row. A review query not repeated was skipped."""
        store, batch = self.inputs.store, self.query_batch
        statuses = {row: s for row, s in store.query_statuses.items() if not s.is_random}
        pending_rows = queries.find_rows_with_status(store, QueryStatus.REVIEW)
        statuses |= dict.fromkeys(pending_rows, QueryStatus.REVIEW_SKIPPED)
        statuses |= dict.fromkeys(batch.review_indices.tolist(), QueryStatus.REVIEW)
        return statuses | dict.fromkeys(batch.sample_indices.tolist(), QueryStatus.SAMPLE)

    @cached_property
    def steps(self) -> list[learning_curve.ProgressStep]:
        """The progress curve to store: the file's valid steps, and that of this fit."""
        steps, step = read_current_steps(self.inputs.store, self.fit), self.fit.progress_step
        return learning_curve.append_progress_step(steps, step) if step else steps

    @property
    def trend_steps(self) -> list[learning_curve.ProgressStep]:
        """The steps that advice is based on. In a session they are those that its page shows."""
        steps, step = self.session_steps, self.fit.progress_step
        if steps is None:
            return self.steps
        if not step or (steps and steps[-1].n_labels == step.n_labels):
            return steps
        return learning_curve.append_progress_step(steps, step)

    @cached_property
    def _distilled_model(self) -> SavedModel:
        if not self.fit.model:
            raise ValueError(NO_MODEL_MESSAGE)
        model, formats, options = self.fit.model, self.inputs.table.value_formats, self.options
        return export_model(
            model, formats, min_accuracy=options.min_accuracy, min_confidence=options.min_confidence
        )

    def distill_model(self, to_class_value: Callable[[str], object] = str) -> SavedModel:
        """Return the model to save, with `to_class_value` applied to each class name.

        The first call trains it, which takes seconds.
        """
        model = self._distilled_model
        classes = pd.Series([to_class_value(unescape_formula(name)) for name in model.classes_])
        return replace(model, classes_=np.asarray(classes))

    def build_output_columns(self) -> dict[str, pa.Array]:
        """Return the comet_ columns by name. Those of an earlier run are always overwritten."""
        raw, classes, blank_mask = self.inputs.table.raw, self.inputs.classes, ~self.kept_mask
        class_indices = pd.Index(classes, object).get_indexer(self.label_frame["label"])
        labels = raw.cast_to_target_type(classes).take(pa.array(class_indices, mask=blank_mask))
        confidence = np.where(self.unassisted_mask, np.nan, self.confidence)
        sources = self.label_frame["source"].to_numpy(object)
        columns = {
            names.LABEL_COLUMN: labels,
            names.CONFIDENCE_COLUMN: pa.array(confidence, from_pandas=True),
            names.SOURCE_COLUMN: pa.array(sources, pa.string(), mask=blank_mask),
        }
        existing = list(raw.get_comet_columns())
        if self.options.explain or names.REASON_COLUMN in existing:
            columns[names.REASON_COLUMN] = self._build_reason_column()
        has_proba = any(name.startswith(names.PROBA_PREFIX) for name in existing)
        if self.options.probabilities or has_proba:
            columns |= self._build_proba_columns()
        required = [*existing, names.REVIEW_COLUMN] if self.options.review else existing
        for name, column in self._build_metadata_columns(labels, confidence).items():
            if column.null_count < len(column) or name in required:
                columns[name] = column
        # If the spelling of a class has changed, its probabilities go into its old column.
        filled_indices = assign_column_indices(existing, columns).values()
        stale_names = [name for index, name in enumerate(existing) if index not in filled_indices]
        return columns | dict.fromkeys(stale_names, pa.nulls(len(labels), pa.string()))

    def _build_metadata_columns(
        self, labels: pa.Array, confidence: np.ndarray
    ) -> dict[str, pa.Array]:
        """Return the columns that a later run reads, given the labels and confidence written."""
        store, statuses = self.inputs.store, self.query_statuses
        # Every labeled or queried row stores the options, so no filter that keeps one loses them.
        metadata_mask = self.labeled_mask.copy()
        metadata_mask[[*self.query_batch.sample_indices, *self.query_batch.review_indices]] = True
        issue_rows = [issue.row for issue in self.fit.label_issues]
        checks = output_columns.build_check_column(store, statuses, labels, confidence)
        return {
            names.REVIEW_COLUMN: output_columns.build_review_column(store, statuses),
            names.DOUBT_COLUMN: output_columns.build_doubt_column(store, issue_rows),
            names.CHECK_COLUMN: checks,
            names.OPTIONS_COLUMN: self._build_options_column(metadata_mask),
            names.PROGRESS_COLUMN: learning_curve.build_progress_column(self.steps, metadata_mask),
        }

    def _build_options_column(self, metadata_mask: np.ndarray) -> pa.Array:
        """Return the serialized read options in the rows of `metadata_mask`.

        A codebook is long, so only some of those rows include it, and some evenly spaced others.
        """
        options, codebook = self.inputs.table.raw.options, self.inputs.codebook
        cells = [None, *(replace(options, codebook=value).to_cell() for value in (None, codebook))]
        cell_indices = metadata_mask.astype(int)
        if codebook:
            for rows in (np.flatnonzero(metadata_mask), np.arange(len(metadata_mask))):
                cell_indices[rows[:: len(rows) // _CODEBOOK_ROW_COUNT + 1]] = 2
        return pa.array(cells, pa.string()).take(cell_indices)

    def _build_reason_column(self) -> pa.Array:
        """Return a short explanation of each prediction that is written."""
        reasons = np.full(len(self.kept_mask), None)
        rows = np.flatnonzero(self.kept_mask & ~self.labeled_mask)
        if self.fit.model and len(rows):
            explanations = explain_rows(self.fit, self.inputs.table, rows, self.options.verbose)
            reasons[rows] = explanations["reason"]
        return pa.array(reasons, pa.string())

    def _build_proba_columns(self) -> dict[str, pa.Array]:
        """Return a probability column for each class. A person's label has probability 1."""
        if not (model := self.fit.model):
            return {}
        proba = model.proba[self._fit_indices].round(3)
        blank_mask, columns = self.unassisted_mask | self.inputs.store.program_mask, {}
        for index, name in enumerate(model.labels.classes):
            values = np.where(self.labeled_mask, self.label_frame["label"] == name, proba[:, index])
            columns[f"{names.PROBA_PREFIX}{name}"] = pa.array(values, mask=blank_mask)
        return columns
