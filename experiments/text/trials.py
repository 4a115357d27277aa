"""The text protocol: on each table, the first rows of a random permutation are labeled."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from comet_torch import CoMetClassifier
from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.training.datasets import Dataset
from experiments.harness import ExperimentContext
from experiments.text.rankers import load_held_out_ranker

N_SEEDS = 3
DEFAULT_LABEL_COUNT = 100
HOLDOUT_FRACTION = 0.25

type TableFunction = Callable[[Dataset, ExperimentContext], ResultRecords]


@dataclass
class TextTrial:
    """One text table, with one random permutation of its rows."""

    dataset: Dataset
    context: ExperimentContext
    frame: pd.DataFrame
    y_true: np.ndarray
    seed: int

    @classmethod
    def from_dataset(cls, dataset: Dataset, context: ExperimentContext, seed: int) -> Self:
        """Return the trial on all rows of `dataset`."""
        frame, labels = context.source(dataset)
        return cls(dataset, context, frame, labels.to_numpy(object), seed)

    @cached_property
    def permutation(self) -> np.ndarray:
        """The row indices in the random order of this seed."""
        return np.random.default_rng(self.seed).permutation(len(self.y_true))

    @cached_property
    def class_names(self) -> list[str]:
        """The sorted names of all classes."""
        return sorted(set(self.y_true))

    def split_holdout(self) -> list[np.ndarray]:
        """Return the indices of the training rows, and of the holdout rows that no fit sees."""
        return np.split(self.permutation, [round((1 - HOLDOUT_FRACTION) * len(self.y_true))])

    def fit_classifier(
        self,
        labeled_indices: np.ndarray,
        row_indices: np.ndarray | slice = slice(None),
        *,
        sampled: np.ndarray | None = None,
        reviewed: np.ndarray | None = None,
        y_true: np.ndarray | None = None,
        **params: Any,
    ) -> CoMetClassifier:
        """Return a classifier fitted to `row_indices`, among which `labeled_indices` are positions.

        `y_true` replaces the table's labels. `params` go to the constructor; by default it gets
        the class names as its codebook, and a ranker that has not seen this table's family.
        """
        labels = pd.Series((self.y_true if y_true is None else y_true)[row_indices], dtype=object)
        y = labels.where(np.isin(np.arange(len(labels)), labeled_indices)).to_numpy()
        defaults: dict[str, Any] = {
            "codebook": self.class_names,
            "ranker": load_held_out_ranker(self.dataset, self.context, "neural"),
        }
        model = CoMetClassifier(random_state=self.seed, n_jobs=1, **defaults | params)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(self.frame.iloc[row_indices], y, sampled=sampled, reviewed=reviewed)

    def score_labels(
        self, method: str, n_labels: int, y_pred: np.ndarray, row_indices: np.ndarray
    ) -> dict[str, Any]:
        """Return a record with the accuracy and macro F1 of `y_pred` on `row_indices`."""
        y_true = self.y_true[row_indices]
        return {
            "method": method,
            "n_labels": n_labels,
            "accuracy": np.mean(y_pred == y_true),
            "f1": f1_score(y_true, y_pred, average="macro"),
        }


def run_on_tables(context: ExperimentContext, stage: str, function: TableFunction) -> None:
    """Save the records of `function` for all text tables as the result file of `stage`.

    One process handles all fits to a table, so that it embeds the table only once.
    """
    jobs = ((function, dataset, context) for dataset in context.get_table_directory().datasets())
    context.run_and_save(stage, _run_on_table, jobs)


def run_on_trials(
    context: ExperimentContext,
    stage: str,
    function: Callable[[TextTrial], ResultRecords],
    n_seeds: int = N_SEEDS,
) -> None:
    """Save the records of `function` for all text tables and seeds as the result of `stage`."""
    run_on_tables(context, stage, partial(_run_on_seeds, function, context.n_seeds or n_seeds))


def _run_on_table(
    function: TableFunction, dataset: Dataset, context: ExperimentContext
) -> ResultRecords:
    return [{"dataset": dataset.name} | record for record in function(dataset, context)]


def _run_on_seeds(
    function: Callable[[TextTrial], ResultRecords],
    n_seeds: int,
    dataset: Dataset,
    context: ExperimentContext,
) -> ResultRecords:
    trials = (TextTrial.from_dataset(dataset, context, seed) for seed in range(n_seeds))
    return [{"seed": trial.seed} | record for trial in trials for record in function(trial)]
