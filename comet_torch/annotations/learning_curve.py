"""The learning curve that the comet_progress column carries from one labeling run to the next."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from comet_torch.io.comet_columns import PROGRESS_COLUMN
from comet_torch.io.raw_table import RawTable
from comet_torch.preprocessing.cells import trim_cells

PROGRESS_PATTERN = r"(\d+) labels (\d+\.\d)% sure(?: (\d+)% right)?"
MIN_STEP_LABELS = 20  # With fewer, the model's confidence varies too much to show a trend.
_MAX_STEPS = 20
_METADATA_ROW_COUNT = 20  # Several rows store the curve, so that deleting a few does not lose it.


@dataclass(frozen=True)
class ProgressStep:
    """One point of the learning curve. The field names are keys of --json.

    Attributes
    ----------
    n_labels : the number of training labels
    mean_confidence : the model's, over the rows that it labels
    accuracy : the estimate that the run reported, if any
    """

    n_labels: int
    mean_confidence: float
    accuracy: float | None


def read_progress(raw: RawTable) -> list[ProgressStep]:
    """Return the learning curve that is stored in `raw`, which is empty for an input file."""
    column = raw.get_comet_columns().get(PROGRESS_COLUMN, pa.nulls(1))
    cell = max(trim_cells(column).unique().to_pylist(), key=len)
    steps = []
    for count, confidence, percent in re.findall(PROGRESS_PATTERN, cell):
        accuracy = int(percent) / 100 if percent else None
        steps.append(ProgressStep(int(count), round(float(confidence) / 100, 3), accuracy))
    return steps


def append_progress_step(steps: list[ProgressStep], new_step: ProgressStep) -> list[ProgressStep]:
    """Return `steps` with `new_step` in place of those that have at least as many labels.

    Beyond `_MAX_STEPS`, the step whose neighbors are closest to each other is removed.
    """
    steps = [*(step for step in steps if step.n_labels < new_step.n_labels), new_step]
    if len(steps) > _MAX_STEPS:
        counts = np.array([step.n_labels for step in steps])
        del steps[1 + int((counts[2:] - counts[:-2])[:-1].argmin())]
    return steps


def build_progress_column(steps: list[ProgressStep], eligible_mask: np.ndarray) -> pa.Array:
    """Return the comet_progress column, with `steps` in the first rows of `eligible_mask`."""
    cell = " > ".join(
        f"{step.n_labels} labels {step.mean_confidence:.1%} sure"
        + ("" if step.accuracy is None else f" {step.accuracy:.0%} right")
        for step in steps
    )
    cells = np.full(len(eligible_mask), None)
    cells[np.flatnonzero(eligible_mask)[:_METADATA_ROW_COUNT]] = cell or None
    return pa.array(cells, pa.string())
