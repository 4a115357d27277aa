"""Measure whether accuracy estimates stay valid after users edit a labeled output file.

Every scenario starts from one run on 100 random labels that are declared a sample. It then uses
only `label_file` and edits that a spreadsheet allows.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from comet_torch import CoMetClassifier, LabelOptions, label_file
from comet_torch.annotations.output_cells import LABEL_ISSUE_MARK
from comet_torch.estimator.fit import fit_table
from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.evaluation.splits import Split
from comet_torch.labeling.fit import override_fit
from comet_torch.models.dataset import SamplingMethod
from comet_torch.preprocessing.validation import ParsedTarget
from comet_torch.training.comparison.runner import ResultRecords
from experiments.estimation import get_estimate_columns
from experiments.label_selection import select_random_rows, select_rows

MIN_ACCURACY = 0.9
_TARGET, _TRUE_CLASS = "target", "hidden truth"
_PROBA_PREFIX = "comet_proba_"
_NEW_CLASS = 2
_APPENDED_FRACTION = 0.25  # Relative to the table's rows.
_RELABELED_FRACTION = 0.4  # Of the next month's rows.


@dataclass(frozen=True)
class LabeledOutput:
    """An output table with an extra column of true classes, and its result record."""

    cells: pd.DataFrame
    record: dict[str, Any]


@dataclass(frozen=True)
class LabelingWorkspace:
    """Runs `label_file` on versions of one split's table, in a temporary directory."""

    split: Split
    directory: Path

    def write_table(self, cells: pd.DataFrame) -> Path:
        """Write `cells` to a new subdirectory, so that it has no related files, as if emailed."""
        path = Path(tempfile.mkdtemp(dir=self.directory)) / "table.parquet"
        cells.drop(columns=_TRUE_CLASS).to_parquet(path, index=False)
        return path

    def label_table(
        self, cells: pd.DataFrame, min_accuracy: float | None = MIN_ACCURACY, **options: Any
    ) -> LabeledOutput:
        """Label `cells`, and compare the reported accuracy with the true one."""
        # sample=0, because rows marked for a new sample would have no prediction to score.
        base_options = LabelOptions(jobs=1, seed=self.split.seed, probabilities=True, sample=0)
        run_options = replace(base_options, min_accuracy=min_accuracy, **options)
        summary = label_file(self.write_table(cells), _TARGET, run_options)
        output = pd.read_parquet(summary.output).assign(
            **{_TRUE_CLASS: cells[_TRUE_CLASS].to_numpy()}
        )
        unlabeled_rows = output[output[_TARGET].isna()]
        proba = unlabeled_rows.filter(like=_PROBA_PREFIX).dropna(axis=1, how="all")
        correct_mask = (
            proba.idxmax(axis=1).str.removeprefix(_PROBA_PREFIX).astype(int)
            == unlabeled_rows[_TRUE_CLASS]
        )
        record = {"true": correct_mask.mean(), **get_estimate_columns(summary.accuracy)}
        if min_accuracy:
            kept_rows = unlabeled_rows[unlabeled_rows["comet_label"].notna()]
            kept_accuracy = (
                (kept_rows["comet_label"] == kept_rows[_TRUE_CLASS]).mean()
                if len(kept_rows)
                else None
            )
            record |= {
                f"kept_{min_accuracy}": len(kept_rows) / len(unlabeled_rows),
                f"right_{min_accuracy}": kept_accuracy,
            }
        return LabeledOutput(output, record)


def _add_label_columns(frame: pd.DataFrame, y_true: np.ndarray) -> pd.DataFrame:
    """Return `frame` with an empty target column, and with `y_true` in another column."""
    added = pd.DataFrame({_TARGET: pd.array([None] * len(y_true), "Int64"), _TRUE_CLASS: y_true})
    return pd.concat([frame, added], axis=1)


def _set_labels(cells: pd.DataFrame, mask: Any, labels: pd.Series) -> pd.DataFrame:
    """Return `cells` with the target set to `labels` in the rows of `mask`."""
    return cells.assign(**{_TARGET: cells[_TARGET].astype("Int64").mask(mask, labels)})


