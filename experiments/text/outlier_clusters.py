"""Measure whether the review page's outlier clusters reveal a class that the user omitted."""

import numpy as np
import pandas as pd

from comet_torch.estimator.data_issues import find_outlier_clusters
from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.training.datasets import Dataset
from experiments.harness import ExperimentContext
from experiments.text.trials import TextTrial, run_on_tables

_N_ROWS, _N_OMITTED_CLASSES, _MIN_CLASS_ROWS, _N_LABELS = 1000, 3, 15, 40
_SEED = 1  # The outlier scores were designed on another draw of rows and classes.


def _evaluate_table(dataset: Dataset, context: ExperimentContext) -> ResultRecords:
    """Omit one class at a time, and return its fraction of the clusters and of uncertain rows."""
    trial, records = TextTrial.from_dataset(dataset, context, _SEED), []
    row_indices, rng = trial.permutation[:_N_ROWS], np.random.default_rng(_SEED)
    y_true = trial.y_true[row_indices]
    class_counts = pd.Series(y_true).value_counts()
    if len(class_counts) < 3:
        return []
    common_classes = class_counts.index[class_counts >= _MIN_CLASS_ROWS]
    for omitted_class in rng.permutation(common_classes)[:_N_OMITTED_CLASSES]:
        labeled_indices = np.flatnonzero(y_true[:_N_LABELS] != omitted_class)
        codebook = [name for name in trial.class_names if name != omitted_class]
        fitted = trial.fit_classifier(labeled_indices, row_indices, codebook=codebook)._fitted
        clusters = np.array([cluster.row_indices for cluster in find_outlier_clusters(fitted)])
        uncertain = fitted.proba.max(axis=1).argsort()[: clusters.size].reshape(clusters.shape)
        for method, shown_indices in {"misfits": clusters, "least sure": uncertain}.items():
            fractions = (y_true[shown_indices] == omitted_class).mean(axis=1)
            scores = {"best_share": fractions.max(), "share": fractions.mean()}
            records.append({"class": omitted_class, "method": method} | scores)
    return records


def measure_outlier_clusters(context: ExperimentContext) -> None:
    """Run the stage that evaluates outlier clusters on the text tables."""
    run_on_tables(context, "text-misfits", _evaluate_table)
