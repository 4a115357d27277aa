"""Measure how often a warning that a class is mostly missed is false, on text with few labels."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from comet_torch import CoMetClassifier
from comet_torch.estimator.assessment import build_assessment_inputs
from comet_torch.metrics.inputs import AssessmentInputs
from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.training.datasets import Dataset
from experiments.estimation import evaluate_assessment, load_or_compute
from experiments.harness import ExperimentContext
from experiments.text.trials import run_on_tables

_ROW_COUNT, _SEED_COUNT = 700, 2
_SAMPLE_SIZES = (20, 40, 70, 105)
# With more classes, samples of these sizes hold too few labels of any class for a warning.
_MAX_CLASS_COUNT = 12


def _fit_assessment_inputs(
    frame: pd.DataFrame, y_true: np.ndarray, sample_size: int, has_codebook: bool, seed: int
) -> tuple[AssessmentInputs, np.ndarray]:
    """Return a default fit's assessment inputs, and the true classes of the unlabeled rows."""
    sampled_mask = np.random.default_rng(seed).permutation(len(y_true)) < sample_size
    codebook = sorted(set(y_true)) if has_codebook else None
    model = CoMetClassifier(codebook=codebook, random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        model.fit(frame, pd.Series(y_true, frame.index).where(sampled_mask), sampled=sampled_mask)
    return build_assessment_inputs(model._fitted, ~sampled_mask), y_true[~sampled_mask]


def _evaluate_table(dataset: Dataset, context: ExperimentContext) -> ResultRecords:
    frame, labels = (part.iloc[:_ROW_COUNT] for part in context.source(dataset))
    if labels.nunique() > _MAX_CLASS_COUNT:
        return []
    records = []
    seeds = range(context.n_seeds or _SEED_COUNT)
    for sample_size, has_codebook, seed in product(_SAMPLE_SIZES, (True, False), seeds):
        file_name = f"{sample_size}-{has_codebook}-{seed}.pickle"
        inputs, y_true = load_or_compute(
            context.work_directory / "text-findings" / dataset.name / file_name,
            partial(
                _fit_assessment_inputs,
                frame,
                labels.to_numpy(object),
                sample_size,
                has_codebook,
                seed,
            ),
        )
        run = {"seed": seed, "n_labels": sample_size}
        records.append(run | {"has_codebook": has_codebook} | evaluate_assessment(inputs, y_true))
    return records


def measure_recall_warnings(context: ExperimentContext) -> None:
    """Run the stage that counts true and false low-recall warnings on the text tables."""
    run_on_tables(context, "text-warnings", _evaluate_table)