def rename_output_columns(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Rename `comet_label`, copy a probability column, and label again."""
    copied = cells.assign(score=cells[f"{_PROBA_PREFIX}1"])
    return workspace.label_table(copied.rename(columns={"comet_label": "prediction"}))


def delete_confident_rows(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Delete the more confident half of the unlabeled rows, and label again."""
    confidence = cells["comet_confidence"][cells[_TARGET].isna()]
    return workspace.label_table(cells.drop(confidence.nlargest(len(confidence) // 2).index))


def keep_one_class(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Keep the labeled rows and the less often predicted class, and label again."""
    minority_class = cells["comet_label"][cells[_TARGET].isna()].value_counts().idxmin()
    return workspace.label_table(
        cells[cells[_TARGET].notna() | (cells["comet_label"] == minority_class)]
    )


def append_new_class(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Append rows of a new class that no feature distinguishes, and label again."""
    added = workspace.split.X_test[: round(_APPENDED_FRACTION * len(cells))]
    new_rows = _add_label_columns(added, np.full(len(added), _NEW_CLASS))
    return workspace.label_table(pd.concat([cells, new_rows], ignore_index=True))


def relabel_abstained_rows(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Label with a minimum accuracy, remove the rows that got a prediction, and label again."""
    first_run = workspace.label_table(cells)
    kept_mask = first_run.cells["comet_label"].notna() & first_run.cells[_TARGET].isna()
    is_partly_kept = kept_mask.any() and first_run.cells["comet_label"].isna().any()
    return workspace.label_table(first_run.cells[~kept_mask]) if is_partly_kept else first_run


def paste_predictions(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Paste the top half's predictions as labels, label, drop `comet_review`, and label again."""
    pasted = _set_labels(cells, cells.index < len(cells) // 2, cells["comet_label"])
    return workspace.label_table(
        workspace.label_table(pasted, None).cells.drop(columns="comet_review", errors="ignore")
    )


def concatenate_copies(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Concatenate two copies of the table, and label again."""
    return workspace.label_table(pd.concat([cells, cells], ignore_index=True))


def accept_suggestions(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Flip each label that is marked as a label issue, though all are correct, and label again."""
    label_issues = cells.get("comet_doubt", pd.Series(index=cells.index))
    return workspace.label_table(
        _set_labels(cells, label_issues == LABEL_ISSUE_MARK, 1 - cells[_TRUE_CLASS])
    )


def learn_from_previous_month(workspace: LabelingWorkspace, cells: pd.DataFrame) -> LabeledOutput:
    """Label a new table from the old one's labels, after many rows have changed class."""
    split = workspace.split
    changed_mask = np.random.default_rng(split.seed).random(len(split.X_test)) < _RELABELED_FRACTION
    new_month = _add_label_columns(
        split.X_test, np.where(changed_mask, 1 - split.y_test, split.y_test)
    )
    return workspace.label_table(new_month, learn_from=[workspace.write_table(cells)])


type Edit = Callable[[LabelingWorkspace, pd.DataFrame], LabeledOutput]
EDITS: frozendict[str, Edit] = frozendict(
    {
        "no edit": LabelingWorkspace.label_table,
        "comet_label renamed, a probability copied": rename_output_columns,
        "the surer half deleted": delete_confident_rows,
        "one predicted class kept": keep_one_class,
        "rows of a new class appended": append_new_class,
        "a minimum accuracy again, on the rows left": relabel_abstained_rows,
        "comet_label pasted, comet_review deleted": paste_predictions,
        "two copies joined": concatenate_copies,
        "every suggestion accepted": accept_suggestions,
        "learnt from a month whose labels changed": learn_from_previous_month,
    }
)


class NoEvaluationLabelsError(Exception):
    """No label is valid for evaluation, so no model could give an estimate or a threshold."""


@contextmanager
def _cache_fits() -> Iterator[None]:
    """Fit identical rows and labels only once, and not at all without evaluation labels.

    This saves three quarters of the time, and changes no result.
    """
    fits: dict[str, FittedTable] = {}

    def fit_once(
        estimator: CoMetClassifier,
        frame: pd.DataFrame,
        target: ParsedTarget,
        sampling_methods: np.ndarray,
        initial_class_indices: np.ndarray,
    ) -> FittedTable:
        excluded_methods = [SamplingMethod.MODEL_SELECTED, SamplingMethod.OTHER_FILE]
        if np.isin(sampling_methods[target.labels.labeled_mask], excluded_methods).all():
            raise NoEvaluationLabelsError
        cells = list(frame.columns), pd.util.hash_pandas_object(frame).to_numpy()
        labels = target.labels.class_indices, sampling_methods, initial_class_indices
        if (key := joblib.hash((cells, labels, estimator.get_params()))) not in fits:
            fits[key] = fit_table(estimator, frame, target, sampling_methods, initial_class_indices)
        return fits[key]

    with override_fit(fit_once):
        yield


def evaluate_edits(split: Split) -> ResultRecords:
    """Return one record for each of `EDITS`, with the reported and the true accuracy."""
    if not (selection := select_rows(split, select_random_rows)):
        return []
    frame, y_true, labeled_indices, _ = selection
    table, records = _add_label_columns(frame, y_true), []
    with tempfile.TemporaryDirectory() as directory, _cache_fits():
        workspace = LabelingWorkspace(split, Path(directory))
        labeled_table = _set_labels(table, table.index.isin(labeled_indices), table[_TRUE_CLASS])
        first_run = workspace.label_table(labeled_table, None, sampled=True)
        for name, edit in EDITS.items():
            try:
                record = edit(workspace, first_run.cells).record
            except NoEvaluationLabelsError:
                record = {f"kept_{MIN_ACCURACY}": 0.0}
            records.append({"picking": name, **record})
    return records
