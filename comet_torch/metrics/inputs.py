"""The inputs of an assessment: a fit's labels and predictions, as plain arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd


class BiasTestResult(NamedTuple):
    """The result of one test of whether some labeled rows are a random sample of the table.

    `description` completes a sentence whose subject is those rows, in case the test rejects.
    """

    test_name: str
    p_value: float
    description: str


class PredictedLabels(NamedTuple):
    """Each row's predicted class index, and the model's probability of that class."""

    class_indices: np.ndarray
    confidence: np.ndarray


@dataclass(frozen=True)
class HeldOutLabels:
    """The training labels, their held-out predictions, and how each row was selected.

    Every array has the shape (n_labeled,). A row in none of the three selection masks is never in
    the evaluation set.

    Attributes
    ----------
    y_true : the class index of each row's first, unassisted annotation
    relabeled_mask : the model was trained on another label than `y_true`
    predictions : from models that were not trained on the row
    user_selected_mask : selected by the user in an unknown way; one row per duplicate group
    sampled_mask : drawn at random by the tool, or declared random by the user
    partial_sample_mask : drawn at random, in a sample of which the user labeled only a part
    user_selected_tests : compare the user-selected rows with the rest of the table
    partial_sample_tests : compare all drawn rows with the rest, if any is of a partial sample
    """

    y_true: np.ndarray
    relabeled_mask: np.ndarray
    predictions: PredictedLabels
    user_selected_mask: np.ndarray
    sampled_mask: np.ndarray
    partial_sample_mask: np.ndarray
    user_selected_tests: list[BiasTestResult]
    partial_sample_tests: list[BiasTestResult]

    @property
    def correct_mask(self) -> np.ndarray:
        """Whether each held-out prediction equals `y_true`."""
        return self.predictions.class_indices == self.y_true

    @property
    def drawn_mask(self) -> np.ndarray:
        """Whether each row was drawn at random, in a complete or a partial sample."""
        return self.sampled_mask | self.partial_sample_mask


@dataclass(frozen=True)
class AssessmentInputs:
    """A fit's labels and predictions. Every class index refers to `classes`.

    Attributes
    ----------
    label_counts : (n_classes,) the number of the table's rows that the user labeled with each class
    predictions, proba : (n_unlabeled,) and (n_unlabeled, n_classes), for the unlabeled rows
    n_folds : the number of cross-validation folds behind the held-out predictions
    """

    classes: np.ndarray
    label_counts: np.ndarray
    labeled: HeldOutLabels
    predictions: PredictedLabels
    proba: np.ndarray
    n_folds: int


@dataclass(frozen=True)
class PopulationLabels:
    """The current labels of the whole table, of which the model may have seen only a part.

    Attributes
    ----------
    class_indices : (n_rows,) each row's label, or -1
    unverified_mask : (n_rows,) the labels that no person gave
    labeled_indices, unlabeled_indices : the table's row index for each row of
        `AssessmentInputs.labeled` and `AssessmentInputs.proba`. An auxiliary file's rows are never
        sampled, so their index is arbitrary
    held_out_proba : (n_labeled, n_classes) from models that were not trained on the row
    groups : (n_rows,) each row's group, if prevalences per group are requested
    """

    class_indices: np.ndarray
    unverified_mask: np.ndarray
    labeled_indices: np.ndarray
    unlabeled_indices: np.ndarray
    held_out_proba: np.ndarray
    groups: pd.Categorical | None = None
