"""Evaluate saved models on unseen rows: agreement with the fitted model, and their threshold."""

import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from comet_torch import CoMetClassifier, load_model
from comet_torch.evaluation.splits import TEST_FRACTION, Split
from comet_torch.training.comparison.runner import ResultRecords
from experiments.harness import ExperimentContext
from experiments.label_selection import fit_classifier

MIN_ACCURACY = 0.9
#: With 100 labels, few tables of text keep any row at 0.9, which would test nothing.
TEXT_MIN_ACCURACY = 0.8
_TEXT_SEED_COUNT = 7


def compare_with_saved_copy(
    model: CoMetClassifier, X_test: pd.DataFrame, y_true: np.ndarray
) -> dict[str, Any]:
    """Save `model`, and return the cost and both models' agreement and accuracy on `X_test`."""
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        model.save(path := Path(directory, "model.comet"))
        cost = {"seconds": time.perf_counter() - start, "megabytes": path.stat().st_size / 1e6}
        saved_labels, fitted_labels = load_model(path).predict(X_test), model.predict(X_test)
    return cost | {
        "agreement": np.mean(saved_labels == fitted_labels),
        "saved": np.mean(saved_labels == y_true),
        "fitted": np.mean(fitted_labels == y_true),
    }


def evaluate_saved_model(split: Split) -> ResultRecords:
    """Return the comparison of a default model with its saved copy on the test rows."""
    model = fit_classifier(
        split.X_train, split.y_train_true, np.arange(split.n_labeled), split.seed
    )
    return [compare_with_saved_copy(model, split.X_test, split.y_test)]


def evaluate_threshold(split: Split, min_accuracy: float = MIN_ACCURACY) -> ResultRecords:
    """Return the fraction of test rows that each model keeps, and its accuracy on them."""
    sampled_indices = np.arange(split.n_labeled)
    fitted = fit_classifier(
        split.X_train, split.y_train_true, sampled_indices, split.seed, sampled=sampled_indices
    )
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        fitted.save(path := Path(directory, "model.comet"), min_accuracy=min_accuracy)
        saved_labels = load_model(path).predict(split.X_test)
        proba = fitted.predict_proba(split.X_test)
    kept_mask = proba.max(axis=1) >= fitted.assess().evidence.promise(min_accuracy).min_confidence
    fitted_labels = fitted.classes_[proba.argmax(axis=1)].astype(object)
    fitted_labels[~kept_mask] = None
    return [
        {"model": name, "min_accuracy": min_accuracy, **_score_labels(labels, split.y_test)}
        for name, labels in {"fitted": fitted_labels, "saved": saved_labels}.items()
    ]


def _score_labels(labels: np.ndarray, y_true: np.ndarray) -> dict[str, int]:
    return {
        "test_count": len(y_true),
        "kept_count": int(pd.notna(labels).sum()),
        "correct_count": int((labels == y_true).sum()),
    }


def _evaluate_text_threshold(split: Split) -> ResultRecords:
    """Evaluate the threshold on the last rows, which are withheld from the fit.

    The text protocol has no test rows of its own, since it tests on the pool.
    """
    train_count = int((1 - TEST_FRACTION) * len(split.X_train))
    holdout_split = replace(
        split,
        X_train=split.X_train[:train_count],
        y_train_true=split.y_train_true[:train_count],
        X_test=split.X_train[train_count:],
        y_test=split.y_train_true[train_count:],
    )
    return evaluate_threshold(holdout_split, TEXT_MIN_ACCURACY)


def measure_text_threshold(context: ExperimentContext) -> None:
    """Run the stage that evaluates saved thresholds on the text tables."""
    context.run_on_splits(
        "text-threshold",
        _evaluate_text_threshold,
        context.get_table_directory().datasets(),
        n_seeds=_TEXT_SEED_COUNT,
        binary=False,
        is_text=True,
    )
