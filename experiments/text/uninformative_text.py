"""Measure whether an uninformative text column harms a table whose other columns are predictive."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import comet_torch.cli.demos
from comet_torch import CoMetClassifier
from comet_torch.evaluation.splits import Split
from comet_torch.training.comparison.runner import ResultRecords
from experiments.harness import ExperimentContext

# No ranker has seen the demo's tickets. Each cell joins two, so that few cells are duplicates.
_TICKETS_PATH = Path(comet_torch.cli.demos.__file__).with_name("tickets.csv")
_N_ROWS, _N_SEEDS, _MAX_CLASSES = 1000, 2, 10


def evaluate_with_and_without_text(split: Split) -> ResultRecords:
    """Return the accuracy on the unlabeled rows, without and with a column of unrelated text."""
    frame = split.X_train.iloc[:_N_ROWS]
    y_train, y_true = split.y_train[:_N_ROWS], split.y_train_true[:_N_ROWS]
    messages = np.random.default_rng(split.seed).choice(
        pd.read_csv(_TICKETS_PATH)["message"], (len(frame), 2)
    )
    records = []
    for method, X in [
        ("without", frame),
        ("with", frame.copy().assign(note=list(map(". ".join, messages)))),
    ]:
        with warnings.catch_warnings(action="ignore"):
            model = CoMetClassifier(unlabeled=-1, random_state=split.seed, n_jobs=1).fit(X, y_train)
        accuracy = float((model.transduction_ == y_true)[y_train < 0].mean())
        records.append(
            {
                "method": method,
                "accuracy": accuracy,
                "is_used": bool(model.columns_["used"].get("note")),
            }
        )
    return records


def measure_uninformative_text(context: ExperimentContext) -> None:
    """Run that comparison on the tuning suite's tables with up to 10 classes."""
    context.run_on_splits(
        "idle-text",
        evaluate_with_and_without_text,
        context.load_suite("tuning"),
        n_seeds=_N_SEEDS,
        binary=False,
        split_filter=lambda split: bool(
            split.y_train.max() < _MAX_CLASSES and (split.y_train < 0).sum() >= 100
        ),
    )
