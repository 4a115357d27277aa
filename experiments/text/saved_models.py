"""Measure the accuracy and the speed of saved text models."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from comet_torch.training.comparison.runner import ResultRecords
from experiments.benchmark.saved import time_loaded_model
from experiments.harness import ExperimentContext, save_result
from experiments.saved_models import compare_with_saved_copy
from experiments.text.speed import N_LONG_ROWS, TIMED_DATASETS, enlarge_text_table
from experiments.text.trials import DEFAULT_LABEL_COUNT, TextTrial, run_on_trials


def _evaluate_trial(trial: TextTrial) -> ResultRecords:
    """Return the comparison of a default model with its saved copy on the holdout rows."""
    train_indices, holdout_indices = trial.split_holdout()
    model = trial.fit_classifier(np.arange(DEFAULT_LABEL_COUNT), train_indices)
    X_test, y_test = trial.frame.iloc[holdout_indices], trial.y_true[holdout_indices]
    record, embedder = compare_with_saved_copy(model, X_test, y_test), model._fitted.embedder
    return [record | {"embeddings": embedder.name if embedder else None}]


def measure_saved_models(context: ExperimentContext) -> None:
    """Run the stage that compares saved models with fitted ones on the text tables."""
    run_on_trials(context, "text-saved", _evaluate_trial)


def measure_saved_model_speed(context: ExperimentContext) -> None:
    """Run the stage that times saved models on one row and on an enlarged text table."""
    records: ResultRecords = []
    for dataset in context.get_table_directory().datasets():
        if dataset.name not in TIMED_DATASETS:
            continue
        trial = TextTrial.from_dataset(dataset, context, seed=0)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.comet")
            trial.fit_classifier(trial.permutation[:DEFAULT_LABEL_COUNT]).save(path)
            rows = enlarge_text_table(trial.frame.assign(target=trial.y_true), N_LONG_ROWS)
            records += time_loaded_model(f"`{dataset.name}`", path, rows)
    table = pd.DataFrame(records).assign(megabytes=np.nan)
    save_result(context.results_directory, "text-saved-speed", table)
