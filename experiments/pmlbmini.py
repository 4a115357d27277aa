"""Evaluate on PMLBmini (Knauer, Grimm and Rodner, 2024): tiny tables with published scores."""

import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comet_torch import CoMetClassifier
from comet_torch.metrics.paired_tests import compute_paired_difference
from comet_torch.training.comparison.runner import ResultRecords
from experiments.harness import ExperimentContext, save_result

DEFAULT, PARITY_DATASET = "default", "parity5"
_PUBLISHED_SCORES_NAME = "published"  # The file of published scores, with a column for each tool.
_N_FOLDS = 3  # As published, without shuffling.


def _cross_validate(name: str, X: pd.DataFrame, y: np.ndarray) -> ResultRecords:
    """Return each model's AUC on each fold. All training rows are labeled; no test row is seen."""
    models = {
        DEFAULT: CoMetClassifier(unlabeled=None, n_jobs=1),
        "random forest": RandomForestClassifier(random_state=0),
        "logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    }
    records = []
    for fold, (train_indices, test_indices) in enumerate(StratifiedKFold(_N_FOLDS).split(X, y)):
        for method, model in models.items():
            with warnings.catch_warnings(action="ignore"):
                proba = model.fit(X.iloc[train_indices], y[train_indices]).predict_proba(
                    X.iloc[test_indices]
                )
            auc = roc_auc_score(y[test_indices], proba[:, 1])
            records.append({"dataset": name, "fold": fold, "method": method, "auc": auc})
    return records


def measure_pmlbmini(context: ExperimentContext) -> None:
    """Save the AUCs, and each method's mean with the default model's paired difference from it.

    Of the published scores, only the means are stored.
    """
    directory = context.get_table_directory().path
    published = pd.read_csv(
        directory / f"{_PUBLISHED_SCORES_NAME}.csv", index_col="dataset"
    ).sort_index()
    tables = ((name, pd.read_parquet(directory / f"{name}.parquet")) for name in published.index)
    jobs = ((name, X, X.pop("target").to_numpy()) for name, X in tables)
    runs = context.run_and_save("pmlbmini", _cross_validate, jobs)

    all_aucs = runs.pivot_table("auc", "dataset", "method").join(
        published.add_suffix(", published")
    )
    records = []
    for has_parity, aucs in [
        (True, all_aucs),
        (False, all_aucs.drop(PARITY_DATASET, errors="ignore")),
    ]:
        for method, method_aucs in aucs.items():
            difference = compute_paired_difference(aucs[DEFAULT], method_aucs)
            keys = {"method": method, "has_parity": has_parity, "n_tables": len(aucs)}
            difference_columns = dict(zip(("lead", "low", "high"), difference, strict=True))
            records.append(keys | {"auc": method_aucs.mean()} | difference_columns)
    save_result(context.results_directory, "pmlbmini-means", pd.DataFrame(records))
