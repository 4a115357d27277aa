"""Measure the accuracy lost by distillation, on the tables that are large enough to use it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import evaluate_supervised_baselines
from comet_torch.metrics.classification import compute_metrics
from comet_torch.models.dataset import build_training_table
from comet_torch.models.predictor import Predictor
from comet_torch.models.tabular.model import TabularModel
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table
from comet_torch.training import datasets
from comet_torch.training.comparison.runner import ResultRecords
from experiments.harness import ExperimentContext

N_SEEDS, N_TEST, _N_LABELS, _MIN_ROWS = 3, 6000, 100, 33_000


def _evaluate_student(
    name: str, frame: pd.DataFrame, y_true: np.ndarray, seed: int
) -> ResultRecords:
    """Return the test metrics of the baselines, the blend, and its student.

    The student is distilled from all rows except the test rows.
    """
    test_indices, train_indices = np.split(
        np.random.default_rng(seed).permutation(len(y_true)), [N_TEST]
    )
    X_train = frame.iloc[train_indices]
    y_train = np.where(np.arange(len(train_indices)) < _N_LABELS, y_true[train_indices], -1)
    typed_table, classes = build_typed_table(X_train, y_train, ColumnRules()), np.arange(2)
    table = build_training_table(typed_table, y_train, seed)
    featurizer, used_indices = table.featurizer, table.row_indices
    blend = Predictor(
        featurizer=featurizer,
        model=(model := TabularModel(table)),
        classes_=classes,
        class_order=classes,
        required_indices=featurizer.used_indices,
        decision_weights=np.ones(2),
        n_jobs=1,
    )
    student = replace(blend, distilled_model=model.distill(typed_table))
    split = Split(
        X_train.iloc[used_indices],
        y_train[used_indices],
        y_true[train_indices][used_indices],
        frame.iloc[test_indices],
        y_true[test_indices],
        seed,
    )
    results = evaluate_supervised_baselines(split) | {
        method: compute_metrics(split.y_test, predictor.predict_proba(split.X_test))
        for method, predictor in (("blend", blend), ("student", student))
    }
    return [
        {"dataset": name, "seed": seed, "method": method, **metrics}
        for method, metrics in results.items()
    ]


def measure_distillation(context: ExperimentContext) -> None:
    """Run the stage that compares the student with the blend on the suites' large tables."""
    tables = (
        (dataset.name, *datasets.load_dataset(context.source, dataset))
        for dataset in context.load_suite("all")
    )
    large_tables = (table for table in tables if len(table[2]) > _MIN_ROWS)
    jobs = ((*table, seed) for table in large_tables for seed in range(context.n_seeds or N_SEEDS))
    context.run_and_save("student", _evaluate_student, jobs, ("dataset", "seed", "method"))
