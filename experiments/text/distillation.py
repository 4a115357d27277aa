"""Measure the accuracy that the distilled text model loses against the rounds, on unseen rows."""

import numpy as np

from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.training.datasets import Dataset
from experiments.harness import ExperimentContext
from experiments.text.trials import DEFAULT_LABEL_COUNT, TextTrial, run_on_tables


def _evaluate_table(dataset: Dataset, context: ExperimentContext) -> ResultRecords:
    """Return the scores of the rounds and of their student on the holdout rows."""
    trial = TextTrial.from_dataset(dataset, context, seed=0)
    train_indices, holdout_indices = trial.split_holdout()
    model = trial.fit_classifier(np.arange(DEFAULT_LABEL_COUNT), train_indices)
    X_test = trial.frame.iloc[holdout_indices]
    distilled_proba = model._fitted.predict_proba_distilled(X_test)
    predictions = {
        "rounds": model.predict(X_test),
        "student": model.classes_[distilled_proba.argmax(axis=1)],
    }
    return [
        trial.score_labels(method, DEFAULT_LABEL_COUNT, y_pred, holdout_indices)
        for method, y_pred in predictions.items()
    ]


def measure_text_distillation(context: ExperimentContext) -> None:
    """Run the stage that compares the student with the rounds on the text tables."""
    run_on_tables(context, "text-student", _evaluate_table)
